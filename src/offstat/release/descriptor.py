"""`datapackage.json`: what it holds, and reading one that a stranger may have written."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from offstat import __version__
from offstat.core.errors import InputError
from offstat.io.folders import FILES_PROPERTY
from offstat.release.design import Design
from offstat.release.steps import AnyStep

FORMAT = 1
DESCRIPTOR = "datapackage.json"
LARGEST_DESCRIPTOR, LARGEST_FIGURE = 500_000_000, 1e150


class Code(msgspec.Struct):
    """A blank as the data file spells it, and its meaning."""

    value: str
    label: str


class Field(
    msgspec.Struct,
    omit_defaults=True,
    rename={
        "labels": "offstat:labels",
        "order": "offstat:order",
        "missing": "offstat:missing",
        "missing_values": "missingValues",
    },
):
    """One column."""

    name: str
    type: Literal["string", "integer", "number", "boolean"]
    title: str = ""
    order: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    missing: dict[str, str] = {}
    missing_values: list[Code] = []


class Schema(msgspec.Struct, rename="camel"):
    """The columns, and the blanks that any of them may have."""

    fields: list[Field]
    missing_values: list[Code]


class Resource(msgspec.Struct, kw_only=True):
    """A file in the same folder: the data, and after them any synthetic values."""

    name: str = "data"
    type: str = "table"
    path: Literal["data.csv", "synthetic.csv"] = "data.csv"
    format: str = "csv"
    mediatype: str = "text/csv"
    encoding: Literal["utf-8"] = "utf-8"
    hash: str
    schema: Schema


class Export(msgspec.Struct, omit_defaults=True):
    """A map, or the data in another format, with the names and codes that it had to change."""

    path: Literal["data.xlsx", "data.sav", "data.dta", "data.parquet", "areas.csv", "areas.gpkg"]
    hash: str
    names: dict[str, str] = {}
    codes: dict[str, dict[str, str]] = {}


class _Version(msgspec.Struct, kw_only=True):
    format: int = msgspec.field(name="offstat:format")


class Descriptor(_Version, kw_only=True):
    """The whole file."""

    profile: str = msgspec.field(
        name="$schema", default="https://datapackage.org/profiles/2.0/datapackage.json"
    )
    name: str = "release"
    version: str = msgspec.field(name="offstat:version", default=__version__)
    files: tuple[str, ...] = msgspec.field(name=FILES_PROPERTY, default=())
    checksum: str | None = msgspec.field(name="offstat:checksum", default=None)
    resources: Annotated[tuple[Resource, ...], msgspec.Meta(min_length=1)]
    exports: tuple[Export, ...] = msgspec.field(name="offstat:exports", default=())
    design: Design = msgspec.field(name="offstat:design")
    mechanism: tuple[AnyStep, ...] = msgspec.field(name="offstat:mechanism")


def write_descriptor(folder: Path, descriptor: Descriptor) -> None:
    """Write it, indented."""
    (folder / DESCRIPTOR).write_bytes(
        msgspec.json.format(msgspec.json.encode(descriptor, enc_hook=str)) + b"\n"
    )


def is_plain_file(path: Path) -> bool:
    """A link could lead outside the folder, and a pipe or a device need never end."""
    return path.is_file() and not path.is_symlink()


def fingerprint(text: bytes) -> str:
    """A checksum of what estimates rest on, however the JSON is laid out or added to."""

    def figure(digits: str) -> float:
        if not abs(value := float(digits)) < LARGEST_FIGURE:
            raise InputError(f"A figure in the mechanism is past the limit of {LARGEST_FIGURE:g}.")
        return value

    content = json.loads(text, parse_int=figure, parse_float=figure)
    resource, *others = content["resources"]
    parts = [
        resource["hash"],
        resource["schema"],
        content["offstat:design"],
        content["offstat:mechanism"],
        *(other["hash"] for other in others),
    ]
    return "sha256:" + hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def read_descriptor(folder: Path) -> tuple[Descriptor, str]:
    """The descriptor, and the `fingerprint` that it has now."""
    try:
        if not is_plain_file(path := folder / DESCRIPTOR):
            raise FileNotFoundError
        if path.stat().st_size > LARGEST_DESCRIPTOR:
            raise msgspec.DecodeError(f"it has over {LARGEST_DESCRIPTOR:,} bytes")
        text = path.read_bytes()
        version = msgspec.json.decode(text, type=_Version).format
        if version == FORMAT:
            return msgspec.json.decode(text, type=Descriptor), fingerprint(text)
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
