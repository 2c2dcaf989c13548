"""The Cholesky factor of a sparse precision matrix, by qdldl."""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np
import qdldl
from numpy.linalg import LinAlgError
from numpy.random import Generator
from scipy import sparse

from offstat.core.arrays import Floats, Ints, for_kernel
from offstat.core.kernel import kernel

LEAST_PIVOT = 1e-12
"""A pivot below this share of its diagonal entry is the rounding error of a zero."""


class SparseCholesky:
    """A factor R with Q = R R', of a symmetric Q of which only the upper triangle is read.

    A matrix that is not positive definite raises `LinAlgError`, and the factor stays as it was.
    Right-hand sides are vectors, or matrices with one in each column. A factor cannot be pickled,
    and `update` changes it: give each chain its own.
    """

    def __init__(self, matrix: sparse.sparray) -> None:
        self._solver: qdldl.Solver | None = None
        self._pattern = (b"", b"")
        self.update(matrix)

    def update(self, matrix: sparse.sparray) -> None:
        """Factor another matrix: several times faster if it stores the same entries as the last."""
        upper = _upper_triangle(matrix)
        diagonal = upper.diagonal()
        if not (np.isfinite(upper.data).all() and (diagonal > 0).all()):
            raise LinAlgError("The matrix is not positive definite.")
        pattern = (upper.indptr.tobytes(), upper.indices.tobytes())
        if self._solver is not None and pattern == self._pattern:
            self._solver.update(upper, upper=True)
        else:
            try:
                self._solver, self._pattern = qdldl.Solver(upper, upper=True), pattern
            except RuntimeError:
                raise LinAlgError("The matrix is not positive definite.") from None
        below, pivots, order = self._solver.factors()
        # qdldl factors an indefinite matrix, and updates to a singular one, without complaint.
        if not (pivots > LEAST_PIVOT * diagonal[order]).all():
            raise LinAlgError("The matrix is not positive definite.")
        self._below = (
            for_kernel(below.indptr, np.int64),
            for_kernel(below.indices, np.int64),
            for_kernel(below.data, np.float64),
        )
        self._roots: Floats = np.sqrt(pivots)
        self._order = np.array(order, np.int64)
        self._upper = upper
        self._sources: tuple[Ints, Ints, Ints] | None = None

    def with_entries(self, entries: Floats) -> Self:
        """The factor of another matrix of this pattern, for a sampler's inner loop.

        `entries` are those of the upper triangle, column by column. This factor is left as it is.
        """
        if self._sources is None:
            self._sources = _permuted(self._upper, self._order)
        if entries.shape != self._upper.data.shape:
            raise ValueError(f"The upper triangle has {self._upper.nnz} entries.")
        other, (starts, rows, below) = copy.copy(self), self._below
        other._below, other._roots = (
            (starts, rows, np.empty_like(below)),
            np.empty_like(self._roots),
        )
        if not _refactor(*self._sources, entries, *other._below, other._roots):
            raise LinAlgError("The matrix is not positive definite.")
        return other

    @property
    def log_determinant(self) -> float:
        """log |Q|."""
        return 2 * float(np.log(self._roots).sum())

    def whiten(self, right: Floats) -> Floats:
        """inv(R) b, whose squared length is b' inv(Q) b."""
        solver = _whiten_vector if right.ndim == 1 else _whiten_columns
        return self._solved(solver, right)

    def colour(self, white: Floats) -> Floats:
        """inv(R') z, which has covariance inv(Q) if z is standard normal."""
        return self._solved(_colour_vector if white.ndim == 1 else _colour_columns, white)

    def solve(self, right: Floats) -> Floats:
        """inv(Q) b."""
        return self.colour(self.whiten(right))

    def draw(self, right: Floats, rng: Generator) -> Floats:
        """A draw from the normal law with mean inv(Q) b and precision Q."""
        return self.colour(self.whiten(right) + rng.standard_normal(right.shape))

    def inverse_diagonal(self) -> Floats:
        """The diagonal of inv(Q), at about the cost of the factor itself."""
        diagonal = np.empty(self._roots.size)
        diagonal[self._order] = _selected_inverse(*self._below, self._roots**2)
        return diagonal

    def _solved(self, solver: Callable[..., None], right: Floats) -> Floats:
        if len(right) != self._roots.size:
            raise ValueError(f"The matrix has {self._roots.size} rows, not {len(right)}.")
        found = np.empty(right.shape)
        solver(*self._below, self._roots, self._order, for_kernel(right, np.float64), found)
        return found


def _upper_triangle(matrix: sparse.sparray) -> sparse.csc_matrix:
    # sparse.triu goes through another format, which costs more than a small factorisation.
    whole = sparse.csc_matrix(matrix, dtype=np.float64, copy=True)
    whole.sum_duplicates()
    kept = whole.indices <= np.repeat(np.arange(whole.shape[1]), np.diff(whole.indptr))
    starts = np.concatenate([[0], np.cumsum(kept)])[whole.indptr]
    return sparse.csc_matrix((whole.data[kept], whole.indices[kept], starts), whole.shape)


