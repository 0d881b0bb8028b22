"""Configurations, and the domain that the planner draws them from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Config = dict[str, str | None]
"""The flags that differ from the baseline, each with its value as typed, or None for unset."""


@dataclass(frozen=True)
class Settings:
    """What a configuration does to a job."""

    env: dict[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    python: dict[str, Any] = field(default_factory=dict)
    """Applied in process, by the names of `IN_PROCESS`. A switch is True or absent."""
    remove_args: tuple[str, ...] = ()
    """Switches to take out of the command. One of several words is written as for a shell."""
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By config file, the keys to set in a copy of it, with values as JSON types them."""

    @property
    def edits_command(self) -> bool:
        return bool(self.args or self.remove_args or self.files)

    def followed_by(self, later: "Settings") -> "Settings":
        """Return the settings of both, with those that come `later` winning."""
        return Settings(
            {name: value for name, value in self.env.items() if name not in later.unset} | later.env,
            (*(name for name in self.unset if name not in later.env), *later.unset),
            self.args + later.args,
            self.python | later.python,
            tuple(dict.fromkeys(self.remove_args + later.remove_args)),
            {file: self.files.get(file, {}) | later.files.get(file, {}) for file in self.files | later.files},
        )


@dataclass(frozen=True)
class Dimension:
    """A flag as the planner sees it."""

    name: str
    values: tuple[str | None, ...]
    """At least two, the baseline among them. In order if `ordered`, where None has no rank."""
    baseline: str | None
    ordered: bool = False
    promise: float = 1.0
    """How likely the flag is to matter, relative to a flag of which nothing is known."""
    acts_on: tuple[str, ...] = ()
    """The parts of a step that it is expected to change. With none, it may change any."""
    memory: int = 0
    """1 if changing or raising it takes more of the GPU's memory, and -1 if lowering it does."""
    is_predicted: bool = False
    """Whether the domain's predictions allow for it."""
    is_screened: bool = True
    """False if its effect depends on depth or on free memory, so that the small copy cannot show it."""

    @property
    def is_ladder(self) -> bool:
        """Whether every value has a rank, so that each is some steps above or below the baseline."""
        return self.ordered and None not in self.values


@dataclass(frozen=True)
class Prior:
    """A configuration that an expert or an earlier study recommends."""

    name: str
    config: Config
    source: str = ""
    """Where it is published, if it is a recipe of the index."""


@dataclass(frozen=True)
class Failure:
    """A configuration that failed in an earlier study."""

    config: Config
    why: str
    memory_gib: float = 0.0
    """If it ran out of a GPU's memory, how much that was."""


@dataclass(frozen=True)
class Prediction:
    """What the formulas of `layout` expect of a configuration, before any launch has corrected them."""

    seconds: tuple[float, ...]
    """The terms of a step."""
    bytes: tuple[float, ...]
    """The terms of a rank's peak memory."""
    place: tuple[float, ...]
    """Its layout as a point. The formulas err alike at points that are near each other."""


@dataclass(frozen=True)
class Domain:
    dimensions: tuple[Dimension, ...]
    priors: tuple[Prior, ...] = ()
    allows: Callable[[Config], bool] = lambda config: True
    """False if the configuration breaks a constraint or would waste a probe. True for the baseline."""
    companions: Mapping[tuple[str, str | None], Config] = field(default_factory=dict)
    """For each value that is not allowed alone, the other changes with which it is."""
    memory_bytes: float | None = None
    """The memory of one GPU."""
    predict: Callable[[Config], Prediction] | None = None
    """It is None where the model's shape is not known."""
    layouts: tuple[Config, ...] = ()
    """While a layout is being chosen, each other one that can start."""
    layout_name: Callable[[Config], str] = lambda config: ""
    has_sequel: bool = False
    """Whether other flags are to be searched once it has been."""
    settled: Config | None = None
    """From then on, the flags of that layout. Every candidate has them beside those of the dimensions."""
    has_copy: bool = False
    """Whether flags may be screened on a small copy of the job."""


class Flags(Protocol):
    """What running and judging a probe need of a space. `Space` describes each method."""

    @property
    def timers(self) -> Mapping[str, str]: ...
    def watched(self) -> set[str]: ...
    def settings(self, config: Config, baseline_env: Mapping[str, str]) -> Settings: ...
    def values_in(self, env: Mapping[str, str], argv: Sequence[str] | None) -> dict[str, str | None]: ...
    def work_of(self, config: Config, env: Mapping[str, str], argv: Sequence[str]) -> float | None: ...
    def loss_tolerance(self, config: Config) -> float: ...
    def collection(self, config: Config, domain: Domain) -> tuple[int, int] | None: ...
