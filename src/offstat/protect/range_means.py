"""What a mechanism may say of the numbers inside its bands and coded tails."""

import math
from typing import NamedTuple, Self, TypeVar

import msgspec
import numpy as np

from offstat.core.arrays import Flags, Floats, Ints
from offstat.protect.holders import Holders
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Bands, Noise, Rounding, Step, TailCodes

Ranged = TypeVar("Ranged", bound=Bands | TailCodes | Rounding)

DOMINANCE = 0.75
"""The share of an open range's spread at which its mean would disclose one record."""
MANY_ZEROS = 0.1
SPIKE = 5
"""Zeros are a spike if they are this many times as common as any other value in their band."""


class Held(NamedTuple):
    """A column's numbers, one for each holder that has one, and a row of each such holder.

    `earlier` are the steps that have changed the column, and `unrounded` its numbers before any
    rounding.
    """

    column: str
    values: Floats
    unrounded: Floats
    weights: Floats
    rows: Ints
    earlier: tuple[Step, ...]

    @classmethod
    def of(cls, release: Release, column: str, household: str | None) -> Self:
        """A household weighs as much as its members together."""
        table = release.table
        holders = Holders.of(table, household, [column])
        values = table.amounts(column)[holders.first]
        weights = holders.sums(table.weights(release.design.weight))
        earlier = tuple(step for step in release.mechanism if column in step.changes)
        unrounded = values
        if earlier and isinstance(earlier[-1], Rounding):
            hidden = [h.truth for h in release.hidden if h.column == column]
            unrounded = hidden[-1].as_numbers()[holders.first] if hidden else values
        return cls(column, values, unrounded, weights, holders.first, earlier).among(
            ~np.isnan(values)
        )

    def among(self, kept: Flags) -> Self:
        """Only these holders."""
        return self._replace(
            values=self.values[kept],
            unrounded=self.unrounded[kept],
            weights=self.weights[kept],
            rows=self.rows[kept],
        )


def with_means(step: Ranged, held: Held) -> Ranged:
    """Add the mean of each range that has 10 holders, which analysts' draws are held to."""
    values, weights = held.values, held.weights
    step = msgspec.structs.replace(step, is_whole=bool((values == np.round(values)).all()))
    if not values.size or not all(isinstance(s, Noise | Rounding) for s in held.earlier):
        return step
    means, zeros, dominated = dict[str, float](), dict[str, float](), list[str]()
    lower, upper = step.edges(values)
    wide = np.flatnonzero(
        step.is_coarse(lower, upper) if isinstance(step, Rounding) else lower < upper
    )
    order = wide[np.argsort(held.unrounded[wide], kind="stable")]
    for rows in np.split(order, np.flatnonzero(lower[order][1:] != lower[order][:-1]) + 1):
        x, w = held.unrounded[rows], weights[rows]
        if rows.size < LEAST_HOLDERS or x[1] == x[-2]:  # the mean would tell nearly equal values
            continue
        name = step.name_of(lower[rows[0]], upper[rows[0]])
        distance = np.abs(x - (x[(x.size - 1) // 2] + x[x.size // 2]) / 2)  # from the median
        if distance.max() > DOMINANCE * distance.sum():
            x = np.clip(x, x[1], x[-2])
            dominated += [name] * math.isinf(upper[rows[0]] - lower[rows[0]])
        if _has_spike(x):
            if (
                np.count_nonzero(x) < LEAST_HOLDERS
            ):  # then the mean is that of a few people's amounts
                continue
            zeros[name] = round(float(np.average(x == 0, weights=w)), 3)
        digits = 4 - math.floor(math.log10(x[-1] - x[0]))
        means[name] = round(float((x * w).sum() / w.sum()), digits)
    is_weighted = bool(np.ptp(weights) > 0)
    return msgspec.structs.replace(
        step, means=means, zeros=zeros, dominated=tuple(dominated), is_weighted=is_weighted
    )


def _has_spike(values: Floats) -> bool:
    zeros = values.size - np.count_nonzero(values)
    if zeros < LEAST_HOLDERS:
        return False
    others = np.unique(values[values != 0], return_counts=True)[1]
    return bool(zeros >= SPIKE * others.max(initial=0))


def has_many_zeros(values: Floats) -> bool:
    """Whether so many numbers are zero that they must be people without the amount."""
    return bool(np.sum(values == 0) >= max(LEAST_HOLDERS, MANY_ZEROS * np.sum(~np.isnan(values))))
