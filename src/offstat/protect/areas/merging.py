"""The kernels that merge failing areas with their neighbours.

Each rule is subadditive: groups that pass also pass together. But a failing neighbour can break a
group that passed, so every union is tested.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.kernel import inlined, kernel
from offstat.protect.areas.rules import COUNT, FIRST, SECOND, TOTAL, Holdings, Rule
from offstat.stats.graphs import Graph

GREEDY, RANDOM, LINEAR = range(3)
"""Which neighbour is taken: among the best, that with the fewest records or any; or the next."""
MOST_OPTIONS = 24
"""A group with a long border looks no further than this many neighbours."""
MOST_FREED = 5


class Trial(NamedTuple):
    """Groups in the making. Each is known by its root, the area that it grew from."""

    parent: Ints
    """Leads to the root; -1 for an area that takes no part."""
    following: Ints
    """The group's next member, or -1."""
    last: Ints
    border: Ints
    """The group's first member that may still have a neighbour outside."""
    turn: Ints
    """The area's place in the order of the visit."""
    records: Ints
    passes: Flags
    summaries: Floats
    held: Floats
    """Zero between tests: a place to add up each respondent who spans areas."""

    @classmethod
    def blank(cls, holdings: Holdings) -> Self:
        """With no area taking part."""
        size = len(holdings.records)
        parent, following, last, border, turn, records = np.full((6, size), -1, np.int64)
        passes, summaries = np.zeros(size, np.bool_), np.zeros_like(holdings.summaries)
        held = np.zeros(holdings.holder.max(initial=0) + 1)
        return cls(parent, following, last, border, turn, records, passes, summaries, held)


@kernel
def merge(
    areas: Ints,
    mode: int,
    graph: Graph,
    holdings: Holdings,
    rule: Rule,
    trial: Trial,
    rng: Generator,
) -> int:
    """Visit `areas` in order, and grow each one's group among them until it passes.

    Return the number of groups, or -1 if some group fails with no neighbour left.
    """
    parent, following, last, border, turn, records, passes, summaries, _ = trial
    starts, adjacent = graph
    for place, area in enumerate(areas):
        parent[area], following[area], last[area], border[area] = area, -1, area, area
        turn[area], records[area] = place, holdings.records[area]
        for variable in range(summaries.shape[1]):
            for entry in range(4):
                summaries[area, variable, entry] = holdings.summaries[area, variable, entry]
        passes[area] = _union_passes(area, following[area], holdings, rule, trial)
    groups, is_stuck = areas.size, False
    for area in areas:
        own = _root(area, parent)
        while not passes[own]:
            best, least, would_pass, options, member = -1, np.inf, False, 0, border[own]
            while member >= 0 and options < MOST_OPTIONS:
                for place in range(starts[member], starts[member + 1]):
                    other = _root(adjacent[place], parent)
                    if other < 0 or other == own:
                        continue
                    options += 1
                    together = _union_passes(own, other, holdings, rule, trial)
                    if mode == LINEAR:  # the next area, or failing that the latest group
                        is_closed = turn[other] < turn[area]
                        cost = 2.0 * parent.size - turn[other] if is_closed else 1.0 * turn[other]
                    else:
                        cost = 4.0 * passes[other] + 2.0 * (not together) + (records[other] == 0)
                        cost += 1 - 1 / (1 + records[other]) if mode == GREEDY else rng.random()
                    if cost < least:
                        best, least, would_pass = other, cost, together
                member = following[member]
                if options == 0:
                    border[own] = member
            if best < 0:
                is_stuck = True
                break
            parent[best], following[last[own]], last[own] = own, best, last[best]
            records[own] += records[best]
            for variable in range(summaries.shape[1]):
                for entry, figure in enumerate(_united(summaries, own, best, variable)):
                    summaries[own, variable, entry] = figure
            passes[own], groups = would_pass, groups - 1
    for area in areas:
        parent[area] = _root(area, parent)
    return -1 if is_stuck else groups


