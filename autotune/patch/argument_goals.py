"""The goals that the trainer is given an argument, or is not given a switch."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from autotune.patch.arguments import Argument
from autotune.patch.search import Edit, Goal, Script, insertions, removals, replacements
from autotune.probe.frameworks.reach import SUBCOMMAND
from autotune.scalars import boolean
from autotune.shell.interpreter import Run
from autotune.shell.scanner import NAME
from autotune.shell.switches import OVERRIDE, spans
from autotune.shell.traced import OVERWRITTEN, UNKNOWN, Traced, shared_depth
from autotune.shell.trainers import arguments_start, launchers_of, name_of

_OPTION = re.compile(r"--|-[A-Za-z]")
_HOLDS_OPTIONS = re.compile(r"(?i)arg|opt|flag|param|extra|@")
_OPTIONS_FILE = re.compile(r"@.")
_VARIABLE = re.compile(rf"\$\{{?({NAME})")


@dataclass
class _Mention:
    """A place where a command gives an argument, from word `start` up to word `end`."""

    start: int
    end: int
    name: Traced
    values: list[Traced]
    is_clear: bool = True
    """Whether it is sure which words are its values."""


def _own(run: Run) -> range:
    """Return the indices of a trainer's own arguments. After `--` or a subcommand come another program's."""
    start = arguments_start(run)
    for at, (before, word) in enumerate(pairwise(run.words), 1):  # as in `python launch.py -n 8 train.py`
        if word.text.endswith(".py") and "=" not in word.text and not before.text.startswith("-"):
            start = at + 1
    ends = (at for at, word in enumerate(run.words) if word.text == "--" or SUBCOMMAND.fullmatch(word.text))
    return range(start, max(start, next(ends, len(run.words))))


def _hidden(run: Run) -> list[int]:
    """Return the indices of the words that may stand for any number of options."""
    found = []
    for at in range(_own(run).stop):
        word = run.words[at]
        is_value = _is_value_at(run, at) and not _HOLDS_OPTIONS.search(str(word))
        if (word.is_unknown and not is_value) or _may_be_replaced(word) or _OPTIONS_FILE.match(word.text):
            found.append(at)
    return found


def _is_value_at(run: Run, at: int) -> bool:
    before = run.words[at - 1].text if at else ""
    return bool(_OPTION.match(before)) and "=" not in before


def _may_be_replaced(word: Traced) -> bool:
    """Return whether an option comes from a variable that a sourced file, which was not read, may set."""
    return OVERWRITTEN in word.pieces[0].guards and bool(
        _OPTION.match(word.text) or OVERRIDE.match(word.text)
    )


def _is_callers(word: Traced) -> bool:
    return bool(re.fullmatch(r"\$\{?[@*](?::.*|\})?", str(word)))


@dataclass
class ArgumentGoal(Goal):
    argument: Argument
    given: Sequence[str] = ()
    """The arguments that the script itself is known to be given."""
    may_lack: bool = False
    """Whether a config file has the value, so that the command only must not contradict it."""
    takes_options: bool = False
    """Whether the trainer was seen to take options."""
    tied: Sequence[str] = ()
    """Variables that give it and also go into a config file, so that only changing them changes both."""

    def obstacle(self, script: Script, run: Run) -> str:
        if self._is_in_force(run):
            return ""
        if self.tied:
            return f"it comes from {self.tied[0]}, which also fills a config file and cannot be changed alone"
        if self._takes_only_a_file(run):
            file = run.words[arguments_start(run)]
            return f"{name_of(run)} may read nothing but {file}, so give that file too"
        return "no place was found where only the trainer would get it"

    def distance(self, script: Script, run: Run) -> int:
        stale = sum(mention.is_clear and not self._is_right(mention) for mention in self.mentions(run))
        return stale + 100 * (not self._is_in_force(run))

    def proposals(self, script: Script, run: Run) -> Iterator[Edit]:
        mentions, wanted = self.mentions(run), self.argument.values or ("true",)
        for mention in reversed(mentions):
            if not mention.is_clear or self._is_right(mention):
                continue
            if not mention.values:
                yield from insertions(script.text, mention.name, wanted)
                continue
            pieces = [piece for value in mention.values for piece in value.pieces]
            variables = self._variables(script, mention)
            if len(variables) == 1 and self._may_change(script, mention, variables[0]):
                yield from replacements(script.text, pieces, wanted)
            if not self.tied:
                yield from replacements(script.text, pieces, wanted, mention.name.pieces[-1:])
        if self.tied or self._is_in_force(run) or self._takes_only_a_file(run):
            return
        words, own = list(self.argument.words), _own(run)
        if mentions and re.match(r"\+\w", words[0]):  # Hydra refuses to add a key twice
            words[0] = f"+{words[0]}"
        overrides = [at for at in own if OVERRIDE.match(run.words[at].text) and not _is_value_at(run, at)]
        if overrides and OVERRIDE.match(words[0]):  # Hydra takes no option between two overrides
            yield from insertions(script.text, run.words[overrides[-1]], words)
        has_options = any(_OPTION.match(run.words[at].text) or "=" in run.words[at].text for at in own)
        if has_options and _is_callers(run.words[own.stop - 1]):  # the caller keeps the last word
            yield from insertions(script.text, run.words[own.stop - 2], words)
        yield from insertions(script.text, run.words[own.stop - 1], words)

    def advice(self, script: Script, run: Run) -> str:
        if self.tied:
            value = shlex.quote(" ".join(self.argument.values))
            return f"Set `{self.tied[0]}={value}`, and check its other uses"
        return f"Give {name_of(run)} `{shlex.join(self.argument.words)}`"

    def rest(self, run: Run) -> list[str]:
        taken = {at for each in self.mentions(run) for at in range(each.start, each.end)}
        return [str(word) for at, word in enumerate(run.words) if at not in taken]

    def mentions(self, run: Run) -> list[_Mention]:
        found, own, count = [], _own(run), len(self.argument.values)
        for at in own:
            word = run.words[at]
            name, equals, _ = word.text.partition("=")
            if not self.argument.is_named_by(name):
                continue
            if equals or not name.startswith("-"):
                values = [word.cut(len(name) + 1)] if equals else []
                found.append(_Mention(at, at + 1, word.cut(0, len(name)), values, count < 2))
                continue
            end = at + 1
            while end < own.stop and self._is_value(run.words[end], end - at <= count):
                end += 1
            values = run.words[at + 1 : end]
            if not count and any(boolean(value.text) is None for value in values):
                found.append(_Mention(at, at + 1, word, [], all(not value.is_unknown for value in values)))
            else:
                found.append(_Mention(at, end, word, values, len(values) <= max(count, 1)))
        if self.argument.name.endswith("+"):  # `a+=[b]` adds to a list
            return [each for each in found if self._is_right(each)]
        if setting := self.argument.setting:  # an option such as --set comes once for each key
            return [each for each in found if each.values and setting.is_named_by(each.values[0].text)]
        return found

    def sources(self, script: Script) -> list[str]:
        """Return the variables that give the trainer another value for the argument, and have other uses."""
        mentions = (mention for run in script.trainers for mention in self.mentions(run) if mention.values)
        stale = (
            each for each in mentions if tuple(value.text for value in each.values) != self.argument.values
        )
        names = dict.fromkeys(name for mention in stale for name in self._variables(script, mention))
        return [name for name in names if script.uses(name) > 1]

    def _variables(self, script: Script, mention: _Mention) -> list[str]:
        """Return the variables from which a mention takes its value."""
        pieces = [piece for value in mention.values for piece in value.pieces]
        depth = shared_depth([*mention.name.pieces[-1:], *pieces])
        typed = (script.text[slice(*piece.sites[depth])] for piece in pieces)
        return list(dict.fromkeys(name for text in typed for name in _VARIABLE.findall(text)))

    def _may_change(self, script: Script, mention: _Mention, variable: str) -> bool:
        """Return whether the value may be changed where the variable gets it."""
        (piece, *others), name = mention.values[0].pieces, mention.name.pieces[-1]
        is_direct = (
            len(piece.sites) == len(name.sites) + 1 and piece.guards == name.guards and not piece.typed
        )
        is_tied = variable in self.tied and variable not in script.reading.computed
        return is_direct and not others and (is_tied or script.uses(variable) == 1)

    def _is_value(self, word: Traced, is_due: bool) -> bool:
        if _OPTION.match(word.text) or (word.is_unknown and _HOLDS_OPTIONS.search(str(word)) and not is_due):
            return False
        if is_due:
            return not _is_callers(word)
        return not OVERRIDE.fullmatch(word.text) and not (word.is_unknown and self.argument.values)

    def _is_right(self, mention: _Mention) -> bool:
        texts = [value.text for value in mention.values]
        if not mention.is_clear or any(not value.guards <= mention.name.guards for value in mention.values):
            return False
        given, wanted = (
            [word.lower() if word.lower() in ("true", "false") else word for word in words]
            for words in (texts, self.argument.values)
        )
        return given == wanted or (given, wanted) == (["true"], [])

    def _is_in_force(self, run: Run) -> bool:
        """Return whether the argument is surely there, and nothing after it may have the last word."""
        mentions = self.mentions(run)
        last = max(
            (m.start for m in mentions if self._is_right(m) and m.name.is_sure(run.words[0])), default=0
        )
        if not (last or self.may_lack) or any(m.start > last and not self._is_right(m) for m in mentions):
            return False
        opposite = re.compile(self.argument.opposite)
        if any(opposite.fullmatch(word.text) for word in run.words[last + 1 : _own(run).stop]):
            return False
        is_given = any(map(self.argument.is_named_by, self.given))
        return not any(at > last and (is_given or not _is_callers(run.words[at])) for at in _hidden(run))

    def _takes_only_a_file(self, run: Run) -> bool:
        """Return whether the one argument is a config file, which many parsers read only if it is alone."""
        words = run.words[arguments_start(run) :]
        is_first = bool(words) and words[0].text.endswith((".json", ".yaml", ".yml"))
        may_refuse = bool(launchers_of(run)[1] and not words[1:]) or run.words[0].name in (
            "llamafactory-cli",
            "lmf",
        )
        return is_first and may_refuse and self.argument.name.startswith("-") and not self.takes_options


@dataclass
class RemovalGoal(Goal):
    switch: str
    given: Sequence[str] = ()
    was_found: bool = False
    """Whether the script had it before the edits, so that a variable from outside need not be its source."""

    def obstacle(self, script: Script, run: Run) -> str:
        if self.places(run):
            return "it is given where it cannot be taken out for the trainer alone"
        if not all(is_clear for _, _, is_clear in self._mentions(run)):
            return "it is not sure what value it has"
        words = shlex.split(self.switch)
        for word in (run.words[at] for at in _hidden(run)):
            if _may_be_replaced(word):
                return "a file that the script sources was not found, and may give it"
            if _is_callers(word):
                if any(spans(words, self.given)):
                    return "the command that starts the script gives it"
            elif not self.was_found or script.count(rf"{Argument(tuple(words)).pattern}(?![\w.-])"):
                return f"{word} may hold it"
        return ""

    def distance(self, script: Script, run: Run) -> int:
        return len(self.places(run))

    def proposals(self, script: Script, run: Run) -> Iterator[Edit]:
        for start, end in self.places(run):
            yield from removals(script.text, run.words[start:end])

    def advice(self, script: Script, run: Run) -> str:
        return f"Keep `{self.switch}` from {name_of(run)}"

    def rest(self, run: Run) -> list[str]:
        taken = {at for place in self.places(run) for at in range(*place)}
        return [str(word) for at, word in enumerate(run.words) if at not in taken]

    def places(self, run: Run) -> list[tuple[int, int]]:
        return [(start, end) for start, end, is_clear in self._mentions(run) if is_clear]

    def _mentions(self, run: Run) -> Iterator[tuple[int, int, bool]]:
        """Yield the start and end of each place that may give the switch, and whether it surely does."""
        wanted, words = shlex.split(self.switch), run.words[: _own(run).stop]
        argument, texts, hidden = Argument(tuple(wanted)), [word.text for word in words], _hidden(run)
        if argument.values:
            yield from ((start, end, True) for start, end in spans(wanted, texts))
        for at, text in enumerate(texts):
            if not argument.is_named_by(text):
                yield from [(at, at + 1, False)] if argument.is_named_by(text.replace(UNKNOWN, "")) else ()
                continue
            following = texts[at + 1] if texts[at + 1 :] and at + 1 not in hidden else "--"
            is_apart = "=" not in text and not (_OPTION.match(following) or OVERRIDE.fullmatch(following))
            value = following if is_apart else text.partition("=")[2] or "true"
            if UNKNOWN in value or (not argument.values and boolean(value) is not False):
                yield at, at + 1 + is_apart, boolean(value) is not None
