"""What a mechanism may say of the numbers inside its bands and coded tails."""

import math
from typing import TypeVar

import msgspec
import numpy as np

from offstat.core.arrays import Floats
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Bands, TailCodes

Ranged = TypeVar("Ranged", bound=Bands | TailCodes)

DOMINANCE = 0.75
"""The share of an open range's spread at which its mean would disclose one record."""
SPIKE = 5
"""Zeros are a spike if they are this many times as common as any other value in their band."""


def with_means(release: Release, step: Ranged) -> Ranged:
    """Add the mean of each range that 10 records hold, which analysts' draws are held to."""
    values, weights = values_and_weights(release, step.column)
    step = msgspec.structs.replace(step, is_whole=bool((values == np.round(values)).all()))
    if not values.size or any(step.column in earlier.changes for earlier in release.mechanism):
        return step
    means, zeros, dominated = dict[str, float](), dict[str, float](), list[str]()
    lower, upper = step.edges(values)
    wide = np.flatnonzero(lower < upper)
    order = wide[np.argsort(values[wide], kind="stable")]
    for rows in np.split(order, np.flatnonzero(lower[order][1:] != lower[order][:-1]) + 1):
        x, w = values[rows], weights[rows]
        if rows.size < LEAST_HOLDERS or x[1] == x[-2]:  # the mean would tell nearly equal values
            continue
        name, distance = step.name_of(lower[rows[0]], upper[rows[0]]), np.abs(x - np.median(x))
        if distance.max() > DOMINANCE * distance.sum():
            x = np.clip(x, x[1], x[-2])
            dominated += [name] * math.isinf(upper[rows[0]] - lower[rows[0]])
        others = np.unique(x[x != 0], return_counts=True)[1]
        if np.sum(x == 0) >= max(LEAST_HOLDERS, SPIKE * others.max(initial=0)):
            if others.sum() < LEAST_HOLDERS:  # then the mean is that of a few people's amounts
                continue
            zeros[name] = round(float(np.average(x == 0, weights=w)), 3)
        digits = 4 - math.floor(math.log10(np.ptp(x)))
        means[name] = round(float(np.average(x, weights=w)), digits)
    is_weighted = bool(np.ptp(weights) > 0)
    return msgspec.structs.replace(
        step, means=means, zeros=zeros, dominated=tuple(dominated), is_weighted=is_weighted
    )


def values_and_weights(release: Release, column: str) -> tuple[Floats, Floats]:
    """Of the records that have a number."""
    numbers = release.table.amounts(column)
    given = ~np.isnan(numbers)
    return numbers[given], release.table.weights(release.design.weight)[given]
