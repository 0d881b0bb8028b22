"""What a study shows, whatever its state, before it is laid out as a page or as Markdown."""

import math
import shlex
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from autotune.evidence.admission import admissible
from autotune.evidence.carry_over import CarryOver
from autotune.evidence.confirmation import Confirmation
from autotune.flags.config_fields import without_fields
from autotune.masking import mask_command
from autotune.presets.comments import batch_change
from autotune.records import history, units
from autotune.records.objective import OBJECTIVES
from autotune.records.preset import Evidence, Preset, Ratio
from autotune.records.probe import BLAMELESS, Probe
from autotune.records.study import Setup
from autotune.records.units import assignment, counted
from autotune.report import copy_notes, words

_UNFINISHED = {
    "running": ("Still searching", "There is no verdict until the confirmation has run."),
    "interrupted": ("Stopped before a verdict", "`autotune resume` carries on from here."),
    "failed": ("The search failed", "There is no preset."),
    "finished": ("The preset is missing", "`autotune resume` writes it again."),
}
OUTCOMES = {
    "oom": "Out of memory",
    "timeout": "Timed out",
    "invalid": "Invalid setting",
    "crashed": "Crashed",
    "diverged": "Diverged",
    "not_applied": "Flag not applied",
    "node_failed": "Node failed (not counted)",
    "interrupted": "Interrupted (not counted)",
}


class PairRow(NamedTuple):
    baseline: Probe
    candidate: Probe
    costs: tuple[float, float]


class FlagRow(NamedTuple):
    setting: str
    description: str
    ratio: Ratio | None
    """The cost without it over the cost with it."""
    measured: bool
    alternatives: list[str]


class FailureRow(NamedTuple):
    outcome: str
    probes: list[Probe]
    shared: list[str]
    """Settings that all of these probes had, and no sound one."""


class Comparison(NamedTuple):
    name: str
    baseline: str
    candidate: str
    change: str
    interval: str


@dataclass(frozen=True)
class Verdict:
    kind: str
    """A preset's verdict, or else the study's state."""
    headline: str
    lead: str
    summary: str


