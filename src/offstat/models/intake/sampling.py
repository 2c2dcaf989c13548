"""Draws of the parameters, and of the populations' figures with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.chains import Block, Draws, Sampling, run_chains
from offstat.core.parallel import Pool
from offstat.models.intake.fitting import Fit
from offstat.models.intake.likelihood import log_likelihood
from offstat.models.intake.population import Population
from offstat.models.intake.splines import Spline
from offstat.stats.metropolis import independence_steps, log_ratios
from offstat.stats.proposals import Proposal, StudentLaw

MOST_REFITS, GOOD_SHARE, FAIR_SHARE = 4, 0.7, 0.3
INDEPENDENT_DRAWS = 500
"""For each chain, by default. Metropolis takes twice as many, which are worth about as much."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Draws under one transformation. There is one for each spline, or else one in all."""

    fit: Fit
    populations: Sequence[Population]
    points: Floats
    figures: Floats
    """By draw, population and figure."""
    spline: Spline | None = None


class Target(NamedTuple):
    """What a chain needs."""

    fit: Fit
    populations: Sequence[Population]
    proposal: Proposal


def large_sample(fit: Fit, populations: Sequence[Population], count: int, rng: Generator) -> Stage:
    """Independent draws of the fit's large-sample law."""
    points = fit.draw(count, rng)
    figures = _figures(populations, points, rng)
    return Stage(fit, populations, points, figures, populations[0].spline)


def by_metropolis(
    fit: Fit, populations: Sequence[Population], sampling: Sampling, rng: Generator, pool: Pool
) -> Stage:
    """Draws of the posterior itself.

    Proposals are in natural coordinates. There a posterior that presses on a bound is a normal law
    cut short, where in free ones it would be a long bent tail.
    """

    def finish(draws: Draws) -> Stage:
        points, figures = (np.concatenate(draws[x]) for x in ("a parameter", "a percentile"))
        return Stage(fit, populations, points, figures)

    target = Target(fit, populations, _proposal(fit, rng))
    return run_chains(
        _advance,
        target,
        start=fit.mode,
        finish=finish,
        sampling=sampling,
        rng=rng,
        pool=pool,
        warm_up=20,
    )


def _proposal(fit: Fit, rng: Generator) -> Proposal:
    """The mode's law if a few importance draws find it good; else one matched to more of them."""
    size = fit.mode.size
    law = StudentLaw.around(fit.mode, fit.covariance, df=max(2 * size, 20))
    for refit in range(MOST_REFITS + 1):
        points = _with_wide_tail(law).draw(80 * size if refit else 200, rng)
        ratios = log_ratios(partial(_log_posterior, fit), _with_wide_tail(law), points)
        weights = np.exp(ratios - ratios.max())
        share = weights.mean() ** 2 / np.mean(weights**2)
        if share > GOOD_SHARE:
            break
        if refit or size < 10:
            law = law.matched(points, weights)
        if refit and share > FAIR_SHARE:
            break
    return _with_wide_tail(law)


def _with_wide_tail(law: StudentLaw) -> Proposal:
    return Proposal([law] * 5 + [law.widened(1 + 2 / law.centre.size**0.5)])


def _log_posterior(fit: Fit, points: Floats) -> Floats:
    heights, inside = log_likelihood(fit.recalls, fit.model, points), fit.model.contains(points)
    heights[inside] += fit.model.log_prior(points[inside])
    return heights


def _advance(target: Target, point: Floats, rng: Generator, steps: int) -> Block[Floats]:
    density = partial(_log_posterior, target.fit)
    points = independence_steps(density, target.proposal, point, rng, steps)
    figures = _figures(target.populations, points, rng)
    return Block(points[-1], rng, {"a parameter": points, "a percentile": figures})


def _figures(populations: Sequence[Population], points: Floats, rng: Generator) -> Floats:
    return np.stack([population.figures(points, rng) for population in populations], axis=1)
