"""`complete`: copies of a release with its protected values drawn afresh, for other programs."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.analyse import scripts
from offstat.analyse.columns import Column
from offstat.analyse.constraints import obeying
from offstat.analyse.copies import Completer, Copy, Needs
from offstat.analyse.estimates import NUMBER_STEPS
from offstat.core.arrays import Floats, Ints
from offstat.core.cells import speakers
from offstat.core.checks import require_whole
from offstat.core.draws import generator
from offstat.core.errors import InputError, advise
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.io import delimited
from offstat.io.categories import Categories
from offstat.io.codebook import BLANKS
from offstat.io.files import PathLike
from offstat.io.folders import FILES_PROPERTY, new_folder
from offstat.io.table import Table
from offstat.release.inputs import DataLike, as_input
from offstat.release.known import changed_by, history_of, structure_of
from offstat.release.loading import read_release
from offstat.release.release import Release
from offstat.release.steps import (
    Bands,
    Groups,
    MaskStep,
    Microaggregation,
    Pram,
    StandIn,
    Suppression,
)

COPIES = 5
MOST_LEVELS = 1000
FEW_NUMBERS = 20
LARGE_FILE, HUGE_FILE = 250_000, 6_000_000


class Copies(list[pd.DataFrame]):
    """Completed copies: a list of frames, which can be saved with scripts for R and Stata."""

    def __init__(self, release: Release, tables: Sequence[Table]) -> None:
        super().__init__(table.frame for table in tables)
        self.release, self.tables = release, tables

    def save(self, folder: PathLike, *, force: bool = False) -> None:
        """Write `copy_1.csv` and so on, `codebook.csv`, `analyse.R` and `analyse.do`."""
        with new_folder(
            Path(folder), force=force, inputs=self.release.table.origins, private=True
        ) as draft:
            for number, table in enumerate(self.tables, start=1):
                _write_copy(table, draft, number)
            scripts.write_kit(draft, self.release, self.tables[0], len(self))
            files = sorted(["summary.json", *(path.name for path in draft.iterdir())])
            (draft / "summary.json").write_text(
                json.dumps({FILES_PROPERTY: files}), encoding="utf-8"
            )


def complete(
    release: DataLike,
    *,
    copies: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Copies:
    """Draw completed copies of a release, to analyse elsewhere and pool by Rubin's rule.

    Blanks and randomised levels get true levels, and bands, coded tails and masked amounts get
    numbers, given all the other columns and the weight. Microaggregated numbers get their spread
    back, which is right for means and linear regressions only.

    Parameters
    ----------
    release
        A release or its folder. Of one that is still in memory, every column is completed.
    copies
        How many to draw: by default 5, or one for each copy of a synthetic release.
    seed
        Makes the copies repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Draws the copies in place of threads.
    """
    source, completer = _prepared(release)
    announce("Completing copies")
    synthetic = completer.by_synthetic_copy
    count = len(synthetic) or COPIES if copies is None else require_whole("copies", copies)
    if count > len(synthetic) > 0:
        raise InputError(f"This release has only {len(synthetic)} synthetic copies. Ask for fewer.")
    chains = zip(synthetic or [completer] * count, generator(seed).spawn(count), strict=False)
    return Copies(source, Pool(workers, executor).map(_draw, chains, shared=source))


def add_copies(folder: Path, *, copies: int, seed: int, pool: Pool) -> None:
    """Add copies and their scripts to a release's folder, from its public files alone."""
    try:
        source, completer = _prepared(read_release(folder, compact=True))
    except InputError as error:
        advise(f"The release has no completed copies. {error}")
        return
    announce("Completing copies")
    # Each copy has its own chain, except in a large file, where warming up takes most of the time.
    work = len(source.table) * max(len(completer.ranged) * 2, 1)
    count = min(copies, 2) if work > LARGE_FILE else copies
    completers = completer.by_synthetic_copy[:copies]
    if completers:
        count = copies = len(completers)
    chains = [
        (completers[i] if completers else completer, range(i + 1, copies + 1, count), rng)
        for i, rng in enumerate(generator(seed).spawn(count))
    ]
    workers = 1 if len(source.table) > HUGE_FILE else pool.workers  # to bound the memory
    Pool(workers).map(_draw_to_files, chains, shared=(source, folder, copies))


