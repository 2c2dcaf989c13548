"""`assess_risk`: one call for every estimator."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

import numpy as np
import pandas as pd

from offstat.core.chains import Sampling
from offstat.core.checks import require_choice, require_names
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, InputError
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.protect.frequencies import diversity
from offstat.protect.risk.result import DEFAULT_METHOD, RiskAssessment
from offstat.protect.risk.rosters import by_household, roster_estimate
from offstat.protect.risk.survey import Estimate, Settings, Survey, any_member, read_survey
from offstat.release.inputs import DataLike

Estimator: TypeAlias = Callable[[Survey, Settings], Estimate]

METHODS = {
    DEFAULT_METHOD: "latent.latent_class",
    "ewens": "urns.ewens",
    "mixture-prior": "urns.mixture_prior",
    "samuels": "urns.samuels",
    "urn": "urns.loglinear_urn",
    "pitman-yor": "urns.pitman_yor",
    "subsampling": "subsamples.subsampling",
    "bayesian-updating": "subsamples.bayesian_updating",
    "regression": "subsamples.regression",
    "loglinear": "loglinear.loglinear",
    "individual": "individual.individual",
}
"""Where each estimator is. It is imported on use, because SciPy's optimisers are slow to load."""


def assess_risk(
    data: DataLike,
    *,
    keys: Sequence[str],
    weight: str | None = None,
    population: float | None = None,
    household: str | None = None,
    publish_households: bool = False,
    sensitive: Sequence[str] = (),
    method: str = DEFAULT_METHOD,
    prior: Sequence[Sequence[float]] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> RiskAssessment:
    """Estimate the re-identification risk of a file and of each record.

    Parameters
    ----------
    data
        The records, or a release that has only been recoded. `choose_release` scores the others.
    keys
        The columns that an intruder may know. A missing value is a level of its own.
    weight
        The survey weight: how many people each record stands for.
    population
        The population's size, in place of weights or to rescale them. For a census, the row count.
    household
        The household's number, to add the chance that any member is re-identified.
    publish_households
        Score households by their rosters: their own keys together with all their members'. The
        summary then counts households, and a record has its household's figures.
    sensitive
        Columns whose l-diversity to add.
    method
        "latent-class", or for comparison: "ewens", "mixture-prior", "bayesian-updating", "samuels",
        "subsampling", "regression", "urn", "pitman-yor", "loglinear" or "individual".
    prior
        For "mixture-prior": each log-normal component's share, median and sd of the log.
    sampling
        How much the sampler draws.
    seed
        Makes the result repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains in place of threads.
    """
    require_choice("risk method", method, METHODS)
    if prior is not None and method != "mixture-prior":
        raise InputError("prior goes only with method='mixture-prior'.")
    sensitive = require_names("sensitive", sensitive, least=0)
    others = [*sensitive, household]
    survey = read_survey(data, keys=keys, weight=weight, population=population, others=others)
    settings = Settings(generator(seed), sampling, Pool(workers, executor), prior)
    people, table = survey, survey.table
    homes = None if household is None else table.groups(household).codes
    estimator, unit = _estimator(method), np.arange(len(table))
    if publish_households:
        if homes is None or method != DEFAULT_METHOD:
            raise InputError("publish_households needs household, and the default method.")
        survey, unit = by_household(people, homes), homes.astype(np.int64)
        estimator = functools.partial(roster_estimate, people, homes)

    def assessment(fit: Estimate) -> RiskAssessment:
        by_cell = {"fk": survey.cells.size, "p_unique": fit.p_unique, "risk": fit.risk}
        records = {name: values[survey.cells.of_record[unit]] for name, values in by_cell.items()}
        if homes is not None and not publish_households:
            records["household_risk"] = any_member(fit.risk[people.cells.of_record], homes)
        for name in sensitive:
            records |= diversity(people.cells, name, table.categories(name))
        frame = pd.DataFrame(records, table.frame.index)
        return RiskAssessment(
            origins=table.origins,
            codebook=table.entries(people.columns),
            method=method,
            records=frame,
            survey=survey,
            fit=fit,
            unit=unit if publish_households else None,
        )

    if survey.is_census:
        return assessment(Estimate((survey.cells.size == 1) * 1.0, 1 / survey.cells.size))
    announce("Estimating the risk")
    with ConvergenceError.presented(assessment):
        return assessment(estimator(survey, settings))


def _estimator(method: str) -> Estimator:
    module, name = METHODS[method].split(".")
    return cast(Estimator, getattr(importlib.import_module(f"{__package__}.{module}"), name))
