"""A seeded family of invented jobs whose best flags are known. No figure here is a measurement of a GPU."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from autotune.records.config import Config, Dimension, Domain, Prior

SHARES = {"gemm": 0.42, "attention": 0.16, "norm": 0.05, "communication": 0.14, "gc": 0.03, "host": 0.2}
_FLAGS_OF = [0.15, 0.15, 0.1, 0.35, 0.1, 0.15]  # each part's share of the flags, much as in the catalogue
_USABLE = 0.95
GPU_BYTES = 80e9
_LEAST_LEFT = 0.15  # no flags cut a part below this share of what it was

Levels = Mapping[str, int]


@dataclass(frozen=True)
class Traits:
    """What the members of one kind have in common. A seed draws all the rest."""

    flags: int = 40
    sizes: tuple[int, ...] = (2, 2, 3, 4)
    """A flag's number of values, the baseline's among them, is one of these."""
    gain: tuple[float, float] = (0.05, 0.05)
    """The range of what the helpful values save together, as a share of the step."""
    plain: int = 1
    """The values that help by themselves. Either of two more flags helps, and one helps up to a cliff."""
    pairs: int = 1
    """The pairs of values that pay only together."""
    trades: int = 0
    """The values that shorten one part and lengthen another, by less or by more."""
    harmful_flags: int = 6
    """Each of their values costs 2% on average."""
    harmful_values: int = 0
    """Each costs 1 to 5%, and may be of a flag that has a helpful one too."""
    crashes: int = 0
    cliff: bool = True
    """Whether two flags can run the job out of memory. One has a fifth value, which always does."""
    experts: int = 3
    """Each is a prior with about half of the gains, some harm and some ballast."""
    astray: float = 0.0
    """The share of flags that declare a part on which they do not act."""
    timer_noise: float | None = 0.005
    """The deviation of each timer's own error, as a share of its part. With None there are no timers."""
    printed: bool = False
    """Whether the job only prints timers. Otherwise they add up to the step, and its memory is seen too."""
    overlap: bool = False
    """Whether communication hides behind computation until it is the longer."""
    factors: bool = False
    """Whether the effects on a part multiply, and do not add."""
    cluster: str = "dedicated"
    deep: float = 0.2
    """The share of flags that depend on depth, and so are not screened. Nor are the two of the cliff."""
    carry: float = 0.85
    """The chance that an effect shows on the copy. If it does not, another value has one like it there."""
    startup_ratio: float = 3.4
    """How many times as fast the copy starts. It is MLPerf 5.1's median for an 8B model against a 70B one."""


_TANGLED = Traits(
    flags=36,
    sizes=(2, 3, 3, 4),
    gain=(0.06, 0.11),
    plain=3,
    trades=2,
    harmful_flags=0,
    harmful_values=7,
    experts=0,
    astray=0.25,
    timer_noise=0.02,
    printed=True,
    overlap=True,
)
KINDS = {
    "70b": Traits(),
    "70b-noisy": Traits(cluster="noisy", timer_noise=0.015),
    "70b-astray": Traits(astray=0.25, timer_noise=0.02),
    "70b-all-astray": Traits(astray=1),
    "70b-misread": Traits(timer_noise=0.1),
    "70b-untimed": Traits(cluster="noisy", timer_noise=None),
    "70b-unadvised": Traits(experts=0),
    "70b-unadvised-quick-start": Traits(experts=0, startup_ratio=6.4),
    "70b-unadvised-faithful": Traits(experts=0, carry=1, deep=0),
    "70b-unadvised-half-carried": Traits(experts=0, carry=0.5),
    "70b-unadvised-misleading": Traits(experts=0, carry=0),
    "70b-unadvised-slow-start": Traits(experts=0, startup_ratio=1),
    "tangled": _TANGLED,
    "tangled-no-cliff": replace(_TANGLED, cliff=False),
    "tangled-exact": replace(_TANGLED, astray=0, timer_noise=0.001),
    # No constant of the search was chosen on the kinds from here on.
    "factors": replace(_TANGLED, factors=True, sizes=(2, 3, 4), pairs=2, plain=2, timer_noise=0.015),
    "brittle": replace(_TANGLED, crashes=2, overlap=False, harmful_values=5, printed=False),
    "wide": replace(_TANGLED, flags=30, sizes=(3, 4, 5), plain=4, trades=1, timer_noise=0.01),
    "shared": replace(_TANGLED, cluster="noisy", gain=(0.1, 0.2), experts=1),
}


