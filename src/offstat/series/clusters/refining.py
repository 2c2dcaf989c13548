"""Newton's method for the chosen mixture, and the errors of its coefficients."""

from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint
from offstat.series.clusters.fit import Mixture, weighed
from offstat.series.clusters.likelihoods import start_surprise, stationary
from offstat.series.clusters.moments import Moments, persistence

MOST_STEPS = 50
MOST_PERSISTENCE = 0.998
VALUES_A_BLOCK = 15_000
NUDGE = 1e-7


class Curvature(NamedTuple):
    """The log posterior about a mixture, in each cluster's coefficients and the log of its size.

    Its information is Louis's (1982): that with the members known, less the variance of the scores.
    Along each of `axes` the first is 1, and `kept` is left of it.
    """

    mixture: Mixture
    probabilities: Floats
    height: float
    is_full: bool
    axes: Floats
    kept: Floats
    slopes: Floats

    @classmethod
    def at(cls, moments: Moments, mixture: Mixture, precisions: Floats) -> Self:
        """`precisions` are the coefficients' if the members were known."""
        (count, order), width = mixture.parameters.shape, moments.order + 1
        nudged = (mixture.parameters[:, None] + NUDGE * np.eye(width, order)).reshape(-1, order)
        scores = np.empty((count * width, len(moments.rows)))
        block = max(VALUES_A_BLOCK // len(nudged), 256)
        for first in range(0, len(moments.rows), block):
            checkpoint()
            some = slice(first, first + block)
            scores[:, some] = mixture.likelihood(moments.take(some), nudged)
        scores = scores.reshape(count, width, -1)
        probabilities, height, is_full = weighed(scores[:, order], mixture.shares)
        scores[:, :order] -= scores[:, order:]
        scores[:, :order] /= NUDGE
        scores[:, order] = 1
        known, sizes = np.zeros((count, width, width)), mixture.shares * len(moments.rows)
        known[:, :order, :order], known[:, order, order] = precisions, sizes
        whiten = np.einsum("kab,kl->kalb", np.linalg.inv(np.linalg.cholesky(known)), np.eye(count))
        whiten = whiten.reshape(count * width, -1)
        weighted = scores * probabilities[:, None]
        side_by_side = weighted.reshape(count * width, -1)
        variance = -(side_by_side @ side_by_side.T)
        own = weighted @ scores.transpose(0, 2, 1)
        variance.reshape(count, width, count, width)[range(count), :, range(count)] += own
        lost, turn = np.linalg.eigh(whiten @ variance @ whiten.T)
        axes = (whiten.T @ turn).reshape(count, width, -1)
        slopes = own[:, order] - np.column_stack([mixture.parameters, sizes])
        height -= float(np.square(mixture.parameters).sum()) / 2
        return cls(
            mixture, probabilities, height, is_full, axes, 1 - lost, np.tensordot(slopes, axes)
        )

    def errors(self, magnified: Floats) -> Floats:
        """Those of `magnified` times each cluster's coefficients. Similar clusters' are wide."""
        return np.sqrt(np.square(magnified @ self.axes[:, :-1]) @ (1 / np.maximum(self.kept, 0.02)))

    def stepped(self, least_kept: float) -> tuple[Mixture, float]:
        """The next mixture and the gain expected. With `least_kept` of 1, the step is EM's."""
        lengths = self.slopes / np.maximum(self.kept, least_kept)
        move = self.axes @ lengths
        likelihood, coefficients, shares = self.mixture
        shares = shares * np.exp(np.clip(move[:, -1], -1, 1))
        moved = Mixture(likelihood, coefficients + move[:, :-1], shares / shares.sum())
        return moved, float(lengths @ self.slopes) / 2


def as_stationary(moments: Moments, mixture: Mixture, precisions: Floats) -> Curvature | None:
    """Refit with the stationary likelihood, unless a cluster or its series' starts belie it."""

    def at(mixture: Mixture) -> Curvature | None:
        if persistence(mixture.parameters).max() > MOST_PERSISTENCE:
            return None
        found = Curvature.at(moments, mixture, precisions)
        return found if found.is_full else None

    here, least_kept = at(mixture._replace(likelihood=stationary)), 0.3
    for _ in range(MOST_STEPS):
        if here is None:
            return None
        moved, expected = here.stepped(least_kept)
        if expected < 0.05:
            break
        there = at(moved)
        if there is not None and there.height > here.height:
            here = there
        elif least_kept < 1:
            least_kept = 1
        elif there is None:
            return None
        else:
            break
    assert here is not None
    sizes = here.probabilities.sum(axis=1)
    surprise = (here.probabilities * start_surprise(moments, here.mixture.parameters)).sum(axis=1)
    allowed = 0.1 + 4 * np.sqrt(2 / moments.order / sizes)
    return here if (np.abs(surprise / sizes - 1) < allowed).all() else None
