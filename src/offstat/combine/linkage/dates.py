"""Dates as year, month and day in eight characters, however they were typed or mistyped."""

import re
from collections.abc import Sequence

import numpy as np

from offstat.core.arrays import Flags, Ints

_PARTS = re.compile(r"(\w{1,5})[-./ ]+(\w{1,3})[-./ ]+(\w{1,5})\.?(?:[ T]\d\d:\d\d.*)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBER_OF = {month: str(number) for number, month in enumerate(_MONTHS, 1)}
_VALID = re.compile(r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_LAYOUTS = ("ymd", "dmy", "mdy")
_SAMPLE = 400


def share_of_dates(texts: Sequence[str], counts: Ints) -> float:
    """The share of a column's records that hold a real date."""
    return max(_shares(texts, counts))


def standard_dates(texts: Sequence[str], counts: Ints) -> list[str]:
    """One file's distinct values, read in the layout that makes the most of them real dates.

    A typo stays a typo: the parts are put in order, and nothing is checked or corrected.
    """
    layout = _LAYOUTS[int(np.argmax(_shares(texts, counts)))]
    return [_standard(text, layout) for text in texts]


def _shares(texts: Sequence[str], counts: Ints) -> list[float]:
    step = len(texts) // _SAMPLE + 1
    some, weights = texts[::step], counts[::step]
    return [float(weights[_are_dates(some, x)].sum() / max(weights.sum(), 1)) for x in _LAYOUTS]


def _are_dates(texts: Sequence[str], layout: str) -> Flags:
    return np.array([bool(_VALID.fullmatch(_standard(text, layout))) for text in texts], np.bool_)


def _standard(text: str, layout: str) -> str:
    if match := _PARTS.fullmatch(text):
        first, middle, last = (_NUMBER_OF.get(part.lower(), part) for part in match.groups())
        if len(first) > 2 >= len(last):  # the year comes first, whatever the other values do
            layout = "ymd"
        elif len(last) > 2 >= len(first) and layout == "ymd":
            layout = "dmy"
    elif layout != "ymd" and len(text) in (7, 8):
        text = text.zfill(8)  # a column of numbers has lost its leading zeros
        first, middle, last = text[:2], text[2:4], text[4:]
    else:
        return text
    part = dict(zip(layout, (first, middle, last), strict=True))
    return part["y"] + part["m"].zfill(2) + part["d"].zfill(2)
