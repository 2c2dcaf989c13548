"""The `microaggregate` step: from the user's columns to a release with its scatter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.blas import one_blas_thread
from offstat.core.cells import find_cells
from offstat.core.checks import require_choice, require_names, require_whole, which_rows
from offstat.core.draws import generator
from offstat.core.errors import InputError, advise, counted, listing
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.protect.holders import Holders
from offstat.protect.microaggregation.blurring import blurred
from offstat.protect.microaggregation.geometry import group_means
from offstat.protect.microaggregation.measures import affinity, loss
from offstat.protect.microaggregation.partition import Criterion, Method, partition
from offstat.protect.microaggregation.signs import hosts_by_sign
from offstat.protect.range_means import has_many_zeros
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.steps import MeanWeights, Microaggregation, Recoding, RoundedWeights, Step
from offstat.release.steps.microaggregation import Centre, Guard

EXPOSED = "groups of equal values"


class _Task(NamedTuple):
    """One row a respondent."""

    values: Floats
    weights: Floats
    k: int
    method: Method
    criterion: Criterion
    pool: Pool


def microaggregate(
    data: DataLike,
    *,
    columns: Sequence[str],
    k: int = 3,
    method: Method = "search",
    criterion: Criterion = "sse",
    centre: Centre = "mean",
    strata: Sequence[str] = (),
    weight: str | None = None,
    household: str | None = None,
    keep_signs: bool | None = None,
    scatter: Guard = "guarded",
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Release:
    """Replace numbers by the mean of a group of at least k similar records.

    The release's `.measures` has the loss and the affinity.

    Parameters
    ----------
    data
        The records, or a release to protect further.
    columns
        The numeric columns, which are grouped together. Their blanks stay as they are.
    k
        The least size of a group.
    method
        "search" improves on MDAV by annealing. The others are "mdav", the paper's "hypercube",
        and "exact", the optimum for one column.
    criterion
        "sse" keeps the standardised values nearest; "hellinger" keeps the covariances nearest.
    centre
        What replaces a group's values. Only the mean keeps totals.
    strata
        Columns whose values no group crosses. They are published.
    weight
        The survey weight, for the grouping and the centres. The release then carries it.
    household
        For amounts that a household's members share: k then counts households.
    keep_signs
        Leave zeros alone, and average only amounts of one sign. By default that is done if a tenth
        of any column is zero, as with kinds of income that many people lack.
    scatter
        "guarded" publishes the scatter within groups, without the groups that it would expose.
        "all" leaves none out. With "none", analysts cannot correct their estimates.
    seed
        Makes the search repeatable. It protects nothing, so it need not be secret.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the strata or blocks in place of threads.
    """
    names, strata = require_names("columns", columns), require_names("strata", strata, least=0)
    k = require_whole("k", k, least=2)
    choices = {
        "method": (method, Method),
        "criterion": (criterion, Criterion),
        "centre": (centre, Centre),
    }
    for name, (value, kind) in {**choices, "scatter": (scatter, Guard)}.items():
        require_choice(name, value, get_args(kind))
    release = as_input(data, columns=[*strata, weight, household], allows=[Step])
    release = as_input(release, columns=names, allows=[Recoding, MeanWeights, RoundedWeights])
    release = release.with_design(weight=weight)
    if clash := set(names) & {*strata, release.design.weight}:
        raise InputError(
            f"Column {clash.pop()!r} cannot be both grouped and a stratum or the weight."
        )
    table = release.table
    true = np.stack([table.amounts(name) for name in names], axis=1)
    stratum = find_cells(
        [table.key(s).codes for s in strata] or [np.zeros(len(table), np.int32)]
    ).of_record
    respondent, first = Holders.of(table, household, [*names, *strata])
    weights = np.bincount(respondent, table.weights(release.design.weight)).astype(np.float64)
    _require_k(stratum[first], respondent, k, strata)

    announce("Forming groups")
    pool = Pool(workers, executor)
    task = _Task(true[first], weights, k, method, criterion, pool)
    if keep_signs is None:
        keep_signs = any(has_many_zeros(column) for column in task.values.T)
    rng = generator(seed)
    if keep_signs:  # a zero takes no part, just as a blank does not
        amounts = task._replace(values=np.where(task.values == 0, np.nan, task.values))
        group, _ = _groups(amounts, stratum[first], np.nan_to_num(np.sign(task.values), nan=2), rng)
        hosts = hosts_by_sign(amounts.values, stratum[first], group, k)
        masked = np.where(true == 0, 0, _centres(task, hosts, centre, amounts.values)[respondent])
    else:
        group, rare = _groups(task, stratum[first], np.isnan(task.values), rng)
        if rare.size:
            _join_nearest(task.values, stratum[first], group, rare)
        hosts = np.repeat(group[:, None], len(names), 1)
        masked = _centres(task, hosts, centre, task.values)[respondent]
    for name, before, after in zip(names, true.T, masked.T, strict=True):
        reasons = table.quantities(name).reasons() if np.isnan(before).any() else None
        column = Categories.of(pd.Series(after), reasons)
        lost = np.isnan(after) & ~np.isnan(before)
        table = table.with_column(name, column.blanked(lost, Blank.SUPPRESSED), relabel=True)
    step = Microaggregation(
        columns=tuple(names),
        k=k,
        method=method,
        criterion=criterion,
        centre=centre,
        strata=tuple(strata),
        household=household,
        keeps_signs=keep_signs,
        guard=scatter,
    )
    measures = _measures(task, masked[first], group)
    if exposed := int(measures[EXPOSED]):
        advise(
            f"In {counted(exposed, 'group')} the members' values are equal, and so are published "
            "as they are. If a household's members share these amounts, give household."
        )
    # A value that is shared only by rows with the same stratum tells nothing of its blanks.
    hidden = [
        replace(h, peers=(*h.peers, *names)) if h.column in strata else h for h in release.hidden
    ]
    truth = {**release.amounts, **dict(zip(names, true.T, strict=True))}
    release = replace(release, hidden=tuple(hidden), amounts=truth, measures=measures)
    return release.then(step, table).with_scatters(())


def _require_k(stratum: Ints, respondent: Ints, k: int, strata: Sequence[str]) -> None:
    if stratum.size < k:
        raise InputError(
            f"The data have fewer than k = {k} respondents. Lower k, or do not publish."
        )
    small = (np.bincount(stratum) < k)[stratum][respondent]
    if small.any():
        raise InputError(
            f"A stratum of {listing(strata)} has fewer than k = {k} respondents, in "
            f"{which_rows(small)}. Merge the small strata, or lower k."
        )


def _groups(
    task: _Task, stratum: Ints, pattern: Floats | Flags, rng: Generator
) -> tuple[Ints, Ints]:
    """Group each stratum's records among those with the same pattern; also list those too rare to.

    They, and the records with no value, have the group -1.
    """
    kinds = find_cells(np.column_stack([stratum, pattern]).astype(np.int32))
    members = np.split(np.argsort(kinds.of_record, kind="stable"), np.cumsum(kinds.size)[:-1])
    members = [rows for rows in members if not np.isnan(task.values[rows[0]]).all()]
    common = [rows for rows in members if rows.size >= task.k]
    items = list(zip(common, rng.spawn(len(common)), strict=True))
    # One large part uses the pool for its blocks; many parts are shared out whole.
    outer, inner = (Pool(1), task.pool) if len(common) < 2 else (task.pool, Pool(task.pool.workers))
    group, used = np.full(len(stratum), -1), 0
    for rows, found in zip(
        common, outer.map(_partition, items, shared=task._replace(pool=inner)), strict=True
    ):
        group[rows], used = used + found, used + found.max() + 1
    rare = [row for rows in members if rows.size < task.k for row in rows]
    return group, np.array(rare, np.int64)


def _partition(task: _Task, item: tuple[Ints, Generator]) -> Ints:
    rows, rng = item
    if rows.size < 2 * task.k:
        return np.zeros(rows.size, np.int64)
    values = task.values[np.ix_(rows, ~np.isnan(task.values[rows[0]]))]
    return partition(
        values,
        task.weights[rows],
        k=task.k,
        method=task.method,
        criterion=task.criterion,
        rng=rng,
        pool=task.pool,
        file_rows=len(task.values),
    )


def _join_nearest(values: Floats, stratum: Ints, group: Ints, rare: Ints) -> None:
    """Put each record with a rare pattern of blanks in the nearest group that has its columns."""
    scaled = values / pd.DataFrame(values).std().replace(0, 1).fillna(1).to_numpy()
    grouped = np.flatnonzero(group >= 0)
    hosts = grouped[np.unique(group[grouped], return_index=True)[1]]
    unplaced = group.max() + 1 + stratum
    for row in rare:
        near, given = hosts[stratum[hosts] == stratum[row]], ~np.isnan(values[row])
        gaps = np.nan_to_num(np.square(scaled[near] - scaled[row])[:, given], nan=1e12)
        group[row] = group[near[np.argmin(gaps.sum(axis=1))]] if near.size else unplaced[row]


def _centres(task: _Task, groups: Ints, centre: Centre, amounts: Floats) -> Floats:
    """Each amount's replacement, given its group; NaN if under k are there to hide it."""
    centres, weights_differ = np.full(task.values.shape, np.nan), False
    for j, column in enumerate(amounts.T):
        rows = np.flatnonzero(~np.isnan(column))
        _, first, place = np.unique(groups[rows, j], return_index=True, return_inverse=True)
        x, w = column[rows], task.weights[rows]
        if centre == "median":
            middle = _weighted_medians(x, w, place)
        else:  # measured from one member, so that a group of equal values keeps them exactly
            middle = x[first] + group_means((x - x[first][place])[:, None], w, place)[:, 0]
        centres[rows, j] = np.where(np.bincount(place) >= task.k, middle, np.nan)[place]
        weights_differ |= bool(np.any(w != w[first][place]))
    if centre == "mean" and weights_differ:
        return blurred(task.values, centres, groups, task.weights)
    return centres


def _weighted_medians(x: Floats, weights: Floats, group: Ints) -> Floats:
    order = np.lexsort((x, group))
    total = np.bincount(group, weights)
    reached, half = np.cumsum(weights[order]), np.cumsum(total) - total / 2
    low, high = (np.searchsorted(reached, half + side * 1e-7 * total) for side in (-1, 1))
    return (x[order][low] + x[order][high]) / 2


@one_blas_thread()
def _measures(task: _Task, masked: Floats, group: Ints) -> dict[str, float]:
    whole = ~np.isnan(masked).any(axis=1)
    unchanged = np.all((masked == task.values) | np.isnan(masked), axis=1) & (
        np.nan_to_num(masked) != 0
    ).any(axis=1)
    sizes = np.bincount(group + 1)[1:]
    exposed = int(np.sum((np.bincount(group + 1, unchanged)[1:] == sizes) & (sizes > 0)))
    measures = {"groups": float(np.count_nonzero(sizes)), EXPOSED: float(exposed)}
    if whole.sum() < 2:
        return measures
    complete = (task.values[whole], masked[whole], task.weights[whole])
    return {"loss": loss(*complete), "affinity": affinity(*complete), **measures}
