"""Delimited text, plain or compressed."""

import csv
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from offstat.core.arrays import Ints
from offstat.core.errors import InputError
from offstat.core.parallel import Pool
from offstat.io import blocks, grids
from offstat.io.blocks import LONGEST_LINE, Layout
from offstat.io.categories import Categories, spelt
from offstat.io.limits import require_size
from offstat.io.numerals import possible_marks
from offstat.io.spelling import Spelling, typed
from offstat.io.streams import OPENERS, binary, explained, opened
from offstat.io.table import Column
from offstat.io.texts import TextColumn, escaped, unescaped

SEPARATORS = "\t;|,"
"""In order of preference: commas are the likeliest to be there for another reason."""
CELLS_AT_ONCE = 1_000_000
BLOCKS_AT_ONCE = 16

_MOST_SPELT_ONCE = 20_000
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def read_delimited(path: Path, encoding: str, spelling: Spelling) -> dict[str, Column]:
    """Find the separator and the header from the first rows, and read the table."""
    lines = _first_lines(path, encoding)
    tried = {separator: _rows(lines, separator, path) for separator in SEPARATORS}
    fits = {separator: grids.usual_width(rows) for separator, rows in tried.items()}
    separator = max(fits, key=lambda x: (fits[x][1] > 1, fits[x][0]))
    below = [line.strip() for line in lines[1:] if line.strip()]
    if separator == "," and "," not in lines[0] and possible_marks(below) == [","]:
        separator = ";"  # one column, with decimal commas
    above = grids.find_header(tried[separator], path.name)
    is_spaced = any(f"{separator} " in line for line in lines[above:])
    layout = Layout(separator, above, len(tried[separator][above]), is_spaced)
    return typed(  # nothing here holds a column's text, so it is freed as soon as it is typed
        grids.named_columns(
            *_read_below(path, encoding, layout, tried[separator][above:]), path.name
        ),
        spelling,
        has_commas=separator == "," or not any(x in lines[above] for x in SEPARATORS),
    )


def read_plain(path: Path) -> tuple[list[str], list[TextColumn]]:
    """The header and every record of a file as `write_columns` writes them."""
    rows = _rows(_first_lines(path, "utf-8"), ",", path)
    if not rows or not rows[0]:
        raise grids.no_records(path.name)
    return _read_below(path, "utf-8", Layout(",", 0, len(rows[0]), False), rows)


def _rows(lines: Sequence[str], separator: str, path: Path) -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    with explained(path, ""):
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _read_below(
    path: Path, encoding: str, layout: Layout, rows: Sequence[Sequence[str]]
) -> tuple[list[str], list[TextColumn]]:
    """The header, which is the first of `rows`, and every value below it as text."""
    header = [unescaped(cell.strip()) for cell in rows[0]]
    first = [row for row in rows[1:] if len(row) == len(header)] or [header]
    sizes = [max(map(len, map(str.encode, cells))) for cells in zip(*first, strict=True)]
    require_size(path.name, 0, layout.columns)
    _refuse_if_long(path, layout.columns)
    try:
        pieces = _read_pieces(path, encoding, layout, np.array(sizes))
    except pd.errors.ParserError:
        _require_even_rows(path, layout, encoding)
        raise InputError(
            f"{path.name} cannot be split into rows. Look for an unclosed quote."
        ) from None
    if not pieces[0]:
        raise grids.no_records(path.name)
    if len(pieces[0]) == 1:
        return header, [only for (only,) in pieces]
    return header, Pool().map(_joined, pieces, shared=None)


