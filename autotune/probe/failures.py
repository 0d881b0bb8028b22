"""Why a job failed, from its output. One rank's failure makes the others fail too, in vaguer words."""

import re
import signal
from dataclasses import replace

from autotune.probe.causes import (
    BUS_ERROR_CAUSE,
    CANCELLED,
    CAUSES,
    ECHO,
    EXCEPTION,
    EXIT,
    HANG,
    KILLED,
    KILLED_CAUSE,
    NETWORK,
    PATTERNS,
    PORT_TAKEN,
    RESUMED,
    SHELL_KILLED,
    Cause,
)
from autotune.records.events import Failure

_MAX_QUOTE = 400
_TRACEBACK = "traceback (most recent call last)"
_HARMLESS_TRACEBACK = ("exception ignored", "--- logging error ---")
_EXCEPTION = re.compile(r"(?<![\w.])[\w.]{0,120}?(?:Error|Exception|Interrupt|Exit)(?::|$)")
_STOPPED = re.compile(
    r"SignalException|KeyboardInterrupt|SystemExit|killed by signal: Terminated"
    r"|(?:<Signals\.|with signal )SIGTERM"
)
# Python, glog and NeMo warnings, NCCL's chatter, and source code quoted in a traceback.
_NOT_AN_ERROR = re.compile(
    r"Warning:|\bWARNING\b|\[W\d* |\bW\d{4} \d\d:|\[NeMo [WI] |NCCL INFO|\[[Ww]arning\]"
    r"|(?:^|: ) {2,}(?:raise|except|assert|if) "
    r"|[Tt]ry not to us|it is recommended to"  # Megatron's advice, which a bare logger prints with no label
)
_NOT_RESUMED = re.compile(r"\b(?:not|no|unable|failed|without|none|false)\b")
_COMMON_WORDS = (
    "error", "memory", "fail", "time", "invalid", "alloc", "checkpoint", "cuda", "nccl", "signal",
    "unrecognized", "atomic", "connection", "expected", "due to", "resum", "found", "exit", "kill",
    "got c", "terminated",
)  # fmt: skip


def _by_common_word(fragments: list[str]) -> list[tuple[str, list[str]]]:
    """Groups fragments under a word that they contain, so that a line needs a few searches and not all."""
    groups: dict[str, list[str]] = {}
    for fragment in fragments:
        groups.setdefault(next((word for word in _COMMON_WORDS if word in fragment), fragment), []).append(
            fragment
        )
    return list(groups.items())


_CAUSE_OF = {fragment: cause for cause in CAUSES for fragment in cause.fragments}
_SEARCHES = _by_common_word(
    [*_CAUSE_OF, *(part for part, _, _ in PATTERNS), *RESUMED, CANCELLED, _TRACEBACK, *_HARMLESS_TRACEBACK]
)


def _fragments_in(lower: str) -> list[str]:
    return [part for word, parts in _SEARCHES if word in lower for part in parts if part in lower]


class FailureWatch:
    """Takes every line of a job's output."""

    def __init__(self) -> None:
        self.resumed: str | None = None
        """The first line that shows the job loading a checkpoint."""
        self._best: Failure | None = None
        self._open_tracebacks = 0
        self._harmless_tracebacks = 0
        self._cancelled = False

    def feed_all(self, lines: list[str]) -> None:
        """The same as feeding each, but quicker where most batches hold nothing of interest."""
        if self._open_tracebacks or _fragments_in("\n".join(lines).lower()):
            for line in lines:
                self.feed(line)

    def feed(self, line: str) -> None:
        lower = line.lower()
        found = _fragments_in(lower)
        if not found and not self._open_tracebacks:
            return
        if self.resumed is None and set(found) & set(RESUMED) and not _NOT_RESUMED.search(lower):
            self.resumed = _quote(line)
        exception = self._ends_traceback(line, found)
        causes = [(_CAUSE_OF[part], part) for part in found if part in _CAUSE_OF]
        causes += [(cause, part) for part, also, cause in PATTERNS if part in found and also.search(lower)]
        self._cancelled |= CANCELLED in found
        if causes and not _STOPPED.search(line):
            cause, part = max(causes, key=lambda pair: pair[0].specificity)
            start = lower.find(part)
            if exception or not _NOT_AN_ERROR.search(line, 0, start):
                self._note(cause, _quote(line, start))
        elif exception and not _STOPPED.search(line):
            name = exception[0].rstrip(":").rpartition(".")[2]
            self._note(Cause(EXCEPTION, "crashed", name, ()), _quote(line, exception.start()))

    def cause(self, exit_code: int | None) -> Failure | None:
        """The most specific failure so far. Pass None for a job that was stopped, or is still running."""
        failures = [failure for failure in (self._best, _from_exit(exit_code)) if failure]
        return max(failures, key=lambda failure: failure.specificity, default=None)

    def _ends_traceback(self, line: str, found: list[str]) -> re.Match[str] | None:
        if any(part in found for part in _HARMLESS_TRACEBACK):
            self._harmless_tracebacks += 1
        elif _TRACEBACK in found:
            if self._harmless_tracebacks:
                self._harmless_tracebacks -= 1
            elif not _NOT_AN_ERROR.search(line):
                self._open_tracebacks += 1
        elif self._open_tracebacks and any(
            end in line for end in ("Error", "Exception", "Interrupt", "Exit")
        ):
            exception = _EXCEPTION.search(line)
            if exception and not _NOT_AN_ERROR.search(line, 0, exception.start()):
                self._open_tracebacks -= 1
                return exception
        return None

    def _note(self, cause: Cause, line: str) -> None:
        failure = Failure(cause.outcome, cause.phrase, line, cause.specificity, cause.phrase == PORT_TAKEN)
        if self._best and self._best.specificity == HANG and cause.specificity in (EXCEPTION, KILLED):
            failure = replace(failure, specificity=ECHO)  # the watchdog is taking the job down
        if self._best and self._best.specificity == NETWORK and cause.specificity == KILLED:
            return  # a peer's death would have been reported long before the transfer gave up
        if cause is SHELL_KILLED and self._cancelled:
            return
        if not self._best or failure.specificity > self._best.specificity:
            self._best = failure


def _from_exit(code: int | None) -> Failure | None:
    if not code:
        return None
    number = -code if code < 0 else code - 128  # a shell reports a signal as 128 plus its number
    if number == signal.SIGKILL or code == 256 - signal.SIGKILL:  # DeepSpeed's launcher exits with -9
        return Failure("oom", KILLED_CAUSE, "", KILLED)
    if number == signal.SIGBUS:
        return Failure("oom", BUS_ERROR_CAUSE, "", KILLED)
    if code in (126, 127):
        return Failure("crashed", f"the command could not be run (exit code {code})", "", EXIT)
    names = {int(known): known.name for known in signal.Signals}
    return Failure(
        "crashed", f"killed by {names[number]}" if number in names else f"exit code {code}", "", EXIT
    )


def _quote(line: str, around: int = 0) -> str:
    start = max(around - _MAX_QUOTE // 2, 0)
    return line[start : start + _MAX_QUOTE].strip()
