"""The classes of a table, which may merge a column's published levels or divide them.

The data cannot say how a level divides. Its parts get a prior, and so a wide interval.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from offstat.analyse.columns import Column
from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.io.categories import spell
from offstat.io.codebook import BLANKS, Blank
from offstat.release.steps import Bands, Groups, Recoding, TailCodes
from offstat.release.steps.recoding import band_label
from offstat.stats.design import identity

LEAST_SPREAD, MOST_SPREAD = 0.01, 0.5
"""Bounds on 1 / (c + 1), where c is the concentration of the Dirichlet prior on a band's parts."""


class Cuts(NamedTuple):
    """Classes of a number, closed on the left and open at both ends."""

    points: Sequence[float]

    def labels(self) -> list[str]:
        """The classes' text."""
        return [band_label(*ends) for ends in pairwise([-math.inf, *self.points, math.inf])]


class Members(NamedTuple):
    """Classes by the levels that they hold. `exhaustive` vouches that no level is left out."""

    groups: Mapping[str, Sequence[str]]
    exhaustive: bool = False


Classes: TypeAlias = Cuts | Members | None
"""None stands for the levels as they are published."""


@dataclass(frozen=True, eq=False)
class Axis:
    """One side of a table. `parts[level, class]` is the share of a level expected in a class."""

    column: Column
    labels: list[Any]
    parts: sparse.csr_array

    def spread(self, shares: Floats, one_record: float) -> Floats:
        """For a (level, rest of the table) array: how far each level's division is in doubt.

        The parts of a group or an open band have Dirichlet(1/2) priors. Those of a closed band are
        taken to be as uneven as the table is between that band and its neighbours.
        """
        pieces = np.diff(self.parts.indptr)
        spread = np.broadcast_to(1 / (pieces[:, None] / 2 + 1), shares.shape).copy()
        if not (self.column.recodings and isinstance(self.column.recodings[-1], Bands)):
            return spread
        lower, upper = self.column.extents
        closed = np.flatnonzero(np.isfinite(upper - lower))
        density = np.log(
            (np.maximum(shares[closed], 0) + one_record / 2).T / (upper - lower)[closed]
        )
        step = np.abs(np.diff(density, axis=1)).T
        step[upper[closed[:-1]] != lower[closed[1:]]] = np.inf
        if closed.size > 1:
            slope = np.maximum(np.vstack([step[:1], step]), np.vstack([step, step[-1:]]))
            spread[closed] = np.minimum(LEAST_SPREAD + (slope / 4) ** 2, MOST_SPREAD)
        return spread


def axis_of(column: Column, classes: Classes) -> Axis:
    """Relate a column's levels to the classes asked for. Each kind of blank keeps its own class."""
    if classes is None:
        return Axis(column, labels_of(column), identity(len(column.levels)))
    values = [level for level in column.levels if level not in BLANKS]
    if isinstance(classes, Cuts):
        labels, (parts, room) = classes.labels(), _by_cuts(column, classes, len(values))
    else:
        labels, (parts, room) = list(classes.groups), _by_members(column, classes, values)
    blanks = [Blank(level) for level in column.levels[len(values) :]]
    own = [blank for blank in blanks if blank != Blank.RARE]
    parts = sparse.block_diag([parts, identity(len(own))], format="csr")
    if Blank.RARE in blanks:  # it comes last, and lies in whichever classes have unlisted levels
        room = room if room.any() else np.ones(room.size)
        parts = sparse.vstack([parts, [np.append(room / room.sum(), np.zeros(len(own)))]])
    return Axis(column, labels + [blank.label for blank in own], sparse.csr_array(parts))


def labels_of(column: Column) -> list[Any]:
    """Levels in the column's own type, but for blanks and coded tails, which are in words."""
    published = column.published
    own: dict[str, Any] = dict(zip(published.value_levels, published.values.tolist(), strict=True))
    own |= {blank.value: blank.label for blank in Blank}
    if not published.is_numeric:
        return [own.get(level, level) for level in column.levels]
    labels = [
        own[level] if level in own else pd.to_numeric([level]).item() for level in column.levels
    ]
    for step in column.recodings:
        if isinstance(step, TailCodes):
            for i, value in enumerate(labels):
                high, low = step.tails(np.array([np.nan if isinstance(value, str) else value]))
                if high[0] or low[0]:
                    labels[i] = (
                        f"{spell(step.top)} or more" if high[0] else f"{spell(step.bottom)} or less"
                    )
    return labels


def _by_cuts(column: Column, cuts: Cuts, count: int) -> tuple[sparse.csr_array, Floats]:
    """The levels' parts, and which classes have room for a level that is not listed."""
    lower, upper = column.extents
    ends = np.array([-np.inf, *cuts.points, np.inf])
    first = np.searchsorted(ends, lower, side="right") - 1
    pieces = np.maximum(np.searchsorted(ends, upper) - first, 1)
    level = np.repeat(np.arange(count), pieces)
    place = first[level] + np.arange(level.size) - (np.cumsum(pieces) - pieces)[level]
    start, stop = np.maximum(lower[level], ends[place]), np.minimum(upper[level], ends[place + 1])
    width = (upper - lower)[level]
    part = np.divide(
        stop - start, width, out=1 / pieces[level], where=(width > 0) & (width < np.inf)
    )
    parts = sparse.csr_array((part, (level, place)), shape=(count, ends.size - 1))
    return parts, _room(column, ends)


def _room(column: Column, ends: Floats) -> Floats:
    """Whether each class has a stretch that no listed level covers."""
    lower, upper = (side[column.listed[: side.size]] for side in column.extents)
    if (lower == np.round(lower)).all():  # a whole number covers the stretch up to the next
        upper = np.maximum(upper, lower + 1)
    floor = 0 if lower.min(initial=0) >= 0 else -np.inf  # with none negative, none is expected
    gaps = np.stack([np.append(floor, upper), np.append(lower, np.inf)])[:, :, None]
    overlap = np.minimum(gaps[1], ends[1:]) > np.maximum(gaps[0], ends[:-1])
    return np.asarray(overlap.any(axis=0), np.float64)


def _by_members(
    column: Column, classes: Members, values: list[str]
) -> tuple[sparse.csr_array, Floats]:
    members = [level for levels in classes.groups.values() for level in levels]
    place = np.repeat(np.arange(len(classes.groups)), [len(x) for x in classes.groups.values()])
    for step in column.recodings if classes.exhaustive else _divided(column, members):
        members = step.of_levels(members)
    level = pd.Index(values, dtype="str").get_indexer(pd.Index(members))
    found = level >= 0
    held = np.bincount(level[found], minlength=len(values))
    if not classes.exhaustive and not held.all():
        raise InputError(
            f"The groups of {column.name!r} leave out some of its levels. List all the published "
            "levels, or all those that its recoding merged."
        )
    listed = column.listed[: len(values)]
    room = np.bincount(place, ~np.append(listed, False)[level], len(classes.groups)) > 0
    entries = (1 / held[level[found]], (level[found], place[found]))
    return sparse.csr_array(entries, shape=(len(values), room.size)), room.astype(np.float64)


def _divided(column: Column, members: Sequence[str]) -> Sequence[Recoding]:
    """The last recoding, if the members are levels from before it rather than published ones."""
    last = column.recodings[-1] if column.recodings else None
    if isinstance(last, Groups):
        declared = {level for levels in last.groups.values() for level in levels}
        are_published = set(members) <= {*last.groups, last.other}
        return [last] if declared <= set(members) and not are_published else []
    return [last] if isinstance(last, TailCodes) else []
