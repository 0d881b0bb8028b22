"""Finds and reduces trace files: plain or gzipped, or a folder with one for each rank."""

import gzip
import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from autotune.errors import InputError
from autotune.hook.reducer import COMPUTE, Reduced, reduce_trace
from autotune.hook.trace_events import TraceError, TraceEvents
from autotune.records.parts import HIDDEN_COMMUNICATION, PARTS
from autotune.records.units import counted

_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Trace:
    path: Path
    reduced: Reduced
    ranks: int | None
    """The number of ranks in the whole job, if the trace gives it."""

    @property
    def parts(self) -> dict[str, float]:
        """Its parts and its hidden communication, as shares."""
        seconds = self.reduced.parts | {HIDDEN_COMMUNICATION: self.reduced.hidden_s}
        return {part: s / self.reduced.seconds for part, s in seconds.items()}


def read_traces(paths: Sequence[Path]) -> list[Trace]:
    traces = [_read(file) for file in dict.fromkeys(file for path in paths for file in _files(path))]
    by_device = {trace.reduced.device: trace.path for trace in traces}
    if len(by_device) > 1:
        raise InputError(
            f"{by_device['cuda']} has GPU events and {by_device['cpu']} has none. Give them one at a time."
        )
    return traces


def passed_over(traces: Sequence[Trace]) -> list[str]:
    return [
        f"{trace.path}: passed over {counted(count, 'event')} whose time is lost or not a number."
        for trace in traces
        if (count := trace.reduced.untimed)
    ]


def mean_parts(traces: Sequence[Trace]) -> dict[str, float]:
    names = (name for name in (*PARTS, HIDDEN_COMMUNICATION) if any(name in t.parts for t in traces))
    return {name: fmean(trace.parts.get(name, 0) for trace in traces) for name in names}


def gpu_shares(traces: Sequence[Trace]) -> dict[str, float] | None:
    """Return what the GPU was doing, or None for traces without GPU events."""
    if traces[0].reduced.device != "cuda":
        return None
    parts = mean_parts(traces)
    busy = {"compute": sum(parts[part] for part in COMPUTE)}
    busy |= {part: parts[part] for part in ("communication", "copies")}
    return busy | {"idle": max(0.0, 1 - sum(busy.values()))}


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in path.rglob("[!.]*") if file.name.lower().endswith((".json", ".json.gz"))]
    # A run's folder has other JSON too, so names that say what they are go first.
    found = [file for file in found if "trace" in file.name] or found
    if not found:
        raise InputError(f"{path} holds no trace: no file in it ends in .json or .json.gz.")
    return sorted(found)


def _read(path: Path) -> Trace:
    try:
        with open(path, "rb") as raw:
            binary = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
            with io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace") as text:
                events = TraceEvents(text)
                reduced = reduce_trace(events)
    except TraceError as error:
        raise InputError(f"{path} {error}.") from None
    except EOFError:
        raise InputError(f"{path} is cut off: its gzip stream has no end.") from None
    except (zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if reduced.lacks_kernels:
        raise InputError(
            f"{path} launches GPU kernels but recorded none. Profile with ProfilerActivity.CUDA, and look in "
            "the job's log for a warning from CUPTI, which only one profiler at a time can use."
        )
    job = events.header.get("distributedInfo")
    ranks = job.get("world_size") if isinstance(job, dict) else None
    return Trace(path, reduced, ranks if isinstance(ranks, int) and ranks > 0 else None)
