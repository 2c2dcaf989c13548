"""Joining outputs to the records: by a key or by row labels, and never by position."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io.categories import spell
from offstat.io.table import Table
from offstat.protect.outputs.columns import Column
from offstat.protect.outputs.fitted import Fitted, outputs_of
from offstat.protect.outputs.request import Model
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release

OutputLike: TypeAlias = DataLike | object
"""A table, a series, a fitted model, or a list of those or of the data's own columns."""

RELATED = 0.5
"""The rank correlation at which a model's outcome stands for a confidential column."""


@dataclass
class Matched:
    """Outputs on the data's rows. `labels` keeps each category as it was given."""

    data: Table
    confidential: Sequence[Column]
    features: Sequence[str]
    key: str | None
    columns: list[Column] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)
    labels: dict[str, Any] = field(default_factory=dict)
    origins: list[Path] = field(default_factory=list)

    def add(self, source: OutputLike) -> None:
        """Match one more source, or each of a list."""
        if isinstance(source, str) and source in self.data.frame:
            self._take(self.data.select([source]), np.arange(len(self.data)))
        elif isinstance(source, list | tuple):
            for item in source:
                self.add(item)
        elif isinstance(source, pd.Series):
            self.add(source.to_frame("output" if source.name is None else source.name))
        elif isinstance(source, pd.DataFrame | Table | Release | str | os.PathLike):
            self._join(as_input(source, columns=[], allows=()).table)
        else:
            self._add_model(outputs_of(source, self.data, self.features))

    def _add_model(self, fitted: Fitted) -> None:
        first, table = len(self.columns), Table.of(fitted.frame)
        if fitted.leverage is None and not fitted.is_verified:
            self._join(table)
            return
        source = self._by_labels(table, is_verified=fitted.is_verified)
        self._take(table, source)
        if fitted.leverage is not None:
            outcome = None if fitted.outcome is None else _placed(fitted.outcome, source)
            if outcome is None or not self._is_harmless(outcome):
                leverage = _placed(fitted.leverage, source)
                self.models.append(Model(self.columns[first], leverage, outcome))

    def _is_harmless(self, outcome: Floats) -> bool:
        """Whether the outcome is a column of the data, and unlike every confidential one."""
        given, secret = ~np.isnan(outcome), {column.name for column in self.confidential}
        others = [x for x in self.data.frame.select_dtypes("number").columns if x not in secret]
        if not any(
            np.array_equal(Column.of(self.data, x).values[given], outcome[given]) for x in others
        ):
            return False
        ranks = pd.Series(Column("", outcome).ranked().values)
        with np.errstate(invalid="ignore", divide="ignore"):
            return all(
                abs(ranks.corr(pd.Series(x.ranked().values))) < RELATED for x in self.confidential
            )

    def _join(self, table: Table) -> None:
        self.key = self.key or self._shared_key(table)
        if (
            self.key is not None
            and self.key not in table.frame
            and self.key in table.frame.index.names
        ):
            table = Table.of(table.frame.reset_index(self.key))
        if self.key is not None and self.key in table.frame:
            ours, theirs = keys_of(self.data, self.key), keys_of(table, self.key)
            source = _source(ours, theirs, f"value of {self.key!r}")
            table = table.select(name for name in table.frame.columns if name != self.key)
        elif table.origins:
            raise InputError(
                f"{table.origins[0].name} cannot be matched to the records: a file's row order "
                "proves nothing. Give it the column that identifies them, and name that as id."
            )
        else:
            source = self._by_labels(table, is_verified=False)
            self._require_in_step(table, source)
        self._take(table, source)

    def _require_in_step(self, table: Table, source: Ints) -> None:
        """A column of the data that comes back in another order shows the labels to be wrong."""
        for name in table.frame.columns.intersection(self.data.frame.columns):
            ours, theirs = Column.of(self.data, name), Column.of(table, name).placed(source)
            is_same = np.array_equal(ours.values, theirs.values, equal_nan=True)
            if not (is_same or ours.is_category) and np.array_equal(
                np.sort(ours.values), np.sort(theirs.values), equal_nan=True
            ):
                raise InputError(
                    f"The outputs hold the data's {name} in another order, so their rows cannot "
                    "be matched. Keep the data's index when sorting, or name a key as id."
                )

    def _shared_key(self, table: Table) -> str | None:
        """A column of both that identifies the records, if there is one."""
        secret = {column.name for column in self.confidential}
        for name in table.frame.columns.intersection(self.data.frame.columns):
            both = (self.data.frame[name], table.frame[name])
            if name not in secret and all(x.dtype.kind in "iuO" and x.is_unique for x in both):
                return str(name)
        return None

    def _by_labels(self, table: Table, *, is_verified: bool) -> Ints:
        ours, theirs = self.data.frame.index, table.frame.index
        if theirs.equals(pd.RangeIndex(len(theirs))) and not (is_verified or theirs.equals(ours)):
            raise InputError(
                "The outputs' rows are numbered from 0, and the data's index is not the same, so "
                "they cannot be matched. Put the outputs on the data's index, or name a key as id."
            )
        return _source(ours, theirs, "row label")

    def _take(self, table: Table, source: Ints) -> None:
        if not table.frame.shape[1]:
            raise InputError("The outputs have no column but the key. Check the table.")
        table.require_clear(table.frame.columns)
        self.origins += table.origins
        for name in table.frame.columns:
            column, taken = Column.of(table, name).placed(source), {x.name for x in self.columns}
            if not column.given.any():
                raise InputError(f"Output {name!r} is blank for every record. Leave it out.")
            options = (name, *(f"{name}_{count}" for count in range(2, len(taken) + 2)))
            self.columns.append(column._replace(name=next(x for x in options if x not in taken)))
            if column.is_category:
                self.labels[self.columns[-1].name] = table.frame[name].array.take(
                    source, allow_fill=True
                )


def keys_of(table: Table, name: str | None) -> "pd.Index[Any]":
    """What identifies the records: a column, as whole numbers or as text, or else the index."""
    if name is None:
        return table.frame.index
    column = table.frame[name]
    if column.isna().any():
        rows = which_rows(column.isna().to_numpy())
        raise InputError(f"Column {name!r} is blank in {rows}. Give every record its key.")
    return pd.Index(column if column.dtype.kind in "iu" else column.map(spell))


def _source(ours: "pd.Index[Any]", theirs: "pd.Index[Any]", what: str) -> Ints:
    """For each record, its row among the outputs, or -1."""
    for keys, side in ((ours, "data"), (theirs, "outputs")):
        if not keys.is_unique:
            raise InputError(
                f"The {side} repeat a {what} in {which_rows(keys.duplicated())}, so the outputs "
                "cannot be matched. Name a column that identifies each record as id."
            )
    if (ours.dtype.kind in "iu") != (theirs.dtype.kind in "iu"):
        ours, theirs = ours.map(spell), theirs.map(spell)
    rows = ours.get_indexer(theirs)
    if (rows < 0).any():
        raise InputError(
            f"The outputs have a {what} that is not in the data, in {which_rows(rows < 0)}. "
            "Check that they come from these records."
        )
    source = np.full(len(ours), -1)
    source[rows] = np.arange(rows.size)
    return source


def _placed(values: Floats, source: Ints) -> Floats:
    return Column("", values).placed(source).values
