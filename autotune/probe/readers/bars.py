"""tqdm's progress bar, which is all the timing that Hugging Face's Trainer and Lightning print."""

import re

from autotune.records.events import Sample

_BAR = re.compile(
    r"\| *(?P<done>\d{1,12})/(?P<total>\d{1,12}) \[[\d:]+<[\d:?]+, *"
    r"(?P<rate>\d+\.?\d*|\?)(?P<unit>s/it|it/s)"
)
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

    def note_metrics(self, line: str) -> None:
        """Once the Trainer has logged, the bar is known to be its own."""
        if "{'train_runtime'" in line or "{'loss'" in line:
            self._trained = self._total is not None

    def __call__(self, line: str) -> Sample | None:
        if not (bar := _BAR.search(line)):
            return None
        title = line[: line.find("%|")][-200:]
        if launcher := _LAUNCHER.match(title):
            title = title[launcher.end() :]
        if _OTHER_WORK.search(title) or _OTHER_TITLE.match(title):
            return None
        done, total = int(bar["done"]), int(bar["total"])
        if total != self._total and (self._holds or self._trained):
            return None
        rate = 0.0 if bar["rate"] == "?" else float(bar["rate"])
        seconds = 1 / rate if rate and bar["unit"] == "it/s" else rate
        # A bar inside an unfinished one is an evaluation, unless the outer one is too quick to be training.
        self._total, self._holds = total, done < total and not 0 < seconds < _FASTEST_STEP_S
        if not done or not seconds:
            return None
        name = "lightning" if _EPOCH.search(title) else "hf-trainer"
        return Sample(name, done, seconds, "seconds_smoothed", seconds, total=total)
