"""How much of what analysts need survives a protection.

The agency estimates each share from the original file, and an analyst from the release with the
corrected analysis. Trottini's measures compare the two, in the agency's standard deviations.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.analyse.classes import Classes, Cuts, Members
from offstat.analyse.shares import Shares, estimate_shares
from offstat.analyse.tabulation import read_classes
from offstat.core.arrays import Floats, Ints
from offstat.core.chains import Sampling
from offstat.core.errors import InputError, listing
from offstat.core.parallel import Pool
from offstat.io.categories import Categories
from offstat.release.design import Design
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Groups
from offstat.workflow import ladder
from offstat.workflow.job import Estimand
from offstat.workflow.trottini import divergence

SAMPLING = Sampling(chains=2)
MOST_LEVELS, MOST_CELLS = 5000, 100_000


class Utility(NamedTuple):
    """SEK and PDU, which are both -1 for the original file, and the table that suffers most."""

    sek: float
    pdu: float
    worst: str

    @property
    def distance(self) -> float:
        """From perfect utility; the square root of 2 for the original file."""
        return math.hypot(self.sek, self.pdu)


class _Target(NamedTuple):
    """One table, with the cells that count and the agency's estimates of them."""

    classes: Mapping[str, Classes]
    importance: float
    labels: list[list[str]]
    cells: tuple[Ints, ...]
    share: Floats
    variance: Floats


@dataclass(frozen=True, eq=False)
class Yardstick:
    """The estimands, fixed on the original file before any candidate is seen."""

    original: Release
    targets: Sequence[_Target]

    @classmethod
    def of(
        cls, original: Release, keys: Mapping[str, Categories], estimands: Sequence[Estimand]
    ) -> Self:
        """Take the cells of 10 records or more in each estimand, or in the keys' two-way tables."""
        asked = [_as_asked(original, estimand) for estimand in estimands]
        tables = asked or _two_way(original, keys)
        importance = [estimand.importance for estimand in estimands] or [1.0] * len(tables)
        unweighted = replace(original, design=Design())
        both = (
            _estimate(release, tables, np.random.default_rng(), Pool(1))
            for release in (original, unweighted)
        )
        targets = []
        for classes, weight, agency, plain in zip(tables, importance, *both, strict=True):
            held, varies = plain.share * len(original.table) + 0.5, agency.variance > 1e-18
            # In a file too small to have such cells, any that is occupied will do.
            counted = varies & (held >= min(LEAST_HOLDERS, held[varies].max(initial=1)))
            if asked and not counted.any():
                raise InputError(
                    f"The shares by {listing(classes)} have no variance. Drop this estimand."
                )
            labels = [list(axis.labels) for axis in agency.axes]
            cells = np.unravel_index(np.flatnonzero(counted), [len(side) for side in labels])
            if counted.any():
                targets.append(
                    _Target(
                        classes,
                        weight,
                        labels,
                        cells,
                        agency.share[counted],
                        agency.variance[counted],
                    )
                )
        return cls(original, targets)

    @property
    def cells(self) -> int:
        """The number of shares that utility is measured on."""
        return sum(target.share.size for target in self.targets)

    def score(self, release: Release, rng: Generator, pool: Pool) -> Utility:
        """Analyse a release as its users would."""
        if not self.targets:
            return Utility(-1.0, -1.0, "")
        design = msgspec.structs.replace(release.design, clustering=None)  # as the agency's are
        tables = [{n: self._for(release, n, c) for n, c in t.classes.items()} for t in self.targets]
        found = _estimate(replace(release, design=design), tables, rng, pool)
        losses = np.array([_losses(*pair) for pair in zip(self.targets, found, strict=True)])
        weights = [target.importance * target.share.size for target in self.targets]
        gap, ratio = np.average(losses, axis=0, weights=weights)
        worst = self.targets[int(np.argmax(losses.sum(axis=1)))]
        return Utility(-1 - float(gap), -float(ratio), " by ".join(worst.classes))

    def _for(self, release: Release, name: str, classes: Classes) -> Classes:
        """Cuts cannot be put to merged categories, so say which levels each class holds."""
        grouped = any(isinstance(s, Groups) and s.column == name for s in release.mechanism)
        if not (grouped and isinstance(classes, Cuts)):
            return classes
        column = self.original.table.categories(name)
        place = np.searchsorted(classes.points, column.values.to_numpy(np.float64), side="right")
        levels = np.array(column.value_levels)
        members = {label: levels[place == i].tolist() for i, label in enumerate(classes.labels())}
        return Members(members, exhaustive=True)


def _estimate(
    release: Release, tables: Sequence[Mapping[str, Classes]], rng: Generator, pool: Pool
) -> list[Shares]:
    return estimate_shares(release, tables, sampling=SAMPLING, rng=rng, pool=pool)


def _losses(target: _Target, analyst: Shares) -> tuple[float, float]:
    """The mean divergence, and the mean variance ratio, in which overconfidence earns nothing."""
    sides = [pd.Index(axis.labels) for axis in analyst.axes]
    places = [
        side.get_indexer(pd.Index(labels))[cells]
        for side, labels, cells in zip(sides, target.labels, target.cells, strict=True)
    ]
    cell = np.ravel_multi_index(places, [len(side) for side in sides], mode="clip")
    present = np.min(places, axis=0) >= 0
    share = np.where(present, analyst.share[cell], 0)
    # An analyst who finds a cell empty is still unsure by about one record.
    variance = np.maximum(
        np.where(present, analyst.variance[cell], 0), analyst.unit_variance[cell] ** 2 / 2
    )
    ratio = np.maximum(variance / target.variance, 1e-6)
    shift = (share - target.share) / np.sqrt(target.variance)
    return float(divergence(shift, ratio).mean()), float(np.maximum(ratio, 1).mean())


def _each_level(column: Categories) -> Members:
    return Members({level: [level] for level in column.value_levels}, exhaustive=True)


def _as_asked(original: Release, estimand: Estimand) -> dict[str, Classes]:
    fixed: dict[str, Classes] = {}
    for name, classes in read_classes(estimand.by, estimand.cuts, estimand.groups).items():
        column = original.table.key(name)
        if isinstance(classes, Members):
            if not set(column.value_levels) <= {x for old in classes.groups.values() for x in old}:
                raise InputError(
                    f"An estimand's groups leave out levels of {name!r}. List them all."
                )
            classes = classes._replace(exhaustive=True)
        elif classes is None and column.size > MOST_LEVELS:
            raise InputError(
                f"Column {name!r} has too many levels for an estimand. Give cuts or groups."
            )
        fixed[name] = classes or _each_level(column)
    return fixed


def _two_way(original: Release, keys: Mapping[str, Categories]) -> list[dict[str, Classes]]:
    """Every pair of keys. A quantity is wanted both in full detail and in round bands."""
    sides: list[tuple[str, Classes, int]] = []
    for name, column in keys.items():
        if column.size <= MOST_LEVELS and column.value_levels:
            sides.append((name, _each_level(column), column.size))
        if ladder.is_quantity(original.table, name, column):
            starts = ladder.band_starts(ladder.bands(name, column), column)
            sides.append((name, Cuts(starts), column.size))
    pairs = [
        {a: first, b: second}
        for (a, first, m), (b, second, n) in itertools.combinations(sides, 2)
        if a != b and m * n <= MOST_CELLS
    ]
    paired = {name for pair in pairs for name in pair}
    return pairs + [{name: classes} for name, classes, _ in sides if name not in paired]
