"""Kernels for one-to-one matchings.

An *edge* joins a record of each file. A matching's probability is the product of its edges'
weights and of `odds[0]` to `odds[h - 1]`, where h is its number of links. Its state is `held`:
each record's edge, or -1.
"""

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.kernel import kernel


@kernel
def propagate(
    left: Codes, right: Codes, odds: Floats, records: int, free: Floats, belief: Floats
) -> None:
    """A pass of belief propagation, with the prior already in each edge's `odds`.

    It updates `free`, the chance that no other edge takes an edge's right record, and `belief`.
    """
    claims = np.zeros(records)
    for edge in range(left.size):
        claims[left[edge]] += odds[edge] * free[edge]
    for edge in range(left.size):
        belief[edge] = odds[edge] / (1 + max(claims[left[edge]] - odds[edge] * free[edge], 0))
        claims[right[edge]] += belief[edge]
    for edge in range(left.size):
        free[edge] = 1 / (1 + max(claims[right[edge]] - belief[edge], 0))
        belief[edge] /= 1 + claims[right[edge]]


@kernel
def take_in_turn(left: Codes, right: Codes, edges: Ints, held: Codes) -> None:
    """Link each of `edges` whose records are both still free."""
    for edge in edges:
        if held[left[edge]] < 0 and held[right[edge]] < 0:
            held[left[edge]] = held[right[edge]] = edge


@kernel
def sweep(
    starts: Ints,
    left: Codes,
    right: Codes,
    contested: Ints,
    weight: Floats,
    odds: Floats,
    held: Codes,
    sweeps: int,
    chance: Floats,
    rng: Generator,
) -> None:
    """Redraw each left record's partner, then try to take or exchange partners.

    Record a has the edges from `starts[a]` to `starts[a + 1]`. Each edge's conditional
    probability is added to `chance`.
    """
    links = 0
    for a in range(starts.size - 1):
        links += held[a] >= 0
    for _ in range(sweeps):
        for a in range(starts.size - 1):
            if held[a] >= 0:
                held[right[held[a]]] = held[a] = -1
                links -= 1
            total = 0.0
            for edge in range(starts[a], starts[a + 1]):
                total += weight[edge] if held[right[edge]] < 0 else 0.0
            if total == 0:
                continue
            scale = 1 / (total + 1 / odds[links])
            point = rng.random()
            for edge in range(starts[a], starts[a + 1]):
                if held[right[edge]] < 0:
                    share = weight[edge] * scale
                    chance[edge] += share
                    if 0 <= point < share:
                        held[a] = held[right[edge]] = edge
                        links += 1
                    point -= share
        # Without these moves a strong link is never given up, even for one as strong.
        for _ in range(min(contested.size, held.size)):
            edge = contested[int(rng.random() * contested.size)]
            mine, theirs = held[left[edge]], held[right[edge]]
            if mine == theirs:
                continue
            other, gain = -1, weight[edge]
            if mine >= 0 and theirs >= 0:
                for candidate in range(starts[left[theirs]], starts[left[theirs] + 1]):
                    if right[candidate] == right[mine]:
                        other = candidate
                if other < 0:
                    continue
                gain = gain / weight[mine] * (weight[other] / weight[theirs])
            else:
                gain /= weight[max(mine, theirs)]
            if gain < 1 and rng.random() >= gain:
                continue
            for dropped in (mine, theirs):
                if dropped >= 0:
                    held[left[dropped]] = held[right[dropped]] = -1
            held[left[edge]] = held[right[edge]] = edge
            if other >= 0:
                held[left[other]] = held[right[other]] = other
