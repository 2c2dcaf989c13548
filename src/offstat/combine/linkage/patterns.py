"""The distinct outcomes of comparing, so that a model is worked out once for each.

A *vector* is a pair's levels. Its *pattern* says only whether each field agrees (at any level),
differs or is blank.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from offstat.combine.linkage.comparisons import BITS, DIFFERENT, LEVELS
from offstat.combine.linkage.fields import Fields
from offstat.core.arrays import Codes, Floats, Ints

Small: TypeAlias = NDArray[np.int8]

AGREES, DIFFERS, ABSENT = range(3)
_STEPS = 4
"""Chances are tallied in this many steps to a doubling."""


@dataclass(frozen=True, eq=False, repr=False)
class Vectors:
    """Distinct vectors, as packed by the comparer."""

    packed: Ints
    width: int

    @classmethod
    def among(cls, packed: Ints, width: int) -> tuple[Self, Codes]:
        """The vectors of some pairs, and each pair's place among them."""
        place, distinct = pd.factorize(packed, size_hint=1024)
        return cls(distinct, width), place.astype(np.int32)

    def __len__(self) -> int:
        return len(self.packed)

    @cached_property
    def levels(self) -> Small:
        """One row a vector, and one column a field."""
        return _unpacked(self.packed, BITS, self.width)

    @cached_property
    def _patterns(self) -> tuple[Ints, Ints]:
        keys, states = (
            np.zeros(len(self), np.int64),
            np.array([AGREES] * DIFFERENT + [DIFFERS, ABSENT]),
        )
        for field, levels in enumerate(self.levels.T):
            keys |= (states << 2 * field)[levels]
        place, distinct = pd.factorize(keys, sort=True, size_hint=1024)
        return distinct, place

    @property
    def keys(self) -> Ints:
        """The distinct patterns in order, with two bits a field."""
        return self._patterns[0]

    @property
    def pattern(self) -> Ints:
        """Each vector's place in `keys`."""
        return self._patterns[1]

    @cached_property
    def states(self) -> Small:
        """One row a pattern: `AGREES`, `DIFFERS` or `ABSENT` for each field."""
        return _unpacked(self.keys, 2, self.width)

    def by_level(self, counts: Floats) -> Floats:
        """Add up the vectors' counts by field and level."""
        return np.array([np.bincount(x, counts, LEVELS) for x in self.levels.T], np.float64)

    def by_pattern(self, counts: Floats) -> Floats:
        """Add up the vectors' counts by pattern."""
        return np.bincount(self.pattern, counts, len(self.keys)).astype(np.float64)

    def beside(self, other: "Vectors") -> "Vectors":
        """These vectors followed by others, which may repeat them."""
        return Vectors(np.append(self.packed, other.packed), self.width)

    def product(self, shares: Floats) -> Floats:
        """For each vector, multiply over its agreeing fields the `shares` of their levels."""
        table = np.ones((self.width, LEVELS))
        table[:, :DIFFERENT] = shares
        return self.chance(table)

    def chance(self, table: Floats) -> Floats:
        """For each vector, multiply over the fields the `table`'s entries for their levels."""
        product = np.ones(len(self))
        for entries, levels in zip(table, self.levels.T, strict=True):
            product *= entries.take(levels)
        return product


def _unpacked(packed: Ints, bits: int, width: int) -> Small:
    columns = [(packed >> bits * field & 2**bits - 1).astype(np.int8) for field in range(width)]
    return np.stack(columns).T


class Lookup(NamedTuple):
    """Numbers for some vectors or patterns, by their `keys` in order."""

    keys: Ints
    values: Floats

    def at(self, keys: Ints, default: float) -> Floats:
        """The numbers for any keys."""
        if not self.keys.size:
            return np.full(keys.shape, default)
        place = np.searchsorted(self.keys, keys) % self.keys.size
        return np.where(self.keys[place] == keys, self.values[place], default)


class Tally(NamedTuple):
    """Pairs counted by their packed vector and their rounded chance."""

    packed: Ints
    chance: Floats
    size: Floats

    @classmethod
    def of(cls, packed: Ints, chance: Floats, size: Floats | None = None) -> Self:
        """Tally pairs, or merge the rows of several tallies."""
        vector, distinct = pd.factorize(packed, size_hint=1024)
        step = np.rint(-_STEPS * np.log2(np.clip(chance, 1e-300, 1))).astype(np.int64)
        row, cells = pd.factorize(vector << 12 | step, size_hint=1024)
        counts = np.bincount(row, size, len(cells)).astype(np.float64)
        return cls(distinct[cells >> 12], 2.0 ** (-(cells & 4095) / _STEPS), counts)


class Blanks(NamedTuple):
    """How often a pair has just this or that set of blanks, which need not be independent."""

    fields: Ints
    shares: Floats

    @classmethod
    def of(cls, fields: Fields, *, within: bool) -> Self:
        """For pairs across the two files, or for pairs within a file."""
        some = np.flatnonzero((fields.codes < 0).any(axis=0))
        shape, bits = (2,) * some.size, 1 << np.arange(some.size)
        covered = []  # the records whose blanks lie within each set of fields
        for codes in fields.files():
            counts = np.bincount((codes[:, some] < 0) @ bits, minlength=2**some.size).reshape(shape)
            for axis in range(some.size):
                counts = counts.cumsum(axis)
            covered.append(counts)
        pairs = sum(n * (n - 1) for n in covered) if within else covered[0] * covered[1]
        for axis in range(some.size):
            pairs = np.diff(pairs, axis=axis, prepend=0)
        return cls(some, np.ravel(pairs) / max(np.sum(pairs), 1))

    def chance(self, states: Small) -> Floats:
        """The share of pairs with the blanks of each pattern."""
        return np.asarray(
            self.shares[(states[:, self.fields] == ABSENT) @ (1 << np.arange(self.fields.size))]
        )
