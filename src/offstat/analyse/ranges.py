"""Drawing the numbers behind bands and coded tails.

A censored regression on the other columns says where in its range each record lies. The draws are
then moved so that each range has the mean that the mechanism gives for it.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse, special

from offstat.analyse.quantities import Quantity
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.stats import censored

MOST_FITTED, MOST_PREDICTORS = 100_000, 200
ZERO_SPIKE = 0.02
"""Exact zeros that are commoner than this are people without the amount, and are not modelled."""
FINE_WHOLE_NUMBERS = 50


class RangeModel:
    """One chain's model of one quantity. `is_positive` if the analysis takes its logarithm."""

    def __init__(self, quantity: Quantity, weights: Floats, *, is_positive: bool) -> None:
        self.quantity, self.is_positive = quantity, is_positive
        self.weights = weights if quantity.has_weighted_means else np.ones(len(weights))
        self.models: list[censored.Model] = []

    def draw(self, codes: Codes, x: sparse.csr_array, numbers: Floats, rng: Generator) -> Floats:
        """New `numbers`, given each record's level and predictors."""
        quantity = self.quantity
        lower, upper = self._ranges()
        low, high = lower[codes], upper[codes]
        is_zero = (low == 0) & (high == 0)
        fitted = np.flatnonzero(~np.isnan(low) & ~(is_zero & (is_zero.mean() > ZERO_SPIKE)))
        if fitted.size > MOST_FITTED:
            fitted = rng.choice(fitted, MOST_FITTED, replace=False)
        data = (censored.quickest(x[fitted]), low[fitted], high[fitted])
        if not self.models:
            for bend in censored.BENDS:
                scale = censored.Scale.of(bend, numbers[fitted])
                self.models.append(
                    censored.fit(scale, *data, self.models[-1].mode if self.models else None)
                )
        heights = np.log(list(censored.BENDS.values())) + [m.log_height for m in self.models]
        model = self.models[rng.choice(heights.size, p=special.softmax(heights))]
        rows = np.flatnonzero(low < high)
        drawn = censored.fit(model.scale, *data, model.mode).draw(
            x[rows], low[rows], high[rows], rng
        )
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


class Predictors:
    """Builds one chain's predictors, and keeps each column's until its values are replaced."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._built: dict[tuple[str, str], tuple[object, list[sparse.csc_array]]] = {}

    def of(
        self,
        codes: Mapping[str, Codes],
        numbers: Mapping[str, Floats],
        interactions: Sequence[Sequence[str]],
    ) -> sparse.csr_array:
        """A constant; categories' indicators; each number, straight and bent; their products."""
        blocks = {n: self._blocks(n, x)[0] for n, x in codes.items() if n not in numbers}
        own = {name: self._blocks(name, x) for name, x in numbers.items()}
        straight = {name: parts[0] for name, parts in own.items()}
        parts = [sparse.csc_array(np.ones((self.count, 1))), *straight.values()]
        parts += sorted(blocks.values(), key=lambda block: block.shape[1])
        parts += [part for others in own.values() for part in others[1:]]
        for names in interactions:
            if set(names) <= {*blocks, *straight}:
                factors = [(blocks | straight)[name] for name in names]
                parts.append(functools.reduce(_row_products, factors))
        widths = np.cumsum([part.shape[1] for part in parts])
        kept = parts[: np.searchsorted(widths, MOST_PREDICTORS, "right")]
        return sparse.hstack(kept, format="csc").tocsr()

    def _blocks(self, name: str, x: Any) -> list[sparse.csc_array]:
        key = (name, x.dtype.kind)
        if self._built.get(key, (None,))[0] is not x:
            self._built[key] = x, _of_number(x) if x.dtype.kind == "f" else [_indicators(x)]
        return self._built[key][1]


def _of_number(x: Floats) -> list[sparse.csc_array]:
    given, parts = x[~np.isnan(x)], [_standardised([x])]
    if np.unique(given[:1000]).size > 2:
        bent = censored.Scale.of(min(censored.BENDS), given).forward(x)
        parts.append(_standardised([bent, (x - given.mean()) ** 2]))
    if given.size < x.size:
        parts.append(_indicators(np.isnan(x).astype(np.int32)))
    return parts


def _indicators(codes: Codes) -> sparse.csc_array:
    """Of every level but the commonest."""
    rows = np.flatnonzero(codes != np.bincount(codes).argmax())
    shape = (codes.size, codes.max() + 1)
    return sparse.csc_array((np.ones(rows.size), (rows, codes[rows])), shape=shape)


def _standardised(columns: Sequence[Floats]) -> sparse.csc_array:
    x = np.stack(columns)
    given = np.isfinite(x)
    count = np.maximum(given.sum(axis=1, keepdims=True), 1)
    x = np.where(given, x - np.sum(x, axis=1, where=given, keepdims=True) / count, 0)
    x /= np.maximum(np.sqrt(np.square(x).sum(axis=1, keepdims=True) / count), 1e-300)
    width, rows = x.shape
    places = np.tile(np.arange(rows), width), np.arange(width + 1) * rows
    return sparse.csc_array((x.ravel(), *places), shape=(rows, width))


def _row_products(a: sparse.csc_array, b: sparse.csc_array) -> sparse.csc_array:
    if a.shape[1] * b.shape[1] > MOST_PREDICTORS:
        return a[:, :0]
    return sparse.hstack([b.multiply(a[:, [j]]) for j in range(a.shape[1])] or [a], format="csc")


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
