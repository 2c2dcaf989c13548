"""Tables to files."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from offstat.core.arrays import Ints
from offstat.core.checks import require_choice, require_names
from offstat.core.errors import InputError, listing
from offstat.io import arrow, delimited, relabelling, workbooks
from offstat.io.categories import Categories
from offstat.io.codebook import Variable
from offstat.io.files import PathLike, TableLike, read_table
from offstat.io.folders import new_file
from offstat.io.relabelling import Changes
from offstat.io.table import Table

FORMATS = ("csv", "xlsx", "sav", "dta", "parquet")


def write_table(data: TableLike, path: PathLike, *, force: bool = False) -> None:
    """Write a table that only its owner can read. Each kind of blank keeps its own code.

    Parameters
    ----------
    data
        A table, a frame, whose index is not written, or a file to convert.
    path
        The file to write: csv, xlsx, sav, dta or parquet. All but CSV hold the labels.
    force
        Replace an existing file, unless the table was read from it.
    """
    table = Table.of(data) if isinstance(data, pd.DataFrame) else data
    table = table if isinstance(table, Table) else read_table(table)
    if format_of(path) is None:
        raise InputError(
            f"Cannot write {Path(path).name}. End the name in one of {listing(FORMATS)}."
        )
    if table.frame.columns.empty:
        raise InputError("The table has no columns, so there is nothing to write.")
    require_formats([format_of(path)], table)
    columns = {name: table.categories(name) for name in table.frame.columns}
    with new_file(Path(path), force=force, inputs=table.origins) as draft:
        write_columns(draft, columns, table.entries(columns))


def format_of(path: PathLike) -> str | None:
    """The format that a file's name asks for, if we can write it."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    return suffix if suffix in FORMATS else None


def require_formats(formats: Iterable[str | None] | str, table: Table) -> list[str]:
    """Check, before any long work, that these formats exist and can hold the table."""
    names = [name.lower().removeprefix(".") for name in require_names("formats", formats, least=0)]
    for name in names:
        require_choice("format", name, FORMATS)
    if "xlsx" in names:
        workbooks.require_fit(len(table), 0)
    if "parquet" in names:
        arrow.libraries()
    return list(dict.fromkeys(names))


def write_columns(
    path: Path,
    columns: Mapping[str, Categories],
    codebook: Mapping[str, Variable],
    order: Ints | None = None,
) -> Changes:
    """Write the format that `path` names, with the rows in `order`."""
    kind = format_of(path)
    if kind == "csv":
        delimited.write_columns(path, columns, order)
        return Changes({}, {})
    if order is not None:
        columns = {name: replace(x, codes=x.codes[order]) for name, x in columns.items()}
    if kind == "xlsx":
        workbooks.require_fit(0, len(columns))
        workbooks.write_workbook(path, columns, codebook)
    elif kind == "parquet":
        arrow.write_parquet(path, columns, codebook)
    else:
        return relabelling.write_labelled(path, columns, codebook)
    return Changes({}, {})
