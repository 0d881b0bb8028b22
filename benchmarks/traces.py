"""`autotune profile` on real traces: its error, its memory on a huge one, and its time against a peer.

FOLDER holds gzipped traces and an `expected.json` with the `shares` of each. `--hta` is a Python that has
HolisticTraceAnalysis installed. The long traces repeat the events of the first.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

PROFILE = [sys.executable, "-m", "autotune", "profile", "--json"]
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_files={0: sys.argv[1]}, trace_dir="/").get_temporal_breakdown(visualize=False)
"""
# A child's peak memory includes its parent's at the fork, so a small process stands between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss * 1024 / 1e6:.0f} MB")
"""


def cost(*command: object) -> str:
    done = subprocess.run([sys.executable, "-c", MEASURE, *map(str, command)], capture_output=True, text=True)
    return done.stdout.strip() or "failed"


def lengthen(source: Path, target: Path, size: float) -> None:
    events = [
        event for event in json.loads(gzip.decompress(source.read_bytes()))["traceEvents"] if "dur" in event
    ]
    span = max(event["ts"] + event["dur"] for event in events) - min(event["ts"] for event in events)
    with target.open("w") as file:
        file.write('{"distributedInfo": {"rank": 0}, "traceEvents": [')
        while file.tell() < size:
            file.write(json.dumps(events)[1:-1] + ",")
            for event in events:
                event["ts"] += span
        file.write(json.dumps(events[0]) + "]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hta", metavar="PYTHON")
    options = parser.parse_args()
    expected = json.loads((options.folder / "expected.json").read_text())
    files = {options.folder.resolve() / name: it["shares"] for name, it in expected.items() if it["shares"]}

    def compare(file: Path) -> str:
        return cost(*PROFILE, file) + (f"; HTA {cost(options.hta, '-c', HTA, file)}" if options.hta else "")

    for file, shares in files.items():
        found = json.loads(subprocess.check_output([*PROFILE, file]))["shares"]
        error = max(abs(found[name] - share) for name, share in shares.items())
        print(f"{file.name}: off by at most {error:.4f}; {compare(file)}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        long = Path(scratch, "long.json")
        lengthen(next(iter(files)), long, 1e8)
        print(f"100 MB: {compare(long)}", flush=True)
        lengthen(next(iter(files)), long, 1e9)
        print(f"1 GB: {cost(*PROFILE, long)}")


if __name__ == "__main__":
    main()