def _prepared(data: DataLike) -> tuple[Release, Completer]:
    release = as_input(data, columns=[], allows=[])
    design = release.design
    made = {n for step in release.mechanism if isinstance(step, StandIn) for n in step.columns}
    made |= set(structure_of(release.mechanism).numbers)
    names = [n for n in release.data.columns if n not in {design.weight, design.cluster, *made}]
    release = as_input(release, columns=names, allows=NUMBER_STEPS)
    if not release.cleared:
        release = release.with_scatters(names)
    levels, numbers = [], []
    for name in names:
        column = release.table.categories(name)
        history = history_of(release.mechanism, name)
        recodings = [step for step in history if isinstance(step, Bands | Groups)]
        is_number = isinstance(recodings[-1], Bands) if recodings else column.is_numeric
        if any(isinstance(step, Suppression | Pram) for step in history):
            is_number = is_number and Column.of(release, name).has_scale
        if is_number and (history or column.size > FEW_NUMBERS):
            numbers.append(name)
        elif history or column.size <= MOST_LEVELS:
            levels.append(name)
    return release, Completer.of(release, Needs(levels, numbers, drawn=True))


def _draw(release: Release, chain: tuple[Completer, Generator]) -> Table:
    completer, rng = chain
    return _as_table(release, completer, next(completer.copies(1, rng)), rng)


def _as_table(release: Release, completer: Completer, copy: Copy, rng: Generator) -> Table:
    table = release.table  # the replicates would make each copy many times as large
    table = table.select(n for n in table.frame.columns if n not in release.design.replicates)
    changed = changed_by(release.mechanism)
    drawn = changed & {*copy.codes, *copy.numbers}
    for name in drawn:
        column = _completed(name, completer, copy, table)
        column = replace(column, codes=column.codes[_speakers(release, name)])
        table = table.with_column(name, column, relabel=name in copy.numbers)
    return obeying(release, table, drawn, rng)


def _speakers(release: Release, name: str) -> Ints:
    """For each record, whose draw it takes: the first member's, if a household shares the value."""
    table, structure = release.table, structure_of(release.mechanism)
    masks = (s for s in release.mechanism if isinstance(s, MaskStep | Microaggregation))
    homes = [step.household for step in masks if name in step.changes]
    for home in [*homes, structure.household if name in structure.household_columns else None]:
        if home is not None and home in table.frame:
            return speakers(table.categories(home).codes)
    return np.arange(len(table))


def _completed(name: str, completer: Completer, copy: Copy, table: Table) -> Categories:
    if name not in copy.codes:
        return Categories.of(_tidied(copy.numbers[name]), table.categories(name).reasons())
    levels = completer.columns[name].levels
    if name not in copy.numbers:
        names = pd.Categorical.from_codes(
            copy.codes[name], categories=pd.Index(levels), ordered=True
        )
        column = Categories.of(pd.Series(names))
        is_flag = completer.columns[name].published.values.dtype.kind == "b"
        return replace(column, values=pd.Index(column.values == "True")) if is_flag else column
    reasons = np.array([BLANKS.index(level) if level in BLANKS else 0 for level in levels], np.int8)
    return Categories.of(_tidied(copy.numbers[name]), reasons[copy.codes[name]])


def _tidied(numbers: Floats) -> "pd.Series[Any]":
    """Whole numbers as integers."""
    column = pd.Series(numbers)
    return column.astype(np.int64) if (numbers == np.round(numbers)).all() else column


def _draw_to_files(
    shared: tuple[Release, Path, int], chain: tuple[Completer, range, Generator]
) -> None:
    """Write each copy as it is drawn, so that they are never in memory together."""
    (release, folder, copies), (completer, numbers, rng) = shared, chain
    for number, copy in zip(numbers, completer.copies(len(numbers), rng), strict=True):
        table = _as_table(release, completer, copy, rng)
        _write_copy(table, folder, number)
        if number == 1:
            scripts.write_kit(folder, release, table, copies)


def _write_copy(table: Table, folder: Path, number: int) -> None:
    columns = {name: table.categories(name) for name in table.frame.columns}
    delimited.write_columns(folder / f"copy_{number}.csv", columns)
