"""The variables as codes that mean the same in every file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, listing
from offstat.io.categories import Categories, spell
from offstat.io.codebook import Blank
from offstat.io.table import Table
from offstat.release.steps.recoding import in_order

MOST_NUMBERS = 50
"""A column with more distinct numbers, and no labels, is an amount and not a list of codes."""
BANDS = 10
QUOTABLE = 10
"""A message names only a level that this many records hold."""
MISSED = 12
"""A level is not absent by chance from a file that should hold this many of it."""


@dataclass(frozen=True, eq=False)
class Scale:
    """One variable. `ends` has the least and greatest number of each value, if it has numbers."""

    name: str
    column: Categories
    labels: Sequence[str]
    ends: Floats | None = None
    is_amount: bool = False
    cuts: Floats | None = None
    """The upper ends of the bands, if an amount was banded."""

    @classmethod
    def of(cls, table: Table, name: str) -> Self:
        """A column as it stands."""
        column = table.key(name)
        if not column.is_numeric:
            return cls(name, column, table.labelled(name, column.levels))
        numbers = column.values.to_numpy(np.float64)
        if np.isinf(numbers).any():
            table.quantities(name)  # which refuses them, and names the rows
        is_amount = numbers.size > MOST_NUMBERS and not has_labels(table, name, column)
        labels = [] if is_amount else table.labelled(name, column.levels)
        return cls(name, column, labels, np.stack([numbers, numbers]), is_amount)

    @property
    def codes(self) -> Codes:
        """Each record's level."""
        return self.column.codes

    def banded(self) -> Self:
        """An amount cut at 0, and at round numbers near its deciles."""
        if not self.is_amount or self.ends is None:
            return self
        values, numbers = self.ends[0], self.column.as_numbers()
        deciles = np.nanquantile(numbers, np.arange(1, BANDS) / BANDS, method="lower")
        spread = np.ptp(deciles) or np.ptp(values)
        cuts = np.union1d(np.round(deciles, 1 - int(np.floor(np.log10(spread)))), 0.0)
        cuts = cuts[np.unique(np.searchsorted(cuts, values))[:-1]]  # no band is empty
        band = np.searchsorted(cuts, values)
        edges = [spell(x) for x in (-np.inf, *cuts)]
        names = [f"({a}, {b}]" for a, b in pairwise(edges)]
        column = self.column.mapped(band, in_order([*names, f"({edges[-1]}, inf)"]))
        firsts = np.searchsorted(band, np.arange(cuts.size + 2))
        ends = np.stack([values[firsts[:-1]], values[firsts[1:] - 1]])
        labels = [*column.value_levels, *(blank.label for blank in column.blanks)]
        return type(self)(self.name, column, labels, ends, cuts=cuts)

    def recode(self, table: Table) -> Ints:
        """The levels of another file's records; -1 for one that this scale lacks."""
        if self.cuts is None:
            other = Scale.of(table, self.name)
            by_code = not has_labels(table, self.name, other.column)
            texts = other.column.levels if by_code else other.labels
        else:
            amounts = table.quantities(self.name)
            band = np.searchsorted(self.cuts, amounts.values.to_numpy(np.float64))
            other = replace(self, column=amounts.mapped(band, self.column.values))
            texts = other.column.levels
        places = np.array([self.places.get(text, -1) for text in texts], np.int64)
        return places[other.codes]

    @cached_property
    def places(self) -> dict[str, int]:
        """Each level's number, by its code and by its label."""
        spellings = (self.labels, self.column.levels)
        return {text: place for texts in spellings for place, text in enumerate(texts)}

    @property
    def quotable(self) -> list[str]:
        """The levels that a message may name."""
        return [x for x, n in zip(self.labels, self.column.counts, strict=False) if n >= QUOTABLE]


@dataclass(frozen=True, eq=False)
class Block:
    """Variables taken as one, whose levels are the combinations that occur, in order."""

    scales: tuple[Scale, ...]
    codes: Codes
    """By level and variable."""
    of_record: Ints

    @classmethod
    def of(cls, scales: Sequence[Scale], records: int) -> Self:
        """Number the combinations."""
        codes = np.array([scale.codes for scale in scales], np.int32).reshape(-1, records).T
        level, first = distinct(codes)
        return cls(tuple(scales), codes[first], level)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def names(self) -> list[str]:
        """The columns."""
        return [scale.name for scale in self.scales]

    def columns(self, levels: Ints) -> dict[str, Categories]:
        """The variables of records that have these levels."""
        return {
            scale.name: replace(scale.column, codes=codes[levels])
            for scale, codes in zip(self.scales, self.codes.T, strict=True)
        }

    def words(self) -> list[str]:
        """Each level as a report shows it."""
        return [
            ", ".join(scale.labels[code] for scale, code in zip(self.scales, row, strict=True))
            for row in self.codes
        ]