@dataclass(frozen=True)
class Effect:
    """What some values do to the parts. `needs` gives each flag's extent at each of its levels."""

    needs: Mapping[str, Mapping[int, float]]
    adds: Mapping[str, float]
    either: bool = False

    def extent(self, levels: Levels) -> float:
        return (max if self.either else min)(
            by.get(levels.get(flag, 0), 0) for flag, by in self.needs.items()
        )


class Member:
    """One job of a kind. Its flags are FLAG_0 and so on, with the values 0, 1 and so on, and baseline 0."""

    def __init__(self, traits: Traits, seed: int) -> None:
        self.traits, self._rng = traits, np.random.default_rng(seed)
        rng = self._rng
        self._names = [f"FLAG_{index}" for index in rng.permutation(traits.flags)]
        self._sizes = {name: int(rng.choice(traits.sizes)) for name in self._names}
        self._part = dict(zip(self._names, rng.choice(list(SHARES), traits.flags, p=_FLAGS_OF), strict=True))
        self._free = list(self._names)
        self._buffer, self._hungry = self._free.pop(), self._free.pop()
        self._sizes |= {self._buffer: 4 + traits.cliff, self._hungry: 2}
        self._gains = self._helpful()
        self.effects = self._gains + self._harmful()
        self._crashes = [self._value(self._free.pop()) for _ in range(traits.crashes)]
        # Of the communication, computation hides from a third to more than all.
        self._window = rng.uniform(0.35, 1.15) * SHARES["communication"] * traits.overlap
        deep = {name for name in self._names if rng.random() < traits.deep} | {self._buffer, self._hungry}
        self.copy_effects = self._on_the_copy(deep)
        dimensions = tuple(self._dimension(name, deep) for name in sorted(self._names))
        self.domain = Domain(dimensions, self._priors(), memory_bytes=None if traits.printed else GPU_BYTES)
        # A member has at least the least gain of its kind, however much of it the computation would hide.
        while (best := self._least_step()) > -traits.gain[0] and self._window > 0.01:
            self._window *= 0.8
        self._best = best

    def timers(self, config: Config, on_copy: bool = False) -> dict[str, float] | None:
        """Return each part's seconds, or None if the configuration cannot run."""
        levels = {name: int(value or 0) for name, value in config.items()}
        if (self.peak(config) > _USABLE and not on_copy) or self.crashes(config):
            return None
        times = dict(SHARES)
        for effect in self.copy_effects if on_copy else self.effects:
            extent = effect.extent(levels)
            for part, seconds in effect.adds.items():
                times[part] += extent * seconds * (times[part] / SHARES[part] if self.traits.factors else 1)
        return {part: max(seconds, _LEAST_LEFT * SHARES[part]) for part, seconds in times.items()}

    def peak(self, config: Config) -> float:
        """Return the share of the GPU's memory that the real job takes."""
        steps = int(config.get(self._buffer) or 0) + 2 * int(config.get(self._hungry) or 0)
        return 0.7 + 0.07 * steps * self.traits.cliff

    def crashes(self, config: Config) -> bool:
        return any(config.get(name) == str(level) for name, level in self._crashes)

    def step(self, timers: Mapping[str, float]) -> float:
        window = self._window * timers["gemm"] / SHARES["gemm"]
        return sum(timers.values()) - min(window, timers["communication"])

    def truth(self, config: Config) -> float | None:
        """Return the log step time over the baseline's, or None if the configuration cannot run."""
        timers = self.timers(config)
        return float(np.log(self.step(timers) / self.step(SHARES))) if timers else None

    def captured(self, config: Config) -> float:
        truth = self.truth(config)
        return -1.0 if truth is None else truth / self._best

    def savings(self, config: Config) -> list[float]:
        """Return the log step time that each flag of a configuration saves, beside the others."""
        own = self.truth(config) or 0
        others = ({k: v for k, v in config.items() if k != name} for name in config)
        return [(self.truth(rest) or 0) - own for rest in others]

    def _value(self, name: str) -> tuple[str, int]:
        return name, int(self._rng.integers(1, self._sizes[name]))

    def _lone(self, name: str, adds: Mapping[str, float]) -> Effect:
        return Effect({name: {self._value(name)[1]: 1}}, adds)

    def _other_part(self, name: str) -> str:
        return str(self._rng.choice([part for part in SHARES if part != self._part[name]]))

    def _helpful(self) -> list[Effect]:
        traits, rng, free = self.traits, self._rng, self._free
        groups = [[free.pop(), free.pop()] for _ in range(1 + traits.pairs)]
        for one, other in groups:  # most flags that act together do so on one part
            self._part[other] = self._part[one] if rng.random() < 0.75 else self._part[other]
        either, *pairs = ({name: {self._value(name)[1]: 1.0} for name in group} for group in groups)
        plain = [{name: {self._value(name)[1]: 1.0}} for name in (free.pop() for _ in range(traits.plain))]
        needs = [
            either,
            {self._buffer: {level: level / 3 for level in range(4 + traits.cliff)}},
            *plain,
            *pairs,
        ]
        savings = rng.dirichlet([3] * len(needs)) * rng.uniform(*traits.gain)
        return [
            Effect(need, {self._part[next(iter(need))]: -saving}, need is either)
            for need, saving in zip(needs, savings, strict=True)
        ]

    def _harmful(self) -> list[Effect]:
        traits, rng, found = self.traits, self._rng, []
        for name in (self._free.pop() for _ in range(traits.trades)):
            size = rng.uniform(0.01, 0.025)
            adds = {self._part[name]: -size, self._other_part(name): size * rng.choice([0.4, 1.6])}
            found.append(self._lone(name, adds))
        for name in (self._free.pop() for _ in range(traits.harmful_flags)):
            levels = range(1, self._sizes[name])
            found += [Effect({name: {n: 1}}, {self._part[name]: rng.exponential(0.02)}) for n in levels]
        taken = {(name, level) for e in self._gains + found for name, by in e.needs.items() for level in by}
        values = [(n, level) for n in self._names for level in range(1, self._sizes[n])]
        spare = [value for value in values if value not in taken]
        for index in rng.permutation(len(spare))[: traits.harmful_values]:
            name, level = spare[index]
            found.append(Effect({name: {level: 1}}, {self._part[name]: rng.uniform(0.01, 0.05)}))
        return found

    def _on_the_copy(self, deep: set[str]) -> list[Effect]:
        """An effect that carries over is diluted by the embedding and the loss, and varies by a quarter."""
        rng, found = np.random.default_rng(self._rng.integers(2**32)), []
        dilution, shallow = rng.uniform(0.6, 1), [name for name in self._names if name not in deep]
        for effect in self.effects:
            scale, name = dilution * rng.lognormal(0, 0.25), str(rng.choice(shallow))
            if rng.random() < self.traits.carry:
                found.append(replace(effect, adds={part: scale * s for part, s in effect.adds.items()}))
            else:
                adds = {self._part[name]: scale * sum(effect.adds.values())}
                found.append(Effect({name: {int(rng.integers(1, self._sizes[name])): 1}}, adds))
        return found

    def _dimension(self, name: str, deep: set[str]) -> Dimension:
        rng = np.random.default_rng([self._names.index(name), *self._sizes.values()])
        others = [part for part in SHARES if part != self._part[name]]
        part = rng.choice(others) if rng.random() < self.traits.astray else self._part[name]
        values = tuple(map(str, range(self._sizes[name])))
        is_ordered = name == self._buffer or (len(values) > 3 and rng.random() < 0.5)
        takes_memory = int(name in (self._buffer, self._hungry) and not self.traits.printed)
        dimension = Dimension(name, values, "0", is_ordered, acts_on=(str(part),), memory=takes_memory)
        return replace(dimension, is_screened=name not in deep)

    def _priors(self) -> tuple[Prior, ...]:
        rng, priors = self._rng, []
        helpful = {name for effect in self._gains for name in effect.needs}
        for index in range(self.traits.experts):
            levels = dict(
                self._value(name) for name in self._names if name not in helpful and rng.random() < 0.15
            )
            for effect in (effect for effect in self._gains if rng.random() < 0.5):
                names = [list(effect.needs)[index % 2]] if effect.either else effect.needs
                levels |= {name: int(rng.choice(list(effect.needs[name])[-3:])) for name in names}
            priors.append(Prior(f"expert {index}", {name: str(level) for name, level in levels.items()}))
        return tuple(priors)

    def _least_step(self) -> float:
        """Return the best truth, by trying every set of the effects that shorten some part."""
        options = [
            {name: str(min(level for level in by if by[level] == 1)) for name, by in effect.needs.items()}
            for effect in self.effects
            if min(effect.adds.values()) < 0
        ]
        sets = itertools.product(*([{}, option] for option in options))
        return min(self.truth({k: v for option in chosen for k, v in option.items()}) or 0 for chosen in sets)
