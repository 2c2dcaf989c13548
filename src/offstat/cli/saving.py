"""What `--out` writes, for each kind of answer and of path."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from offstat.core.errors import InputError
from offstat.io.layers import holds_shapes, write_shapes
from offstat.io.table import Table
from offstat.io.writing import format_of, write_table
from offstat.release.release import Release
from offstat.results.records import Records
from offstat.results.result import Result, with_index

if TYPE_CHECKING:
    from offstat.analyse.completion import Copies


def is_file(out: Path) -> bool:
    """Whether the path names one table or one map, and not a folder."""
    return bool(format_of(out)) or _is_layer(out)


def save(
    answer: "Release | Result | Copies | pd.DataFrame",
    out: Path,
    inputs: tuple[Path, ...],
    writing: dict[str, Any],
) -> None:
    """Write the answer, never over one of the `inputs`. `writing` is for `Release.save`."""
    force = writing.get("force", False)
    if isinstance(answer, Release):
        answer.save(out, **writing)
    elif isinstance(answer, list):
        answer.save(out, force=force)
    elif _is_layer(out):
        layers = list(answer.layers().values()) if isinstance(answer, Result) else []
        if not layers:
            raise InputError(f"This result has no map to write to {out.name}. Give --out a folder.")
        table = replace(layers[0].table, origins=inputs)
        write_shapes(replace(layers[0], table=table), out, force=force)
    elif format_of(out):
        frame = with_index(answer.overview()) if isinstance(answer, Result) else answer
        write_table(replace(Table.of(frame), origins=inputs), out, force=force)
    elif isinstance(answer, Result):
        answer.save(out, force=force)
    else:
        Records(origins=inputs, records=answer).save(out, force=force)


def _is_layer(out: Path) -> bool:
    return holds_shapes(out) and out.suffix.lower() != ".json"
