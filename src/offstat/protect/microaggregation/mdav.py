"""Maximum distance to average vector (Domingo-Ferrer and Torra 2005): groups from the edge in."""

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.kernel import kernel
from offstat.core.parallel import Pool, checkpoint
from offstat.protect.microaggregation.blocks import cut_blocks, join_blocks, principal_direction
from offstat.protect.microaggregation.geometry import find_least, measure_from

WORK_A_CALL = 100_000_000
"""Coordinates visited between chances for Ctrl-C."""


def mdav(k: int, points: Floats) -> Ints:
    """Groups of k, and one of up to 2k - 1 at the centre; quadratic in the rows."""
    columns, rows = points.T.copy(), np.arange(len(points))
    labels, left = np.zeros(rows.size, np.int64), rows.size
    while left >= 2 * k:
        checkpoint()
        steps = 2 * (1 + WORK_A_CALL // (3 * points.size))
        left = _peel(columns, columns[:, :left].sum(axis=1), rows, left, k, steps, labels)
    return labels


def blocked_mdav(points: Floats, k: int, block_rows: int, pool: Pool) -> Ints:
    """Run MDAV apart in blocks of at most `block_rows`, or of a few groups if k is large."""
    blocks = cut_blocks(points, max(block_rows, 8 * k), principal_direction, multiple=k)
    if len(blocks) == 1:
        return mdav(k, points)
    return join_blocks(blocks, pool.map(mdav, (points[rows] for rows in blocks), shared=k))


@kernel
def _peel(
    columns: Floats, total: Floats, rows: Ints, left: int, k: int, steps: int, labels: Ints
) -> int:
    """Take up to `steps` groups out of the first `left` points, and return how many remain."""
    point, distances, nearest = np.empty(total.size), np.empty(left), np.empty(k, np.int64)
    for step in range(min(steps, left // k - 1)):
        if step % 2 == 0:  # otherwise the distances are those from the last group's seed
            for axis in range(point.size):
                point[axis] = total[axis] / left
            measure_from(point, columns, distances[:left])
        seed = _farthest(distances[:left])
        for axis in range(point.size):
            point[axis] = columns[axis, seed]
        measure_from(point, columns, distances[:left])
        find_least(distances[:left], nearest)
        for taken in nearest:
            labels[rows[taken]] = left // k - 1
            for axis in range(point.size):
                total[axis] -= columns[axis, taken]
        left = _close_gaps(columns, rows, distances, left, nearest, labels)
    return left


@kernel
def _farthest(distances: Floats) -> int:
    farthest, largest = 0, -1.0
    for i in range(distances.size):
        if distances[i] > largest:
            farthest, largest = i, distances[i]
    return farthest


@kernel
def _close_gaps(
    columns: Floats, rows: Ints, distances: Floats, left: int, gaps: Ints, labels: Ints
) -> int:
    """Move the last points without a group into the `gaps`, and return how many there are."""
    remaining = left - gaps.size
    for gap in gaps:
        if gap < remaining:
            left -= 1
            while labels[rows[left]] > 0:
                left -= 1
            rows[gap], distances[gap] = rows[left], distances[left]
            for axis in range(len(columns)):
                columns[axis, gap] = columns[axis, left]
    return remaining
