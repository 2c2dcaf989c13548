"""Tables of shares from a release, with variances that allow for each step of its mechanism."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import sparse

from offstat.analyse.classes import Axis, Classes, axis_of
from offstat.analyse.columns import Column, require_followed, synthetic_copies
from offstat.analyse.imputation import Imputer
from offstat.analyse.pooling import (
    COPIES,
    IMPUTATION_ERROR,
    between_copies,
    relative_chain_error,
)
from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.chains import Sampling, run_ensemble
from offstat.core.errors import InputError, listing
from offstat.core.parallel import Pool, checkpoint
from offstat.release.design import Clustering
from offstat.release.release import Release
from offstat.release.variances import design_of
from offstat.stats.variance import Variance

MOST_CELLS, MOST_TERMS = 1_000_000, 30_000_000
MOST_VARIED = 500_000
"""A chain's copies get their own sampling variances until this many records have been gone over."""


class Shares(NamedTuple):
    """One table, flattened in the order of its axes' labels.

    `unit_variance` is the sampling variance over p (1 - p), and `imputed` is the part of each
    share that comes from records with a suppressed or synthetic value.
    """

    axes: Sequence[Axis]
    share: Floats
    variance: Floats
    unit_variance: Floats
    imputed: Floats
    freedom: int


class _Plan(NamedTuple):
    """How to get one table from completed columns. `spread` takes published cells to classes."""

    axes: Sequence[Axis]
    unmix: sparse.csr_array
    spread: sparse.csr_array
    blank: Ints

    @classmethod
    def of(cls, axes: Sequence[Axis]) -> Self:
        columns = [axis.column for axis in axes]
        cells = math.prod(max(a.column.unmix.shape[0], len(a.labels)) for a in axes)
        spreads = [axis.column.unmix @ axis.parts for axis in axes]
        if cells > MOST_CELLS or math.prod(spread.nnz for spread in spreads) > MOST_TERMS:
            names = listing(column.name for column in columns)
            raise InputError(f"A table of {names} is too large. Use fewer columns, or recode them.")
        blanks = [column.is_hidden for column in columns]
        blank = np.flatnonzero(np.logical_or.reduce(blanks))
        return cls(axes, _product([column.unmix for column in columns]), _product(spreads), blank)

    def cells(self, completed: Mapping[str, Codes], rows: Ints | slice = slice(None)) -> Ints:
        cell = np.zeros(len(self.axes[0].column.codes[rows]), np.int64)
        for column in (axis.column for axis in self.axes):
            cell *= column.unmix.shape[0]
            cell += completed.get(column.name, column.codes)[rows]
            if isinstance(column.offsets, np.ndarray):
                cell += column.offsets[rows]
        return cell


class _Tally(NamedTuple):
    """One chain's copies of one table: each one's shares, and the means of the rest."""

    shares: Floats
    sampling_variance: Floats
    published: Floats
    imputed: Floats


class _Task(NamedTuple):
    plans: Sequence[_Plan]
    design: Variance
    clustering: Clustering | None
    imputer: Imputer | None
    copies: int
    synthetic: Sequence[Mapping[str, Codes]] = ()


def estimate_shares(
    release: Release,
    tables: Sequence[Mapping[str, Classes]],
    *,
    cluster: str | None = None,
    sampling: Sampling,
    rng: Generator,
    pool: Pool,
) -> list[Shares]:
    """Estimate several tables, each given as its columns and their classes, in one imputation."""
    design, clustering = design_of(release, cluster)
    weights = design.sample.weights
    names = dict.fromkeys(name for classes in tables for name in classes)
    columns = {name: Column.of(release, name) for name in names}
    sides = {(name, id(x)): x for classes in tables for name, x in classes.items()}
    axes = {(name, same): axis_of(columns[name], x) for (name, same), x in sides.items()}
    plans = [_Plan.of([axes[name, id(x)] for name, x in classes.items()]) for classes in tables]
    task = _Task(plans, design, clustering, None, 1, synthetic_copies(columns.values()))
    for classes in tables:
        require_followed(release, classes)
    incomplete = [plan for plan in plans if plan.blank.size]
    if task.synthetic or not incomplete:
        return _pooled(task, [Pool(pool.workers).map(_tally_given, plans, shared=task)])
    wanted = {axis.column.name: axis.column for plan in incomplete for axis in plan.axes}
    # With equal weights and no design, the published counts settle a one-way table by themselves.
    plain = design.freedom == weights.size - 1 and np.ptp(weights) == 0
    learns = not plain or any(len(plan.axes) > 1 for plan in incomplete)
    imputer = Imputer.of(release, list(wanted.values()), weights, learns=learns)
    task = task._replace(imputer=imputer, copies=sampling.draws or COPIES)
    return run_ensemble(
        _run_chain,
        task,
        error=functools.partial(_chain_error, task),
        finish=functools.partial(_pooled, task),
        sampling=sampling,
        rng=rng,
        pool=pool,
    )


