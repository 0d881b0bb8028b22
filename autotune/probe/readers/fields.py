"""The formats that are only a figure, a step and a loss, each after its label. To add one, add a row."""

import re

from autotune.probe.readers.sample import NUMBER, field, number, unless_finite
from autotune.records.events import Sample

_N = r"(\d{1,12})"
_FIGURE = rf"(?P<figure>{NUMBER})"
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6}


def scaled(text: str, multiple: str | None) -> float:
    """Return a number that was printed for people, such as 2.4 with K."""
    return round(float(text) * _MULTIPLES[multiple], 6) if multiple else float(text)


class Fields:
    """Reads a line in which both `step` and `figure` are found. `marker` is a text that it must contain.

    In `figure`, a group `ms` marks milliseconds, and a group `multiple` a K or an M.
    """

    def __init__(
        self,
        name: str,
        marker: str,
        step: str,
        figure: str,
        unit: str,
        loss: str = "",
        norm: str = "",
        *,
        coarse_loss: bool = False,
    ) -> None:
        self.marker, self._name, self._unit = marker, name, unit
        self._coarse_loss = coarse_loss
        self._step, self._figure = re.compile(step), re.compile(figure)
        self._loss, self._norm = (field(label or "(?!)") for label in (loss, norm))

    def __call__(self, line: str) -> Sample | None:
        if not (step := self._step.search(line)) or not (figure := self._figure.search(line, step.end())):
            return None
        found = figure.groupdict()
        value = scaled(found["figure"], found.get("multiple"))
        value = round(value / 1000, 12) if found.get("ms") else value
        seconds, rate = (value, None) if self._unit == "seconds" else (None, value)
        loss, norm = number(self._loss, line), number(self._norm, line)
        loss = unless_finite(loss) if self._coarse_loss else loss
        count = int(step[1]) if step.re.groups else None
        return Sample(self._name, count, value, self._unit, seconds, rate, loss, norm)


_DT = rf"\| dt: {_FIGURE}(?P<ms>ms)"
_AUTOMODEL = rf"\bstep +{_N} \| epoch \d"
_TORCHTUNE = rf'(?:\bStep |\{{"step": ){_N}(?: \| (?=\w+:\S)|, (?=.*_per_gpu"))'
_VERL = rf"(?<![\w/])step:{_N}(?= - )"
_NUMPY = r"(?:np\.\w+\()?"
_TOKENS, _DEVICES_TOKENS = "tokens_per_second", "tokens_per_second_per_device"

ROWS = (
    # Rank 0's coarse line. The last rank prints Megatron's finer one.
    Fields("megatron-bridge", "Step Time", "", rf"Step Time\s*:\s*{_FIGURE}s GPU utilization", "seconds"),
    Fields("litgpt", "iter time:", rf"iter {_N} step \d", rf"iter time:\s*{_FIGURE} ?(?P<ms>ms)", "seconds",
           "loss(?: train:)?"),
    Fields("nanogpt", ": loss ", rf"\biter +{_N}: loss ", rf" time:? {_FIGURE} ?(?P<ms>ms)", "seconds",
           ": loss"),
    Fields("nanogpt", "| dt: ", rf"\bstep +{_N} \| loss: ", _DT, "seconds", r"\| loss:"),
    Fields("nanochat", "| dt: ", rf"\bstep +{_N}(?:/\d+(?: \([\d.]+%\))?| \([\d.]+%\)) \| loss: ", _DT,
           "seconds", r"\| loss:", "grad norm:"),
    # Its clock stands still while it validates, so those lines tell the time too.
    Fields("modded-nanogpt", "train_time:", rf"\bstep: ?{_N}/\d", rf" train_time: ?{_FIGURE}(?:(?P<ms>ms)|s)",
           "seconds", "train_loss:"),
    Fields("nanotron", "time_per_iteration_ms", rf"\biteration: {_N} / ",
           rf"(?:\| |elapsed_)time_per_iteration_(?P<ms>ms): {_FIGURE}(?P<multiple>[KM])?(?= \||\s*$)",
           "seconds", r"\| lm_loss:", r"\| grad_norm:", coarse_loss=True),
    Fields("maxtext", "completed step:", rf"completed step: {_N}", rf", seconds: {_FIGURE}", "seconds",
           ", loss:"),
    *(
        Fields("automodel", "| epoch ", _AUTOMODEL, figure, unit, r"\| loss", r"\| grad_norm")
        for figure, unit in (
            (rf"\| tps {_FIGURE}(?![\d.]*/gpu)", _TOKENS),
            (rf"\| tps {_FIGURE}/gpu", _DEVICES_TOKENS),
            (rf"GiB \| time {_FIGURE}s", "seconds"),
        )
    ),
    Fields("torchtune", "tokens_per_second", _TORCHTUNE, rf'\btokens_per_second(?:_per_gpu)?"?: ?{_FIGURE}',
           _DEVICES_TOKENS, r'(?<![\w/])loss"?:', r'\bgrad_norm"?:'),
    # The loss of reinforcement learning follows the samples drawn, so only that of fine-tuning is taken.
    Fields("verl", "step:", _VERL, rf" - (?:timing_s/step|train/time\(s\)):{_NUMPY}{_FIGURE}", "seconds",
           rf" - train/loss:{_NUMPY}", rf" - (?:actor|train)/grad_norm:{_NUMPY}"),
    Fields("deepspeed", "CurrSamplesPerSec", rf"(?:global_step=|/){_N}, RunningAvgSamplesPerSec",
           rf"CurrSamplesPerSec=\s*{_FIGURE}", "samples_per_second"),
)  # fmt: skip
