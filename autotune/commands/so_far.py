"""Where a study stands, read from its folder with nothing launched."""

import shlex

from autotune.evidence.verdict import Conclusion
from autotune.flags.load import restore_space
from autotune.presets.load import load_preset
from autotune.records import units
from autotune.search.goal import Goal
from autotune.study.store import Study
from autotune.tuning.result import Result, budget_to_settle
from autotune.tuning.session import planner_for, without_unapplied
from autotune.tuning.setup import narrow_for


def conclusion_so_far(study: Study) -> Conclusion | None:
    """Return what a search's probes support, or None for a verification or before the first baseline."""
    setup = study.setup
    if not (setup and setup.calibration and setup.space):
        return None
    narrowed = narrow_for(setup, restore_space(setup.space), study.probes)
    domain, _ = without_unapplied(narrowed.domain, study.probes)
    return planner_for(setup, study.probes, domain, Goal()).conclusion()


def stored_result(study: Study) -> Result:
    """Return the result of a finished study, with its preset as the file has it now."""
    preset = load_preset(study.folder)
    conclusion = conclusion_so_far(study) if preset.verdict == "unconfirmed" else None
    more = conclusion.probes_to_settle if conclusion else None
    settle_with = budget_to_settle(more, study.setup, study.probes) if more and study.setup else None
    return Result(study.folder, preset, settle_with)


def ways_on(study: Study) -> list[str]:
    """Return lines on an unfinished study: its best candidate, and the commands that go on from here."""
    folder = shlex.quote(str(study.folder))
    conclusion, onward = conclusion_so_far(study), f"Continue with: autotune resume {folder}"
    if conclusion is None:
        return [onward]
    if not conclusion.flags:
        return ["No candidate has clearly beaten the baseline so far.", onward]
    lines = [
        f"Best candidate so far, not yet confirmed: {units.assignments(conclusion.flags)}",
        f"Confirm it with: autotune stop {folder}",
    ]
    return lines if study.setup and study.setup.stopped_at is not None else [*lines, onward]
