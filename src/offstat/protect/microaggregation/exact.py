"""The optimum for one column: a shortest path over sorted runs (Hansen and Mukherjee 2003)."""

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint

WORK_A_CALL = 50_000_000
"""Runs tried between chances for Ctrl-C."""


def best_runs(values: Floats, weights: Floats, k: int) -> Ints:
    """Cut the sorted values into the runs of k to 2k - 1 with the least weighted SSE; O(nk).

    With equal weights no other partition is better. With unequal ones, groups that overlap can be.
    """
    order = np.argsort(values, kind="stable")
    values, weights = values[order], weights[order]
    cost, start = np.full(order.size + 1, np.inf), np.zeros(order.size + 1, np.int64)
    cost[0] = 0.0
    step = 1 + WORK_A_CALL // (2 * k)
    for first in range(k, cost.size, step):
        checkpoint()
        _extend_paths(values, weights, k, first, min(first + step, cost.size), cost, start)
    return _label_runs(start, order)


@kernel
def _extend_paths(
    values: Floats, weights: Floats, k: int, first: int, stop: int, cost: Floats, start: Ints
) -> None:
    """For each end, find the least `cost` of the values before it and their last run's `start`."""
    for end in range(first, stop):
        mass = total = squares = 0.0
        for i in range(end - 1, max(end - 2 * k, -1), -1):
            # Sums about a value of the run itself do not cancel, as cumulative sums would.
            deviation = values[i] - values[end - 1]
            mass += weights[i]
            total += weights[i] * deviation
            squares += weights[i] * deviation**2
            through = cost[i] + (squares - total**2 / mass)
            if end - i >= k and through < cost[end]:
                cost[end], start[end] = through, i


@kernel
def _label_runs(start: Ints, order: Ints) -> Ints:
    labels = np.empty(order.size, np.int64)
    end, group = order.size, 0
    while end > 0:
        for i in range(start[end], end):
            labels[order[i]] = group
        end, group = start[end], group + 1
    return labels
