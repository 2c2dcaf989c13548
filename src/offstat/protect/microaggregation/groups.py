"""The groups of one block, kept in the form that prices a change quickly."""

from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.kernel import inlined, kernel
from offstat.protect.microaggregation.geometry import squared_distance


class Groups(NamedTuple):
    """Four arrays by row, then five by group. A dissolved group stays, with size 0."""

    points: Floats
    weights: Floats
    labels: Ints
    offset: Floats
    """The squared distance from a row to its group's mean."""
    members: Ints
    size: Ints
    mass: Floats
    """A group's total weight."""
    mean: Floats
    sse: Floats

    @classmethod
    def of(cls, points: Floats, weights: Floats, labels: Ints, capacity: int) -> Self:
        """Groups that may grow to `capacity` rows, and that keep `labels` up to date."""
        count = labels.max() + 1
        groups = cls(
            points,
            weights,
            labels,
            offset=np.empty(labels.size),
            members=np.empty((count, capacity), np.int64),
            size=np.zeros(count, np.int64),
            mass=np.empty(count),
            mean=np.empty((count, points.shape[1])),
            sse=np.empty(count),
        )
        _enrol(groups)
        return groups


@inlined
def add(groups: Groups, row: int, group: int) -> None:
    """List a row in a group, which then needs a `refresh`."""
    groups.members[group, groups.size[group]] = row
    groups.size[group] += 1
    groups.labels[row] = group


@inlined
def weigh_in(groups: Groups, row: int, group: int) -> None:
    """Count a row in a group's mass and mean."""
    groups.mass[group] += groups.weights[row]
    share = groups.weights[row] / groups.mass[group]
    for axis in range(groups.points.shape[1]):
        groups.mean[group, axis] += share * (groups.points[row, axis] - groups.mean[group, axis])


@kernel
def transfer(groups: Groups, row: int, host: int) -> None:
    """Take a row from its group to `host`. Both then need a `refresh`."""
    home = groups.labels[row]
    groups.size[home] -= 1
    for place in range(groups.size[home]):
        if groups.members[home, place] == row:
            groups.members[home, place] = groups.members[home, groups.size[home]]
    add(groups, row, host)


@kernel
def refresh(groups: Groups, group: int) -> None:
    """Recompute a group from its members, so that rounding errors never build up."""
    points, weights, _, offset, members, size, mass, mean, sse = groups
    mass[group] = sse[group] = 0.0
    for axis in range(points.shape[1]):
        mean[group, axis] = 0.0
    for place in range(size[group]):
        weigh_in(groups, members[group, place], group)
    for place in range(size[group]):
        row = members[group, place]
        offset[row] = squared_distance(points, row, mean, group)
        sse[group] += weights[row] * offset[row]


@kernel
def _enrol(groups: Groups) -> None:
    for row in range(groups.labels.size):
        add(groups, row, groups.labels[row])
    for group in range(groups.size.size):
        refresh(groups, group)
