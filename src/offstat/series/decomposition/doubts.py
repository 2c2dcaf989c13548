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
from offstat.series.decomposition.events import CHANCES, LOG_ODDS_OF_ANY, SIZES, VARIANCES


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
    given, weights = np.zeros((1 << count, count + 1, count + 1)), np.zeros(1 << count)
    for a in range(count + 1):
        for b in range(a + 1):
            given[0, a, b] = products[a, b]
    top = 0.0
    for j in range(count, 0, -1):
        variance, bit = VARIANCES[sizes[j - 1]], 1 << (j - 1)
        for absent in range(0, 1 << count, 2 * bit):
            spread = 1 + variance * given[absent, j, j]
            gain = (variance * given[absent, j, 0] ** 2 / spread - math.log(spread)) / 2
            weights[absent + bit] = weights[absent] + LOG_ODDS_OF_ANY + gain
            top = max(top, weights[absent + bit])
            for a in range(1, j):
                share = variance * given[absent, j, a] / spread
                for b in range(a + 1):
                    given[absent + bit, a, b] = given[absent, a, b] - share * given[absent, j, b]
    total = 0.0
    for choice in range(len(weights)):
        weights[choice] = math.exp(weights[choice] - top)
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
