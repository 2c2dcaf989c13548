"""Estimates from completed copies, pooled by Rubin's rule."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import sparse

from offstat.analyse.copies import Completer, Copy, Needs, require_correctable
from offstat.analyse.denoising import undoing
from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.chains import Sampling, run_ensemble
from offstat.core.diagnostics import between_chain_error
from offstat.core.errors import InputError
from offstat.core.parallel import Pool, checkpoint
from offstat.release.design import Clustering
from offstat.release.release import Release
from offstat.release.variances import design_of
from offstat.stats.design import Sample
from offstat.stats.variance import Scores, Variance

COPIES = 6
IMPUTATION_ERROR = 0.3
"""The imputation model's error, as a share of what it supplies. It is empirical."""
MOST_ROWS = 20_000_000


class Rows(NamedTuple):
    """A copy with PRAM undone: a record becomes one row for each true level that it may have.

    `weights` are the records' weights times the inverse matrix's entries, which can be negative.
    Noise is undone in the same way, by rows with multiples of the number.
    """

    record: Ints
    weights: Floats
    codes: dict[str, Codes]
    numbers: dict[str, Floats]


class Found(NamedTuple):
    """Estimates from one copy, or pooled. One that the data do not determine is NaN."""

    estimate: Floats
    variance: Floats
    freedom: Floats
    records: Floats


class Setting(NamedTuple):
    """What every estimate from a release shares."""

    completer: Completer
    variance: Variance
    clustering: Clustering | None

    @property
    def sample(self) -> Sample:
        """The weights, strata and clusters."""
        return self.variance.sample

    def variances(self, scores: sparse.csr_array) -> Floats:
        """The design variances of the sums over records of `scores`, which are weighted already."""
        return self.variance.of(Scores(scores))


class Request(Protocol):
    """One analysis."""

    @property
    def needs(self) -> Needs:
        """The columns that it uses."""

    def index(self, setting: Setting) -> "pd.Index[Any]":
        """What its estimates are of."""

    def fit(self, setting: Setting, rows: Rows) -> Found:
        """Its estimates from one copy."""


class _Task(NamedTuple):
    setting: Setting
    requests: Sequence[Request]
    copies: int


class _Chain(NamedTuple):
    """By request: findings as (copy, part of `Found`, quantity), and the models' errors."""

    copies: list[Floats]
    errors: list[Floats]


def setting_for(release: Release, requests: Sequence[Request], cluster: str | None) -> Setting:
    """Prepare the completions, or refuse an analysis that they cannot put right."""
    every = [request.needs for request in requests]
    levels = [name for needs in every for name in needs.levels]
    numbers = [name for needs in every for name in needs.numbers]
    interactions = list(dict.fromkeys(tuple(x) for needs in every for x in needs.interactions))
    positive = {name for needs in every for name in needs.positive}
    if not release.cleared:  # still in memory: take the sums that saving these columns would give
        release = release.with_scatters([*levels, *numbers])
    for needs in every:
        require_correctable(release, needs)
    completer = Completer.of(release, Needs(levels, numbers, interactions, positive))
    return Setting(completer, *design_of(release, cluster))


def estimate(
    setting: Setting, requests: Sequence[Request], *, sampling: Sampling, rng: Generator, pool: Pool
) -> list[Found]:
    """Run the analyses on shared copies."""
    if completers := setting.completer.by_synthetic_copy:
        count = sampling.draws or COPIES // 2 if setting.completer.is_random else 1
        tasks = [_Task(setting._replace(completer=x), requests, count) for x in completers]
        items = zip(tasks, rng.spawn(len(tasks)), strict=True)
        return _pooled(pool.map(_run_own_chain, items, shared=None), are_synthetic=True)
    if not setting.completer.is_random:
        found = zip(*_run_chain(_Task(setting, requests, 1), rng), strict=True)
        return [
            Found(*only)._replace(variance=only[1] + np.square(errors).sum(axis=0))
            for (only,), errors in found
        ]
    return run_ensemble(
        _run_chain,
        _Task(setting, requests, sampling.draws or COPIES),
        error=_chain_error,
        finish=_pooled,
        sampling=sampling,
        rng=rng,
        pool=pool,
    )


def between_copies(draws: Floats, *, are_synthetic: bool = False) -> Floats:
    """The variance that the completions add to estimates shaped (chain, copy, quantity).

    If each chain is a synthetic copy, the office drew it from the full data, and only the error of
    the chains' mean is added for that (Reiter 2003).
    """
    if are_synthetic:
        within = draws.var(axis=1, ddof=1).mean(axis=0) if draws.shape[1] > 1 else 0.0
        return np.asarray(within + draws.mean(axis=1).var(axis=0, ddof=1) / len(draws))
    return np.asarray(draws.var(axis=(0, 1), ddof=1) + between_chain_error(draws) ** 2)


def relative_chain_error(draws: Sequence[Floats], variances: Sequence[Floats]) -> float:
    """The error between chains beside the standard error: its root mean square over quantities."""
    squares: list[float] = []
    for quantities, variance in zip(draws, variances, strict=True):
        live = variance > 1e-20 * np.abs(quantities).max(axis=(0, 1)) ** 2
        squares += list(between_chain_error(quantities)[live] ** 2 / variance[live])
    return math.sqrt(np.mean(squares or 0.0))


