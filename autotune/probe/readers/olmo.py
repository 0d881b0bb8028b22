"""The block that OLMo and OLMo-core print for a step: a heading, then one figure on each line."""

import re

from autotune.probe.readers.sample import field, number
from autotune.records.events import Sample

_STEP = re.compile(r"\[(?:epoch=[\d/]+, ?)?step=(\d{1,12})/")
_LOSS = field("train/(?:CrossEntropyLoss|CE loss)=")
_RATE = field("throughput/device/(?:batches_per_second|BPS)=")


class OlmoBlock:
    """Keeps the step of the latest heading for the lines below it."""

    def __init__(self) -> None:
        self._step: int | None = None

    def note_heading(self, line: str) -> None:
        if heading := _STEP.search(line):
            self._step = int(heading[1])

    def loss(self, line: str) -> Sample | None:
        loss = number(_LOSS, line)
        return None if loss is None else Sample("olmo", self._step, loss=loss)

    def speed(self, line: str) -> Sample | None:
        rate = number(_RATE, line)
        return Sample("olmo", self._step, rate, "steps_per_second", 1 / rate) if rate else None
