"""`cluster_series`: groups of series that follow the same autoregression."""

from collections.abc import Sequence
from typing import get_args

from offstat.core.checks import require_choice, require_number, require_whole
from offstat.core.errors import InputError, advise
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.release.inputs import DataLike
from offstat.series.clusters.paper import MOST_SERIES
from offstat.series.clusters.preparing import Recipe, Transform
from offstat.series.clusters.result import Method, SeriesClusters, fit_by

MOST_ORDER = 36
MOST_CLUSTERS = 128


def cluster_series(
    data: DataLike,
    *,
    order: int = 3,
    clusters: int | None = None,
    transform: Transform = "none",
    time: Sequence[str] | None = None,
    value: Sequence[str] = (),
    by: Sequence[str] = (),
    method: Method = "mixture",
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> SeriesClusters:
    """Group series by their dynamics: how each value follows from those before it.

    Parameters
    ----------
    data
        One column a series, or with `by`, one row for each series and time. Series may differ in
        length and have gaps.
    order
        The number of lags in the autoregression.
    clusters
        How many. By default the evidence decides.
    transform
        What is clustered. Take differences of series with a trend, and yearly ones if seasonal.
    time
        The column of times, or those of the year and of the month or quarter. By default they are
        found, or else the rows are taken to be in order.
    value
        The columns of values. By default, all the others.
    by
        Columns that tell the series apart, in a long table.
    method
        "mixture" ignores each series' level and scale. "paper" is Sebastiani and Ramoni's search,
        whose clusters share both, and depend on the units.
    workers
        Threads to use; by default, all cores.
    executor
        Where the batches of series are reduced, in place of this machine's threads.
    """
    require_choice("transform", transform, get_args(Transform))
    require_choice("method", method, get_args(Method))
    order = require_whole("order", order)
    require_number("order", order, least=1, most=MOST_ORDER)
    if clusters is not None:
        clusters = require_whole("clusters", clusters)
        require_number("clusters", clusters, least=1, most=MOST_CLUSTERS)
    recipe, pool = Recipe(time, value, by, transform, order), Pool(workers, executor)
    series = recipe.prepare(data, least=max(clusters or 0, 2), pool=pool)
    if method == "paper" and len(series.names) > MOST_SERIES:
        raise InputError(
            f"The paper's search compares every pair, and takes up to {MOST_SERIES:,} series. "
            "Use the default method."
        )
    announce("Clustering the series")
    result = SeriesClusters(
        origins=series.origins,
        prepared=series,
        fit=(fit := fit_by(method, series.values, series.moments, clusters)),
        codes=fit.labels,
        chances=fit.probabilities,
        recipe=recipe,
        method=method,
        asked=clusters,
    )
    for caution in filter(None, [series.omissions(), *result.cautions()]):
        advise(caution)
    return result
