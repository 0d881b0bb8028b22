"""What the user is told of how far the small copy could stand in for the real job."""

from autotune.evidence.carry_over import MOST_COST, CarryOver
from autotune.records.units import counted


def why_given_up(check: CarryOver) -> str:
    """Return why the copy is launched no more, as a clause, or nothing if it may be."""
    if check.disagrees:
        return f"what flags did to the copy was not what they did to the job, in {_on_both(check)}"
    if check.is_too_costly:
        return f"the copy costs {check.cost:.0%} of a real launch, and over {MOST_COST:.0%} does not pay"
    return ""


def agreement(check: CarryOver) -> str:
    """Return sentences on what a copy that was not given up cost, and on how well it carried over."""
    cost = f"A launch of it took {check.cost:.0%} as long as the job's. " if check.cost else ""
    if not check.twins:
        return f"{cost}No configuration ran on both, so whether its effects carry over is not known."
    return (
        f"{cost}By {_on_both(check)}, the chance that its effects carry over is {min(check.trust, 0.99):.0%}."
    )


def _on_both(check: CarryOver) -> str:
    return f"the {counted(len(check.twins), 'configuration')} that ran on both"
