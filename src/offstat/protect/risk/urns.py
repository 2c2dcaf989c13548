"""Urn models fitted to the sample alone. Equation numbers are Fienberg and Makov's (2001).

In each, a cell with f records gains BetaBinomial(N - n, a, theta + n - a) more in the population:
a = f for Ewens, f - d for Pitman-Yor, and f + theta q for the log-linear urn.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from offstat.core.arrays import Floats, Ints
from offstat.core.errors import InputError
from offstat.protect.risk.survey import Estimate, Settings, Survey, total_variances, totals

NODES = 31
VAGUE_MIXTURE = ((0.5, 100.0, 1.5), (0.5, 10_000.0, 1.5))


class Urn(NamedTuple):
    """One value of the parameters. `bonus` is a - f, for all cells or for each."""

    theta: float
    population: float
    bonus: float | Floats = 0.0


def ewens(survey: Survey, settings: Settings) -> Estimate:
    """The posterior (7) of theta under a prior that is flat in its logarithm."""
    return from_log_posterior(survey, lambda theta: _likelihood(survey, theta))


def mixture_prior(survey: Survey, settings: Settings) -> Estimate:
    """As `ewens`, under a mixture of log-normal priors: (8), averaged rather than plugged in."""
    try:
        share, median, sd = np.array(settings.prior or VAGUE_MIXTURE, np.float64).T
        if not (np.ndim(share) == 1 and np.min([share, median, sd]) > 0):
            raise ValueError
    except ValueError:
        raise InputError("prior must list (share, median, sd of the log), all positive.") from None

    def log_posterior(theta: Floats) -> Floats:
        z = np.log(theta[:, None] / median) / sd
        prior: Floats = special.logsumexp(np.log(share / sd) - z**2 / 2, axis=1)
        return prior + _likelihood(survey, theta)

    return from_log_posterior(survey, log_posterior)


def samuels(survey: Survey, settings: Settings) -> Estimate:
    """Samuels's urn (6), with theta and M set to give the sample's cells and uniques on average."""
    n, cells = survey.records, len(survey.cells.size)
    uniques = max(int(np.sum(survey.cells.size == 1)), 1)

    def excess(log_total: float) -> float:
        total = math.exp(log_total)
        expected_cells = special.digamma(total + n) - special.digamma(total)
        return float(expected_cells * (n + total - 1) / n - cells / uniques)

    theta = total = fitted_theta(n, cells)
    low, high = math.log(theta), _log_range(n)[1]
    if excess(low) > 0:  # otherwise M would be negative, and Ewens's urn stands
        total = math.exp(optimize.brentq(excess, low, high) if excess(high) < 0 else high)
        theta = min(uniques * (n + total - 1) / n, total)
    return averaged(survey, [Urn(total, survey.population)], {"theta": theta, "M": total - theta})


def pitman_yor(survey: Survey, settings: Settings) -> Estimate:
    """The two-parameter urn, by maximum likelihood."""
    n, (size, cells) = survey.records, np.unique(survey.cells.size, return_counts=True)
    earlier = np.arange(1, cells.sum())

    def cost(x: Floats) -> float:
        theta, discount = math.exp(x[0]), x[1]
        opened = np.log(theta + discount * earlier).sum() + special.betaln(theta + 1, max(n - 1, 1))
        return -float(
            opened + cells @ (special.gammaln(size - discount) - math.lgamma(1 - discount))
        )

    start = [math.log(fitted_theta(n, int(cells.sum()))) - 1, 0.3]
    options = {"xatol": 1e-6, "fatol": 1e-6}
    bounds = [(-10, 30), (0, 0.999)]
    x = optimize.minimize(cost, start, method="Nelder-Mead", bounds=bounds, options=options).x
    theta, discount = math.exp(x[0]), float(x[1])
    urn = Urn(theta, survey.population, -discount)
    return averaged(survey, [urn], {"theta": theta, "discount": discount})


def loglinear_urn(survey: Survey, settings: Settings) -> Estimate:
    """Section 5: the cells are Dirichlet around the product of the sample's margins."""
    n, cells = survey.records, survey.cells
    margins = zip(survey.columns.values(), cells.codes.T, strict=True)
    independent = np.prod([column.counts[codes] / n for column, codes in margins], axis=0)

    def cost(log_theta: float) -> float:
        theta = math.exp(log_theta)
        return float(
            special.betaln(theta * independent, cells.size).sum() - special.betaln(theta, n)
        )

    theta = math.exp(optimize.minimize_scalar(cost, bounds=_log_range(n), method="bounded").x)
    return averaged(survey, [Urn(theta, survey.population, theta * independent)], {"theta": theta})


