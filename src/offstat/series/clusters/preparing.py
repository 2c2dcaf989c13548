"""From a user's table to the series that can be clustered, and the reasons why others cannot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats
from offstat.core.errors import InputError, listing
from offstat.core.parallel import Pool
from offstat.release.inputs import DataLike
from offstat.series.clusters.moments import COLLINEAR, Moments, regressed
from offstat.series.clusters.spells import discounted
from offstat.series.panel import Panel, read_panel

Transform: TypeAlias = Literal[
    "none", "log", "difference", "log_difference", "yearly_difference", "yearly_log_difference"
]

SPARE_ROWS = 10
"""A series needs this many complete rows beyond the number of lags."""
MOST_PRODUCTS = 100_000_000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Prepared:
    """The usable series, transformed, and by name why each other one is left out."""

    names: "pd.Index[str]"
    index: "pd.Index[Any]"
    """The names as the user gave them, which need not be text."""
    times: "pd.Index[Any]"
    per_year: int | None
    values: Floats
    moments: Moments
    left_out: dict[str, str]
    origins: tuple[Path, ...]

    def omissions(self) -> str:
        """The series that are left out, by reason."""
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(repr(name))
        return " ".join(f"Left out {listing(x, 10)}. {reason}" for reason, x in by_reason.items())


class Recipe(NamedTuple):
    """How a table is read and transformed, which new series must follow too."""

    time: Sequence[str] | None
    value: Sequence[str]
    by: Sequence[str]
    transform: Transform
    order: int

    def prepare(self, data: DataLike, *, least: int, pool: Pool = Pool()) -> Prepared:
        """Refuse data with fewer than `least` usable series."""
        panel = read_panel(_in_one_block(data), time=self.time, value=self.value, by=self.by)
        if panel.faults:  # a slip in the file, unlike a series that has nothing to cluster
            name, fault = next(iter(panel.faults.items()))
            raise InputError(
                f"Cannot read the series {listing(map(repr, panel.faults), 10)}. In {name!r}: "
                f"{fault} If a column is no series, name it in time or by, or the others in value."
            )
        if len(panel.names) * (self.order + 1) ** 2 > MOST_PRODUCTS:
            raise InputError("There are too many series for this order. Lower it, or give fewer.")
        values, rounding, not_positive = self._transformed(panel)
        moments = Moments.in_batches(values, self.order, pool)
        needed = self.order + SPARE_ROWS
        reasons = {
            "Logarithms need values above zero: choose a transform without them.": not_positive,
            "An empty series has no dynamics.": np.isnan(rounding),
            f"A series needs {needed} values that each follow {self.order} others without a gap: "
            "give more, or lower the order.": moments.rows < needed,
            "A constant series has no dynamics.": moments.scale <= rounding,
            "A series that its own lags predict exactly, such as a straight line, has no random "
            "part to compare.": ~has_noise(moments, rounding),
        }
        left_out, is_usable = dict[str, str](), ~np.any(list(reasons.values()), axis=0)
        for reason, applies in reasons.items():
            for place in np.flatnonzero(applies).tolist():
                left_out.setdefault(panel.names[place], reason)
        names = pd.Index(panel.names, name="series")
        if left_out:
            names, values, moments = names[is_usable], values[is_usable], moments.take(is_usable)
        prepared = Prepared(
            names=names,
            index=names if len(self.by) else _as_given(names, data),
            times=panel.times,
            per_year=panel.per_year,
            values=values,
            moments=discounted(values, moments),
            left_out=left_out,
            origins=panel.origins,
        )
        if len(names) < least:
            remedy = prepared.omissions() or "Give one column a series, or tell them apart by `by`."
            raise InputError(f"This needs {least} or more series, and has {len(names)}. {remedy}")
        return prepared

    def _transformed(self, panel: Panel) -> tuple[Floats, Floats, Flags]:
        """The values; by series, the size of rounding error, and whether logarithms fail."""
        values, not_positive = panel.values, np.zeros(len(panel.names), np.bool_)
        if "log" in self.transform:
            not_positive = np.asarray((values <= 0).any(axis=1))
            values = np.log(np.where(not_positive[:, None], np.nan, values))
        rounding = 2e-15 * (np.fmax.reduce(np.abs(values), axis=1) + ("log" in self.transform))
        if "difference" in self.transform:
            lag = panel.per_year if "yearly" in self.transform else 1
            if lag is None:
                raise InputError(
                    "A yearly difference needs times that are months or quarters. Name their "
                    "column in time, or for yearly data take a plain difference."
                )
            earlier = np.full(values.shape, np.nan)
            earlier[:, lag:] = values[:, :-lag]
            values = values - earlier
        return values, rounding, not_positive


def _as_given(names: "pd.Index[str]", data: DataLike) -> "pd.Index[Any]":
    if not isinstance(data, pd.DataFrame) or data.columns.inferred_type == "string":
        return names
    given = {str(label): label for label in data.columns.tolist()}
    index = pd.Index([given.get(name, name) for name in names.tolist()])
    if index.nlevels == 1:
        return index.rename("series")
    return index.set_names([x or f"series_{i + 1}" for i, x in enumerate(data.columns.names)])


def _in_one_block(data: DataLike) -> DataLike:
    """pandas is slow with thousands of columns if they lie apart, or are named in Arrow's text."""
    if not isinstance(data, pd.DataFrame):
        return data
    names, kinds = data.columns.astype(object), data.dtypes.tolist()
    # The first column may hold times, which read the same as floats.
    if set(kinds[1:]) == {np.dtype(np.float64)} and kinds[0] in (np.int64, np.float64):
        return pd.DataFrame(data.to_numpy(), data.index, names, copy=False)
    return data.copy().set_axis(names, axis=1)


def has_noise(moments: Moments, rounding: Floats | float = 0.0) -> Flags:
    """Which series leave more than rounding error when they are regressed on their lags."""
    residual = regressed(moments.squares)[1]
    spread = np.sqrt(np.maximum(residual, 0) / np.maximum(moments.rows, 1)) * moments.scale
    return np.asarray((residual > COLLINEAR * moments.squares[:, -1, -1]) & (spread > rounding))
