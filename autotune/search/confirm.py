"""The confirmation: fresh pairs of launches, and the interval that they give.

The rules are fixed before any launch. A slow launch is repeated once, and the repeat stands whatever it
shows. The pairs are looked at as they come, but end early only on evidence far beyond the final test's
(Haybittle and Peto's rule), and the final test is a little stricter to pay for those looks.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from scipy.special import fdtri, stdtrit

from autotune.records.config import Config
from autotune.records.preset import Ratio
from autotune.records.probe import BLAMELESS, FAILED, Probe
from autotune.search import history, noise

LEAST_PAIRS = 2
USUAL_PAIRS = 4
MOST_PAIRS = 16
_FINAL_TAIL = 0.021
_EARLY_TAIL = 0.001


@dataclass
class Pair:
    number: int
    slot: str
    launches: list[Probe] = field(default_factory=list)

    def timed(self, candidate: bool) -> list[Probe]:
        return [p for p in self.launches if bool(p.flags) == candidate and _log_cost(p) is not None]

    @property
    def running(self) -> bool:
        return any(probe.outcome == "running" for probe in self.launches)

    @property
    def whole(self) -> bool:
        return bool(self.timed(False) and self.timed(True))

    @property
    def broken(self) -> bool:
        return any(probe.outcome in FAILED for probe in self.launches)


class Confirmation:
    """One round's pairs for its latest candidate."""

    def __init__(self, probes: Sequence[Probe], round: int) -> None:
        self.launches = [p for p in probes if p.phase == "confirm" and p.round == round]
        tested = [p for p in self.launches if p.flags and p.outcome not in BLAMELESS]
        self.candidate: Config | None = tested[-1].flags if tested else None
        own = [p for p in tested if p.flags == self.candidate]
        self.failure = next((p for p in own if p.outcome in (*FAILED, "not_applied")), None)
        abandoned = {p.pair for p in tested if p.flags != self.candidate}
        pairs: dict[int, Pair] = {}
        for probe in self.launches:
            if probe.pair is not None and probe.pair not in abandoned:
                pairs.setdefault(probe.pair, Pair(probe.pair, probe.slot)).launches.append(probe)
        self.pairs = list(pairs.values())
        self.whole = [pair for pair in self.pairs if pair.whole]

        earlier = [p for p in probes if p.phase != "confirm" or p.round != round]
        groups = noise.repeats(earlier)
        self._levels = history.slot_levels(earlier)
        self._limit = noise.slow_limit(groups + noise.repeats(self.launches))
        self._earlier = sum(
            (noise.scatter([c for c in group if c - min(group) <= self._limit]) for group in groups),
            noise.Noise(),
        )
        searched = noise.repeats(p for p in earlier if p.flags == self.candidate)
        self._slow = self._slow_launches()
        self.stumbles = sum(bool(probe.flags) for probe in self._slow)
        before = sum(cost - min(group) > self._limit for group in searched for cost in group)
        launches = len(own) + sum(map(len, searched))
        # One slow launch is bad luck. More, and more often than the baseline's, is the configuration.
        allowance = 1 + launches // 12 + (len(self._slow) - self.stumbles)
        self.erratic = self.stumbles > 0 and self.stumbles + before > allowance

    def _slow_launches(self) -> list[Probe]:
        """Those far behind the fastest of their side, unless their partner was too: that is drift."""
        slow = []
        for pair in self.whole:
            for side in (False, True):
                partner = min(self._lag(probe) for probe in pair.timed(not side))
                partner = partner if partner > self._limit / 2 else 0
                slow += [probe for probe in pair.timed(side) if self._lag(probe) - partner > self._limit]
        return slow

    def _lag(self, probe: Probe) -> float:
        def relative(other: Probe) -> float:
            return (_log_cost(other) or 0.0) - self._levels.get(other.slot, 0.0)

        peers = [other for pair in self.whole for other in pair.timed(bool(probe.flags))]
        return relative(probe) - min(map(relative, peers))

    def to_repeat(self, pair: Pair) -> Probe | None:
        """The pair's slow launch, if it has not had its one repeat."""
        if self.erratic or not pair.whole or len(pair.timed(False)) + len(pair.timed(True)) > 2:
            return None
        return next((probe for probe in pair.launches if probe in self._slow), None)

    def ratio(self, tail: float = _FINAL_TAIL) -> Ratio | None:
        """The baseline's cost over the candidate's."""
        pairs = self.counted
        if not pairs:
            return None

        def side(pair: Pair, candidate: bool) -> float:
            launches = pair.timed(candidate) if candidate and self.erratic else pair.timed(candidate)[-1:]
            return statistics.fmean(_log_cost(probe) or 0.0 for probe in launches)

        return _interval([side(pair, False) - side(pair, True) for pair in pairs], self._earlier, tail)

    @property
    def counted(self) -> list[Pair]:
        """The whole pairs, less one whose slow launch could not be repeated, if enough remain."""
        sound = [pair for pair in self.whole if self.to_repeat(pair) is None]
        return sound if len(sound) >= LEAST_PAIRS else self.whole

    def wanted(self, min_gain: float) -> int:
        """How many pairs there should be, given those that are in."""
        count = len(self.counted)
        least = USUAL_PAIRS + 2 * min(self.stumbles, 1)
        if count < least:
            return least
        strict, usual = self.ratio(_EARLY_TAIL), self.ratio()
        assert strict and strict.interval and usual and usual.interval
        won = strict.interval[0] > 1 and strict.estimate >= 1 + min_gain
        lost = usual.interval[1] < 1 + max(min_gain, 2 * noise.FLOOR)
        return count if won or lost or self.erratic else min(count + 2 - count % 2, MOST_PAIRS)


