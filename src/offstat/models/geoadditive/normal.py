"""The normal posterior of the coefficients given the variances, when the likelihood is quadratic.

The rows are summed once. For each h, a sparse factor takes out the effects and leaves a small
dense system for the rest, so a change in a curve's variance costs only a dense factor.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.linalg import LinAlgError
from scipy import linalg, sparse

from offstat.core.arrays import Floats, Ints
from offstat.models.geoadditive.layout import row_blocks
from offstat.models.geoadditive.model import Model
from offstat.stats.cholesky import SparseCholesky


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A log likelihood of pull'd - d'Wd / 2, where d is the linear predictor less `base`.

    `base` is that of the coefficients `origin`; it keeps large numbers out of the sums. `gram` and
    `cross` are the sums of the dense columns with each other and with the effects, and their last
    column is for `pull`. The effects' precision has the rows and column starts of `pattern`. It
    holds `entries[-1]`, from the data, plus each other row of `entries` over its variance.
    """

    model: Model
    weights: Floats
    pull: Floats
    origin: Floats
    base: Floats
    gram: Floats
    cross: Floats
    pattern: tuple[Ints, Ints]
    entries: Floats

    @classmethod
    def of(cls, model: Model, linear: Floats, weights: Floats, slope: Floats) -> Self:
        """The quadratic with this slope and curvature at a linear predictor."""
        flat, dense, origin = len(model.basis.flat), model.dense, np.zeros(model.size)
        origin[:flat] = model.gathered(model.outcome.weights * linear)[:flat]
        base = model.linear(origin)
        pull = slope + weights * (linear - base)
        gram, cross = np.zeros((dense + 1, dense + 1)), np.zeros((model.size - dense, dense + 1))
        for block in row_blocks(*model.rows.shape):
            columns, roots = model.rows[block] @ model.basis.matrix, np.sqrt(weights[block, None])
            columns *= roots
            gram[:dense, :dense] += columns.T @ columns
            columns *= roots
            cross[:, :dense] += model.members[block].T @ columns
        gram[dense, :dense], cross[:, dense] = np.split(model.gathered(pull), [dense])
        gram[:, dense] = gram[dense]
        gram[dense, dense] = pull @ (linear - base) if model.is_gaussian else 0
        sums = linalg.block_diag(np.zeros((0, 0)), *(effect.sums for effect in model.effects))
        cross = np.hstack([cross, sums])
        return cls(model, weights, pull, origin, base, gram, cross, *_precision(model, weights))

    def remainder(self, coefficients: Floats) -> tuple[float, Floats]:
        """The true log likelihood of counts less this one, and its derivative in each row."""
        linear = self.model.linear(coefficients)
        height, slope = self.model.outcome.slope(linear)
        shift = linear - self.base
        own = self.pull - self.weights * shift
        return height - float((self.pull + own) @ shift) / 2, slope - own


class Reduced(NamedTuple):
    """What is left when the effects are integrated out, at their variances.

    `white` is the whitened `cross`. The effects meet their constraints if their whitened values
    are orthogonal to `sums`, whose columns are orthonormal.
    """

    factor: SparseCholesky | None
    white: Floats
    sums: Floats
    gram: Floats
    log_determinant: float

    def constrained(self, white: Floats) -> Floats:
        """The projection onto the constraints."""
        return white - self.sums @ (self.sums.T @ white)