class Findings:
    def __init__(
        self, setup: Setup, probes: Sequence[Probe], preset: Preset | None, folder: Path = Path("STUDY")
    ) -> None:
        self.folder = shlex.quote(str(folder))
        self.setup, self.probes = setup, sorted(probes, key=lambda probe: probe.number)
        self.preset = preset if preset and preset.verdict else None
        self.evidence = (self.preset and self.preset.evidence) or Evidence(objective=setup.request.objective)
        self.objective = self.evidence.objective
        self.measure = OBJECTIVES[self.objective].quantity
        self.stack = setup.calibration.stack if setup.calibration else setup.machine

        confirmation = Confirmation(admissible(self.probes, setup.calibration), setup.round)
        chosen = self.preset.flags if self.preset else {}
        self.candidate = chosen or confirmation.candidate or {}
        self.candidate_name = (
            "Preset" if chosen and self.preset and self.preset.verdict == "improved" else "Candidate"
        )
        pairs = confirmation.counted if confirmation.candidate == self.candidate else []
        self.pairs = [
            PairRow(pair.timed(False)[-1], pair.timed(True)[-1], (math.exp(baseline), math.exp(candidate)))
            for pair, (baseline, candidate) in zip(pairs, map(confirmation.log_costs, pairs), strict=True)
        ]
        self.uncounted = sum(p.outcome != "running" for p in confirmation.launches) - 2 * len(self.pairs)

    def verdict(self) -> Verdict:
        if not self.preset or not self.preset.verdict:
            headline, summary = _UNFINISHED[self.setup.state]
            return Verdict(self.setup.state, headline, "", summary)
        kind, evidence = self.preset.verdict, self.evidence
        headline, lead = "Keep your defaults" if kind == "no_gain" else "A gain is not confirmed", ""
        if evidence.speedup:
            ratio = Ratio(evidence.speedup, evidence.interval)
            gain, span = words.gain_text(ratio, self.objective)
            span = f"95% interval {span}" if span else "no interval"
            if kind == "improved":
                pairs = f", from {counted(evidence.pairs, 'fresh pair')} of launches" * bool(evidence.pairs)
                return Verdict(kind, gain, span + pairs, "")
            lead = f"Best candidate: {gain} ({span})" * ratio.is_measurable
        said = evidence.summary.removeprefix("Keep your defaults: ").removeprefix("Not confirmed: ")
        return Verdict(
            kind, "Improved" if kind == "improved" else headline, lead, said[:1].upper() + said[1:]
        )

    def warnings(self) -> list[str]:
        """What limits the verdict."""
        proxy = "Measured on a scaled-down proxy, not on the real job. Check it there with `autotune verify`."
        on_cpu = "Measured on CPU. It says nothing about GPUs."
        ours = [proxy] * self.setup.workload.proxy + [on_cpu] * (self.stack.device == "cpu")
        if (batch := batch_change(self.evidence)) and batch not in self.verdict().summary:
            ours.append(batch)
        return list(dict.fromkeys([*ours, *self.evidence.caveats]))

    def on_copy(self) -> str:
        """A sentence on what ran on the small copy, if anything did."""
        count = sum(probe.phase == "screen" for probe in history.counted(self.probes))
        if not (count and (copy := self.setup.small_copy)):
            return ""
        check = CarryOver(self.probes, self.setup.layout)
        reason = self.setup.no_copy or copy_notes.why_given_up(check)
        fate = f"It was given up: {reason}." if reason else copy_notes.agreement(check)
        return (
            f"{counted(count, 'probe')} ran on a small copy of the job: {copy.description}. The copy has its "
            f"own baseline, and the verdict rests on the real job alone. {fate}"
        )

    def title(self) -> str:
        workload = self.setup.workload
        scripts = (word.rpartition("/")[2] for word in workload.command if word.endswith((".py", ".sh")))
        program = workload.command[0].rpartition("/")[2] if workload.command else "job"
        return (workload.model or next(scripts, program)) + " (proxy)" * workload.proxy

    def figures(self) -> list[tuple[str, str]]:
        """What was measured of the baseline, and of the candidate if it ran."""
        paired = [[pair.costs[side] for pair in self.pairs] for side in (0, 1)]
        costs = paired if self.pairs else [[p.cost for p in side if p.cost] for side in self.sides()]
        evidence = self.evidence
        rows = {
            self.measure.capitalize(): [
                words.cost(_mean(side), self.objective) for side in costs if costs[0] and side
            ],
            "Throughput": [units.rate(rate, evidence.work_unit) for rate in evidence.throughput or ()],
            "MFU": [f"{share:.1%}" for share in evidence.mfu],
        }
        return [
            (name, " \N{RIGHTWARDS ARROW} ".join(sides) if sides[1:] else f"{sides[0]} (baseline)")
            for name, sides in rows.items()
            if sides
        ]

    def changes(self) -> dict[int, float]:
        """By its number, how each timed probe's cost differs from that of the baseline that ran the same."""
        request, found = self.setup.request, {}
        variants = {request.variant(probe) for probe in self.probes}
        good = {variant: history.baselines_of(variant, self.probes, request) for variant in variants}
        for probe in self.probes:
            level = history.slot_baseline(good[request.variant(probe)], probe.slot, lambda peer: peer.cost)
            if speedup := history.speedup(probe, self.probes, request):  # as its line gave it
                found[probe.number] = 1 / speedup - 1
            elif probe.cost and level:
                found[probe.number] = probe.cost / level - 1
        return found

    def is_baseline(self, probe: Probe) -> bool:
        """Whether it has no flags or, on the small copy, those of the copy's baseline."""
        first = next(p for p in self.probes if p.phase == "screen") if probe.phase == "screen" else None
        return probe.flags == (first.flags if first else {})

    def sides(self) -> tuple[list[Probe], list[Probe]]:
        """Launches of the baseline and of the candidate: the confirmation's, where there is one."""
        if self.pairs:
            return [pair.baseline for pair in self.pairs], [pair.candidate for pair in self.pairs]
        sound = [p for p in self.probes if p.outcome == "ok" and self.setup.request.variant(p) == "usual"]
        return [p for p in sound if not p.flags], [p for p in sound if p.flags and p.flags == self.candidate]

    def flags(self) -> list[FlagRow]:
        """The preset's flags, the most valuable first. A lone flag is worth the gain, and has no ratio."""
        if not self.preset:
            return []
        effects, rows = {effect.flag: effect for effect in self.evidence.effects}, []
        for flag, value in self.preset.flags.items():
            text, description = assignment(flag, value), self.preset.descriptions.get(flag, "")
            if effect := effects.get(flag):
                alternatives = words.settings(effect.alternatives)
                ratio = effect.ratio if effect.ratio.is_measurable and len(self.preset.flags) > 1 else None
                rows.append(FlagRow(text, description, ratio, effect.measured, alternatives))
            else:
                rows.append(FlagRow(text, description, None, False, []))
        return sorted(rows, key=lambda row: -row.ratio.estimate if row.ratio else 0)

    def comparisons(self) -> list[Comparison]:
        """Means over the launches of each side, for whatever was measured."""
        unit = next((probe.work.unit for probe in self.probes if probe.work), "")
        has_gpu = any(probe.gpu_memory_bytes for probe in self.probes)
        measures: list[tuple[str, Callable[[Probe], float | None], Callable[[float], str], str]] = [
            ("Peak GPU memory", lambda p: p.gpu_memory_bytes, words.size, "memory"),
            ("Peak host memory", lambda p: p.host_memory_bytes, words.size, "" if has_gpu else "memory"),
            ("Host memory growth a step", lambda p: p.host_growth_bytes, _or_none(words.size), ""),
            ("Allocator retries", lambda p: p.allocator_retries, "{:.3g}".format, ""),
            ("Python gc a step", lambda p: p.gc_s, _or_none(words.duration), ""),
            ("Start-up time", lambda p: p.startup_s, words.duration, "startup"),
            ("Step time", lambda p: p.step_time_s, words.duration, "step-time"),
            (f"{unit.capitalize()} a second", lambda p: p.throughput, units.figure, ""),
        ]
        ratios = dict(self.evidence.others)
        if self.evidence.speedup:
            ratios[self.objective] = Ratio(self.evidence.speedup, self.evidence.interval)
        rows, sides = [], self.sides()
        for name, read, show, objective in measures:
            values = [[value for probe in side if (value := read(probe)) is not None] for side in sides]
            if any(values):
                baseline, candidate = (show(_mean(side)) if side else "" for side in values)
                change = words.change(ratios[objective]) if objective in ratios and all(values) else ("", "")
                rows.append(Comparison(name, baseline, candidate, *change))
        return rows

    def failures(self) -> list[FailureRow]:
        sound = {item for p in self.probes if p.outcome in ("ok", "pruned") for item in p.flags.items()}
        rows = []
        for outcome, name in OUTCOMES.items():
            if probes := [probe for probe in self.probes if probe.outcome == outcome]:
                common = {
                    flag: value
                    for flag, value in probes[0].flags.items()
                    if (flag, value) not in sound and all((flag, value) in p.flags.items() for p in probes)
                }
                rows.append(FailureRow(name, probes, [] if outcome in BLAMELESS else words.settings(common)))
        if dead := [probe for probe in self.probes if probe.death]:
            rows.append(FailureRow("A process died after the timed steps", dead, []))
        return rows

    def dropped(self) -> list[tuple[str, list[str]]]:
        """Each reason with its flags, the rarest and so most telling reasons first."""
        by_reason = defaultdict(list)
        unapplied = {flag: seen for probe in self.probes for flag, seen in probe.unapplied.items()}
        for flag, reason in (unapplied | self.setup.dropped).items():
            by_reason[reason].append(flag)
        return sorted(by_reason.items(), key=lambda item: (item[1][0] not in unapplied, len(item[1])))

    def stack_rows(self) -> list[tuple[str, str]]:
        stack = self.stack
        gpu = (
            stack.gpu and f"{stack.gpu}{f', {stack.gpu_memory_gib:.0f} GiB' if stack.gpu_memory_gib else ''}"
        )
        rows = {
            "Device": gpu or {"cpu": "CPU", "cuda": "GPU", None: None}[stack.device],
            "Nodes": stack.nodes,
            "GPUs a node": stack.gpus_per_node,
            "Ranks": stack.ranks,
            "Cores a node": stack.cpus,
            "Python": stack.python,
            "torch": stack.torch,
            "CUDA": stack.cuda,
            "cuDNN": stack.cudnn,
            "NCCL": stack.nccl,
            "Transformer Engine": stack.te,
        }
        return [(name, str(value)) for name, value in rows.items() if value]

    def job_facts(self) -> list[str]:
        facts = self.setup.workload.facts | without_fields(self.stack.facts)
        return [f"{name}={value}" for name, value in facts.items() if value not in ("false", "none", "")]

    def baseline_settings(self) -> list[str]:
        """The values that searched flags had before, for whoever reproduces the study in another shell."""
        seen = self.setup.calibration.env if self.setup.calibration else None
        variables = {flag.partition(".")[0] for flag in self.setup.searched}
        inherited = self.setup.inherited if seen is None else seen
        return [assignment(name, value) for name, value in inherited.items() if name in variables]

    def reproduce(self) -> str:
        request = self.setup.request
        workload = ("--model", request.model) if request.model else ("--", *request.command)
        return shlex.join(mask_command(self.setup.invocation or ("autotune", "search", *workload)))

    def launched(self) -> str:
        return shlex.join(mask_command(self.setup.workload.command))


def _mean(values: Sequence[float]) -> float:
    """Geometric where it can be, so that the ratio of two is the confirmation's estimate."""
    return statistics.geometric_mean(values) if min(values) > 0 else statistics.fmean(values)


def _or_none(show: Callable[[float], str]) -> Callable[[float], str]:
    return lambda value: show(value) if value else "none"
