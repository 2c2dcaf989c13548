"""A release on disk: a Data Package (version 2) of `data.csv` and `datapackage.json`."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Ints
from offstat.core.errors import InputError
from offstat.io import delimited
from offstat.io.categories import Categories
from offstat.io.codebook import COMMON_BLANKS, DECLARED_BLANKS, Blank, Variable
from offstat.io.folders import holds_release
from offstat.io.limits import require_size
from offstat.io.numerals import LARGEST
from offstat.io.shapes import Shapes
from offstat.io.table import Table
from offstat.io.texts import TextColumn
from offstat.io.writing import FORMATS, write_columns
from offstat.release import areas
from offstat.release.descriptor import (
    DESCRIPTOR,
    FORMAT,
    Code,
    Descriptor,
    Export,
    Field,
    Resource,
    Schema,
    fingerprint,
    is_plain_file,
    read_descriptor,
    write_descriptor,
)
from offstat.release.design import Design
from offstat.release.draws import (
    DRAWS,
    Draws,
    filled,
    header,
    of_copy,
    read_draws,
    synthesis_of,
    write_draws,
)
from offstat.release.steps import LEAST_HOLDERS, AnyStep
from offstat.release.steps.recoding import in_order

DATA, REPORT = "data.csv", "report.html"


class Contents(NamedTuple):
    """All that a package holds."""

    table: Table
    mechanism: tuple[AnyStep, ...]
    design: Design
    draws: Draws = {}
    shapes: Shapes | Path | None = None


def write_package(folder: Path, contents: Contents, order: Ints, formats: Sequence[str]) -> None:
    """Write the data as CSV and in `formats`, with the rows in `order`, and the descriptor."""
    table = contents.table
    columns = {name: table.categories(name) for name in table.frame.columns}
    columns |= of_copy(contents.draws, 0)
    codebook, exports = published_codebook(filled(table, contents.draws, 0)), []
    write_columns(folder / DATA, columns, codebook, order)
    for path in (folder / f"data.{kind}" for kind in formats if kind != "csv"):
        changes = write_columns(path, columns, codebook, order)
        export = {"path": path.name, "hash": checksum(path), **changes._asdict()}
        exports.append(msgspec.convert(export, Export))
    if (merging := areas.merging_of(contents.mechanism)) is not None:
        for path in areas.write_map(folder, merging, contents):
            exports.append(msgspec.convert({"path": path.name, "hash": checksum(path)}, Export))
    schema = Schema(
        [_field(name, column, codebook[name]) for name, column in columns.items()],
        [Code(blank.value, blank.label) for blank in COMMON_BLANKS],
    )
    resources = [Resource(hash=checksum(folder / DATA), schema=schema)]
    if step := synthesis_of(contents.mechanism):
        write_draws(folder / DRAWS, table, contents.draws, order)
        lines = Schema(
            [Field(n, "integer" if n == "row" else "string") for n in header(step.copies)],
            schema.missing_values,
        )
        resources.append(
            Resource(name="synthetic", path=DRAWS, hash=checksum(folder / DRAWS), schema=lines)
        )
    descriptor = Descriptor(
        format=FORMAT,
        resources=tuple(resources),
        exports=tuple(exports),
        design=contents.design,
        mechanism=contents.mechanism,
    )
    descriptor.checksum = fingerprint(msgspec.json.encode(descriptor, enc_hook=str))
    write_descriptor(folder, descriptor)


def published_codebook(table: Table) -> dict[str, Variable]:
    """The codebook without what would tell of a rare level, or of one that is not in the data."""
    codebook = {}
    for name, variable in table.entries(table.frame.columns).items():
        held: dict[str, int] = {}
        if variable.labels or variable.missing:
            column = table.categories(name)
            held = dict(zip(column.levels, column.counts.tolist(), strict=True))
        codebook[name] = Variable(
            kind=variable.kind,
            label=variable.label,
            labels={
                x: text for x, text in variable.labels.items() if held.get(x, 0) >= LEAST_HOLDERS
            },
            missing={
                str(x): code
                for x, code in variable.missing.items()
                if held.get(x, 0) >= LEAST_HOLDERS
            },
            case_matters=True,
        )
    return codebook


def list_files(folder: Path) -> None:
    """Record in the descriptor every file that the folder now holds."""
    descriptor, _ = read_descriptor(folder)
    descriptor.files = tuple(sorted(path.name for path in folder.iterdir()))
    write_descriptor(folder, descriptor)


def package_of(path: Path) -> Path | None:
    """The release's folder, if `path` is that folder, its descriptor or its data file."""
    if os.path.isdir(path):  # noqa: PTH112 - never raises
        return path
    is_listed = path.name in (DESCRIPTOR, *(f"data.{kind}" for kind in FORMATS))
    return path.parent if is_listed and holds_release(path.parent) else None


