"""Searches for the graph with the highest BDeu score."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Ints, for_kernel
from offstat.stats.networks.counting import Bitmaps, Ledger
from offstat.stats.networks.graphs import Rules, topological
from offstat.stats.networks.memory import Session
from offstat.stats.networks.moves import TIE, climb, graph_of_order, sweep
from offstat.stats.networks.scores import Sample

ROUNDS = 5
SWAPS = 4
LEDGER_ROOM = 1 << 24


class Found(NamedTuple):
    """A graph, with `graph[child, parent]` for an arc, and its log BDeu score."""

    graph: Flags
    score: float


class Search:
    """Searches of one sample. If they are `several`, each reuses what the others have counted."""

    def __init__(self, sample: Sample, rules: Rules, *, several: bool = False) -> None:
        self.sample, self.rules = sample, rules
        self._ledger = Ledger.of(LEDGER_ROOM * several)

    def among_orders(
        self, alpha: float, rng: Generator, *, rounds: int = ROUNDS, start: Flags | None = None
    ) -> Found:
        """Climb from `start`, which obeys the rules; then search orders near the best graph's."""
        rules = self.rules
        graph = (rules.required if start is None else start).copy()
        session, size = Session(self._maps, self._ledger, rules, alpha), len(graph)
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

    def k2(self, alpha: float, order: Ints) -> Flags:
        """Add each variable's best predecessor until none helps (Cooper and Herskovits)."""
        session = Session(self._maps, self._ledger, self.rules, alpha)
        return session.run(graph_of_order, for_kernel(order, np.int64), False)

    @cached_property
    def _maps(self) -> Bitmaps:
        sample, rules = self.sample, self.rules
        # Bitmaps cannot count merged records, so merging pays only if it leaves far fewer.
        if len(sample.codes) > 50_000:
            merged = sample.distinct()
            if sample.weights is not None or 8 * len(merged.codes) < len(sample.codes):
                sample = merged
        largest = np.where(rules.required, sample.levels, 1.0).prod(axis=1) * sample.levels
        return Bitmaps.of(sample, max(rules.most_cells, int(largest.max())))


def order_search(
    sample: Sample, alpha: float, rules: Rules, rng: Generator, *, rounds: int = ROUNDS
) -> Found:
    """One search among orders."""
    return Search(sample, rules).among_orders(alpha, rng, rounds=rounds)
