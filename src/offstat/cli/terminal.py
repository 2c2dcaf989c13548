"""What a command shows: its answer on standard output; progress and warnings on standard error."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import rich.box
import rich.console
import rich.status
import rich.table
from rich.text import Text

from offstat.core.errors import OffstatWarning
from offstat.core.progress import LOGGER
from offstat.io.folders import CONFIDENTIAL, DRAFT, PUBLIC
from offstat.release import areas, guide
from offstat.release.release import Release
from offstat.release.steps import NoisyCounts
from offstat.results.display import number, printable, shown
from offstat.results.labels import labelled
from offstat.results.records import Records
from offstat.results.result import Result, json_rows

MOST_ROWS = 200


class _Progress(logging.Handler):
    def __init__(self, status: rich.status.Status) -> None:
        super().__init__()
        self.status = status

    def emit(self, record: logging.LogRecord) -> None:
        self.status.update(Text(printable(record.getMessage())))


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the present activity beside a spinner, if there is a terminal; then any warnings."""
    status = rich.status.Status("Starting", console=rich.console.Console(stderr=True))
    handler = _Progress(status)
    LOGGER.addHandler(handler)
    LOGGER.setLevel(logging.INFO)
    try:
        with (
            status,
            warnings.catch_warnings(
                record=True, action="always", category=OffstatWarning
            ) as caught,
        ):
            yield
    finally:
        LOGGER.removeHandler(handler)
    for warning in caught or ():
        print(f"offstat: warning: {warning.message}", file=sys.stderr)


def show(
    answer: Result | Release | list[pd.DataFrame] | pd.DataFrame | Path,
    out: Path | None,
    *,
    as_json: bool,
) -> None:
    """Print a function's answer, and where it was written."""
    content: dict[str, Any]
    if isinstance(answer, Path):
        lines, table = [f"Wrote {answer}. Check it, set its limits, and run offstat publish."], None
        content, out = {"path": str(answer)}, None
    elif isinstance(answer, list):
        lines, table = [f"Drew {len(answer)} completed copies of {len(answer[0]):,} records."], None
        content = {"finding": lines[0]}
    elif isinstance(answer, Release):
        lines = [guide.headline(answer.contents), *(step.describe() for step in answer.mechanism)]
        if answer.measures:
            lines.append("; ".join(f"{name}: {number(x)}" for name, x in answer.measures.items()))
        table = guide.column_summary(answer.contents)
        if (merging := areas.merging_of(answer.mechanism)) is not None:
            table = areas.totals_table(merging, answer.contents)
        elif answer.mechanism and isinstance(counts := answer.mechanism[-1], NoisyCounts):
            table = answer.data.set_index(list(counts.by))
        mechanism = msgspec.to_builtins(answer.mechanism)
        content = {
            "finding": lines[0],
            "summary": json_rows(table),
            "mechanism": mechanism,
            **answer.measures,
        }
    else:
        result = Records(records=answer) if isinstance(answer, pd.DataFrame) else answer
        lines, table, content = [result.finding()], result.overview(), result.as_json()
        table = labelled(table, result.codebook)
    if as_json:
        print(json.dumps(content, indent=1))
        return
    console = rich.console.Console(width=None if sys.stdout.isatty() else 200)
    if table is not None:
        console.print(_grid(table))
    for line in [*lines, *_written(out)]:
        console.print(Text(printable(line)), soft_wrap=not sys.stdout.isatty())


def _grid(frame: pd.DataFrame) -> rich.table.Table:
    header, rows, is_numeric, left_out = shown(frame, MOST_ROWS)
    caption = f"{left_out:,} more rows: use --json or --out." if left_out else None
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, caption=caption, pad_edge=False)
    for name, numeric in zip(header, is_numeric, strict=True):
        grid.add_column(
            Text(printable(name)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return grid


def _written(out: Path | None) -> list[str]:
    if out is None:
        return []
    if (out / PUBLIC).is_dir():
        return [f"Publish {out / PUBLIC}. Read {out / CONFIDENTIAL / 'report.html'} first."]
    if (out / CONFIDENTIAL / DRAFT).is_dir():
        return [f"Review {out / CONFIDENTIAL}. Then run offstat approve {out}."]
    return [f"Saved in {out}."]
