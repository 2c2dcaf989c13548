"""The paper's two stages: draw transformations, then fit the model to each transformed sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Ints
from offstat.core.chains import Sampling, run_ensemble
from offstat.core.diagnostics import between_chain_error
from offstat.core.parallel import Pool, checkpoint
from offstat.models.intake.fitting import fitted
from offstat.models.intake.model import Model
from offstat.models.intake.population import Population
from offstat.models.intake.recalls import Recalls
from offstat.models.intake.sampling import INDEPENDENT_DRAWS, Stage, large_sample
from offstat.models.intake.splines import Quantiles

WARM_UP, THINNING, SPLINES_A_CHAIN = 600, 100, 4


class Task(NamedTuple):
    """What a chain needs."""

    recalls: Recalls
    model: Model
    quantiles: Quantiles
    members: Sequence[Ints]
    draws: int


def two_stages(
    recalls: Recalls,
    model: Model,
    members: Sequence[Ints],
    sampling: Sampling,
    rng: Generator,
    pool: Pool,
) -> list[Stage]:
    """The stages of one chain of knots after another."""
    weights = recalls.weights[recalls.person[: recalls.logs.size]]
    quantiles = Quantiles.of(recalls.logs, weights, model.power)
    # At power 0 the likelihood takes its "logs" as they are, and here they are normal scores.
    model = replace(model, scale=1.0, power=0.0)
    return run_ensemble(
        _chain,
        Task(recalls, model, quantiles, members, sampling.draws or INDEPENDENT_DRAWS),
        error=_disagreement,
        finish=lambda chains: [stage for chain in chains for stage in chain],
        sampling=sampling,
        rng=rng,
        pool=pool,
    )


def _chain(task: Task, rng: Generator) -> list[Stage]:
    quantiles, stages = task.quantiles, list[Stage]()
    knots = quantiles.jumped((), WARM_UP, rng)
    for draws in np.array_split(np.arange(task.draws), SPLINES_A_CHAIN):
        checkpoint()
        knots = quantiles.jumped(knots, THINNING, rng)
        spline = quantiles.spline(knots)
        recalls = replace(task.recalls, logs=spline.normalised(task.recalls.logs))
        fit = fitted(recalls, task.model, stages[-1].fit.mode if stages else None)
        populations = [Population.of(fit, members, spline) for members in task.members]
        stages.append(large_sample(fit, populations, draws.size, rng))
    return stages


def _disagreement(chains: Sequence[list[Stage]]) -> float:
    figures = np.array([np.vstack([stage.figures for stage in chain]) for chain in chains])
    return float((between_chain_error(figures) / figures.std(axis=(0, 1))).max())
