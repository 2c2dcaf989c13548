"""The design variance of sums of scores, from strata and clusters or from replicate weights.

Every estimate is linearised: it moves as the sum of one score a record. A calibrated weight takes
out the part of the scores that its margins explain (Deville and Särndal, 1992).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.deferred import sparse
from offstat.stats.design import Sample

Matrix: TypeAlias = "sparse.csr_array | Floats"


class Scores(NamedTuple):
    """Weighted scores, by record and estimate: `own + common @ loadings`.

    `common` holds the few scores that many estimates share, such as those of a poverty line.
    """

    own: sparse.csr_array
    common: sparse.csr_array | None = None
    loadings: Floats | None = None


class Replicates(NamedTuple):
    """Each replicate's weights over the full weight, less 1, by record; and their scale."""

    changes: Floats
    scale: float

    @classmethod
    def of(cls, replicates: Floats, weights: Floats, scale: float | None) -> Self:
        """Without a `scale`, take the one that gives a record its own variance on average.

        That is the usual scale of the jackknife, half-samples and the bootstrap.
        """
        changes = replicates / weights[:, None] - 1
        return cls(changes, scale or len(changes) / float(np.square(changes).sum()))


@dataclass(frozen=True, eq=False)
class Variance:
    """A design as a quadratic form. `margins` is each record's part in each calibrated total."""

    sample: Sample
    replicates: Replicates | None = None
    margins: sparse.csr_array | None = None

    @property
    def freedom(self) -> int:
        """Degrees of freedom."""
        if self.replicates is None:
            return self.sample.freedom
        return max(min(self.replicates.changes.shape[1] - 1, self.sample.freedom), 1)

    def of(self, scores: Scores) -> Floats:
        """The variance of each estimate."""
        own, common, loadings = scores if self.margins is None else self._residuals(scores)
        variances, sizes = np.zeros(own.shape[1]), np.zeros(own.shape[1])
        for gather, factors in self._parts:
            totals = _gathered(gather, own)
            squares = factors @ (totals * totals)
            variances, sizes = variances + squares, sizes + np.abs(squares)
            if common is not None and loadings is not None:
                shared = _gathered(gather, common)
                scaled = (shared * factors[:, None]).T
                both = 2 * _dense(scaled @ totals) + _dense(scaled @ shared) @ loadings
                variances += (loadings * both).sum(axis=0)
        return np.where(variances > 1e-12 * sizes, variances, 0)  # the rest is rounding error

    def covariance(self, scores: Floats) -> Floats:
        """The covariance matrix of a few estimates, from weighted scores by record and estimate."""
        if self.margins is not None:
            weighted, explain = self._regression
            scores = scores - weighted @ (explain @ (self.margins.T @ scores))
        covariance = np.zeros((scores.shape[1], scores.shape[1]))
        for gather, factors in self._parts:
            totals = scores if gather is None else gather @ scores
            covariance += totals.T * factors @ totals
        return covariance

    def shares(self, cell: Ints, spread: sparse.csr_array) -> tuple[Floats, Floats]:
        """As `Sample.shares`, which is quicker where strata and clusters are all there is."""
        if self.replicates is None and self.margins is None:
            return self.sample.shares(cell, spread)
        weights = self.sample.weights
        shares = np.bincount(cell, weights, spread.shape[0]) @ spread
        own = sparse.csr_array(spread[cell] * weights[:, None])
        return shares, self.of(Scores(own, sparse.csr_array(weights[:, None]), -shares[None]))

    def skewness(self, scores: sparse.csr_array) -> Floats:
        """Of each estimate, from the clusters' totals of scores that add up to 0."""
        _, order, cluster_starts, _ = self.sample
        totals = sparse.csr_array((np.ones(order.size), order, cluster_starts)) @ scores
        squares, cubes = (totals.power(power).sum(axis=0) for power in (2, 3))
        return np.asarray(cubes / np.where(squares > 0, squares, 1) ** 1.5)

    def _residuals(self, scores: Scores) -> Scores:
        own, common, loadings = scores
        weighted, explain = self._regression
        assert self.margins is not None
        sums = _dense(self.margins.T @ own)
        if common is None or loadings is None:
            return Scores(own, weighted, -explain @ sums)
        sums = sums + _dense(self.margins.T @ common) @ loadings
        together = sparse.hstack([common, weighted], format="csr")
        return Scores(own, together, np.vstack([loadings, -explain @ sums]))

    @cached_property
    def _regression(self) -> tuple[sparse.csr_array, Floats]:
        assert self.margins is not None
        weighted = sparse.csr_array(self.margins * self.sample.weights[:, None])
        gram = _dense(self.margins.T @ weighted)
        return weighted, np.linalg.pinv(gram, rtol=1e-11, hermitian=True).astype(np.float64)

    @cached_property
    def _parts(self) -> list[tuple[Matrix | None, Floats]]:
        """Matrices that add up records' scores, each with the factors of the sums' squares."""
        if self.replicates is not None:
            changes, scale = self.replicates
            return [(changes.T, np.full(changes.shape[1], scale))]
        _, order, cluster_starts, stratum_starts = self.sample
        sizes, ones = np.diff(stratum_starts), np.ones(order.size)
        spare = np.maximum(sizes - 1, 1)
        clusters = sparse.csr_array((ones, order, cluster_starts))
        strata = sparse.csr_array((ones, order, cluster_starts[stratum_starts]))
        factors = np.repeat(sizes / spare, sizes)
        centring = (strata, -1.0 * (sizes > 1) / spare)
        if factors.size == order.size:  # each record is its own cluster
            return [(None, factors[np.argsort(order)]), centring]
        return [(clusters, factors), centring]


def _gathered(gather: Matrix | None, scores: sparse.csr_array) -> Matrix:
    return scores if gather is None else gather @ scores


def _dense(matrix: Matrix) -> Floats:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), np.float64)
