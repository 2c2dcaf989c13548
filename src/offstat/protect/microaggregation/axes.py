"""The space in which records are compared, which does not depend on the columns' units."""

from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Flags, Floats

NULL = 1e-10
"""A direction with less than this share of the largest variance is only rounding error."""


class Axes(NamedTuple):
    """The principal axes of the standardised columns, without constant or collinear directions."""

    varies: Flags
    centre: Floats
    scale: Floats
    directions: Floats
    variances: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> Self:
        """Find the axes from the weighted means and covariances."""
        span = np.ptp(values, axis=0)
        varies = span > 0
        centre = _mean(values, weights)
        # Dividing by the span first keeps the squares from overflowing.
        moments = covariance((values - centre)[:, varies] / span[varies], weights)
        sd = np.sqrt(moments.diagonal())
        variances, directions = np.linalg.eigh(moments / np.outer(sd, sd))
        real = variances > NULL * variances.max(initial=0)
        return cls(varies, centre[varies], sd * span[varies], directions[:, real], variances[real])

    def standardise(self, values: Floats) -> Floats:
        """The columns that vary, with mean 0 and variance 1."""
        return (values[:, self.varies] - self.centre) / self.scale

    def rotate(self, values: Floats) -> Floats:
        """Coordinates on the axes, which are as far apart as the standardised rows."""
        return transform(self.standardise(values), self.directions)

    def whiten(self, values: Floats) -> Floats:
        """Uncorrelated coordinates of variance 1, which leave the affinity as it is (Lemma 2)."""
        return self.rotate(values) / np.sqrt(self.variances)


def covariance(points: Floats, weights: Floats) -> Floats:
    """The weighted scatter about the mean, over the total weight."""
    deviations = points - _mean(points, weights)
    deviations *= np.sqrt(weights / weights.sum())[:, None]
    moments: Floats = deviations.T @ deviations
    return moments


def transform(points: Floats, matrix: Floats) -> Floats:
    """The matrix product, with each point's coordinates adjacent in memory."""
    product: Floats = np.ascontiguousarray(points @ matrix)
    return product


def _mean(points: Floats, weights: Floats) -> Floats:
    mean: Floats = weights / weights.sum() @ points
    return mean
