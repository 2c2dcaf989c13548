"""Dates and periods in their usual spellings, respelt as 2020-01-31, 2020-01 and 2020Q1."""

import datetime
import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

Order: TypeAlias = Literal["dmy", "mdy"]
ORDERS: tuple[Order, Order] = ("dmy", "mdy")

# Spelt out, because the calendar module follows the machine's language.
MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number
    for number, name in enumerate(MONTHS.split(), start=1)
    for spelling in (name, name[:3])
}
_Y, _M, _D, _NAME = r"(?P<y>(?:1[89]|2[01])\d\d)", r"(?P<m>\d\d?)", r"(?P<d>\d\d?)", "(?P<m>[a-z]+)"
_MIDNIGHT = r"(?:[ t]00?:00(?::00(?:\.0+)?)?)?"
_SPELLINGS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"{_Y}[-/.]{_M}[-/.]{_D}{_MIDNIGHT}",
        rf"{_D}\. ?{_M}\. ?{_Y}{_MIDNIGHT}",
        rf"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]{_Y}{_MIDNIGHT}",
        rf"{_D}\.?[- ]?{_NAME}\.?[- ]?{_Y}",
        rf"{_NAME}\.? {_D},? {_Y}",
        rf"{_Y}(?:[-/]|[- ]?m){_M}",
        rf"{_M}[-/]{_Y}",
        rf"(?P<m>\d\d)\.{_Y}",
        rf"{_Y}[- ]?{_NAME}",
        rf"{_NAME}\.?[- ]?{_Y}",
        rf"{_Y}[-/ ]?q(?P<q>[1-4])",
        rf"q(?P<q>[1-4])[-/ ]?{_Y}",
    )
]


def respelt(texts: Iterable[str], order: Order) -> list[str] | None:
    """The texts in the one spelling, if they are all days, all months or all quarters."""
    found: list[str] = []
    are_spans = True  # 2010/11 and 2011/12 are school years or seasons
    spelling = _SPELLINGS[0]
    for text in texts:
        # No text fits two spellings, and most fit that of the one before.
        if (match := spelling.fullmatch(text.lower()) or _match(text.lower())) is None:
            return None
        spelling, date = match.re, _respelt(match.groupdict(), order)
        if date is None or (found and len(date) != len(found[0])):
            return None
        are_spans = are_spans and text[4:] == f"/{(int(date[:4]) + 1) % 100:02}"
        found.append(date)
    return None if are_spans else found


def depend_on_order(texts: Iterable[str]) -> bool:
    """Whether some of the texts start like 01/02."""
    return re.search(r"^\d\d?[-/]\d\d?[-/]", "\n".join(texts), re.MULTILINE) is not None


def ambiguity(name: str) -> str:
    """The message for a column of dates that both orders can read."""
    return (
        f"In column {name!r} either the day or the month could come first. "
        "Read the file with dates='dmy' or dates='mdy'."
    )


def _match(text: str) -> re.Match[str] | None:
    return next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)


def _respelt(parts: dict[str, str], order: Order) -> str | None:
    if "q" in parts:
        return f"{parts['y']}Q{parts['q']}"
    if "first" in parts:
        parts |= {order[0]: parts["first"], order[1]: parts["second"]}
    try:
        month = _MONTH_NUMBERS.get(parts["m"]) or int(parts["m"])
        date = datetime.date(int(parts["y"]), month, int(parts.get("d", 1))).isoformat()
    except ValueError:
        return None
    return date if "d" in parts else date[:7]
