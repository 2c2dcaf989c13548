"""Numbers and tables as a reader sees them, on a page and in a terminal alike."""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd


class Shown(NamedTuple):
    """The first rows of a table, as text."""

    header: list[str]
    rows: list[list[str]]
    is_numeric: list[bool]
    left_out: int


def number(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    if abs(value) >= 100 or value == round(value):
        return f"{value + 0.0:,.0f}"
    return f"{value:.{min(2 - math.floor(math.log10(abs(value))), 6)}f}"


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
    cells = [[_cell(value) for value in column] for _, column in top.items()]
    return Shown(
        header=[str(name) for name in (*named, *top.columns)],
        rows=[list(row) for row in zip(*labels, *cells, strict=True)],
        is_numeric=[False] * len(named) + [dtype.kind in "iuf" for dtype in top.dtypes],
        left_out=len(frame) - len(top),
    )


def _cell(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Real):
        return number(float(value))
    return "" if value is None or value is pd.NA else str(value)
