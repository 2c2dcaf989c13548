"""A fitted model's draws by name, and what is computed from them row by row."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from offstat.core.arrays import Floats, Ints
from offstat.core.blas import one_blas_thread
from offstat.core.chains import Draws
from offstat.models.geoadditive.layout import Layout, row_blocks
from offstat.models.geoadditive.model import Model
from offstat.results.posterior import estimates, tails

TOTAL, STRUCTURED, CLUSTER = "effect(total)", "effect(structured)", "effect(cluster)"
SIGMA = "sd(residual)"
OVERDISPERSED = 1.5
LEAST_DRAWS, MOST_TERMS = 400, 10**8
"""The criteria of a large file use only as many draws as make this many terms."""


def named(layout: Layout, model: Model, coefficients: Floats, logs: Floats) -> Draws:
    """The fixed effects, the sds, each curve's B-spline coefficients, and the effects."""
    columns = coefficients[:, : model.dense] @ model.basis.matrix.T
    draws: dict[str, Any] = {
        name: columns[:, : row.size] @ row for name, row in layout.reported().items()
    }
    draws |= dict(zip(sd_names(model), np.exp(logs).T, strict=False))
    for curve, place in zip(layout.curves.values(), layout.places.values(), strict=True):
        draws[curve.factor.text] = columns[:, place].copy()
    # The effects are most of the memory, and need no more than single precision.
    effects = {name: coefficients[:, x].astype(np.float32) for name, x in model.places.items()}
    if "cluster" in effects:
        draws[CLUSTER] = effects.pop("cluster")
    if effects:
        draws[TOTAL] = sum(effects.values())
    if len(effects) > 1:
        draws[STRUCTURED] = effects["structured"]
    return draws


def sd_names(model: Model) -> list[str]:
    """The names of each tau, in the order of h, and of a Gaussian model's sigma."""
    terms = [*model.places, *model.basis.wiggles]
    return [f"sd({term})" for term in terms] + [SIGMA] * model.is_gaussian


@dataclass(frozen=True, eq=False)
class Fit:
    """Draws shaped (draw, ...). With `is_normal`, they are from the normal law at the mode."""

    layout: Layout
    model: Model
    draws: Draws
    is_normal: bool

    @property
    def size(self) -> int:
        """The number of draws."""
        return len(next(iter(self.draws.values())))

    @cached_property
    def columns(self) -> Floats:
        """The coefficients of the layout's columns, one row a column."""
        fixed = [name for name in self.layout.reported() if name not in self.layout.references]
        curves = [curve.factor.text for curve in self.layout.curves.values()]
        return np.column_stack([self.draws[name] for name in fixed + curves]).T.copy()

    @one_blas_thread()
    def summarise(
        self,
        index: "pd.Index[Any]",
        values: Callable[[slice], Floats],
        level: float,
        through: Callable[[Floats], Floats] = np.asarray,
    ) -> pd.DataFrame:
        """Estimates of `through(x)`. `values` gives the draws of x, one row a quantity."""
        ends, table = np.array(tails(level)), np.empty((4, len(index)))
        for block in row_blocks(len(index), self.size):
            x = np.array(values(block), np.float64, order="C")
            if self.is_normal:
                places = np.array([0, -1, 1, *special.ndtri(ends)])[:, None]
                centre, below, above, *bounds = through(x.mean(1) + places * x.std(1, ddof=1))
                table[:, block] = centre, (above - below) / 2, *bounds
            else:
                x = np.sort(through(x), axis=1)  # several times as quick as selecting
                table[:, block] = x.mean(1), x.std(1, ddof=1), *np.quantile(x, ends, axis=1)
        return estimates(index, *table)

    def linear(
        self, rows: sparse.csr_array, places: Mapping[str, Ints], block: slice, every: int = 1
    ) -> Floats:
        """Draws of the linear predictor in a block of rows. An effect's place may be -1: none."""
        linear: Floats = rows[block].toarray() @ np.ascontiguousarray(self.columns[:, ::every])
        for name, place in places.items():
            effects = self.draws[name][::every, place[block]].T
            linear += effects if place[block].min() >= 0 else effects * (place[block, None] >= 0)
        return linear

    @cached_property
    @one_blas_thread()
    def criteria(self) -> dict[str, float]:
        """DIC (Spiegelhalter et al. 2002) and WAIC (Watanabe 2010), and their parameters."""
        outcome = self.model.outcome
        every = math.ceil(self.size / max(MOST_TERMS // outcome.values.size, LEAST_DRAWS))
        sigma = self.draws[SIGMA][::every] if self.model.is_gaussian else None
        typical = None if sigma is None else np.sqrt(np.mean(sigma**2, keepdims=True))
        sums = np.zeros(4)
        for block, linear in self._fitted(every):
            logs = outcome.log_densities(block, linear, sigma)
            at_mean = outcome.log_densities(block, linear.mean(axis=1, keepdims=True), typical)
            top = logs.max(axis=1)
            predictive = top + np.log(np.exp(logs - top[:, None]).mean(axis=1))
            terms = [at_mean[:, 0], logs.mean(axis=1), predictive, logs.var(axis=1, ddof=1)]
            weights = outcome.weights[block]
            sums += np.array(terms) @ weights
            sums[3] += terms[3] @ (weights**2 - weights)  # a weight scales a row's log likelihood
        plug_in, mean, pointwise, spread = sums.tolist()
        return {
            "dic": 2 * plug_in - 4 * mean,
            "p_dic": 2 * (plug_in - mean),
            "waic": 2 * (spread - pointwise),
            "p_waic": spread,
        }

    @cached_property
    def dispersion(self) -> float:
        """For counts: Pearson's statistic in a few draws, over what the family expects."""
        outcome, total = self.model.outcome, 0.0
        for draw in range(0, self.size, every := math.ceil(self.size / 10)):
            linear = self.model.rows @ self.columns[:, draw]
            linear += sum(self.draws[name][draw, place] for name, place in self._places.items())
            information = np.maximum(outcome.information(linear), 0.01 * outcome.weights)
            total += float((outcome.slope(linear)[1] ** 2 / information).sum())
        return total / math.ceil(self.size / every) / float(outcome.weights.sum())

    @property
    def is_overdispersed(self) -> bool:
        """Whether counts vary more than their family allows, and by more than chance."""
        outcome = self.model.outcome
        are_counts = outcome.family == "poisson" or outcome.exposures.max() > 1
        margin = 1 + 4 * np.sqrt(2 / outcome.weights.sum())
        return bool(are_counts and self.dispersion >= max(OVERDISPERSED, margin))

    @property
    def _places(self) -> dict[str, Ints]:
        return {CLUSTER if x.name == "cluster" else TOTAL: x.places for x in self.model.effects}

    def _fitted(self, every: int) -> Iterator[tuple[slice, Floats]]:
        width = 8 * self.size // every  # blocks that stay in the cache
        for block in row_blocks(self.model.rows.shape[0], width):
            yield block, self.linear(self.model.rows, self._places, block, every)