def _permuted(upper: sparse.csc_matrix, order: Ints) -> tuple[Ints, Ints, Ints]:
    """The lower triangle in the factor's order: columns' starts, rows, and places in `upper`."""
    place = np.argsort(order)
    ends = place[upper.indices], np.repeat(place, np.diff(upper.indptr))
    sources = np.argsort(np.minimum(*ends), kind="stable")
    starts = np.searchsorted(np.minimum(*ends)[sources], np.arange(order.size + 1))
    return starts, np.maximum(*ends)[sources], sources


@kernel
def _refactor(
    own_starts: Ints,
    own_rows: Ints,
    sources: Ints,
    entries: Floats,
    starts: Ints,
    rows: Ints,
    below: Floats,
    roots: Floats,
) -> bool:
    """Fill `below` and `roots` column by column. False if the matrix is not positive definite."""
    work, cursor = np.zeros(roots.size), np.empty(roots.size, np.int64)
    # Each finished column waits in a linked list, that of the next row in which it has an entry.
    first, following = np.full(roots.size, -1, np.int64), np.empty(roots.size, np.int64)
    for j in range(roots.size):
        for entry in range(own_starts[j], own_starts[j + 1]):
            work[own_rows[entry]] = entries[sources[entry]]
        diagonal, k = work[j], first[j]
        while k >= 0:
            at, later = cursor[k], following[k]
            factor = below[at] * roots[k] * roots[k]
            # Unsigned indices spare the test for a negative one, which doubles the speed.
            for place in range(np.uint64(at), np.uint64(starts[k + 1])):
                work[np.uint64(rows[place])] -= factor * below[place]
            if at + 1 < starts[k + 1]:
                cursor[k], following[k] = at + 1, first[rows[at + 1]]
                first[rows[at + 1]] = k
            k = later
        pivot, work[j] = work[j], 0.0
        if not pivot > LEAST_PIVOT * abs(diagonal):
            return False
        roots[j] = np.sqrt(pivot)
        for entry in range(starts[j], starts[j + 1]):
            below[entry], work[rows[entry]] = work[rows[entry]] / pivot, 0.0
        if starts[j] < starts[j + 1]:
            cursor[j], following[j] = starts[j], first[rows[starts[j]]]
            first[rows[starts[j]]] = j
    return True


# A vector has kernels of its own: loops over one column would take four times as long.


@kernel
def _whiten_vector(
    starts: Ints, rows: Ints, below: Floats, roots: Floats, order: Ints, given: Floats, out: Floats
) -> None:
    for j in range(roots.size):
        out[j] = given[order[j]]
    for j in range(roots.size):
        own = out[j]
        for entry in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            out[np.uint64(rows[entry])] -= below[entry] * own
        out[j] = own / roots[j]


@kernel
def _colour_vector(
    starts: Ints, rows: Ints, below: Floats, roots: Floats, order: Ints, given: Floats, out: Floats
) -> None:
    work = np.empty(roots.size)
    for j in range(roots.size - 1, -1, -1):
        own = given[j] / roots[j]
        for entry in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            own -= below[entry] * work[np.uint64(rows[entry])]
        out[order[j]] = work[j] = own


@kernel
def _whiten_columns(
    starts: Ints, rows: Ints, below: Floats, roots: Floats, order: Ints, given: Floats, out: Floats
) -> None:
    own = np.empty(out.shape[1])
    for j in range(roots.size):
        for k in range(own.size):
            out[j, k] = given[order[j], k]
    for j in range(roots.size):
        scale = 1 / roots[j]
        for k in range(own.size):
            own[k] = out[j, k]
            out[j, k] *= scale
        for entry in range(starts[j], starts[j + 1]):
            i, factor = np.uint64(rows[entry]), below[entry]
            for k in range(own.size):
                out[i, k] -= factor * own[k]


@kernel
def _colour_columns(
    starts: Ints, rows: Ints, below: Floats, roots: Floats, order: Ints, given: Floats, out: Floats
) -> None:
    own = np.empty(out.shape[1])
    for j in range(roots.size - 1, -1, -1):
        for k in range(own.size):
            own[k] = given[j, k] / roots[j]
        for entry in range(starts[j], starts[j + 1]):
            i, factor = order[rows[entry]], below[entry]
            for k in range(own.size):
                own[k] -= factor * out[i, k]
        for k in range(own.size):
            out[order[j], k] = own[k]


@kernel
def _selected_inverse(starts: Ints, rows: Ints, below: Floats, pivots: Floats) -> Floats:
    """Takahashi's recursion, which needs the inverse only where the factor has entries."""
    inverse, diagonal = np.zeros(below.size), np.empty(pivots.size)
    place = np.full(pivots.size, -1, np.int64)
    for j in range(pivots.size - 1, -1, -1):
        for entry in range(starts[j], starts[j + 1]):
            place[rows[entry]] = entry
        for entry in range(starts[j], starts[j + 1]):
            i = rows[entry]
            inverse[entry] -= below[entry] * diagonal[i]
            for other in range(starts[i], starts[i + 1]):
                twin = place[rows[other]]
                if twin >= 0:
                    inverse[entry] -= below[twin] * inverse[other]
                    inverse[twin] -= below[entry] * inverse[other]
        diagonal[j] = 1 / pivots[j]
        for entry in range(starts[j], starts[j + 1]):
            diagonal[j] -= below[entry] * inverse[entry]
            place[rows[entry]] = -1
    return diagonal
