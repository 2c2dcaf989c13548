"""Independence Metropolis, for a posterior in which all but a few parameters are summed out.

The proposal starts from the mode and its curvature, and is refitted to importance draws. Since
proposals do not depend on the chain, a block of them is evaluated in one call.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from offstat.core.arrays import Floats, Ints
from offstat.core.errors import ConvergenceError
from offstat.core.parallel import checkpoint
from offstat.stats.proposals import Proposal, StudentLaw

LogDensity: TypeAlias = Callable[[Floats], Floats]
"""The log posterior, up to a constant, of each row of a matrix; -inf or NaN where there is none."""

MOST_NEWTON_STEPS, LONGEST_STEP = 100, 2.0
WIDEST = 10.0
"""The standard deviation given to a direction in which the posterior is flat."""
GOOD_SHARE = 0.6
"""Refitting ends once importance draws are worth this share of their number."""


def find_mode(log_density: LogDensity, start: Floats) -> tuple[Floats, Floats]:
    """The mode, and the inverse of minus the Hessian there, by Newton's method on differences.

    Coordinates should be free of units, so that a step of 1 is large but not absurd.
    """
    point, spacing = np.array(start, np.float64), np.full(len(start), 1e-3)
    for _ in range(MOST_NEWTON_STEPS):
        checkpoint()
        height, slope, hessian = _derivatives(log_density, point, spacing)
        curvatures, axes = np.linalg.eigh(-hessian)
        covariance = axes / np.maximum(np.abs(curvatures), WIDEST**-2) @ axes.T
        step = covariance @ slope
        if slope @ step < 1e-4:
            break
        spacing = np.minimum(0.1 / np.sqrt(np.diag(np.linalg.inv(covariance))), 1e-2)
        step *= LONGEST_STEP / max(np.abs(step).max(), LONGEST_STEP)
        trials = (point + step / 2**halvings for halvings in range(20))
        higher = next((trial for trial in trials if log_density(trial[None])[0] > height), None)
        if higher is None:
            break
        point = higher
    return point, covariance


def fit_proposal(
    log_density: LogDensity,
    start: Floats,
    rng: Generator,
    *,
    powers: Sequence[ArrayLike] = (0,),
    df: float = 5,
    draws: int = 200,
    rounds: int = 3,
) -> tuple[Proposal, Floats]:
    """A proposal with one law for each of `powers`, and the mode, where chains can start.

    It is refitted up to `rounds` times, to `draws` importance draws each time. A power is one
    number, or one for each coordinate.
    """
    mode, covariance = find_mode(log_density, start)
    proposal = Proposal([StudentLaw.around(mode, 1.5 * covariance, power=p, df=df) for p in powers])
    for _ in range(rounds):
        checkpoint()
        points = proposal.draw(draws, rng)
        ratios = log_ratios(log_density, proposal, points)
        weights = np.exp(ratios - ratios.max())
        proposal = proposal.matched(points, weights)
        if weights.sum() ** 2 >= GOOD_SHARE * draws * (weights @ weights):
            break
    return proposal, mode


def independence_steps(
    log_density: LogDensity, proposal: Proposal, point: Floats, rng: Generator, steps: int
) -> Floats:
    """Run a chain on from `point`, and return where it stands after each step."""
    points = np.vstack([point, proposal.draw(steps, rng)])
    return points[held(log_ratios(log_density, proposal, points), rng)]


def log_ratios(log_density: LogDensity, proposal: Proposal, points: Floats) -> Floats:
    """The log of each point's importance weight."""
    ratios = log_density(points) - proposal.log_density(points)
    return np.where(np.isnan(ratios), -np.inf, ratios)


def held(ratios: Floats, rng: Generator) -> Ints:
    """The point that a chain holds after each step, if it starts at the first and is offered the
    others in turn. `ratios` are their log importance weights.
    """
    now, path, offered = 0, [], ratios.tolist()
    for offer, allowance in enumerate(rng.standard_exponential(len(offered) - 1).tolist(), 1):
        if offered[offer] + allowance > offered[now]:
            now = offer
        path.append(now)
    return np.array(path, np.int64)


def _derivatives(
    log_density: LogDensity, point: Floats, spacing: Floats
) -> tuple[float, Floats, Floats]:
    size, moves = point.size, np.diag(spacing)
    pairs = list(itertools.combinations(range(size), 2))
    moves = np.vstack([moves, *(moves[i] + moves[j] for i, j in pairs)])
    heights = log_density(np.vstack([point, point + moves, point - moves]))
    if not np.isfinite(heights).all():
        raise ConvergenceError("The search for the posterior's mode met a point with no density.")
    ahead, behind = np.split(heights[1:] - heights[0], 2)
    bends = ahead + behind
    hessian = np.diag(bends[:size])
    for (i, j), bend in zip(pairs, bends[size:], strict=True):
        hessian[i, j] = hessian[j, i] = (bend - bends[i] - bends[j]) / 2
    return heights[0], (ahead - behind)[:size] / (2 * spacing), hessian / np.outer(spacing, spacing)
