"""The default estimator: a latent class mixture says how likely each cell is in the population."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.cells import side_by_side
from offstat.core.chains import run_ensemble
from offstat.core.diagnostics import between_chain_error
from offstat.protect.risk.poisson import chance_unique, mean_inverse
from offstat.protect.risk.survey import TOTALS, Estimate, Settings, Survey, totals
from offstat.results.posterior import Posterior
from offstat.stats.mixture import Mixture, cell_masses, level_starts, weight_bands

MODEL_ERROR = np.array([0.03, 0.015, 0.015])
"""Standard deviations of the log totals' model error, found on samples of 1% to 10%."""
SPARSE_MODEL_ERROR = 0.15
"""The same for samples of 0.5% or less."""


class Schedule(NamedTuple):
    """How long one chain runs. A crowded mixture doubles its classes and runs `regrowth` more."""

    most_records: int
    warmup: int
    regrowth: int
    draws: int
    spacing: int


THOROUGH = Schedule(most_records=200_000, warmup=150, regrowth=250, draws=50, spacing=4)
QUICK = Schedule(most_records=20_000, warmup=100, regrowth=0, draws=5, spacing=20)


class Outsiders(NamedTuple):
    """One draw of the people outside the sample: their number by class, and the classes' keys."""

    by_class: Floats
    profiles: Floats


class Model(NamedTuple):
    """The keys, then the weight's band if weights differ, and the outsiders each band implies."""

    codes: Codes
    levels: list[int]
    outsiders: Floats
    schedule: Schedule

    @classmethod
    def of(cls, survey: Survey, schedule: Schedule) -> "Model":
        """Encode a survey."""
        band = weight_bands(survey.weights)
        beyond = np.bincount(band, np.maximum(survey.weights - 1, 0)) / np.bincount(band)
        codes, levels = [column.codes for column in survey.columns.values()], survey.levels
        if beyond.size > 1:
            codes, levels = [*codes, band], [*levels, beyond.size]
        return cls(side_by_side(codes), levels, survey.records * beyond, schedule)

    def draws(self, rng: Generator) -> Iterator[Outsiders]:
        """Run one chain."""
        codes, plan, bands = self.codes, self.schedule, self.outsiders.size
        if len(codes) > plan.most_records:
            codes = codes[rng.choice(len(codes), plan.most_records, replace=False)]
        mixture = Mixture(codes, self.levels, rng)
        mixture.run(plan.warmup)
        if plan.regrowth and mixture.is_crowded():
            mixture.double_classes()
            mixture.run(plan.regrowth)
        for _ in range(plan.draws):
            mixture.run(plan.spacing)
            shares, profiles = mixture.draw()
            each = self.outsiders @ profiles[-bands:] if bands > 1 else self.outsiders[0]
            yield Outsiders(shares * each, profiles)


class _Task(NamedTuple):
    model: Model
    cells: Codes
    size: Ints
    model_error: Floats


class _Chain(NamedTuple):
    p_unique: Floats
    risk: Floats
    expected: Floats
    drawn: Floats


def latent_class(survey: Survey, settings: Settings) -> Estimate:
    """Average each cell's risk over the posterior, and draw the population's counts for totals."""
    schedule = THOROUGH._replace(draws=settings.sampling.draws or THOROUGH.draws)
    cells = np.add(survey.cells.codes, level_starts(survey.levels)[:-1], dtype=np.int32)
    task = _Task(Model.of(survey, schedule), cells, survey.cells.size, model_error(survey.fraction))
    return run_ensemble(
        _run_chain,
        task,
        error=_chain_error,
        finish=_estimate,
        sampling=settings.sampling,
        rng=settings.rng,
        pool=settings.pool,
    )


def model_error(fraction: float) -> Floats:
    """The empirical allowance at a sampling fraction. It vanishes in a census."""
    sparse = min(max(math.log2(0.01 / fraction), 0), 1)
    error: Floats = MODEL_ERROR + sparse * (SPARSE_MODEL_ERROR - MODEL_ERROR)
    return error * min(2 - 2 * fraction, 1.0)


def _run_chain(task: _Task, rng: Generator) -> _Chain:
    size, count = task.size, task.model.schedule.draws
    most = totals(size, np.ones(size.size), 1 / size)
    p_unique, risk, expected, drawn = np.zeros(size.size), np.zeros(size.size), [], []
    for outsiders in task.model.draws(rng):
        outside = cell_masses(task.cells, *outsiders)
        chance, inverse = chance_unique(size, outside), mean_inverse(size, outside)
        p_unique += chance / count
        risk += inverse / count
        expected.append(totals(size, chance, inverse))
        people = size + rng.poisson(outside)
        error = np.exp(task.model_error * rng.standard_normal())
        drawn.append(np.minimum(totals(size, (people == 1) * 1.0, 1 / people) * error, most))
    return _Chain(p_unique, risk, np.array(expected), np.array(drawn))


def _chain_error(chains: Sequence[_Chain]) -> float:
    error = between_chain_error(np.stack([chain.expected for chain in chains]))
    spread = np.concatenate([chain.drawn for chain in chains]).std(axis=0)
    return float(np.divide(error, spread, out=np.zeros(3), where=spread > 1e-9).max())


def _estimate(chains: Sequence[_Chain]) -> Estimate:
    drawn = np.stack([chain.drawn for chain in chains])
    return Estimate(
        p_unique=np.mean([chain.p_unique for chain in chains], axis=0),
        risk=np.mean([chain.risk for chain in chains], axis=0),
        posterior=Posterior({name: drawn[:, :, i] for i, name in enumerate(TOTALS)}),
        parameters={"chains": len(chains)},
    )
