"""Following a script through all of its branches, without running it, to the programs that it may start."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from autotune.shell.assignments import DECLARERS
from autotune.shell.environment import INHERITED, UNSET, Environment, Gap, Origin, Setter
from autotune.shell.expansion import Expander
from autotune.shell.launchers import CHORES
from autotune.shell.scanner import NAME
from autotune.shell.sourced import SOURCE, SourcedFiles, activates
from autotune.shell.syntax import Node, Part, ShellSyntaxError, Unreadable, parse
from autotune.shell.traced import UNKNOWN, Piece, Traced, cut
from autotune.shell.variables import (
    ELEMENT_END,
    Changes,
    Scope,
    Value,
    Variable,
    either,
    pick,
    unknown,
    ways_of,
)
from autotune.shell.wrappers import SHELL, STEER_SLURM, Layer, assign, is_program, unwrap

_ASSIGNMENT = re.compile(rf"({NAME})(\[[^=]*\])?(\+?)=")
_DIRECTIVE = re.compile(r"^[ \t]*#SBATCH[ \t]([^#\n]*)", re.MULTILINE)
_SET_UNKNOWN = ("read", "mapfile", "readarray", "getopts", "let", "printf")
_ACTIVATES = re.compile(
    r"(?:module|ml|(?:conda|mamba|micromamba) (?:de)?activate|spack (?:load|env))(?: .*)?"
)
_SETS_UP = re.compile("[_:]|set|init|load|conf")
"""In a command's name, a sign that it is a function which gives variables their values."""
_ASKS_IF_EMPTY = re.compile(r"-z \S+")
_ALL_EXPORT = "set -a"
"""The scope keeps this option, and under `>` and their names the files that the script writes."""
_UNCALLED = Gap("the script is not seen to call the function that starts the job")
_MOST_NESTED = 12


@dataclass
class Run:
    """A program that the script may start. A command gives one for each value that branches leave it."""

    words: list[Traced]
    layers: tuple[Layer, ...]
    env: Environment
    statement: int
    """The index in the script of the outermost statement that leads to it."""
    at: int
    """The index of the command itself."""
    redirections: tuple[str, ...] = ()


@dataclass
class Reading:
    runs: list[Run] = field(default_factory=list)
    env: Environment = field(default_factory=dict)
    """What a program after the script's last line would get."""
    reads: set[str] = field(default_factory=set)
    """What the script's own commands, other than `echo`, read from the watched variables."""
    inherits: dict[str, int] = field(default_factory=dict)
    """For each of those that it reads before it has set it, the index of the first such statement."""
    sourced: dict[str, int] = field(default_factory=dict)
    """The text of each file that it sources, with the index past its own end that stands for their start."""
    written: dict[str, set[str]] = field(default_factory=dict)
    """By the name of each file that it writes, the variables that go into it."""
    computed: set[str] = field(default_factory=set)
    """The variables from which it works out something that is not followed."""


def follow(text: str, watched: Sequence[str] = (), files: SourcedFiles | None = None) -> Reading:
    """Return what a script may do, and where each program gets the `watched` variables from."""
    try:
        return _Interpreter(
            text, (*watched, *STEER_SLURM) if watched else (), files or SourcedFiles()
        ).reading
    except ShellSyntaxError as error:
        raise Unreadable(f"line {text.count(chr(10), 0, error.at) + 1}: {error}") from None
    except RecursionError:
        raise Unreadable("it is nested too deeply") from None


