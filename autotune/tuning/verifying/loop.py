"""The loop of a verification, in which no baseline counts while it has any of the preset."""

import math

from autotune.errors import AutotuneError
from autotune.measure.outcome import Case, judge
from autotune.measure.running_probe import RunningProbe
from autotune.records import units
from autotune.records.config import Config
from autotune.records.history import baselines
from autotune.records.launch import ProbeSpec, Slot
from autotune.search.goal import Launch
from autotune.tuning.loop import Loop
from autotune.tuning.session import Session
from autotune.tuning.verifying.sides import Sides

_STEPS_TO_SEE = 3
_LAUNCHES_ALONE = 4


class VerifyingLoop(Loop):
    def __init__(self, session: Session, sides: Sides) -> None:
        super().__init__(session)
        self._sides = sides
        self._looked_at: float = -1
        self._told: Config = {}

    def _ask(self, slot: Slot) -> Launch | None:
        """With a preset that keeps the defaults, launch the job alone, to see whether it has slowed."""
        setup = self._session.setup
        if self._sides.config or not setup.calibration:
            return super()._ask(slot)
        is_due = len(baselines(self._study.probes, setup.request)) + len(self._running) < _LAUNCHES_ALONE
        return Launch("baseline", {}, label="again") if is_due and self.balance().forecast(setup) else None

    def _spec(self, run: RunningProbe) -> ProbeSpec:
        return self._sides.completed(super()._spec(run), not run.probe.flags)

    def _stop_if_due(self, run: RunningProbe) -> None:
        if not (run.plan or run.stop) and run.count >= _STEPS_TO_SEE and self._looked_at < run.probe.number:
            self._looked_at = run.probe.number
            if self._sides.needs_edits(run, self._session.command, self._session.setup.cwd):
                run.stop = "has_preset"
                self._executor.stop(run.slot)
        super()._stop_if_due(run)

    def _finish(self, run: RunningProbe, aborting: bool = False) -> None:
        session, sides = self._session, self._sides
        where = session.command, session.setup.cwd
        case = Case(run, session.setup, self._study.probes, aborting)
        if aborting or not (run.stop == "has_preset" or judge(case)[0].outcome == "ok"):
            super()._finish(run, aborting)
            return
        stop, run.stop = run.stop, "has_preset"  # so it is stored, unless it is found to be sound
        try:
            sides.check(run, *where)
            if not (found := [] if run.probe.flags else sides.learn(run, *where)):
                run.stop, self._looked_at = stop, math.inf
        finally:
            super()._finish(run)
        if found and run.plan:
            raise AutotuneError(
                f"Probe {run.probe.number} had {', '.join(found)}, unlike the first baseline."
            )
        if sides.put_back != self._told:
            self._told = dict(sides.put_back)
            session.progress.note(f"Put back for the baseline: {units.assignments(self._told)}.")
