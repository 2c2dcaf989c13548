"""Straightening a posterior's curved ridges, along which Hamiltonian steps would be tiny."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Floats
from offstat.stats.hamiltonian import Density, Normal, Point, climb

DEPTH = 14.0
"""A ridge is followed until the log density is this far below its top."""
LONGEST_STRIDE, MOST_STRIDES = 0.3, 30


class Ridge(NamedTuple):
    """The crest over parameter `place`: `crest(x)` and its derivative `crest(x, 1)`."""

    place: int
    low: float
    high: float
    crest: Callable[..., Floats]


class Shear(NamedTuple):
    """Measures the other parameters from the ridges' crests. Its Jacobian is 1."""

    ridges: Sequence[Ridge] = ()

    @classmethod
    def along(cls, density: Density, normal: Normal, places: Sequence[int]) -> Self:
        """Follow the crest over each of these parameters out from the mode, holding the others."""
        from scipy.interpolate import CubicSpline

        root = normal.holding(places)
        top, ridges = climb(density, normal.centre, root), []
        for place in places:
            stride = min(float(np.linalg.norm(normal.root[place])), LONGEST_STRIDE)
            step = np.where(np.arange(len(root)) == place, stride, 0.0)
            down, up = (_follow(density, top, root, side * step) for side in (-1, 1))
            points = np.array([*down[:0:-1], *up])
            knots, offsets = points[:, place], points - top.position
            offsets[:, places] = 0
            ridges.append(Ridge(place, knots[0], knots[-1], CubicSpline(knots, offsets)))
        return cls(ridges)

    def offset(self, points: Floats) -> Floats:
        """What to add to straightened points, or take from plain ones: it is the same for both."""
        total = np.zeros(points.shape)
        for place, low, high, crest in self.ridges:
            total += crest(np.clip(points[..., place], low, high))
        return total

    def density(self, plain: Density, point: Floats) -> tuple[float, Floats]:
        """That of a straightened point."""
        height, gradient = plain(point + self.offset(point))
        for place, low, high, crest in self.ridges:
            if low < point[place] < high:
                gradient[place] += crest(point[place], 1) @ gradient
        return height, gradient


def _follow(density: Density, top: Point, root: Floats, step: Floats) -> list[Floats]:
    points = [top.position]
    while len(points) <= MOST_STRIDES:
        start = points[-1] + (step if len(points) == 1 else points[-1] - points[-2])
        peak = climb(density, start, root, 0.02)
        points.append(peak.position)
        if not peak.height > top.height - DEPTH:
            break
    return points