class _Interpreter:
    def __init__(self, text: str, watched: tuple[str, ...], files: SourcedFiles) -> None:
        self.reading, self._watched = Reading(), watched
        self._files, self._end, self._sourcing = files, len(text), 0
        self._unread: set[bool] = set()
        """For the sourced files that could not be read, whether they may know the script's variables."""
        self._scope = Scope()
        self._words = Expander(Traced([Piece(text, ((0, len(text)),))]), self._scope, self._output)
        self._words.computed = self.reading.computed
        self._functions: dict[str, dict[int, tuple[Node, Traced]]] = {}
        self._uncalled: dict[int, tuple[Node, Traced]] = {}
        self._layers: tuple[Layer, ...] = ()
        self._directives = _directives(self._words.source)
        self._exits: list[tuple[str, int, list[Changes]]] = []
        self._locals: list[Changes] = []
        self._input: Value | None = None
        self._piped: set[str] | None = None
        self._last_output: Value | None = None
        self._has_ended, self._statement = False, 0
        self._set("@", None)
        for node in parse(text):
            self._statement = node.start
            self._run([node])
        self.reading.env = self._env()
        for function in list(self._uncalled.values()):  # a trap or a variable may call it
            self._has_ended = False
            self._forget(_UNCALLED)
            self._call(*function, self._scope["@"].value or ())

    def _run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if self._has_ended:
                return
            self._words.spend(10)
            if node.tests:
                self._note_names(node.tests, keep=False)
                self._note_names(_ASKS_IF_EMPTY.sub("", node.tests))
            getattr(self, f"_{node.kind}")(node)

    def _group(self, node: Node) -> None:
        self._run(node.bodies[0])

    def _subshell(self, node: Node) -> None:
        with self._apart():
            self._run(node.bodies[0])

    def _pipeline(self, node: Node) -> None:
        outer, self._piped = (self._input, self._piped), set()
        for member in node.bodies:
            self._input = self._output(member)
        self._input, self._piped = outer

    def _chain(self, node: Node) -> None:
        self._run(node.bodies[0])
        with self._until("chain"):
            for member in node.bodies[1:]:
                self._leave("chain")
                self._run(member)

    def _if(self, node: Node) -> None:
        for condition in node.bodies[:-1:2]:
            self._run(condition)
        branches = [*node.bodies[1::2], node.bodies[-1] if len(node.bodies) % 2 else []]
        self._any_of(partial(self._run, branch) for branch in branches)

    def _case(self, node: Node) -> None:
        self._any_of(partial(self._run, branch) for branch in node.bodies)

    def _loop(self, node: Node) -> None:
        if node.name:
            first_read = len(self._words.reads)
            values = [word.pieces for typed in node.words for word in self._words.fields(typed)]
            self._note_reads(first_read)
            is_plain = values and not any(piece.guards for value in values for piece in value)
            self._set(node.name, either(values) if is_plain else None)
        for _ in range(2):  # the second time, with what the first may have changed
            with self._until("loop"):
                self._run(node.bodies[0])
                self._leave("loop")
                self._run(node.bodies[1])

    def _function(self, node: Node) -> None:
        """Keep every definition of a name, since each branch may have its own."""
        function = self._functions.setdefault(node.name, {})[node.start] = node, self._words.source
        if not self._sourcing:
            self._uncalled[id(node)] = function

    def _simple(self, node: Node) -> None:
        expand, printed = self._words, list[Value | None]()
        outer, expand.ways = (expand.way, expand.ways), 1

        def readings() -> Iterator[Callable[[], None]]:
            expand.way = 0
            while expand.way < expand.ways:  # which rises as the words are expanded
                yield lambda: printed.append(self._one_reading(node))
                expand.way += 1

        self._any_of(readings())
        self._last_output = None if None in printed else either([each or () for each in printed])
        expand.way, expand.ways = outer

    def _one_reading(self, node: Node) -> Value | None:
        """Follow a simple command with one value for each variable, and return its output if known."""
        expand, first_read = self._words, len(self._words.reads)
        start = next((at for at, word in enumerate(node.words) if not self._assigned(word)), len(node.words))
        if start == len(node.words) or expand.typed(node.words[start]) in DECLARERS:
            self._declare(node, start)
            own = [match[1] for word in node.words if (match := self._assigned(word))]
            self._note_reads(first_read, but=own)
            return None
        words = [field for word in node.words[start:] for field in expand.fields(word)]
        prefixes = [expand.one(expand.value(word)) for word in node.words[:start]]
        targets = [(each.operator, expand.one(expand.value(each.target))) for each in node.redirections]
        document = next((text.pieces for operator, text in targets if operator.startswith("<<")), self._input)
        names = set() if self._piped is None else self._piped
        names.update(name for name, _ in expand.reads[first_read:])
        for operator, target in targets:
            if operator == "<":
                document = self._scope[_file(target)].value
            elif operator in (">", ">>"):
                self._write(target, operator, _printed(words, document), names)
        for target in _overwritten(words):
            self._write(target, ">", None, names)
        head = " ".join(word.text for word in words[:2])
        self._note_reads(first_read, keep=not re.match(r"(?:echo|printf|:|\[ -z|test -z)(?: |$)", head))
        if words and not self._builtin(words, document):
            env = self._env()
            for word in prefixes:
                assign(env, word, [word], word)
            redirections = tuple(f"{operator}{text}" for operator, text in targets if "<<" not in operator)
            place = expand.source.cut(node.start, node.start + 1).pieces[0].sites[0][0]
            self._start(
                Run(words, self._layers, env, self._statement, place, redirections), document, prefixes
            )
        return _printed(words, document)

    def _start(self, run: Run, document: Value | None, prefixes: list[Traced]) -> None:
        """Follow a command through its wrappers, and into the script that it may hand to a shell."""
        if definitions := self._functions.get(run.words[0].text):
            before = {name: self._scope[name] for word in prefixes for name in word.text.split("=")[:1]}
            self._inherit({name: run.env[name] for name in before if name in run.env}, prefixes)
            self._any_of([partial(self._call, *each, _array(run.words[1:])) for each in definitions.values()])
            self._scope.join([before])
            return
        while run.words and not (run.layers[len(self._layers) :] and run.layers[-1].is_python):
            layer, script, words = self._unwrapped(run, document)
            if layer is None:
                break
            inner = replace(run, layers=(*run.layers, layer), words=words)
            if script:
                if self._enter(inner, script, prefixes):
                    return
                break
            run = inner
        if not run.words:  # such as a container that starts its own program
            run.layers, run.words = run.layers[:-1], list(run.layers[-1].words)
        self.reading.runs.append(run)
        if self._unread and run.layers == self._layers and _may_be_a_function(run.words[0]):
            self._lose_track(any(self._unread) and bool(_SETS_UP.search(run.words[0].text)))

    def _unwrapped(
        self, run: Run, document: Value | None
    ) -> tuple[Layer | None, Traced | None, list[Traced]]:
        """Return a command's first wrapper, the script that it runs if that is known, and the words left."""
        words, at, options = run.words, 1, ""
        if words[0].text == "eval":
            return Layer("eval", words[:1]), _spaced(words[1:]), []
        if written := self._scope[_file(words[0])].value:
            return Layer("bash", words[:1]), self._words.one(written), words[1:]
        if re.fullmatch(SHELL, words[0].name):
            while words[at:] and (option := re.fullmatch(r"[-+](\w*)|--[\w-]*", words[at].text)):
                options += option[1] or ""
                at += 1 + (option[1] or "").count("o")
            if "c" in options and words[at:]:
                return Layer("bash", words[:at]), words[at], words[at + 2 :]
            reads_input = document and ("s" in options or not words[at:])
            return (
                Layer("bash", words[:at]),
                self._words.one(document or ()) if reads_input else None,
                words[at:],
            )
        layer, words = unwrap(words, run.env, self._directives) or (None, words)
        if layer and layer.program in ("ssh", "pdsh") and words and not (document and len(words) < 3):
            return layer, _spaced(words), []
        if layer and layer.program in ("ssh", "sbatch", "qsub", "bsub") and not words:
            wrapped = [script for _, script in layer.carried("--wrap")]
            return layer, wrapped[0] if wrapped else self._words.one(document) if document else None, []
        return layer, None, words

    def _enter(self, run: Run, script: Traced, prefixes: list[Traced]) -> bool:
        """Follow a script that a command runs, and return whether it could be read."""
        try:
            nodes = parse(script.text)
        except ShellSyntaxError:
            return False
        expand = self._words
        outer = expand.source, expand.shell, expand.sealed, self._layers, self._directives, self._input
        added = run.layers[len(self._layers) :]
        expand.source, self._layers, self._input = script, run.layers, None
        if run.layers[-1].program == "eval" and not prefixes:
            self._run(nodes)
        else:
            with self._apart():
                expand.shell += run.layers[-1].program != "eval"
                expand.sealed = expand.shell if any(layer.is_sealed for layer in added) else expand.sealed
                for sbatch in (layer.words for layer in added if layer.program == "sbatch"):
                    self._directives = [*_directives(script), *sbatch[1:]]
                    unwrap([sbatch[0], *self._directives], run.env, ())
                self._inherit(run.env, prefixes)
                self._set("@", _array(run.words))
                if any(re.fullmatch(r"--login|-\w*l\w*", word.text) for word in run.layers[-1].words[1:]):
                    self._forget(INHERITED)  # a profile may set anything
                self._run(nodes)
        expand.source, expand.shell, expand.sealed, self._layers, self._directives, self._input = outer
        return True

    def _source(self, path: Traced, arguments: list[Traced]) -> bool:
        """Follow a sourced file, and return whether it could be read. No edit can reach its text."""
        text = self._files.text(path) if self._sourcing < _MOST_NESTED else None
        try:
            nodes = parse(text or "")
        except ShellSyntaxError:
            text = None
        if text is None:
            self._unread.add(not activates(path))
            self._lose_track(not activates(path))
            return False
        if text not in self.reading.sourced:
            self.reading.sourced[text], self._end = self._end + 1, self._end + 1 + len(text)
            self._words.spend(-10 * len(text))
        start, outer, own = self.reading.sourced[text], self._words.source, self._scope["@"]
        self._words.source = Traced([Piece(text, ((start, start + len(text)),))])
        if arguments:
            self._set("@", _array(arguments))
        self._sourcing += 1
        with self._until("function"):
            self._run(nodes)
        self._sourcing -= 1
        self._words.source, self._scope["@"] = outer, own if arguments else self._scope["@"]
        self._forget(INHERITED)  # the file may change, so a variable is set after it all the same
        return True

    def _call(self, function: Node, source: Traced, arguments: Value) -> None:
        self._uncalled.pop(id(function), None)
        if len(self._locals) < _MOST_NESTED:
            outer, self._words.source = self._words.source, source
            self._locals.append({"@": self._scope["@"]})
            self._set("@", arguments)
            with self._until("function"):
                self._run(function.bodies[0])
            self._scope.join([self._locals.pop()])
            self._words.source = outer

    def _builtin(self, words: list[Traced], document: Value | None) -> bool:
        """Do what a command does to the shell itself, and return whether that is all that it does."""
        program, *texts = (word.text for word in words)
        if program in ("exit", "return", "break", "continue"):
            self._leave({"exit": "", "return": "function"}.get(program, "loop"))
            self._has_ended = True
        elif program == "unset" and "-f" not in texts:
            for name, element, _ in (text.partition("[") for text in texts):
                self._scope[name] = Variable(
                    unknown(name) if element else (), origins=(UNSET,), shell=self._words.shell
                )
            if any(UNKNOWN in name for name in texts):
                self._forget(INHERITED)
        elif program == "shift":
            self._set("@", _shifted(self._scope["@"].value or (), [*texts, "1"][0]))
        elif program == "set":
            if re.search(r"(?:^| )[-+](?:[a-z]*a|o allexport)", options := " ".join(texts)):
                self._scope[_ALL_EXPORT] = Variable((), exported="+" not in options)
            if "--" in texts:
                self._set("@", _array(words[texts.index("--") + 2 :]))
        elif program in _SET_UNKNOWN and (program != "printf" or "-v" in texts):
            names = [name for text in texts if re.fullmatch(NAME, name := text.partition("=")[0])]
            is_whole = program == "read" and "" in texts and len(names) == 1
            for name in names[: 1 if program == "printf" else None]:
                self._set(name, _trimmed(document) if document and is_whole else None)
        elif program in SOURCE and texts:
            return self._source(words[1], words[2:])
        elif (
            program in DECLARERS
            or _ACTIVATES.fullmatch(" ".join([program, *texts[:1]]))
            or (words[0].is_unknown and not texts)
        ):
            self._forget(INHERITED)
            return False
        else:
            return False
        return True

    def _assigned(self, word: Sequence[Part]) -> re.Match[str] | None:
        if word[0].kind != "text" or word[0].quoted:
            return None
        return _ASSIGNMENT.match(self._words.source.text, word[0].start, word[-1].end)

    def _declare(self, node: Node, start: int) -> None:
        """Follow a command that only assigns, or `export` and the like."""
        expand, (program, *options) = self._words, [*map(self._words.typed, node.words[start:]), ""]
        letters = "".join(option for option in options if option.startswith("-"))
        for word in node.words[:start] + node.words[start + 1 :] if "f" not in letters else ():
            for name, value, whole in self._assignments(word):
                variable = self._scope[name]
                if program in ("local", "declare", "typeset") and self._locals and "g" not in letters:
                    self._locals[-1].setdefault(name, variable)
                if whole and name in self._watched:
                    is_alone = len(node.words) == 1 + bool(program)
                    place = expand.source.cut((node.words[0] if is_alone else word)[0].start, word[-1].end)
                    setter = Setter(whole, whole.cut(whole.text.index("=") + 1), (place,), is_alone)
                    is_plain = not variable.readonly and whole.text.startswith(f"{name}=")
                    variable = replace(variable, origins=(setter,) if is_plain else (INHERITED,))
                exports = program == "export" or "x" in letters or self._scope[_ALL_EXPORT].exported
                self._scope[name] = replace(
                    variable,
                    value=variable.value if value is None else value,
                    exported=(variable.exported or exports) and "n" not in letters,
                    readonly=variable.readonly or program == "readonly" or "r" in letters,
                    shell=expand.shell,
                    is_doubted=variable.is_doubted and value is None,
                )

    def _assignments(self, word: Sequence[Part]) -> Iterator[tuple[str, Value | None, Traced | None]]:
        """Yield the name and the value that a word assigns, and the word itself in one of its readings."""
        expand = self._words
        if not (match := self._assigned(word)):  # as in `export NAME` and `export "NAME=value"`
            for each in expand.fields(word):
                name, equals, _ = each.text.partition("=")
                if UNKNOWN in name:
                    self._forget(INHERITED)
                yield (name, each.cut(len(name) + 1).pieces, each) if equals else (name, None, None)
            return
        name, head = match[1], expand.source.cut(*match.span())
        if match[2]:
            yield name, (expand.unknown(word[0].start, word[-1].end),), None
            return
        rest = [replace(word[0], start=match.end())] if match.end() < word[0].end else []
        value = expand.value([*rest, *word[1:]], of="" if match[3] else name)
        whole = None
        if name in self._watched:  # what the variable held before must keep its place in this word
            own = expand.value([*rest, *word[1:]]) if name in expand.typed(word)[len(name) :] else value
            is_plain = all(isinstance(item, Piece) for item in own)
            whole = Traced(
                [*head.pieces, *(pick(own, 0) if is_plain else [expand.unknown(match.end(), word[-1].end)])]
            )
        if match[3]:
            value = (*(self._scope[name].held(name) or ()), *value)
        yield name, value, whole

    def _output(self, nodes: list[Node]) -> Value | None:
        """Follow commands in a subshell, and return what they print if that is known."""
        with self._apart():
            self._run(nodes)
        return self._last_output if len(nodes) == 1 and nodes[0].kind == "simple" else None

    def _write(self, target: Traced, operator: str, text: Value | None, names: set[str]) -> None:
        self.reading.written.setdefault(str(target).rpartition("/")[2], set()).update(names)
        before = self._scope[_file(target)].value if operator == ">>" else ()
        if text and before is not None:
            self._set(_file(target), (*before, *text, _after(Traced(pick(text, 0)), "\n")))
        elif self._scope[_file(target)].value:
            self._set(_file(target), None)

    def _note_names(self, text: str, keep: bool = True) -> None:
        first = len(self._words.reads)
        self._words.reads += [(name, self._scope[name].value) for name in re.findall(NAME, text)]
        self._note_reads(first, keep)

    def _note_reads(self, first: int, keep: bool = True, but: Sequence[str] = ()) -> None:
        for name, value in (read for read in self._words.reads[first:] if read[0] in self._watched):
            if value is None:
                self.reading.inherits.setdefault(name, self._statement)
            if (keep and name not in but) or value == ():  # under `set -u`, even `echo` needs a value
                readings = (Traced(pick(value or (), way)) for way in range(ways_of(value or ())))
                self.reading.reads |= {name if value is None else f"{name}={each}" for each in readings}
        del self._words.reads[first:]

    def _set(self, name: str, value: Value | None) -> None:
        value = unknown(name) if value is None else value
        self._scope[name] = replace(
            self._scope[name], value=value, origins=(INHERITED,), shell=self._words.shell, is_doubted=False
        )

    def _env(self) -> Environment:
        variables = {name: self._scope[name] for name in self._watched}
        return {
            name: each.origins
            if each.exported or each.origins == (UNSET,)
            else _with(each.origins, INHERITED)
            for name, each in variables.items()
        }

    def _inherit(self, env: Environment, prefixes: list[Traced]) -> None:
        for word in prefixes:
            name = word.text.partition("=")[0]
            self._scope[name] = Variable(word.cut(len(name) + 1).pieces, True, shell=self._words.shell)
        for name, origins in env.items():
            self._scope[name] = replace(self._scope[name], exported=True, origins=origins)

    def _forget(self, gap: Gap) -> None:
        for name in self._watched:
            self._scope[name] = replace(self._scope[name], origins=_with(self._scope[name].origins, gap))

    def _lose_track(self, of_values: bool) -> None:
        self._forget(INHERITED)
        if of_values:
            self._words.spend(self._scope.doubt() // 10)

    def _any_of(self, branches: Iterable[Callable[[], None]]) -> None:
        if self._has_ended:
            return
        ends: list[Changes] = []
        for branch in branches:
            with self._scope.branch() as mark:
                branch()
                ends += [] if self._has_ended else [self._scope.changes(mark)]
            self._has_ended = False
        self._has_ended = not ends
        self._scope.join(ends)

    @contextmanager
    def _until(self, kind: str) -> Iterator[None]:
        """Follow a block that `_leave` may leave early."""
        ends: list[Changes] = []
        with self._scope.branch() as mark:
            self._exits.append((kind, mark, ends))
            yield
            self._leave(kind)
            self._exits.pop()
        self._has_ended = not ends
        self._scope.join(ends)

    def _leave(self, kind: str) -> None:
        block = next((block for block in reversed(self._exits) if block[0] == kind), None)
        if block and not self._has_ended:
            block[2].append(self._scope.changes(block[1]))

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """Follow a block whose variables and `exit` do not reach the shell around it."""
        exits, self._exits = self._exits, []
        with self._scope.branch():
            yield
        self._exits, self._has_ended = exits, False


def _with(origins: tuple[Origin, ...], gap: Gap) -> tuple[Origin, ...]:
    return origins if gap in origins else (*origins, gap)


def _file(path: Traced) -> str:
    return f">{str(path).removeprefix('./')}"


def _may_be_a_function(word: Traced) -> bool:
    return bool(re.fullmatch(r"[\w:-]+", word.text)) and not (CHORES.fullmatch(word.text) or is_program(word))


def _overwritten(words: list[Traced]) -> list[Traced]:
    """Return the words that may name a file which a command such as `cp` or `sed -i` writes."""
    program = words[0].name if words else ""
    if program in ("cp", "mv", "ln", "rsync") and words[2:]:
        source, target = words[-2:]
        is_kept_elsewhere = source.name == target.name and source.text.count("/") < target.text.count("/")
        return [] if is_kept_elsewhere else [target]
    is_in_place = any(re.match(r"-[a-zA-Z]*i|--in-?place", word.text) for word in words)
    return words[1:] if program == "tee" or (program in ("sed", "yq", "perl") and is_in_place) else []


def _directives(script: Traced) -> list[Traced]:
    lines = (line.span(1) for line in _DIRECTIVE.finditer(script.text))
    words = (word for span in lines for word in re.compile(r"\S+").finditer(script.text, *span))
    return [script.cut(*word.span()) for word in words]


def _after(word: Traced, text: str) -> Piece:
    last = word.pieces[-1]
    return cut(last, len(last.text), len(last.text))._replace(text=text, typed="")


def _array(words: Sequence[Traced]) -> Value:
    return tuple(piece for word in words for piece in (*word.pieces, _after(word, ELEMENT_END)))


def _spaced(words: Sequence[Traced]) -> Traced:
    return Traced(piece for word in words for piece in (*word.pieces, _after(word, " ")))


def _shifted(arguments: Value, times: str) -> Value | None:
    """Return a function's arguments after `shift`, or None if it is not sure what is left."""
    ends = [at for at, item in enumerate(arguments) if isinstance(item, Piece) and item.text == ELEMENT_END]
    if not times.isdecimal() or not 0 < int(times) <= len(ends):
        return None
    taken = arguments[: ends[int(times) - 1] + 1]
    is_sure = all(isinstance(item, Piece) and item.typed != "$@" for item in taken)
    return arguments[len(taken) :] if is_sure else None


def _printed(words: list[Traced], document: Value | None) -> Value | None:
    """Return the output of `echo`, or of `cat` with a here-document, without its last line ends."""
    texts = [word.text for word in words]
    if texts[:1] == ["echo"] and texts[1:] and not re.fullmatch("-[neE]+", texts[1]):
        return _spaced(words[1:]).pieces[:-1]
    return _trimmed(document) if texts == ["cat"] and document else None


def _trimmed(document: Value) -> Value:
    text = Traced(pick(document, 0))
    return text.cut(0, len(text.text.rstrip())).pieces if ways_of(document) == 1 else document
