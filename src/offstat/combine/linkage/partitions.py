"""Grouping one file's records into people.

A group of k records weighs the geometric mean of its pairs' odds, to the power k - 1: as if it
were joined by k - 1 typical links. So one vague record cannot chain two people together. The weight
is multiplied by (k - 2)!, or else the many ways to split a large group would outweigh the whole.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.combine.linkage.counts import disagreement
from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.chains import Sampling, run_ensemble
from offstat.core.kernel import kernel
from offstat.core.parallel import Pool, checkpoint
from offstat.stats.graphs import Graph

LEAST_ODDS = 1e-4
"""A pair with lower odds, or one that was not compared, counts as having these."""
_WARM_UP, _ROUNDS = 10, 20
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


def sample_partitions(
    left: Codes,
    right: Codes,
    odds: Floats,
    start: Ints,
    sampling: Sampling,
    rng: Generator,
    pool: Pool,
) -> Partitions:
    """Run chains from the groups `start`, until they agree. The draws of the people are by chain.

    A pair with no others at either end needs no chain. The rest of the records are numbered along
    their pairs, so that sweeps stay in the cache.
    """
    degree, probability = np.bincount(np.append(left, right)), odds / (1 + odds)
    is_tied = degree[left] + degree[right] > 2
    left, right, alone = left[is_tied], right[is_tied], probability[~is_tied]
    graph = Graph.from_pairs(start.size, left, right)
    order = graph.walk()
    order = order[~graph.islands[order]]
    place = np.zeros(start.size, np.int32)
    place[order] = np.arange(order.size)
    neighbours = Neighbours.of(order.size, place[left], place[right], odds[is_tied])

    def finish(chains: Sequence[Partitions]) -> Partitions:
        probability[is_tied] = np.mean([chain.probability for chain in chains], axis=0)
        people = np.stack([chain.people for chain in chains]) + start.size - order.size
        return Partitions(probability, people)

    return run_ensemble(
        draw_partitions,
        (neighbours, pd.factorize(start[order])[0], alone, sampling.draws or _ROUNDS),
        error=lambda chains: disagreement([chain.people for chain in chains]),
        finish=finish,
        sampling=sampling,
        rng=rng,
        pool=pool,
    )


def draw_partitions(plan: tuple[Neighbours, Ints, Floats, int], rng: Generator) -> Partitions:
    """Run one chain from the planned groups. Each lone pair that is drawn is one person less."""
    neighbours, start, alone, rounds = plan
    starts, other, pair, strengths = neighbours
    records, pairs = starts.size - 1, pair.size // 2
    sweeps = int(np.clip(_EDGES_A_ROUND // (pairs + records // 4 + 1), 1, _MOST_SWEEPS))
    group, size = start.copy(), np.bincount(start, minlength=records)
    own = np.repeat(group, np.diff(starts))
    inside = strengths * (own == group[other]) / 2
    strength = np.bincount(own, inside, records).astype(np.float64)
    chance, people = np.zeros(2 * pairs), np.empty(rounds)
    for round_ in range(-_WARM_UP, rounds):
        checkpoint()
        if round_ == 0:
            chance[:] = 0
        _regroup(starts, other, strengths, group, size, strength, sweeps, chance, rng)
        people[max(round_, 0)] = np.count_nonzero(size)
    people -= [np.count_nonzero(rng.random(alone.size) < alone) for _ in people]
    return Partitions(
        np.minimum(np.bincount(pair, chance, pairs) / (2 * rounds * sweeps), 1), people
    )


@kernel
def _regroup(
    starts: Ints,
    other: Codes,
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
            weight[label] = LEAST_ODDS * math.exp(min(gain, 600.0)) * max(size[label] - 1, 1)
            whole += weight[label]
        for edge in range(starts[record], starts[record + 1]):
            chance[edge] += weight[group[other[edge]]] / whole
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
