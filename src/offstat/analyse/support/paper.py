"""The sampler for the model of Raim and others (2022): Y = X beta + B eta + xi.

beta is N(0, 10), and the variances of eta and of xi are inverse gamma with shape 1. Laplace noise
is normal with an exponential variance. Those priors give the posterior several modes, in which
Gibbs sampling sticks. So each standard deviation takes Metropolis steps that jump between the
modes, with xi integrated out, and for eta's also with every coefficient.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats, for_kernel
from offstat.core.chains import Answer, Block, Draws, Sampling, run_chains
from offstat.core.kernel import kernel
from offstat.core.parallel import Pool, checkpoint
from offstat.release.privacy import Laplace, PrivacyNoise
from offstat.stats.metropolis import find_mode

BETA_VARIANCE, DF = 10.0, 4.0
WORK_A_CALL = 300_000_000
ETA, XI = range(2)


class _Problem(NamedTuple):
    columns: Floats
    """X, B and last the published counts."""
    fixed: int
    prior_scale: float
    laplace_scale: float
    """0 for noise whose variance is fixed."""
    modes: Floats
    """For eta and for xi, and for each mode: the log standard deviation, and its spread."""


def sample_paper(
    counts: Floats,
    fixed: Floats,
    spatial: Floats,
    noise: PrivacyNoise | None,
    *,
    prior_scale: float,
    finish: Callable[[Draws], Answer],
    sampling: Sampling,
    rng: Generator,
    pool: Pool,
) -> Answer:
    """Draw `sources`, `beta`, `eta`, `sd_eta` and `sd_xi`, and hand them to `finish`."""
    columns = for_kernel(np.column_stack([fixed, spatial, counts]), np.float64)
    variance = 0.0 if noise is None else noise.sd**2
    modes = _modes(columns, fixed.shape[1], prior_scale, variance)
    scale = noise.scale if isinstance(noise, Laplace) else 0.0
    return run_chains(
        _advance,
        _Problem(columns, fixed.shape[1], prior_scale, scale, modes),
        start=(modes[:, 0, 0].copy(), np.full(counts.size, variance)),
        finish=finish,
        sampling=replace(sampling, draws=sampling.draws or (1000 if counts.size <= 300 else 250)),
        rng=rng,
        pool=pool,
        rows=["sources"],
        warm_up=100,
    )


def _modes(columns: Floats, fixed: int, prior_scale: float, variance: float) -> Floats:
    """The modes that matter, the highest first, if the noise were normal."""
    gram, size = columns.T @ columns, columns.shape[1] - 1

    def log_density(points: Floats) -> Floats:
        heights = []
        for log_eta, log_xi in points:
            total = math.exp(2 * log_xi) + variance
            height = _evidence(gram / total, fixed, log_eta) - len(columns) * math.log(total) / 2
            heights.append(height + _prior(log_eta, prior_scale) + _prior(log_xi, prior_scale))
        return np.array(heights)

    ends = math.log(prior_scale) / 2, math.log(prior_scale + gram[size, size] / len(columns)) / 2
    found: list[tuple[float, Floats, Floats]] = []
    for start in itertools.product(ends, ends):
        mode, covariance = find_mode(log_density, np.array(start))
        spreads = np.sqrt(np.diag(covariance))
        if all((np.abs(mode - other) > spreads / 2).any() for _, other, _ in found):
            found.append((log_density(mode[None])[0], mode, spreads))
    found.sort(key=lambda entry: -entry[0])
    kept = [(mode, 1.2 * spreads) for height, mode, spreads in found if height > found[0][0] - 20]
    return for_kernel(np.transpose(kept, (2, 0, 1)), np.float64)


def _advance(
    problem: _Problem, state: tuple[Floats, Floats], rng: Generator, steps: int
) -> Block[tuple[Floats, Floats]]:
    logs, variances = state[0].copy(), state[1].copy()
    areas, width = problem.columns.shape
    draws, block = np.empty((steps, areas + width + 1)), WORK_A_CALL // (areas * width**2) + 1
    for first in range(0, steps, block):
        checkpoint()
        _sweeps(*problem, logs, variances, draws[first : first + block], rng)
    sources, beta, eta, sds = np.split(draws, [areas, areas + problem.fixed, -2], axis=1)
    named = {"beta": beta, "eta": eta, "sd_eta": sds[:, ETA], "sd_xi": sds[:, XI]}
    return Block((logs, variances), rng, {"sources": sources, **named})


@kernel
def _sweeps(
    columns: Floats,
    fixed: int,
    prior_scale: float,
    laplace_scale: float,
    modes: Floats,
    logs: Floats,
    variances: Floats,
    draws: Floats,
    rng: Generator,
) -> None:
    areas, size = len(columns), columns.shape[1] - 1
    gram, residuals = np.empty((size + 1, size + 1)), np.empty(areas)
    for draw in draws:
        _weighted_gram(columns, variances, math.exp(2 * logs[XI]), gram)
        factor = gram.copy()
        height = _evidence(factor, fixed, logs[ETA]) + _prior(logs[ETA], prior_scale)
        for move in range(3):
            offer, bias = _offer(logs[ETA], modes[ETA], move != 1, rng)
            other = gram.copy()
            new = _evidence(other, fixed, offer) + _prior(offer, prior_scale)
            if new - height - bias + rng.standard_exponential() > 0:
                logs[ETA], height, factor = offer, new, other
        coefficients = draw[areas : areas + size]
        for i in range(size - 1, -1, -1):
            total = factor[i, size] + math.sqrt(factor[i, i]) * rng.standard_normal()
            for k in range(i + 1, size):
                total -= factor[i, k] * coefficients[k]
            coefficients[i] = total / factor[i, i]
        for area in range(areas):
            total = columns[area, size]
            for k in range(size):
                total -= columns[area, k] * coefficients[k]
            residuals[area] = total
        height = _fit(residuals, variances, logs[XI]) + _prior(logs[XI], prior_scale)
        for move in range(4):
            offer, bias = _offer(logs[XI], modes[XI], move % 2 == 0, rng)
            new = _fit(residuals, variances, offer) + _prior(offer, prior_scale)
            if new - height - bias + rng.standard_exponential() > 0:
                logs[XI], height = offer, new
        own = math.exp(2 * logs[XI])
        for area in range(areas):
            share = variances[area] / (own + variances[area])
            error = share * residuals[area] + math.sqrt(share * own) * rng.standard_normal()
            draw[area] = columns[area, size] - error
            if laplace_scale > 0:
                variances[area] = _noise_variance(error, laplace_scale, rng)
        draw[-2], draw[-1] = math.exp(logs[ETA]), math.exp(logs[XI])


@kernel
def _weighted_gram(columns: Floats, variances: Floats, own: float, gram: Floats) -> None:
    gram.fill(0.0)
    for area in range(len(columns)):
        row, weight = columns[area], 1 / (own + variances[area])
        for i in range(row.size):
            scaled, sums, rest = weight * row[i], gram[i, i:], row[i:]
            for k in range(rest.size):
                sums[k] += scaled * rest[k]


@kernel
def _evidence(gram: Floats, fixed: int, log_eta: float) -> float:
    """The log chance of the counts, but for the errors' determinant. `gram` becomes its factor."""
    size, precision = len(gram) - 1, math.exp(-2 * log_eta)
    total = -(size - fixed) * log_eta
    for i in range(size):
        gram[i, i] += 1 / BETA_VARIANCE if i < fixed else precision
        total -= math.log(gram[i, i]) / 2
        inverse = 1 / gram[i, i]
        for j in range(i + 1, size + 1):
            share, row, pivot = gram[i, j] * inverse, gram[j, j:], gram[i, j:]
            for k in range(row.size):
                row[k] -= share * pivot[k]
    return float(total - gram[size, size] / 2)


