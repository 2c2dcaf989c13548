"""Tables from files and frames, and back to files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.checks import require_choice
from offstat.core.errors import InputError
from offstat.io import delimited, numerals
from offstat.io.categories import Categories, spell
from offstat.io.codebook import BLANKS, Blank
from offstat.io.delimited import TextColumn
from offstat.io.folders import new_file
from offstat.io.numerals import Mark
from offstat.io.table import Table

PathLike: TypeAlias = str | os.PathLike[str]
TableLike: TypeAlias = pd.DataFrame | Table | PathLike
Case: TypeAlias = Literal["fold", "keep"]
BlankCodes: TypeAlias = Mapping[str, Sequence[str | float]]

_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale"}
_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".sav", ".dta", ".sas7bdat", ".parquet", ".zip"}


def read_table(
    path: TableLike,
    *,
    encoding: str = "utf-8-sig",
    decimal: Mark | None = None,
    case: Case | None = None,
    not_answered: BlankCodes | None = None,
    not_applicable: BlankCodes | None = None,
) -> Table:
    """Read a CSV file, or wrap a frame, as a table with its codebook.

    The separator and the header row are found from the file. A column is numeric if every value
    is a number and none has a leading zero or over 15 digits; other columns stay as typed.

    Parameters
    ----------
    path
        A delimited text file, plain or gzipped, or a frame.
    encoding
        The file's character encoding.
    decimal
        The decimal mark, for a file in which 1.234 or 1,234 could be read in two ways.
    case
        Whether categories that differ only in letter case are merged or kept apart.
    not_answered, not_applicable
        By column, the codes that stand for each kind of blank. An empty cell is "not answered"
        unless "" is listed under `not_applicable`.
    """
    if isinstance(path, Table):
        table = path
    elif isinstance(path, pd.DataFrame):
        table = Table.of(path)
    elif isinstance(path, str | os.PathLike):
        table = _read_file(Path(path), encoding, decimal)
    else:
        raise InputError(
            f"Cannot take a table from a {type(path).__name__}. Give a frame or a path."
        )
    if not len(table):
        raise InputError("The data have no records. Check that this is the right file.")
    for blank, declared in (
        (Blank.NOT_APPLICABLE, not_applicable),
        (Blank.NOT_ANSWERED, not_answered),
    ):
        for name, codes in (declared or {}).items():
            table = _declare(table, table.find(name), codes, blank, decimal)
    return table if case is None else _settle_case(table, case)


def write_table(data: pd.DataFrame | Table, path: PathLike, *, force: bool = False) -> None:
    """Write a table as CSV that only its owner can read. Each kind of blank keeps its own code.

    Parameters
    ----------
    data
        A frame, whose index is not written, or a table.
    path
        The file to write.
    force
        Replace an existing file, unless the table was read from it.
    """
    table = data if isinstance(data, Table) else Table.of(data)
    if Path(path).suffix.lower() != ".csv":
        raise InputError(f"Cannot write {Path(path).name}. Give a name that ends in .csv.")
    with new_file(Path(path), force=force, inputs=table.origins) as draft:
        delimited.write_columns(
            draft, {name: table.categories(name) for name in table.frame.columns}
        )


def typed(column: TextColumn, mark: Mark | None) -> Categories:
    """A column of numbers with decimal mark `mark`, or of text if that is None."""
    blank = {reason.value: reason for reason in BLANKS}
    if mark is not None:
        blank |= dict.fromkeys(numerals.NO_NUMBER, Blank.NOT_ANSWERED)
    given = np.array([text not in blank for text in column.texts], np.bool_)
    texts = [text for text in column.texts if text not in blank]
    values = np.array(texts, object) if mark is None else numerals.parse_numbers(texts, mark)
    if mark is not None and np.all((values == np.round(values)) & (np.abs(values) < 1e15)):
        values = values.astype(np.int64)
    distinct, place = np.unique(values, return_inverse=True)
    codes = np.array([-1 - BLANKS.index(blank[t]) if t in blank else 0 for t in column.texts])
    codes[given] = place
    return Categories.with_blanks(
        codes[column.codes], pd.Index(distinct, dtype="str" if mark is None else None)
    )


def _read_file(path: Path, encoding: str, decimal: Mark | None) -> Table:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"Cannot read {path.suffix} files. Save {path.name} as CSV.")
    if decimal is not None:
        require_choice("decimal mark", decimal, numerals.MARKS)
    layout = delimited.find_layout(path, encoding)
    columns = delimited.read_columns(path, layout, encoding)
    _refuse_footer(path, list(columns.values()))
    marks = _decimal_marks(columns, layout.separator, decimal)
    table = Table.from_categories({name: typed(columns[name], marks[name]) for name in columns})
    return replace(table, origins=(path.resolve(),))


def _refuse_footer(path: Path, columns: Sequence[TextColumn]) -> None:
    """A row of totals or a note, padded to the table's width, would pass for a record."""
    if not columns or len(columns[0].codes) < 2:
        return
    last = [column.texts[column.codes[-1]] for column in columns]
    filled = [place for place, text in enumerate(last) if text]
    codes, text = columns[filled[0]].codes, last[filled[0]]
    is_note = len(last) > 2 and filled == [0] and (":" in text or len(text.split()) > 3)
    if (is_note or text.casefold().rstrip(":") in _TOTALS) and np.sum(codes == codes[-1]) == 1:
        raise InputError(
            f"The last row of {path.name} is a total or a note, not a record. Remove it."
        )


