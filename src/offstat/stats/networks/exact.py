"""Searches that score every set of variables, and so cannot miss the best graph."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from offstat.core.arrays import Flags, Floats, Ints, for_kernel
from offstat.core.parallel import checkpoint
from offstat.stats.networks.counting import LANES, SMALL_TABLE, occupied, refine, score_counts
from offstat.stats.networks.graphs import Rules, parents
from offstat.stats.networks.moves import TIE
from offstat.stats.networks.scores import Sample

MOST_VARIABLES = 20
"""For `exact_search`, which holds 2^v numbers for each of v variables."""


def count_sets(levels: Ints, rules: Rules, most: int) -> int:
    """How many sets these searches would score, counted no further than `most`."""
    return sum(1 for _ in islice(_sets(levels.tolist(), list(range(len(levels))), rules), most))


def exact_search(sample: Sample, alpha: float, rules: Rules) -> Flags:
    """The best graph of all, by dynamic programming (Silander and Myllymäki 2006)."""
    size = len(sample.levels)
    sets, scores = np.arange(1 << size), np.full(1 << size, np.nan)
    for members, score in _scored_sets(sample, alpha, rules, list(range(size))):
        scores[_mask(members)] = score
    members_of = np.bitwise_count(sets)

    def local(child: int) -> Floats:
        checkpoint()
        allowed, needed = (
            _mask(parents(rules.allowed, child)),
            _mask(parents(rules.required, child)),
        )
        own = scores[sets | 1 << child] - scores - TIE * members_of  # a tie goes to fewer arcs
        is_legal = (sets & ~allowed == 0) & (sets & needed == needed) & ~np.isnan(own)
        return np.where(is_legal, own, -np.inf)

    within = [_best_of_subsets(local(child)) for child in range(size)]
    best, last = np.where(sets == 0, 0.0, -np.inf), np.zeros(1 << size, np.int8)
    for count in range(size):
        checkpoint()
        layer = sets[members_of == count]
        for child in range(size):
            rest = layer[layer >> child & 1 == 0]
            total, whole = best[rest] + within[child][rest], rest | 1 << child
            is_better = total > best[whole]
            best[whole[is_better]], last[whole[is_better]] = total[is_better], child
    graph, left = np.zeros((size, size), np.bool_), (1 << size) - 1
    for _ in range(size):
        child = int(last[left])
        left ^= 1 << child
        chosen = np.where(sets & ~left == 0, local(child), -np.inf).argmax()
        graph[child] = chosen >> np.arange(size) & 1
    return graph


def exhaustive_search(sample: Sample, alpha: float, rules: Rules, order: Ints) -> Flags:
    """The best graph in which parents come earlier in `order`: the locally exhaustive search."""
    graph, best = rules.required.copy(), np.full(len(order), -np.inf)
    allowed = [set(parents(rules.allowed, child)) for child in range(len(order))]
    needed = [set(parents(rules.required, child)) for child in range(len(order))]
    path = [0.0] * (len(order) + 1)
    for members, score in _scored_sets(sample, alpha, rules, order.tolist()):
        path[len(members)] = score
        if members:
            *chosen, child = members
            own = score - path[len(chosen)] - TIE * len(chosen)
            if own > best[child] and needed[child] <= set(chosen) <= allowed[child]:
                best[child], graph[child] = own, False
                graph[child, chosen] = True
    return graph


def _mask(members: list[int]) -> int:
    return sum(1 << member for member in members)


def _best_of_subsets(values: Floats) -> Floats:
    for bit in range(values.size.bit_length() - 1):
        halves = values.reshape(-1, 2, 1 << bit)
        np.maximum(halves[:, 1], halves[:, 0], out=halves[:, 1])
    return values


def _sets(levels: list[int], order: list[int], rules: Rules) -> Iterator[tuple[list[int], int]]:
    """Every set that is small enough for a family, with its cells, depth first."""
    waiting: list[tuple[list[int], int, int]] = [([], 1, 0)]
    while waiting:
        members, cells, start = waiting.pop()
        yield members, cells
        for place in range(start, len(order) if len(members) <= rules.most_parents else 0):
            if (more := cells * levels[order[place]]) <= rules.most_cells or not members:
                waiting.append(([*members, order[place]], more, place + 1))


def _scored_sets(
    sample: Sample, alpha: float, rules: Rules, order: list[int]
) -> Iterator[tuple[list[int], float]]:
    codes, levels, weights = sample.distinct()
    assert weights is not None
    columns, sizes = for_kernel(codes.T, np.uint16), levels.tolist()
    cell = np.zeros((len(order) + 1, len(codes)), np.int32)  # for each set on the path to this one
    tally = np.zeros(max(rules.most_cells, *sizes, SMALL_TABLE * LANES))
    for members, cells in _sets(sizes, order, rules):
        checkpoint()
        depth = len(members)
        if depth:
            refine(cell[depth - 1], columns[members[-1]], sizes[members[-1]], cell[depth])
        yield members, score_counts(occupied(cell[depth], cells, weights, tally), alpha / cells)
