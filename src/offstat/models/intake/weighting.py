"""The sample design, as the people of one group see it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.stats.variance import Variance


@dataclass(frozen=True, eq=False)
class Weighting:
    """The whole survey's `variance`, and the `places` in it of the group's people.

    `effect` stands in for the clusters that a release does not publish.
    """

    variance: Variance
    places: Ints
    is_complex: bool
    effect: float = 1.0

    @property
    def weights(self) -> Floats:
        """The people's weights, with mean 1."""
        weights = self.variance.sample.weights[self.places]
        return weights / weights.mean() if self.is_complex else np.ones(weights.size)

    @property
    def clusters(self) -> int:
        """How many clusters these people reach; 1 too if every replicate treats them alike."""
        replicates = self.variance.replicates
        if replicates is not None and np.ptp(replicates.changes[self.places], axis=0).max() < 1e-3:
            return 1
        return int(self.variance.sample.clusters_in(self.places, 0 * self.places, 1)[0])

    def of(self, members: Ints) -> Self:
        """The design for some of these people."""
        return replace(self, places=self.places[members])

    def covariance(self, values: Floats) -> Floats:
        """The covariance of the weighted totals of columns, each measured from its mean."""
        weights = self.weights
        scores = np.zeros((self.variance.sample.weights.size, values.shape[1]))
        scores[self.places] = weights[:, None] * (values - weights @ values / weights.size)
        return self.effect * self.variance.covariance(scores)

    def freedom(self, counted: Flags | bool = True) -> float:
        """Satterthwaite's degrees of freedom, for an estimate that rests on the people `counted`.

        A few heavy weights leave a design variance far less sure than its clusters' number says.
        """
        sample = self.variance.sample
        parts = np.zeros(sample.weights.size)
        parts[self.places] = self.weights**2 * counted
        totals = np.add.reduceat(parts[sample.order], sample.cluster_starts[:-1])
        most = min(self.variance.freedom, self.clusters - 1)
        return max(min(totals.sum() ** 2 / (totals @ totals), most), 1.0)


def root_of(covariance: Floats) -> Floats:
    """R with R R' = covariance, which has less than full rank if there are few clusters."""
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray(axes * np.sqrt(np.maximum(variances, 0)) @ axes.T)


def effective_number(weights: Floats) -> float:
    """Kish's effective number of people."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.size else 0.0


def errors(root: Floats, count: int, rng: Generator) -> Floats:
    """Normal draws about 0, one a row."""
    return rng.standard_normal((count, len(root))) @ root.T
