"""Bayes factors for quantities' being zero: posterior over prior density there (Savage-Dickey)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.models.simultaneous.correlations import log_volume
from offstat.models.simultaneous.structure import Structure
from offstat.models.simultaneous.system import System
from offstat.results.posterior import Posterior

WINDOWS = np.geomspace(0.5, 16, 16)
DRAWS_A_DIMENSION = 250


class Evidence(NamedTuple):
    """The log Bayes factor for zero. Where zero lies beyond all the draws, it is an upper bound."""

    log_factor: float
    is_bound: bool

    @property
    def factor(self) -> float:
        """Over 1, the data favour zero."""
        return math.exp(min(self.log_factor, 700))


def exogeneity(structure: Structure) -> list[str]:
    """The correlations of inputs, which depend on no outcome, with the outcomes that do."""
    is_output = structure.feeds.sum(axis=0) > 0
    is_input = (structure.feeds.sum(axis=1) > 0) & ~is_output
    return [
        name
        for name, (k, j) in structure.correlations.items()
        if (is_input[k] and is_output[j]) or (is_input[j] and is_output[k])
    ]


def evidence(system: System, posterior: Posterior, zero: Sequence[str], rng: Generator) -> Evidence:
    """For these coefficients and correlations of the system."""
    structure = system.structure
    places = [structure.coefficients.index(x) for x in zero if x not in structure.correlations]
    weights, free = system.to_user[places], structure.free.copy()
    root = weights @ np.linalg.inv(system.prior_root)
    prior = _log_normal(system.shift[places] + weights @ system.prior_mean, root @ root.T)[0]
    for k, j in (structure.correlations[x] for x in zero if x in structure.correlations):
        free[k, j] = free[j, k] = False
    if len(places) < len(zero):
        prior += log_volume(free, rng) - log_volume(structure.free, rng)
    draws = [
        np.arctanh(posterior.draws[x]) if x in structure.correlations else posterior.draws[x]
        for x in zero
    ]
    density, is_bound = log_density_at_zero(np.stack(draws, axis=-1).reshape(-1, len(zero)))
    return Evidence(density - prior, is_bound)


def log_density_at_zero(draws: Floats) -> tuple[float, bool]:
    """By a normal fit to the draws under the narrowest normal window at zero that holds enough.

    That is exact for normal draws under any window, and local otherwise (Hjort and Jones 1996).
    Beyond the draws, the fit to all of them is trusted for only half of the way out, as a bound.
    """
    mean, covariance = draws.mean(axis=0), np.atleast_2d(np.cov(draws.T))
    whole, distance = _log_normal(mean, covariance)
    inverse = np.linalg.inv(np.linalg.cholesky(covariance))
    whitened = (draws - mean) @ inverse.T
    reach = np.linalg.norm(whitened[whitened @ (inverse @ mean) <= 0], axis=1).max()
    if distance > reach:
        return whole + (distance**2 - (distance + reach) ** 2 / 4) / 2, True
    squares = ((draws @ inverse.T) ** 2).sum(axis=1)
    for window in WINDOWS:
        weights = np.exp(-squares / window**2 / 2)
        if weights.sum() ** 2 > DRAWS_A_DIMENSION * mean.size * (weights @ weights):
            near = np.atleast_2d(np.cov(draws.T, aweights=weights))
            local = _log_normal(weights @ draws / weights.sum(), near)[0]
            return local + math.log(weights.mean()), False
    return whole, False


def _log_normal(mean: Floats, covariance: Floats) -> tuple[float, float]:
    """The log density at zero, and zero's distance in sds."""
    root = np.linalg.cholesky(covariance)
    distance = float(np.linalg.norm(np.linalg.solve(root, mean)))
    volume = float(np.log(np.diag(root) * math.sqrt(2 * math.pi)).sum())
    return -(distance**2) / 2 - volume, distance
