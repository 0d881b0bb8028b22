"""Finding the edits that put one setting into a script.

A goal proposes edits, and none is trusted. The edited script is read from its start, and an edit is kept only
if it brings the trainer nearer to the setting and every program is otherwise started as before.
"""

import re
import shlex
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product, zip_longest

from autotune.shell.interpreter import Run, follow
from autotune.shell.scanner import NAME
from autotune.shell.sourced import SourcedFiles
from autotune.shell.syntax import Unreadable
from autotune.shell.traced import Piece, Span, Traced, shared_depth, sites_of
from autotune.shell.trainers import Unsure, name_of

Edit = tuple[int, int, str]
_MOST_READINGS, _MOST_ALONE = 150, 8  # which keep the time linear in the script
_QUOTE_AFTER, _QUOTE_BEFORE = re.compile(r"""\\*["']"""), re.compile(r"""\\*["']\Z""")
_STAYS_ABOVE = re.compile(r"[ \t]*#(?![!$]|[A-Z]{2}| ?(?:autotune|flux):)")


class Script:
    """A script's text as it was read, with the commands that `select` takes for the trainer."""

    def __init__(
        self,
        text: str,
        watched: Sequence[str],
        select: Callable[[Sequence[Run]], list[Run]],
        files: SourcedFiles,
    ) -> None:
        self.text, self._watched, self._select, self._files = text, watched, select, files
        self._counts: dict[str, int] = {}
        self.reading = follow(text, watched, files)
        self.trainers = select(self.reading.runs)

    @cached_property
    def ray_starts(self) -> list[Run]:
        """The commands that start a Ray cluster, unless the job is submitted with its own environment."""
        if any(layer.program == "ray" for run in self.trainers for layer in run.layers):
            return []
        return [run for run in self.reading.runs if [word.name for word in run.words[:2]] == ["ray", "start"]]

    def with_text(self, text: str) -> "Script":
        return Script(text, self._watched, self._select, self._files)

    def count(self, pattern: str) -> int:
        """Return how often a regular expression matches, outside lines that are comments."""
        if pattern not in self._counts:
            self._counts[pattern] = len(re.findall(pattern, self._code))
        return self._counts[pattern]

    def uses(self, variable: str) -> int:
        """Return how often the script names a variable outside comments, other than to give it a value."""
        return self._uses[variable]

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(re.findall(rf"(?<=export ){NAME}|(?<![\w.-]){NAME}(?![\w=])", self._code))

    @cached_property
    def _code(self) -> str:
        return re.sub(r"(?m)^[ \t]*#.*", "", "\n".join([self.text, *self.reading.sourced]))

    def line(self, at: int) -> int:
        return self.text.count("\n", 0, at) + 1


@dataclass
class Goal(ABC):
    """One setting that the trainer must get."""

    @property
    def watched(self) -> list[str]:
        """The variables whose origins it needs to know."""
        return []

    def targets(self, script: Script) -> list[Run]:
        return script.trainers

    @abstractmethod
    def obstacle(self, script: Script, run: Run) -> str:
        """Return why the program may not get the setting, or "" if it surely does."""

    @abstractmethod
    def distance(self, script: Script, run: Run) -> int:
        """Return a count of what is left to do for a program. Each edit must lower it."""

    @abstractmethod
    def proposals(self, script: Script, run: Run) -> Iterator[Edit]:
        """Yield edits that may lower the distance, the neatest first."""

    @abstractmethod
    def advice(self, script: Script, run: Run) -> str:
        """Return what to do by hand."""

    def rest(self, run: Run) -> list[str]:
        """Return those words of a target that must stay as they are."""
        return list(map(str, run.words))

    def launcher_words(self, run: Run) -> list[str]:
        """Return those words of any program's launchers that must stay as they are."""
        return [str(word) for layer in run.layers for word in layer.words if word not in layer.carriers]

    def disturbs(self, before: Script, after: Script) -> bool:
        """Return whether an edit did harm other than to the words of a command."""
        return False


def reach(script: Script, goal: Goal) -> Script:
    """Return the script as near to a goal as harmless edits bring it."""
    kept, candidates = _skeleton(script, goal), _candidates(script, goal)
    for _ in range(_MOST_READINGS):
        if not (candidate := next(candidates, None)):
            break
        text, wanted = candidate
        try:
            edited = script.with_text(text)
        except (Unreadable, Unsure):
            continue
        before, after = _distances(script, goal), _distances(edited, goal)
        is_nearer = len(after) == len(before) and sum(after) < sum(before)
        is_nearer = is_nearer and all(after[index] < before[index] for index in wanted)
        if is_nearer and _skeleton(edited, goal) == kept and not goal.disturbs(script, edited):
            script, candidates = edited, _candidates(edited, goal)
    return script


def _commands(script: Script, goal: Goal) -> list[list[Run]]:
    commands: dict[int, list[Run]] = {}
    for run in goal.targets(script):
        commands.setdefault(run.at, []).append(run)
    return list(commands.values())


def _distances(script: Script, goal: Goal) -> list[int]:
    return [sum(goal.distance(script, run) for run in runs) for runs in _commands(script, goal)]


def _candidates(script: Script, goal: Goal) -> Iterator[tuple[str, list[int]]]:
    """Yield edited texts, with the commands that each should improve: all at once, then one by one."""
    pending = {}
    for index, runs in enumerate(_commands(script, goal)):
        if left := [run for run in runs if goal.distance(script, run)]:
            pending[index] = left
    seen = {script.text}
    groups = [{index: max(runs, key=lambda run: len(run.words)) for index, runs in pending.items()}]
    groups += islice(({index: run} for index, runs in pending.items() for run in runs), _MOST_ALONE)
    for group in groups:
        for edits in zip_longest(*(goal.proposals(script, run) for run in group.values())):
            if (text := applied(script.text, filter(None, edits))) not in seen:
                seen.add(text)
                yield text, [index for index, edit in zip(group, edits, strict=True) if edit]


