"""Directed acyclic graphs, as square matrices of flags: `graph[child, parent]` is an arc."""

from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Flags, Floats, Ints, for_kernel

MOST_CELLS = 100_000
"""The largest table that a variable and its parents may have."""


class Rules(NamedTuple):
    """Which graphs a search may return. The required arcs must form no cycle."""

    allowed: Flags
    required: Flags
    most_parents: int
    most_cells: int

    @classmethod
    def of(
        cls,
        size: int,
        *,
        required: Flags | None = None,
        forbidden: Flags | None = None,
        tiers: Ints | None = None,
        most_parents: int | None = None,
        most_cells: int = MOST_CELLS,
    ) -> Self:
        """No arc may lead to a lower tier. A required arc overrides every other rule."""
        allowed = ~np.eye(size, dtype=np.bool_)
        if forbidden is not None:
            allowed &= ~forbidden
        if tiers is not None:
            allowed &= tiers[:, None] >= tiers
        required = np.zeros_like(allowed) if required is None else for_kernel(required, np.bool_)
        most = size if most_parents is None else int(most_parents)
        return cls(allowed | required, required, most, int(most_cells))


def parents(graph: Flags, child: int) -> list[int]:
    """The child's parents, in rising order."""
    return [int(parent) for parent in np.flatnonzero(graph[child])]


def topological(graph: Flags, priority: Floats | Ints | None = None) -> Ints:
    """An order with parents first, taking the lowest `priority` among those that are ready.

    Variables on a cycle or below one are left out.
    """
    waiting = graph.sum(axis=1).tolist()
    queue = list(range(len(graph))) if priority is None else np.argsort(priority).tolist()
    order: list[int] = []
    while (ready := next((node for node in queue if not waiting[node]), None)) is not None:
        queue.remove(ready)
        order.append(ready)
        for child in graph[:, ready].nonzero()[0].tolist():
            waiting[child] -= 1
    return np.array(order, np.int64)


def find_cycle(graph: Flags) -> list[int]:
    """The variables of one cycle, each a parent of the next; empty if there is none."""
    stuck = np.ones(len(graph), np.bool_)
    stuck[topological(graph)] = False
    if not stuck.any():
        return []
    path = [int(stuck.argmax())]
    while (parent := int((graph[path[-1]] & stuck).argmax())) not in path:
        path.append(parent)
    return path[path.index(parent) :][::-1]


def ancestors(graph: Flags, nodes: list[int]) -> Flags:
    """Flags the nodes and all their ancestors."""
    found = np.zeros(len(graph), np.bool_)
    found[nodes] = True
    while (more := graph[found].any(axis=0) & ~found).any():
        found |= more
    return found


def compelled(graph: Flags, fixed: Flags | None = None) -> Flags:
    """The arcs that point the same way in every equivalent graph that holds the `fixed` arcs.

    These are the arcs of v-structures and what Meek's (1995) four rules add to them.
    """
    apart = ~(graph | graph.T | np.eye(len(graph), dtype=np.bool_))
    known: Flags = graph & (graph @ apart)
    if fixed is not None:
        known |= graph & fixed
    before = -1
    while before < (before := int(known.sum())):
        for head, tail in np.argwhere(graph & ~known):
            loose = (graph & ~known)[tail] | (graph & ~known)[:, tail]
            sides = loose & known[head]
            known[head, tail] = (
                (known[tail] & apart[head]).any()
                or (known[head] & known[:, tail]).any()
                or apart[np.ix_(sides, sides)].any()
                or known[np.ix_(known[head] & ~apart[tail], loose & apart[head])].any()
            )
    return known


def distance(first: Flags, second: Flags) -> int:
    """The structural Hamming distance: pairs joined differently in the equivalence classes."""
    one, other = (graph | (graph & ~compelled(graph)).T for graph in (first, second))
    return int(np.triu((one != other) | (one != other).T).sum())
