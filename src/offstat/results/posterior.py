"""Posterior draws, and the four columns in which every estimate is reported."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from offstat.core import diagnostics
from offstat.core.arrays import Floats
from offstat.core.chains import Draws
from offstat.core.errors import InputError

if TYPE_CHECKING:
    import xarray


def tails(level: float) -> tuple[float, float]:
    """The probabilities at the two ends of a central interval."""
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


def estimates(
    index: Iterable[Any], estimate: ArrayLike, sd: ArrayLike, lower: ArrayLike, upper: ArrayLike
) -> pd.DataFrame:
    """A summary table: one row a quantity."""
    columns = {"estimate": estimate, "sd": sd, "lower": lower, "upper": upper}
    rows = index if isinstance(index, pd.Index) else pd.Index(list(index), name="quantity")
    return pd.DataFrame({name: np.asarray(x, np.float64) for name, x in columns.items()}, rows)


def exact(values: Mapping[str, float]) -> pd.DataFrame:
    """A summary of counts that have no uncertainty."""
    numbers = list(values.values())
    return estimates(values, numbers, np.zeros(len(numbers)), numbers, numbers)


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """`draws` by name, each shaped (chain, draw, ...)."""

    draws: Draws

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Mean, standard deviation and central credible interval of each quantity."""
        names, draws = self._side_by_side()
        pooled = draws.reshape(-1, len(names))
        lower, upper = np.quantile(pooled, tails(level), axis=0)
        return estimates(names, pooled.mean(axis=0), pooled.std(axis=0, ddof=1), lower, upper)

    def diagnostics(self) -> pd.DataFrame:
        """R-hat and the effective sample sizes of each quantity."""
        names, draws = self._side_by_side()
        measures = (diagnostics.rhat, diagnostics.ess_bulk, diagnostics.ess_tail)
        columns = {measure.__name__: measure(draws) for measure in measures}
        return pd.DataFrame(columns, pd.Index(names, name="quantity"))

    def to_datatree(self) -> "xarray.DataTree":
        """The draws in the layout that ArviZ reads."""
        import xarray

        variables = {
            name: (["chain", "draw", *(f"{name}_dim_{i}" for i in range(x.ndim - 2))], x)
            for name, x in self.draws.items()
        }
        chains, length = next(iter(self.draws.values())).shape[:2]
        coordinates = {"chain": np.arange(chains), "draw": np.arange(length)}
        return xarray.DataTree.from_dict({"posterior": xarray.Dataset(variables, coordinates)})

    def _side_by_side(self) -> tuple[list[str], Floats]:
        names = [
            f"{name}[{', '.join(map(str, place))}]" if place else name
            for name, values in self.draws.items()
            for place in np.ndindex(values.shape[2:])
        ]
        flat = [values.reshape(*values.shape[:2], -1) for values in self.draws.values()]
        return names, np.concatenate(flat, axis=2, dtype=np.float64)
