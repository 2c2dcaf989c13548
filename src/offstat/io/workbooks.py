"""Excel workbooks. Ours have the records on one sheet, and their labels on another."""

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from offstat.core.errors import InputError, listing, unknown
from offstat.core.interrupts import interruptibly
from offstat.io import grids, numerals
from offstat.io.categories import Categories, spell
from offstat.io.codebook import Variable
from offstat.io.spelling import Spelling, typed
from offstat.io.table import Column
from offstat.io.texts import TextColumn
from offstat.io.values import distinct

SUFFIXES = (".xlsx", ".xlsm")
MOST_ROWS, MOST_COLUMNS, LONGEST_TEXT = 1_048_575, 16_384, 32_767
MOST_CELLS = 200_000_000
CODEBOOK, CODEBOOK_HEADER = "codebook", ["column", "kind", "code", "label", "missing code"]

_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_UNCALCULATED = re.compile(rb'<c r="\w+"(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>|</c>)')


def read_workbook(path: Path, sheet: str | None, spelling: Spelling) -> dict[str, Column]:
    """Read the named sheet, or the only one that holds anything."""
    rows, codebook = interruptibly(lambda: _read_rows(path, sheet))
    above = grids.find_header(
        [list(map(spell, row)) for row in rows[: grids.ROWS_TO_LOOK_AT]], path.name
    )
    if len(rows) <= above + 1:
        raise grids.no_records(path.name)
    header, records = list(map(spell, rows[above])), rows[above + 1 :]
    read = [_column([row[place] for row in records]) for place in range(len(header))]
    texts = grids.named_columns(header, [column for column, _ in read], path.name)
    numbers = {x for x, (_, is_number) in zip(header, read, strict=True) if is_number}
    columns = typed({n: column for n, column in texts.items() if n not in numbers}, spelling)
    for name in numbers & texts.keys():
        columns[name] = (
            texts[name].with_blanks(spelling.blanks.get(name.casefold(), {})).as_numbers(".")
        )
    for name in codebook.keys() & texts.keys():
        column = texts[name].as_text() if codebook[name].kind == "category" else columns[name]
        columns[name] = column._replace(variable=replace(codebook[name], kind=column.variable.kind))
    return {name: columns[name] for name in texts}


def write_workbook(
    path: Path, columns: Mapping[str, Categories], codebook: Mapping[str, Variable]
) -> None:
    """Write text as text cells, which no spreadsheet runs or turns into a number."""
    import xlsxwriter

    cells = {name: _cells(name, column) for name, column in columns.items()}
    records = zip(*(cells[name][column.codes] for name, column in columns.items()), strict=True)
    sheets: dict[str, Any] = {"data": (list(columns), records)}
    if any(x.label or x.labels or x.missing for x in codebook.values()) or any(
        not x.is_numeric and numerals.possible_marks(x.value_levels) for x in columns.values()
    ):
        sheets[CODEBOOK] = (CODEBOOK_HEADER, _codebook_rows(codebook))
    try:
        # Its scratch files hold the records, so they go beside the draft and nowhere shared.
        options = {"constant_memory": True, "tmpdir": str(path.parent), "use_zip64": True}
        book = xlsxwriter.Workbook(path, options)
        for title, (header, rows) in sheets.items():
            sheet = book.add_worksheet(title)
            sheet.freeze_panes(1, 0)
            for place, name in enumerate(header):
                sheet.write_string(0, place, name)
            for number, row in enumerate(rows, start=1):
                for place, cell in enumerate(row):
                    if not isinstance(cell, str):
                        sheet.write_number(number, place, cell)
                    elif cell:
                        sheet.write_string(number, place, cell)
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None


def require_fit(rows: int, columns: int) -> None:
    """Refuse a table that no sheet can hold."""
    if rows > MOST_ROWS or columns > MOST_COLUMNS:
        raise InputError(
            f"A sheet holds at most {MOST_ROWS:,} records and {MOST_COLUMNS:,} columns. "
            "Use another format than xlsx."
        )


