"""The changes that the search tries: move a row, swap two rows, dissolve a group.

A change is made if it adds less to the SSE than a random `slack` times the SSE a row of the groups
concerned. Measuring it against their own spread anneals the core and the tail of skewed data alike.
"""

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.kernel import inlined, kernel
from offstat.protect.microaggregation.geometry import squared_distance
from offstat.protect.microaggregation.groups import Groups, add, refresh, transfer, weigh_in

NONE = -1
REACH = 1.25
"""A row skips a group if joining costs this many times its own SSE plus a mean member's."""
MOST_PARTNERS = 20
"""The members of a large group with which one row tries a swap."""


@kernel
def sweep(groups: Groups, neighbours: Ints, k: int, rows: Ints, slack: Floats) -> None:
    """Offer each of `rows` its best move or swap with a neighbour of its group."""
    for row in rows:
        home = groups.labels[row]
        change, host, partner = _best_change(groups, neighbours, k, row)
        if host == NONE:
            continue
        spread = min(groups.sse[home] / groups.size[home], groups.sse[host] / groups.size[host])
        if change < slack[row] * spread:
            if partner != NONE:
                transfer(groups, partner, home)
            transfer(groups, row, host)
            refresh(groups, home)
            refresh(groups, host)


@kernel
def dissolve(groups: Groups, neighbours: Ints, slack: Floats) -> None:
    """Share out the rows of each group among its neighbours, where that pays."""
    stale = np.zeros(groups.size.size, np.bool_)
    for group in range(groups.size.size):
        rows = groups.members[group, : groups.size[group]]
        budget, placed = groups.sse[group] * (1 + slack[group] / rows.size), 0
        for row in rows:
            cost, host = _cheapest_host(groups, neighbours, row)
            if cost >= budget:
                break
            add(groups, row, host)
            weigh_in(groups, row, host)
            budget, placed, stale[host] = budget - cost, placed + 1, True
        if placed == rows.size:
            groups.size[group] = 0
        else:
            for row in rows[:placed]:  # they are last in their hosts' lists, and still in this one
                groups.size[groups.labels[row]] -= 1
                groups.labels[row] = group
        for host in neighbours[group]:
            if stale[host]:
                refresh(groups, host)
                stale[host] = False


@inlined
def _best_change(groups: Groups, neighbours: Ints, k: int, row: int) -> tuple[float, int, int]:
    """The least change in SSE, the group that `row` would join, and who would take its place."""
    points, weights, labels, offset, members, size, mass, mean, sse = groups
    home, weight = labels[row], weights[row]
    best = np.inf, NONE, NONE
    for rank in range(neighbours.shape[1]):
        host = neighbours[home, rank]
        away = squared_distance(points, row, mean, host)
        joining = _joining(mass[host], weight, away)
        if size[host] == 0 or joining > REACH * (weight * offset[row] + sse[host] / size[host]):
            continue
        if size[home] > k and _has_room(groups, host):
            change = joining + _joining(mass[home], -weight, offset[row])
            if change < best[0]:
                best = change, host, NONE
        first = row % (size[host] - MOST_PARTNERS + 1) if size[host] > MOST_PARTNERS else 0
        for place in range(first, min(first + MOST_PARTNERS, size[host])):
            mate = members[host, place]
            back = squared_distance(points, mate, mean, home)
            gap = squared_distance(points, mate, points, row)
            change = _replacing(mass[home], weight, offset[row], weights[mate], back, gap)
            change += _replacing(mass[host], weights[mate], offset[mate], weight, away, gap)
            if change < best[0]:
                best = change, host, mate
    return best


@kernel
def _cheapest_host(groups: Groups, neighbours: Ints, row: int) -> tuple[float, int]:
    """The least SSE that `row` would add to a neighbour of its group, and that neighbour."""
    best = np.inf, NONE
    for host in neighbours[groups.labels[row]]:
        if groups.size[host] > 0 and _has_room(groups, host):
            away = squared_distance(groups.points, row, groups.mean, host)
            cost = _joining(groups.mass[host], groups.weights[row], away)
            if cost < best[0]:
                best = cost, host
    return best


@kernel
def _has_room(groups: Groups, group: int) -> bool:
    """One place stays free, for the moment in a swap when both rows are in one group."""
    return bool(groups.size[group] + 1 < groups.members.shape[1])


@kernel
def _joining(mass: float, weight: float, distance: float) -> float:
    """What a row at a squared `distance` adds to a group's SSE; to leave, negate its weight."""
    return mass * weight / (mass + weight) * distance


@kernel
def _replacing(
    mass: float, old_weight: float, old: float, new_weight: float, new: float, gap: float
) -> float:
    """The change in SSE when a row at squared distance `new` replaces one at `old`, `gap` apart."""
    about_old_mean = new_weight * new - old_weight * old
    gained = new_weight - old_weight
    recentring = (gained * about_old_mean + new_weight * old_weight * gap) / (mass + gained)
    return about_old_mean - recentring
