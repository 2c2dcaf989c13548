"""The normal models, integrated on grids, with no sampling.

Answer i is N(theta_i, kappa² s_i²), where s_i is a sixth of its width, and theta_i is N(mu, tau²).
Given tau and kappa, mu is normal, so its posterior is a mixture of normals over a grid of those.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.core.parallel import checkpoint

LEAST_ANSWERS = 5
LOG_KAPPA = (-2.0, 2.5)
DEPTH = 20
"""A grid spans where the log density is within this of its top."""
POINTS, KAPPA_POINTS = 64, 32
VALUES_A_BLOCK = 50_000


class Mixed(NamedTuple):
    """The posterior. Each row has one ratio tau / kappa, and each column one of its kappas."""

    chances: Floats
    ratios: Floats
    kappas: Floats
    means: Floats
    sds: Floats

    @property
    def estimate(self) -> float:
        """The mean of mu."""
        return self._expected(self.means)

    @property
    def sd(self) -> float:
        """The standard deviation of mu."""
        return math.sqrt(self._expected(self.sds**2 + (self.means - self.estimate) ** 2))

    def interval(self, upper_tail: float) -> tuple[float, float]:
        """The central interval of mu."""
        return self._quantile(1 - upper_tail), self._quantile(upper_tail)

    def parameters(self) -> dict[str, float]:
        """The means and standard deviations of tau and kappa."""
        found: dict[str, float] = {}
        for name, x in {"tau": self.ratios * self.kappas, "kappa": self.kappas}.items():
            found[name] = x.flat[0] + self._expected(x - x.flat[0])
            found[f"{name}_sd"] = math.sqrt(self._expected((x - found[name]) ** 2))
        return found

    def true_values(self, x: Floats, s: Floats) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of each theta."""
        first, second = np.zeros(len(x)), np.zeros(len(x))
        for row in np.flatnonzero(self.chances.sum(axis=1) > 1e-12):
            checkpoint()
            chances, pull = self.chances[row], s**2 / (self.ratios[row] ** 2 + s**2)
            shift = pull * (self.means[row] - x)
            first += chances.sum() * shift
            second += chances.sum() * shift**2 + chances @ self.sds[row] ** 2 * pull**2
            second += chances @ self.kappas[row] ** 2 * self.ratios[row] ** 2 * pull
        return x + first, np.sqrt(np.maximum(second - first**2, 0))

    def _expected(self, values: Floats) -> float:
        return float((self.chances * values).sum())

    def _quantile(self, probability: float) -> float:
        """Newton's method, kept within limits that start as Chebyshev's."""
        chances, means, sds = (
            x[self.chances > 1e-12] for x in np.broadcast_arrays(self.chances, self.means, self.sds)
        )
        mu, sd, tail = self.estimate, self.sd, min(probability, 1 - probability)
        low, high = mu - sd / math.sqrt(tail), mu + sd / math.sqrt(tail)
        mu += sd * special.ndtri(probability)
        for _ in range(100):
            z = (mu - means) / sds
            miss = chances @ special.ndtr(z) - probability
            if abs(miss) < 1e-8 * tail:
                break
            low, high = (low, mu) if miss > 0 else (mu, high)
            mu -= miss * math.sqrt(2 * math.pi) / (chances @ (np.exp(z * z / -2) / sds) + 1e-300)
            mu = mu if low < mu < high else (low + high) / 2
        return mu


