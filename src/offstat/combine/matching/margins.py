"""What the files fix: the distributions of y and of z in each cell of the common variables."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from offstat.combine.matching.files import Files
from offstat.combine.matching.models import Folds
from offstat.combine.matching.rules import Grid, partnered
from offstat.combine.matching.scales import Block
from offstat.combine.matching.transport import Transport, outside
from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.errors import InputError
from offstat.core.parallel import Pool, checkpoint

MOST_STEPS = 5000
DIFFERENT = 0.01
"""The chance of finding that two samples of one population differ."""
LARGEST_RATIO, MOST_UNMATCHED = 10.0, 0.05


class Part(NamedTuple):
    """The units that share a pattern of the rules."""

    pattern: int
    units: Ints
    mass: Floats
    p: Floats
    q: Floats


@dataclass(frozen=True, eq=False)
class Margins:
    """Units, each within one common cell, and their shares of the population.

    `p` and `q` are by level and unit, and are all 0 where a file says nothing of the unit.
    """

    cell: Ints
    of_record: Ints
    mass: Floats
    p: Floats
    q: Floats

    @classmethod
    def of(cls, files: Files, cell: Ints, of_record: Ints, p: Floats, q: Floats) -> Self:
        """Pool the two files for the units' shares."""
        mass = np.bincount(of_record, files.weights, cell.size) / of_record.size
        return cls(cell, of_record, mass, normalised(p), normalised(q))

    @classmethod
    def by_cell(cls, files: Files, p: Floats, q: Floats) -> Self:
        """With one unit for each common cell."""
        return cls.of(files, np.arange(len(files.x)), files.x.of_record, p, q)

    @classmethod
    def cross_fitted(
        cls, files: Files, folds: Folds, weights: tuple[Floats, Floats], pool: Pool
    ) -> Self:
        """From the working models."""
        sides = zip(files.split(folds.of_record), (files.y, files.z), weights, strict=True)
        p, q = pool.map(_predicted, sides, shared=folds)
        return cls.of(files, folds.cell, folds.of_record, p, q)

    @property
    def is_known(self) -> Flags:
        """Which units both files describe."""
        return np.asarray(self.p.any(axis=0) & self.q.any(axis=0))

    def filled(self) -> Self:
        """With a file's overall shares in the units that it lacks."""
        p, q = (np.where(x.any(axis=0), x, (x @ self.mass)[:, None]) for x in (self.p, self.q))
        return replace(self, p=normalised(p), q=normalised(q))

    def possible(self, grid: Grid) -> Self:
        """Without the levels that the rules leave no partner."""
        if grid.allowed.all():
            return self
        pattern = grid.pattern[self.cell]
        p, q = (x * partnered(grid.allowed, i)[pattern].T for i, x in enumerate([self.p, self.q]))
        return replace(self, p=normalised(p), q=normalised(q))

    def parts(self, grid: Grid, where: Flags | None = None) -> list[Part]:
        """The units, or those `where`, by their pattern."""
        chosen = np.arange(self.cell.size) if where is None else np.flatnonzero(where)
        groups = pd.Series(chosen).groupby(grid.pattern[self.cell[chosen]]).indices
        members = {int(str(pattern)): chosen[places] for pattern, places in groups.items()}
        return [
            Part(pattern, units, self.mass[units], self.p.take(units, 1), self.q.take(units, 1))
            for pattern, units in members.items()
        ]

    def thinned(self, most: int) -> Self:
        """A systematic sample of the units, in proportion to their shares."""
        if self.cell.size <= most:
            return self
        drawn = np.searchsorted(np.cumsum(self.mass), (np.arange(most) + 0.5) / most)
        kept, times = np.unique(drawn, return_counts=True)
        return type(self)(self.cell[kept], kept[:0], times / most, self.p[:, kept], self.q[:, kept])


def _predicted(folds: Folds, side: tuple[Ints, Block, Floats]) -> Floats:
    unit, own, weights = side
    return folds.predict(unit, own.of_record, weights, len(own))


def normalised(counts: Floats) -> Floats:
    """Columns that add up to 1, or stay 0."""
    totals = counts.sum(axis=0)
    return np.asarray(counts / np.where(totals > 0, totals, 1))


