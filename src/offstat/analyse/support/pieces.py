"""The pieces that targets cut the sources into, and each covariate's share in them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from offstat.analyse.support.overlaps import Outlines
from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.core.parallel import checkpoint
from offstat.io.shapes import Geometries, geos

SLIVER, GAP, OVERLAP = 1e-6, 1e-3, 0.01
"""As shares of a polygon's area: a piece, an uncovered rest and an overlap that are put down to
the drawing of the borders."""
POLYGONS_A_CALL = 50
MOST_SWEEPS, SWEEPS_A_CHECK = 2000, 20
MOST_MISMATCH, MOST_CROWDING = 0.05, 20


@dataclass(frozen=True, eq=False)
class Pieces:
    """Each piece's source, target and area, in the order of the sources.

    Ground outside every target has the target number `targets`. Ground outside every source has
    the source number `sources`, and comes last.
    """

    source: Ints
    target: Ints
    area: Floats
    sources: int
    targets: int

    @classmethod
    def of(
        cls, source: Geometries, target: Geometries, totals: Mapping[str, tuple[Floats, Floats]]
    ) -> Self:
        """Overlay the polygons. `totals` are each covariate's, in the sources and the targets."""
        layers = Outlines.of(source), Outlines.of(target)
        _require_apart(layers[0], "sources", "Each place must be counted once: correct the map.")
        _require_apart(layers[1], "targets", "Give overlapping targets in separate runs.")
        i, j, area = layers[0].overlaps(layers[1])
        real = area > SLIVER * np.minimum(layers[0].areas[i], layers[1].areas[j])
        i, j, area, m, n = i[real], j[real], area[real], len(source), len(target)
        if not area.size:
            raise InputError("No target meets a source. Check each layer's coordinate system.")
        rests = layers[0].areas - np.bincount(i, area, m), layers[1].areas - np.bincount(j, area, n)
        # Equal totals show that the layers cover the same people, however their coasts are drawn.
        agree = bool(totals) and all(
            np.isclose(a.sum(), b.sum(), 1e-9, 0) for a, b in totals.values()
        )
        left, right = (
            np.flatnonzero(rest > (0.5 if agree else GAP) * layer.areas)
            for rest, layer in zip(rests, layers, strict=True)
        )
        i = np.concatenate([i, left, np.full(right.size, m)])
        j = np.concatenate([j, np.full(left.size, n), right])
        area, order = np.concatenate([area, rests[0][left], rests[1][right]]), np.lexsort((j, i))
        return cls(i[order], j[order], area[order], m, n)

    @property
    def covered(self) -> Floats:
        """The share of each target's area that lies in the sources."""
        return self.by_target(self.area * (self.source < self.sources)) / self.by_target(self.area)

    def by_target(self, amounts: Floats) -> Floats:
        """The sum of the pieces' amounts in each target."""
        return np.asarray(np.bincount(self.target, amounts, self.targets + 1)[:-1], np.float64)

    def shares(self, amounts: Floats) -> Floats:
        """Each piece's share of its source's amount; of its area, if the source has none."""
        amounts = np.where(np.bincount(self.source, amounts)[self.source] > 0, amounts, self.area)
        return np.asarray(amounts / np.bincount(self.source, amounts)[self.source])

    def holding(self, points: Geometries, source: Geometries, target: Geometries) -> Ints:
        """The piece that each point lies in, or -1. A point on a border goes to one side."""
        tree, owners = geos().STRtree(points), []
        for polygons in (source, target):
            owners.append(np.full(len(points), len(polygons)))
            for first in range(0, len(polygons), POLYGONS_A_CALL):
                checkpoint()
                polygon, point = tree.query(polygons[first : first + POLYGONS_A_CALL], "intersects")
                owners[-1][point] = first + polygon
        known = pd.MultiIndex.from_arrays([self.source, self.target])
        return np.asarray(known.get_indexer(pd.MultiIndex.from_arrays(owners)), np.int64)

    def by_source(self, amounts: Floats) -> Floats:
        """The sum of the pieces' amounts in each source."""
        return np.asarray(np.bincount(self.source, amounts, self.sources + 1)[:-1], np.float64)

    def raked(self, name: str, in_sources: Floats, in_targets: Floats) -> Floats:
        """A covariate's amounts: the nearest to an even spread that have both sets of totals."""
        amounts = self.area * in_sources.sum() / self.area[self.source < self.sources].sum()
        for _ in range(MOST_SWEEPS // SWEEPS_A_CHECK):
            checkpoint()
            for _ in range(SWEEPS_A_CHECK):
                amounts = _scaled(amounts, self.target, in_targets)
                amounts = _scaled(amounts, self.source, in_sources)
            if np.allclose(self.by_target(amounts), in_targets, 1e-5, 1e-6 * in_targets.mean()):
                break
        for role, group, wanted in (
            ("targets", self.target, in_targets),
            ("sources", self.source, in_sources),
        ):
            found = np.bincount(group, amounts, wanted.size + 1)
            missed = np.abs(found[:-1] - wanted) > MOST_MISMATCH * (wanted + wanted.mean() / 10)
            room = self.area[group == wanted.size].sum() / self.area.sum()
            if missed.any() or found[-1] / found.sum() > MOST_MISMATCH + MOST_CROWDING * room:
                raise _mismatch(name, role, missed)
        return np.asarray(amounts)


def _scaled(amounts: Floats, group: Ints, totals: Floats) -> Floats:
    """Amounts that add up to the totals. The group after the last has none, and is left alone."""
    sums = np.bincount(group, amounts, totals.size + 1)
    shares = np.divide(amounts, sums[group], out=np.zeros(amounts.size), where=amounts > 0)
    return np.asarray(shares * np.append(totals, sums[-1])[group])


def _require_apart(layer: Outlines, role: str, remedy: str) -> None:
    a, b, area = layer.overlaps(layer)
    overlap = area > OVERLAP * np.minimum(layer.areas[a], layer.areas[b])
    if overlap.any():
        rows = which_rows(np.isin(np.arange(layer.areas.size), [a[overlap], b[overlap]]))
        raise InputError(f"The {role} overlap each other, in {rows}. {remedy}")


def _mismatch(name: str, role: str, missed: Flags) -> InputError:
    where = (
        f"cannot be met in {which_rows(missed)} of the {role}"
        if missed.any()
        else f"would crowd into the little ground that is outside the {role}"
    )
    return InputError(
        f"The totals of {name!r} {where}. Both layers must count the same thing, in the same "
        "unit, at the same date; and a dense place that one leaves out needs its own polygon."
    )
