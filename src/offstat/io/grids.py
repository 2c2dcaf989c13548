"""Finding the table in a grid of cells that people have laid out, in a text file or on a sheet."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from offstat.core.errors import InputError
from offstat.io.numerals import possible_marks
from offstat.io.texts import BLANK_TEXTS, TextColumn

ROWS_TO_LOOK_AT = 200

_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale"}


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """How many rows have the commonest width, and that width."""
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def find_header(rows: Sequence[Sequence[str]], source: str) -> int:
    """The number of rows above the header, from the first rows of the grid."""
    _, width = usual_width(rows)
    filled = list(map(_filled, rows))
    full = [i for i, row in enumerate(rows) if len(row) >= width and filled[i]]
    if not full:
        raise no_records(source)
    # A title fills a cell or two, even when a spreadsheet pads it to the table's width.
    used = len({i for row in rows for i, cell in enumerate(row[:width]) if cell.strip()})
    header = next((i for i in full if filled[i] >= min(used, 3)), full[0])
    if filled[full[0]] == used - 1 and not rows[full[0]][0].strip():
        header = full[0]  # the unnamed first column of row names that R and pandas write
    if header and _is_short_header(rows[header - 1], rows[header]):
        raise InputError(
            f"Row {header} of {source} looks like a header that leaves columns "
            "unnamed. Give every column a name."
        )
    return header


def no_records(source: str) -> InputError:
    """The error for a file with nothing below its header."""
    return InputError(f"{source} has no records. Check that it is the right file.")


def named_columns(
    header: Sequence[str], columns: Sequence[TextColumn], source: str
) -> dict[str, TextColumn]:
    """The columns by name, without empty rows and without empty columns that have no name."""
    empty = np.ones(len(columns[0].codes), np.bool_)
    for column in columns:
        if not (empty := empty & column.holds("")).any():
            break
    if empty.all():
        raise no_records(source)
    named: dict[str, TextColumn] = {}
    for place, (title, column) in enumerate(zip(header, columns, strict=True), start=1):
        name = title.strip() or f"column_{place}"
        if name in named:
            raise InputError(f"Two columns of {source} are named {name!r}. Rename one.")
        if title.strip() or not column.holds("").all():
            named[name] = column.rows(~empty) if empty.any() else column
    if len(next(iter(named.values())).codes) > 1:
        _refuse_footer(list(named.values()), source)
        _refuse_second_header(named, source)
    return named


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_short_header(above: Sequence[str], header: Sequence[str]) -> bool:
    """Whether the supposed header is really the first record, under a header with gaps."""
    names = _filled(above)
    has_numbers = any(possible_marks([cell.strip()]) for cell in header)
    return names >= 2 and (has_numbers or names == len(above) == len(header) - 1 > 2)


def _refuse_footer(columns: Sequence[TextColumn], source: str) -> None:
    """A row of totals or a note, padded to the table's width, would pass for a record."""
    last = [column.text_at(-1) for column in columns]
    filled = [place for place, text in enumerate(last) if text] or [0]
    text = last[filled[0]]
    is_note = len(last) > 2 and filled == [0] and (":" in text or len(text.split()) > 3)
    is_total = text.casefold().rstrip(":") in _TOTALS
    if (is_note or is_total) and columns[filled[0]].holds(text).sum() == 1:
        raise InputError(f"The last row of {source} is a total or a note, not a record. Remove it.")


def _refuse_second_header(named: dict[str, TextColumn], source: str) -> None:
    """So would a row of units or questions under the names, or the names again in joined files."""
    if not any(possible_marks([column.text_at(0)]) for column in named.values()) and (
        sum(map(_is_word_above_numbers, named.values())) > 1
    ):
        raise InputError(f"The row below the header of {source} holds units or labels. Remove it.")
    repeats = np.array([len(named) > 1])
    for name, column in named.items():
        if not (repeats := repeats & column.holds(name)).any():
            return
    raise InputError(f"Row {repeats.argmax() + 1} of {source} repeats the header. Remove it.")


def _is_word_above_numbers(column: TextColumn) -> bool:
    word, *below = map(column.text_at, range(min(len(column.codes), 20)))
    numbers = [text for text in below if text not in BLANK_TEXTS]
    is_above = word not in BLANK_TEXTS and numbers and possible_marks(numbers)
    return bool(is_above and column.holds(word).sum() == 1)