def _run_own_chain(_: None, item: tuple[_Task, Generator]) -> _Chain:
    return _run_chain(*item)


def _run_chain(task: _Task, rng: Generator) -> _Chain:
    def finding(request: Request, copy: Copy, *, reshape: bool = True) -> Floats:
        checkpoint()
        copy = completer.reshaped(copy, request.needs.summed) if reshape else copy
        return np.array(request.fit(task.setting, _rows(task.setting, copy, request.needs)))

    def findings(copy: Copy) -> list[Floats]:
        return [finding(request, copy) for request in task.requests]

    completer, found = task.setting.completer, []
    for copy in completer.copies(task.copies, rng):
        found.append(findings(copy))
    copies = [np.array(part) for part in zip(*found, strict=True)]
    # Each model's error is a share of the change that it makes to the estimates.
    errors = [np.zeros((3, part.shape[2])) for part in copies]
    baselines = {}
    if completer.imputer is not None:
        baselines[0] = (next(completer.uninformed().copies(1, rng)), IMPUTATION_ERROR)
    if completer.ranged:
        baselines[1] = (completer.unmodelled(copy), completer.range_error)
    for model, (baseline, share) in baselines.items():
        with contextlib.suppress(InputError):  # such as the logarithm of a range's end
            for error, part, plain in zip(errors, copies, findings(baseline), strict=True):
                error[model] = share * np.nan_to_num(part[:, 0].mean(axis=0) - plain[0])
    for error, part, request in zip(errors, copies, task.requests, strict=True):
        if share := completer.reshaping_error(request.needs):
            error[2] = share * np.nan_to_num(part[-1, 0] - finding(request, copy, reshape=False)[0])
    return _Chain(copies, errors)


def _rows(setting: Setting, copy: Copy, needs: Needs) -> Rows:
    completer, weights = setting.completer, setting.sample.weights
    record, true = np.arange(weights.size), dict[str, Codes]()
    for name in dict.fromkeys([*needs.levels, *needs.numbers]):
        column = completer.columns.get(name)
        if column is not None and column.is_randomised:
            shown = (copy.codes[name] + column.offsets)[record]
            if np.diff(column.unmix.indptr)[shown].sum() > MOST_ROWS:
                raise InputError(
                    "Too many levels are randomised for one estimate. Use fewer of them."
                )
            parts = column.unmix[shown].tocoo()
            true = {n: codes[parts.row] for n, codes in true.items()} | {name: parts.col}
            record, weights = record[parts.row], weights[parts.row] * parts.data
    codes = {
        name: true[name] if name in true else copy.codes[name][record] for name in needs.levels
    }
    numbers = {
        name: completer.quantities[name].numbers(true[name], np.random.default_rng(0))
        if name in true
        else copy.numbers[name][record]
        for name in needs.numbers
    }
    noisy = {
        name: completer.quantities[name].log_variance
        for name in needs.numbers
        if completer.quantities[name].log_variance and name not in needs.summed
    }
    rows = Rows(record, weights, codes, numbers)
    return _without_noise(rows, noisy) if noisy else rows


def _without_noise(rows: Rows, noisy: Mapping[str, float]) -> Rows:
    """Repeat each row with one noisy number scaled at a time. The noises are independent."""
    count, parts = rows.record.size, {name: undoing(size) for name, size in noisy.items()}
    weights = [1 + sum(c[0] - 1 for _, c in parts.values())]
    scaled: list[dict[str, float]] = [{}]
    for name, (factors, c) in parts.items():
        weights += list(c[1:])
        scaled += [{name: factor} for factor in factors[1:]]
    if count * len(weights) > MOST_ROWS:
        raise InputError("Too many columns have noise for one estimate. Use fewer of them.")
    return Rows(
        np.tile(rows.record, len(weights)),
        np.outer(weights, rows.weights).ravel(),
        {name: np.tile(codes, len(weights)) for name, codes in rows.codes.items()},
        {
            name: np.outer([factors.get(name, 1.0) for factors in scaled], x).ravel()
            for name, x in rows.numbers.items()
        },
    )


def _pooled(chains: Sequence[_Chain], *, are_synthetic: bool = False) -> list[Found]:
    by_request = zip(*(zip(*chain, strict=True) for chain in chains), strict=True)
    return [_pool(are_synthetic, *map(np.array, zip(*parts, strict=True))) for parts in by_request]


def _pool(are_synthetic: bool, copies: Floats, errors: Floats) -> Found:
    """`copies` is (chain, copy, part of `Found`, quantity). All must agree that one is defined."""
    estimate, within, freedom, records = copies.mean(axis=(0, 1))
    between = between_copies(copies[:, :, 0], are_synthetic=are_synthetic)
    variance = within + between + np.square(errors.mean(axis=0)).sum(axis=0)
    # Barnard and Rubin: the copies' own variance is estimated from few of them.
    share = np.divide(between, variance, out=np.zeros(variance.size), where=variance > 0)
    spare = copies.shape[0] * copies.shape[1] - 1
    return Found(estimate, variance, 1 / (1 / freedom + share**2 / spare), records)


def _chain_error(chains: Sequence[_Chain]) -> float:
    draws = [
        np.array(part)[:, :, 0] for part in zip(*(chain.copies for chain in chains), strict=True)
    ]
    return relative_chain_error(draws, [found.variance for found in _pooled(chains)])