def _read_rows(path: Path, sheet: str | None) -> tuple[list[list[Any]], dict[str, Variable]]:
    import python_calamine as calamine

    try:
        _refuse_unreadable(path)
        book = calamine.CalamineWorkbook.from_path(path)
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown("sheet", sheet, book.sheet_names)
        names = [
            about.name
            for about in book.sheets_metadata
            if about.typ == calamine.SheetTypeEnum.WorkSheet
            and about.visible == calamine.SheetVisibleEnum.Visible
        ]
        sheets = {
            name: found
            for name in ([sheet, *{CODEBOOK}.intersection(names)] if sheet else names)
            if (found := book.get_sheet_by_name(name, load_merged_cells=False)).height
        }
        codebook = {}
        if CODEBOOK in sheets and (entries := sheets[CODEBOOK].to_python())[0] == CODEBOOK_HEADER:
            codebook = _read_codebook([list(map(spell, row)) for row in entries[1:]])
        if sheet or codebook:
            sheets = {n: x for n, x in sheets.items() if n != CODEBOOK or n == sheet}
        if len(sheets) > 1:
            raise InputError(f"{path.name} has the sheets {listing(sheets)}. Name one with sheet.")
        if not sheets:
            raise grids.no_records(path.name)
        return list(sheets.popitem()[1].iter_rows(preserve_errors=True)), codebook
    except OSError as error:
        cause = error.strerror or "it is damaged"
    except (calamine.CalamineError, zipfile.BadZipFile, zipfile.zlib.error, RuntimeError):  # type: ignore[attr-defined]
        cause = "it is damaged, has a password, or is not a workbook"
    raise InputError(f"Cannot read {path.name}: {cause}. Check the file.")


def _refuse_unreadable(path: Path) -> None:
    """A sheet is held as a full rectangle, and a formula is read from the result saved with it."""
    with zipfile.ZipFile(path) as archive:
        for name in filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, archive.namelist()):
            with archive.open(name) as file:
                while block := file.read(1 << 22):
                    corner = _CORNER.search(block, 0, 4096)
                    letters, rows = corner.groups() if corner else (b"", b"0")
                    columns = sum(26**i * (x - 64) for i, x in enumerate(letters[::-1]))
                    if columns * int(rows) > MOST_CELLS:
                        raise InputError(
                            f"A sheet of {path.name} spans over {MOST_CELLS:,} cells. "
                            "Delete its unused rows and columns."
                        )
                    if b"</f>" in block and _UNCALCULATED.search(block):
                        raise InputError(
                            f"{path.name} has formulas without results. Open it in a spreadsheet "
                            "program and save it."
                        )


def _column(cells: Sequence[Any]) -> tuple[TextColumn, bool]:
    """A column's cells as text, and whether the workbook holds all its values as numbers."""
    codes, values = distinct([_as_text(x) if type(x) not in (str, float) else x for x in cells])
    words = TextColumn.of_texts(codes, [x if isinstance(x, str) else "" for x in values])
    mark = "," if numerals.possible_marks(words.numerals) == [","] else "."
    spelt = [x if isinstance(x, str) else spell(x).replace(".", mark) for x in values]
    column = TextColumn.of_texts(codes, spelt)
    return column, bool(column.numerals) and words.shapes is not None and not words.numerals


def _as_text(cell: Any) -> str | float:
    if type(cell) is int:
        return float(cell)
    return str(cell.value) if type(cell).__name__ == "CellError" else spell(cell)


def _cells(name: str, column: Categories) -> "np.ndarray[Any, Any]":
    """By level: a number where 15 digits can hold it, and else its text."""
    cells: list[Any] = list(column.levels)
    if max(map(len, cells)) > LONGEST_TEXT:
        raise InputError(f"Column {name!r} has text too long for a cell. Use another format.")
    if column.is_numeric:
        for place, value in enumerate(column.values.tolist()):
            if abs(value) < numerals.LARGEST and float(f"{value:.16G}") == value:
                cells[place] = value
            elif isinstance(value, float) and np.isfinite(value):
                cells[place] = _Exact(value)
    return np.array(cells, object)


class _Exact(float):
    """A number that keeps its 17th digit when the library formats it to 16."""

    def __format__(self, spec: str) -> str:
        return repr(float(self))


def _codebook_rows(codebook: Mapping[str, Variable]) -> Iterator[list[str]]:
    for name, variable in codebook.items():
        yield [name, variable.kind, "", variable.label, ""]
        for code in {**variable.labels, **variable.missing}:
            yield [name, "", code, variable.labels.get(code, ""), variable.missing.get(code, "")]


def _read_codebook(rows: list[list[str]]) -> dict[str, Variable]:
    codebook: dict[str, Variable] = {}
    for name, kind, code, label, missing in rows:
        if kind in ("number", "category"):
            codebook[name] = Variable(
                kind="number" if kind == "number" else "category", label=label
            )
        elif name in codebook:
            for entries, text in (codebook[name].labels, label), (codebook[name].missing, missing):
                if text and isinstance(entries, dict):
                    entries[code] = text
    return codebook
