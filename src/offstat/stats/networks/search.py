"""Searches for the graph with the highest BDeu score."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Ints, for_kernel
from offstat.stats.networks.counting import Bitmaps
from offstat.stats.networks.graphs import Rules, topological
from offstat.stats.networks.memory import Session
from offstat.stats.networks.moves import TIE, climb, graph_of_order, sweep
from offstat.stats.networks.scores import Sample

ROUNDS = 5
SWAPS = 4


class Found(NamedTuple):
    """A graph, with `graph[child, parent]` for an arc, and its log BDeu score."""

    graph: Flags
    score: float


def order_search(
    sample: Sample,
    alpha: float,
    rules: Rules,
    rng: Generator,
    *,
    rounds: int = ROUNDS,
    start: Flags | None = None,
) -> Found:
    """Climb from `start`, then search orders near the best graph's, `rounds` times."""
    graph = (rules.required if start is None else start).copy()
    session, size = _session(sample, alpha, rules, graph), len(graph)
    best = Found(graph, session.run(climb, graph))
    for round_ in range(rounds):
        order = topological(best.graph, rng.random(size))
        if round_:
            for one, other in rng.integers(size, size=(SWAPS, 2)):
                order[[one, other]] = order[[other, one]]
            order = topological(rules.required, np.argsort(order))
        idle = 0
        while idle < 2:
            order, gain = session.run(sweep, order, rng.permutation(size), rng.random(size))
            idle = 0 if gain > size * TIE else idle + 1
        graph = session.run(graph_of_order, order, True)
        if (score := session.run(climb, graph)) > best.score - TIE:
            best = Found(graph, score)
    return best


def k2_search(sample: Sample, alpha: float, rules: Rules, order: Ints) -> Flags:
    """Add each variable's best predecessor as a parent until none helps (Cooper and Herskovits)."""
    session = _session(sample, alpha, rules, rules.required)
    return session.run(graph_of_order, for_kernel(order, np.int64), False)


def _session(sample: Sample, alpha: float, rules: Rules, start: Flags) -> Session:
    # Bitmaps cannot count merged records, so merging pays only if it leaves far fewer.
    if len(sample.codes) > 50_000:
        merged = sample.distinct()
        if sample.weights is not None or 8 * len(merged.codes) < len(sample.codes):
            sample = merged
    levels = sample.levels
    largest = np.where(start | rules.required, levels, 1.0).prod(axis=1) * levels
    return Session(Bitmaps.of(sample, max(rules.most_cells, int(largest.max()))), rules, alpha)
