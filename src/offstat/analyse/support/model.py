"""The default model of the true counts, and its sampler.

A source's mean is a sum of covariates with positive weights, so it adds up over areas. Its excess
variance is phi^2 + sigma^2 mu: sigma is a relative error, and phi the size of the clumps in which
people come. The weights are Exp(1), log sigma is N(-1, 1) and log phi is N(1, 1), free of units.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.analyse.support.likelihood import Bins, draw_truths, log_likelihoods
from offstat.core.arrays import Floats, Ints
from offstat.core.chains import Answer, Block, Draws, Sampling, run_chains
from offstat.core.parallel import Pool, checkpoint
from offstat.stats.metropolis import fit_proposal, independence_steps
from offstat.stats.proposals import Proposal

BINS_A_CALL = 4_000_000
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

    def log_density(self, points: Floats) -> Floats:
        """The log posterior of each row: the logs of the weights, of sigma and of phi."""
        parameters = np.exp(np.clip(points, -40, 40))
        prior = (points - parameters)[:, :-2].sum(axis=1)
        prior -= ((points[:, -2:] - (-1, 1)) ** 2).sum(axis=1) / 2
        parts = [log_likelihoods(*self.bins[-2:], *x) for x in self._moments(parameters)]
        return np.asarray(prior + np.concatenate(parts))

    def truths(self, parameters: Floats, rng: Generator) -> Ints:
        """For each row of parameters, a draw of the true counts."""
        return np.concatenate([draw_truths(*self.bins, *x, rng) for x in self._moments(parameters)])

    def sample(
        self, finish: Callable[[Floats], Answer], sampling: Sampling, rng: Generator, pool: Pool
    ) -> Answer:
        """Draw the parameters, and hand them to `finish` as (chain, draw, parameter)."""
        weights, draws = self.scales.size, LEAST_DRAWS * (2 if len(self.design) <= FEW_AREAS else 1)
        start = np.array([-math.log(weights)] * weights + [-1, 1])
        proposal, mode = fit_proposal(
            self.log_density, start, rng, powers=(0.5, 1), df=10, draws=300
        )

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

    def _moments(self, parameters: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The means and excess variances, for as many rows at a time as one kernel call takes."""
        rows = max(1, BINS_A_CALL // len(self.bins.table))
        for block in np.split(parameters, range(rows, len(parameters), rows)):
            checkpoint()
            means = block[:, :-2] @ self.design.T
            # The floor keeps the negative binomial's size where its log gamma is accurate.
            yield means, block[:, -1:] ** 2 + (block[:, -2:-1] ** 2 + 1e-8) * means


def _advance(
    data: tuple[Model, Proposal], point: Floats, rng: Generator, steps: int
) -> Block[Floats]:
    model, proposal = data
    points = independence_steps(model.log_density, proposal, point, rng, steps)
    return Block(points[-1], rng, {"the model": points})
