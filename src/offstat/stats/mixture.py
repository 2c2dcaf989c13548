"""A latent class mixture for categorical records, by collapsed Gibbs sampling.

A record falls in class c with probability pi_c, and then takes level l of variable j with
probability phi_cj[l], independently across variables. The priors are

    pi ~ Dirichlet(alpha / K)     phi_cj ~ Dirichlet(beta_j m_j)     m_j ~ Dirichlet(1 / L_j)

with Gamma(1, rate 0.1) on alpha and each beta_j. Learning the centres m_j is what lets small
classes survive, and with them the rare cells that disclosure risk is about.

All variables' levels share one numbering: variable j has the rows `starts[j]:starts[j + 1]` of
every (level, class) array, so a record reads one contiguous row for each variable.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.draws import dirichlet, log_beta, occupied_tables
from offstat.core.kernel import inlined, kernel
from offstat.core.parallel import checkpoint

CLASSES = 64
PRIOR_RATE = 0.1
HELD_SWEEPS = 10
"""Sweeps before the priors are learnt: until classes have formed, they would learn to have none."""
LANES = 8
"""Classes are summed in this many independent runs, which the processor overlaps."""
WEIGHT_BANDS = 10


class Parameters(NamedTuple):
    """One posterior draw: class shares, and profiles as (level, class)."""

    shares: Floats
    profiles: Floats


class Mixture:
    """One chain's state. `codes` is (record, variable), and `sizes` counts each one's levels."""

    def __init__(
        self, codes: Codes, sizes: Sequence[int], rng: Generator, classes: int = CLASSES
    ) -> None:
        self.rng = rng
        self.starts = level_starts(sizes)
        self.levels: Codes = np.add(codes, self.starts[:-1], dtype=np.int32, order="C")
        self.member = np.full(len(codes), -1, np.int32)
        self.counts = np.zeros((self.starts[-1], classes), np.int32)
        self.alpha = 10.0
        self.beta = np.ones(len(sizes))
        held = np.bincount(self.levels.ravel(), minlength=self.starts[-1])
        self.prior: Floats = np.maximum(held, 0.5) / len(codes)
        """beta_j m_j, by level."""
        self.sweeps = 0

    @property
    def class_sizes(self) -> Ints:
        """Records in each class."""
        sizes: Ints = self.counts[: self.starts[1]].sum(axis=0, dtype=np.int64)
        return sizes

    def codes(self, variable: int) -> Codes:
        """One variable's present codes."""
        return self.levels[:, variable] - int(self.starts[variable])

    def run(self, sweeps: int) -> None:
        """Make several sweeps."""
        for _ in range(sweeps):
            self.sweep()

    def sweep(self) -> None:
        """Reseat every record, then update the priors; O(records x variables x classes)."""
        checkpoint()
        _reseat(
            self.levels,
            self.member,
            self.counts,
            self.counts + self.prior[:, None],
            self.prior,
            self.class_sizes,
            self.alpha,
            self.beta,
            self.rng.random(len(self.member)),
        )
        self.sweeps += 1
        if self.sweeps > HELD_SWEEPS:
            self.alpha = _learn_priors(
                self.counts,
                self.class_sizes,
                self.starts,
                self.alpha,
                self.beta,
                self.prior,
                self.rng,
            )

    def is_crowded(self) -> bool:
        """Whether over 90% of the classes are in use, so that the data want more."""
        return bool(np.mean(self.class_sizes > 0) > 0.9)

    def double_classes(self) -> None:
        """Add as many empty classes as there are now."""
        self.counts = np.hstack([self.counts, np.zeros_like(self.counts)])

    def mean(self) -> Parameters:
        """The posterior means of the shares and profiles, given the seating."""
        shares, weights = (
            self.class_sizes + self.alpha / self.counts.shape[1],
            self.counts + self.prior[:, None],
        )
        totals = np.add.reduceat(weights, self.starts[:-1]).repeat(np.diff(self.starts), axis=0)
        return Parameters(shares / shares.sum(), weights / totals)

    def draw(self) -> Parameters:
        """Draw the shares and profiles given the seating."""
        sizes = self.class_sizes
        shares = dirichlet(sizes.astype(np.float64) + self.alpha / sizes.size, self.rng)
        return Parameters(shares, _draw_profiles(self.counts, self.prior, self.starts, self.rng))


def level_starts(sizes: Sequence[int]) -> Ints:
    """Where each variable's levels begin in the shared numbering, and where the last ends."""
    return np.cumsum([0, *sizes], dtype=np.int64)


def weight_bands(weights: Floats) -> Codes:
    """Survey weights as one more variable: each distinct weight, or tenths if there are many."""
    values, band = np.unique(weights, return_inverse=True)
    if values.size > WEIGHT_BANDS:
        # Halving the lowest tenth twice matters: the smallest weights carry the most risk.
        edges = np.quantile(weights, [0.025, 0.05, *np.arange(1, WEIGHT_BANDS) / WEIGHT_BANDS])
        band = np.unique(np.searchsorted(edges, weights), return_inverse=True)[1]
    return band.astype(np.int32)


@kernel
def cell_masses(levels: Codes, class_mass: Floats, profiles: Floats) -> Floats:
    """For each row of `levels`, the sum over classes of mass times the product of its profiles."""
    masses = np.empty(len(levels))
    product, lanes = np.empty(class_mass.size), np.empty(LANES)
    for row in range(len(levels)):
        _multiply_out(levels, row, class_mass, profiles, product)
        masses[row] = _sum_in_lanes(product, lanes)
    return masses


