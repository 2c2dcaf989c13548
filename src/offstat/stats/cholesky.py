"""The Cholesky factor of a sparse precision matrix, by qdldl."""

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

    @property
    def log_determinant(self) -> float:
        """log |Q|."""
        return 2 * float(np.log(self._roots).sum())

    def whiten(self, right: Floats) -> Floats:
        """inv(R) b, whose squared length is b' inv(Q) b."""
        columns = for_kernel(self._as_columns(right)[self._order], np.float64)
        _solve_forwards(*self._below, columns)
        return (columns / self._roots[:, None]).reshape(right.shape)

    def colour(self, white: Floats) -> Floats:
        """inv(R') z, which has covariance inv(Q) if z is standard normal."""
        columns = for_kernel(self._as_columns(white) / self._roots[:, None], np.float64)
        _solve_backwards(*self._below, columns)
        coloured = np.empty_like(columns)
        coloured[self._order] = columns
        return coloured.reshape(white.shape)

    def solve(self, right: Floats) -> Floats:
        """inv(Q) b."""
        return self.colour(self.whiten(right))

    def draw(self, right: Floats, rng: Generator) -> Floats:
        """A draw from the normal law with mean inv(Q) b and precision Q."""
        return self.colour(self.whiten(right) + rng.standard_normal(right.shape))

    def _as_columns(self, right: Floats) -> Floats:
        if len(right) != self._roots.size:
            raise ValueError(f"The matrix has {self._roots.size} rows, not {len(right)}.")
        return right[:, None] if right.ndim == 1 else right


def _upper_triangle(matrix: sparse.sparray) -> sparse.csc_matrix:
    # sparse.triu goes through another format, which costs more than a small factorisation.
    whole = sparse.csc_matrix(matrix, dtype=np.float64, copy=True)
    whole.sum_duplicates()
    kept = whole.indices <= np.repeat(np.arange(whole.shape[1]), np.diff(whole.indptr))
    starts = np.concatenate([[0], np.cumsum(kept)])[whole.indptr]
    return sparse.csc_matrix((whole.data[kept], whole.indices[kept], starts), whole.shape)


@kernel
def _solve_forwards(starts: Ints, rows: Ints, below: Floats, columns: Floats) -> None:
    for j in range(len(columns)):
        for entry in range(starts[j], starts[j + 1]):
            i, factor = rows[entry], below[entry]
            for k in range(columns.shape[1]):
                columns[i, k] -= factor * columns[j, k]


@kernel
def _solve_backwards(starts: Ints, rows: Ints, below: Floats, columns: Floats) -> None:
    for j in range(len(columns) - 1, -1, -1):
        for entry in range(starts[j], starts[j + 1]):
            i, factor = rows[entry], below[entry]
            for k in range(columns.shape[1]):
                columns[j, k] -= factor * columns[i, k]
