"""The moves of a search: among a variable's parents, among orders, and among graphs."""

import numpy as np

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.kernel import kernel
from offstat.stats.networks.memory import EFFORT, STALLED, WORK, Scorer, family_row

TIE = 1e-6
"""Scores that are nearer than this are equal."""


@kernel
def _greedy(scorer: Scorer, child: int, before: Flags, parents: Flags, removes: bool) -> float:
    """Set `parents` by the best single changes among those `before`; return the child's score."""
    gains, required = scorer.memory.gains, scorer.rules.required
    for x in range(parents.size):
        parents[x] = required[child, x]
    while True:
        row, best, most = family_row(scorer, child, parents), -1, TIE
        for x in range(parents.size):
            if gains[row, x] > most and before[x] and x != child and (removes or not parents[x]):
                best, most = x, gains[row, x]
        if best < 0:
            return float(gains[row, child])
        parents[best] = not parents[best]


@kernel
def graph_of_order(scorer: Scorer, order: Ints, removes: bool) -> Flags:
    """Each variable's parents among its predecessors. Without `removes`, this is K2."""
    graph, before = np.zeros((order.size, order.size), np.bool_), np.zeros(order.size, np.bool_)
    for child in order:
        _greedy(scorer, child, before, graph[child], removes)
        before[child] = True
    return graph


@kernel
def sweep(scorer: Scorer, start: Ints, turns: Ints, luck: Floats) -> tuple[Ints, float]:
    """Move each variable in turn to its best place; `luck` settles ties. Also return the gain."""
    removes, gain = start.size > 0, 0.0  # a literal True would compile `_greedy` twice
    order, size, required = start.copy(), start.size, scorer.rules.required
    before, parents, totals = np.zeros(size, np.bool_), np.zeros(size, np.bool_), np.empty(size)
    for mover in turns:
        others, was = 0, 0
        for place in range(size):
            before[place] = False
            if order[place] != mover:
                order[others] = order[place]
                others += 1
            else:
                was = place
        earliest, latest, passed = 0, size - 1, 0.0
        for place in range(size - 1):
            if required[mover, order[place]]:
                earliest = place + 1
            if required[order[place], mover]:
                latest = min(latest, place)
        best = -np.inf
        for place in range(latest + 1):
            if place >= earliest:
                totals[place] = passed + _greedy(scorer, mover, before, parents, removes)
                best = max(best, totals[place])
            if earliest <= place < latest:  # the next variable loses the mover as a candidate
                before[mover] = True
                passed -= _greedy(scorer, order[place], before, parents, removes)
                before[mover] = False
                passed += _greedy(scorer, order[place], before, parents, removes)
            before[order[place]] = True
        if scorer.memory.used[STALLED]:
            break
        chosen, ties, gain = earliest, 0, gain + best - totals[was]
        for place in range(earliest, latest + 1):
            ties += totals[place] > best - TIE
        ties = int(luck[mover] * ties)
        for place in range(earliest, latest + 1):
            if totals[place] > best - TIE:
                chosen = place if ties == 0 else chosen
                ties -= 1
        for place in range(size - 1, chosen, -1):
            order[place] = order[place - 1]
        order[chosen] = mover
    return order, gain


@kernel
def climb(scorer: Scorer, graph: Flags) -> float:
    """Add, remove or reverse the best arc until none helps; return the graph's score."""
    size, gains, used = len(graph), scorer.memory.gains, scorer.memory.used
    rows, above = np.empty(size, np.int64), np.empty((size, size), np.bool_)
    while True:
        score = 0.0
        for child in range(size):
            rows[child] = family_row(scorer, child, graph[child])
            score += gains[rows[child], child]
            for x in range(size):
                above[child, x] = graph[child, x]
        used[WORK] += 20 * size * size
        if used[STALLED] or used[WORK] > 2 * EFFORT:
            used[STALLED] = 1
            return score
        for middle in range(size):
            for child in range(size):
                if above[child, middle]:
                    for x in range(size):
                        above[child, x] |= above[middle, x]
        most, head, tail, reverses = 0.0, -1, -1, False
        for child in range(size):
            for x in range(size):
                gain = gains[rows[child], x]
                if gain > most + TIE and x != child and not above[x, child]:
                    most, head, tail, reverses = gain, child, x, False
                if graph[child, x] and gain + gains[rows[x], child] > most + TIE:
                    detours = 0
                    for other in range(size):
                        detours += graph[child, other] and above[other, x]
                    if not detours:
                        most, head, tail, reverses = gain + gains[rows[x], child], child, x, True
        if head < 0:
            return score
        graph[head, tail] = not graph[head, tail]
        graph[tail, head] = reverses
