"""Whether the model learns the same under a candidate: from the same samples, with the same gradients."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotune.flags.space import Space
from autotune.layout.training import SPLITS
from autotune.masking import mask
from autotune.measure.readings import Readings
from autotune.measure.running_probe import RunningProbe
from autotune.records.config import Flags
from autotune.records.learning import LEVELS, Learning, Sameness, Update
from autotune.records.probe import Probe
from autotune.records.study import Calibration
from autotune.records.work import batch_like

_SAME = Sameness("same")
_IN_ANOTHER_LAYOUT = Sameness("unproven", "the first updates of two layouts cannot be compared")
_ROUNDING = {False: (0.001, 0.01), True: (0.03, 0.2)}
"""By `is_coarse`: the distance between gradients that rounding explains, and the one that it cannot."""


@dataclass(frozen=True)
class Change:
    """A kind of change that may alter what a model learns."""

    facts: tuple[str, ...]
    """Those of the catalogue's flags that make it."""
    subject: str
    effect: str

    def told(self, finding: Sameness) -> str:
        verb = "would change" if finding.level == "differs" else "may change"
        return f"{self.subject} {verb} {self.effect}: {finding.why}"


WORKERS = Change(("loader_workers",), "another number of loader workers", "the samples")
PERSISTENCE = Change((), "persistent loader workers", "the samples")
SPLIT = Change(("micro_batch", "accumulation"), "another split of the batch", "the gradients")


@dataclass(frozen=True)
class Doubt:
    reason: str
    flags: tuple[str, ...]
    """Those of the probe's flags that are known to be behind it."""
    rejects: bool


def may_alter(flags: Flags, names: Collection[str] | None = None) -> bool:
    """Return whether any of these flags, or of all, could change a loader's workers or a batch's split."""
    if not isinstance(flags, Space):
        return names is None or bool(names)
    chosen = flags.flags.values() if names is None else (flags.flags[name] for name in names)
    return any(not flag.part or flag.fact in (*WORKERS.facts, *SPLIT.facts) for flag in chosen)


def moves_layout(flags: Flags, names: Collection[str]) -> bool:
    """Return whether any of these flags splits the model in another way among the ranks.

    That rightly changes the initial weights, the random numbers, and which rank gets which samples.
    """
    return isinstance(flags, Space) and any(flags.flags[name].fact in SPLITS for name in names)


def learning_of(readings: Readings) -> Learning:
    """Return what the ranks have reported. Of several findings on one question, the worst counts."""
    ranks = sorted(readings.ranks, key=lambda rank: int(rank.stack["rank"]))

    def reported(name: str) -> list[Any]:
        return [report[name] for rank in ranks for report in rank.learning if report.get(name)]

    split = _worst(_on_distance(**measured) for measured in reported("splits"))
    is_builtin = bool(ranks) and ranks[0].stack.get("facts", {}).get("framework") == "builtin"
    if (is_builtin or reported("split_is_known")) and not (split and split.level == "differs"):
        split = _SAME
    return Learning(
        tuple(sorted({(workers, persists) for workers, persists in reported("loader")})),
        _merged(reported("update")),
        _worst(Sameness(level, mask(why)) for level, why in reported("workers")),
        _worst(Sameness(*found) for found in reported("persistence")),
        split,
    )


def left_out(space: Space, calibration: Calibration) -> dict[str, str]:
    """Return the flags that the first baseline rules out, each with the reason."""
    usual, found = calibration.learning, {}
    findings = {WORKERS: _on_workers(usual), SPLIT: usual.split or _why_incomparable(usual.update)}
    for name, flag in space.flags.items():
        for change, finding in findings.items():
            if finding and flag.fact in change.facts and _rejects(finding, flag.listed or flag.layout):
                found[name] = _reason(change, finding, rejects=True)
    return found


def doubts(run: RunningProbe, probe: Probe, calibration: Calibration) -> Iterator[Doubt]:
    """Yield each change that a measured candidate makes, unless it is known to leave learning the same."""
    described = run.flags.flags if isinstance(run.flags, Space) else {}
    for change, finding in _changes(run, probe, calibration):
        if finding.level == "same":
            continue
        known = [name for name in probe.flags if name in described and described[name].fact in change.facts]
        own = [name for name in probe.flags if name not in described or not described[name].part]
        named = [name for name in own if _looks_like(change, name, run)]
        is_asked_for = all(described[name].listed or described[name].layout for name in known)
        rejects = _rejects(finding, is_asked_for)
        culprits = (*known, *named) or (tuple(own) if len(own) == 1 else ())
        yield Doubt(_reason(change, finding, rejects), culprits, rejects)


