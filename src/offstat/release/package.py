"""A release on disk: a Data Package (version 2) of `data.csv` and `datapackage.json`."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import pandas as pd

from offstat import __version__
from offstat.core.arrays import Ints
from offstat.core.errors import InputError
from offstat.io import delimited
from offstat.io.categories import Categories
from offstat.io.codebook import COMMON_BLANKS, DECLARED_BLANKS, Variable
from offstat.io.folders import FILES_PROPERTY, holds_release
from offstat.io.limits import require_size
from offstat.io.numerals import LARGEST
from offstat.io.table import Table
from offstat.io.texts import TextColumn
from offstat.io.writing import FORMATS, write_columns
from offstat.release.design import Design
from offstat.release.steps import LEAST_HOLDERS, AnyStep
from offstat.release.steps.recoding import in_order

FORMAT = 1
DATA, DESCRIPTOR, REPORT = "data.csv", "datapackage.json", "report.html"
LARGEST_DESCRIPTOR = 500_000_000


class Contents(NamedTuple):
    """All that a package holds."""

    table: Table
    mechanism: tuple[AnyStep, ...]
    design: Design


class _Code(msgspec.Struct):
    value: str
    label: str


class _Field(
    msgspec.Struct,
    omit_defaults=True,
    rename={
        "labels": "offstat:labels",
        "order": "offstat:order",
        "missing": "offstat:missing",
        "missing_values": "missingValues",
    },
):
    name: str
    type: Literal["string", "integer", "number", "boolean"]
    title: str = ""
    order: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    missing: dict[str, str] = {}
    missing_values: list[_Code] = []


class _Schema(msgspec.Struct, rename="camel"):
    fields: list[_Field]
    missing_values: list[_Code]


class _Resource(msgspec.Struct, kw_only=True):
    name: str = "data"
    type: str = "table"
    path: Literal["data.csv"] = "data.csv"
    format: str = "csv"
    mediatype: str = "text/csv"
    encoding: Literal["utf-8"] = "utf-8"
    hash: str
    schema: _Schema


class _Export(msgspec.Struct, omit_defaults=True):
    """The data again in another format, with the names and codes that it had to change."""

    path: Literal["data.xlsx", "data.sav", "data.dta", "data.parquet"]
    hash: str
    names: dict[str, str] = {}
    codes: dict[str, dict[str, str]] = {}


class _Version(msgspec.Struct, kw_only=True):
    format: int = msgspec.field(name="offstat:format")


class _Descriptor(_Version, kw_only=True):
    profile: str = msgspec.field(
        name="$schema", default="https://datapackage.org/profiles/2.0/datapackage.json"
    )
    name: str = "release"
    version: str = msgspec.field(name="offstat:version", default=__version__)
    files: tuple[str, ...] = msgspec.field(name=FILES_PROPERTY, default=())
    resources: tuple[_Resource]
    exports: tuple[_Export, ...] = msgspec.field(name="offstat:exports", default=())
    design: Design = msgspec.field(name="offstat:design")
    mechanism: tuple[AnyStep, ...] = msgspec.field(name="offstat:mechanism")


def write_package(folder: Path, contents: Contents, order: Ints, formats: Sequence[str]) -> None:
    """Write the data as CSV and in `formats`, with the rows in `order`, and the descriptor."""
    table = contents.table
    columns = {name: table.categories(name) for name in table.frame.columns}
    codebook, exports = published_codebook(table), []
    write_columns(folder / DATA, columns, codebook, order)
    for path in (folder / f"data.{kind}" for kind in formats if kind != "csv"):
        changes = write_columns(path, columns, codebook, order)
        export = {"path": path.name, "hash": _checksum(path), **changes._asdict()}
        exports.append(msgspec.convert(export, _Export))
    schema = _Schema(
        [_field(name, column, codebook[name]) for name, column in columns.items()],
        [_Code(blank.value, blank.label) for blank in COMMON_BLANKS],
    )
    descriptor = _Descriptor(
        format=FORMAT,
        resources=(_Resource(hash=_checksum(folder / DATA), schema=schema),),
        exports=tuple(exports),
        design=contents.design,
        mechanism=contents.mechanism,
    )
    _write_descriptor(folder, descriptor)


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
            missing={str(x): code for x, code in variable.missing.items() if x in held},
            case_matters=True,
        )
    return codebook


def list_files(folder: Path) -> None:
    """Record in the descriptor every file that the folder now holds."""
    descriptor = _read_descriptor(folder)
    descriptor.files = tuple(sorted(path.name for path in folder.iterdir()))
    _write_descriptor(folder, descriptor)


def _write_descriptor(folder: Path, descriptor: _Descriptor) -> None:
    (folder / DESCRIPTOR).write_bytes(
        msgspec.json.format(msgspec.json.encode(descriptor, enc_hook=str)) + b"\n"
    )


def package_of(path: Path) -> Path | None:
    """The release's folder, if `path` is that folder, its descriptor or its data file."""
    if os.path.isdir(path):  # noqa: PTH112 - never raises
        return path
    is_listed = path.name in (DESCRIPTOR, *(f"data.{kind}" for kind in FORMATS))
    return path.parent if is_listed and holds_release(path.parent) else None


