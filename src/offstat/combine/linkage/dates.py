"""Dates as year, month and day in eight characters, however they were typed or mistyped."""

import re
from collections.abc import Sequence

import numpy as np

from offstat.core.arrays import Flags, Ints
from offstat.io.dates import MONTHS

_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_PARTS = re.compile(r"(\w{1,9})[-./, ]+(\w{1,9})[-./, ]+(\w{1,5})\.?(?:[ T:]\d\d?:\d\d.*)?")
_JOINED = re.compile(r"(\d{1,4})([A-Za-z]{3})(\d{1,4})(?:[ T:]\d\d?:\d\d.*)?")
_MARKED = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]?")
_NUMBER_OF = {
    month[:length]: str(number)
    for number, month in enumerate(MONTHS.split(), 1)
    for length in (3, 4, None)
}
_NO_CENTURY = "00"
_VALID = re.compile(r"(00|1[89]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_LAYOUTS = ("ymd", "dmy", "mdy")
_SAMPLE = 400


def share_of_dates(texts: Sequence[str], counts: Ints) -> float:
    """The share of a column's records that hold a real date."""
    return max(_shares(texts, counts))


def standard_dates(files: Sequence[tuple[Sequence[str], Ints]]) -> list[str]:
    """The files' distinct values, each file's in the layout that makes the most of them dates.

    A typo stays a typo: the parts are put in order, and nothing is checked or corrected. If a
    file gives no centuries, none is compared.
    """
    dates, has_centuries = [], True
    for texts, counts in files:
        shares = _shares(texts, counts)
        layout = _LAYOUTS[int(np.argmax(shares))]
        own = [_standard(text, layout) for text in texts]
        if 2 * sum(date.startswith(_NO_CENTURY) for date in own) > len(own):
            has_centuries = False
            if shares[1] == max(shares):  # as in 05/06/07, which could also start with the year
                own = [_standard(text, "dmy") for text in texts]
        dates += own
    return dates if has_centuries else [_NO_CENTURY + x[2:] if len(x) == 8 else x for x in dates]


def _shares(texts: Sequence[str], counts: Ints) -> list[float]:
    step = len(texts) // _SAMPLE + 1
    some, weights = texts[::step], counts[::step]
    return [float(weights[_are_dates(some, x)].sum() / max(weights.sum(), 1)) for x in _LAYOUTS]


def _are_dates(texts: Sequence[str], layout: str) -> Flags:
    return np.array([_is_date(text, layout) for text in texts], np.bool_)


def _is_date(text: str, layout: str) -> bool:
    """Digits alone need their century, as a code with leading zeros would pass without it."""
    date = _standard(text, layout)
    return bool(_VALID.fullmatch(date)) and not (text.isdigit() and date.startswith(_NO_CENTURY))


def _standard(text: str, layout: str) -> str:
    if _ISO.fullmatch(text):
        return text.replace("-", "")
    if match := _PARTS.fullmatch(text) or _JOINED.fullmatch(text) or _MARKED.fullmatch(text):
        first, middle, last = (_NUMBER_OF.get(part.lower(), part) for part in match.groups())
        if match[1].lower() in _NUMBER_OF:
            layout = "mdy"
        elif len(first) > 2 >= len(last):  # the year comes first, whatever the other values do
            layout = "ymd"
        elif len(last) > 2 >= len(first) and (layout == "ymd" or match[2].isalpha()):
            layout = "dmy"
    elif layout != "ymd" and len(text) in (7, 8):
        text = text.zfill(8)  # a column of numbers has lost its leading zeros
        first, middle, last = text[:2], text[2:4], text[4:]
    else:
        return text
    part = dict(zip(layout, (first, middle, last), strict=True))
    century = _NO_CENTURY if len(part["y"]) == 2 else ""
    return century + part["y"] + part["m"].zfill(2) + part["d"].zfill(2)