def tallies(files: Files) -> tuple[Floats, Floats]:
    """The weighted records of each file, by level and common cell."""
    cells = len(files.x)
    sides = zip(files.split(files.x.of_record), (files.y, files.z), (files.a, files.b), strict=True)
    a, b = (
        np.bincount(own.of_record * cells + cell, survey.weights, len(own) * cells).astype(float)
        for cell, own, survey in sides
    )
    return a.reshape(-1, cells), b.reshape(-1, cells)


def constrained(margins: Margins, grid: Grid, from_a: Floats) -> Margins:
    """The likeliest margins of a table with the structural zeros, by EM.

    `from_a` is the part of each unit's evidence that comes from the first file.
    """
    p, q = margins.p.copy(), margins.q.copy()
    for part in margins.parts(grid, margins.is_known):
        allowed = grid.allowed[part.pattern]
        prices = Transport.of(outside(allowed)[None]).prices(np.ones(1), part.p, part.q)
        units = part.units[prices.of_rows + prices.of_columns < -1e-12]  # the others need no change
        rows, columns = p[:, units] * from_a[units], q[:, units] * (1 - from_a[units])
        table = np.repeat(allowed[:, :, None] / allowed.size, units.size, axis=2)
        for step in range(MOST_STEPS if units.size else 0):
            checkpoint()
            before = table.sum(axis=1), table.sum(axis=0)
            table *= ratio(rows, before[0])[:, None] + ratio(columns, before[1])
            if step % 20 == 19:
                p[:, units], q[:, units] = table.sum(axis=1), table.sum(axis=0)
                change = np.vstack([p[:, units] - before[0], q[:, units] - before[1]])
                moves = np.abs(change).max(axis=0) > 1e-13
                table, rows, columns = (x[..., moves] for x in (table, rows, columns))
                units = units[moves]
                if not units.size:
                    break
    return replace(margins, p=p, q=q)


def ratio(top: Floats, bottom: Floats) -> Floats:
    """A quotient that is 0 where the top is."""
    return top / np.maximum(bottom, 1e-300)


def compare_common(files: Files) -> pd.DataFrame:
    """By common variable: how far its two distributions are apart, and the chance of that.

    The test is Pearson's, with Rao and Scott's first-order correction for each design.
    """
    rows = []
    for scale in files.x.scales:
        codes = scale.banded().codes.astype(np.int64)
        pooled = np.bincount(codes, files.weights) / codes.size
        held, shares, noise = pooled > 0, [], 0.0
        for survey, own in zip((files.a, files.b), files.split(codes), strict=True):
            shares.append(np.bincount(own, survey.weights, pooled.size) / own.size)
            effects = [1.0]
            for level in np.argsort(-shares[-1])[:8]:
                share, variance = survey.mean(np.asarray(own == level, np.float64))
                if 0 < share < 1 - 1e-9:
                    effects.append(variance / (share * (1 - share) * survey.unit_variance))
            noise += survey.unit_variance * float(np.mean(effects[1:] or effects))
        gap = (shares[0] - shares[1])[held]
        statistic = (gap**2 / pooled[held]).sum() / max(noise, 1e-12)
        rows.append((np.abs(gap).sum() / 2, special.chdtrc(max(held.sum() - 1, 1), statistic)))
    index = pd.Index(files.x.names, name="column")
    table = pd.DataFrame(rows, index, ["distance", "p_value"], dtype=np.float64)
    return table.assign(differs=table["p_value"] * len(table) < DIFFERENT)


def density_ratios(files: Files, folds: Folds) -> Floats:
    """The factors that give each file the pooled distribution of the common variables."""
    file = np.repeat([0, 1], [len(files.a), len(files.b)])
    chances = folds.predict(folds.of_record, file, files.weights, 2)[file, folds.of_record]
    shares = np.array([files.share_of_a, 1 - files.share_of_a])
    ratios = np.minimum(shares[file] / chances, LARGEST_RATIO)
    reached = np.bincount(file, files.weights * ratios) / np.bincount(file)
    if reached.min() < 1 - MOST_UNMATCHED - 3 * np.sqrt(
        files.a.unit_variance + files.b.unit_variance
    ):
        worst = compare_common(files)["distance"].idxmax()
        raise InputError(
            f"The files do not describe one population: many records are like none of the other "
            f"file's, above all in {worst!r}. Give it the same units in both, or keep only the "
            "records that both surveys cover."
        )
    return np.asarray(ratios / reached[file])
