"""Numbers and tables as a reader sees them, on a page and in a terminal alike."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Shown(NamedTuple):
    """The first rows of a table, as text."""

    header: list[str]
    rows: list[list[str]]
    is_numeric: list[bool]
    left_out: int


def number(value: float, width: float = math.nan) -> str:
    """Three significant digits or all the whole ones, and more within an interval this narrow."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    if value == round(value):
        return f"{value + 0.0:,.0f}"
    if abs(value) < 1e-5:
        return f"{value:.2e}"
    decimals = _decimals(value, 3)
    if 1e-6 * abs(value) < width < math.inf:
        decimals = max(decimals, _decimals(width, 2))
    return f"{value:,.{np.clip(decimals, 0, 7)}f}"


def estimate_in(summary: pd.DataFrame, row: int) -> str:
    """A row's estimate and 95% interval for a sentence, without digits that the interval swamps."""
    figures = [float(summary[name].iloc[row]) for name in ("estimate", "lower", "upper")]
    width = figures[2] - figures[1]
    if 10_000 <= width < math.inf:
        figures = [round(x, _decimals(min(width, abs(x) or 1), 3)) for x in figures]
    return "{} (95% interval {} to {})".format(*(number(x, width) for x in figures))


def extremes(summary: pd.DataFrame, labels: Sequence[str]) -> str:
    """The lowest and the highest estimate, each with its interval and its label."""
    order = np.argsort(summary["estimate"].to_numpy(), kind="stable")
    low, high = (f"{estimate_in(summary, row)} for {labels[row]}" for row in order[[0, -1]])
    return f"from {low} to {high}"


def percent(share: float) -> str:
    """A share as a percentage, to two significant digits or more."""
    return f"{100 * share:.{0 if share >= 0.1 else 2}{'f' if share >= 0.1 else 'g'}}%"


def printable(text: str) -> str:
    """Text without the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def shown(frame: pd.DataFrame, most: int) -> Shown:
    """Format up to `most` rows. A named index becomes the first columns, as it is spelt."""
    top = frame.head(most)
    named = [name for name in top.index.names if name is not None]
    labels = [[str(x) for x in top.index.get_level_values(i)] for i in range(len(named))]
    cells = [_cells(column, _widths(top, str(name))) for name, column in top.items()]
    return Shown(
        header=[str(name) for name in (*named, *top.columns)],
        rows=[list(row) for row in zip(*labels, *cells, strict=True)],
        is_numeric=[False] * len(named) + [dtype.kind in "iuf" for dtype in top.dtypes],
        left_out=len(frame) - len(top),
    )


def _decimals(value: float, digits: int) -> int:
    return digits - 1 - math.floor(math.log10(abs(value)))


def _widths(frame: pd.DataFrame, name: str) -> list[float]:
    """Of the intervals that a column's figures belong to, if the table has them."""
    stem = name.removesuffix("_lower").removesuffix("_upper")
    prefix = "" if name in ("estimate", "lower", "upper") else f"{stem}_"
    ends = frame.loc[:, frame.columns.isin([f"{prefix}lower", f"{prefix}upper"])]
    if ends.shape[1] != 2 or any(dtype.kind != "f" for dtype in ends.dtypes):
        return [math.nan] * len(frame)
    return list((ends.iloc[:, 1] - ends.iloc[:, 0]).abs().astype(np.float64))


def _cells(column: "pd.Series[Any]", widths: list[float]) -> list[str]:
    """A column that was rounded to two decimals is shown so, with no false third."""
    if column.dtype == np.float64:
        known = column.dropna()
        if known.equals(known.round(2)) and not known.equals(known.round()):
            return ["" if math.isnan(x) else f"{x + 0.0:,.2f}" for x in column]
    return list(map(_cell, column, widths))


def _cell(value: object, width: float) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Real):
        return number(float(value), width)
    return "" if value is None or value is pd.NA else str(value)
