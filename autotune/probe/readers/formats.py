"""The formats whose lines need more than a row of `fields`. Launchers add prefixes, so none is anchored."""

import json
import re

from autotune.probe.readers.sample import NUMBER, field, number
from autotune.records.events import Sample

_MEGATRON_STEP = re.compile(r"iteration\s+(\d{1,12})\s*/\s*\d+\s*\|")
_MEGATRON_TIME = re.compile(rf"elapsed time per iteration \((ms|s)\):\s*({NUMBER})")
_MEGATRON_LOSS = field(r"\| (?:lm[ _])?loss:")
_MEGATRON_BATCH = field("global batch size:")
_MEGATRON_NORM = field("grad norm:")
_MEGATRON_SKIPPED = field("number of skipped iterations:")
_MEGATRON_NAN = field("number of nan iterations:")


def megatron(line: str) -> Sample | None:
    step, time = _MEGATRON_STEP.search(line), _MEGATRON_TIME.search(line)
    if not step or not time:
        return None
    seconds = round(float(time[2]) / (1000 if time[1] == "ms" else 1), 12)
    # An fp16 run skips steps until its loss scale has settled, and their gradients mean nothing.
    norm = None if number(_MEGATRON_SKIPPED, line) else number(_MEGATRON_NORM, line)
    loss, wrong = number(_MEGATRON_LOSS, line), bool(number(_MEGATRON_NAN, line))
    batch = number(_MEGATRON_BATCH, line)
    return Sample("megatron", int(step[1]), seconds, "seconds", seconds, None, loss, norm, wrong, batch=batch)


_NEMO_STEP = re.compile(r"global_step[:=]\s*(\d{1,12})(?:\.0*)?(?![\d.e])")
_NEMO_COUNTER = re.compile(r"(?:iteration|\|) +(\d{1,12})/\d")
_NEMO_TIME = field("train_step_timing(?: in s)?[:=]")
_NEMO_LOSS = field("reduced_train_loss[:=]")
_NEMO_BATCH = field("global_batch_size[:=]")
_NEMO_NORM = field("grad_norm[:=]")


def nemo(line: str) -> Sample | None:
    """The progress printer's line, or the same fields at the end of a progress bar."""
    step = _NEMO_STEP.search(line) or _NEMO_COUNTER.search(line)  # a bar rounds step 1234 to 1.23e+3
    seconds, loss = number(_NEMO_TIME, line), number(_NEMO_LOSS, line)
    if not step or (seconds is None and loss is None) or "Validation" in line:
        return None
    norm, batch = number(_NEMO_NORM, line), number(_NEMO_BATCH, line)
    return Sample("nemo", int(step[1]), seconds, "seconds", seconds, None, loss, norm, batch=batch)


_TITAN_STEP = re.compile(rf"step:\s*(\d{{1,12}})\s+loss:\s*({NUMBER})")
_TITAN_RATE = re.compile(r"\b[tw]ps:\s*(\d[\d,]*(?:\.\d+)?)")
_TITAN_NORM = field("grad_norm:")


def torchtitan(line: str) -> Sample | None:
    step, rate = _TITAN_STEP.search(line), _TITAN_RATE.search(line)
    if not step or not rate or re.search(r"(?i)(?:validat|eval)\w{0,6} step:", line):
        return None
    tokens, loss = float(rate[1].replace(",", "")), float(step[2])
    is_dummy = -1e6 < loss < 0  # what pipeline stages but the last print
    return Sample(
        "torchtitan",
        int(step[1]),
        tokens,
        "tokens_per_second_per_device",
        rate=tokens,
        loss=None if is_dummy else loss,
        grad_norm=number(_TITAN_NORM, line),
    )


_HF_LOSS = field(r"""[{ ]['"]loss['"]: ['"]?""")
_HF_NORM = field(r"""['"]grad_norm['"]: ['"]?""")


def hf_metrics(line: str) -> Sample | None:
    loss = number(_HF_LOSS, line)
    if loss is None or not ("epoch" in line or "learning_rate" in line):
        return None
    return Sample("hf-trainer", loss=loss, grad_norm=number(_HF_NORM, line))


_DEEPSPEED_PIPELINE = re.compile(
    rf"steps: (\d{{1,12}}) loss: ({NUMBER}) iter time \(s\): ({NUMBER}) samples/sec: ({NUMBER})"
)


def deepspeed_pipeline(line: str) -> Sample | None:
    if not (match := _DEEPSPEED_PIPELINE.search(line)):
        return None
    loss, seconds, rate = map(float, match.groups()[1:])
    return Sample("deepspeed", int(match[1]), rate, "samples_per_second", seconds, rate, loss)


_MM_STEP = re.compile(r"(?:Epoch|Iter)(?:\(train\))? +(?:\[ *(\d{1,9})\])?\[ *(\d{1,12})/(\d{1,12})\]")
_MM_TIME, _MM_LOSS, _MM_NORM = (field(rf"(?<!\S){name}:") for name in ("time", "loss", "grad_norm"))


def mmengine(line: str) -> Sample | None:
    """Read mmengine's line, or that of mmcv before it. Steps are counted across epochs."""
    counts, seconds = _MM_STEP.search(line), number(_MM_TIME, line)
    if not counts or seconds is None:
        return None
    step = max(int(counts[1] or 1) - 1, 0) * int(counts[3]) + int(counts[2])
    loss, norm = number(_MM_LOSS, line), number(_MM_NORM, line)
    return Sample("mmengine", step, seconds, "seconds", seconds, None, loss, norm)


def mlperf(line: str) -> Sample | None:
    """It has no `step`, because submitters count steps, samples or tokens under that name."""
    if "tracked_stats" not in line:
        return None
    try:
        event, _ = json.JSONDecoder().raw_decode(line.partition(":::MLLOG")[2].lstrip())
        stats = dict(event["value"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None

    def first(*names: str) -> float | None:
        texts = (str(stats.get(name)) for name in names)
        return next((float(text) for text in texts if re.fullmatch(NUMBER, text)), None)

    loss = first("train_loss", "reduced_train_loss", "loss")
    if (seconds := first("train_step_time", "train_step_timing in s", "train_step_timing")) is not None:
        return Sample("mlperf", None, seconds, "seconds", seconds, loss=loss)
    if (rate := first("throughput")) is not None:
        return Sample("mlperf", None, rate, "samples_per_second", rate=rate, loss=loss)
    return None if loss is None else Sample("mlperf", loss=loss)