@kernel
def _fit(residuals: Floats, variances: Floats, log_xi: float) -> float:
    own, total = math.exp(2 * log_xi), 0.0
    for area in range(residuals.size):
        total -= math.log(own + variances[area]) + residuals[area] ** 2 / (own + variances[area])
    return total / 2


@kernel
def _prior(log_sd: float, scale: float) -> float:
    return -2 * log_sd - scale * math.exp(-2 * log_sd)


@kernel
def _offer(now: float, modes: Floats, jumps: bool, rng: Generator) -> tuple[float, float]:
    """A random step, or a t draw about any mode; and the log ratio of the proposal's densities."""
    centre, spread = modes[int(rng.random() * len(modes))]
    if not jumps:
        return now + 2 * spread * rng.standard_normal(), 0.0
    offer, there, back = centre + spread * rng.standard_t(DF), 0.0, 0.0
    for centre, spread in modes:
        there += (DF + ((offer - centre) / spread) ** 2) ** (-(DF + 1) / 2) / spread
        back += (DF + ((now - centre) / spread) ** 2) ** (-(DF + 1) / 2) / spread
    return offer, math.log(there / back)


@kernel
def _noise_variance(error: float, scale: float, rng: Generator) -> float:
    """The inverse of an inverse Gaussian draw, in a form that holds as the error nears 0."""
    middle, half = scale * abs(error), (scale * rng.standard_normal()) ** 2 / 2
    larger = middle + half + math.sqrt(half * (half + 2 * middle))
    return larger if rng.random() * (larger + middle) <= larger else middle**2 / larger
