"""The office's own figures: means, totals, ratios, quantiles, poverty rates and the Gini."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from offstat.analyse.areas.estimating import merged_figure
from offstat.analyse.domains import Domains
from offstat.analyse.estimates import Estimates, as_sample, run
from offstat.analyse.statistics import Figure
from offstat.analyse.tabulation import read_classes
from offstat.core.chains import Sampling
from offstat.core.errors import advise, counted, listing
from offstat.core.parallel import ExecutorLike, Pool
from offstat.release.areas import merging_of
from offstat.release.inputs import DataLike, as_input

Function = TypeVar("Function", bound=Callable[..., Estimates])

_SHARED = """
    data
        A release, its folder, or unprotected records.
    by
        Columns whose groups each get an estimate. A group needs two records.
    weight, strata, cluster
        The sample design. A release supplies its own.
    replicates
        Columns of replicate weights in place of strata and clusters, or a pattern such as "rep*".
    replicate_scale
        What multiplies the replicates' sum of squares. By default it is inferred from them.
    cuts
        For a numeric or banded column in `by`, the points at which groups start.
    sampling
        How many completed copies each chain draws.
    seed
        Makes the result repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains in place of threads.
    """


def _described(function: Function) -> Function:
    """Add the arguments that all the figures share to a docstring, and so to a command's help."""
    own = inspect.cleandoc(function.__doc__ or "")
    function.__doc__ = own + "\n" + inspect.cleandoc(_SHARED)
    return function


def figure(
    data: DataLike,
    statistic: str,
    *,
    column: str | None,
    by: Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
    **options: Any,
) -> Estimates:
    """Estimate a statistic by its name. `options` are those of `Figure.of`."""
    domains = Domains(read_classes(by, cuts, None, least=0))
    columns = [column, options.get("denominator"), *domains.classes]
    is_linear = statistic in ("mean", "total", "ratio")
    data = as_input(data, columns=[], allows=[])
    if is_linear and merging_of(data.mechanism):
        request = Figure(statistic, column, domains, options.get("denominator"))
        return merged_figure(data, request, [weight, strata, cluster, *(replicates or ())])
    release = as_sample(
        data, columns, weight, strata, cluster, replicates, replicate_scale, is_linear=is_linear
    )
    request = Figure.of(release, statistic, column, domains, **options)
    are_shares = statistic == "poverty_rate"
    if statistic == "mean" and column is not None:
        values = release.table.categories(column).values
        are_shares = values.dtype.kind in "biuf" and bool(np.isin(values, [0, 1]).all())
    result = run(
        release,
        request,
        cluster,
        title=request.name + (f" by {listing(domains.classes)}" if domains.classes else ""),
        axis=request.name,
        are_shares=are_shares,
        sampling=sampling,
        seed=seed,
        pool=Pool(workers, executor),
    )
    if left_out := int(np.sum(np.isnan(result.found.estimate) & (result.found.records > 0.5))):
        advise(
            f"Left out {counted(left_out, 'estimate')} that the data do not determine, such as "
            "that of a group in one record or one cluster."
        )
    return result


@_described
def mean(
    data: DataLike,
    *,
    column: str,
    by: Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Estimates:
    """Estimate a column's mean in the population, allowing for a release's protection.

    Parameters
    ----------
    column
        A number, even if it is published in bands. Records without it are left out.
    """
    return figure(statistic="mean", **locals())


@_described
def total(
    data: DataLike,
    *,
    column: str | None = None,
    by: Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Estimates:
    """Estimate a column's total in the population, allowing for a release's protection.

    Parameters
    ----------
    column
        A number. Records without it add nothing. With no column, the total is of the records.
    """
    return figure(statistic="total", **locals())


@_described
def ratio(
    data: DataLike,
    *,
    column: str,
    denominator: str,
    by: Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Estimates:
    """Estimate the ratio of two columns' totals, allowing for a release's protection.

    Parameters
    ----------
    column
        The numerator.
    denominator
        The denominator. Records that lack either number are left out.
    """
    return figure(statistic="ratio", **locals())


@_described
def quantile(
    data: DataLike,
    *,
    column: str,
    probability: float | Sequence[float] = 0.5,
    by: Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Estimates:
    """Estimate a column's median or other quantiles, allowing for a release's protection.

    Parameters
    ----------
    column
        A number, even if it is published in bands. Records without it are left out.
    probability
        The share of the population below the quantile, or several in rising order.
    """
    return figure(statistic="quantile", **locals())


@_described
def poverty_rate(
    data: DataLike,
    *,
    column: str,
    fraction: float = 0.6,
    threshold: float | None = None,
    by: Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Estimates:
    """Estimate the share below the poverty line, allowing for a release's protection.

    Parameters
    ----------
    column
        Each person's equivalised income. Records without it are left out.
    fraction
        The line, as a fraction of the whole population's median. Its own error is allowed for.
    threshold
        A fixed line in place of that.
    """
    return figure(statistic="poverty_rate", **locals())


@_described
def gini(
    data: DataLike,
    *,
    column: str,
    by: Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Estimates:
    """Estimate the Gini coefficient, from 0 to 1, allowing for a release's protection.

    Parameters
    ----------
    column
        A number whose total is positive. Records without it are left out.
    """
    return figure(statistic="gini", **locals())