def _changes(run: RunningProbe, probe: Probe, calibration: Calibration) -> Iterator[tuple[Change, Sameness]]:
    if not may_alter(run.flags, probe.flags) or probe.phase == "screen":  # only the job's own learning counts
        return
    usual, own = calibration.learning, learning_of(run.readings)
    before, now = calibration.stack.facts, run.readings.stack.facts if run.readings.stack else {}

    def has_changed(fact: str) -> bool:
        return fact in before and fact in now and before[fact] != now[fact]

    is_real = run.request.variant(probe) == "full"  # the first baseline ran a cheaper one, with other batches
    if not is_real and (has_changed("loader_workers") or (usual.loaders and own.loaders != usual.loaders)):
        yield WORKERS, _on_workers(usual)
        if usual.persistence and any(persists for _, persists in set(own.loaders) - set(usual.loaders)):
            yield PERSISTENCE, usual.persistence
    if is_real or (probe.work and probe.work.differs):  # other work has a rule and a caveat of its own
        return
    if moves_layout(run.flags, probe.flags):  # its ranks hold other weights and gradients than the baseline's
        if has_changed("micro_batch"):
            yield SPLIT, usual.split or _IN_ANOTHER_LAYOUT
        return
    calls = [learning.update.calls if learning.update else 0 for learning in (usual, own)]
    is_regrouped = calls[0] != calls[1] if all(calls) else bool(probe.work and probe.work.regrouped)
    if is_regrouped or has_changed("micro_batch"):
        yield SPLIT, usual.split or _on_updates(usual.update, own.update)


def _looks_like(change: Change, name: str, run: RunningProbe) -> bool:
    settings = run.flags.settings({name: run.probe.flags[name]}, {})
    if change is SPLIT:
        return bool(batch_like(settings))
    return bool(re.search("(?i)" + ("worker" if change is WORKERS else "persist"), f"{name} {settings.args}"))


def _rejects(finding: Sameness, is_users: bool) -> bool:
    return finding.level == "differs" or (finding.level == "unproven" and not is_users)


def _reason(change: Change, finding: Sameness, rejects: bool) -> str:
    way_on = "; a space that lists the flag searches it all the same"
    return change.told(finding) + way_on * (rejects and finding.level == "unproven")


def _worst(findings: Iterable[Sameness]) -> Sameness | None:
    return max(findings, key=lambda finding: LEVELS.index(finding.level), default=None)


def _on_workers(usual: Learning) -> Sameness:
    return usual.workers or Sameness("unproven", "the first baseline did not test the data set")


def _why_incomparable(update: Update | None) -> Sameness | None:
    if not (update and any(update.gradients)):
        return Sameness("unproven", "the first update's gradients were not seen")
    if update.is_random:
        return Sameness("unproven", "its forward pass draws random numbers, so updates cannot be compared")
    return None


def _on_updates(usual: Update | None, own: Update | None) -> Sameness:
    """Compare two launches' first updates. They are shown to differ only from the same weights and input."""
    if not (usual and own and any(usual.gradients) and len(usual.gradients) == len(own.gradients)):
        return Sameness("unproven", "the first update's gradients were not seen")
    distance = math.dist(usual.gradients, own.gradients) / math.hypot(*usual.gradients)
    finding = _on_distance(distance, usual.is_random or own.is_random, usual.is_coarse or own.is_coarse)
    # Padding changes the count of one value.
    has_same_input = usual.values and own.values and np.not_equal(usual.values, own.values).sum() <= 1
    if finding.level == "differs" and not (has_same_input and usual.weights == own.weights):
        return Sameness("unproven", "the first updates differ, but may have had other samples or weights")
    return finding


def _on_distance(distance: float, is_random: bool, is_coarse: bool) -> Sameness:
    explained, beyond = _ROUNDING[is_coarse]
    if distance <= explained:
        return _SAME
    seen = f"those of the same samples differ by {distance:.1%}"
    if distance > beyond and not is_random:
        return Sameness(
            "differs", f"{seen}, as with BatchNorm or a loss that is averaged for each micro-batch"
        )
    return Sameness("unproven", f"{seen}, which {'random draws' if is_random else 'rounding'} may explain")


def _merged(ranks: list[dict[str, Any]]) -> Update | None:
    """Return the update of all ranks. Where each holds other weights, it has the first rank's gradients."""
    if not ranks:
        return None
    first = Update(**ranks[0])
    peers = [rank["gradients"] for rank in ranks if len(rank["gradients"]) == len(first.gradients)]
    gradients, values = np.mean(peers, axis=0), [rank["values"] for rank in ranks if rank["values"]]
    return replace(
        first,
        gradients=tuple(gradients.tolist()) if np.isfinite(gradients).all() else (),
        values=tuple(np.sum(values, axis=0).tolist()) if values else (),
        is_random=any(rank["is_random"] for rank in ranks),
    )
