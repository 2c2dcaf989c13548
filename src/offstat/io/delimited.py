"""Delimited text: find the table in a file, and write one that a spreadsheet will not run."""

import csv
import gzip
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Ints
from offstat.core.errors import InputError
from offstat.io.categories import Categories
from offstat.io.numerals import possible_marks

SEPARATORS = ",;\t|"
ROWS_TO_LOOK_AT = 200

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*(?:[=@].|[+-](?![\d.]*(?:[eE][+-]?\d+)?$))", re.DOTALL)


class Layout(NamedTuple):
    """Where a file's table is."""

    separator: str = ","
    rows_above: int = 0


class TextColumn(NamedTuple):
    """A column before it is typed: each record's place among the distinct texts."""

    codes: Codes
    texts: list[str]


def find_layout(path: Path, encoding: str) -> Layout:
    """Find the separator and the header from the commonest width of the first rows."""
    with _opened(path, encoding) as file:
        lines = list(itertools.islice(file, ROWS_TO_LOOK_AT))
        if any("\0" in line for line in lines):
            raise InputError(
                f"{path.name} is not {encoding} text. Save it as CSV, or set encoding."
            )
        options = [_fit(list(csv.reader(lines, delimiter=sep)), sep) for sep in SEPARATORS]
    layout = max(options, key=lambda option: option[0])[1]
    rows = list(csv.reader(lines, delimiter=layout.separator))[: layout.rows_above + 1]
    if _is_short_header(*[[], [], *rows][-2:]):
        raise InputError(
            f"Row {layout.rows_above} of {path.name} looks like a header that leaves columns "
            "unnamed. Give every column a name."
        )
    return layout


def _is_short_header(above: list[str], header: list[str]) -> bool:
    """Whether the supposed header is really the first record, under a header with gaps."""
    names = sum(bool(cell.strip()) for cell in above)
    has_numbers = any(possible_marks([cell.strip()]) for cell in header)
    return names >= 2 and (has_numbers or names == len(above) == len(header) - 1 > 2)


def _fit(rows: list[list[str]], separator: str) -> tuple[tuple[bool, int, int], Layout]:
    """How well `separator` explains the rows, and the layout that it implies."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    widths = Counter(len(row) for row, cells in zip(rows, filled, strict=True) if cells)
    if not widths:
        return (False, 0, 0), Layout()
    width = max(widths, key=lambda width: (widths[width], width))
    # A title fills a cell or two, even when a spreadsheet pads it to the table's width.
    used = len({i for row in rows for i, cell in enumerate(row[:width]) if cell.strip()})
    full = [i for i, row in enumerate(rows) if len(row) >= width and filled[i]]
    names = [i for i in full if filled[i] >= max(used - 1, min(used, 3))]
    header = next((i for i in full if filled[i] > 2 or i in names), full[0])
    if filled[full[0]] == used - 1 and not rows[full[0]][0].strip():
        header = full[0]  # the unnamed first column of row names that R and pandas write
    return (width > 1, widths[width], width), Layout(separator, header)


def read_columns(
    path: Path, layout: Layout, encoding: str, *, skip_empty_rows: bool = True
) -> dict[str, TextColumn]:
    """Read every value as text, without the spaces around it."""
    with _opened(path, encoding) as file:
        rows = csv.reader(iter(file.readline, ""), delimiter=layout.separator)
        header = next(itertools.islice(rows, layout.rows_above, None), [])
        try:
            cells = pd.read_csv(
                file, sep=layout.separator, header=None, dtype=object, na_filter=False
            )
        except pd.errors.EmptyDataError:
            raise InputError(
                f"{path.name} has no records. Check that it is the right file."
            ) from None
        except pd.errors.ParserError:
            cells = pd.DataFrame()
    # pandas pads a short row in silence, which shows as a blank in the last column.
    if cells.shape[1] != len(header) or (cells.iloc[:, -1] == "").any():
        _require_even_rows(path, layout, encoding, len(header))
    if cells.shape[1] != len(header):
        raise InputError(f"{path.name} cannot be split into rows. Look for an unclosed quote.")
    columns = [_distinct_texts(cells.pop(place)) for place in list(cells.columns)]
    if skip_empty_rows:
        columns = _without_empty_rows(columns)
    named: dict[str, TextColumn] = {}
    for place, (title, column) in enumerate(zip(header, columns, strict=True), start=1):
        name = _unescape(title.strip()) or f"column_{place}"
        if name in named:
            raise InputError(f"Two columns of {path.name} are named {name!r}. Rename one.")
        if title.strip() or any(column.texts):
            named[name] = column
    return named


def write_columns(path: Path, columns: Mapping[str, Categories], order: Ints | None = None) -> None:
    """Write UTF-8 CSV, with the rows in `order`."""
    texts = [
        np.array(_as_cells(column), dtype=object)[
            column.codes if order is None else column.codes[order]
        ]
        for column in columns.values()
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escape, columns))
        writer.writerows(zip(*texts, strict=True))


def _as_cells(column: Categories) -> list[str]:
    return column.levels if column.is_numeric else [_escape(level) for level in column.levels]


def _escape(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text


def _unescape(text: str) -> str:
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def _distinct_texts(cells: "pd.Series[str]") -> TextColumn:
    codes, texts = pd.factorize(cells)
    stripped = map(str.strip, texts.tolist())
    return TextColumn(codes.astype(np.int32), [_unescape(t) if "'" in t else t for t in stripped])


def _without_empty_rows(columns: Sequence[TextColumn]) -> list[TextColumn]:
    empty = np.ones(len(columns[0].codes), np.bool_)
    for codes, texts in columns:
        empty &= np.array([not text for text in texts])[codes]
        if not empty.any():
            return list(columns)
    return [TextColumn(codes[~empty], texts) for codes, texts in columns]


def _require_even_rows(path: Path, layout: Layout, encoding: str, width: int) -> None:
    with _opened(path, encoding) as file:
        reader = csv.reader(file, delimiter=layout.separator)
        for row in itertools.islice(reader, layout.rows_above, None):
            if len(row) != width and "".join(row).strip():
                raise InputError(
                    f"Line {reader.line_num} of {path.name} has {len(row)} fields where the header "
                    f"has {width}. Remove notes below the table, or mend the line's quotes."
                )


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    try:
        with opener(path, "rt", encoding=encoding, newline="") as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {encoding} text. Set encoding, often to cp1252 or utf-16."
        ) from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or is not a table"
        raise InputError(f"Cannot read {path.name}: {cause}. Check the file.") from None
