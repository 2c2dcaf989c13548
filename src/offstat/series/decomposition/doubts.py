"""Events that the data leave in doubt, summed out of the step that moves the variances.

A few level shifts can stand in for a larger variance of the level, so a chain that moved only one
of the two at a time would stick. Each doubtful event keeps the size that it has, or would have if
it were present; every choice of those present is then weighed exactly.
"""

import math

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats, Ints
from offstat.core.kernel import kernel
from offstat.series.decomposition import bands
from offstat.series.decomposition.events import CHANCES, ODDS_OF_ANY, SIZES, VARIANCES


@kernel
def prior_size(rng: Generator) -> int:
    """The size that an absent event would have."""
    left = rng.random() * (1 - CHANCES[0])
    for size in range(SIZES - 1, 1, -1):
        left -= CHANCES[size]
        if left < 0:
            return size
    return 1


@kernel
def weigh_choices(factor: Floats, columns: Floats, sizes: Ints) -> tuple[float, Floats]:
    """The log likelihood with the events summed out, and the probability of each choice of them.

    `columns` are the differences and then each event's unit effect. Bit j of a choice tells
    whether event j is present.
    """
    count = len(sizes)
    products = bands.products(factor, columns)
    # By choice: the products of the columns still to be decided, given the events that it has.
    given = np.empty((1 << count, count + 1, count + 1))
    for a in range(count + 1):
        for b in range(a + 1):
            given[0, a, b] = products[a, b]
    # A choice weighs exp(gain) / sqrt(cost), which needs no logarithm.
    gains, costs, weights, top = (
        np.zeros(len(given)),
        np.empty(len(given)),
        np.empty(len(given)),
        0.0,
    )
    costs[0] = 1.0
    for j in range(count, 0, -1):
        variance, bit = VARIANCES[sizes[j - 1]], 1 << (j - 1)
        for choice in range(0, 1 << count, 2 * bit):
            absent, present = np.uint64(choice), np.uint64(choice + bit)
            spread = 1 + variance * given[absent, j, j]
            shrunk = variance / spread
            gains[present] = gains[absent] + shrunk * given[absent, j, 0] ** 2 / 2
            costs[present] = costs[absent] * spread / ODDS_OF_ANY**2
            top = max(top, gains[present])
            for a in range(1, j):
                share = shrunk * given[absent, j, a]
                for b in range(a + 1):
                    given[present, a, b] = given[absent, a, b] - share * given[absent, j, b]
    total = 0.0
    for choice in range(len(weights)):
        weights[choice] = math.exp(gains[choice] - top) / math.sqrt(costs[choice])
        total += weights[choice]
    for choice in range(len(weights)):
        weights[choice] /= total
    return top + math.log(total) - (bands.log_determinant(factor) + products[0, 0]) / 2, weights


@kernel
def drawn_choice(chances: Floats, rng: Generator) -> int:
    """A choice of events, with these probabilities."""
    left = rng.random()
    for choice in range(1, len(chances)):
        left -= chances[choice]
        if left < 0:
            return choice
    return 0