@inlined
def _multiply_out(levels: Codes, row: int, base: Floats, factors: Floats, product: Floats) -> None:
    """Multiply `base` by the row's factors, two variables to a pass over the classes."""
    width, first = levels.shape[1], np.uint32(levels[row, 0])
    if width % 2:
        for c in range(product.size):
            product[c] = base[c] * factors[first, c]
    else:
        second = np.uint32(levels[row, 1])
        for c in range(product.size):
            product[c] = base[c] * factors[first, c] * factors[second, c]
    for j in range(2 - width % 2, width, 2):
        first, second = np.uint32(levels[row, j]), np.uint32(levels[row, j + 1])
        for c in range(product.size):
            product[c] *= factors[first, c] * factors[second, c]


@inlined
def _sum_in_lanes(product: Floats, lanes: Floats) -> float:
    """Fill `lanes` with the sums of every `LANES`-th entry, and return the total."""
    total = 0.0
    for lane in range(LANES):
        part = 0.0
        for block in range(product.size // LANES):
            part += product[block * LANES + lane]
        lanes[lane] = part
        total += part
    return total


@inlined
def _pick(product: Floats, lanes: Floats, target: float) -> int:
    """The class at which the running sum passes `target`, found without branches."""
    lane, reached, below = 0, 0.0, 0.0
    for i in range(LANES - 1):
        reached += lanes[i]
        lane += reached <= target
        below = reached if reached <= target else below
    block = 0
    for i in range(product.size // LANES - 1):
        below += product[np.uint32(lane + LANES * i)]
        block += below <= target
    return lane + LANES * block


@kernel
def _seat_factor(size: int, prior_size: float, beta: Floats) -> float:
    """The part of a class's probability that is the same for every record."""
    scale = 1.0
    for j in range(beta.size):
        scale *= size + beta[j]
    return (size + prior_size) / scale


@kernel
def _reseat(
    levels: Codes,
    member: Codes,
    counts: Codes,
    smoothed: Floats,
    prior: Floats,
    sizes: Ints,
    alpha: float,
    beta: Floats,
    uniforms: Floats,
) -> None:
    """One sweep. `smoothed` is `counts` plus `prior`; a record with class -1 is not yet seated."""
    classes, each = sizes.size, alpha / sizes.size
    base, base_without = np.empty(classes), np.empty(classes)
    product, lanes = np.empty(classes), np.empty(LANES)
    for c in range(classes):
        base[c] = _seat_factor(sizes[c], each, beta)
        base_without[c] = _seat_factor(sizes[c] - 1, each, beta)
    for row in range(len(levels)):
        own = member[row]
        _multiply_out(levels, row, base, smoothed, product)
        if own >= 0:  # most records stay, so leave this one out here rather than in the counts
            product[own] = base_without[own]
            for j in range(levels.shape[1]):
                level = np.uint32(levels[row, j])
                product[own] *= counts[level, own] - 1 + prior[level]
        member[row] = new = _pick(product, lanes, uniforms[row] * _sum_in_lanes(product, lanes))
        if new != own:
            for change in (-1, 1):
                c = new if change > 0 else own
                if c >= 0:
                    for j in range(levels.shape[1]):
                        level = np.uint32(levels[row, j])
                        counts[level, c] += change
                        smoothed[level, c] = counts[level, c] + prior[level]
                    sizes[c] += change
                    base[c] = _seat_factor(sizes[c], each, beta)
                    base_without[c] = _seat_factor(sizes[c] - 1, each, beta)


@kernel
def _learn_priors(
    counts: Codes,
    sizes: Ints,
    starts: Ints,
    alpha: float,
    beta: Floats,
    prior: Floats,
    rng: Generator,
) -> float:
    """Update `beta` and `prior` in place and return alpha, by the tables of Teh et al. (2006)."""
    for j in range(beta.size):
        first, count = starts[j], starts[j + 1] - starts[j]
        shape = np.full(count, 1.0 / count)
        tables, rate = 0, PRIOR_RATE
        for level in range(count):
            for c in range(sizes.size):
                if counts[first + level, c] > 0:
                    drawn = occupied_tables(counts[first + level, c], prior[first + level], rng)
                    shape[level] += drawn
                    tables += drawn
        for size in sizes:
            if size > 0:
                rate -= log_beta(beta[j], float(size), rng)
        beta[j] = rng.standard_gamma(1.0 + tables) / rate
        centre = dirichlet(shape, rng)
        for level in range(count):
            prior[first + level] = max(beta[j] * centre[level], 1e-12)
    tables, records = 0, 0
    for size in sizes:
        tables += occupied_tables(size, alpha / sizes.size, rng)
        records += size
    return rng.standard_gamma(1.0 + tables) / (PRIOR_RATE - log_beta(alpha, float(records), rng))


@kernel
def _draw_profiles(counts: Codes, prior: Floats, starts: Ints, rng: Generator) -> Floats:
    profiles = np.empty(counts.shape)
    for j in range(starts.size - 1):
        shape = np.empty(starts[j + 1] - starts[j])
        for c in range(counts.shape[1]):
            for level in range(shape.size):
                shape[level] = counts[starts[j] + level, c] + prior[starts[j] + level]
            profile = dirichlet(shape, rng)
            for level in range(shape.size):
                profiles[starts[j] + level, c] = profile[level]
    return profiles
