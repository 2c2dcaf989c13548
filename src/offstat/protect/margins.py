"""From the totals that the user gives to margins of the published columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.checks import require_number, which_rows
from offstat.core.errors import InputError, UnsafeError
from offstat.io.categories import spell
from offstat.io.codebook import BLANKS, Blank
from offstat.release.inputs import as_input
from offstat.release.known import history_of
from offstat.release.release import Release
from offstat.release.steps import Pram, Recoding, Suppression, Swap
from offstat.release.steps.calibration import Margin, Side

Margins: TypeAlias = Mapping[str, Mapping[Any, Any]]

MOST_TOTALS = 2000


def read_margins(release: Release, margins: Margins | None, *, of_households: bool) -> list[Margin]:
    """Each key names a column, or several with colons between; the totals are nested likewise."""
    if not isinstance(margins, Mapping | None):
        raise InputError("margins must map each column to the totals of its levels.")
    read = []
    for key, totals in (margins or {}).items():
        parts = [key] if key in release.data else str(key).split(":")
        names = [release.table.find(name) for name in parts]
        as_input(release, columns=names, allows=[Recoding, Suppression, Pram, Swap])
        cells = dict(_cells(key, totals, len(names)))
        classes = [list(dict.fromkeys(side)) for side in zip(*cells, strict=True)]
        if np.prod([len(side) for side in classes], dtype=np.float64) > MOST_TOTALS:
            raise InputError(f"The margin {key!r} has over {MOST_TOTALS:,} cells. Merge some.")
        table = np.array([cells.get(cell, 0.0) for cell in pd.MultiIndex.from_product(classes)])
        table, sides = table.reshape([len(side) for side in classes]), []
        for axis, name in enumerate(names):
            labels, matrix = _as_published(release, name, classes[axis])
            table = np.moveaxis(np.moveaxis(table, axis, -1) @ matrix, -1, axis)
            one_way = np.moveaxis(table, axis, 0).reshape(len(labels), -1).sum(axis=1)
            sides.append(_side(release, name, labels, one_way))
        read.append(
            Margin(
                sides=tuple(sides),
                totals=tuple(table.ravel().tolist()),
                of_households=of_households,
            )
        )
    return read


def _cells(key: str, totals: object, depth: int) -> Iterator[tuple[tuple[str, ...], float]]:
    if depth == 0:
        yield (), require_number(f"A total of {key}", totals, least=0)
    elif not isinstance(totals, Mapping | pd.Series) or not len(totals):
        raise InputError(f"The margin {key!r} must map each level to its total, column by column.")
    else:
        for level, inner in totals.items():
            yield from (((spell(level), *rest), x) for rest, x in _cells(key, inner, depth - 1))


def _as_published(release: Release, name: str, labels: list[str]) -> tuple[list[str], Floats]:
    """The classes after the column's steps, and each given class's expected share in each."""
    matrix, shown = np.eye(len(labels)), release.table.categories(name).value_levels
    history = history_of(release.mechanism, name)
    is_given_so = Side(column=name, classes=tuple(labels)).parts(shown).any(axis=1).all()
    for step in history:
        if isinstance(step, Recoding) and not is_given_so:
            try:
                after = step.of_levels(labels)
            except InputError:
                continue  # the margin is in other terms, which are checked against the data
        elif isinstance(step, Pram):
            after = [x if x in step.levels or x in BLANKS else Blank.RARE.value for x in labels]
            is_last = not any(isinstance(s, Recoding) for s in history[history.index(step) :])
            if step.strata or not is_last or not set(step.levels) <= set(after):
                raise InputError(
                    f"Column {name!r} is randomised, so its margin must list the levels of one "
                    "matrix, with no recoding after it. Calibrate to other columns."
                )
        else:
            continue
        labels = list(dict.fromkeys(after))
        matrix = matrix @ (np.array(after)[:, None] == np.array(labels))
        if isinstance(step, Pram):
            matrix = matrix @ step.transitions[0].over(labels)
    return labels, matrix


def _side(release: Release, name: str, labels: Sequence[str], totals: Floats) -> Side:
    """Say how the blanks count: by the published counts if they are suppressed, else evenly."""
    column, side = release.table.categories(name), Side(column=name, classes=tuple(labels))
    parts = side.parts(column.levels)
    faulty = np.flatnonzero(parts.sum(axis=1)[: len(column.values)] != 1)
    if (rows := np.isin(column.codes, faulty)).any():
        raise InputError(
            f"Column {name!r} is in none of its margin's classes, or in two, in "
            f"{which_rows(rows)}. List each level once, as it was or as it is published."
        )
    if not totals.any():
        raise InputError(f"The totals of {name!r} are all zero.")
    even = totals / totals.sum()
    blanks = {b.value: even for b in column.blanks if b not in (*labels, Blank.NOT_APPLICABLE)}
    history = history_of(release.mechanism, name)
    for step in history:
        if isinstance(step, Suppression) and name not in step.counts:
            raise UnsafeError(
                f"All the blanks of {name!r} hide one level, which its margin would give away. "
                "Lock that key, or leave the margin out."
            )
    if Blank.SUPPRESSED in blanks and isinstance(last := history[-1], Suppression):
        visible = dict(zip(column.levels, column.counts.tolist(), strict=True))
        hidden = {
            level: count - visible.get(level, 0) for level, count in last.counts[name].items()
        }
        known = Side(column=name, classes=side.classes, blanks=_plain(blanks)).parts(list(hidden))
        count = visible[Blank.SUPPRESSED]
        listed = np.array(list(hidden.values()), np.float64) @ known
        blanks[Blank.SUPPRESSED.value] = (listed + (count - sum(hidden.values())) * even) / count
    return Side(column=name, classes=side.classes, blanks=_plain(blanks))


def _plain(blanks: Mapping[str, Floats]) -> dict[str, tuple[float, ...]]:
    return {blank: tuple(shares.tolist()) for blank, shares in blanks.items()}
