"""From the rows of a table to counts by zone: of everyone, or of a subgroup and the rest."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from offstat.analyse.density.zones import Counts, sums
from offstat.core.arrays import Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, advise
from offstat.io.categories import spell
from offstat.io.table import Table


class Records(NamedTuple):
    """By row: how many it stands for, how many of them are in the subgroup, and its design."""

    counts: Floats
    members: Floats | None
    weight: Floats | None
    cluster: Ints | None
    effect: float = 1
    """The design effect of clusters that a release does not show."""
    noise: Floats | None = None
    """By row: the variance of any stated noise in each of the `parts`."""

    @classmethod
    def of(
        cls,
        table: Table,
        count: str | None,
        subgroup: str | None,
        level: str | None,
        weight: str | None,
        cluster: str | None,
    ) -> Self:
        """Read and check the columns."""
        if level is not None and subgroup is None:
            raise InputError("level goes with subgroup, which names its column.")
        counts = np.ones(len(table)) if count is None else table.numbers(count)
        if not 0 < counts.sum() < 1e15:
            raise InputError(f"Column {count!r} must add up to a number of records above 0.")
        if counts[counts > 0].mean() < 1:
            advise(
                f"The counts in {count!r} average under 1. If they are shares or thousands, "
                "multiply them up: the number of records decides how sharp the map is."
            )
        return cls(
            counts,
            None if subgroup is None else _members(table, subgroup, level, count, counts),
            None if weight is None else table.positives(weight),
            None if cluster is None else table.groups(cluster).codes.astype(np.int64),
        )

    def with_noise(
        self, variance: float, table: Table, subgroup: str | None, level: str | None
    ) -> Self:
        """For cells of a table, each of which is wholly in the subgroup or outside it."""
        flags = np.ones(len(table))
        if subgroup is None:
            return self._replace(noise=variance * flags[:, None])
        flags = _members(table, subgroup, level, None, flags)
        return self._replace(noise=variance * np.column_stack([flags, 1 - flags]))

    def rows(self, places: Ints) -> Self:
        """Only these."""
        kept: list[Any] = [x[places] if isinstance(x, np.ndarray) else x for x in self]
        return type(self)(*kept)

    @property
    def parts(self) -> list[Floats]:
        """The counts of everyone, or of the subgroup and the rest."""
        return [self.counts] if self.members is None else [self.members, self.counts - self.members]

    def by_zone(self, zone: Ints, size: int) -> list[Counts]:
        """Those of everyone; then, if there is a subgroup, its own and the rest's."""
        noises = [None] * len(self.parts) if self.noise is None else list(self.noise.T)
        parts = [self._summed(*x, zone, size) for x in zip(self.parts, noises, strict=True)]
        if len(parts) == 1:
            return parts
        whole = self._summed(self.counts, None, zone, size)
        if self.noise is not None or min(part.min() for part in self.parts) < 0:
            whole = Counts(*(a + b for a, b in zip(*parts, strict=True)))
        return [whole, *parts]

    def _summed(self, counts: Floats, noise: Floats | None, zone: Ints, size: int) -> Counts:
        weight = 1.0 if self.weight is None else self.weight
        total = sums(zone, counts * weight, size)
        if self.cluster is None:
            square = sums(zone, np.abs(counts) * weight**2 * self.effect, size)
        else:
            unit, keys = pd.factorize(self.cluster * size + zone)
            square = sums(keys % size, sums(unit, counts * weight, keys.size) ** 2, size)
        variance = square * max(1 - counts.sum() / total.sum(), 0) * (self.weight is not None)
        if noise is not None:
            variance += sums(zone, noise, size)
        elif (total < 0).any():
            # Laplace noise has no memory: what it overshoots zero by is like the noise itself.
            variance += (np.bincount(zone, minlength=size) > 0) * np.mean(total[total < 0] ** 2)
        if (total < 0).any():
            raw, total = total, without_negatives(total)
            square *= total / np.where(raw > 0, raw, 1)
        return Counts(total, square, variance, np.zeros(size))


def without_negatives(counts: Floats) -> Floats:
    """The nearest counts that have the same sum and none below 0: all others give up alike."""
    ranked = np.sort(counts)[::-1]
    cuts = (np.cumsum(ranked) - counts.sum()) / np.arange(1, counts.size + 1)
    return np.asarray(np.maximum(counts - cuts[ranked > cuts][-1], 0))


def _members(
    table: Table, name: str, level: str | None, count: str | None, counts: Floats
) -> Floats:
    if level is not None:
        column = table.groups(name)
        if spell(level) not in column.levels:
            raise InputError(f"No row has that level in column {name!r}. Check its spelling.")
        members = counts * (column.codes == column.levels.index(spell(level)))
    elif table.categories(name).values.dtype.kind not in "iufb":
        raise InputError(f"Column {name!r} holds categories. Say with level which is the subgroup.")
    else:
        members = table.numbers(name)
    if count is None and (other := (members != 0) & (members != 1)).any():
        raise InputError(
            f"Column {name!r} is not 0 or 1 in {which_rows(other)}. Say with level which value is "
            "the subgroup."
        )
    is_noisy = min(counts.min(), members.min()) < 0
    if not is_noisy and (above := members > counts).any():
        raise InputError(
            f"Column {name!r} exceeds {count!r} in {which_rows(above)}. A subgroup must be a part "
            "of the count."
        )
    if not 0 < members.sum() < counts.sum():
        raise InputError(f"The subgroup in {name!r} is nobody or everybody. Leave out subgroup.")
    return np.asarray(members)
