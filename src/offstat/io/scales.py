"""Telling a quantity from a category with numeric codes, and round widths for its bands."""

import math

import numpy as np

from offstat.io.categories import Categories
from offstat.io.table import Table

LEAST_NUMBERS = 20


def is_quantity(table: Table, name: str, column: Categories) -> bool:
    """Whether a column is a number worth banding, rather than a category with numeric codes.

    Neighbouring values of a quantity are about equally common; those of codes are not.
    """
    if not column.is_numeric or len(column.values) < LEAST_NUMBERS:
        return False
    labels = table.variable(name).labels  # a quantity's labels only add a unit, as "25 years" does
    if (
        len({labels.get(x, x).removeprefix(x) for x in column.value_levels})
        > len(column.values) / 2
    ):
        return False
    counts = column.counts[: len(column.values)]
    pairs, gaps = counts[1:] + counts[:-1], np.abs(np.diff(counts))
    beyond_chance = np.maximum(gaps - np.sqrt(pairs), 0)
    return bool(
        (column.values.dtype.kind == "f" and np.any(column.values % 1))
        or np.median(counts) < 3
        or beyond_chance.sum() < 0.2 * pairs.sum()
    )


def round_above(number: float) -> float:
    """The next of ..., 1, 2, 5, 10, 20, 50, ..."""
    power = math.floor(math.log10(number))
    return next(x for digit in (1, 2, 5, 10, 20) if (x := float(f"{digit}e{power}")) > number)
