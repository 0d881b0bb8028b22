"""What `autotune profile` says of a user's traces."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from autotune.flags.ceilings import Ceilings, bounded
from autotune.flags.load import load_space
from autotune.flags.narrow import narrow
from autotune.records import units
from autotune.records.stack import Stack
from autotune.records.study import Request
from autotune.report import breakdown
from autotune.traces.load import gpu_shares, mean_parts, passed_over, read_traces

_SKEW = 0.05


class Profiled:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._traces = traces = read_traces(paths)
        ranks = max(trace.ranks or 0 for trace in traces) or None
        self._ceilings = Ceilings(mean_parts(traces), ranks or len(traces))
        space, stack = load_space(()), Stack(device=traces[0].reduced.device, ranks=ranks)
        narrowed = narrow(space, stack, inherited={}, calibration=None, command=())
        self._dimensions = bounded(narrowed, space, self._ceilings, Request.min_gain).domain.dimensions
        is_marked = all(trace.reduced.steps for trace in traces)
        self._step_s = fmean(t.reduced.seconds / t.reduced.steps for t in traces) if is_marked else None

    def as_data(self) -> dict[str, Any]:
        return {
            "shares": gpu_shares(self._traces),
            **breakdown.as_data(self._ceilings, self._dimensions),
            "step_time_s": self._step_s,
            "traces": [
                {"file": str(t.path), "seconds": t.reduced.seconds, "steps": t.reduced.steps}
                | {"shares": gpu_shares([t]), "parts": breakdown.visible(t.parts)}
                for t in self._traces
            ],
            "notes": list(self._notes()),
        }

    def lines(self) -> Iterator[str]:
        traces, shares = self._traces, gpu_shares(self._traces)
        what = str(traces[0].path) if len(traces) == 1 else f"The mean of {len(traces)} traces"
        length = units.duration(fmean(trace.reduced.seconds for trace in traces))
        steps = f", in {units.counted(traces[0].reduced.steps, 'step')}" if self._step_s else ""
        yield f"{what}: {length} of {'GPU' if shares else 'CPU'} events{steps}."
        if shares:
            yield f"The GPU: {', '.join(f'{name} {share:.1%}' for name, share in shares.items())}."
        yield from ("", *breakdown.table(self._ceilings, self._dimensions, self._step_s), "")
        yield '"At most" is the gain if the part took no time. Flags usually get a small share of that.'
        yield from self._notes()
        yield "\nNext: autotune search --dry-run --profile TRACE -- COMMAND"

    def _notes(self) -> Iterator[str]:
        yield from passed_over(self._traces)
        if beyond := breakdown.beyond_flags(self._ceilings.shares, self._dimensions):
            yield beyond
        if self._ceilings.shares["host"] >= 0.1:
            yield "The profiler itself slows the host, so `host` is larger here than in a real step."
        ordered = sorted(self._traces, key=lambda trace: trace.parts["communication"])
        least, most = (trace.parts["communication"] for trace in (ordered[0], ordered[-1]))
        if most - least > _SKEW:
            yield (
                f"Communication ranges from {least:.0%} to {most:.0%} over the ranks. The others may be "
                f"waiting for that of {ordered[0].path}, which no communication flag would mend."
            )
        elif len(ordered) == 1 and most >= 0.1:
            yield "Waiting for a slower rank shows as communication. The traces of all ranks tell them apart."
