"""What the search minimises, and the space in which a smaller SSE serves that end."""

from dataclasses import dataclass

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.protect.microaggregation.axes import NULL, covariance, transform
from offstat.protect.microaggregation.geometry import group_means
from offstat.protect.microaggregation.measures import log_affinity

RELAXATION = 0.3
"""How far the metric turns towards the gradient in a round; all the way would oscillate."""


@dataclass
class SumOfSquares:
    """The weighted sum of squares within groups."""

    points: Floats
    weights: Floats

    def cost(self, labels: Ints) -> float:
        """The quantity to minimise."""
        errors = group_means(self.points, self.weights, labels).take(labels, axis=0)
        errors -= self.points
        return float(np.einsum("i,ij,ij->", self.weights, errors, errors))

    def space(self, labels: Ints) -> Floats:
        """The points as the next round should see them."""
        return self.points


@dataclass
class Hellinger:
    """Minus the log of the affinity (Kokolakis and Nanopoulos 2001, eq. 14), on whitened points.

    The whitened SSE sees only the sum of the eigenvalues, and the affinity wants them equal too
    (Lemma 1). So each round stretches the directions that the groups keep worst.
    """

    points: Floats
    weights: Floats

    def __post_init__(self) -> None:
        self.metric = np.eye(self.points.shape[1])

    def cost(self, labels: Ints) -> float:
        """The quantity to minimise."""
        kept, _ = self._spectrum(labels)
        return -log_affinity(kept)

    def space(self, labels: Ints) -> Floats:
        """The points as the next round should see them."""
        kept, directions = self._spectrum(labels)
        kept = kept.clip(0.05, 0.999)  # no direction may swamp the others, or count for nothing
        slopes = (1 - kept) / (kept * (1 + kept))
        gradient = directions * (slopes / slopes.mean()) @ directions.T
        self.metric += RELAXATION * (gradient - self.metric)
        return transform(self.points, np.linalg.cholesky(self.metric).astype(np.float64))

    def _spectrum(self, labels: Ints) -> tuple[Floats, Floats]:
        means = group_means(self.points, self.weights, labels)
        mass = np.bincount(labels, self.weights).astype(np.float64, copy=False)
        kept, directions = np.linalg.eigh(covariance(means, mass))
        return kept.clip(min=NULL), directions
