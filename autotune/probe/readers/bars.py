"""tqdm's progress bar, which is all the timing that Hugging Face's Trainer and Lightning print."""

import re

from autotune.records.events import Sample

_UNIT = "(?:it|iter|steps?|batch|ba)"
_TIMES = re.compile(
    r" \[(?P<elapsed>(?:\d{1,6}:)?\d\d:\d\d)(?:<[\d:?]+)?, *(?P<rate>\d+\.?\d*|\?) ?"
    rf"(?:(?P<inverse>s/{_UNIT})|{_UNIT}/s)"
)
# What is drawn depends on the terminal's width, and on whether the total is known.
_COUNT = re.compile(rf"(?<![\d.])(?P<done>\d{{1,12}})(?:/(?P<total>\d{{1,12}})|/\?| ?{_UNIT})$")
_DRAWING = re.compile(r"%[| ]|\|[^|]*\| *$|$")
_LOSS = re.compile(r"(?i)[ ,]([\w/.]{0,40}loss[\w/.]{0,40})=([-+]?[\w.+-]+)(?=[,\]])")
_TITLE_LOSS = re.compile(r"(?i)([\w/.]{0,40}loss)[:=] ?([-+]?[\w.+-]+)")
_OTHER_LOSS = re.compile(r"(?i)val|test|best|epoch|scale")
_TRAINING = re.compile(r"(?i)train|epoch|step|iter")
_OTHER_WORK = re.compile(
    r"(?i)load|fetch|eval|valid|test|predict|sanity|tokeniz|generat|resolv|extract|comput|process|convert"
    r"|writing|saving|packing|\bmap\b|filter|captur"
)
_LAUNCHER = re.compile(r".*(?:\]:|>:|pid=\d+[^)]{0,40}\)|/\d+ )")
# Titles are capitalised, and the host names that pdsh puts in front are not.
_OTHER_TITLE = re.compile(r"(?!(?i:.*(?:train|epoch|step|iter)))(?:.*: )?\s*[A-Z][a-z ]+:")
_EPOCH = re.compile(r"Epoch \d+")
_FASTEST_STEP_S = 0.005


class TrainingBar:
    """Follows the training bar among those for loading and evaluation, some of which look the same."""

    def __init__(self) -> None:
        self._total: int | None = None
        self._holds = False
        self._trained = False
        self._loss = _ShownLoss()

    def note_metrics(self, line: str) -> None:
        """Once the Trainer has logged, the bar is known to be its own."""
        if "{'train_runtime'" in line or "{'loss'" in line:
            self._trained = self._total is not None

    def __call__(self, line: str) -> Sample | None:
        times = _TIMES.search(line)
        if not times or not (count := _COUNT.search(line, max(times.start() - 30, 0), times.start())):
            return None
        title = _DRAWING.split(line[max(count.start() - 1000, 0) : count.start()], maxsplit=1)[0][-200:]
        if launcher := _LAUNCHER.match(title):
            title = title[launcher.end() :]
        if _OTHER_WORK.search(title) or _OTHER_TITLE.match(title):
            return None
        done, total, figures = int(count["done"]), int(count["total"] or 0), line[times.end() :][:2000]
        if not total and not _TRAINING.search(title) and not _LOSS.search(figures):
            return None  # any loop can count
        if total != self._total and (self._holds or self._trained):
            return None
        name = "lightning" if _EPOCH.search(title) else "hf-trainer"
        seconds = _seconds(times, done, is_mean=name == "lightning")
        # A bar inside an unfinished one is an evaluation, unless the outer one is too quick to be training.
        self._total, self._holds = total, done < total and not 0 < seconds < _FASTEST_STEP_S
        if not done or not seconds:
            return None
        loss = self._loss.lasting_nan(done, title, figures)
        return Sample(name, done, seconds, "seconds_smoothed", seconds, loss=loss, total=total)


class _ShownLoss:
    """The loss in a bar's title or at its end. It is too coarse to compare, but it can show divergence."""

    def __init__(self) -> None:
        self._done = 0
        self._redraws = self._was_finite = False
        self._bad_steps = 0

    def lasting_nan(self, done: int, title: str, figures: str) -> float | None:
        """Return the loss if it has not been finite for two steps."""
        is_new, self._done = done != self._done, done
        self._redraws |= not is_new
        named = _TITLE_LOSS.findall(title) + _LOSS.findall(figures)
        shown = [value.lower() for name, value in named if not _OTHER_LOSS.search(name)]
        bad = next((word for value in shown for word in ("nan", "inf") if word in value), None)
        if bad is None:
            self._bad_steps, self._was_finite = 0, self._was_finite or bool(shown)
        # Lightning 1 shows `loss=nan, v_num=0` until the first update of the weights.
        elif self._was_finite or not figures.startswith(", loss=nan, v_num"):
            self._bad_steps += is_new or not self._bad_steps
        # A bar that is drawn twice a step shows the loss of the step before at first.
        return float(bad) if bad and self._bad_steps >= 2 + self._redraws else None


def _seconds(times: re.Match[str], done: int, *, is_mean: bool) -> float:
    """Return a step's seconds by the rate or, where two decimals of that say less, by the elapsed time."""
    if times["rate"] == "?":
        return 0.0
    rate = float(times["rate"])
    if times["inverse"]:
        return rate
    elapsed = sum(int(part) * 60**place for place, part in enumerate(reversed(times["elapsed"].split(":"))))
    # The two disagree in a resumed epoch, whose count did not start at 0.
    agree = done and elapsed and done / (elapsed + 1) - 0.005 <= rate <= done / elapsed + 0.005
    if agree and (is_mean or rate < 1) and elapsed > 100 * rate:
        return elapsed / done
    return 1 / rate if rate else 0.0
