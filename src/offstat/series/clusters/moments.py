"""Each series reduced to the means and cross-products of its lags, which is all that is used."""

from typing import Literal, NamedTuple, Self

import numpy as np

from offstat.core.arrays import Flags, Floats, for_kernel
from offstat.core.kernel import kernel
from offstat.core.parallel import Pool, checkpoint

PRODUCTS_A_CALL, PRODUCTS_A_BATCH = 200_000_000, 20_000_000
COLLINEAR = 1e-11
"""A column is taken to be a combination of others if they leave this share of its squares."""

_HALVES = {"whole": (0, 2), "first": (0, 1), "second": (1, 2)}


class Moments(NamedTuple):
    """By series, of its rows without a gap: the lags, oldest first, and then the value.

    `start`, `means` and `squares` are in each series' own units, (value - `centre`) / `scale`.
    """

    rows: Floats
    centre: Floats
    scale: Floats
    start: Floats
    """The lags of the first row."""
    means: Floats
    squares: Floats
    """Cross-products about the means."""
    trust: Floats
    """The power, up to 1, to which the series' likelihood is raised."""

    @classmethod
    def of(
        cls, values: Floats, order: int, part: Literal["whole", "first", "second"] = "whole"
    ) -> Self:
        """Reduce each row of `values`, or one half of it, in which NaN is a gap."""
        count, width = len(values), order + 1
        shapes = [(), (), (), (order,), (width,), (width, width)]
        moments = [np.zeros((count, *shape)) for shape in shapes]
        block = max(PRODUCTS_A_CALL // (max(values.shape[1], 1) * width**2), 1)
        for first in range(0, count, block):
            checkpoint()
            some = slice(first, first + block)
            _reduce(
                for_kernel(values[some], np.float64), *_HALVES[part], *(x[some] for x in moments)
            )
        return cls._make([*moments, np.ones(count)])

    @classmethod
    def in_batches(cls, values: Floats, order: int, pool: Pool) -> Self:
        """The same as `of`, with the series shared out."""
        count = min(values.size * (order + 1) ** 2 // PRODUCTS_A_BATCH + 1, max(len(values), 1))
        batches = pool.map(_of_batch, np.array_split(values, count), shared=order)
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    @property
    def order(self) -> int:
        """The number of lags."""
        return int(self.start.shape[1])

    def take(self, which: Flags | slice) -> Self:
        """Only these series."""
        return type(self)(*(part[which] for part in self))

    def residual_squares(self, coefficients: Floats) -> Floats:
        """By row of `coefficients` and by series, about each series' own intercept."""
        v = filters(coefficients)
        return quadratic(v[:, :, None] * v[:, None], self.squares)


def _of_batch(order: int, values: Floats) -> Moments:
    return Moments.of(values, order)


def filters(coefficients: Floats) -> Floats:
    """What multiplies a row of lags and its value to give the residual."""
    return np.concatenate([-coefficients, np.ones((len(coefficients), 1))], axis=1)


def quadratic(forms: Floats, squares: Floats) -> Floats:
    """The inner product of every matrix in one stack with every matrix in another."""
    return flat(forms) @ flat(squares).T


def flat(matrices: Floats) -> Floats:
    """Each matrix as a row."""
    return matrices.reshape(len(matrices), -1)


def regressed(squares: Floats, ridge: float = 0.0) -> tuple[Floats, Floats]:
    """For each matrix, with `ridge` on its lags: their log determinant and the residual squares.

    Both are NaN if the lags are collinear.
    """
    return _eliminate(for_kernel(squares, np.float64), ridge)


def persistence(coefficients: Floats) -> Floats:
    """What is left of each model's slowest movement after a step; under 1 if stationary."""
    count, order = coefficients.shape
    companions = np.tile(np.eye(order, k=1), (count, 1, 1))
    companions[:, -1] = coefficients
    return np.asarray(np.abs(np.linalg.eigvals(companions)).max(axis=1), np.float64)


@kernel
def _reduce(
    values: Floats,
    from_half: int,
    to_half: int,
    rows: Floats,
    centre: Floats,
    scale: Floats,
    start: Floats,
    means: Floats,
    squares: Floats,
) -> None:
    count, length = values.shape
    order = start.shape[1]
    firsts, z = np.empty(length, np.int64), np.empty(length)
    for i in range(count):
        complete, run, low, high = 0, 0, np.inf, -np.inf
        for t in range(length):
            run += 1
            if np.isnan(values[i, t]):
                run = 0
            else:
                low, high = min(low, values[i, t]), max(high, values[i, t])
            if run > order:
                firsts[complete] = t - order
                complete += 1
        begin, end = complete * from_half // 2, complete * to_half // 2
        rows[i] = end - begin
        if end == begin or high == low:
            continue
        centre[i], scale[i] = low / 2 + high / 2, high / 2 - low / 2
        for t in range(length):
            z[t] = (values[i, t] - centre[i]) / scale[i]
        for a in range(order + 1):
            total = 0.0
            for row in range(begin, end):
                total += z[firsts[row] + a]
            means[i, a] = total / (end - begin)
            for b in range(a + 1):
                total, mean_a, mean_b = 0.0, means[i, a], means[i, b]
                for row in range(begin, end):
                    total += (z[firsts[row] + a] - mean_a) * (z[firsts[row] + b] - mean_b)
                squares[i, a, b] = squares[i, b, a] = total
        for a in range(order):
            start[i, a] = z[firsts[begin] + a]


@kernel
def _eliminate(squares: Floats, ridge: float) -> tuple[Floats, Floats]:
    count, width, _ = squares.shape
    log_determinant, residual = np.zeros(count), np.empty(count)
    left = np.empty((width, width))
    for i in range(count):
        for a in range(width):
            for b in range(a + 1):
                left[a, b] = squares[i, a, b]
        for j in range(width - 1):
            pivot = left[j, j] + ridge
            if not pivot > COLLINEAR * squares[i, j, j]:
                pivot = np.nan
            log_determinant[i] += np.log(pivot)
            for a in range(j + 1, width):
                factor = left[a, j] / pivot
                for b in range(j + 1, a + 1):
                    left[a, b] -= factor * left[b, j]
        residual[i] = left[width - 1, width - 1]
    return log_determinant, residual
