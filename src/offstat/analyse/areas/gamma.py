"""The posterior of gamma-distributed values of which only sums are known.

A sum of m values from Gamma(a, b) is Gamma(m a, b). The rate b integrates out, and the shape a is
then drawn from a grid, so no chain is needed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint

LEAST_TOTAL_SHAPE, MOST_SHAPE = 3.0, 1e6
"""The grid's ends. Below the first, which is for the whole sample, the mean has no variance."""
GRID, NEGLIGIBLE = 256, 25.0
PAPER_RATE = 0.01
"""The paper's priors on a and b are exponential with this rate."""
STOPPING_NODES, STOPPING_RUNS = 12, 100_000


class Sums(NamedTuple):
    """Each of `totals` adds up `counts` values. The prior is 1/(ab), or the paper's."""

    counts: Floats
    totals: Floats
    paper: bool = False

    def log_posterior(self, log_shapes: Floats) -> Floats:
        """Of log a, up to a constant."""
        a, size = np.exp(log_shapes), self.counts.sum()
        distinct, times = np.unique(self.counts, return_counts=True)
        whole = self.totals.sum() + PAPER_RATE * self.paper
        density = a * (self.counts @ np.log(self.totals / whole))
        density -= special.gammaln(np.outer(a, distinct)) @ times
        density += special.gammaln(size * a + self.paper)
        return np.asarray(density + (log_shapes - PAPER_RATE * a) * self.paper)

    def shapes(
        self, size: int, rng: Generator, factor: Callable[[Floats], Floats] | None = None
    ) -> Floats:
        """Draw a. `factor` gives the log of a further likelihood, on a grid of log a."""
        grid = np.linspace(np.log(LEAST_TOTAL_SHAPE / self.counts.sum()), np.log(MOST_SHAPE), GRID)
        for _ in range(2):
            heights = self.log_posterior(grid)
            held = np.flatnonzero(heights > heights.max() - NEGLIGIBLE)
            grid = np.linspace(grid[max(held[0] - 1, 0)], grid[min(held[-1] + 1, GRID - 1)], GRID)
        heights = self.log_posterior(grid) + (0 if factor is None else factor(grid))
        density = np.exp(heights - heights.max())
        below = np.append(0, np.cumsum(density[1:] + density[:-1]))
        return np.asarray(np.exp(np.interp(rng.random(size) * below[-1], below, grid)))

    def rates(self, shapes: Floats, rng: Generator) -> Floats:
        """Draw b for each a."""
        draws = rng.standard_gamma(self.counts.sum() * shapes + self.paper)
        return np.asarray(draws / (self.totals.sum() + PAPER_RATE * self.paper))


def effective_counts(counts: Floats, size_shape: float) -> Floats:
    """How many rates' plain mean is as precise as their mean weighted by gamma sizes."""
    return (counts * size_shape + 1) / (size_shape + 1)


def stopping_chances(shape: float, n: int, p: float, most: int, rng: Generator) -> Floats:
    """The chance that the linear algorithm closes an aggregate at each size up to `most`."""
    totals, largest = np.zeros(STOPPING_RUNS), np.zeros(STOPPING_RUNS)
    closed = np.zeros(most + 1)
    for size in range(1, most + 1):
        checkpoint()
        values = rng.standard_gamma(shape, totals.size)
        totals, largest = totals + values, np.maximum(largest, values)
        fails = (largest > p * totals) | (size < n)
        closed[size] = totals.size - np.count_nonzero(fails)
        totals, largest = totals[fails], largest[fails]
        if not totals.size:
            break
    return (closed + 0.5) / STOPPING_RUNS


def stopping_likelihood(counts: Floats, n: int, p: float, rng: Generator, grid: Floats) -> Floats:
    """The log chance of these sizes of aggregates, simulated at a few points of a grid of log a."""
    from scipy.interpolate import CubicSpline

    sizes, nodes = counts.astype(np.int64), np.linspace(grid[0], grid[-1], STOPPING_NODES)
    chances = [stopping_chances(np.exp(node), n, p, sizes.max(), rng)[sizes] for node in nodes]
    return np.asarray(CubicSpline(nodes, np.log(chances).sum(axis=1))(grid))
