"""The depths to which a model can be cut in its pipeline, each with the fields that must change for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from autotune.probe.small_copy.job import MOST_LAYERS, Job, NoCopy
from autotune.probe.small_copy.kinds import PATTERNS, letters_of, pattern_of

_LAYOUT = "pipeline_model_parallel_layout"
_ENDS = (
    ("decoder_first_pipeline_num_layers", "num_layers_in_first_pipeline_stage"),
    ("decoder_last_pipeline_num_layers", "num_layers_in_last_pipeline_stage"),
)
_STAGE_LAYERS = ("num_layers_per_virtual_pipeline_stage", "pipeline_parallel_layers_per_stage")
_VIRTUAL_STAGES = ("num_virtual_stages_per_pipeline_rank", "virtual_pipeline_model_parallel_size")


@dataclass(frozen=True)
class Cut:
    layers: int
    each: int
    """The layers of a full virtual stage."""
    vpp: int
    fields: dict[str, Any] = field(default_factory=dict)


def cuts_of(job: Job, layers: int) -> Iterator[Cut]:
    """Yield the ways to cut the job. Beside its own number of virtual stages, they have the least, two."""
    pattern = pattern_of(job)
    for each in range(1, layers):
        if job.given(_LAYOUT):
            yield _of_layout(job, each)
        elif "|" in pattern:
            yield _of_pattern(job, pattern, each)
        else:
            for vpp in dict.fromkeys((job.layout.vpp, min(2, job.layout.vpp))):
                yield from _of_even_stages(job, layers, each, vpp)


def _of_layout(job: Job, each: int) -> Cut:
    text = str(job.fields[_LAYOUT]).replace(",", "")
    for repeat in (r"\(([^)]+)\)\*(\d{1,4})", r"(.)\*(\d{1,4})"):
        text = re.sub(repeat, lambda match: match[1] * int(match[2]), text)[: 4 * MOST_LAYERS]
    if not re.fullmatch(r"[EtmL|]+", text):
        raise NoCopy("its pipeline's layout could not be read")
    text = re.sub(f"t{{{each},}}", "t" * each, text)
    return Cut(text.count("t"), each, job.layout.vpp, {_LAYOUT: text})


def _of_pattern(job: Job, pattern: str, each: int) -> Cut:
    main, slash, mtp = pattern.partition("/")
    ends = [0, *accumulate(min(each, len(stage)) for stage in main.split("|"))]
    stages = "|".join(letters_of(main)[start:end] for start, end in pairwise(ends))
    return Cut(ends[-1], each, job.layout.vpp, {job.given(*PATTERNS): stages + slash + mtp})


def _of_even_stages(job: Job, layers: int, each: int, vpp: int) -> Iterator[Cut]:
    """A first or last stage of another size shrinks in proportion. Every virtual stage keeps a layer."""
    pp, weights = job.layout.pp, _weights(job)
    ends = {name: job.amount(name) for names in _ENDS for name in names if job.amount(name)}
    if len(ends) > pp or sum(ends.values()) > layers - (pp - len(ends)):
        raise NoCopy("its first and last pipeline stage do not fit its layers")
    usual = (layers - sum(ends.values())) / (pp - len(ends)) if pp > len(ends) else max(ends.values())
    fields: dict[str, Any] = {name: vpp * max(1, round(own * each / usual)) for name, own in ends.items()}
    kept = sum(fields.values()) + (pp - len(ends)) * vpp * each - sum(weights)
    if name := job.given(*_STAGE_LAYERS):
        fields[name] = each
    elif vpp != job.layout.vpp:
        fields[job.given(*_VIRTUAL_STAGES) or _VIRTUAL_STAGES[1]] = vpp
    if name := job.given(*PATTERNS):
        main, slash, mtp = pattern_of(job).partition("/")
        fields[name] = main[:kept] + slash + mtp
    if each > max(weights):
        yield Cut(kept, each, vpp, fields)


def _weights(job: Job) -> tuple[int, int]:
    """Return the layers that the embedding and the loss count as when the pipeline is divided."""
    if job.facts.get("framework") != "torchtitan":
        first, last = (job.amount(f"account_for_{end}_in_pipeline_split") for end in ("embedding", "loss"))
        return first, last
    first, last = (
        job.fields.get(f"pipeline_parallel_{end}_stage_less_layers", 1) for end in ("first", "last")
    )
    return (first, last) if job.layout.pp > 1 else (0, 0)
