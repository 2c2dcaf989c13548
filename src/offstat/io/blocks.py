"""Delimited text in blocks of whole records, each of which is split into columns on its own."""

import csv
import io
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from offstat.core.arrays import Ints
from offstat.io.texts import WIDEST, TextColumn

LONGEST_LINE = 10_000_000


class Layout(NamedTuple):
    """Where a file's table is."""

    separator: str
    rows_above: int
    columns: int
    is_spaced: bool
    """Whether spaces follow the separators, and so may precede a quote."""


class Block(NamedTuple):
    """Some records, by column."""

    columns: list[TextColumn]
    sizes: Ints
    """The bytes to expect in each column's longest cell."""
    is_even: bool
    """Whether every row surely has every field. pandas pads a short row in silence."""


def whole_records(file: IO[str], layout: Layout, letters: int) -> Iterator[bytes]:
    """The rest of a file as UTF-8, in blocks of about so many letters."""
    # pandas lets the first row have any width, so each block starts with one that is right.
    opening = "0" + layout.separator * (layout.columns - 1) + "\n"
    while text := file.read(letters):
        lines, added = [opening, text + file.readline()], 0
        is_open = _ends_in_quotes(lines[-1], layout)
        while is_open and added < LONGEST_LINE and (line := file.readline()):
            lines.append(line)
            added += len(line)
            is_open = _ends_in_quotes('"' + line, layout)
        block = "".join(lines).encode()
        if b"\0" in block:
            raise csv.Error
        yield block


def split(expected: tuple[Layout, Ints], text: bytes) -> Block | None:
    """A block's columns, if it has records. Raises pandas' ParserError if it is malformed."""
    layout, sizes = expected
    while True:
        # Cells of a fixed width are several times quicker than strings. A full one may be cut.
        widths = (sizes + 2) // 8 * 8 + 8
        columns = _cells(text, layout, widths)
        is_cut = np.array(list(map(_has_full_cell, columns)))
        if not is_cut.any():
            break
        sizes = np.where(is_cut, 2 * widths, sizes)
    if not (rows := len(columns[0])):
        return None
    separators = count(text, layout.separator)
    if b'"' in text:
        for cells in columns:
            joined = "".join(cells).encode() if cells.dtype == object else cells.tobytes()
            separators -= count(joined, layout.separator)
    is_even = separators == (rows + 1) * (layout.columns - 1)
    return Block(list(map(TextColumn.of_fields, columns)), sizes, is_even)


def count(text: bytes, letter: str) -> int:
    """How often an ASCII letter occurs."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(letter)))


def _cells(text: bytes, layout: Layout, widths: Ints) -> list[NDArray[Any]]:
    kinds = [np.dtype(f"S{width}" if width <= WIDEST else object) for width in widths.tolist()]
    frame = pd.read_csv(
        io.BytesIO(text),
        sep=layout.separator,
        header=None,
        dtype=dict(enumerate(kinds)),
        na_filter=False,
        skipinitialspace=layout.is_spaced,
        low_memory=False,
    )
    return [column.to_numpy()[1:] for _, column in frame.items()]


def _has_full_cell(cells: NDArray[Any]) -> bool:
    size = cells.itemsize
    return cells.dtype != object and bool(cells.view(np.uint8)[size - 1 :: size].any())


def _ends_in_quotes(text: str, layout: Layout) -> bool:
    """Whether text that starts with a record ends inside a quoted field, seen from its end.

    A pair of quotes changes nothing. One more opens or closes a field if it stands where a field
    could start. Anywhere else, no field is open after it, whatever came before.
    """
    is_open, start = False, len(text)
    while (end := text.rfind('"', 0, start) + 1) > 0:
        start = _back_over(text, end, '"')
        if (end - start) % 2:
            before = _back_over(text, start, " ") if layout.is_spaced else start
            if before and text[before - 1] not in (layout.separator, "\r", "\n"):
                break
            is_open = not is_open
    return is_open


def _back_over(text: str, place: int, letter: str) -> int:
    while place and text[place - 1] == letter:
        place -= 1
    return place