@contextmanager
def blaming(file: str) -> Iterator[None]:
    """Say which file an error in this block is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {file}: {error}") from None


def distinct(codes: Codes | Ints) -> tuple[Ints, Ints]:
    """Number rows in dictionary order, and give one row for each number. Nothing is compiled."""
    key, size = np.zeros(len(codes), np.int64), 1
    for column in codes.T:
        width = int(column.max(initial=0)) + 1
        if size * width > 2**62:
            key, size = np.unique(key, return_inverse=True)[1], len(codes)
        key, size = key * width + column, size * width
    number, kinds = pd.factorize(key, sort=True)
    example = np.empty(kinds.size, np.int64)
    example[number] = np.arange(len(codes))
    return number.astype(np.int64), example


def has_labels(table: Table, name: str, column: Categories) -> bool:
    """Whether the column holds labelled codes, and not numbers of which a few have a label."""
    labels = table.variable(name).labels
    return bool(labels) and 2 * len(labels.keys() & column.value_levels) >= len(column.values)


def shared_scale(tables: Mapping[str, Table], name: str) -> Scale:
    """A column of two files, one above the other, with the levels matched by their labels."""
    scales = []
    for file, table in tables.items():
        with blaming(file):
            scales.append(Scale.of(table, name))
    a, b = scales
    labelled = [has_labels(t, name, s.column) for t, s in zip(tables.values(), (a, b), strict=True)]
    if a.ends is not None and b.ends is not None and not any(labelled):
        numbers = pd.Series(np.concatenate([s.column.as_numbers() for s in (a, b)]))
        column = Categories.of(numbers, np.concatenate([s.column.reasons() for s in (a, b)]))
        scale = Scale.of(Table.from_categories({name: column}), name)
    else:
        scale = _by_label(a, b) if labelled[0] or not labelled[1] else _by_label(b, a, swap=True)
    _require_same_levels(
        scale, dict(zip(tables, np.split(scale.codes, [a.codes.size]), strict=True))
    )
    return scale


def _by_label(lead: Scale, other: Scale, *, swap: bool = False) -> Scale:
    """The levels of `lead`, then those of `other` alone. Blanks of any kind are one level."""
    size = len(lead.column.values)
    levels, labels = lead.column.value_levels, list((lead.labels or lead.column.levels)[:size])
    is_bare = other.column.value_levels == list(other.labels[: len(other.column.values)])
    known = {text: i for texts in [levels] * is_bare + [labels] for i, text in enumerate(texts)}
    places = []
    for text in (other.labels or other.column.levels)[: len(other.column.values)]:
        if text not in known:
            known[text] = len(labels)
            labels.append(text)
        places.append(known[text])
    moved = np.array([*places, *[-1] * len(other.column.blanks)])[other.codes]
    parts = [np.where(lead.column.has_value, lead.codes, -1), moved]
    values: pd.Index[Any] = pd.Index([*levels, *labels[size:]], dtype="str")
    column = Categories.with_blanks(np.concatenate(parts[::-1] if swap else parts), values)
    labels += [Blank.NOT_ANSWERED.label] * len(column.blanks)
    return Scale(lead.name, column, labels, lead.ends if len(values) == size else None)


def _require_same_levels(scale: Scale, codes: Mapping[str, Codes]) -> None:
    """Refuse a level that one file lacks, unless it is rare and resembles none of that file's."""
    counts = np.array([np.bincount(x, minlength=scale.column.size) for x in codes.values()])
    alone = (counts > 0) & (counts[::-1] == 0)
    sizes = counts.sum(axis=1, keepdims=True)
    faulty = alone & (counts * sizes[::-1] / sizes >= MISSED) & (counts >= 3)
    values = len(scale.column.values)
    if scale.is_amount:
        faulty[:, :values] = False
    elif scale.ends is None:
        plain = np.array([re.sub(r"[\s_.'\u2019-]|^0+", "", x.casefold()) for x in scale.labels])
        for side in (0, 1):
            faulty[side] |= alone[side] & np.isin(plain, plain[alone[1 - side]])
    if not faulty.any():
        return
    faults = []
    shown = faulty if scale.is_amount else alone
    for (file, own), flags, count in zip(codes.items(), shown, counts, strict=True):
        named = np.flatnonzero(flags & (count >= QUOTABLE)).tolist()
        words = [repr(scale.labels[i]) if i < values else "blanks" for i in named]
        if flags.any():
            what = listing(dict.fromkeys(words), 6) or "some rare levels"
            faults.append(f"only {file} has {what}, in {which_rows(flags[own])}")
    raise InputError(
        f"Column {scale.name!r} has different levels in the two files: {'; '.join(faults)}. Spell "
        "or group them alike, or drop the records that the other survey does not cover."
    )
