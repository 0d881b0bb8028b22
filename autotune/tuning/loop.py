"""The search loop: asks the planner, launches, judges and stores, until the budget or the plan ends."""

import contextlib
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from autotune.errors import AutotuneError, InputError, Interrupted
from autotune.executors.base import Executor
from autotune.flags.narrowing import Narrowed
from autotune.probe.readings import Readings
from autotune.records.config import Domain
from autotune.records.launch import Slot
from autotune.records.probe import BLAMELESS, FAILED, REAL_COMMAND, Probe
from autotune.records.study import Setup
from autotune.search.planner import Goal, Launch, detectable_gain, next_launch
from autotune.study.store import LiveStudy
from autotune.tuning import briefing, history
from autotune.tuning.bench import Bench
from autotune.tuning.file_notes import FileNotes, stop_if_changed
from autotune.tuning.flight import Flight
from autotune.tuning.ledger import CUT_OFF, Ledger, counted, in_force
from autotune.tuning.progress import Progress, Status
from autotune.tuning.signals import Signals

_TICK_S = 0.1
_SILENCE_S = 120.0
_LANDING_S = 6.0
_MOST_NODE_FAILURES = 5
_MOST_BASELINE_FAILURES = 3


class Loop:
    def __init__(
        self,
        study: LiveStudy,
        setup: Setup,
        executor: Executor,
        bench: Bench,
        narrow: Callable[[Setup], Narrowed],
        goal: Goal,
        progress: Progress,
    ) -> None:
        self.setup = setup
        self.domain = Domain(())
        self.goal = goal
        self.quiet = False
        self.survey_readings: Readings | None = None
        self._study = study
        self._executor = executor
        self._bench = bench
        self._narrow = narrow
        self._progress = progress
        self._flights: dict[int, Flight] = {}
        self._slots: list[Slot] = []
        self._clock_s = max((probe.clock_s for probe in study.probes), default=0.0)
        self._ticked = time.monotonic()
        self._first = len(study.probes)
        self._phase = "baseline"
        self._best: float | None = None
        self._briefed = bool(study.probes)
        self._signals = Signals()
        self._file_notes = FileNotes()
        self.file_news: list[str] = []
        if setup.survey:
            self._set_domain()

    def run(self) -> None:
        """Returns once there is nothing more to launch. Raises with the study stored as it then stands."""
        with self._signals.held():
            try:
                self._save(state="running", error="")
                self._fly()
            except BaseException as error:
                self._abort(error)
                raise

    def launches_left(self) -> int:
        return self._ledger().forecast(self.setup)

    def _fly(self) -> None:
        asked: object = None
        while True:
            self._tick()
            if number := self._signals.number:
                raise Interrupted(f"Stopped by {signal.Signals(number).name}.", number)
            self._slots = self._executor.slots()
            moment = (len(self._study.probes), len(self._flights), [slot.name for slot in self._slots])
            if moment != asked:  # the planner's answer changes only with these
                self._fill_slots()
                asked = (len(self._study.probes), len(self._flights), moment[2])
            if self._slots and not self._flights:
                break
            self._progress.update(self._status())
            self._listen()
        if self.setup.survey is None:
            raise AutotuneError("The budget ran out before one baseline had finished. Give a larger one.")

    def _fill_slots(self) -> None:
        busy = {flight.slot.name for flight in self._flights.values()}
        for slot in self._slots:
            if slot.name not in busy and not self._signals.number and (launch := self._next_launch(slot)):
                self._launch(slot, launch)

    def _next_launch(self, slot: Slot) -> Launch | None:
        setup, left = self.setup, self.launches_left()
        if not left or self._ledger().allowance_s <= 0:
            return None
        if setup.survey is None:
            return None if self._flights else Launch("baseline", {})
        if setup.request.probe_args and setup.survey.full_method is None:
            return None if self._flights else Launch("baseline", {}, label=REAL_COMMAND)
        if history.needs_recheck(self._study.probes):
            return Launch("baseline", {}, label=history.RECHECK)
        probes = history.for_planner(self._study.probes)
        answer = next_launch(
            self.domain,
            self.goal,
            probes,
            slot=slot.name,
            slots=len(self._slots),
            left=left,
            round=setup.round,
        )
        return answer if isinstance(answer, Launch) else None

    def _launch(self, slot: Slot, launch: Launch) -> None:
        study = self._study
        folder = study.probe_folder(number := len(study.probes))
        probe = Probe(
            number,
            launch.phase,
            launch.flags,
            round=self.setup.round,
            pair=launch.pair,
            label=launch.label,
            log=str(folder.relative_to(study.folder) / "output.log"),
        )
        flight, spec = self._bench.prepare(probe, slot, folder, self.setup, self.domain, study.probes)
        flight.survey_s = self._ledger().allowance_s / 4
        has_run = any(p.outcome in ("ok", "pruned") for p in study.probes[self._first :])
        spec = replace(spec, watch_files=flight.method is None or not has_run)
        study.begin(flight.probe, self.domain.dimensions)
        self._flights[number] = flight
        self._phase = launch.phase
        self._best = None if launch.phase == "confirm" else self._best  # a lucky launch misleads from here
        self._executor.start(slot, spec)

    def _listen(self) -> None:
        for event in self._executor.poll(_TICK_S):
            if flight := self._flights.get(event.number):
                flight.readings.feed(event)
        self._tick()
        spent = self._ledger().allowance_s <= 0
        for flight in list(self._flights.values()):
            if flight.readings.over:
                try:
                    self._land(flight)
                finally:
                    self._tell_of_files(flight)
            elif flight.stop is None:
                flight.stop = "budget" if spent else flight.reason_to_stop()
                if not (flight.stop or flight.read_back) and flight.readings.count("hook") >= 3:
                    flight.read_back = True
                    flight.stop = "unsound" if self._bench.unapplied(flight) else None
                if flight.is_silent and not flight.warned and flight.elapsed_s > _SILENCE_S:
                    flight.warned = True
                    log = self._study.folder / flight.probe.log
                    self._progress.warn(
                        f"No step has been seen yet. {briefing.no_steps(self.setup)} Log: {log}"
                    )
                if flight.stop:
                    self._executor.stop(flight.slot)

    def _land(self, flight: Flight) -> None:
        if self._signals.number and flight.stop is None and flight.fault():  # the job got the same signal
            flight.stop = "interrupted"
        setup = self.setup
        if differences := self._bench.changed_stack(flight, setup):
            flight.readings.lost.append("its stack differs from the study's")
            if not self._set_aside(flight.slot, f"its stack differs: {'; '.join(differences)}"):
                raise InputError(briefing.changed(self._study.folder, differences))
        if flight.method is None and not flight.fault():
            with self._failing(flight):
                setup = replace(setup, survey=self._bench.survey(flight.readings, setup))
        with self._failing(flight):
            probe = self._blame(self._bench.judge(flight, setup, self._study.probes), flight)
        self._store(probe)
        if flight.method is None and probe.outcome == "ok":
            self.setup, self.survey_readings = setup, flight.readings
            self._set_domain(announce=not self.quiet and not setup.request.is_full(probe))
            self._save()
        elif probe.unapplied:
            self._progress.warn(f"Not applied, so no longer searched: {probe.reason}.")
            self._set_domain()
            self._save()
        elif (setup := self._bench.after_long_launch(flight, probe, self.setup)) != self.setup:
            self._save(survey=setup.survey)
        self._react(probe, flight)

    def _tell_of_files(self, flight: Flight) -> None:
        for news in self._file_notes.news(flight.readings.files):
            self.file_news.append(news)
            self._progress.warn(news)
        stop_if_changed(flight.readings.files, flight.probe.number)

    def _blame(self, probe: Probe, flight: Flight) -> Probe:
        """The flags or the node, where the message alone would mislead."""
        probes = self._study.probes
        if probe.flags and probe.outcome == "node_failed" and not flight.readings.lost:
            before = sum(p.flags == probe.flags and p.outcome == "node_failed" for p in probes)
            return replace(probe, outcome="crashed") if before >= 2 else probe
        works_elsewhere = any(p.slot != probe.slot for p in history.baselines(probes, self.setup.request))
        if not probe.flags and probe.outcome in FAILED and works_elsewhere:
            reason = f"its baseline failed: {probe.reason}"
            return replace(probe, outcome="node_failed") if self._set_aside(flight.slot, reason) else probe
        return probe

    def _react(self, probe: Probe, flight: Flight) -> None:
        probes, request = self._study.probes, self.setup.request
        if probe.outcome == "interrupted" and not self._signals.number and probe.reason != CUT_OFF:
            raise AutotuneError(f"Probe {probe.number} was lost: {probe.reason}. Run the same command again.")
        stalled = flight.method is None and probe.outcome == "timeout"
        if stalled or (flight.is_silent and flight.stop == "budget" and probe.outcome != "node_failed"):
            what = "showed no step" if flight.is_silent else "stopped showing steps"
            raise self._failure(f"{briefing.no_steps(self.setup)}\nThe baseline {what}", probe, flight)
        failure = flight.readings.failure
        if failure and flight.method is None and probe.outcome == "ok" and flight.stop is None:
            self._progress.warn(f"The baseline's exit code is 0, but it printed: {failure.line}")
        if not (failure and failure.retry_here) and (
            why := history.slot_complaint(probes, request, probe.slot)
        ):
            self._set_aside(flight.slot, why)

        ended = [p for p in probes[self._first :] if p.outcome != "running"]
        lost = [p.outcome == "node_failed" and p.slot not in self.setup.set_aside for p in ended]
        if lost[-_MOST_NODE_FAILURES:] == [True] * _MOST_NODE_FAILURES:
            raise self._failure(f"{_MOST_NODE_FAILURES} probes in a row were lost", probe, flight)
        if not probe.flags and probe.outcome in FAILED:
            latest = [p.outcome in FAILED for p in counted(ended) if not p.flags][-_MOST_BASELINE_FAILURES:]
            if (
                flight.method is None
                or probe.label == history.RECHECK
                or latest == [True] * _MOST_BASELINE_FAILURES
            ):
                raise self._failure("The baseline failed", probe, flight)

        if not self._briefed and len([p for p in history.baselines(probes, request) if p.cost]) >= 2:
            self._briefed, left = True, self.launches_left()
            gain = detectable_gain(history.for_planner(probes), left)
            self._progress.note(briefing.outlook(probes, left, gain))

    def _store(self, probe: Probe) -> None:
        self._tick()
        probe = replace(probe, clock_s=self._clock_s)
        del self._flights[probe.number]
        self._study.finish(probe)
        shutil.rmtree(self._study.probe_folder(probe.number) / "cache", ignore_errors=True)
        speedup = history.speedup(probe, self._study.probes, self.setup.request) if probe.flags else None
        if speedup and probe.outcome == "ok" and probe.phase != "confirm":
            self._best = max(self._best or 0, speedup)
        self._progress.finished(probe, speedup, self._status())

    def _set_domain(self, announce: bool = False) -> None:
        narrowed = self._narrow(self.setup)
        self.domain, unapplied = history.without_unapplied(narrowed.domain, self._study.probes)
        searched = tuple(dimension.name for dimension in self.domain.dimensions)
        self.setup = replace(self.setup, searched=searched, dropped=narrowed.dropped | unapplied)
        if self.goal.candidate is not None:
            self.goal = replace(
                self.goal, candidate={k: v for k, v in self.goal.candidate.items() if k in searched}
            )
        if announce:
            briefing.after_survey(self.setup, narrowed, self._progress, searching=self.goal.candidate is None)

    def _set_aside(self, slot: Slot, reason: str) -> bool:
        if not self._executor.set_aside(slot):
            return False
        self._progress.warn(f"Setting {', '.join(slot.nodes)} aside: {reason}")
        self._save(set_aside=self.setup.set_aside | {slot.name: reason})
        return True

    def _failure(self, what: str, probe: Probe, flight: Flight) -> AutotuneError:
        return AutotuneError(briefing.failure(what, probe, flight.readings, self._study.folder))

    @contextlib.contextmanager
    def _failing(self, flight: Flight) -> Iterator[None]:
        """Stores the probe that showed the job cannot be tuned, and points to its log."""
        try:
            yield
        except AutotuneError as error:
            self._store(
                replace(flight.probe, outcome="invalid", reason=str(error), duration_s=flight.elapsed_s)
            )
            raise AutotuneError(f"{error}\nLog: {self._study.folder / flight.probe.log}") from None

    def _abort(self, error: BaseException) -> None:
        """Each step may fail as the search did, on a full disk or a dead cluster, and the rest must go on."""
        with contextlib.suppress(AutotuneError):
            for flight in self._flights.values():
                flight.stop = flight.stop or "interrupted"
                self._executor.stop(flight.slot)
            deadline = time.monotonic() + _LANDING_S
            while time.monotonic() < deadline and not all(f.readings.over for f in self._flights.values()):
                for event in self._executor.poll(_TICK_S):
                    if event.number in self._flights:
                        self._flights[event.number].readings.feed(event)
        for flight in list(self._flights.values()):
            try:
                self._tell_of_files(flight)
            except AutotuneError as harm:
                self._progress.warn(str(harm))
            ends = flight.readings.exits
            if ends and not any(end["code"] or end["stopped"] for end in ends):
                flight.stop = None  # it finished by itself before our order came
            with contextlib.suppress(AutotuneError):
                if (
                    flight.method
                    and flight.readings.over
                    and flight.stop != "interrupted"
                    and not flight.fault()
                ):
                    self._store(self._bench.judge(flight, self.setup, self._study.probes))
                else:
                    stopped = replace(flight.probe, outcome="interrupted", reason="the search was stopped")
                    self._store(replace(stopped, duration_s=flight.elapsed_s))
        with contextlib.suppress(AutotuneError):
            failed = isinstance(error, Exception) and not isinstance(error, (Interrupted, InputError))
            self._save(state="failed" if failed else "interrupted", error=str(error) if failed else "")

    def _save(self, **changes: object) -> None:
        self.setup = replace(self.setup, **changes)  # type: ignore[arg-type]
        self._study.save(self.setup)

    def _tick(self) -> None:
        now = time.monotonic()
        if self._slots or self._flights:  # waiting for nodes is free
            self._clock_s += now - self._ticked
        self._ticked = now

    def _ledger(self) -> Ledger:
        probes = self._study.probes
        gpus = max([slot.gpus for slot in self._slots] + [probe.gpus for probe in probes[-1:]], default=0)
        budget = in_force(self.setup.request.budget, on_cpu=not gpus and self.setup.machine.device == "cpu")
        running_s = [flight.elapsed_s for flight in self._flights.values()]
        return Ledger(budget, probes, self._clock_s, running_s, max(1, len(self._slots)), gpus)

    def _status(self) -> Status:
        ledger = self._ledger()
        done = sum(probe.outcome not in (*BLAMELESS, "running") for probe in ledger.probes)
        total = (
            done + len(self._flights) + self.launches_left() if self.setup.survey else ledger.budget.probes
        )
        phase = self._phase if self._slots else "waiting for nodes"
        estimate_s = (total - done) * self._clock_s / done if total and done else None
        remaining_s = min((s for s in (ledger.time_left_s, estimate_s) if s is not None), default=None)
        return Status(
            phase, done, total, total == ledger.budget.probes, len(self._flights), remaining_s, self._best
        )