def _product(factors: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return functools.reduce(lambda a, b: sparse.kron(a, b, format="csr"), factors)


def _run_chain(task: _Task, rng: Generator) -> list[_Tally]:
    assert task.imputer is not None
    counters = [_Counter(plan, task.design) for plan in task.plans]
    for completed in task.imputer.copies(task.copies, rng):
        for counter in counters:
            counter.add(completed)
    return [counter.tally() for counter in counters]


def _tally_given(task: _Task, plan: _Plan) -> _Tally:
    """With nothing to impute."""
    counter = _Counter(plan, task.design)
    for completed in task.synthetic or [{}]:
        counter.add(completed)
    return counter.tally()


class _Counter:
    """One table over a chain's copies, which differ only in the records with blanks."""

    def __init__(self, plan: _Plan, design: Variance) -> None:
        self.plan, self.design = plan, design
        self.complete: Floats = np.zeros(plan.spread.shape[0])
        self.imputed: list[Floats] = []
        self.variances: list[Floats] = []

    def add(self, completed: Mapping[str, Codes]) -> None:
        checkpoint()
        plan, weights, size = self.plan, self.design.sample.weights, self.complete.size
        imputed = np.bincount(plan.cells(completed, plan.blank), weights[plan.blank], size)
        self.imputed.append(imputed.astype(np.float64))
        if not self.variances or (
            plan.blank.size and len(self.variances) * weights.size < MOST_VARIED
        ):
            cell = plan.cells(completed)
            self.variances.append(self.design.shares(cell, plan.spread)[1])
            cell[plan.blank] = size
            self.complete = np.bincount(cell, weights, size + 1)[:size].astype(np.float64)

    def tally(self) -> _Tally:
        published = self.complete + np.array(self.imputed)
        means = (np.mean(x, axis=0) for x in (self.variances, published, self.imputed))
        return _Tally(published @ self.plan.spread, *means)


def _pooled(task: _Task, chains: Sequence[Sequence[_Tally]]) -> list[Shares]:
    return [_pool(task, *pair) for pair in zip(task.plans, zip(*chains, strict=True), strict=True)]


def _pool(task: _Task, plan: _Plan, tallies: Sequence[_Tally]) -> Shares:
    """Rubin's rule, plus the errors that no copy shows."""
    sample, axes = task.design.sample, plan.axes
    draws = np.stack([tally.shares for tally in tallies])
    share = draws.mean(axis=(0, 1))
    within, published, imputed = (np.mean([t[i] for t in tallies], axis=0) for i in (1, 2, 3))
    binomial = share * (1 - share)
    unit = np.full(share.size, sample.unit_variance)
    effect = 1.0 if task.clustering is None else task.clustering.effect(_margins(axes, share))
    if any(axis.column.is_randomised for axis in axes):
        # Clusters do not touch PRAM's noise, unless a household's members share their draw.
        sampled = unit * np.maximum(binomial, 0)
        if task.clustering is not None and any(axis.column.is_shared for axis in axes):
            within = within + (task.clustering.size - 1) * np.maximum(within - sampled, 0)
        within = within + (effect - 1) * sampled
        unit = np.minimum(unit * effect, within / np.maximum(binomial, 1e-300))
    else:
        np.divide(within, binomial, out=unit, where=binomial > 1e-12)
        within, unit = within * effect, unit * effect
    variance = within + _division_variance(axes, published @ plan.unmix, sample.unit_variance)
    imputed = np.maximum(imputed @ plan.spread, 0)
    if task.synthetic:
        variance += between_copies(draws.transpose(1, 0, 2), are_synthetic=True)
    elif plan.blank.size:
        variance += between_copies(draws)
        # In a one-way table the imputed counts are known, and only their weights are in doubt.
        unevenness = math.sqrt(max(sample.unit_variance * len(sample.weights) - 1, 0))
        variance += (IMPUTATION_ERROR * imputed * (1 if len(axes) > 1 else min(unevenness, 1))) ** 2
    return Shares(axes, share, variance, unit, imputed, task.design.freedom)


def _chain_error(task: _Task, chains: Sequence[Sequence[_Tally]]) -> float:
    draws = [np.stack([tally.shares for tally in tallies]) for tallies in zip(*chains, strict=True)]
    return relative_chain_error(draws, [table.variance for table in _pooled(task, chains)])


def _margins(axes: Sequence[Axis], share: Floats) -> dict[str, Floats]:
    table = share.reshape([len(axis.labels) for axis in axes])
    return {
        axis.column.name: np.moveaxis(table, i, 0).reshape(len(axis.labels), -1).sum(axis=1)
        for i, axis in enumerate(axes)
    }


def _division_variance(axes: Sequence[Axis], levels: Floats, one_record: float) -> Floats:
    """The variance from not knowing how a published level divides among classes."""
    shape = [len(axis.labels) for axis in axes]
    variance = np.zeros(shape)
    for i, axis in enumerate(axes):
        doubt = axis.parts - axis.parts.power(2)
        if doubt.sum() > 1e-12:
            # Shares by this axis's published level and the other axes' classes.
            table = levels.reshape([len(other.column.levels) for other in axes])
            for j, other in enumerate(axes):
                if j != i:
                    table = _along(table, j, other.parts)
            rows = np.moveaxis(table, i, 0)
            flat = rows.reshape(len(rows), -1)
            terms = (flat**2 * axis.spread(flat, one_record)).reshape(rows.shape)
            variance += _along(np.moveaxis(terms, 0, i), i, doubt)
    return variance.ravel()


def _along(table: Floats, axis: int, matrix: sparse.csr_array) -> Floats:
    """Multiply one axis of a table by a matrix."""
    rows = np.moveaxis(table, axis, -1)
    product: Floats = rows.reshape(-1, rows.shape[-1]) @ matrix
    return np.moveaxis(product.reshape(*rows.shape[:-1], -1), -1, axis)
