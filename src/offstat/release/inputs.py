"""The one way that a `data` argument becomes something a method can use."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from offstat.core.errors import InputError, unknown
from offstat.io.files import TableLike, read_table
from offstat.release.loading import load_release
from offstat.release.package import package_of
from offstat.release.release import Release
from offstat.release.steps import NoisyCounts, Step

DataLike: TypeAlias = TableLike | Release


def as_input(
    data: DataLike, *, columns: Iterable[str | None], allows: Iterable[type[Step]]
) -> Release:
    """Resolve `data`; plain data become a release with no steps.

    The result has each of `columns` under exactly that name. A step that changed one of them is
    refused unless the caller `allows` for it.
    """
    release = data if isinstance(data, Release) else _open(data)
    names = [name for name in columns if name is not None]
    present = set(release.data.columns.tolist())
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"A column is named by text, not by {name!r}.")
        if name not in present and release.table.find(name) in release.named:
            raise unknown("column", name, release.data.columns)  # a mechanism's names are fixed
    kinds = tuple(allows)
    for step in release.mechanism:
        changed = [name for name in names if name in step.changes]
        if isinstance(step, NoisyCounts):  # its rows cannot even be counted as records
            changed = changed or [step.column]
        if changed and not isinstance(step, kinds):
            raise InputError(
                f"Column {changed[0]!r} went through {step.kind}, which this method cannot allow "
                f"for. {step.remedy}"
            )
    table = release.table.spelt_as(names)
    table.require_clear(names)
    return replace(release, table=table)


def _open(data: TableLike) -> Release:
    if isinstance(data, str | os.PathLike) and (folder := package_of(Path(data))):
        return load_release(folder)
    return Release(read_table(data))
