import sys
from pathlib import Path

# The tests drive the planner with the benchmarks' simulated clock.
sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
