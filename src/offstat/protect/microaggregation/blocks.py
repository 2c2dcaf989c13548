"""Cut a large file into compact blocks, inside which quadratic work is cheap."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats, Ints
from offstat.core.parallel import checkpoint
from offstat.protect.microaggregation.axes import covariance

Direction: TypeAlias = Callable[[Floats], Floats]


def principal_direction(points: Floats) -> Floats:
    """The direction in which the points vary most."""
    return np.linalg.eigh(covariance(points, np.ones(len(points)))).eigenvectors[:, -1]


def random_direction(rng: Generator, points: Floats) -> Floats:
    """The principal direction of a sample, small enough to differ from one round to the next."""
    return principal_direction(points[rng.integers(len(points), size=32)])


def cut_blocks(points: Floats, most: int, direction: Direction, multiple: int = 1) -> list[Ints]:
    """Halve the rows at their median along `direction`, until no block has more than `most`.

    The size of every block but the last is a multiple of `multiple`.
    """

    def halve(rows: Ints) -> Iterator[Ints]:
        if rows.size <= most:
            yield rows
            return
        checkpoint()
        block, half = points.take(rows, axis=0), rows.size // (2 * multiple) * multiple
        order = np.argpartition(np.einsum("ij,j->i", block, direction(block)), half)
        del block
        yield from halve(rows[order[:half]])
        yield from halve(rows[order[half:]])

    return list(halve(np.arange(len(points))))


def cut_between_groups(
    labels: Ints, means: Floats, most: int, direction: Direction
) -> tuple[list[Ints], Ints]:
    """Blocks of at most `most` whole groups, and the number of each row's group in its block."""
    sets = cut_blocks(means, most, direction)
    # NumPy sorts the narrowest integers by radix, in linear time.
    block, number = (
        np.empty(len(means), np.min_scalar_type(len(sets))),
        np.empty(len(means), np.int64),
    )
    for index, groups in enumerate(sets):
        block[groups], number[groups] = index, np.arange(groups.size)
    of_row = block[labels]
    ends = np.cumsum(np.bincount(of_row))
    return np.split(np.argsort(of_row, kind="stable"), ends[:-1]), number[labels]


def join_blocks(blocks: list[Ints], labels: list[Ints]) -> Ints:
    """Number the groups of all the blocks in one series."""
    joined, groups = np.empty(sum(rows.size for rows in blocks), np.int64), 0
    for rows, own in zip(blocks, labels, strict=True):
        joined[rows] = groups + own
        groups += own.max() + 1
    return joined
