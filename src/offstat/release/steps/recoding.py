"""Steps that give each value a coarser one by a public rule. Blanks stay as they are."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, listing
from offstat.io.categories import Categories, spell
from offstat.io.table import Table
from offstat.release.steps.base import MaskStep

GroupMap: TypeAlias = Mapping[Any, Sequence[str | float] | str | float]


class Recoding(MaskStep, frozen=True, kw_only=True):
    """A step that anyone holding the original column could repeat."""

    def apply(self, table: Table) -> Categories:
        """The recoded column."""
        raise NotImplementedError

    def of_levels(self, levels: Sequence[str]) -> list[str]:
        """What each of these levels would be published as."""
        column = self.apply(Table.of(pd.DataFrame({self.column: list(levels)})).with_case_kept())
        return [column.levels[code] for code in column.codes]

    def advice(self) -> str:
        return (
            f"The recoding of {self.column} biases no table of its codes. For a class that "
            "divides one of them, give tabulate the groups: the interval widens."
        )


class Ranges(Recoding, frozen=True, kw_only=True):
    """A recoding that leaves numbers known only to a range.

    `means` gives the mean of each range that holds 10 records, by its `name_of`. It is weighted
    if `is_weighted`. `is_whole` says that the numbers were whole. `zeros` is the share of exact
    zeros in a band that has many. The mean of a `dominated` range leaves out its one outlier.
    """

    means: dict[str, float] = {}
    zeros: dict[str, float] = {}
    dominated: tuple[str, ...] = ()
    is_weighted: bool = False
    is_whole: bool = False

    def edges(self, values: Floats) -> tuple[Floats, Floats]:
        """Each value's range, closed on the left."""
        raise NotImplementedError

    def name_of(self, lower: float, upper: float) -> str:
        """A range's name in `means`."""
        return band_label(lower, upper)

    def advice(self) -> str:
        return (
            f"The estimators draw {self.column} within its published ranges. In a table, a class "
            "that divides a range needs cuts, and gets a wider interval."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        frame = pd.DataFrame({"range": list(self.means), "mean": list(self.means.values())})
        return {f"Means of {self.column}": frame} if self.means else {}


class Bands(Ranges, frozen=True, kw_only=True, tag="bands"):
    """Numbers in bands closed on the left: multiples of `width`, or between `breaks`.

    Values from `top` upwards share one open band, and so do those under `bottom`.
    """

    width: float | None = None
    breaks: tuple[float, ...] = ()
    top: float | None = None
    bottom: float | None = None

    def edges(self, values: Floats) -> tuple[Floats, Floats]:
        """Each value's band; NaN for a value that has none."""
        if self.width is not None:
            # Rounding keeps 0.3 in the band that starts at 0.3, though 0.3 / 0.1 is under 3.
            steps, place = np.unique(
                np.floor(np.round(values / self.width, 9)), return_inverse=True
            )
            lower, upper = (tidy(edge * self.width)[place] for edge in (steps, steps + 1))
        else:
            ends = np.array([self.bottom, *self.breaks, self.top], np.float64)
            place = np.searchsorted(self.breaks, values, side="right")
            lower, upper = ends[place], ends[place + 1]
        top = math.inf if self.top is None else self.top
        bottom = -math.inf if self.bottom is None else self.bottom
        tails = [values >= top, values < bottom]
        return (
            np.select(tails, [top, -math.inf], np.maximum(lower, bottom)),
            np.select(tails, [math.inf, bottom], np.minimum(upper, top)),
        )

    def apply(self, table: Table) -> Categories:
        column = table.quantities(self.column)
        lower, upper = self.edges(column.values.to_numpy(np.float64))
        outside = np.flatnonzero(np.isnan(lower + upper))
        if outside.size:
            raise InputError(
                f"Column {self.column!r} is outside the breaks in "
                f"{which_rows(np.isin(column.codes, outside))}. A band excludes its upper end: "
                "widen the breaks, or give top and bottom."
            )
        _, first, band = np.unique(lower, return_index=True, return_inverse=True)
        return column.mapped(band, in_order([band_label(lower[i], upper[i]) for i in first]))

    def describe(self) -> str:
        rule = f"at {listing(map(spell, self.breaks), 30)}"
        if self.width is not None:
            rule = f"of width {spell(self.width)}"
        tails = [f"all under {spell(self.bottom)}"] if self.bottom is not None else []
        tails += [f"all from {spell(self.top)} up"] if self.top is not None else []
        ends = f", with one band for {' and one for '.join(tails)}" if tails else ""
        return f"{self.column} is given in bands {rule}{ends}."


class Groups(Recoding, frozen=True, kw_only=True, tag="groups"):
    """Categories merged as the user declared. `other` takes every level that no group lists."""

    groups: dict[str, tuple[str, ...]]
    other: str | None = None

    def apply(self, table: Table) -> Categories:
        column = table.key(self.column)
        labels = list(dict.fromkeys([*self.groups, *filter(None, [self.other])]))
        group = {level: labels.index(name) for name, old in self.groups.items() for level in old}
        rest = -1 if self.other is None else labels.index(self.other)
        place = np.array([group.get(level, rest) for level in column.value_levels], np.int64)
        if (place < 0).any():
            raise InputError(
                f"Column {self.column!r} has levels that are in no group, in "
                f"{which_rows(np.isin(column.codes, np.flatnonzero(place < 0)))}. "
                "List every level, or name a group for the rest with other."
            )
        return column.mapped(place, in_order(labels))

    def describe(self) -> str:
        rest = f"; {self.other} takes the rest" if self.other else ""
        return f"The categories of {self.column} are merged into {listing(self.groups)}{rest}."

    def tables(self) -> dict[str, pd.DataFrame]:
        members = [", ".join(old) for old in self.groups.values()]
        frame = pd.DataFrame({"group": list(self.groups), "holds": members})
        return {f"Groups of {self.column}": frame}


class TailCodes(Ranges, frozen=True, kw_only=True, tag="tail_codes"):
    """Numbers from `top` upwards, and from `bottom` downwards, replaced by the limit.

    Where a tail's mean is given, it stands in for the limit. If it `keeps_zeros`, they are in no
    tail.
    """

    top: float | None = None
    bottom: float | None = None
    top_mean: float | None = None
    bottom_mean: float | None = None
    keeps_zeros: bool = False

    def coded(self, values: Floats) -> Floats:
        """Each number as it is published."""
        high = self.top if self.top_mean is None else self.top_mean
        low = self.bottom if self.bottom_mean is None else self.bottom_mean
        return np.select(self.tails(values), [high or 0.0, low or 0.0], values)

    def apply(self, table: Table) -> Categories:
        column = table.quantities(self.column)
        values = self.coded(column.values.to_numpy(np.float64))
        distinct, place = np.unique(values, return_inverse=True)
        whole = column.values.dtype.kind in "iu" and (distinct == np.round(distinct)).all()
        return column.mapped(place, pd.Index(distinct.astype(np.int64) if whole else distinct))

    def describe(self) -> str:
        tails = (self.top, self.top_mean, "more"), (self.bottom, self.bottom_mean, "less")
        return (
            " ".join(
                f"Values of {self.column} of {spell(limit)} or {side} are given as "
                + (f"{spell(limit)}." if mean is None else f"their mean, {mean:.6g}.")
                for limit, mean, side in tails
                if limit is not None
            )
            + " Zeros stay as they are." * self.keeps_zeros
        )

    def name_of(self, lower: float, upper: float) -> str:
        return "top" if lower == self.top else "bottom"

    def tails(self, values: Floats) -> tuple[Flags, Flags]:
        """Which numbers are in the top tail, and which in the bottom one."""
        is_free = (values != 0) | (not self.keeps_zeros)
        return (
            is_free & (values >= (np.nan if self.top is None else self.top)),
            is_free & (values <= (np.nan if self.bottom is None else self.bottom)),
        )

    def edges(self, values: Floats) -> tuple[Floats, Floats]:
        """Each number's range: itself, unless it is in a coded tail. None crosses a kept zero."""
        lower, upper, (high, low) = values.copy(), values.copy(), self.tails(values)
        if self.top is not None:
            lower[high], upper[high] = self.top, 0 if self.keeps_zeros and self.top < 0 else np.inf
        if self.bottom is not None:
            floor = 1e-9 * self.bottom if self.keeps_zeros and self.bottom > 0 else -np.inf
            lower[low], upper[low] = floor, np.nextafter(self.bottom, np.inf)
        return lower, upper


def read_groups(groups: GroupMap) -> dict[str, tuple[str, ...]]:
    """Each group's levels as text, from `{new: [old, ...]}` or from `{old: new}`."""
    if not isinstance(groups, Mapping) or not groups:
        raise InputError("groups must map each new category to a list of the old ones.")
    lists = [
        old for old in groups.values() if isinstance(old, Iterable) and not isinstance(old, str)
    ]
    if len(lists) == len(groups):
        pairs = [(new, level) for new, old in zip(groups, lists, strict=True) for level in old]
    elif not lists:
        pairs = [(new, old) for old, new in groups.items()]
    else:
        raise InputError("Some of the groups are lists and some are not. Make each a list.")
    if len({spell(old) for _, old in pairs}) < len(pairs):
        raise InputError("A level is listed twice in groups. Put each level in one group.")
    members: dict[str, tuple[str, ...]] = {}
    for new, level in pairs:
        members[spell(new)] = (*members.get(spell(new), ()), spell(level))
    return members


def band_label(lower: float, upper: float) -> str:
    """A band's text, such as `[20, 25)` or `[80, inf)`."""
    return f"{'(' if lower == -math.inf else '['}{spell(lower)}, {spell(upper)})"


def band_edges(label: str) -> tuple[float, float]:
    """The ends of a band, from its text."""
    lower, upper = label[1:-1].split(", ")
    return float(lower), float(upper)


def in_order(labels: list[str]) -> pd.CategoricalIndex:
    """Labels that sort as they are listed."""
    return pd.CategoricalIndex(labels, categories=labels, ordered=True)


def tidy(numbers: Floats) -> Floats:
    """Round away the last digits, in which a product of decimals goes astray."""
    return np.array([float(f"{number:.14g}") for number in numbers])