def _skeleton(script: Script, goal: Goal) -> list[tuple[str, ...]]:
    """Return how each program is started, apart from the goal's setting."""
    targets, found = {id(run) for run in goal.targets(script)}, []
    for run in script.reading.runs:
        if id(run) in targets or name_of(run):
            words = goal.rest(run) if id(run) in targets else map(str, run.words)
            found.append((*goal.launcher_words(run), "", *words, "", *run.redirections))
    return list(dict.fromkeys(found))


def applied(text: str, edits: Iterable[Edit]) -> str:
    """Return the text with the edits, but for any that overlaps an earlier one or lies in a sourced file."""
    parts, done = [], 0
    for start, end, new in sorted(set(edits)):
        if done <= start <= end <= len(text):
            parts += [text[done:start], new]
            done = end
    return "".join(parts) + text[done:]


def spellings(words: Sequence[str]) -> list[str]:
    """Return the ways to type words, of which the quotes around the place decide the right one."""
    plain, quoted = " ".join(words), shlex.join(words)
    doubled = " ".join(word if word == shlex.quote(word) else f'"{_escaped(word)}"' for word in words)
    return list(dict.fromkeys([quoted, _escaped(plain), plain, doubled, _escaped(quoted)]))


def _escaped(text: str) -> str:
    return re.sub(r'([$`"\\])', r"\\\1", text)


def replacements(
    text: str, pieces: Sequence[Piece], new: Sequence[str], beside: Sequence[Piece] = ()
) -> Iterator[Edit]:
    """Yield edits that put `new` for some pieces, where they are typed together with those `beside`."""
    span = sites_of(pieces, shared_depth([*beside, *pieces]))[-1]
    places = _with_quotes(text, span)
    if shlex.join(new) != " ".join(new):  # which brings its own quotes
        places.insert(0, places[-1])
    yield from ((*place, typed) for place, typed in product(places, spellings(new)))


def insertions(text: str, word: Traced, new: Sequence[str], before: bool = False) -> Iterator[Edit]:
    """Yield edits that put words beside a word and its quotes, starting where the command is typed."""
    side = 0 if before else -1
    for spelling, site in product(spellings(new), word.pieces[side].sites):
        places = [site[side]]
        for _ in range(2):
            places.append(_with_quotes(text, (places[-1], places[-1]))[-1][side])
        for at in reversed(dict.fromkeys(places)):
            yield at, at, f"{spelling} " if before else _gap(text, at) + spelling


def removals(text: str, words: Sequence[Traced]) -> Iterator[Edit]:
    """Yield edits that take out adjacent words, or else the variable that holds them."""
    for site in reversed(sites_of([piece for word in words for piece in word.pieces])):
        spans = _with_quotes(text, site)
        is_value = text.endswith("=", 0, spans[-1][0])
        for start, end in spans if is_value else reversed(spans):
            yield _tidy_removal(text, start, end)
        yield *site, ""


def line_above(text: str, statement: int, line: str) -> Edit:
    """Return the edit that puts a line above a statement and its comment."""
    at = text.rfind("\n", 0, statement) + 1
    if text[at:statement].strip():
        return statement, statement, f"{line}\n" if statement < len(text) else f"\n{line}\n"
    while 0 < at < len(text) and _STAYS_ABOVE.match(text, above := text.rfind("\n", 0, at - 1) + 1):
        at = above
    return at, at, f"{line}\n"


def _with_quotes(text: str, span: Span) -> list[Span]:
    """Return a span as it is, and with the quote before it, after it, or both."""
    before = _QUOTE_BEFORE.search(text, max(span[0] - 4, 0), span[0])
    after = _QUOTE_AFTER.match(text, span[1])
    starts, ends = (
        [span[0], *([before.start()] if before else [])],
        [span[1], *([after.end()] if after else [])],
    )
    return list(product(starts, ends))


def _gap(text: str, at: int) -> str:
    """Return what goes between words at `at`: a new line, where the command has one for each option."""
    start = text.rfind("\n", max(at - 500, 0), at) + 1
    line = text[start:at] if text.endswith("\\\n", 0, start) else ""
    is_last = not re.compile(r"[ \t]+[A-Za-z./]").match(text, at)
    is_quoted = line.count("'") % 2 or line.count('"') % 2
    return f" \\\n{line[: len(line) - len(line.lstrip())]}" if line and is_last and not is_quoted else " "


def _tidy_removal(text: str, start: int, end: int) -> Edit:
    """Return the edit that removes some words and a blank, or their line if it has no others."""
    line = text.rfind("\n", 0, start) + 1
    rest = re.compile(r"[ \t]*(\\\n|(?:#[^\n]*)?\n)?").match(text, end)
    assert rest
    if text[line:start].strip():
        blanks = len(text[line:start]) - len(text[line:start].rstrip(" \t"))
        return (start - blanks, end, "") if blanks else (start, end if rest[1] else rest.end(), "")
    if rest[1] != "\\\n" and text.endswith("\\\n", 0, line) and (rest[1] or rest.end() == len(text)):
        return len(text[: line - 2].rstrip(" \t")), end, ""
    return line if rest[1] else start, rest.end(), ""