class Conditional(NamedTuple):
    """The coefficients' normal posterior at `h`, and the log posterior of that h."""

    quadratic: Quadratic
    h: Floats
    reduced: Reduced
    root: Floats
    centre: Floats
    squares: float
    height: float

    @classmethod
    def at(cls, quadratic: Quadratic, h: Floats, last: "Conditional | None" = None) -> Self:
        """Factor the precision, reusing what can be of `last`. It may raise `LinAlgError`."""
        model = quadratic.model
        count, dense = len(model.effects), model.dense
        if last is not None and last.h[:count].tolist() == h[:count].tolist():
            reduced = last.reduced
        else:
            reduced = _reduce(quadratic, h[:count], last and last.reduced.factor)
        precision = reduced.gram[:dense, :dense].copy()
        precision.ravel()[:: dense + 1] += model.precisions(h)
        root = _root(precision)
        centre = _divide(root, reduced.gram[dense, :dense])
        squares = float(reduced.gram[dense, dense] - centre @ centre)
        if model.is_gaussian and not squares > 0:
            raise LinAlgError("Rounding has left no residual.")
        log_determinant = reduced.log_determinant + 2 * np.log(root.diagonal()).sum()
        height = float(model.height(h, log_determinant, squares))
        return cls(quadratic, h, reduced, root, centre, squares, height)

    def moved(self, h: Floats) -> Self | None:
        """The same at other variances, or None where rounding leaves no factor."""
        if not np.abs(h).max() < 50:
            return None
        try:
            return self.at(self.quadratic, h, self)
        except LinAlgError:
            return None

    def coefficients(self, white: Floats) -> Floats:
        """A draw, if `white` is normal with the sd sigma. Zeros give the mean."""
        dense = self.centre.size
        white = np.concatenate(
            [white[:dense] + self.centre, white[dense:] + self.reduced.white[:, -1]]
        )
        return self.quadratic.origin + self.deviations(white)

    def deviations(self, white: Floats) -> Floats:
        """The linear part of `coefficients`, for a vector or for each column of a matrix."""
        reduced, dense = self.reduced, self.centre.size
        first = _divide(self.root, white[:dense], transposed=True)
        if reduced.factor is None:
            return first
        rest = reduced.constrained(white[dense:] - reduced.white[:, :-1] @ first)
        return np.concatenate([first, reduced.factor.colour(rest)])

    def whitened(self, gradient: Floats) -> Floats:
        """The transpose of `deviations`: it gives a gradient in the white coordinates."""
        reduced, dense = self.reduced, self.centre.size
        if reduced.factor is None:
            return _divide(self.root, gradient)
        rest = reduced.constrained(reduced.factor.whiten(gradient[dense:]))
        first = _divide(self.root, gradient[:dense] - rest @ reduced.white[:, :-1])
        return np.concatenate([first, rest])

    def along(self, curve: int, grid: Floats) -> Floats:
        """The log posterior as one curve's h runs over a grid, from one eigendecomposition."""
        model = self.quadratic.model
        own = np.zeros(model.dense + 1, np.bool_)
        own[list(model.basis.wiggles.values())[curve]] = own[-1] = True
        gram = self.reduced.gram + np.diag(np.append(model.precisions(self.h), 0) * ~own)
        root = _root(gram[~own][:, ~own])
        shared = _divide(root, gram[~own][:, own])
        left = gram[own][:, own] - shared.T @ shared
        information, axes = np.linalg.eigh(left[:-1, :-1])
        is_seen = information > 1e-13 * information.max()  # else no row tells of that direction
        precisions = information * is_seen + np.exp(-2 * grid)[:, None]
        squares = left[-1, -1] - (1 / precisions) @ np.square(left[-1, :-1] @ axes * is_seen)
        h = np.tile(self.h, (grid.size, 1))
        h[:, len(model.effects) + curve] = grid
        with np.errstate(invalid="ignore", divide="ignore"):
            heights = model.height(h, np.log(precisions).sum(axis=1), squares)
        return np.where(np.isfinite(heights), heights, -np.inf)


def _reduce(quadratic: Quadratic, h: Floats, factor: SparseCholesky | None) -> Reduced:
    width = len(quadratic.gram)
    if not h.size:
        return Reduced(None, quadratic.cross, np.zeros(0), quadratic.gram, 0.0)
    entries = np.exp(-2 * h) @ quadratic.entries[:-1] + quadratic.entries[-1]
    if factor is None:
        factor = SparseCholesky(sparse.csc_matrix((entries, *quadratic.pattern)))
    else:
        factor = factor.with_entries(entries)
    white = factor.whiten(quadratic.cross)
    products, sums = white.T @ white, np.ascontiguousarray(white[:, width:])
    gram, log_determinant = quadratic.gram - products[:width, :width], factor.log_determinant
    if sums.size:
        root = _root(products[width:, width:].copy())
        inverse = linalg.lapack.dtrtri(root, lower=1)[0]
        shared, sums = inverse @ products[width:, :width], sums @ inverse.T
        gram += shared.T @ shared
        log_determinant += 2 * np.log(root.diagonal()).sum()
    return Reduced(factor, white[:, :width], sums, gram, log_determinant)


def _precision(model: Model, weights: Floats) -> tuple[tuple[Ints, Ints], Floats]:
    """The upper triangle of the effects' precision, and its entries from each source."""
    size = model.size - model.dense
    sources = [(x.precision, model.places[x.name].start - model.dense) for x in model.effects]
    sources.append((model.members.T @ sparse.diags_array(weights) @ model.members, 0))
    keys, values = [], []
    for matrix, start in sources:
        part = matrix.tocoo()
        upper = part.row <= part.col
        keys.append((part.col[upper].astype(np.int64) + start) * size + part.row[upper] + start)
        values.append(part.data[upper])
    stored = np.unique(np.concatenate(keys))
    entries = np.zeros((len(sources), stored.size))
    for row, key, value in zip(entries, keys, values, strict=True):
        row[np.searchsorted(stored, key)] = value
    starts = np.searchsorted(stored, np.arange(size + 1) * size)
    return (stored % max(size, 1), starts), entries


def _root(matrix: Floats) -> Floats:
    """The lower Cholesky factor, over the matrix. NumPy's and SciPy's cost more than small ones."""
    root, fault = linalg.lapack.dpotrf(matrix.T, lower=1, overwrite_a=1)
    if fault:
        raise LinAlgError("The matrix is not positive definite.")
    return np.asarray(root)


def _divide(root: Floats, right: Floats, *, transposed: bool = False) -> Floats:
    solution: Floats = linalg.lapack.dtrtrs(root, right, lower=1, trans=transposed)[0]
    return solution
