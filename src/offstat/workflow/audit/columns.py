"""A public column beside the original's: its blanks, its recoding, and one numbering for both.

A release's mechanism says how it was recoded. In another tool's file that is worked out.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import ANY
from offstat.core.errors import InputError
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.io.numerals import NO_NUMBER
from offstat.io.table import Table
from offstat.release.known import history_of
from offstat.release.release import Release
from offstat.release.steps import Recoding, Suppression

Recode: TypeAlias = Callable[[Table], Categories]

MARKS = NO_NUMBER | {"*", "**", "***", "?", "-", "..", "x", "X", "-9", "-99", "suppressed"}
"""What other tools write for a suppressed value. Each counts only if the original never has it."""
DIGITS = 10

_NUMBER = r"\s*(-?\d+(?:\.\d+)?(?:e[+-]?\d+)?|[-+]?inf)\s*"
_INTERVAL = re.compile(
    rf"([\[(]?){_NUMBER}(?:[,;\-\N{{EN DASH}}]|to|\.\.){_NUMBER}([\])\[]?)", re.I
)
_ONWARDS = r"(?:\+|(?:or|and) (?:more|over|older))"
_FROM = re.compile(rf"(?:>=|\N{{GREATER-THAN OR EQUAL TO}}){_NUMBER}|{_NUMBER}{_ONWARDS}", re.I)
_BELOW = re.compile(rf"(?:<|under){_NUMBER}", re.I)


@dataclass(frozen=True, eq=False)
class Compared:
    """One column. `shown` is by public row, with `ANY` for a blank; `true` is by original row.

    `true` is recoded as the public file is. The column `is_exact` if no more than that and blanks
    set the two apart.
    """

    name: str
    public: Categories
    original: Categories
    recode: Recode
    levels: "pd.Index[Any]"
    shown: Codes
    true: Codes
    is_exact: bool

    @classmethod
    def of(cls, name: str, public: Categories, original: Table, recode: Recode) -> Self:
        """A column is exact, as far as its counts tell, if no level is commoner than it was."""
        recoded = recode(original)
        as_numbers = public.is_numeric and recoded.is_numeric
        ours, theirs = _labels(recoded, as_numbers), _labels(public, as_numbers)
        levels = ours.append(theirs).unique()
        place = levels.get_indexer(ours).astype(np.int32)
        true = recoded.codes if (place == np.arange(place.size)).all() else place[recoded.codes]
        shown = levels.get_indexer(theirs).astype(np.int32)[public.codes]
        shown[public.is_blank(Blank.SUPPRESSED)] = ANY
        before, after = (np.bincount(x[x != ANY], minlength=levels.size) for x in (true, shown))
        is_exact = bool((after <= before).all())
        own = original.categories(name)
        if np.array_equal(own.codes, recoded.codes):  # one array then serves for all three
            own = replace(own, codes=recoded.codes)
        return cls(name, public, own, recode, levels, shown, true, is_exact)

    def of_register(self, register: Table) -> Codes:
        """A register's values in the same numbering. One that neither file has comes last."""
        recoded = self.recode(register)
        if self.levels.dtype.kind == "f" and not recoded.is_numeric:
            recoded = register.quantities(self.name)
        place = self.levels.get_indexer(_labels(recoded, self.levels.dtype.kind == "f"))
        return np.where(place < 0, self.levels.size, place).astype(np.int32)[recoded.codes]

    def fits(self, source: Ints) -> Flags:
        """Which public rows could be these rows of the original."""
        return np.asarray((self.shown == ANY) | (self.shown == self.true[source]))

    def as_amounts(self) -> Floats | None:
        """The public numbers; for a band, its middle or its only end. None if they are text."""
        if self.public.is_numeric:
            return self.public.as_numbers()
        ends = [_ends(level) for level in self.public.value_levels]
        if not ends or not all(ends):
            return None
        bounds = np.array(ends, np.float64)
        middles = np.where(np.isinf(bounds), bounds[:, ::-1], bounds).mean(axis=1)
        return np.append(middles, [np.nan] * len(self.public.blanks))[self.public.codes]

    def learnt(self, original: Table, source: Ints) -> Self:
        """With the recoding that the related rows show, if they show one."""
        seen = self.shown != ANY
        pairs = pd.DataFrame({"old": self.original.codes[source], "new": self.public.codes})[seen]
        counts = pairs.value_counts()
        best = counts[~counts.index.get_level_values("old").duplicated()]
        if best.sum() < 0.99 * seen.sum() or best.size > seen.sum() / 2:
            return self
        groups = {self.original.levels[a]: self.public.levels[b] for a, b in best.index}
        recode = functools.partial(_grouped, self.name, groups)
        return type(self).of(self.name, self.public, original, recode)


def compare(public: Release, original: Table, name: str, *, is_ours: bool) -> Compared:
    """Read one column that both files have."""
    if is_ours:
        history = history_of(public.mechanism, name)
        recodings = [step for step in history if isinstance(step, Recoding)]
        recode = functools.partial(_by_steps, name, recodings)
        column = Compared.of(name, public.table.categories(name), original, recode)
        is_kept = all(isinstance(step, Recoding | Suppression) for step in history)
        return replace(column, is_exact=is_kept and name != public.design.weight)
    shown = _with_blanks(public.table, original, name)
    return Compared.of(name, shown, original, _recoding(name, shown, original))


