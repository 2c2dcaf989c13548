"""Drawing the numbers behind bands and coded tails.

A censored regression on the other columns says where in its range each record lies. The draws are
then moved so that each range has the mean that the mechanism gives for it.
"""

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.analyse.predictors import MOST_FITTED, Predictors
from offstat.analyse.quantities import Quantity
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.stats import censored

ZERO_SPIKE = 0.02
"""Exact zeros that are commoner than this are people without the amount, and are not modelled."""
FINE_WHOLE_NUMBERS = 50


class RangeModel:
    """One chain's model of one quantity. `is_positive` if the analysis takes its logarithm."""

    def __init__(self, quantity: Quantity, weights: Floats, *, is_positive: bool) -> None:
        self.quantity, self.is_positive = quantity, is_positive
        self.weights = weights if quantity.has_weighted_means else np.ones(len(weights))
        self.models: list[censored.Model] = []

    def draw(self, codes: Codes, x: Predictors, numbers: Floats, rng: Generator) -> Floats:
        """New `numbers`, given each record's level and predictors."""
        quantity = self.quantity
        lower, upper = self._ranges()
        low, high = lower[codes], upper[codes]
        is_zero = (low == 0) & (high == 0)
        fitted = np.flatnonzero(~np.isnan(low) & ~(is_zero & (is_zero.mean() > ZERO_SPIKE)))
        if fitted.size > MOST_FITTED:
            fitted = rng.choice(fitted, MOST_FITTED, replace=False)
        data = (x.matrix(fitted), low[fitted], high[fitted])
        if not self.models:
            for bend in censored.BENDS:
                scale = censored.Scale.of(bend, numbers[fitted])
                self.models.append(
                    censored.fit(scale, *data, self.models[-1].mode if self.models else None)
                )
        heights = np.log(list(censored.BENDS.values())) + [m.log_height for m in self.models]
        model = self.models[rng.choice(heights.size, p=special.softmax(heights))]
        rows = np.flatnonzero(low < high)
        model = censored.fit(model.scale, *data, model.mode)
        drawn = model.draw(lambda slopes: x.times(slopes, rows), low[rows], high[rows], rng)
        level, weights = codes[rows], self.weights[rows]
        is_zero = _lowest(np.abs(drawn), level, quantity.zeros, weights)
        means = quantity.means / np.maximum(1 - quantity.zeros, 1e-3)
        means[quantity.heaped] = rng.uniform(lower[quantity.heaped], upper[quantity.heaped])
        drawn = np.where(
            is_zero, 0, _with_means(drawn, level, lower, upper, means, weights * ~is_zero)
        )
        for dominated in np.flatnonzero(quantity.dominated):
            _add_outlier(
                drawn,
                np.flatnonzero(level == dominated),
                1 if upper[dominated] == np.inf else -1,
                rng,
            )
        numbers = numbers.copy()
        numbers[rows] = np.round(drawn) if self._is_stepped() else drawn
        return numbers

    def _is_stepped(self) -> bool:
        """Whether the numbers are whole and small enough for that to matter, as ages are."""
        ends = np.abs(np.concatenate([self.quantity.lower, self.quantity.upper]))
        spacing = np.diff(np.unique(ends[np.isfinite(ends)]))
        return self.quantity.is_whole and bool(spacing.min(initial=np.inf) <= FINE_WHOLE_NUMBERS)

    def _ranges(self) -> tuple[Floats, Floats]:
        lower, upper = self.quantity.lower, self.quantity.upper
        wide = lower < upper
        if self._is_stepped():  # 20 to 24 are the roundings of 19.5 to 24.5
            lower, upper = (np.where(wide, np.ceil(end) - 0.5, end) for end in (lower, upper))
        if self.is_positive:
            lower = np.where(
                wide & (upper > 0),
                np.maximum(lower, 0.51 if self._is_stepped() else upper.clip(0, 1) * 1e-9),
                lower,
            )
        return lower, upper


def _lowest(x: Floats, level: Codes, shares: Floats, weights: Floats) -> Flags:
    """Within each range, the records with the least draws, up to its share of their weight."""
    lowest = np.zeros(x.size, np.bool_)
    for place in np.flatnonzero(shares):
        rows = np.flatnonzero(level == place)
        rows = rows[np.argsort(x[rows])]
        lowest[rows] = np.cumsum(weights[rows]) <= shares[place] * weights[rows].sum()
    return lowest


def _add_outlier(x: Floats, rows: Ints, side: int, rng: Generator) -> None:
    """A dominant record is known only to lie beyond three times the rest's spread."""
    if rows.size:
        spread = np.abs(x[rows] - np.median(x[rows])).sum()
        x[rows[np.argmax(side * x[rows])]] += side * 3 * spread * (1 + rng.pareto(1.5))


def _with_means(
    x: Floats, level: Codes, lower: Floats, upper: Floats, means: Floats, weights: Floats
) -> Floats:
    """Stretch each range's draws from one of its ends until they have its published mean."""
    total = np.bincount(level, weights, means.size)
    now = np.bincount(level, weights * x, means.size) / np.where(total > 0, total, np.nan)
    # Drawing values towards an end keeps them inside the range. An open range has only one.
    end = np.where(np.isinf(lower) | (np.isfinite(upper) & (means > now)), upper, lower)
    with np.errstate(divide="ignore", invalid="ignore"):
        stretch = (means - end) / (now - end)
    return np.where(np.isfinite(stretch)[level], end[level] + (x - end[level]) * stretch[level], x)
