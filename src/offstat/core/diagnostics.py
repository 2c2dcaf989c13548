"""R-hat and effective sample sizes (Vehtari et al. 2021), for many quantities at once.

Every function takes draws shaped (chain, draw, quantity). A constant quantity has nothing to
converge to: its R-hat is 1, and every draw counts.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.deferred import special
from offstat.core.parallel import checkpoint

BLOCK = 2**17
"""Quantities are taken about this many draws at a time, which bounds memory and suits the cache."""


def _in_blocks(measure: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    @functools.wraps(measure)
    def blockwise(draws: Floats) -> Floats:
        step, found = max(BLOCK // math.prod(draws.shape[:2]), 1), []
        for start in range(0, max(draws.shape[2], 1), step):
            checkpoint()
            found.append(measure(np.asarray(draws[:, :, start : start + step], np.float64)))
        return np.concatenate(found)

    return blockwise


@_in_blocks
def rhat(draws: Floats) -> Floats:
    """Rank-normalised split R-hat: the worse of those for location and for scale."""
    halves = _split(draws)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    return np.maximum(_plain_rhat(_normal_scores(halves)), _plain_rhat(_normal_scores(folded)))


@_in_blocks
def ess_bulk(draws: Floats) -> Floats:
    """Effective sample size for the centre of the distribution."""
    return _ess(_normal_scores(_split(draws)))


@_in_blocks
def ess_tail(draws: Floats) -> Floats:
    """Effective sample size for the worse of the 5% and 95% quantiles."""
    low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    return np.minimum(_ess(_split((draws <= low) * 1.0)), _ess(_split((draws <= high) * 1.0)))


def between_chain_error(draws: Floats) -> Floats:
    """Monte Carlo error of the mean, from the chains' means: valid if they sit in other modes."""
    error: Floats = draws.mean(axis=1).std(axis=0, ddof=1) / np.sqrt(len(draws))
    return error


def _split(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Floats) -> Floats:
    size = math.prod(draws.shape[:2])
    pooled = np.ascontiguousarray(draws.reshape(size, -1).T)
    order = (np.argsort(pooled) + size * np.arange(len(pooled))[:, None]).ravel()
    ordered, is_first = pooled.ravel()[order], np.ones(order.size + 1, np.bool_)
    is_first[1:-1], is_first[::size] = ordered[1:] != ordered[:-1], True
    # Tied draws share their mean rank, which is a whole number of halves.
    firsts = np.flatnonzero(is_first)
    ties = np.diff(firsts)
    by_halves = special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))
    places = np.tile(np.arange(-1, 2 * size - 1, 2), len(pooled))[firsts[:-1]]
    scores = np.empty(order.size)
    scores[order] = np.repeat(by_halves[places + ties], ties)
    return scores.reshape(-1, size).T.reshape(draws.shape)


def _variances(draws: Floats) -> tuple[Floats, Floats]:
    """The variance within chains, and the estimate of the whole that adds that between them."""
    length = draws.shape[1]
    within = draws.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (length - 1) / length + draws.mean(axis=1).var(axis=0, ddof=1)


def _plain_rhat(draws: Floats) -> Floats:
    within, whole = _variances(draws)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.ptp(draws, axis=(0, 1)) > 0, np.sqrt(whole / within), 1.0)


def _ess(draws: Floats) -> Floats:
    chains, length, _ = draws.shape
    varies = np.ptp(draws, axis=(0, 1)) > 0
    spectrum = np.fft.rfft(draws - draws.mean(axis=1, keepdims=True), 2 * length, axis=1)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    covariance = np.fft.irfft(power, axis=0)[:length] / length
    within, whole = _variances(draws)
    correlation = 1 - (within - covariance) / np.where(varies, whole, 1.0)
    correlation[0] = 1
    # Geyer: sum pairs of lags while they stay positive, and make them non-increasing.
    count = max((length - 1) // 2, 1)
    even, odd = correlation[: 2 * count : 2], correlation[1 : 2 * count : 2]
    positive = np.logical_and.accumulate(even + odd > 0)
    last = np.minimum(positive.sum(axis=0), count - 1)
    pairs = np.minimum.accumulate(even + odd) * (np.arange(count)[:, None] < last)
    time: Floats = 2 * pairs.sum(axis=0) - 1 + np.maximum(even[last, np.arange(last.size)], 0)
    total = chains * length
    return np.where(varies, total / np.maximum(time, 1 / math.log10(total)), float(total))
