"""Columns whose file gives their type, made to read as the same values would from text."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from offstat.core.arrays import Ints
from offstat.io import numerals
from offstat.io.categories import spell
from offstat.io.codebook import REASONS, Blank
from offstat.io.spelling import Spelling, dated
from offstat.io.table import Column
from offstat.io.texts import TextColumn, number_column


def column_of(
    name: str,
    codes: Ints,
    values: Sequence[Any],
    spelling: Spelling,
    blanks: Mapping[Any, Blank] | None = None,
) -> Column:
    """From each record's place among `values`, or -1 for none. `blanks` are the missing codes."""
    blanks = blanks or {}
    given = [value for value in values if value not in blanks] if blanks else values
    kinds = set(map(type, given))
    if kinds <= {float} or (kinds <= {int, float} and max(map(abs, given)) < numerals.LARGEST):
        reasons, numbers = np.full(len(values) + 1, -1, np.int8), [*values, 0]
        reasons[-1] = 0
        for place, value in enumerate(values if blanks else ()):
            if value in blanks:
                reasons[place], numbers[place] = REASONS[blanks[value]], 0
        return number_column(np.array(numbers, np.float64)[codes], reasons[codes])
    texts = [blanks[value] if value in blanks else spell(value) for value in values]
    column = TextColumn.of_texts(codes, [*texts, ""])
    # Text in a typed file is meant as text, so it counts as numbers only if nothing is lost.
    if column.numerals and all(text in REASONS or _is_plain_number(text) for text in texts):
        return column.as_numbers(".")
    if any(issubclass(kind, datetime.date) for kind in kinds):
        return column.as_text()
    return dated(name, column, column.as_dates(), spelling)


def distinct(values: Sequence[Any], *, are_floats: bool = False) -> tuple[Ints, list[Any]]:
    """Each record's place among the distinct values; -1 for None and NaN."""
    codes, found = pd.factorize(np.fromiter(values, float if are_floats else object, len(values)))
    return codes, found.tolist()


def shortest(value: float) -> float:
    """A single-precision number as it was typed: 0.7, not 0.699999988."""
    return float(str(np.float32(value)))


def _is_plain_number(text: str) -> bool:
    return text.removeprefix("-").isdecimal() and text != "-0"
