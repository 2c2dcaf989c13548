"""As many connected groups of areas as possible, each of which meets the rule."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Ints
from offstat.core.interrupts import interruptibly
from offstat.core.parallel import checkpoint
from offstat.protect.areas.merging import GREEDY, LINEAR, Trial, improve, merge
from offstat.protect.areas.rules import Holdings, Rule
from offstat.stats.graphs import Graph

Method: TypeAlias = Literal["search", "greedy", "linear"]

EFFORT, LEAST_EFFORT = 600, 60_000
"""How many areas the search frees: so many for each that fails alone, and so many at least."""
EFFORT_A_CALL = 20_000


class Problem(NamedTuple):
    """The map, what is held on it, and the rule."""

    graph: Graph
    holdings: Holdings
    rule: Rule

    def passing_alone(self) -> Flags:
        """Which areas need no merging."""
        apart = self._replace(graph=Graph.from_pairs(self.graph.size, [], []))
        return apart.merged(np.arange(self.graph.size), LINEAR).passes

    def hopeless(self) -> Flags:
        """The areas whose whole connected part fails, so that no way of cutting it up passes."""
        trial = self.merged(np.arange(self.graph.size), LINEAR)
        return ~trial.passes[trial.parent]

    def bound(self, alone: Flags, areas: Ints) -> int:
        """The most groups there can be: one without a passing area needs two that have records."""
        failing = self.holdings.records[areas[~alone[areas]]]
        extra = min(failing.sum() // self.rule.n, np.count_nonzero(failing) // 2)
        return int(alone[areas].sum() + extra)

    def merged(self, areas: Ints, mode: int) -> Trial:
        """One round of merging, in the order of `areas`."""
        trial, unused = Trial.blank(self.holdings), np.random.default_rng(0)
        interruptibly(lambda: merge(areas, mode, *self, trial, unused))
        return trial


def partition(problem: Problem, areas: Ints, method: Method, rng: Generator) -> Ints:
    """For each of `areas`, which must not be hopeless, the root of its group; -1 for others."""
    if method == "linear":
        order = problem.graph.walk()
        return problem.merged(order[np.isin(order, areas)], LINEAR).parent
    start, alone = problem.merged(rng.permutation(areas), GREEDY), problem.passing_alone()
    roots, seeds, most = start.parent, areas[~alone[areas]], problem.bound(alone, areas)
    effort = max(EFFORT * seeds.size, LEAST_EFFORT) if method == "search" else 0
    trial = Trial.blank(problem.holdings)
    for _ in range(0, effort, EFFORT_A_CALL):
        if np.count_nonzero(roots[areas] == areas) == most:
            break
        checkpoint()
        interruptibly(
            lambda: improve(roots, start.following, seeds, EFFORT_A_CALL, *problem, trial, rng)
        )
    return roots
