"""The blocks that OLMo and Composer print for a step: a heading, then one figure on each line."""

import re
from collections.abc import Callable

from autotune.probe.readers.sample import field, number
from autotune.records.events import Sample

# A heading, the loss and the steps in a second. Each is a text that its line contains, and a pattern.
BLOCKS = {
    "olmo": (
        ("step=", r"\[(?:epoch=[\d/]+, ?)?step=(\d{1,12})/"),
        ("train/C", "train/(?:CrossEntropyLoss|CE loss)="),
        ("throughput/device/", "throughput/device/(?:batches_per_second|BPS)="),
    ),
    # Its heading may count tokens, or the batches of an epoch. The line below counts the batches before.
    # It divides its figure "per device" by the number of devices.
    "composer": (
        ("batch", r"\[batch=(\d{1,12})|Train time/batch: (?P<before>\d{1,12})"),
        ("Train loss", "Train loss/train/total:"),
        ("Train throughput/b", "Train throughput/batches_per_sec:"),
    ),
}


class Block:
    """Keeps the step of the latest heading for the lines below it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._step: int | None = None
        markers, (heading, loss, rate) = zip(*BLOCKS[name], strict=True)
        self._heading, self._loss, self._rate = re.compile(heading), field(loss), field(rate)
        readers = (self._note_heading, self._read_loss, self._read_rate)
        self.parsers: list[tuple[str, Callable[[str], Sample | None]]] = [*zip(markers, readers, strict=True)]

    def _note_heading(self, line: str) -> None:
        if heading := self._heading.search(line):
            self._step = int(heading[1] or int(heading["before"]) + 1)

    def _read_loss(self, line: str) -> Sample | None:
        loss = number(self._loss, line)
        return None if loss is None else Sample(self._name, self._step, loss=loss)

    def _read_rate(self, line: str) -> Sample | None:
        rate = number(self._rate, line)
        return Sample(self._name, self._step, rate, "steps_per_second", 1 / rate) if rate else None
