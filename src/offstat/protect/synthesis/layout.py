"""The records to redraw, in units that are drawn whole, with every variable of the model."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import side_by_side
from offstat.protect.synthesis.balancing import Margin
from offstat.protect.synthesis.variables import Given, Key, cross
from offstat.stats.mixture import weight_bands

LARGEST_SIZE, LAST_RANK = 7, 4
SMALL_TABLE = 15
IMPOSSIBLE = 10
"""A cell is impossible if it is empty where unrelated variables would give this many records."""


@dataclass(frozen=True, eq=False)
class Layout:
    """Some of the table's `rows`, a unit after another, with members by their falling keys.

    The variables are the keys' bands, in `rosters` those of the member before, the keys' own
    levels, and then the `context`, of which the first is constant.
    """

    keys: Sequence[Key]
    rosters: bool
    rows: Ints
    rank: Ints
    context: Codes
    values: Floats
    """Each record's weight, and its product with each score."""
    other_keys: int
    """How many variables after the constant are keys that stay as they are."""

    @classmethod
    def of(
        cls,
        keys: Sequence[Key],
        others: Sequence[Given],
        given: Sequence[Given],
        weights: Floats,
        homes: Codes | None,
        rosters: bool,
    ) -> Self:
        """Of the whole table."""
        units = np.arange(weights.size) if homes is None else homes
        by_levels = sorted(keys, key=lambda key: key.column.size)
        rows = np.lexsort([*(-key.column.codes for key in by_levels), units])
        size = np.bincount(units)
        rank = np.arange(rows.size) - (np.cumsum(size) - size)[units[rows]]
        columns = [x.classes for x in (*others, *given)] + [weight_bands(weights)]
        columns += {x.is_blank.tobytes(): x.is_blank for x in given if x.is_blank.any()}.values()
        context = [np.zeros(rows.size, np.int32), *(column[rows] for column in columns)]
        if rosters:
            context += [np.minimum(size[units[rows]], LARGEST_SIZE), np.minimum(rank, LAST_RANK)]
        scores = [np.ones(rows.size), *(x.score for x in (*others, *given) if x.score is not None)]
        values = np.column_stack(scores)[rows] * (weights[rows] / weights.mean())[:, None]
        return cls(keys, rosters, rows, rank, side_by_side(context), values, len(others))

    def among(self, flags: Flags) -> Self:
        """Only these records, which must make up whole units."""
        parts = {name: getattr(self, name)[flags] for name in ("rows", "rank", "context", "values")}
        return replace(self, **parts)

    @cached_property
    def unit(self) -> Ints:
        """Each record's unit."""
        return np.cumsum(self.rank == 0, dtype=np.int64) - np.int64(1)

    @cached_property
    def starts(self) -> Ints:
        """Each unit's first record."""
        return np.flatnonzero(self.rank == 0)

    @cached_property
    def truth(self) -> Codes:
        """The keys' levels, as (record, key)."""
        return side_by_side([key.column.codes[self.rows] for key in self.keys])

    @cached_property
    def is_redrawn(self) -> Flags:
        """As (record, key)."""
        return np.column_stack([key.is_redrawn[self.rows] for key in self.keys])

    @cached_property
    def followed(self) -> list[int]:
        """The keys whose band in the member before is a variable."""
        return [j for j, key in enumerate(self.keys) if self.rosters and not key.is_shared]

    @property
    def first_level(self) -> int:
        """The place of the first key's own levels among the variables."""
        return len(self.keys) + len(self.followed)

    @property
    def constant(self) -> int:
        """The place of the first variable of the context."""
        return self.first_level + len(self.keys)

    def variables_of(self, j: int) -> list[int]:
        """The variables that follow from one key."""
        fellow = [len(self.keys) + self.followed.index(j)] if j in self.followed else []
        return [j, *fellow, self.first_level + j]

    def sizes(self) -> Ints:
        """Each variable's number of levels."""
        bands = [int(key.band.max()) + 1 for key in self.keys]
        levels = [key.column.size for key in self.keys]
        fellows = [bands[j] + 1 for j in self.followed]
        return np.array([*bands, *fellows, *levels, *self.context.max(axis=0) + 1], np.int64)

    def variables(self, levels: Codes) -> Codes:
        """All the variables, if the keys had these levels."""
        bands = [key.band[own] for key, own in zip(self.keys, levels.T, strict=True)]
        before = [(np.roll(bands[j], 1) + 1) * (self.rank > 0) for j in self.followed]
        return np.hstack([side_by_side([*bands, *before]), levels, self.context])

    def tiers(self) -> list[list[Margin]]:
        """The margins to balance: one-way, what a regression needs, among keys, and the rest."""
        codes, sizes, count = self.variables(self.truth), self.sizes(), len(self.keys)
        bands, stays = range(count), self.constant + 1
        levels = [self.first_level + j for j in bands if sizes[self.first_level + j] > sizes[j]]
        keys = [*range(count, self.first_level), *range(stays, stays + self.other_keys)]
        rest = range(stays + self.other_keys, sizes.size)

        def margin(a: int, b: int) -> Margin:
            table = np.zeros((sizes[a], sizes[b]))
            found = cross(codes[:, a], codes[:, b])
            table[: found.shape[0], : found.shape[1]] = found
            unrelated = np.outer(table.sum(axis=1), table.sum(axis=0)) / len(codes)
            return Margin(a, b, 0, ((table == 0) & (unrelated >= IMPOSSIBLE)).ravel())

        among_keys = [*itertools.combinations(bands, 2), *itertools.product(bands, keys)]
        others = itertools.product(levels, [*bands, *keys, *rest])
        scores = [*itertools.product(bands, range(1, self.values.shape[1]))]
        line = {j: x for j, key in enumerate(self.keys) if (x := key.scores) is not None}
        moments = [
            Margin(self.first_level + j, self.constant, value, scores=line[j])
            if j in line
            else Margin(j, self.constant, value)
            for j, value in scores
        ]
        moments += [
            Margin(self.first_level + j, b, scores=line[j])
            for j, b in itertools.product(line, [*bands, *keys, *rest])
            if b != j
        ]
        with_rest = [*itertools.product(bands, rest)]
        small = {(a, b) for a, b in among_keys + with_rest if sizes[a] * sizes[b] <= SMALL_TABLE}
        return [
            [Margin(a, self.constant) for a in bands],
            moments + [margin(a, b) for a, b in sorted(small)],
            [Margin(a, self.constant) for a in levels],
            [margin(*pair) for pair in among_keys if pair not in small],
            [margin(*pair) for pair in with_rest if pair not in small]
            + [Margin(a, self.constant, value) for a, value in scores if a in line],
            [margin(a, b) for a, b in others if a - self.first_level != b],
        ]

    def blocks(self, most: int, rng: Generator) -> list[Flags]:
        """The units at random, in groups of about `most` records or fewer."""
        count = -(-self.rows.size // most)
        block = (rng.permutation(self.unit[-1] + 1) % count)[self.unit]
        return [block == number for number in range(count) if (block == number).any()]
