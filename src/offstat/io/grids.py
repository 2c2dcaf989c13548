"""Finding the table in a grid of cells that people have laid out, in a text file or on a sheet."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice, zip_longest

import numpy as np
import pandas as pd

from offstat.core.errors import InputError
from offstat.io.numerals import parse_numbers, possible_marks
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
    columns = islice(zip_longest(*rows, fillvalue=""), width)
    used = sum(any(map(str.strip, cells)) for cells in columns)
    header = next((i for i in full if filled[i] >= min(used, 3)), full[0])
    if filled[header] < used:  # a long title, if a full row of names follows
        names = (i for i in full if header < i < header + 5 and filled[i] == used)
        if (below := next(names, None)) and _has_numbers(rows[header]) > _has_numbers(rows[below]):
            header = below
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
    return sum(map(bool, map(str.strip, row)))


def _has_numbers(row: Sequence[str]) -> bool:
    return any(possible_marks([cell.strip()]) for cell in row)


def _is_short_header(above: Sequence[str], header: Sequence[str]) -> bool:
    """Whether the supposed header is really the first record, under a header with gaps."""
    names = _filled(above)
    return names >= 2 and (_has_numbers(header) or names == len(above) == len(header) - 1 > 2)


def _refuse_footer(columns: Sequence[TextColumn], source: str) -> None:
    """A row of totals or a note, padded to the table's width, would pass for a record."""
    last = [column.text_at(-1) for column in columns]
    filled = [place for place, text in enumerate(last) if text] or [0]
    text = last[filled[0]]
    is_note = len(last) > 2 and filled == [0] and (":" in text or " " in text)
    is_total = text.casefold().rstrip(":") in _TOTALS
    is_odd = columns[filled[0]].holds(text).sum() == 1
    has_label = (is_odd and not _has_numbers([text])) or len(filled) < len(last)
    if ((is_note or is_total) and is_odd) or (has_label and any(map(_ends_in_sum, columns))):
        raise InputError(f"The last row of {source} is a total or a note, not a record. Remove it.")


def _ends_in_sum(column: TextColumn) -> bool:
    records = len(column.codes)
    glance = [x for i in range(-min(records, 20), 0) if (x := column.text_at(i)) not in BLANK_TEXTS]
    for mark in possible_marks(glance) if len(glance) > 3 else ():
        *above, last = parse_numbers(np.array([x.encode() for x in glance]), mark)
        if (
            last > max(above)
            and last >= 0.99 * sum(above)
            and mark in possible_marks(column.numerals)
            and column.numerals
        ):
            values = pd.Series(column.as_numbers(mark).values, dtype=float).fillna(0).to_numpy()
            if np.count_nonzero(values) > 3 and np.isclose(values[:-1].sum(), values[-1], 1e-4):
                return True
    return False


def _refuse_second_header(named: dict[str, TextColumn], source: str) -> None:
    """So would a row of units or questions under the names, or the names again in joined files."""
    first = [column.text_at(0) for column in named.values()]
    misfits = 0 if _has_numbers(first) else sum(map(_is_word_above_numbers, named.values()))
    if misfits == 1 and len(next(iter(named.values())).codes) > 20:
        pairs = zip(named.values(), first, strict=True)
        misfits += all(not text or column.holds(text).sum() == 1 for column, text in pairs)
    if misfits > 1:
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
