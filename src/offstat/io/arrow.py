"""Arrow frames and Parquet files.

Parquet has one kind of null, so a column with other blanks gets a companion that names them.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from offstat.core.errors import InputError, needs_extra
from offstat.io.categories import Categories
from offstat.io.codebook import REASONS, Variable
from offstat.io.limits import require_size
from offstat.io.numerals import LARGEST
from offstat.io.spelling import Spelling
from offstat.io.table import Column
from offstat.io.texts import number_column
from offstat.io.values import column_of, shortest

CODEBOOK, COMPANION = b"offstat:codebook", "{}:blank"


def read_parquet(path: Path, spelling: Spelling) -> dict[str, Column]:
    """Read a Parquet file, and the codebook in it if we wrote it."""
    arrow, parquet = libraries()
    try:
        with path.open("rb") as file:
            source = parquet.ParquetFile(file)
            require_size(path.name, source.metadata.num_rows, source.metadata.num_columns)
            return read_frame(source.read(), spelling)
    except InputError:
        raise
    except (OSError, ValueError, arrow.ArrowException) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or is not Parquet"
        raise InputError(f"Cannot read {path.name}: {cause}. Check the file.") from None


def read_frame(frame: Any, spelling: Spelling) -> dict[str, Column]:
    """Read a frame that has the Arrow interface, such as one of Polars."""
    arrow = libraries()[0]
    try:
        return _columns(arrow.table(frame), spelling)
    except arrow.ArrowException as error:
        raise InputError(f"Cannot read a column's type: {error}. Cast it, or drop it.") from None


def _columns(table: Any, spelling: Spelling) -> dict[str, Column]:
    require_size("The frame", table.num_rows, table.num_columns)
    cells = dict(zip(table.column_names, table.columns, strict=True))
    if len(cells) < table.num_columns:
        twice = next(name for name in cells if table.column_names.count(name) > 1)
        raise InputError(f"Two columns are named {twice!r}. Rename one.")
    cells.pop("__index_level_0__", None)  # the row numbers that pandas adds
    stored = (table.schema.metadata or {}).get(CODEBOOK, b"{}")
    codebook = msgspec.json.decode(stored, type=dict[str, Variable])
    reasons = {name: cells.pop(COMPANION.format(name), None) for name in codebook}
    columns = {}
    for name, values in cells.items():
        values = _plain(values, table.schema.field(name))
        column = _column(name, values, spelling, as_typed=name in codebook)
        if name in codebook:
            column = column._replace(variable=replace(codebook[name], kind=column.variable.kind))
        if (why := reasons.get(name)) is not None:
            codes, texts = _distinct(why)
            places = np.array([*(REASONS.get(text, 0) for text in texts), 0], np.int8)
            column = column._replace(reasons=places[codes] * pd.isna(column.values))
        columns[name] = column
    return columns


def write_parquet(
    path: Path, columns: Mapping[str, Categories], codebook: Mapping[str, Variable]
) -> None:
    """Write Parquet, with the codebook in its metadata."""
    arrow, parquet = libraries()
    arrays = {}
    for name, column in columns.items():
        is_plain = column.values.dtype.kind in "iufb"
        values = arrow.array(column.values.tolist() if is_plain else column.value_levels)
        places = arrow.array(column.codes, mask=~column.has_value)
        if isinstance(column.values, pd.CategoricalIndex) and column.values.ordered:
            arrays[name] = arrow.DictionaryArray.from_arrays(places, values, ordered=True)
        else:
            arrays[name] = values.take(places) if len(values) else arrow.nulls(len(places))
        if COMPANION.format(name) in columns:
            raise InputError(f"In Parquet, {COMPANION.format(name)!r} is reserved. Rename it.")
        if any(column.blanks):
            texts = [None] * len(column.values) + [blank.value or None for blank in column.blanks]
            arrays[COMPANION.format(name)] = arrow.array(texts, arrow.string()).take(column.codes)
    with path.open("wb") as file:
        metadata = {CODEBOOK: msgspec.json.encode(codebook, enc_hook=str)}
        parquet.write_table(arrow.table(arrays, metadata=metadata), file)


def libraries() -> tuple[Any, Any]:
    """pyarrow and its Parquet module."""
    with needs_extra("parquet", "Parquet files and Arrow frames"):
        import pyarrow
        import pyarrow.parquet
    return pyarrow, pyarrow.parquet


def _plain(cells: Any, field: Any) -> Any:
    """The periods of pandas as text. They are stored as counts, and marked in one of two ways."""
    arrow, marks = libraries()[0], field.metadata or {}
    frequency = getattr(cells.type, "freq", None)
    if marks.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = msgspec.json.decode(marks[b"ARROW:extension:metadata"])["freq"]
    if frequency is None:
        return cells
    counts = cells.cast(arrow.int64()).fill_null(pd.NaT.value).to_numpy()
    periods = pd.PeriodIndex.from_ordinals(counts, freq=frequency)
    return arrow.chunked_array([arrow.array(periods.astype("str"), from_pandas=True)])


def _column(name: str, cells: Any, spelling: Spelling, *, as_typed: bool) -> Column:
    arrow, kind = libraries()[0], cells.type
    types = arrow.types
    if types.is_nested(kind):
        raise InputError(f"Column {name!r} holds lists or records, not single values. Drop it.")
    if types.is_float64(kind) or types.is_integer(kind):
        numbers = cells.to_numpy().astype(np.float64)
        if types.is_float64(kind) or not (np.abs(numbers) >= LARGEST).any():
            return number_column(numbers, np.isnan(numbers).astype(np.int8) - 1)
    codes, values = _distinct(cells)
    if types.is_floating(kind):
        values = list(map(shortest, values))
        codes = np.where(np.isnan([*values, np.nan])[codes], -1, codes)
    elif types.is_decimal(kind):
        values = [int(x) if x == x.to_integral() else float(x) for x in values]
    elif any(isinstance(value, bytes) for value in values[:1]):
        raise InputError(f"Column {name!r} holds bytes, not text. Decode it, or drop it.")
    is_ordered = types.is_dictionary(kind) and kind.ordered
    is_text = all(isinstance(value, str) for value in values[:1])
    if types.is_boolean(kind) or is_ordered or (as_typed and is_text):
        ordered = pd.Categorical.from_codes(codes, pd.Index(values), ordered=True)
        array = ordered if is_ordered else Categories.with_blanks(codes, pd.Index(values)).column()
        return Column(array, np.zeros(len(codes), np.int8), Variable(kind="category"))
    return column_of(name, codes, values, spelling)


def _distinct(cells: Any) -> tuple[Any, list[Any]]:
    arrow = libraries()[0]
    if arrow.types.is_null(cells.type):
        return np.full(len(cells), -1), []
    encoded = cells.combine_chunks().dictionary_encode()
    codes = encoded.indices.cast(arrow.int64()).fill_null(-1).to_numpy()
    return codes, encoded.dictionary.to_pylist()
