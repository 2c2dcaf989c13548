"""The groups of records that `mean` and `regress` estimate separately."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from offstat.analyse.classes import Axis, Classes, Cuts, axis_of
from offstat.analyse.columns import Column
from offstat.analyse.pooling import Rows, Setting
from offstat.core.arrays import Ints
from offstat.core.errors import InputError
from offstat.io.codebook import Blank

MOST_DOMAINS = 100_000


@dataclass(frozen=True)
class Domains:
    """The `by` columns with their classes. Cuts are put to numbers, drawn within any bands."""

    classes: Mapping[str, Classes]
    _axes: dict[Column, Axis] = field(default_factory=dict, compare=False, repr=False)

    @property
    def levels(self) -> list[str]:
        """The columns that are used by their levels."""
        return [name for name, classes in self.classes.items() if not isinstance(classes, Cuts)]

    @property
    def numbers(self) -> list[str]:
        """The columns that are cut."""
        return [name for name, classes in self.classes.items() if isinstance(classes, Cuts)]

    def sides(self, setting: Setting) -> list["pd.Index[Any]"]:
        """Each column's classes."""
        sides = []
        for name, classes in self.classes.items():
            if isinstance(classes, Cuts):
                labels = [*classes.labels(), Blank.NOT_ANSWERED.label]
            else:
                labels = self._axis(setting, name).labels
            sides.append(pd.Index(labels, name=name))
        if math.prod(map(len, sides)) > MOST_DOMAINS:
            raise InputError(f"There are over {MOST_DOMAINS:,} groups. Use fewer columns in by.")
        return sides

    def of_rows(self, setting: Setting, rows: Rows) -> Ints:
        """Each row's place among all combinations of the classes; -1 if that cannot be known."""
        domain, known = np.zeros(rows.record.size, np.int64), np.ones(rows.record.size, np.bool_)
        for (name, classes), side in zip(self.classes.items(), self.sides(setting), strict=True):
            if isinstance(classes, Cuts):
                x = rows.numbers[name]
                place = np.where(
                    np.isnan(x), len(side) - 1, np.searchsorted(classes.points, x, "right")
                )
            else:
                parts = self._axis(setting, name).parts
                whole = np.where(parts.max(axis=1).toarray() > 1 - 1e-9, parts.argmax(axis=1), -1)
                place = whole[rows.codes[name]]
            domain, known = domain * len(side) + place, known & (place >= 0)
        return np.where(known, domain, -1)

    def _axis(self, setting: Setting, name: str) -> Axis:
        column = setting.completer.columns[name]
        if column not in self._axes:
            self._axes[column] = axis_of(column, self.classes[name])
        return self._axes[column]

    def agreement(self, setting: Setting) -> float:
        """Roughly, the chance that another member of a record's cluster is in its domain."""
        if setting.clustering is None:
            return 1.0
        chance = 1.0
        for name, side in zip(self.classes, self.sides(setting), strict=True):
            alike = setting.clustering.correlation(name, of_number=name in self.numbers)
            chance *= max(1 / len(side) + alike * (1 - 1 / len(side)), 0)
        return chance


def combined(sides: Sequence["pd.Index[Any]"]) -> "pd.Index[Any]":
    """Every combination of the sides, the last changing fastest."""
    return pd.MultiIndex.from_product(list(sides)) if len(sides) > 1 else sides[0]
