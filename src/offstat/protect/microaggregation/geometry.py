"""Distances, nearest points and the means of groups."""

import numpy as np
from scipy import sparse

from offstat.core.arrays import Floats, Ints
from offstat.core.kernel import inlined, kernel


def group_means(points: Floats, weights: Floats, labels: Ints) -> Floats:
    """The weighted mean of each group, where the labels skip no number."""
    mass = np.bincount(labels, weights)
    members = sparse.csc_array(
        (weights, labels, np.arange(labels.size + 1)), (mass.size, labels.size)
    )
    return np.asarray(members @ points / mass[:, None])


def nearest_others(points: Floats, most: int) -> Ints:
    """For each point, up to `most` others, the nearest first."""
    nearest = np.empty((len(points), min(most, len(points) - 1)), np.int64)
    if nearest.size:
        _list_nearest(points, points.T.copy(), nearest)
    return nearest


@inlined
def squared_distance(these: Floats, this: int, those: Floats, that: int) -> float:
    """Between a row of one array and a row of another."""
    total = 0.0
    for axis in range(these.shape[1]):
        total += (these[this, axis] - those[that, axis]) ** 2
    return total


@kernel
def measure_from(point: Floats, columns: Floats, distances: Floats) -> None:
    """Fill `distances` with the squared distances to as many points, stored one axis a row."""
    for i in range(distances.size):
        distances[i] = 0.0
    for axis in range(point.size):
        origin = point[axis]
        for i in range(distances.size):
            distances[i] += (columns[axis, i] - origin) ** 2


@kernel
def find_least(distances: Floats, least: Ints) -> None:
    """Fill `least` with the positions of the smallest distances, in rising order of distance."""
    bound = np.inf
    for i in range(distances.size):
        if distances[i] < bound or i < least.size:
            place = min(i, least.size - 1)
            while place > 0 and distances[least[place - 1]] > distances[i]:
                least[place] = least[place - 1]
                place -= 1
            least[place] = i
            if i >= least.size - 1:
                bound = distances[least[-1]]


@kernel
def _list_nearest(points: Floats, columns: Floats, nearest: Ints) -> None:
    distances = np.empty(len(points))
    for i in range(len(points)):
        measure_from(points[i], columns, distances)
        distances[i] = np.inf
        find_least(distances, nearest[i])