def paired(confirmation: Confirmation, value: Callable[[Probe], float | None]) -> Ratio | None:
    differences = []
    for pair in confirmation.counted:
        baseline, candidate = value(pair.timed(False)[-1]), value(pair.timed(True)[-1])
        if baseline and candidate and min(baseline, candidate) > 0:
            differences.append(math.log(baseline / candidate))
    return _interval(differences, noise.Noise(), 0.025) if differences else None


def detectable(deviation: float, pairs: int, freedom: int) -> float:
    """The log gain that so many pairs confirm four times out of five."""
    freedom = max(freedom + pairs - 1, 1)
    return float(stdtrit(freedom, 1 - _FINAL_TAIL) + stdtrit(freedom, 0.8)) * deviation * math.sqrt(2 / pairs)


def pairs_needed(gain: float, deviation: float, freedom: int, most: int = MOST_PAIRS) -> int:
    return next((n for n in range(LEAST_PAIRS, most) if detectable(deviation, n, freedom) <= gain), most)


def _interval(differences: Sequence[float], earlier: noise.Noise, tail: float) -> Ratio:
    mean = statistics.fmean(differences)
    if len(differences) < LEAST_PAIRS:
        return Ratio(math.exp(mean))
    own = noise.scatter([difference / math.sqrt(2) for difference in differences])
    used = own + earlier
    if own.deviation and earlier.deviation:
        contrast = (own.deviation / earlier.deviation) ** 2
        # Earlier repeats are no guide if these pairs are plainly noisier, or plainly steadier.
        if (
            not fdtri(own.freedom, earlier.freedom, 0.01)
            < contrast
            < fdtri(own.freedom, earlier.freedom, 0.99)
        ):
            used = own if own.freedom > 1 or contrast > 1 else used
    error = (used.deviation or noise.FLOOR) * math.sqrt(2 / len(differences))
    reach = min(float(stdtrit(used.freedom, 1 - tail)) * error, 20.0)
    return Ratio(math.exp(mean), (math.exp(mean - reach), math.exp(mean + reach)))


def _log_cost(probe: Probe) -> float | None:
    return math.log(probe.cost) if probe.outcome in ("ok", "pruned") and probe.cost else None
