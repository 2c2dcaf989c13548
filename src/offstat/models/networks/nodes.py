"""A network's variables: their levels, and how a column or a condition maps to those."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Flags
from offstat.core.checks import require_list, which_rows
from offstat.core.errors import InputError, listing
from offstat.io.categories import Categories, spell, spelt
from offstat.io.codebook import Blank, Variable
from offstat.io.scales import is_quantity
from offstat.io.table import Table
from offstat.models.networks.cutting import band_names, choose_cuts
from offstat.release.steps import LEAST_HOLDERS
from offstat.release.steps.recoding import in_order

GAP, STRAY = -1, -2
MOST_LEVELS = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class Node:
    """A variable. "Not applicable" is its last level if it occurs; other blanks are gaps."""

    name: str
    values: "pd.Index[Any]"
    blanks: tuple[Blank, ...] = ()
    cuts: tuple[float, ...] | None = None
    entry: Variable = field(default_factory=lambda: Variable(kind="category"))
    is_declared: bool = True
    """Whether the user gave the levels or cuts, which otherwise come from the data."""
    rare: frozenset[str] = frozenset()
    """The levels that nothing public may name."""

    @cached_property
    def levels(self) -> list[str]:
        """Each level as text."""
        return [*spelt(self.values), *(x.value for x in self.blanks)]

    @property
    def labels(self) -> list[str]:
        """Each level as a reader sees it."""
        return [self.entry.label_of(level) for level in self.levels]

    @property
    def is_public(self) -> Flags:
        """Which levels may be named in public."""
        return np.array([level not in self.rare for level in self.levels])

    @property
    def index(self) -> "pd.Index[Any]":
        """The levels as the data had them, for a table's rows."""
        return pd.Index([*self.values.tolist(), *(x.value for x in self.blanks)], name=self.name)

    def column(self, codes: Codes) -> Categories:
        """A column with these levels."""
        return Categories(codes, self.values, self.blanks)

    def public(self) -> Self:
        """The node without a trace of its rare levels."""
        values = self.values[self.is_public[: len(self.values)]]
        if isinstance(values, pd.CategoricalIndex):
            values = values.remove_unused_categories()
        blanks = tuple(x for x in self.blanks if x not in self.rare)
        named = set(self.levels) - self.rare
        labels = {x: text for x, text in self.entry.labels.items() if x in named}
        entry = Variable(kind="category", label=self.entry.label, labels=labels, case_matters=True)
        return replace(self, values=values, blanks=blanks, entry=entry, rare=frozenset())

    def encode(self, table: Table) -> Codes:
        """Each record's level, or `GAP`."""
        column = table.categories(self.name)
        is_cut = self.cuts is not None and column.is_numeric
        return self._codes(_banded(table, self.name, self.cuts or ()) if is_cut else column)

    def find(self, wanted: object) -> list[int]:
        """The levels of a condition: a level, its label or a number in its band, or several."""
        is_list = isinstance(wanted, list | tuple | set | frozenset | range | np.ndarray | pd.Index)
        items = require_list(self.name, wanted) if is_list else [wanted]
        if not items:
            raise InputError(f"The condition on {self.name!r} lists no level, so is impossible.")
        return sorted({self._place(spell(item)) for item in items})

    def _place(self, text: str) -> int:
        band = text
        if self.cuts is not None:
            with suppress(ValueError):
                if math.isfinite(number := float(text)):
                    band = band_names(self.cuts)[np.searchsorted(self.cuts, number, "right")]
        for form, names in ((band, self.levels), (text, self.labels)):
            if form in names:
                return names.index(form)
        alike = [i for i, level in enumerate(self.levels) if level.casefold() == text.casefold()]
        if len(alike) == 1:
            return alike[0]
        known = listing(map(repr, self.public().levels), 30)
        remedy = f"Choose from {known}." if known else "Look in the network's tables."
        raise InputError(f"{self.name!r} has no level {text!r}. {remedy}")

    def _codes(self, column: Categories) -> Codes:
        places = {x.value: GAP for x in column.blanks if x != Blank.NOT_APPLICABLE}
        places |= {level: place for place, level in enumerate(self.levels)}
        codes = np.array([places.get(x, STRAY) for x in column.levels], np.int32).take(column.codes)
        if codes.min() == STRAY:
            raise InputError(
                f"Column {self.name!r} has a value that is not among its levels in "
                f"{which_rows(codes == STRAY)}. Correct them, or give learn_network its levels."
            )
        return codes


def read_node(
    table: Table, name: str, *, levels: object, cuts: Sequence[float] | None, bands: int
) -> tuple[Node, Codes]:
    """A column's node and codes, given the user's `levels` or `cuts` for it, if any."""
    column, entry = table.key(name), table.variable(name)
    is_declared = levels is not None or cuts is not None
    if not len(column.values):
        raise InputError(f"Column {name!r} is blank in every row. Leave it out.")
    is_wide = column.is_numeric and column.size > MOST_LEVELS
    if not is_declared and (is_wide or is_quantity(table, name, column)):
        numbers = table.quantities(name)
        counts = numbers.counts[: len(numbers.values)]
        cuts = choose_cuts(numbers.values.to_numpy(np.float64), counts, bands)
    if cuts is not None:
        column, entry = _banded(table, name, cuts), replace(entry, labels={})
    values, is_skipped, is_listed = column.values, Blank.NOT_APPLICABLE in column.blanks, False
    rare = {x for x, n in zip(column.levels, column.counts, strict=True) if n < LEAST_HOLDERS}
    if levels is not None:
        texts = [spell(level) for level in require_list(f"levels for {name}", levels)]
        values = _declared(name, [x for x in texts if x != Blank.NOT_APPLICABLE], column)
        is_listed = Blank.NOT_APPLICABLE in texts
        rare -= set(texts)
    elif is_declared:
        rare -= set(column.value_levels)
    elif cuts is not None:
        values = values[column.counts[: len(values)] > 0]
    if len(values) > MOST_LEVELS:
        raise InputError(
            f"Column {name!r} has over {MOST_LEVELS} levels. Merge them with recode, or name the "
            "other columns."
        )
    node = Node(
        name=name,
        values=values,
        blanks=(Blank.NOT_APPLICABLE,) * (is_skipped or is_listed),
        cuts=None if cuts is None else tuple(cuts),
        entry=entry,
        is_declared=is_declared and (is_listed or Blank.NOT_APPLICABLE in rare or not is_skipped),
        rare=frozenset(rare),
    )
    return node, node._codes(column)


def _banded(table: Table, name: str, cuts: Sequence[float]) -> Categories:
    numbers = table.quantities(name)
    band = np.searchsorted(cuts, numbers.values.to_numpy(np.float64), side="right")
    return numbers.mapped(band, in_order(band_names(cuts)))


def _declared(name: str, texts: list[str], column: Categories) -> "pd.Index[Any]":
    if len(set(texts)) < len(texts) or not texts or set(texts) & set(Blank):
        raise InputError(f"levels must list each level of {name!r} once, and no blank.")
    if column.is_numeric:
        with suppress(ValueError):
            return pd.Index(pd.to_numeric(texts))
    return in_order(texts)
