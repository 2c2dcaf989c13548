"""Maximum likelihood loadings of a correlation matrix R.

Given the uniquenesses psi, the best loadings come from the eigenvectors of psi^-1/2 R psi^-1/2.
What is left is minimised over log psi by Newton's method, with the exact Hessian: the likelihood
can be so flat that gradient methods stop well short.
"""

from typing import NamedTuple

import numpy as np

from offstat.core.arrays import Flags, Floats
from offstat.core.errors import ConvergenceError

LEAST_UNIQUENESS = 0.005
FIRST_STARTS, STARTS, MOST_ALONE = 3, 9, 20
EM_STEPS, MOST_STEPS, LONGEST_STEP = 12, 500, 2.0
_FLOOR = float(np.log(LEAST_UNIQUENESS))


class Solution(NamedTuple):
    """Unrotated loadings. The discrepancy is twice the log likelihood ratio, for each record."""

    loadings: Floats
    uniquenesses: Floats
    discrepancy: float


class _Ends(NamedTuple):
    """Where each of several descents ended."""

    logs: Floats
    discrepancies: Floats
    have_converged: Flags


def freedom(variables: int, factors: int) -> int:
    """How many more correlations there are than parameters."""
    return ((variables - factors) ** 2 - variables - factors) // 2


def most_factors(variables: int) -> int:
    """The largest number of factors that the correlations can determine."""
    return max(q for q in range(variables) if freedom(variables, q) >= 0)


def usual_start(correlations: Floats, factors: int) -> Floats:
    """Joreskog's: a share of what the other variables leave unexplained."""
    return (1 - factors / (2 * len(correlations))) / np.diag(np.linalg.inv(correlations))


def maximise(correlations: Floats, factors: int, start: Floats | None = None) -> Solution:
    """The best of several local maxima, or the one that is reached from `start`."""
    if start is None:
        ends = _search(correlations, factors)
    else:
        ends = _descend(correlations, factors, start[None])
    best = np.argmin(ends.discrepancies + 1e-11 * ~ends.have_converged)
    logs = ends.logs[best]
    values, vectors = (x[0, ..., ::-1][..., :factors] for x in _eigen(correlations, logs[None]))
    loadings = np.exp(logs / 2)[:, None] * vectors * np.sqrt(np.maximum(values - 1, 0))
    solution = Solution(loadings, np.exp(logs), float(ends.discrepancies[best]))
    if not ends.have_converged[best]:
        raise ConvergenceError("The likelihood has no clear maximum. Try fewer factors.", solution)
    return solution


def components(correlations: Floats, count: int) -> Solution:
    """The leading principal components, as loadings."""
    values, vectors = np.linalg.eigh(correlations)
    loadings = vectors[:, ::-1][:, :count] * np.sqrt(values[::-1][:count])
    return Solution(loadings, np.maximum(1 - np.sum(loadings**2, axis=1), 0), np.nan)


def _search(correlations: Floats, factors: int) -> _Ends:
    """Local minima, from starts that are the same in every run and for any order of columns."""
    size = len(correlations)
    most, usual = usual_start(correlations, 0), usual_start(correlations, factors)
    shares = np.random.default_rng(0).uniform(size=(STARTS, size))[:, most.argsort().argsort()]
    first = _descend(correlations, factors, np.vstack([usual, shares[:FIRST_STARTS] * most]))
    if np.ptp(first.discrepancies) < 1e-9 and first.logs.min() > _FLOOR:
        return first
    # Minima mostly differ in which variables have a factor to themselves, so try each in turn.
    alone = np.where(np.eye(size)[most.argsort()[:MOST_ALONE]], LEAST_UNIQUENESS, usual)
    more = _descend(correlations, factors, np.vstack([shares[FIRST_STARTS:] * most, alone]))
    return _Ends._make(map(np.concatenate, zip(first, more, strict=True)))


