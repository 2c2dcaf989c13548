"""The default model of the true counts, and its sampler.

A source's mean is a sum of covariates with positive weights, so it adds up over areas. Its excess
variance is phi^2 + sigma^2 mu: sigma is a relative error, and phi the size of the clumps in which
people come. The weights are Exp(1), log sigma is N(-1, 1) and log phi is N(1, 1), free of units.

Large areas settle the weights. Those that are small beside the noise would follow them even if
they differ, and their errors would add up. So their means have a factor of their own, whose log is
N(0, 1/4). It fades as the mean outgrows the noise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.analyse.support.likelihood import Bins, draw_truths, log_likelihoods
from offstat.core.arrays import Floats, Ints
from offstat.core.chains import Answer, Block, Draws, Sampling, run_chains
from offstat.core.parallel import Pool, checkpoint
from offstat.stats.metropolis import find_mode, independence_steps
from offstat.stats.proposals import Proposal
from offstat.stats.ridges import Site, fit_along_ridges, on_ridge

BINS_A_CALL, BINS_A_TASK = 4_000_000, 600_000
FEW_AREAS, LEAST_DRAWS = 300, 250
"""With few areas the posterior is further from normal, and chains start twice as long."""


@dataclass(frozen=True, eq=False)
class Model:
    """Published counts, and a column of `design` for each weight."""

    bins: Bins
    design: Floats
    scales: Floats
    """What each covariate was multiplied by, so that it alone would give the published total."""

    @classmethod
    def of(cls, bins: Bins, covariates: Floats) -> Self:
        """Scale the covariates. A source that has none of any adds a column of ones."""
        size = len(covariates)
        total = max(bins.counts.sum(), bins.unit * math.sqrt(size), 1)
        scales = total / covariates.sum(axis=0)
        if not covariates.any(axis=1).all():  # else a new town could not be believed
            covariates = np.column_stack([covariates, np.ones(size)])
            scales = np.append(scales, max(0.01 * total / size, 1))
        return cls(bins, covariates * scales, scales)

    def log_density(self, points: Floats, workers: int | None = 1) -> Floats:
        """The log posterior of each row: the logs of the factor, the weights, sigma and phi."""
        parameters = np.exp(np.clip(points, -40, 40))
        prior = (points - parameters)[:, 1:-2].sum(axis=1) - 2 * points[:, 0] ** 2
        prior -= ((points[:, -2:] - (-1, 1)) ** 2).sum(axis=1) / 2
        blocks = self._blocks(parameters, BINS_A_TASK)  # too brief to send to another machine
        parts = Pool(workers).map(_log_likelihoods, blocks, shared=self)
        return np.asarray(prior + np.concatenate(parts))

    def truths(self, parameters: Floats, rng: Generator) -> Ints:
        """For each row of parameters, a draw of the true counts."""
        blocks = self._blocks(parameters, BINS_A_CALL)
        return np.concatenate([draw_truths(*self.bins, *self.moments(x), rng) for x in blocks])

    def sample(
        self, finish: Callable[[Floats], Answer], sampling: Sampling, rng: Generator, pool: Pool
    ) -> Answer:
        """Draw the parameters, and hand them to `finish` as (chain, draw, parameter)."""
        weights, draws = self.scales.size, LEAST_DRAWS * (2 if len(self.design) <= FEW_AREAS else 1)
        density = partial(self.log_density, workers=pool.workers)
        mode, covariance = find_mode(density, np.array([0, *[-math.log(weights)] * weights, -1, 1]))
        # Either phi or sigma alone may explain the spread, which leaves the other to its prior.
        first, (low_sigma, low_phi) = mode[:-2], np.minimum(mode[-2:] - 1, (-1, 1))
        sites = [
            Site(mode, covariance),
            on_ridge(density, np.append(first, [low_sigma, mode[-1] + 2]), weights + 1),
            on_ridge(density, np.append(first, [mode[-2] + 2, low_phi]), weights + 2),
        ]
        proposal = fit_along_ridges(density, sites, rng, draws)

        def finished(kept: Draws) -> Answer:
            return finish(np.exp(kept["the model"]))

        return run_chains(
            _advance,
            (self, proposal),
            start=mode,
            finish=finished,
            sampling=replace(sampling, draws=sampling.draws or draws),
            rng=rng,
            pool=pool,
            warm_up=10,
        )

    def moments(self, parameters: Floats) -> tuple[Floats, Floats]:
        """For each row of parameters, the true counts' means and excess variances."""
        checkpoint()
        means = parameters[:, 1:-2] @ self.design.T
        means *= np.exp(np.log(parameters[:, :1]) * (self.bins.unit / (self.bins.unit + means)))
        # The floor keeps the negative binomial's size where its log gamma is accurate.
        return means, parameters[:, -1:] ** 2 + (parameters[:, -2:-1] ** 2 + 1e-8) * means

    def _blocks(self, parameters: Floats, bins: int) -> list[Floats]:
        rows = max(1, bins // len(self.bins.table))
        return np.split(parameters, range(rows, len(parameters), rows))


def _log_likelihoods(model: Model, parameters: Floats) -> Floats:
    return log_likelihoods(model.bins.starts, model.bins.table, *model.moments(parameters))


def _advance(
    data: tuple[Model, Proposal], point: Floats, rng: Generator, steps: int
) -> Block[Floats]:
    model, proposal = data
    points = independence_steps(model.log_density, proposal, point, rng, steps)
    return Block(points[-1], rng, {"the model": points})
