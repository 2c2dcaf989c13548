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
        reasons = [REASONS[blanks[value]] if value in blanks else -1 for value in values]
        numbers = [0 if value in blanks else value for value in values] if blanks else values
        return number_column(
            np.array([*numbers, 0], np.float64)[codes], np.array([*reasons, 0], np.int8)[codes]
        )
    texts = [blanks[value] if value in blanks else spell(value) for value in values]
    column = TextColumn.of_texts(codes, [*texts, ""])
    # Text in a typed file is meant as text, so it counts as numbers only if nothing is lost.
    if column.numerals and all(text in REASONS or _is_plain_number(text) for text in texts):
        return column.as_numbers(".")
    if any(issubclass(kind, datetime.date) for kind in kinds):
        return column.as_text()
    return dated(name, column, column.as_dates(), spelling)


def distinct(values: Sequence[Any]) -> tuple[Ints, list[Any]]:
    """Each record's place among the distinct values; -1 for None and NaN."""
    codes, found = pd.factorize(np.fromiter(values, object, len(values)))
    return codes, found.tolist()


def shortest(value: float) -> float:
    """A single-precision number as it was typed: 0.7, not 0.699999988."""
    return float(str(np.float32(value)))


def _is_plain_number(text: str) -> bool:
    return text.removeprefix("-").isdecimal() and text != "-0"