def _labels(column: Categories, as_numbers: bool) -> "pd.Index[Any]":
    """Each level, with numbers cut to the digits that every program writes, and blanks alike."""
    if not as_numbers:
        return pd.Index([*column.value_levels, *[""] * len(column.blanks)], dtype=object)
    numbers = column.values.to_numpy(np.float64)
    with np.errstate(all="ignore"):
        unit = 10.0 ** (np.ceil(np.log10(np.abs(numbers))) - DIGITS)
        cut = np.where(numbers % 1 > 0, np.round(numbers / unit) * unit, numbers)
    labels: pd.Index[float] = pd.Index(np.append(cut, [np.nan] * len(column.blanks)))
    return labels


def _with_blanks(public: Table, original: Table, name: str) -> Categories:
    """If a column has more blanks than it had, any of them may hide a value."""
    column, before = public.categories(name), original.categories(name)
    marks = MARKS.difference(before.levels if len(before.values) < 10_000 else ())
    if not column.is_numeric or len(column.values) < 10_000:
        is_mark = np.array([level in marks for level in column.levels])[column.codes]
        column = column.blanked(is_mark, Blank.NOT_ANSWERED)
    share, rows = 1 - before.has_value.mean(), len(public)
    chance = 3 * np.sqrt(rows * share * max(1 - rows / len(original), 0))
    if (
        Blank.SUPPRESSED not in column.blanks
        and (~column.has_value).sum() > share * rows + chance + 0.5
    ):
        column = column.blanked(~column.has_value, Blank.SUPPRESSED)
    table = Table.from_categories({name: column})
    with contextlib.suppress(InputError):  # such as bands
        return table.quantities(name) if before.is_numeric else table.categories(name)
    return table.categories(name)


def _recoding(name: str, shown: Categories, original: Table) -> Recode:
    before, labels = original.categories(name), original.variable(name).labels
    if before.is_numeric and shown.is_numeric:
        return functools.partial(_with_tails, name, _tails(shown, before))
    if labels and set(shown.value_levels) <= set(labels.values()):
        return functools.partial(_grouped, name, labels)
    if before.is_numeric and all(ends := [_ends(level) for level in shown.value_levels]):
        bands = {level: x for level, x in zip(shown.value_levels, ends, strict=True) if x}
        return functools.partial(_banded, name, bands)
    return functools.partial(_by_steps, name, ())


def _tails(shown: Categories, before: Categories) -> list[tuple[float, float]]:
    """For an end at which values are heaped: the last value before it, and the heap's."""
    values, old, tails = shown.values.to_numpy(np.float64), before.as_numbers(), []
    for end, inner in ((values.size - 1, -2), (0, 1)) if values.size > 2 else ():
        side = np.sign(values[end] - values[inner])
        if (
            np.sum(old == values[end])
            < shown.counts[end]
            <= np.sum(side * old > side * values[inner])
        ):
            tails.append((values[inner], values[end]))
    return tails


def _ends(label: str) -> tuple[float, float] | None:
    """The least and the greatest number of a band such as "[20, 30)", "20-29" or "85+"."""
    if found := _INTERVAL.fullmatch(label):
        low, high = float(found[2]), float(found[3])
        low = np.nextafter(low, np.inf) if found[1] == "(" else low
        return low, np.nextafter(high, -np.inf) if found[4] in (")", "[") else high
    if found := _FROM.fullmatch(label):
        return float(found[1] or found[2]), np.inf
    if found := _BELOW.fullmatch(label):
        return -np.inf, np.nextafter(float(found[1]), -np.inf)
    return (float(label),) * 2 if re.fullmatch(_NUMBER, label) else None


def _by_steps(name: str, steps: Sequence[Recoding], table: Table) -> Categories:
    for step in steps:
        table = table.with_column(name, step.apply(table))
    return table.categories(name)


def _with_tails(name: str, tails: Sequence[tuple[float, float]], table: Table) -> Categories:
    column = table.quantities(name)
    values = column.values.to_numpy(np.float64)
    for inner, end in tails:
        values = np.where(np.sign(end - inner) * (values - inner) > 0, end, values)
    distinct, place = np.unique(values, return_inverse=True)
    return column.mapped(place, pd.Index(distinct))


def _grouped(name: str, groups: Mapping[str, str], table: Table) -> Categories:
    column = table.categories(name)
    return _renamed(column, [groups.get(level, f"({level})") for level in column.value_levels])


def _banded(name: str, bands: Mapping[str, tuple[float, float]], table: Table) -> Categories:
    """Where bands such as "10-20" and "20-30" share an end, it goes to the upper."""
    column = table.quantities(name)
    values = column.values.to_numpy(np.float64)
    names = np.full(values.size, "(in no band)", object)
    for level, (low, high) in sorted(bands.items(), key=lambda band: band[1]):
        names[(values >= low) & (values <= high)] = level
    return _renamed(column, names.tolist())


def _renamed(column: Categories, names: list[str]) -> Categories:
    place, distinct = pd.factorize(np.array(names, object))
    return column.mapped(place, pd.Index(distinct, dtype="str"))
