"""What published values say about the true ones, and whether a file's rules can hold for them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Codes, Flags, Floats
from offstat.core.errors import InputError
from offstat.io.categories import Categories
from offstat.io.codebook import REASONS, Blank
from offstat.io.rules import Rule, Span
from offstat.io.table import Table
from offstat.release.steps import AnyStep, Bands, Groups, Step, Structure
from offstat.release.steps.recoding import band_edges


class Breach(NamedTuple):
    """The records in which a rule is certainly broken. `column` is the one that it applies to."""

    rule: Rule
    column: str | None
    rows: Flags


@dataclass(frozen=True, eq=False)
class Known:
    """The `Values` of a rule. `column` gives None for a column that is not there.

    Not applicable counts as 0. So does any blank of the input if `adds`, as in a total; otherwise
    such a value could be anything, as a suppressed one could.
    """

    column: Callable[[str], Categories | None]
    size: int
    mechanism: Sequence[Step] = ()
    homes: Codes | None = None
    adds: bool = False

    @classmethod
    def of(
        cls,
        table: Table,
        mechanism: Sequence[Step] = (),
        household: str | None = None,
        *,
        adds: bool = False,
    ) -> Self:
        """From a table."""
        homes = table.groups(household).codes if household in table.frame and household else None

        def column(name: str) -> Categories | None:
            return table.categories(name) if name in table.frame else None

        return cls(column, len(table), mechanism, homes, adds)

    def numbers(self, name: str) -> Span:
        """A column's numbers."""
        if (column := self.column(name)) is None:
            return Span(np.full(self.size, -np.inf), np.full(self.size, np.inf))
        ends = np.array([self._of_blank(blank) for blank in column.blanks]).reshape(-1, 2)
        if column.is_numeric:
            ends = np.vstack([np.tile(column.values.to_numpy(np.float64)[:, None], 2), ends])
        else:
            ends = np.array([self._of_level(name, level) for level in column.levels])
        return Span(*ends[column.codes].T)

    def among(self, name: str, levels: Sequence[str]) -> Span:
        """Whether a column has one of the levels."""
        if (column := self.column(name)) is None:
            return Span(np.zeros(self.size), np.ones(self.size))
        ends = np.array([self._is_among(name, level, set(levels)) for level in column.levels])
        return Span.of_truth(*ends[column.codes].T)

    def household_total(self, span: Span) -> Span:
        """The sum over each record's household."""
        if self.homes is None:
            return self.numbers("")
        ends = (np.broadcast_to(end, self.size) for end in span)
        return Span(*(np.bincount(self.homes, end).astype(np.float64)[self.homes] for end in ends))

    def exactly(self, rule: Rule) -> Floats:
        """A formula's value, or NaN where that is not certain."""
        low, high = (np.broadcast_to(end, self.size) for end in rule.span(self))
        return np.where(low == high, low, np.nan)

    def breaches(self, structure: Structure) -> Iterator[Breach]:
        """Each rule of the structure that some records break."""
        for name, text in (*structure.applies.items(), *((None, x) for x in structure.edits)):
            rule, column = Rule.of(text), None if name is None else self.column(name)
            must, may = (np.broadcast_to(end, self.size) > 0 for end in rule.span(self))
            if column is not None:
                rows = np.where(
                    column.is_blank(Blank.NOT_APPLICABLE), must, column.has_value & ~may
                )
            else:
                rows = ~may & (name is None)
            if rows.any():
                yield Breach(rule, name, rows)

    def _recoding(self, name: str) -> Step | None:
        steps = [s for s in self.mechanism if isinstance(s, Bands | Groups) and s.column == name]
        return steps[-1] if steps else None

    def _of_blank(self, blank: Blank) -> tuple[float, float]:
        is_zero = blank == Blank.NOT_APPLICABLE or (self.adds and blank.is_from_input)
        return (0.0, 0.0) if is_zero else (-np.inf, np.inf)

    def _of_level(self, name: str, level: str) -> tuple[float, float]:
        step = self._recoding(name)
        if level in REASONS:
            return self._of_blank(Blank(level))
        with contextlib.suppress(ValueError):
            if isinstance(step, Bands):
                low, high = band_edges(level)
                return low, np.ceil(high) - 1 if step.is_whole else high - 1e-8 * (
                    abs(high) or 1
                ) * (high < np.inf)
            members = (
                step.groups.get(level, ("-inf", "inf")) if isinstance(step, Groups) else [level]
            )
            numbers = [float({"True": 1, "False": 0}.get(x, x)) for x in members]
            return min(numbers), max(numbers)
        raise InputError(f"A rule uses column {name!r} as a number, but it holds text.")

    def _is_among(self, name: str, level: str, wanted: set[str]) -> tuple[bool, bool]:
        step = self._recoding(name)
        if level in REASONS:
            return False, level != Blank.NOT_APPLICABLE and self._of_blank(Blank(level))[1] > 0
        if isinstance(step, Bands):
            low, high = self._of_level(name, level)
            inside = sum(low <= self._of_number(x) <= high for x in wanted)
            return step.is_whole and inside > high - low, inside > 0
        if isinstance(step, Groups):
            if level == step.other:
                listed = {x for name, old in step.groups.items() if name != level for x in old}
                return False, not wanted <= listed
            members = set(step.groups.get(level, [level]))
            return members <= wanted, bool(members & wanted)
        return level in wanted, level in wanted

    @staticmethod
    def _of_number(text: str) -> float:
        try:
            return float(text)
        except ValueError:
            return np.nan


def structure_of(mechanism: Sequence[Step]) -> Structure:
    """A release's structure, which may be empty."""
    return next((step for step in mechanism if isinstance(step, Structure)), Structure())


def history_of(mechanism: Sequence[AnyStep], name: str) -> list[AnyStep]:
    """The steps that changed a column, in order."""
    return [step for step in mechanism if name in step.changes]


def changed_by(mechanism: Sequence[Step]) -> set[str]:
    """The columns that any of the steps changed."""
    return {name for step in mechanism for name in step.changes}


def household_sizes(table: Table, structure: Structure) -> Codes | None:
    """Of each record's household, if the households are published."""
    if structure.household is None:
        return None
    homes = table.groups(structure.household)
    return homes.counts[homes.codes].astype(np.int32)


def patterns(table: Table, structure: Structure, keys: Sequence[str]) -> list[Codes]:
    """What no blank hides: where a rule on the keys applies, and who points to a member."""
    names = [
        n for n, x in structure.applies.items() if not set(Rule.of(x).columns).isdisjoint(keys)
    ]
    flags = [table.categories(name).is_blank(Blank.NOT_APPLICABLE) for name in names]
    for pointer in map(table.categories, structure.pointers):
        flags.append(pointer.has_value & (np.array(pointer.levels) != "0")[pointer.codes])
    return [x.astype(np.int32) for x in {x.tobytes(): x for x in flags}.values()]
