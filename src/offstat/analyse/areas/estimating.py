"""`area_estimates`, and the way in for `mean`, `ratio` and `total`."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

import numpy as np
import pandas as pd

from offstat.analyse.areas.bayes import Model
from offstat.analyse.areas.result import AreaEstimates
from offstat.analyse.areas.totals import FROM_TOTALS, Estimate, Totals
from offstat.analyse.estimates import Estimates
from offstat.analyse.pooling import Found
from offstat.analyse.statistics import Figure
from offstat.core.chains import Draws, Sampling
from offstat.core.checks import require_choice, require_number, require_whole
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, InputError, advise
from offstat.core.parallel import ExecutorLike, Pool
from offstat.release.inputs import DataLike
from offstat.release.release import Release
from offstat.results.posterior import Posterior

Method: TypeAlias = Literal["design", "bayes", "paper"]


def area_estimates(
    data: DataLike,
    *,
    column: str,
    denominator: str | None = None,
    method: Method = "design",
    records: str | None = None,
    population: int | None = None,
    n: int | None = None,
    p: float | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> AreaEstimates:
    """Estimate a mean, a total or a ratio from the totals of merged areas.

    Parameters
    ----------
    data
        A release of `aggregate_areas`, its folder, or a table of totals that others published.
    column
        The totals whose mean is wanted, or a ratio's numerator.
    denominator
        The denominator, for a ratio.
    method
        "design" assumes no model. "bayes" takes sizes and rates to be gamma-distributed, and
        "paper" is that model with the paper's priors and its allowance for the rule.
    records
        In others' totals, the column of the number of records behind each row.
    population
        The number of units that the sample was drawn from, if the release does not state it.
    n, p
        For "paper": the rule that the areas were merged by, if the release does not state it.
    sampling
        How many draws a Bayesian method makes.
    seed
        Makes the result repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains elsewhere.
    """
    require_choice("method", method, get_args(Method))
    if method != "paper" and (n, p) != (None, None):
        raise InputError("n and p apply only to method='paper'.")
    totals = Totals.of(data, [column, denominator], records, population)

    def presented(found: dict[str, Estimate], draws: Draws | None) -> AreaEstimates:
        return AreaEstimates(
            origins=totals.release.table.origins,
            totals=totals,
            column=column,
            denominator=denominator,
            design_based=found,
            posterior=None if draws is None else Posterior(draws),
            notes=_notes(totals, found.values()),
        )

    if method == "design":
        found = {"ratio" if denominator else "mean": totals.ratio(column, denominator)}
        if denominator is None and (totals.population or totals.weight):
            found["total"] = totals.total(column)
        if not all(estimate.is_exact for estimate in found.values()):
            advise(FROM_TOTALS)
        return presented(found, None)
    rule = _rule(totals, n, p) if method == "paper" else None
    model = Model(totals, rule, sampling, generator(seed))
    if denominator is None:
        return presented({}, model.mean(column))
    with ConvergenceError.presented(lambda draws: presented({}, draws)):
        return presented({}, model.ratio(column, denominator, Pool(workers, executor)))


def merged_figure(release: Release, request: Figure, design: Iterable[object]) -> Estimates:
    """A mean, ratio or total of the whole population. `design` is what the caller said of it."""
    if request.domains.classes or any(design):
        raise InputError(
            "A release of merged areas has its own design, and no other groups. For each merged "
            "area's figure, use area_estimates."
        )
    totals = Totals.of(release, [request.column, request.denominator])
    if request.statistic == "total":
        found = totals.total(request.column)
    else:
        found = totals.ratio(request.column, request.denominator)
    if not found.is_exact:
        advise(FROM_TOTALS)
    return Estimates(
        origins=release.table.origins,
        title=request.name,
        axis=request.name,
        index=pd.Index([request.statistic], name="quantity"),
        found=Found(*np.array([[*found[:3], totals.counts.sum()]]).T),
        are_shares=False,
        notes=_notes(totals, [found]),
    )


def _rule(totals: Totals, n: int | None, p: float | None) -> tuple[int, float]:
    if (step := totals.step) is not None:
        n = step.n if n is None else n
        p = step.dominance.p if p is None and step.dominance else p
    if n is None or p is None:
        raise InputError("The paper's posterior needs the rule's n and p. Give them, or use bayes.")
    n = require_whole("n", n)
    if (totals.counts < n).any() or (totals.counts * require_number("p", p, most=1) < 1).any():
        raise InputError("Some totals have too few records to have met that n and p. Check them.")
    return n, float(p)


def _notes(totals: Totals, found: Iterable[Estimate]) -> list[str]:
    notes = [step.describe() for step in totals.release.mechanism]
    are_exact = [estimate.is_exact for estimate in found]
    if not are_exact:
        notes.append(
            "Sizes and rates are taken to be gamma-distributed, alike in every area. With heavier "
            "tails the interval is too narrow."
        )
    elif all(are_exact):
        notes.append("The estimate and its interval are those that the records would give.")
    else:
        notes.append(FROM_TOTALS)
    if totals.step is None or totals.step.is_simple:
        drawn = f"{totals.population:,} units" if totals.population else "a far larger population"
        notes.append(f"The records are taken as a simple random sample from {drawn}.")
    if totals.step is not None and totals.step.withheld:
        notes.append("The records of areas that are not published are in no estimate.")
    return notes
