"""Delimited text, plain or compressed."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from offstat.core.arrays import Ints
from offstat.core.errors import InputError
from offstat.core.parallel import Pool
from offstat.io import grids
from offstat.io.categories import Categories
from offstat.io.limits import require_size
from offstat.io.numerals import possible_marks
from offstat.io.table import Column
from offstat.io.texts import SHORT, WIDEST, Spelling, TextColumn, escaped, typed, unescaped

SEPARATORS = "\t;|,"
"""In order of preference: commas are the likeliest to be there for another reason."""
CELLS_AT_ONCE = 400_000
LONGEST_LINE = 10_000_000


class Layout(NamedTuple):
    """Where a file's table is."""

    separator: str
    rows_above: int
    columns: int
    is_spaced: bool
    """Whether spaces follow the separators, and so may precede a quote."""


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
    header, columns = _read_below(path, encoding, layout, tried[separator][above:])
    named = grids.named_columns(header, columns, path.name)
    return typed(
        named,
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
    with _explained(path, ""):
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
    # Cells of a fixed width are several times quicker than strings. One that is full may be cut.
    widths = np.array([(size + 2) // 8 * 8 + 8 for size in sizes])
    while True:
        parts, is_cut = _read_parts(path, layout, encoding, widths)
        if not is_cut.any():
            break
        widths[is_cut] = np.maximum(2 * widths[is_cut], 32)
    workers = 1 if len(parts[0][0]) <= SHORT else None
    return header, Pool(workers).map(_joined, parts, shared=None)


def _joined(_: None, parts: list[NDArray[Any]]) -> TextColumn:
    cells = np.concatenate(parts)
    parts.clear()
    if cells.dtype == object:
        return replace(TextColumn.of_texts(*pd.factorize(cells)), is_escaped=True)
    return replace(TextColumn.of_bytes(cells), is_escaped=True)


def write_columns(path: Path, columns: Mapping[str, Categories], order: Ints | None = None) -> None:
    """Write UTF-8 CSV that a spreadsheet will not run, with the rows in `order`."""
    cells = [
        np.array(x.levels if x.is_numeric else list(map(escaped, x.levels)), dtype=object)
        for x in columns.values()
    ]
    order = np.arange(len(next(iter(columns.values())).codes)) if order is None else order
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(escaped, columns))
        for rows in np.array_split(order, order.size * len(cells) // CELLS_AT_ONCE + 1):
            texts = [x[c.codes[rows]] for x, c in zip(cells, columns.values(), strict=True)]
            writer.writerows(zip(*texts, strict=True))


class _Counted(io.TextIOBase):
    """A file that counts the separators which it passes on, and notes any quotes."""

    def __init__(self, file: IO[str], separator: str) -> None:
        self.file, self.separator, self.separators, self.has_quotes = file, separator, 0, False

    def read(self, size: int | None = -1) -> str:
        text = self.file.read(size or -1)
        if "\0" in text:
            raise csv.Error
        self.separators += _count(text.encode(), self.separator)
        self.has_quotes |= '"' in text
        return text


def _read_parts(
    path: Path, layout: Layout, encoding: str, widths: Ints
) -> tuple[list[list[NDArray[Any]]], NDArray[np.bool_]]:
    """Each column in pieces, or else the columns that need more than their `widths`."""
    parts: list[list[NDArray[Any]]] = [[] for _ in widths]
    is_cut, rows, quoted = np.zeros(widths.size, np.bool_), 0, 0
    with _opened(path, encoding) as file:
        above = csv.reader(iter(file.readline, ""), delimiter=layout.separator)
        next(itertools.islice(above, layout.rows_above, None), None)
        source = _Counted(file, layout.separator)
        try:
            for chunk in _chunks(source, layout, widths):
                rows += len(chunk)
                require_size(path.name, rows, widths.size)
                for place, (_, column) in enumerate(chunk.items()):
                    parts[place].append(cells := column.to_numpy())
                    if cells.dtype != object:
                        is_cut[place] = cells.view(np.uint8).reshape(len(cells), -1)[:, -1:].any()
                    if source.has_quotes:
                        joined = (
                            "".join(cells).encode() if cells.dtype == object else cells.tobytes()
                        )
                        quoted += _count(joined, layout.separator)
                if is_cut.any():
                    return parts, is_cut
        except pd.errors.ParserError:
            _require_even_rows(path, layout, encoding)
            raise InputError(
                f"{path.name} cannot be split into rows. Look for an unclosed quote."
            ) from None
    if not rows:
        raise grids.no_records(path.name)
    if source.separators - quoted != rows * (widths.size - 1):
        _require_even_rows(path, layout, encoding)  # pandas pads a short row in silence
    return parts, is_cut


def _count(block: bytes, letter: str) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(letter)))


def _chunks(source: Any, layout: Layout, widths: Ints) -> Iterator[pd.DataFrame]:
    places = list(range(widths.size))
    kinds = [np.dtype(f"S{width}" if width <= WIDEST else object) for width in widths.tolist()]
    chunks = pd.read_csv(
        source,
        sep=layout.separator,
        names=places,
        index_col=False,
        dtype=dict(enumerate(kinds)),
        na_filter=False,
        skipinitialspace=layout.is_spaced,
        chunksize=max(CELLS_AT_ONCE // widths.size, 2000),
        low_memory=False,
    )
    return (chunk for chunk in chunks if len(chunk))


def _first_lines(path: Path, encoding: str) -> list[str]:
    with _opened(path, encoding) as file:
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
    size = path.stat().st_size * (1000 if path.suffix.lower() in _OPENERS else 1)
    try:
        require_size(path.name, size // columns, columns)
    except InputError:
        with _explained(path, ""), _binary(path) as file:
            lines = 0
            while block := file.read(1 << 24):
                lines += _count(block, "\n")
                require_size(path.name, lines - 1, columns)


def _require_even_rows(path: Path, layout: Layout, encoding: str) -> None:
    width = layout.columns
    with _opened(path, encoding) as file:
        reader = csv.reader(file, delimiter=layout.separator, skipinitialspace=layout.is_spaced)
        for row in itertools.islice(reader, layout.rows_above, None):
            if len(row) != width and "".join(row[width:] or row).strip():
                raise InputError(
                    f"Line {reader.line_num} of {path.name} has {len(row)} fields where the header "
                    f"has {width}. Remove notes below the table, or mend the line's quotes."
                )


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
        if len(names) != 1:
            raise InputError(f"{path.name} holds {len(names)} files. Unpack the one to read.")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def _binary(path: Path) -> Any:
    opener = _OPENERS.get(path.suffix.lower())
    return path.open("rb") if opener is None else opener(path)


@contextmanager
def _opened(path: Path, encoding: str, errors: str = "strict") -> Iterator[IO[str]]:
    try:
        "".encode(encoding)
    except (LookupError, ValueError, TypeError):
        raise InputError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    with (
        _explained(path, encoding),
        io.TextIOWrapper(_binary(path), encoding, errors, newline="") as file,
    ):
        yield file


@contextmanager
def _explained(path: Path, encoding: str) -> Iterator[None]:
    damage = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, csv.Error)
    try:
        yield
    except UnicodeError as error:
        line = _undecodable_line(path, encoding) if isinstance(error, UnicodeDecodeError) else 1
        raise InputError(
            f"Line {line} of {path.name} is not {encoding} text. "
            "Set encoding, often to cp1252 or utf-16."
        ) from None
    except (OSError, *damage) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or is not a table"
        raise InputError(f"Cannot read {path.name}: {cause}. Check the file.") from None


def _undecodable_line(path: Path, encoding: str) -> int:
    with _opened(path, encoding, "replace") as file:
        return next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