class Answered:
    """Answers `x` with their respondents' own standard deviations `s`."""

    def __init__(self, x: Floats, s: Floats) -> None:
        self.x, self.s, self.centre = x, s, float(x.mean())
        self.unit = math.sqrt(x.var() + np.square(s).mean())

    def paper(self, prior_mean: float, delta: float | None, phi: float | None) -> Mixed:
        """Press and Marquis: mu is N(prior_mean, delta²), and 1 / tau² exponential with rate phi.

        Without `delta` the prior of mu is flat, and without `phi` that of tau.
        """
        of_prior = 0.0 if delta is None else delta**-2

        def at(log_tau: Floats) -> tuple[Floats, Mixed]:
            logs, precision, mean, squares = self._sums(log_tau)
            total = precision + of_prior
            squares = squares + precision * of_prior / total * (mean - prior_mean) ** 2
            prior = log_tau if phi is None else -phi * np.exp(-2 * log_tau) - 2 * log_tau
            mean = mean + of_prior / total * (prior_mean - mean)
            heights = prior - (logs + np.log(total) + squares) / 2
            return heights, Mixed(heights, np.exp(log_tau), np.ones_like(mean), mean, total**-0.5)

        return self._integrated(at)

    def hierarchical(self, kappa: float | None) -> Mixed:
        """Flat priors on mu and tau. Unless given, log kappa is N(0, 1) within `LOG_KAPPA`."""
        exact = self.x[self.s == 0]
        if self.unit == 0 or (exact.size > 1 and np.ptp(exact) == 0):
            raise InputError(
                "The answers with no width are all equal, which the hierarchical model takes for "
                "a population with no spread. Use the default method."
            )
        nodes, node_weights = special.roots_legendre(KAPPA_POINTS)
        freedom = len(self.x) - 2

        def at(log_ratio: Floats) -> tuple[Floats, Mixed]:
            # Every variance is kappa² (ratio² + s²), so the sums need no grid of kappa.
            logs, precision, mean, squares = self._sums(log_ratio)
            if kappa is None:
                with np.errstate(divide="ignore"):
                    mode = np.clip(np.log(squares / freedom) / 2, *LOG_KAPPA)
                reach = 6 / math.sqrt(freedom)
                low, high = (np.clip(mode + x, *LOG_KAPPA) for x in (-reach, reach))
                log_kappa = (low + high) / 2 + (high - low) / 2 * nodes
                prior = np.log((high - low) * node_weights) - log_kappa**2 / 2
            else:
                log_kappa, prior = np.full_like(mean, math.log(kappa)), np.zeros_like(mean)
            kappas = np.exp(log_kappa)
            heights = prior + log_ratio - freedom * log_kappa
            heights -= (logs + np.log(precision) + squares / kappas**2) / 2
            return heights, Mixed(
                heights, np.exp(log_ratio), kappas, mean, kappas / np.sqrt(precision)
            )

        return self._integrated(at)

    def _sums(self, log_spread: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """With variances spread² + s²: their logs, mu's precision and mean, and the misfit."""
        sums, block = np.empty((4, len(log_spread))), max(VALUES_A_BLOCK // len(self.x), 1)
        x, own = self.x - self.centre, self.s**2
        for first in range(0, len(log_spread), block):
            checkpoint()
            weights = 1 / (np.exp(2 * log_spread[first : first + block]) + own)
            precision = weights.sum(axis=1)
            mean = weights @ x / precision
            misfit = np.einsum("ij,ij->i", weights, np.square(x - mean[:, None]))
            logs = -np.log(weights).sum(axis=1)
            sums[:, first : first + block] = logs, precision, mean + self.centre, misfit
        return sums[0, :, None], sums[1, :, None], sums[2, :, None], sums[3, :, None]

    def _integrated(self, at: Callable[[Floats], tuple[Floats, Mixed]]) -> Mixed:
        """Scan the log of the spread, widening or narrowing, and then lay a fine grid."""
        low, high, points = math.log(self.unit) - 24, math.log(self.unit) + 8, 33
        for _ in range(30):
            grid = np.linspace(low, high, points)
            heights, mixed = at(grid[:, None])
            tops = heights.max(axis=1)
            first, last = np.flatnonzero(tops > tops.max() - DEPTH)[[0, -1]]
            is_cut = tops[[0, -1]] > tops.max() - 0.6 * DEPTH
            if is_cut.any():
                low, high = low - 8 * is_cut[0], high + 8 * is_cut[1]
                continue
            if points >= POINTS and last - first > points / 2:
                break
            low, high = grid[max(first - 1, 0)], grid[min(last + 1, points - 1)]
            points = max(POINTS, int(8 * (high - low))) if last - first > 3 else 17
        chances = np.exp(heights - heights.max())
        return mixed._replace(chances=chances / chances.sum())
