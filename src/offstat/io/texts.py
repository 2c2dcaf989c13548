"""Columns as a file's cells spell them, and how each becomes numbers, dates or text."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from offstat.core.arrays import Flags, Floats, Ints
from offstat.io import dates, numerals
from offstat.io.codebook import REASONS, Blank, Variable
from offstat.io.dates import Order
from offstat.io.numerals import Mark
from offstat.io.table import Column

WIDEST = 64
"""No number or date takes as many bytes. Longer cells are not padded to one width."""
GLANCE, TABLE = 20_000, 4096
SHORT = 400
"""In a column of no more cells than this, the time goes on calls rather than on cells."""
BLANK_TEXTS = dict.fromkeys(numerals.NO_NUMBER, 0) | REASONS
"""What stands for a blank among numbers or dates, with its place in `BLANKS`."""

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*(?:[=@].|[+-](?![\d.]*(?:[eE][+-]?\d+)?$))", re.DOTALL)


def escaped(text: str) -> str:
    """Text that a spreadsheet will show rather than run."""
    return "'" + text if _FORMULA.match(text) else text


def unescaped(text: str) -> str:
    """The reverse of `escaped`."""
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Each record's place among `cells`, which are UTF-8 without the spaces around them."""

    codes: Ints
    cells: NDArray[Any]
    is_escaped: bool = False

    @classmethod
    def of_bytes(cls, cells: NDArray[np.bytes_]) -> Self:
        """From cells of one width. Repeats are merged where that is quicker than reading them."""
        if len(cells) <= SHORT:
            return cls(np.arange(len(cells)), np.strings.strip(cells))
        first = _distinct(cells[:GLANCE])[1]
        are_numbers = numerals.possible_marks(_given(x.decode() for x in first[:20].tolist()))
        has_repeats = len(first) < (0.25 if are_numbers else 0.97) * min(len(cells), GLANCE)
        codes, cells = _distinct(cells) if has_repeats else (np.arange(len(cells)), cells)
        return cls(codes, np.strings.strip(cells))

    @classmethod
    def of_texts(cls, codes: Ints, texts: Iterable[str]) -> Self:
        """From each record's place among `texts`."""
        cells = [text.strip().encode() for text in texts]
        is_short = max(map(len, cells), default=0) < WIDEST
        return cls(codes, np.array(cells, np.bytes_ if is_short else object))

    @cached_property
    def texts(self) -> list[str]:
        """The cells as text."""
        texts = list(map(str.strip, map(bytes.decode, self.cells.tolist())))
        return list(map(unescaped, texts)) if self.is_escaped and "'" in "".join(texts) else texts

    def text_at(self, record: int) -> str:
        """One record's text."""
        return str(self.cells[self.codes[record]].decode().strip())

    def holds(self, text: str) -> Flags:
        """Which records have exactly this text."""
        return np.asarray(self.cells == text.encode())[self.codes]

    def with_blanks(self, blanks: Mapping[str, Blank]) -> "TextColumn":
        """With these texts respelt as the blanks that they stand for."""
        if blanks.keys().isdisjoint(self.texts if blanks else ()):
            return self
        return TextColumn.of_texts(self.codes, (blanks.get(text, text) for text in self.texts))

    def rows(self, kept: Flags) -> Self:
        """Only these records."""
        codes, used = pd.factorize(self.codes[kept])
        return replace(self, codes=codes, cells=self.cells[used])

    @cached_property
    def shapes(self) -> tuple[Ints, list[str]] | None:
        """Each cell's place among the distinct shapes, unless a glance shows words."""
        if self.cells.dtype == object:
            return None
        glance = [self.cells[:100]] if len(self.cells) > SHORT else []
        for cells in (*glance, self.cells):
            codes, distinct = _distinct(numerals.shapes_of(cells))
            shapes = [shape.decode().strip() for shape in distinct.tolist()]
            if not numerals.possible_marks(_given(shapes)):
                return None
        return codes, shapes

    @cached_property
    def numerals(self) -> list[str]:
        """The shapes of the values, if all are numbers."""
        return _given(self.shapes[1]) if self.shapes else []

    def as_numbers(self, mark: Mark) -> Column:
        """Whole numbers if all are, else floats. Raises ValueError if a cell is no number."""
        if self.shapes is None or mark not in numerals.possible_marks(self.numerals):
            raise ValueError("not numbers")
        place, shapes = self.shapes
        reasons = np.array([BLANK_TEXTS.get(shape, -1) for shape in shapes], np.int8)[place]
        given = self.cells[reasons < 0] if reasons.max() >= 0 else self.cells
        values = np.zeros(len(self.cells))
        values[reasons < 0] = numerals.parse_numbers(given, mark)
        column = number_column(values, reasons)
        return self._by_record(column)

    def as_text(self, texts: list[str] | None = None) -> Column:
        """The cells as they were typed, or as `texts` respell them."""
        values = pd.array(self.texts if texts is None else texts, dtype="str")
        reasons = np.zeros(len(values), np.int8)
        blank = np.flatnonzero(pd.Series(values).isin(REASONS))
        reasons[blank] = [REASONS[text] for text in values[blank]]
        if blank.size:
            values[blank] = None
        return self._by_record(Column(values, reasons, Variable(kind="category")))

    def as_dates(self) -> dict[Order, list[str]]:
        """The cells respelt, by each order of day and month that makes dates of them all."""
        first = _given(cell.decode().strip() for cell in self.cells[:20].tolist())
        if first and not any(dates.respelt([x], order) for x in first for order in dates.ORDERS):
            return {}
        given, found = _given(dict.fromkeys(self.texts)), {}
        depends = dates.depend_on_order(given)
        for order in dates.ORDERS if depends else dates.ORDERS[:1]:
            if spelt := dates.respelt(given, order):
                new = dict.fromkeys(numerals.NO_NUMBER, "") | dict(zip(given, spelt, strict=True))
                found[order] = [new.get(text, text) for text in self.texts]
        return found if depends or not found else dict.fromkeys(dates.ORDERS, found["dmy"])

    def _by_record(self, by_cell: Column) -> Column:
        values, reasons, variable = by_cell
        reasons = reasons[self.codes] if reasons.any() else np.zeros(len(self.codes), np.int8)
        return Column(values.take(self.codes), reasons, variable)


