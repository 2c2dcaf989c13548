"""The synthetic values of a release, and `synthetic.csv`, which lists them.

A release's table has a blank wherever a value is redrawn, so that every test of its safety sees
only what is real. The draws are kept beside it, and put in when a copy is written or analysed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Ints
from offstat.io import delimited
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.io.table import Table
from offstat.io.texts import TextColumn
from offstat.release.steps import Step, Synthesis

DRAWS: Final = "synthetic.csv"

Draws: TypeAlias = Mapping[str, Categories]
"""By redrawn column, every record's value in each copy: the codes are (copy, record)."""


def synthesis_of(mechanism: Sequence[Step]) -> Synthesis | None:
    """The step that redrew values, if one did."""
    return next((s for s in mechanism if isinstance(s, Synthesis) and s.changes), None)


def of_copy(draws: Draws, copy: int) -> dict[str, Categories]:
    """The redrawn columns of one copy, counted from 0."""
    return {name: replace(column, codes=column.codes[copy]) for name, column in draws.items()}


def filled(table: Table, draws: Draws, copy: int) -> Table:
    """The table as one copy has it."""
    for name, column in of_copy(draws, copy).items():
        table = table.with_column(name, column)
    return table


def header(copies: int) -> list[str]:
    """The columns of the file."""
    return ["row", "column", *(f"copy_{number}" for number in range(1, copies + 1))]


def write_draws(path: Path, table: Table, draws: Draws, order: Ints) -> None:
    """One line a redrawn value, for a data file whose rows are in `order`."""
    parts = []
    for name, column in draws.items():
        rows = np.flatnonzero(table.categories(name).is_blank(Blank.SUPPRESSED)[order])
        texts = np.array(column.levels, object)[column.codes[:, order[rows]]]
        parts.append(
            pd.DataFrame(dict(zip(header(len(texts)), (rows + 1, name, *texts), strict=True)))
        )
    lines = pd.concat(parts)
    delimited.write_columns(path, {str(name): Categories.of(x) for name, x in lines.items()})


def read_draws(
    path: Path, step: Synthesis, data: Mapping[str, TextColumn]
) -> dict[str, tuple[Flags, TextColumn]]:
    """By redrawn column: its redrawn rows, and its text in one copy after another.

    Raises ValueError if the file does not fit the `data`.
    """
    names, (places, columns, *copies) = delimited.read_plain(path)
    if names != header(step.copies):
        raise ValueError
    rows, found = np.array(places.texts, np.int64)[places.codes] - 1, {}
    for name in step.changes:
        own = (np.array(columns.texts, object) == name)[columns.codes]
        texts, codes = list(data[name].texts), np.tile(data[name].codes, (step.copies, 1))
        codes = codes.astype(np.int64)
        is_redrawn = np.isin(np.arange(codes.shape[1]), rows[own])
        if not own.sum() == is_redrawn.sum() == step.blanks[name]:
            raise ValueError
        for copy, part in enumerate(column.rows(own) for column in copies):
            codes[copy, rows[own]] = part.codes.astype(np.int64) + len(texts)
            texts += part.texts
        found[name] = is_redrawn, TextColumn.of_texts(codes.ravel(), texts)
    return found