def log_likelihood(theta: Floats, records: int | Ints, cells: int | Ints) -> Floats:
    """Ewens's likelihood (2) of the number of cells, up to a constant."""
    value: Floats = cells * np.log(theta) + special.betaln(theta, records)
    return value


def fitted_theta(records: int, cells: int) -> float:
    """The exact maximum likelihood estimate, which (5) approximates."""
    fit = optimize.minimize_scalar(
        lambda x: -log_likelihood(np.exp(x), records, cells),
        bounds=_log_range(records),
        method="bounded",
        options={"xatol": 1e-7},
    )
    return math.exp(fit.x)


def from_log_posterior(survey: Survey, log_posterior: Callable[[Floats], Floats]) -> Estimate:
    """Average over a posterior density of log theta, on a grid that closes in on its mass."""
    low, high = _log_range(survey.records)
    for _ in range(3):
        grid = np.linspace(low, high, 201)
        density = log_posterior(np.exp(grid))
        inside = np.flatnonzero(density > density.max() - 12)
        low, high = grid[max(inside[0] - 1, 0)], grid[min(inside[-1] + 1, grid.size - 1)]
    theta = np.exp(np.linspace(low, high, NODES))
    chance = special.softmax(log_posterior(theta))
    urns = [Urn(value, survey.population) for value in theta]
    return averaged(survey, urns, {"theta": float(chance @ theta)}, chance)


def averaged(
    survey: Survey,
    urns: Sequence[Urn],
    parameters: Mapping[str, float],
    chance: Floats | None = None,
) -> Estimate:
    """The estimate over urns with these chances, by default equal."""
    size = survey.cells.size
    p_unique, risk, within, means = np.zeros(size.size), np.zeros(size.size), np.zeros(3), []
    chance = np.full(len(urns), 1 / len(urns)) if chance is None else chance
    for urn, weight in zip(urns, chance, strict=True):
        alone, mean, variance = _moments(size, urn)
        p_unique += weight * alone
        risk += weight * mean
        within += weight * total_variances(size, alone, variance)
        means.append(totals(size, alone, mean))
    between = chance @ np.square(np.array(means) - totals(size, p_unique, risk))
    return Estimate(p_unique, risk, within + between, parameters=parameters)


def _likelihood(survey: Survey, theta: Floats) -> Floats:
    return log_likelihood(theta, survey.records, len(survey.cells.size))


def _log_range(records: int) -> tuple[float, float]:
    """Bounds for log theta, which has no maximum when every record is unique."""
    return math.log(1e-3), math.log(1e3 * records**2)


def _moments(size: Ints, urn: Urn) -> tuple[Floats, Floats, Floats]:
    """P(F = 1), and the mean and variance of 1 / F, by summing the beta-binomial.

    The first 200 terms are summed exactly, and the smooth rest on a grid 1% apart.
    """
    n = int(size.sum())
    outside = max(round(urn.population) - n, 0)
    steps = np.geomspace(1, outside + 1, 2 + int(100 * math.log(outside + 1))).round() - 1
    x = np.union1d(np.arange(min(outside, 200) + 1), steps)
    widths = np.diff(x, prepend=-1) / 2 + np.diff(x, append=outside + 1) / 2
    log_ways = np.log(widths) - special.betaln(x + 1, outside - x + 1)
    shapes, kind = np.unique(size + 1j * np.round(size + urn.bonus, 3), return_inverse=True)
    parts = []
    for part in np.array_split(shapes[:, None], 1 + shapes.size // 1000):
        f, a = part.real, np.maximum(part.imag, 1e-3)
        b = np.maximum(urn.theta + n - a, 1e-9)
        chance = special.softmax(log_ways + special.betaln(a + x, b + outside - x), axis=1)
        first, second = ((chance / (f + x) ** power).sum(axis=1) for power in (1, 2))
        parts.append([chance[:, 0] * (f[:, 0] == 1), first, np.maximum(second - first**2, 0)])
    alone, mean, variance = np.concatenate(parts, axis=1)[:, kind]
    return alone, mean, variance
