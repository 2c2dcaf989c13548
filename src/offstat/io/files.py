"""Tables from files and frames."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd

from offstat.core.checks import require_choice, require_names
from offstat.core.errors import InputError
from offstat.io import arrow, delimited, labelled, workbooks
from offstat.io.categories import spell
from offstat.io.codebook import Blank
from offstat.io.dates import ORDERS, Order
from offstat.io.limits import require_size
from offstat.io.numerals import MARKS, Mark
from offstat.io.spelling import Spelling, typed
from offstat.io.table import Column, Table
from offstat.io.texts import TextColumn


@runtime_checkable
class ArrowFrame(Protocol):
    """A frame of Polars, pyarrow, DuckDB or the like."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


PathLike: TypeAlias = str | os.PathLike[str]
TableLike: TypeAlias = pd.DataFrame | ArrowFrame | Table | PathLike
Case: TypeAlias = Literal["fold", "keep"]
BlankCodes: TypeAlias = Mapping[str, Sequence[str | float]]

ENCODING = "utf-8-sig"
_UNREAD = {".xls", ".xlsb", ".ods", ".por", ".xpt", ".rds", ".rda", ".rdata", ".7z", ".zst"}


def read_table(
    path: TableLike,
    *,
    encoding: str = ENCODING,
    sheet: str | None = None,
    decimal: Mark | None = None,
    dates: Order | None = None,
    case: Case | None = None,
    not_answered: BlankCodes | None = None,
    not_applicable: BlankCodes | None = None,
    as_text: Sequence[str] | None = None,
    compact: bool = False,
) -> Table:
    """Read a file, or wrap a frame, as a table with its codebook.

    The separator and the header row are found from the file. A column is numeric if every value
    is a number and none has a leading zero or over 15 digits. Dates and periods are respelt as
    2020-01-31, 2020-01 and 2020Q1. Other columns stay as typed.

    Parameters
    ----------
    path
        Delimited text, which may be compressed; an xlsx, sav, dta, sas7bdat or Parquet file; or a
        pandas, Polars or Arrow frame.
    encoding
        The character encoding of a text file, or of another that states the wrong one.
    sheet
        The sheet to read, in a workbook that has several.
    decimal
        The decimal mark, for a file in which 1.234 or 1,234 could be read in two ways.
    dates
        Whether the day or the month comes first, for a file in which 01/02/2020 could be either.
    case
        Whether categories that differ only in letter case are merged or kept apart.
    not_answered, not_applicable
        By column, the codes that stand for each kind of blank. An empty cell is "not answered"
        unless "" is listed under `not_applicable`.
    as_text
        Columns of a text file or a sheet to keep as typed, such as codes like 47.20.
    compact
        Hold a file's text that mostly repeats as pandas categoricals, which take far less memory.
    """
    if decimal is not None:
        require_choice("decimal mark", decimal, MARKS)
    if dates is not None:
        require_choice("order of dates", dates, ORDERS)
    declared = _declared({Blank.NOT_APPLICABLE: not_applicable, Blank.NOT_ANSWERED: not_answered})
    # Codes such as N/A or 99,0 are known by their spelling, which typing a column would lose.
    spelt: dict[str, dict[str, Blank]] = {}
    for name, blank, codes in declared:
        if not blank and any(other == name and "" in x for other, _, x in declared):
            continue  # they would be taken for the empty cells, which do not apply
        texts = (code for code in codes if code and not code.removeprefix("-").isdecimal())
        spelt.setdefault(name.strip().casefold(), {}).update(dict.fromkeys(texts, blank))
    kept = require_names("as_text", as_text or (), least=0)
    spelling = Spelling(
        decimal, dates, spelt, frozenset(x.strip().casefold() for x in kept), compact
    )
    if isinstance(path, Table):
        table = path
    elif isinstance(path, pd.DataFrame):
        require_size("The frame", *path.shape)
        table = Table.of(path)
    elif isinstance(path, str | os.PathLike):
        columns = _read_file(Path(path), encoding, sheet, spelling)
        table = replace(Table.from_columns(columns), origins=(Path(path).resolve(),))
    elif isinstance(path, ArrowFrame) and not isinstance(path, pd.Series):
        table = Table.from_columns(arrow.read_frame(path, spelling))
    else:
        raise InputError(
            f"Cannot take a table from a {type(path).__name__}. Give a frame or a path."
        )
    if not len(table):
        raise InputError("The data have no records. Check that this is the right file.")
    for name in kept:
        if table.variable(table.find(name)).kind == "number":
            raise InputError(
                f"Column {name!r} is stored as numbers, so as_text cannot apply to it."
            )
    for name, blank, codes in declared:
        table = _declare(table, table.find(name), codes, blank, spelling)
    return table if case is None else _settle_case(table, case)


def _declared(options: Mapping[Blank, BlankCodes | None]) -> list[tuple[str, Blank, set[str]]]:
    declared = []
    for blank, by_column in options.items():
        if not isinstance(by_column, Mapping | None):
            raise InputError(f"{blank.name.lower()} must map a column to the list of its codes.")
        for name, codes in (by_column or {}).items():
            listed = codes if pd.api.types.is_list_like(codes) else [codes]
            declared.append((str(name), blank, set(map(spell, listed))))
    return declared


def _read_file(
    path: Path, encoding: str, sheet: str | None, spelling: Spelling
) -> dict[str, Column]:
    suffix = path.suffix.lower()
    if "\0" in str(path) or not os.path.isfile(path):  # noqa: PTH113 - never raises
        raise InputError(f"Cannot read {path.name}: there is no such file. Check its name.")
    if suffix in _UNREAD:
        raise InputError(f"Cannot read {path.suffix} files. Save {path.name} as CSV or xlsx.")
    if suffix in workbooks.SUFFIXES:
        return workbooks.read_workbook(path, sheet, spelling)
    if suffix in labelled.READERS:
        return labelled.read_labelled(path, None if encoding == ENCODING else encoding, spelling)
    if suffix in (".parquet", ".pq"):
        return arrow.read_parquet(path, spelling)
    return delimited.read_delimited(path, encoding, spelling)


def _declare(table: Table, name: str, wanted: set[str], blank: Blank, spelling: Spelling) -> Table:
    column, variable = table.categories(name), table.variable(name)
    if column.is_numeric:
        wanted = wanted | {spell(float(x)) for x in wanted if re.fullmatch(r"-?\d+\.\d+", x)}
    declared = np.array([bool({x, variable.missing.get(x)} & wanted) for x in column.levels])
    merged = [x for x, taken in zip(column.levels, declared, strict=True) if taken or x == blank]
    if len(merged) == 1 and merged[0]:  # the blank takes over the code and its label
        old = merged[0]
        labels = {blank.value if x == old else x: text for x, text in variable.labels.items()}
        missing = {**variable.missing, blank.value: variable.missing.get(old, old)}
        variable = replace(variable, labels=labels, missing=missing)
    table = replace(table, codebook={**table.codebook, name: variable})
    table = table.with_column(name, column.blanked(declared[column.codes], blank))
    rest = table.categories(name)
    if not rest.is_numeric and declared[: len(column.values)].any():  # only the codes were text?
        texts = TextColumn.of_texts(rest.codes.astype(np.int64), rest.levels)
        again = Table.from_columns(typed({name: texts}, spelling))
        table = table.with_column(name, again.categories(name))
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