def _descend(correlations: Floats, factors: int, starts: Floats) -> _Ends:
    """Run the descents side by side. A step that gains nothing is tried again, shorter."""
    logs = np.log(_nearer(correlations, factors, starts.clip(LEAST_UNIQUENESS, 1)))
    steps, slopes = np.zeros_like(logs), np.full(len(logs), np.inf)
    lowest, active = np.full(len(logs), np.inf), np.arange(len(logs))
    for _ in range(MOST_STEPS):
        trials = (logs[active] + steps[active]).clip(_FLOOR, 0)
        values, vectors = _eigen(correlations, trials)
        is_rest = (values < 1) | (np.arange(len(correlations)) < len(correlations) - factors)
        found = np.sum(is_rest * (values - 1 - np.log(values)), axis=1)
        gains = found < lowest[active]
        steps[active[~gains]] /= 3
        if (moved := active[gains]).size:
            logs[moved], lowest[moved] = trials[gains], found[gains]
            derivatives = _derivatives(values[gains], vectors[gains], is_rest[gains], factors)
            steps[moved], slopes[moved] = _newton(logs[moved], *derivatives)
        active = active[(slopes[active] > 1e-8) & (np.abs(steps[active]).max(axis=1) > 1e-8)]
        if not active.size:
            break
    have_converged = slopes < 1e-5  # rounding can hide the last of the gain
    have_converged[active] = False
    return _Ends(logs, lowest, have_converged)


def _nearer(correlations: Floats, factors: int, starts: Floats) -> Floats:
    """Some steps of EM, with the factors' covariance as a free parameter (Liu, Rubin and Wu 1998).

    Far from a minimum they gain as much as Newton's, and they need no eigenvectors.
    """
    values, vectors = (x[..., -factors:] for x in _eigen(correlations, np.log(starts)))
    psi, identity = starts[:, :, None], np.eye(factors)
    loadings = vectors * np.sqrt(psi * np.maximum(values[:, None] - 1, 0.01))
    for _ in range(EM_STEPS):
        doubt = np.linalg.inv(identity + loadings.mT @ (loadings / psi))
        weights = loadings / psi @ doubt
        shared = correlations @ weights
        loadings = shared @ np.linalg.inv(np.linalg.cholesky(doubt + weights.mT @ shared)).mT
        psi = np.maximum(1 - (loadings**2).sum(axis=2, keepdims=True), LEAST_UNIQUENESS)
    return psi[:, :, 0]


def _eigen(correlations: Floats, logs: Floats) -> tuple[Floats, Floats]:
    scales = np.exp(-logs / 2)
    values, vectors = np.linalg.eigh(correlations * scales[:, None] * scales[:, :, None])
    return values, vectors


def _derivatives(
    values: Floats, vectors: Floats, is_rest: Flags, factors: int
) -> tuple[Floats, Floats]:
    """From the perturbation of eigenpairs: d value[m] / d logs[j] = -value[m] vectors[j, m]^2."""
    rest = vectors * is_rest[:, None]
    hessians = ((rest * values[:, None]) @ rest.mT) * (rest @ rest.mT)
    for place in range(-factors, 0):
        value, vector = values[:, place, None], (vectors - rest)[:, :, place, None]
        pulls = (values - 1) * (values + value) / np.minimum(values - value, -1e-10)
        hessians += ((rest * pulls[:, None]) @ rest.mT) * (vector * vector.mT)
    return np.sum(rest**2 * (1 - values[:, None]), axis=2), hessians


def _newton(logs: Floats, gradients: Floats, hessians: Floats) -> tuple[Floats, Floats]:
    """The steps, and the steepest slope that no bound blocks."""
    free = ~(((logs < _FLOOR + 1e-6) & (gradients > 0)) | ((logs > -1e-6) & (gradients < 0)))
    gradients = gradients * free
    is_free_pair = free[:, None] & free[:, :, None]
    curvatures, axes = np.linalg.eigh(np.where(is_free_pair, hessians, np.eye(logs.shape[1])))
    # Taking each curvature's size, and limiting each stride, makes this a way down anywhere.
    slopes = (gradients[:, None] @ axes)[:, 0]
    strides = slopes / np.maximum(np.abs(curvatures), np.abs(slopes) / LONGEST_STEP + 1e-12)
    return -(axes @ strides[:, :, None])[:, :, 0], np.abs(gradients).max(axis=1)
