"""A proposal for a posterior that bends or has several modes, where one law leaves chains stuck.

Laws start at the mode and on the ridges, and share out the importance draws, as in fitting a
mixture by EM. While the weights stay uneven, each round adds a law at the heaviest draw (Raftery
and Bao, 2010).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint
from offstat.stats.metropolis import GOOD_SHARE, LogDensity, find_mode, log_ratios
from offstat.stats.proposals import Proposal, StudentLaw

MOST_ROUNDS, EM_STEPS, PLACES = 8, 3, 16
DF, RIDGE_VARIANCE = 10, 0.3
POWERS = (0.5, 1)
"""A root suits a skewed parameter, but bends the plane of weights whose sum alone is known."""
NEGLIGIBLE = 8.0
"""A site whose log mass is this far below the best one's gets no law."""


class Site(NamedTuple):
    """A high point of the posterior, and the spread around it."""

    point: Floats
    covariance: Floats


def on_ridge(log_density: LogDensity, start: Floats, pinned: int) -> Site:
    """The highest point with one coordinate as at `start`. The ridge is taken to run along it."""
    free = np.delete(np.arange(start.size), pinned)
    mode, inner = find_mode(
        lambda x: log_density(np.insert(x, pinned, start[pinned], axis=1)), start[free]
    )
    covariance = np.eye(start.size) * RIDGE_VARIANCE
    covariance[np.ix_(free, free)] = inner
    return Site(np.insert(mode, pinned, start[pinned]), covariance)


def fit_along_ridges(
    log_density: LogDensity, sites: Sequence[Site], rng: Generator, draws: int
) -> Proposal:
    """A proposal for the logs of positive parameters, from `draws` importance draws a round."""
    masses = np.array([log_density(x[None])[0] + np.linalg.slogdet(c)[1] / 2 for x, c in sites])
    kept = np.flatnonzero(masses > masses.max() - NEGLIGIBLE).tolist()
    laws = [
        StudentLaw.around(sites[i].point, 1.5 * sites[i].covariance, power=power, df=DF)
        for i in kept
        for power in POWERS
    ]
    shares = special.softmax(np.repeat(masses[kept], len(POWERS)) / 2)
    points, weights = np.empty((0, sites[0].point.size)), np.empty(0)
    for done in range(MOST_ROUNDS):
        checkpoint()
        proposal = _mixture(laws, shares)
        drawn = proposal.draw(draws, rng)
        own = special.softmax(log_ratios(log_density, proposal, drawn))
        worth = 1 / (own @ own)
        points, weights = np.vstack([points, drawn]), np.append(weights, worth * own)
        is_good = worth >= GOOD_SHARE * draws
        if done and not is_good:
            laws, shares = [*laws, _moved_to(drawn[own.argmax()], laws)], np.append(shares, 0.1)
        for _ in range(EM_STEPS):
            heights = np.array([law.log_density(points) for law in laws]) + np.log(shares)[:, None]
            claims = weights * (special.softmax(heights, axis=0) + 1e-12)
            laws = [law.matched(points, claim) for law, claim in zip(laws, claims, strict=True)]
            shares = claims.sum(axis=1) / claims.sum()
        if is_good:
            break
    return _mixture(laws, shares)


def _mixture(laws: Sequence[StudentLaw], shares: Floats) -> Proposal:
    """With the shares rounded up, so that no law is lost."""
    copies = np.ceil(PLACES * shares).astype(int)
    return Proposal([law for law, times in zip(laws, copies, strict=True) for _ in range(times)])


def _moved_to(point: Floats, laws: Sequence[StudentLaw]) -> StudentLaw:
    """The law that comes nearest to covering a point, centred on it."""
    law = max(laws, key=lambda law: law.log_density(point[None])[0])
    return replace(law, centre=np.exp(law.power * point))
