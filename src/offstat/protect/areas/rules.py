"""The rules that a published total must meet, and what they need to know of each area."""

from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.checks import require_number, require_whole
from offstat.core.errors import InputError

COUNT, TOTAL, FIRST, SECOND = range(4)
"""A summary's entries: the respondents with any amount, their total, and the two largest."""


class Rule(NamedTuple):
    """The limits of `aggregate_areas`. One that is not in force has a value that all meet."""

    n: int
    p: float
    two_largest: float
    margin: float

    @classmethod
    def of(cls, n: int, p: float | None, two_largest: float | None, margin: float | None) -> Self:
        """Check the user's arguments."""
        for name, share in {"p": p, "two_largest": two_largest, "margin": margin}.items():
            if share is not None and not 0 < require_number(name, share) <= 1:
                raise InputError(f"{name} must be a share above 0 and at most 1, such as 0.6.")
        shares = (float(p or 1), float(two_largest or 1), float(margin or 0))
        return cls(require_whole("n", n, least=2), *shares)


class Holdings(NamedTuple):
    """What the respondents hold in each area.

    `summaries` is by area, variable and entry, for respondents in just one area. Each of the
    others has a `holder` number and a row of `amounts` in `starts[area] : starts[area + 1]`.
    """

    summaries: Floats
    starts: Ints
    holder: Ints
    amounts: Floats
    records: Ints

    @classmethod
    def of(cls, amounts: Floats, area: Ints, respondent: Ints | None, size: int) -> Self:
        """Add up each respondent's `amounts`, which are not negative, within `size` areas."""
        records, spans = np.bincount(area, minlength=size), np.zeros(area.size, np.bool_)
        holder = area
        if respondent is not None:
            pairs, pair = np.unique(area * area.size + respondent, return_inverse=True)
            amounts = sums_by(pair, amounts, pairs.size)
            area, holder = np.divmod(pairs, area.size)
            spans = np.bincount(holder)[holder] > 1
        summaries = [_summary(x[~spans], area[~spans], size) for x in amounts.T]
        starts = np.searchsorted(area[spans], np.arange(size + 1))
        shared = np.ascontiguousarray(amounts[spans])
        return cls(np.stack(summaries, axis=1), starts, holder[spans], shared, records)


def sums_by(group: Ints, amounts: Floats, size: int) -> Floats:
    """The columns' sums in each of `size` groups."""
    return np.column_stack([np.bincount(group, x, size) for x in amounts.T]).astype(np.float64)


def remainders_of(values: Floats) -> list[Floats]:
    """What a reader gets by taking a part from its whole, which must be protected as well.

    One column is part of another if it is larger in no record. One of noughts and ones is part of
    the number of records.
    """
    columns = [np.ascontiguousarray(x) for x in values.T]
    found = [1 - x for x in columns if ((x == 0) | (x == 1)).all()]
    for whole in columns:
        parts = [x for x in columns if x is not whole and (x <= whole).all()]
        for taken in [*parts, *[np.sum(parts, axis=0)] * (len(parts) > 1)]:
            found.append(np.where(np.isclose(whole, taken, 1e-12, 0), 0, whole - taken))
    return [x for x in found if x.any() and (x >= 0).all()]


def _summary(amounts: Floats, area: Ints, size: int) -> Floats:
    first, second = np.zeros(size), np.zeros(size)
    np.maximum.at(first, area, amounts)
    is_first = amounts == first[area]
    np.maximum.at(second, area, np.where(is_first, 0, amounts))
    second = np.where(np.bincount(area, is_first, size) > 1, first, second)
    counts, totals = sums_by(area, np.column_stack([amounts > 0, amounts]), size).T
    return np.column_stack([counts, totals, first, second])