def _decimal_marks(
    columns: Mapping[str, TextColumn], separator: str, decimal: Mark | None
) -> dict[str, Mark | None]:
    """Each column's decimal mark; None for text, and for numbers that can be read in two ways."""
    absent = numerals.NO_NUMBER.union(BLANKS)
    numbers = {
        name: [t for t in column.texts if t not in absent] for name, column in columns.items()
    }
    options = {name: numerals.possible_marks(texts) for name, texts in numbers.items() if texts}
    shown = {marks[0] for marks in options.values() if len(marks) == 1}
    usual = decimal or (shown.pop() if len(shown) == 1 else None)
    chosen: dict[str, Mark | None] = dict.fromkeys(columns)
    for name, marks in options.items():
        texts = numbers[name]
        if len(marks) == 1 or (marks and not numerals.depends_on_mark(texts)):
            chosen[name] = marks[0] if len(marks) > 1 or decimal in (None, marks[0]) else None
        elif marks:
            # Where commas separate the fields, a point is a decimal point unless shown otherwise.
            plain = separator == "," and not any("," in text for text in texts)
            chosen[name] = usual or ("." if plain else None)
        if (mark := chosen[name]) and numerals.are_dotted_codes(texts, mark):
            chosen[name] = None
    return chosen


def _declare(
    table: Table, name: str, codes: Sequence[str | float], blank: Blank, decimal: Mark | None
) -> Table:
    column = table.categories(name)
    wanted = {spell(code) for code in (codes if pd.api.types.is_list_like(codes) else [codes])}
    declared = np.array([level in wanted for level in column.levels])
    table = table.with_column(name, column.blanked(declared[column.codes], blank))
    rest = table.categories(name)
    texts = TextColumn(rest.codes, rest.levels)
    if not rest.is_numeric and (mark := _decimal_marks({name: texts}, ";", decimal)[name]):
        table = table.with_column(name, typed(texts, mark))  # only the codes were text
    return table


def _settle_case(table: Table, case: Case) -> Table:
    require_choice("case option", case, ("fold", "keep"))
    if case == "keep":
        return table.with_case_kept()
    for name in table.frame.select_dtypes(exclude=["number", "bool"]).columns:
        column = table.categories(name)
        folded = [level.casefold() for level in column.value_levels]
        by_size = np.argsort(column.counts[: len(folded)], kind="stable")
        commonest = {folded[code]: code for code in by_size}
        merged = np.array([commonest[level] for level in folded], np.int64)
        table = table.with_column(name, column.mapped(merged, column.values))
    return table
