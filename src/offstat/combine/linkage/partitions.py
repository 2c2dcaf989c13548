"""Grouping one file's records into people.

A group of k records weighs the geometric mean of its pairs' odds, to the power k - 1: as if it
were joined by k - 1 typical links. So one vague record cannot chain two people together.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint

LEAST_ODDS = 1e-4
"""A pair with lower odds, or one that was not compared, counts as having these."""
_WARM_UP = 10
_EDGES_A_ROUND, _MOST_SWEEPS = 50_000, 100


class Neighbours(NamedTuple):
    """Each record's pairs, from `starts[i]` on. A strength is log odds above the least."""

    starts: Ints
    other: Codes
    pair: Ints
    strength: Floats

    @classmethod
    def of(cls, records: int, left: Codes, right: Codes, odds: Floats) -> "Neighbours":
        """List each pair under both of its records."""
        ends = np.append(left, right)
        order = np.argsort(ends, kind="stable")
        pair = order % max(left.size, 1)
        starts = np.append(0, np.cumsum(np.bincount(ends, minlength=records)))
        return cls(starts, np.append(right, left)[order], pair, np.log(odds / LEAST_ODDS)[pair])


class Partitions(NamedTuple):
    """Each pair's probability of sharing a group, and the draws of the number of groups."""

    probability: Floats
    people: Floats


def draw_partitions(plan: tuple[Neighbours, Ints, int], rng: Generator) -> Partitions:
    """Run one chain from the planned groups, for the planned number of rounds."""
    neighbours, start, rounds = plan
    records, pairs = neighbours.starts.size - 1, neighbours.pair.size // 2
    sweeps = int(np.clip(_EDGES_A_ROUND // (pairs + records // 4 + 1), 1, _MOST_SWEEPS))
    group, size = start.copy(), np.bincount(start, minlength=records)
    own = np.repeat(group, np.diff(neighbours.starts))
    inside = neighbours.strength * (own == group[neighbours.other]) / 2
    strength = np.bincount(own, inside, records).astype(np.float64)
    chance, people = np.zeros(pairs), np.empty(rounds)
    for round_ in range(-_WARM_UP, rounds):
        checkpoint()
        if round_ == 0:
            chance[:] = 0
        _regroup(*neighbours, group, size, strength, sweeps, chance, rng)
        people[max(round_, 0)] = np.count_nonzero(size)
    return Partitions(np.minimum(chance / (2 * rounds * sweeps), 1), people)


@kernel
def _regroup(
    starts: Ints,
    other: Codes,
    pair: Ints,
    strengths: Floats,
    group: Ints,
    size: Ints,
    total: Floats,
    sweeps: int,
    chance: Floats,
    rng: Generator,
) -> None:
    """Let each record join a neighbour's group or stand alone. `total` sums a group's strengths."""
    empty, vacant = np.empty(size.size, np.int64), 0
    for label in range(size.size):
        if size[label] == 0:
            empty[vacant] = label
            vacant += 1
    pull, weight = np.zeros(size.size), np.zeros(size.size)
    near = np.empty(size.size, np.int64)
    for step in range(sweeps * size.size):
        record = step % size.size
        if starts[record] == starts[record + 1]:
            continue
        count = 0
        for edge in range(starts[record], starts[record + 1]):
            label = group[other[edge]]
            if pull[label] == 0:
                near[count] = label
                count += 1
            pull[label] += strengths[edge]
        own = group[record]
        size[own] -= 1
        total[own] = total[own] - pull[own] if size[own] > 1 else 0.0
        if size[own] == 0:
            empty[vacant] = own
            vacant += 1
        whole = 1.0
        for label in near[:count]:
            gain = 2 * (
                (total[label] + pull[label]) / (size[label] + 1) - total[label] / size[label]
            )
            weight[label] = LEAST_ODDS * math.exp(min(gain, 600.0))
            whole += weight[label]
        for edge in range(starts[record], starts[record + 1]):
            chance[pair[edge]] += weight[group[other[edge]]] / whole
        point, chosen = rng.random() * whole, -1
        for label in near[:count]:
            if 0 <= point < weight[label]:
                chosen = label
                total[label] += pull[label]
            point -= weight[label]
            pull[label] = 0
        if chosen < 0:
            vacant -= 1
            chosen = empty[vacant]
        group[record] = chosen
        size[chosen] += 1
