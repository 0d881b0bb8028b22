"""Which surrogate suits a study."""

from collections.abc import Sequence

from autotune.records.probe import Probe
from autotune.search import observations
from autotune.search.grid import Grid
from autotune.search.models.base import Surrogate
from autotune.search.models.gp.model import GpSurrogate
from autotune.search.models.layouts import LayoutSurrogate
from autotune.search.models.parts.figures import modelled_parts
from autotune.search.models.parts.model import PartsSurrogate, Screened


def surrogate_for(
    grid: Grid, probes: Sequence[Probe], screened: Screened | None = None, thorough: bool = False
) -> Surrogate:
    observed = observations.read(grid, probes)
    if grid.domain.layouts and grid.domain.predict:
        return LayoutSurrogate(grid, observed, thorough=thorough)
    if screened:
        return PartsSurrogate(grid, observed, screened.copy.parts, thorough=thorough, screened=screened)
    if (parts := modelled_parts(grid, observed)) and PartsSurrogate(grid, observed, parts).is_informed:
        return PartsSurrogate(grid, observed, parts, thorough=thorough)
    return GpSurrogate(grid, observed, thorough=thorough)