@kernel
def improve(
    roots: Ints,
    following: Ints,
    seeds: Ints,
    effort: int,
    graph: Graph,
    holdings: Holdings,
    rule: Rule,
    trial: Trial,
    rng: Generator,
) -> None:
    """Free a group with a few beside it and merge their areas afresh, until `effort` were freed.

    The outcome replaces `roots` and `following` unless it has fewer groups: ties let it move on.
    """
    starts, adjacent = graph
    parent, trial_following = trial.parent, trial.following
    freed = np.empty(roots.size, np.int64)
    while effort > 0:
        wanted, groups, size = 2 + _below(MOST_FREED - 1, rng), 0, 0
        area = seeds[_below(seeds.size, rng)]
        for _ in range(3 * wanted):
            if parent[area] < 0 and roots[area] >= 0:
                member, groups = roots[area], groups + 1
                while member >= 0:
                    place = _below(size + 1, rng)  # shuffles as it fills
                    freed[size] = freed[place]
                    freed[place], parent[member] = member, member
                    member, size = following[member], size + 1
            inside = freed[_below(size, rng)]
            if groups == wanted or starts[inside] == starts[inside + 1]:
                break
            area = adjacent[starts[inside] + _below(starts[inside + 1] - starts[inside], rng)]
        is_kept = merge(freed[:size], RANDOM, graph, holdings, rule, trial, rng) >= groups
        for member in freed[:size]:
            if is_kept:
                roots[member], following[member] = parent[member], trial_following[member]
            parent[member] = -1
        effort -= size


@inlined
def _below(limit: int, rng: Generator) -> int:
    return int(rng.random() * limit)


@inlined
def _root(area: int, parent: Ints) -> int:
    while parent[area] >= 0 and parent[area] != area:
        parent[area] = parent[parent[area]]
        area = parent[area]
    return int(parent[area])


@inlined
def _united(summaries: Floats, a: int, b: int, variable: int) -> tuple[float, float, float, float]:
    count, total = summaries[a, variable, COUNT], summaries[a, variable, TOTAL]
    first, second = summaries[a, variable, FIRST], summaries[a, variable, SECOND]
    if b >= 0:
        count += summaries[b, variable, COUNT]
        total += summaries[b, variable, TOTAL]
        rival = summaries[b, variable, FIRST]
        second = max(min(first, rival), second, summaries[b, variable, SECOND])
        first = max(first, rival)
    return count, total, first, second


@inlined
def _union_passes(a: int, b: int, holdings: Holdings, rule: Rule, trial: Trial) -> bool:
    """Whether groups a and b meet the rule together, on every variable. b may be -1, for none."""
    passes = True
    for variable in range(trial.summaries.shape[1]):
        summary = _united(trial.summaries, a, b, variable)
        if holdings.holder.size:
            summary = _with_spanning(summary, a, b, variable, holdings, trial.following, trial.held)
        passes &= meets(rule, *summary)
    return passes


@kernel
def meets(rule: Rule, count: float, total: float, first: float, second: float) -> bool:
    """Whether a total with this summary may be published."""
    return (
        (count >= rule.n)
        & (first <= rule.p * total)
        & ((first + second <= rule.two_largest * total) | (rule.two_largest == 1))
        & ((total - first - second >= rule.margin * first) | (rule.margin == 0))
    )


@kernel
def _with_spanning(
    summary: tuple[float, float, float, float],
    a: int,
    b: int,
    variable: int,
    holdings: Holdings,
    following: Ints,
    held: Floats,
) -> tuple[float, float, float, float]:
    count, total, first, second = summary
    for is_adding in (True, False):
        for member in (a, b):
            while member >= 0:
                for row in range(holdings.starts[member], holdings.starts[member + 1]):
                    holder = holdings.holder[row]
                    if is_adding:
                        held[holder] += holdings.amounts[row, variable]
                    elif held[holder] > 0:
                        amount = held[holder]
                        count, total, held[holder] = count + 1, total + amount, 0.0
                        first, second = max(first, amount), max(second, min(first, amount))
                member = following[member]
    return count, total, first, second
