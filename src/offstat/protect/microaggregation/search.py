"""Anneal a first partition by changes that lower the sum of squares within groups.

Each round cuts the groups into new blocks, which mends the borders of the round before.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats, Ints
from offstat.core.parallel import Pool, checkpoint
from offstat.protect.microaggregation.blocks import (
    cut_between_groups,
    join_blocks,
    random_direction,
)
from offstat.protect.microaggregation.criteria import Hellinger, SumOfSquares
from offstat.protect.microaggregation.exact import best_runs
from offstat.protect.microaggregation.geometry import group_means, nearest_others
from offstat.protect.microaggregation.groups import Groups
from offstat.protect.microaggregation.mdav import blocked_mdav, mdav
from offstat.protect.microaggregation.moves import dissolve, sweep

START_BLOCK_ROWS = 4096
BLOCK_GROUPS = 512
NEIGHBOURS = 16
SWEEPS_A_ROUND = 4
FEWEST_ROUNDS, MOST_ROUNDS, MOST_ATTEMPTS = 3, 22, 4
ROW_ROUNDS = 75_000
"""The effort spent on a file, as rows times rounds, within those limits."""
WORK_A_CALL = 2_000_000
"""Coordinates of group members between chances for Ctrl-C."""


class Block(NamedTuple):
    """Whole groups, numbered from 0, that one worker improves."""

    points: Floats
    weights: Floats
    labels: Ints
    rng: Generator


class Round(NamedTuple):
    """What every block shares: the least size of a group, and the temperatures."""

    k: int
    dissolving: float
    sweeping: Floats


def search(
    aim: SumOfSquares | Hellinger, k: int, file_rows: int, rng: Generator, pool: Pool
) -> Ints:
    """Groups of k to 2k - 1 that are never worse than the start: MDAV, or on one axis the runs."""
    points, weights = aim.points, aim.weights
    if points.shape[1] > 1:
        start = blocked_mdav(points, k, START_BLOCK_ROWS, pool)
    else:
        start = best_runs(points[:, 0], weights, k)
        if (weights == weights[0]).all():
            return start
    attempts, rounds = _effort(len(points), file_rows)
    schedule = _schedule(k, rounds)
    best, least = start, aim.cost(start)
    # A few outliers carry much of the loss, and where one attempt groups them badly it stays so.
    for _ in range(attempts):
        labels = start
        for plan in schedule:
            labels = _run_round(aim.space(labels), weights, labels, plan, rng, pool)
            if (cost := aim.cost(labels)) < least:
                best, least = labels, cost
    return best


def _effort(rows: int, file_rows: int) -> tuple[int, int]:
    """How many attempts to make, and how many rounds in each."""
    affordable = min(ROW_ROUNDS // file_rows, rows // 10)  # a few rows settle in a few rounds
    needed = max(FEWEST_ROUNDS, round(math.log10(rows)) - 1)  # more blocks leave more borders
    attempts = min(max(affordable // MOST_ROUNDS, 1), MOST_ATTEMPTS)
    return attempts, min(max(affordable, needed), MOST_ROUNDS)


def _schedule(k: int, rounds: int) -> list[Round]:
    """Cool steadily, and spend the last tenth of the sweeps at zero.

    A short search has no time to repair much. So it starts cooler, and above all it dissolves
    fewer groups, which seldom form again.
    """
    length = rounds / MOST_ROUNDS
    hottest = 0.4 + 0.5 * length
    falling = np.linspace(hottest, -hottest / 9, rounds * SWEEPS_A_ROUND).clip(min=0)
    return [Round(k, 0.5 * length * part[0], part) for part in falling.reshape(rounds, -1)]


def _run_round(
    points: Floats, weights: Floats, labels: Ints, plan: Round, rng: Generator, pool: Pool
) -> Ints:
    if labels.max() < BLOCK_GROUPS:
        return _anneal(plan, Block(points, weights, labels.copy(), rng))
    means = group_means(points, weights, labels)
    parts, own = cut_between_groups(labels, means, BLOCK_GROUPS, partial(random_direction, rng))
    blocks = (
        Block(points.take(rows, axis=0), weights[rows], own[rows], child)
        for rows, child in zip(parts, _children(rng, len(parts)), strict=True)
    )
    return join_blocks(parts, pool.map(_anneal, blocks, shared=plan))


def _children(rng: Generator, count: int) -> list[Generator]:
    """Generators fixed by the state of `rng`, which those from `spawn` are not."""
    return [np.random.default_rng(seed) for seed in rng.integers(2**63, size=count)]


def _anneal(plan: Round, block: Block) -> Ints:
    """Dissolve, sweep and split the groups of one block."""
    (k, dissolving, sweeping), (points, weights, labels, rng) = plan, block
    groups = Groups.of(points, weights, labels, capacity=3 * k)
    neighbours = nearest_others(groups.mean, NEIGHBOURS)
    dissolve(groups, neighbours, dissolving * rng.standard_exponential(len(neighbours)))
    rows, step = np.arange(labels.size), 1 + WORK_A_CALL // (k * points.shape[1])
    for slack in sweeping[:, None] * rng.standard_exponential((sweeping.size, rows.size)):
        for first in range(0, rows.size, step):
            checkpoint()
            sweep(groups, neighbours, k, rows[first : first + step], slack)
    return _split_large(groups, k)


def _split_large(groups: Groups, k: int) -> Ints:
    """Halve the groups of 2k or more, which cannot raise the SSE, and drop the empty ones."""
    number = np.cumsum(groups.size > 0, dtype=np.int64) - 1
    labels = number[groups.labels]
    for new, group in enumerate(np.flatnonzero(groups.size >= 2 * k), start=number[-1] + 1):
        rows = groups.members[group, : groups.size[group]]
        labels[rows[mdav(k, groups.points[rows]) > 0]] = new
    return labels
