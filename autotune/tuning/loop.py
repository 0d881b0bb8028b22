"""The loop that asks the planner, launches, judges and stores, until the budget or the plan ends."""

import contextlib
import signal
import time
from dataclasses import replace

from autotune.errors import AutotuneError, InputError, Interrupted
from autotune.measure.outcome import Case, judge
from autotune.measure.running_probe import RunningProbe
from autotune.probe import prepared
from autotune.records import history
from autotune.records.launch import ProbeSpec, Slot
from autotune.records.parts import is_profiled
from autotune.records.probe import LABELS, Probe, Role
from autotune.records.study import Calibration
from autotune.report import messages
from autotune.report.progress import Status
from autotune.search.goal import Launch
from autotune.tuning import aftermath, health
from autotune.tuning.budget import Balance, after_stop, in_force
from autotune.tuning.probe_spec import plan_run, probe_spec, room_to_profile
from autotune.tuning.session import Session
from autotune.tuning.signals import Signals
from autotune.tuning.small_copy import beside

_TICK_S = 0.1
_SILENCE_S = 120.0
_STOPPING_S = 6.0
_LEAST_TO_PROFILE = 10


class Loop:
    def __init__(self, session: Session) -> None:
        self._session, self._study, self._executor = session, session.study, session.executor
        self._running: dict[int, RunningProbe] = {}
        self._first: RunningProbe | None = None
        self._latest: RunningProbe | None = None
        self._slots: list[Slot] = []
        self._clock_s = max((probe.clock_s for probe in self._study.probes), default=0.0)
        self._ticked = time.monotonic()
        self._signals = Signals()

    def run(self) -> RunningProbe | None:
        """Return the calibration once there is no more to launch, or raise with the study stored as it is."""
        with self._signals.held():
            try:
                self._session.save(state="running", error="")
                self._poll_until_done()
            except BaseException as error:
                self._abort(error)
                raise
        return self._first

    def balance(self) -> Balance:
        setup, probes = self._session.setup, self._study.probes
        gpus = max([slot.gpus for slot in self._slots] + [probe.gpus for probe in probes[-1:]], default=0)
        budget = in_force(setup.request.budget, on_cpu=not gpus and setup.is_on_cpu)
        budget = after_stop(budget, setup.stopped_at)
        running_s = [run.elapsed_s for run in self._running.values()]
        return Balance(budget, probes, self._clock_s, running_s, max(1, len(self._slots)), gpus)

    def _poll_until_done(self) -> None:
        asked: object = None
        while True:
            self._tick()
            if number := self._signals.number:
                raise Interrupted(f"Stopped by {signal.Signals(number).name}.", number)
            slots, self._slots = len(self._slots), self._executor.slots()
            if len(self._slots) > slots and self._session.setup.calibration:
                self._widen()
            if (len(self._study.probes), len(self._running), self._slots) != asked:  # else the same answer
                self._heed_stop()
                busy = {run.probe.slot for run in self._running.values()}
                for slot in self._slots:
                    if slot.name not in busy and not self._signals.number and (launch := self._ask(slot)):
                        self._start(slot, launch)
                asked = (len(self._study.probes), len(self._running), list(self._slots))
            if self._slots and not self._running:
                break
            self._session.progress.update(self._status())
            self._poll()
            for run in list(self._running.values()):
                self._finish(run) if run.readings.over else self._stop_if_due(run)
        if self._session.setup.calibration is None:
            raise AutotuneError("The budget ran out before one baseline had finished. Give a larger one.")

    def _count_launches(self, calibration: Calibration | None) -> None:
        """Note what the budget buys. The count never falls, so no flag leaves a search for want of budget."""
        session, setup = self._session, self._session.setup
        if session.goal.mode == "search":
            left = self.balance().forecast(replace(setup, calibration=calibration))
            launches = history.launches_spent(self._study.probes) + left
            session.setup = replace(setup, launches=max(launches, setup.launches or 0))

    def _widen(self) -> None:
        """Bring in the flags that a larger budget, or more slots, leave room for."""
        session, before = self._session, self._session.setup
        self._count_launches(before.calibration)
        if session.setup.launches != before.launches:
            session.set_domain()
            session.save()
            if added := [name for name in session.setup.searched if name not in before.searched]:
                session.progress.note(f"The budget now leaves room to search {', '.join(added)} too.")

    def _heed_stop(self) -> None:
        session = self._session
        if session.setup.stopped_at is None and self._study.is_asked_to_stop:
            session.save(stopped_at=history.launches_spent(self._study.probes))
            session.progress.note("Asked to stop: exploring no more, and confirming the best so far.")

    def _ask(self, slot: Slot) -> Launch | None:
        session, setup, probes = self._session, self._session.setup, self._study.probes
        if not (left := self.balance().forecast(setup)) or self.balance().allowance_s <= 0:
            return None
        if setup.calibration is None or (setup.request.probe_args and setup.calibration.full_method is None):
            role = Role.REAL_COMMAND if setup.calibration else Role.CALIBRATION
            return None if self._running else Launch("baseline", {}, label=LABELS[role])
        if health.needs_recheck(probes):
            return Launch("baseline", {}, label=LABELS[Role.RECHECK])
        if self._is_profile_due(left):
            return Launch("baseline", {}, label="the first ended before it could be profiled")
        if (layout := session.planner.winning_layout(slot.name, left)) is not None:
            session.setup = replace(setup, layout=layout)
            messages.after_layout(session.set_domain(), layout, session.progress)
            session.save()
        launch = session.planner.next_launch(slot.name, len(self._slots), left)
        if launch and launch.phase == "screen" and not session.setup.copy_calibration:
            # The copy's first baseline decides how it is timed, so it comes first and runs alone.
            is_running = any(run.probe.phase == "screen" for run in self._running.values())
            settled = {name: v for name, v in launch.flags.items() if name in (session.setup.layout or {})}
            return None if is_running else replace(launch, flags=settled)
        return launch

    def _is_profile_due(self, left: int) -> bool:
        """Return whether to spend a baseline on the profile that the first one ended too soon for."""
        session, setup = self._session, self._session.setup
        is_check = session.goal.mode == "check"
        return bool(
            (is_check or (left >= _LEAST_TO_PROFILE and session.domain.dimensions))
            and len(history.counted(self._study.probes)) == 1 + bool(setup.request.probe_args)
            and setup.calibration
            and not is_profiled(setup.calibration.shares)
            and room_to_profile(setup, setup.calibration.method.steps)
        )

    def _start(self, slot: Slot, launch: Launch) -> None:
        session, setup, study = self._session, self._session.setup, self._study
        folder = study.probe_folder(number := len(study.probes))
        ranks = (
            setup.calibration.stack.ranks
            if setup.calibration and setup.calibration.stack.device == "cuda"
            else 0
        )
        probe = Probe(number, **vars(launch), slot=slot.name, nodes=slot.nodes, round=setup.round)
        log = str(folder.relative_to(study.folder) / "output.log")
        probe = replace(probe, log=log, gpus=max(slot.gpus, ranks or 0), started_at=time.time())
        run = plan_run(probe, slot, session.flags, setup, session.domain, study.probes)
        run.calibration_s = min(run.calibration_s, self.balance().allowance_s / 4)
        session.keep_forecast(launch.flags)
        study.begin(probe, session.domain.dimensions)
        self._tick()
        self._running[number] = self._latest = run
        self._executor.start(slot, self._spec(run))

    def _spec(self, run: RunningProbe) -> ProbeSpec:
        session, is_check = self._session, self._session.goal.mode == "check"
        return probe_spec(run, session.command, session.request, session.setup, self._study, is_check)

    def _poll(self) -> None:
        for event in self._executor.poll(_TICK_S):
            if run := self._running.get(event.number):
                run.readings.feed(event)
        self._tick()

    def _stop_if_due(self, run: RunningProbe) -> None:
        if run.stop is None:
            run.stop = "budget" if self.balance().allowance_s <= 0 else run.reason_to_stop()
            if run.stop:
                self._executor.stop(run.slot)
        if run.is_silent and run.elapsed_s > _SILENCE_S:
            advice, log = messages.no_steps(self._session.setup), self._study.folder / run.probe.log
            self._session.warn_once(f"No step has been seen yet. {advice} Log: {log}")

    def _finish(self, run: RunningProbe, aborting: bool = False) -> None:
        session, stopping = self._session, aborting or bool(self._signals.number)
        setup, probes = session.setup, self._study.probes
        case = Case(run, setup.seen_by(run.probe), beside(run.probe, probes, setup), stopping)
        probe, ruling = judge(case)
        if ruling.slot_fault and not session.set_aside(run.slot, ruling.slot_fault):
            probe, ruling = judge(case := replace(case, has_other_slots=False))
        self._store(replace(probe, flags=probes[probe.number].flags, clock_s=self._clock_s))
        if ruling.blames_prepared:
            prepared.discard(self._study.prepared(session.request.variant(probe)))
        if probe.phase == "screen":
            aftermath.after_screen(session, case, probe, ruling.fatal)
            if run.plan and not stopping:  # until the copy has run once, no failure of it is the node's
                health.check_health(session, probe, run)
            return
        if run.plan is None and probe.outcome == "ok":
            self._first = self._first or run
            self._count_launches(case.calibration)
        aftermath.recalibrate(session, case, probe)
        if not ruling.fatal:
            aftermath.warn(session, run, probe)
        if case.stack_changes and not case.has_other_slots:
            raise InputError(messages.changed(self._study.folder, case.stack_changes))
        if ruling.fatal:
            raise AutotuneError(messages.fatal(probe, self._study.folder))
        if not stopping:
            health.check_health(session, probe, run)
            aftermath.give_outlook(session, probe, self.balance())

    def _store(self, probe: Probe) -> None:
        del self._running[probe.number]
        self._study.finish(probe)
        self._study.clear_after(probe.number)
        speedup = history.speedup(probe, self._study.probes, self._session.request)
        shown = replace(probe, log=str(self._study.folder / probe.log))
        self._session.progress.finished(shown, speedup, self._status())

    def _abort(self, error: BaseException) -> None:
        """Stop and store the running probes. Each step may fail as the search did, and the rest goes on."""
        with contextlib.suppress(AutotuneError):
            for run in self._running.values():
                run.stop = run.stop or "interrupted"
                self._executor.stop(run.slot)
            deadline = time.monotonic() + _STOPPING_S
            while time.monotonic() < deadline and not all(r.readings.over for r in self._running.values()):
                self._poll()
        for run in list(self._running.values()):
            if run.readings.exits and not any(end.code or end.stopped for end in run.readings.exits):
                run.stop = None  # it finished by itself before our order came
            try:
                self._finish(run, aborting=True)
            except AutotuneError as other:
                self._session.warn_once(str(other))
        with contextlib.suppress(AutotuneError):
            failed = isinstance(error, Exception) and not isinstance(error, (Interrupted, InputError))
            self._session.save(
                state="failed" if failed else "interrupted", error=str(error) if failed else ""
            )

    def _tick(self) -> None:
        passed_s = time.monotonic() - self._ticked
        self._ticked += passed_s
        self._clock_s += passed_s if self._slots or self._running else 0  # waiting for nodes is free
        for run in self._running.values():
            run.elapsed_s += passed_s

    def _status(self) -> Status:
        phase = self._latest.probe.phase if self._latest else "baseline"
        return self.balance().status(self._session.setup, phase if self._slots else "waiting for nodes")