def read_package(folder: Path) -> Contents:
    """Read a package, which may come from a stranger or have been edited."""
    descriptor = _read_descriptor(folder)
    (resource,) = descriptor.resources
    present = [export for export in descriptor.exports if (folder / export.path).exists()]
    for name, checksum in [(DATA, resource.hash), *((x.path, x.hash) for x in present)]:
        if not _is_plain_file(folder / name) or _checksum(folder / name) != checksum:
            raise InputError(
                f"{name} is not the file that {DESCRIPTOR} describes. Get a fresh copy."
            )
    fields = {field.name: field for field in resource.schema.fields}
    require_size(DATA, 0, len(fields))
    header, texts = delimited.read_plain(folder / DATA)
    named = {name for part in (*descriptor.mechanism, descriptor.design) for name in part.names}
    try:
        if header != [name.strip() for name in fields] or not named <= fields.keys():
            raise ValueError
        columns = {n: _restore(x, text) for (n, x), text in zip(fields.items(), texts, strict=True)}
    except ValueError:
        raise InputError(f"{DESCRIPTOR} does not fit {DATA}. Get a fresh copy.") from None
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
    return Contents(table, descriptor.mechanism, descriptor.design)


def _is_plain_file(path: Path) -> bool:
    """A link could lead outside the folder, and a pipe or a device need never end."""
    return path.is_file() and not path.is_symlink()


def _read_descriptor(folder: Path) -> _Descriptor:
    try:
        if not _is_plain_file(path := folder / DESCRIPTOR):
            raise FileNotFoundError
        if path.stat().st_size > LARGEST_DESCRIPTOR:
            raise msgspec.DecodeError(f"it has over {LARGEST_DESCRIPTOR:,} bytes")
        text = path.read_bytes()
        version = msgspec.json.decode(text, type=_Version).format
        if version == FORMAT:
            return msgspec.json.decode(text, type=_Descriptor)
    except OSError:
        raise InputError(
            f"{folder.name} is not a release: it has no {DESCRIPTOR}. "
            "Give the folder that holds it, which publish names public."
        ) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{DESCRIPTOR} is not a release's descriptor: {error}.") from None
    raise InputError(
        f"This release has format {version}, and offstat {__version__} reads format {FORMAT}. "
        "Upgrade offstat."
    )


def _field(name: str, column: Categories, variable: Variable) -> _Field:
    field = _Field(
        name, "string", variable.label, (), dict(variable.labels), dict(variable.missing)
    )
    if declared := [blank for blank in column.blanks if blank in DECLARED_BLANKS]:
        blanks = (*COMMON_BLANKS, *declared)
        field.missing_values = [_Code(blank.value, variable.label_of(blank)) for blank in blanks]
    if isinstance(column.values, pd.CategoricalIndex) and column.values.ordered:
        field.order = tuple(column.value_levels)
    kind = column.values.dtype.kind
    if kind in "iu" and (np.abs(column.values.to_numpy(np.float64)) < LARGEST).all():
        field.type = "integer"
    elif kind in "fb":
        field.type = "number" if kind == "f" else "boolean"
    return field


def _restore(field: _Field, text: TextColumn) -> Categories:
    """A column with the type and the order of levels that it had in memory."""
    read = text.as_numbers(".") if field.type in ("integer", "number") else text.as_text()
    column = Categories.of(pd.Series(read.values), read.reasons)
    if field.type == "boolean":
        if not set(column.value_levels) <= {"True", "False"}:
            raise ValueError
        return replace(column, values=pd.Index([level == "True" for level in column.value_levels]))
    if not field.order:
        return column
    labels = sorted(column.value_levels, key=field.order.index)
    return column.mapped(pd.Index(labels).get_indexer(column.values), in_order(labels))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
