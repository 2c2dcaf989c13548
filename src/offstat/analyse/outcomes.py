"""Numbers that guide the imputation of categories, through their regression on them.

The mixture treats levels as unrelated, so it would miss a steady trend such as pay rising with age.
Here the numbers' normal scores are a sum of one effect for each variable's level, plus noise, and
the effects of an ordered variable shrink towards a quadratic.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import sparse, special

from offstat.analyse.columns import Column
from offstat.core.arrays import Codes, Floats, Ints
from offstat.release.steps import Bands

ORDERED_SD, UNORDERED_SD = 0.15, 0.7
"""Prior standard deviations of a level's own effect, in residual standard deviations."""
MANY_NUMBERS, MOST_ORDERED = 20, 300


class Tilt(NamedTuple):
    """Residuals by record and effects by level, on a scale where the noise is standard normal."""

    residuals: Floats
    effects: Floats


class Outcomes:
    """One chain's regression on a mixture's variables, of which `columns` are the first."""

    def __init__(self, scores: Sequence[Floats], columns: Sequence[Column], starts: Ints) -> None:
        self.scores = scores
        self.starts, self.root = starts, np.eye(len(self.scores))
        self.effects = np.zeros((starts[-1], len(self.scores)))
        positions = [np.full(size, np.nan) for size in np.diff(starts)] if scores else []
        for column, places in zip(columns, positions, strict=False):
            _place_levels(column, places)
        self.priors = [_precision(places) for places in positions]

    def update(self, levels: Codes, rng: Generator) -> Tilt:
        """Draw each variable's effects in turn, given the records' present `levels`."""
        if not self.scores:
            return Tilt(np.empty((len(levels), 0)), self.effects)
        residuals = (
            np.stack(self.scores, axis=1) - _indicators(levels, self.starts[-1]) @ self.effects
        )
        for j, prior in enumerate(self.priors):
            start, size = self.starts[j], len(prior)
            effects, code = self.effects[start : start + size], levels[:, j] - int(start)
            counts, before = np.bincount(code, minlength=size), effects.copy()
            sums = _indicators(code[:, None], size).T @ residuals + counts[:, None] * effects
            noise = rng.standard_normal(sums.shape) @ self.root.T
            if prior.ndim == 1:
                precision = (counts + prior)[:, None]
                effects[:] = (sums + noise * np.sqrt(precision)) / precision
            else:
                precision = prior + np.diag(counts)
                effects[:] = np.linalg.solve(
                    precision, sums + np.linalg.cholesky(precision) @ noise
                )
            residuals -= (effects - before).take(code, axis=0)
        covariance = residuals.T @ residuals / len(residuals)
        self.root = np.linalg.cholesky(covariance + 1e-3 * np.eye(len(covariance)))
        whiten = np.linalg.inv(self.root).T
        return Tilt(residuals @ whiten, self.effects @ whiten)


def _indicators(levels: Codes, size: int) -> sparse.csr_array:
    """For each record, a 1 at each of its levels."""
    ends = np.arange(0, levels.size + 1, levels.shape[1], dtype=np.int32)
    return sparse.csr_array((np.ones(levels.size), levels.ravel(), ends), (len(levels), size))


def scores_of(numbers: Floats) -> list[Floats]:
    """Normal scores; and the numbers themselves too, if those differ much, as for incomes."""
    plain = pd.Series(numbers)
    normal = pd.Series(special.ndtri((plain.rank() - 0.5) / plain.count()))
    ranked, own = (
        np.asarray(((x - x.mean()) / (x.std() or 1)).fillna(0), np.float64) for x in (normal, plain)
    )
    return (
        [ranked]
        if np.mean(ranked * own) > 0.98
        else [ranked, np.asarray(own.clip(-5, 5), np.float64)]
    )


def _place_levels(column: Column, positions: Floats) -> None:
    """Fill in where each level lies, if the column has bands or many numbers."""
    is_banded = bool(column.recodings) and isinstance(column.recodings[-1], Bands)
    if is_banded or (column.published.is_numeric and len(column.levels) > MANY_NUMBERS):
        ends = np.ma.masked_invalid(column.extents)
        positions[: ends.shape[1]] = ends.mean(axis=0)


def _precision(positions: Floats) -> Floats:
    """Of the prior on a variable's effects: a vector if they are independent, else a matrix."""
    placed = ~np.isnan(positions)
    if not 3 < placed.sum() <= MOST_ORDERED:
        return np.full(positions.size, UNORDERED_SD**-2)
    x = np.nan_to_num((positions - positions[placed].mean()) / positions[placed].std())
    trend = np.stack([np.ones(x.size), x, x**2], axis=1)
    own = np.where(placed, ORDERED_SD, UNORDERED_SD) ** 2
    return np.asarray(np.linalg.inv(trend @ trend.T + np.diag(own)), np.float64)