def read_package(folder: Path, *, compact: bool = False) -> Contents:
    """Read a package, which may come from a stranger or have been edited.

    If `compact`, text is held as categoricals.
    """
    descriptor, found = read_descriptor(folder)
    resource, *others = descriptor.resources
    present = [export for export in descriptor.exports if (folder / export.path).exists()]
    files = [(x.path, x.hash) for x in others] + [(x.path, x.hash) for x in present]
    for name, listed in [(DATA, resource.hash), *files]:
        if not is_plain_file(folder / name) or checksum(folder / name) != listed:
            raise InputError(
                f"{name} is not the file that {DESCRIPTOR} describes. Get a fresh copy."
            )
    fields = {field.name: field for field in resource.schema.fields}
    require_size(DATA, 0, len(fields))
    names, texts = delimited.read_plain(folder / DATA)
    named = {name for part in (*descriptor.mechanism, descriptor.design) for name in part.names}
    try:
        if names != [name.strip() for name in fields] or not named <= fields.keys():
            raise ValueError
        columns = {n: _restore(x, text) for (n, x), text in zip(fields.items(), texts, strict=True)}
        draws = {}
        if step := synthesis_of(descriptor.mechanism):
            if DRAWS not in [other.path for other in others]:
                raise ValueError
            read = read_draws(folder / DRAWS, step, dict(zip(fields, texts, strict=True)))
            for name, (is_redrawn, text) in read.items():
                drawn = _restore(fields[name], text)
                draws[name] = replace(drawn, codes=drawn.codes.reshape(step.copies, -1))
                columns[name] = columns[name].blanked(is_redrawn, Blank.SUPPRESSED)
    except ValueError:
        raise InputError(f"{DESCRIPTOR} does not fit {DATA}. Get a fresh copy.") from None
    if descriptor.checksum not in (None, found):
        raise InputError(
            f"The mechanism or the schema in {DESCRIPTOR} was edited. Get a fresh copy."
        )
    for name, column in columns.items() if compact else ():
        if column.values.dtype == "str":
            columns[name] = replace(column, values=pd.CategoricalIndex(column.values))
    table = Table.from_categories(columns)
    codebook = {
        name: replace(
            table.codebook[name],
            label=x.title,
            labels=x.labels,
            missing=x.missing,
            case_matters=True,
        )
        for name, x in fields.items()
    }
    table = replace(table, codebook=codebook, origins=((folder / DATA).resolve(),))
    shapes = next((folder.resolve() / x.path for x in present if x.path == areas.LAYER), None)
    return Contents(table, descriptor.mechanism, descriptor.design, draws, shapes)


def _field(name: str, column: Categories, variable: Variable) -> Field:
    field = Field(name, "string", variable.label, (), dict(variable.labels), dict(variable.missing))
    if declared := [blank for blank in column.blanks if blank in DECLARED_BLANKS]:
        blanks = (*COMMON_BLANKS, *declared)
        field.missing_values = [Code(blank.value, variable.label_of(blank)) for blank in blanks]
    if isinstance(column.values, pd.CategoricalIndex) and column.values.ordered:
        field.order = tuple(column.value_levels)
    kind = column.values.dtype.kind
    if kind in "iu" and (np.abs(column.values.to_numpy(np.float64)) < LARGEST).all():
        field.type = "integer"
    elif kind in "fb":
        field.type = "number" if kind == "f" else "boolean"
    return field


def _restore(field: Field, text: TextColumn) -> Categories:
    """A column with the type and the order of levels that it had in memory."""
    read = (
        text.as_numbers(".") if field.type in ("integer", "number") else text.as_text(compact=True)
    )
    column = Categories.of(pd.Series(read.values), read.reasons)
    if isinstance(column.values, pd.CategoricalIndex):
        column = replace(column, values=column.values.astype("str"))
    if field.type == "boolean":
        if not set(column.value_levels) <= {"True", "False"}:
            raise ValueError
        return replace(column, values=pd.Index([level == "True" for level in column.value_levels]))
    if not field.order:
        return column
    labels = sorted(column.value_levels, key=field.order.index)
    return column.mapped(pd.Index(labels).get_indexer(column.values), in_order(labels))


def checksum(path: Path) -> str:
    """A file's SHA-256."""
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
