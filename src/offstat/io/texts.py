"""Columns as a file's cells spell them, to be read as numbers, dates or text."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.parallel import Pool
from offstat.io import dates, numerals
from offstat.io.codebook import REASONS, Blank, Variable
from offstat.io.dates import Order
from offstat.io.numerals import Mark
from offstat.io.table import Column

WIDEST = 64
"""No number or date takes as many bytes. Longer cells are not padded to one width."""
GLANCE = 4096
"""The fewest cells that are looked at to tell whether a column has repeats."""
CELLS_AT_ONCE = 100_000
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
    """Each record's place among `cells`, which are UTF-8 without the spaces around them.

    The codes may be integers of any size, down to one byte.
    """

    codes: NDArray[np.signedinteger[Any]]
    cells: NDArray[Any]
    is_escaped: bool = False

    @classmethod
    def of_fields(cls, fields: NDArray[Any]) -> Self:
        """From each record's field in a CSV file: strings, or bytes of one width."""
        if fields.dtype == object:
            return replace(cls.of_texts(*pd.factorize(fields)), is_escaped=True)
        codes, cells = _distinct(fields) if _has_repeats(fields) else (None, fields)
        cells = np.strings.strip(cells)
        if len(cells) > SHORT:
            cells = cells.astype(f"S{max(np.strings.str_len(cells).max(), 1)}", copy=False)
        return cls(_narrowed(codes, len(cells)), cells, is_escaped=True)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """The records of one piece after another."""
        if len(pieces) == 1:
            return pieces[0]
        cells = np.concatenate([piece.cells for piece in pieces])
        records, places = sum(len(piece.codes) for piece in pieces), None
        if cells.dtype == object:
            places, cells = pd.factorize(cells)
        elif len(cells) < records / 2 or _has_repeats(cells):
            places, cells = _distinct(cells)
        ends = np.cumsum([len(piece.cells) for piece in pieces])
        by_piece = zip(np.split(_narrowed(places, len(cells)), ends[:-1]), pieces, strict=True)
        codes = np.concatenate([new[piece.codes] for new, piece in by_piece])
        return cls(codes, cells, pieces[0].is_escaped)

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
        return np.asarray((self.cells == text.encode())[self.codes])

    def with_blanks(self, blanks: Mapping[str, Blank]) -> "TextColumn":
        """With these texts respelt as the blanks that they stand for."""
        if blanks.keys().isdisjoint(self.texts if blanks else ()):
            return self
        return TextColumn.of_texts(self.codes, (blanks.get(text, text) for text in self.texts))

    def rows(self, kept: Flags) -> Self:
        """Only these records."""
        codes, used = pd.factorize(self.codes[kept])
        return replace(self, codes=_narrowed(codes, len(used)), cells=self.cells[used])

    @cached_property
    def shapes(self) -> tuple[NDArray[np.signedinteger[Any]], list[str]] | None:
        """Each cell's place among the distinct shapes, unless a glance shows words."""
        if self.cells.dtype == object:
            return None
        if len(self.cells) > SHORT and TextColumn(self.codes, self.cells[:100]).shapes is None:
            return None
        column = TextColumn.joined(_by_part(_shapes, self.cells, None))
        shapes = [shape.decode().strip() for shape in column.cells.tolist()]
        return (column.codes, shapes) if numerals.possible_marks(_given(shapes)) else None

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
        values[reasons < 0] = np.concatenate(_by_part(_numbers, given, mark))
        column = number_column(values, reasons)
        return self._by_record(column)

    def as_text(self, texts: list[str] | None = None, *, compact: bool = False) -> Column:
        """The cells as they were typed, or as `texts` respell them. See `Spelling.compact`."""
        values: Any = pd.array(self.texts if texts is None else texts, dtype="str")
        reasons = np.zeros(len(values), np.int8)
        blank = np.flatnonzero(pd.Series(values).isin(REASONS))
        reasons[blank] = [REASONS[text] for text in values[blank]]
        if blank.size:
            values[blank] = None
        if compact and len(values) <= len(self.codes) / 2:
            values = pd.Categorical(values)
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
    return bool((values == np.rint(values)).all() and (np.abs(values) < numerals.LARGEST).all())


def _given(texts: Iterable[str]) -> list[str]:
    return [text for text in texts if text not in BLANK_TEXTS]


def _by_part(
    function: Callable[[Any, NDArray[np.bytes_]], Any], cells: NDArray[np.bytes_], shared: Any
) -> list[Any]:
    """Work on cells in parts that stay in the processor's cache."""
    if len(cells) <= CELLS_AT_ONCE:
        return [function(shared, cells)]
    return Pool().map(
        function, np.array_split(cells, len(cells) // CELLS_AT_ONCE + 1), shared=shared
    )


def _shapes(_: None, cells: NDArray[np.bytes_]) -> TextColumn:
    codes, shapes = _distinct(numerals.shapes_of(cells))
    return TextColumn(_narrowed(codes, len(shapes)), shapes)


def _numbers(mark: Mark, cells: NDArray[np.bytes_]) -> Floats:
    return numerals.parse_numbers(cells, mark)


def _has_repeats(cells: NDArray[np.bytes_]) -> bool:
    """Whether merging the repeats is quicker than reading them."""
    if len(cells) <= SHORT:
        return False
    glance = cells[: max(GLANCE, len(cells) // 50)]
    first = _distinct(glance)[1]
    if len(first) < 0.25 * len(glance):
        return True
    are_numbers = numerals.possible_marks(_given(x.decode() for x in first[:20].tolist()))
    return not are_numbers and len(first) < 0.97 * len(glance)


def _narrowed(codes: Ints | None, size: int) -> NDArray[np.signedinteger[Any]]:
    """Codes below `size` in the fewest bytes. None stands for all of them in order."""
    kind = np.min_scalar_type(-size - 1)
    return np.arange(size, dtype=kind) if codes is None else codes.astype(kind)


def _distinct(cells: NDArray[np.bytes_]) -> tuple[Ints, NDArray[np.bytes_]]:
    """Each cell's place among the distinct ones, found eight bytes at a time."""
    if len(cells) <= SHORT:
        places: dict[bytes, int] = {}
        found = [places.setdefault(cell, len(places)) for cell in cells.tolist()]
        return np.array(found, np.int64), np.array(list(places), cells.dtype)
    count = -(-cells.itemsize // 8)
    words = cells.astype(f"S{8 * count}", copy=False).view(np.uint64).reshape(-1, count).T
    codes, distinct = pd.factorize(words[0], size_hint=GLANCE)
    for word in words[1:]:
        # Most cells are told apart by their first bytes, which one look can confirm.
        of_code = np.empty(len(distinct), np.uint64)
        of_code[codes] = word
        if (of_code[codes] != word).any():
            more, seen = pd.factorize(word, size_hint=GLANCE)
            codes, distinct = pd.factorize(codes * len(seen) + more, size_hint=GLANCE)
    place = np.empty(len(distinct), np.int64)
    place[codes] = np.arange(len(cells))
    return codes, cells[place]
