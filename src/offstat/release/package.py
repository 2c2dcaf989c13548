"""A release on disk: a Data Package (version 2) of `data.csv` and `datapackage.json`."""

import hashlib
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
from offstat.io.codebook import Blank, Variable
from offstat.io.files import typed
from offstat.io.folders import FILES_PROPERTY, holds_release
from offstat.io.table import Table
from offstat.release.design import Design
from offstat.release.steps import LEAST_HOLDERS, AnyStep
from offstat.release.steps.recoding import in_order

FORMAT = 1
DATA, DESCRIPTOR, REPORT = "data.csv", "datapackage.json", "report.html"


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
    rename={"labels": "offstat:labels", "order": "offstat:order"},
):
    name: str
    type: Literal["string", "integer", "number", "boolean"]
    title: str = ""
    order: tuple[str, ...] = ()
    labels: dict[str, str] = {}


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
    design: Design = msgspec.field(name="offstat:design")
    mechanism: tuple[AnyStep, ...] = msgspec.field(name="offstat:mechanism")


def write_package(folder: Path, contents: Contents, order: Ints) -> None:
    """Write the data, with the rows in `order`, and the descriptor."""
    table = contents.table
    columns = {name: table.categories(name) for name in table.frame.columns}
    delimited.write_columns(folder / DATA, columns, order)
    schema = _Schema(
        [_field(name, column, table.variable(name)) for name, column in columns.items()],
        [_Code(blank.value, blank.label) for blank in Blank],
    )
    descriptor = _Descriptor(
        format=FORMAT,
        resources=(_Resource(hash=_checksum(folder / DATA), schema=schema),),
        design=contents.design,
        mechanism=contents.mechanism,
    )
    _write_descriptor(folder, descriptor)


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
    if path.is_dir():
        return path
    return path.parent if path.name in (DATA, DESCRIPTOR) and holds_release(path.parent) else None


def read_package(folder: Path) -> Contents:
    """Read a package, which may come from a stranger or have been edited."""
    descriptor = _read_descriptor(folder)
    (resource,) = descriptor.resources
    path = folder / DATA
    if path.is_symlink() or not path.is_file() or _checksum(path) != resource.hash:
        raise InputError(f"{DATA} is not the file that {DESCRIPTOR} describes. Get a fresh copy.")
    texts = delimited.read_columns(path, delimited.Layout(), "utf-8", skip_empty_rows=False)
    fields = resource.schema.fields
    named = {name for part in (*descriptor.mechanism, descriptor.design) for name in part.names}
    try:
        if len(fields) != len(texts) or not named <= {field.name for field in fields}:
            raise ValueError
        columns = {
            field.name: _restore(field, text)
            for field, text in zip(fields, texts.values(), strict=True)
        }
    except ValueError:
        raise InputError(f"{DESCRIPTOR} does not fit {DATA}. Get a fresh copy.") from None
    table = Table.from_categories(columns)
    codebook = {
        f.name: replace(table.codebook[f.name], label=f.title, labels=f.labels, case_matters=True)
        for f in fields
    }
    table = replace(table, codebook=codebook, origins=(path.resolve(),))
    return Contents(table, descriptor.mechanism, descriptor.design)


def _read_descriptor(folder: Path) -> _Descriptor:
    try:
        text = (folder / DESCRIPTOR).read_bytes()
        version = msgspec.json.decode(text, type=_Version).format
        if version == FORMAT:
            return msgspec.json.decode(text, type=_Descriptor)
    except OSError:
        raise InputError(
            f"{folder.name} is not a release: it has no {DESCRIPTOR}. "
            "Give the folder that holds it, which publish names public."
        ) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{DESCRIPTOR} is not a release's descriptor: {error}.") from None
    raise InputError(
        f"This release has format {version}, and offstat {__version__} reads format {FORMAT}. "
        "Upgrade offstat."
    )


def _field(name: str, column: Categories, variable: Variable) -> _Field:
    labels = {
        level: variable.labels[level]
        for level, count in zip(column.levels, column.counts, strict=True)
        if count >= LEAST_HOLDERS and level in variable.labels
    }
    field = _Field(name, "string", variable.label, labels=labels)
    if isinstance(column.values, pd.CategoricalIndex) and column.values.ordered:
        field.order = tuple(column.value_levels)
    kind = column.values.dtype.kind
    if kind in "iu" and (np.abs(column.values.to_numpy(np.float64)) < 1e15).all():
        field.type = "integer"
    elif kind in "fb":
        field.type = "number" if kind == "f" else "boolean"
    return field


def _restore(field: _Field, text: delimited.TextColumn) -> Categories:
    """A column with the type and the order of levels that it had in memory."""
    column = typed(text, "." if field.type in ("integer", "number") else None)
    if field.type == "boolean":
        return replace(column, values=pd.Index([level == "True" for level in column.value_levels]))
    if not field.order:
        return column
    labels = sorted(column.value_levels, key=field.order.index)
    return column.mapped(pd.Index(labels).get_indexer(column.values), in_order(labels))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