class Spelling(NamedTuple):
    """What the user says about a file's numbers and dates."""

    decimal: Mark | None = None
    dates: Order | None = None
    blanks: Mapping[str, Mapping[str, Blank]] = {}
    """By column, in lower case: the texts that stand for blanks."""


def typed(
    columns: Mapping[str, TextColumn], spelling: Spelling, *, has_commas: bool = False
) -> dict[str, Column]:
    """Type a file's columns. One that shows its decimal mark or its order settles the others.

    In a file that `has_commas` between its fields, a point is a decimal point.
    """
    columns = {n: x.with_blanks(spelling.blanks.get(n.casefold(), {})) for n, x in columns.items()}
    days = {
        name: column.as_dates()
        for name, column in columns.items()
        if set(column.numerals) <= {"11.1111"}  # as a number, 10.2020 would lose its zero
    }
    marks = {
        name: numerals.possible_marks(column.numerals)
        for name, column in columns.items()
        if column.numerals and not days.get(name)
    }
    amounts = (x for name, x in marks.items() if numerals.are_amounts(columns[name].numerals))
    usual = spelling.decimal or _shown(amounts)
    order = spelling.dates or _shown(map(list, days.values()))
    found = {}
    for name, column in columns.items():
        if name not in marks:
            found[name] = dated(name, column, days[name], order)
            continue
        shapes, mark = column.numerals, marks[name][0]
        if len(marks[name]) > 1 and numerals.depends_on_mark(shapes):
            is_plain = has_commas and "," not in "".join(shapes)
            if not (usual or is_plain):
                found[name] = column.as_text().with_doubt(numerals.ambiguity(name))
                continue
            mark = spelling.decimal or ("." if is_plain else usual)
        is_denied = spelling.decimal not in (None, *marks[name])
        if is_denied or numerals.are_dotted_codes(column.cells, shapes, mark):
            found[name] = column.as_text()
        else:
            found[name] = column.as_numbers(mark)
    return found


def dated(
    name: str, column: TextColumn, days: Mapping[Order, list[str]], order: Order | None
) -> Column:
    """A column of text, in which dates have their one spelling if it is clear."""
    if len(days) > 1 and days["dmy"] != days["mdy"]:
        if order is None:
            return column.as_text().with_doubt(dates.ambiguity(name))
        return column.as_text(days[order])
    return column.as_text(next(iter(days.values()), None))


def number_column(values: Floats, reasons: NDArray[np.int8]) -> Column:
    """Numbers, as integers if all are whole. A record is blank where its reason is not -1."""
    blank = reasons >= 0
    values = np.where(blank, 0, values) if blank.any() else values
    array: Any
    if not all(map(_are_whole, (values[:100], values))):
        array = np.where(blank, np.nan, values)
    else:
        whole = values.astype(np.int64, copy=False)
        array = pd.arrays.IntegerArray(whole, blank) if blank.any() else whole
    return Column(array, np.maximum(reasons, 0), Variable(kind="number"))


def _are_whole(values: Floats) -> bool:
    return bool(np.all((values == np.round(values)) & (np.abs(values) < numerals.LARGEST)))


def _given(texts: Iterable[str]) -> list[str]:
    return [text for text in texts if text not in BLANK_TEXTS]


def _shown(options: Iterable[list[Any]]) -> Any:
    """The option that all columns with only one agree on, or None."""
    shown = {choices[0] for choices in options if len(choices) == 1}
    return shown.pop() if len(shown) == 1 else None


def _distinct(cells: NDArray[np.bytes_]) -> tuple[Ints, NDArray[np.bytes_]]:
    """Each cell's place among the distinct ones, found eight bytes at a time."""
    if len(cells) <= SHORT:
        places: dict[bytes, int] = {}
        found = [places.setdefault(cell, len(places)) for cell in cells.tolist()]
        return np.array(found, np.int64), np.array(list(places), cells.dtype)
    count = -(-cells.itemsize // 8)
    words = cells.astype(f"S{8 * count}", copy=False).view(np.uint64).reshape(-1, count).T
    codes, distinct = pd.factorize(words[0], size_hint=TABLE)
    for word in words[1:]:
        # Most cells are told apart by their first bytes, which one look can confirm.
        of_code = np.empty(len(distinct), np.uint64)
        of_code[codes] = word
        if (of_code[codes] != word).any():
            more, seen = pd.factorize(word, size_hint=TABLE)
            codes, distinct = pd.factorize(codes * len(seen) + more, size_hint=TABLE)
    place = np.empty(len(distinct), np.int64)
    place[codes] = np.arange(len(cells))
    return codes, cells[place]