def _read_pieces(path: Path, encoding: str, layout: Layout, sizes: Ints) -> list[list[TextColumn]]:
    """Each column in pieces. `sizes` are the bytes that its longest cell is expected to take."""
    pieces: list[list[TextColumn]] = [[] for _ in sizes]
    rows, is_even = 0, True
    rows_at_once = max(CELLS_AT_ONCE // sizes.size, 2000)
    letters = rows_at_once * int(np.minimum(sizes + 1, 16).sum())
    with opened(path, encoding) as file:
        above = csv.reader(iter(file.readline, ""), delimiter=layout.separator)
        next(itertools.islice(above, layout.rows_above, None), None)
        texts = blocks.whole_records(file, layout, letters)
        at_once = max(2, BLOCKS_AT_ONCE * CELLS_AT_ONCE // (rows_at_once * sizes.size))
        while batch := list(itertools.islice(texts, at_once)):
            for block in filter(None, Pool().map(blocks.split, batch, shared=(layout, sizes))):
                rows += len(block.columns[0].codes)
                is_even &= block.is_even
                sizes = block.sizes
                for column, piece in zip(pieces, block.columns, strict=True):
                    column.append(piece)
            require_size(path.name, rows, sizes.size)
    if not is_even:
        _require_even_rows(path, layout, encoding)
    return pieces


def _joined(_: None, pieces: list[TextColumn]) -> TextColumn:
    column = TextColumn.joined(pieces)
    pieces.clear()
    return column


def write_columns(path: Path, columns: Mapping[str, Categories], order: Ints | None = None) -> None:
    """Write UTF-8 CSV that a spreadsheet will not run, with the rows in `order`."""
    rows = len(next(iter(columns.values())).codes) if order is None else len(order)
    step = max(CELLS_AT_ONCE // 10 // len(columns), 1000)
    parts = [slice(start, start + step) for start in range(0, rows, step)]
    places = parts if order is None else [order[part] for part in parts]
    by_column = [_fields(column, places) for column in columns.values()]
    with path.open("w", encoding="utf-8", newline="") as file:
        for fields in itertools.chain(
            [[[_field(x)] for x in columns]], zip(*by_column, strict=True)
        ):
            lines = list(map(",".join, zip(*fields, strict=True)))
            if len(fields) == 1:  # an empty line would be skipped
                lines = [line or '""' for line in lines]
            file.write("\r\n".join([*lines, ""]))


def _fields(column: Categories, places: Sequence[slice | Ints]) -> Iterator[list[str]]:
    """A column's fields, for one part of the rows after another."""
    blanks = np.array([blank.value for blank in column.blanks], object)
    if not column.is_numeric or column.size <= _MOST_SPELT_ONCE:
        texts = spelt(column.values)
        levels = np.array([*(texts if column.is_numeric else map(_field, texts)), *blanks], object)
        for place in places:
            yield levels[column.codes[place]].tolist()
        return
    numbers = column.values.to_numpy()  # too many to hold as text
    for place in places:
        codes = column.codes[place]
        fields = spelt(numbers.take(codes, mode="clip"))
        for row in np.flatnonzero(codes >= numbers.size).tolist():
            fields[row] = blanks[codes[row] - numbers.size]
        yield fields


def _field(text: str) -> str:
    text = escaped(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _first_lines(path: Path, encoding: str) -> list[str]:
    with opened(path, encoding) as file:
        lines: list[str] = []
        while len(lines) < grids.ROWS_TO_LOOK_AT and (line := file.readline(LONGEST_LINE)):
            if "\0" in line:
                raise InputError(f"{path.name} is not {encoding} text. Check it, or set encoding.")
            if len(line) == LONGEST_LINE:
                raise InputError(f"A line of {path.name} has over {LONGEST_LINE:,} characters.")
            lines.append(line)
    return lines


def _refuse_if_long(path: Path, columns: int) -> None:
    """Count the lines of a file that could be past a limit, which takes no memory."""
    size = path.stat().st_size * (1000 if path.suffix.lower() in OPENERS else 1)
    try:
        require_size(path.name, size // columns, columns)
    except InputError:
        with explained(path, ""), binary(path) as file:
            lines = 0
            while block := file.read(1 << 24):
                lines += blocks.count(block, "\n")
                require_size(path.name, lines - 1, columns)


def _require_even_rows(path: Path, layout: Layout, encoding: str) -> None:
    width = layout.columns
    with opened(path, encoding) as file:
        reader = csv.reader(file, delimiter=layout.separator, skipinitialspace=layout.is_spaced)
        for row in itertools.islice(reader, layout.rows_above, None):
            if len(row) != width and "".join(row[width:] or row).strip():
                raise InputError(
                    f"Line {reader.line_num} of {path.name} has {len(row)} fields where the header "
                    f"has {width}. Remove notes below the table, or mend the line's quotes."
                )
