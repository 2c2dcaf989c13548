"""Respondents' answers and bounds, checked."""

from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io.table import Table

KINDS = ("answer and bounds", "answer only", "bounds only", "open top bracket", "nothing")


class Answers(NamedTuple):
    """By record, with NaN for what was not given. An open top bracket has no upper bound."""

    point: Floats
    lower: Floats
    upper: Floats
    weights: Floats

    @classmethod
    def read(
        cls, table: Table, answer: str | None, lower: str, upper: str, weights: Floats
    ) -> Self:
        """Take the columns, and refuse rows that contradict themselves."""
        x = np.full(len(table), np.nan) if answer is None else table.amounts(answer)
        a, b = table.amounts(lower), _upper_bounds(table, upper)
        faults = {
            f"Column {lower!r} is above {upper!r} in {{}}. Correct them.": a > b,
            f"Column {answer!r} is outside its bounds in {{}}. Correct them, or blank the bounds "
            "or the answer.": (x < a) | (x > b),
            f"Column {lower!r} is blank in {{}}, where only {upper!r} is given. Enter the least "
            "possible amount, such as 0.": np.isnan(x) & np.isnan(a) & ~np.isnan(b),
        }
        for message, is_faulty in faults.items():
            if is_faulty.any():
                raise InputError(which_rows(is_faulty).join(message.rsplit("{}", 1)))
        return cls(x, a, b, weights)

    @property
    def width(self) -> Floats:
        """NaN unless both bounds were given."""
        return self.upper - self.lower

    @property
    def middle(self) -> Floats:
        """Halfway between the bounds."""
        return (self.lower + self.upper) / 2

    @property
    def has_point(self) -> Flags:
        """Who gave an answer."""
        return ~np.isnan(self.point)

    @property
    def has_bounds(self) -> Flags:
        """Who gave both bounds."""
        return ~np.isnan(self.width)

    @property
    def is_open(self) -> Flags:
        """Who gave only a lower bound."""
        return ~np.isnan(self.lower) & np.isnan(self.upper) & np.isnan(self.point)

    @property
    def shows_position(self) -> Flags:
        """Who gave an answer, and bounds that differ."""
        return self.has_point & (self.width > 0)

    @property
    def kind(self) -> Ints:
        """Each record's place in `KINDS`."""
        tests = [self.has_point & self.has_bounds, self.has_point, self.has_bounds, self.is_open]
        return np.select(tests, range(len(tests)), len(tests))

    def take(self, which: Ints | Flags) -> Self:
        """Only these records."""
        return type(self)(*(part[which] for part in self))


def _upper_bounds(table: Table, name: str) -> Floats:
    """With infinity, however it is spelt, as a blank."""
    column = table.categories(name)
    if column.is_numeric:
        endless = column.values.to_numpy(np.float64) == np.inf
    else:
        endless = np.isin(
            [x.casefold().lstrip("+") for x in column.value_levels], ["inf", "infinity"]
        )
    if not endless.any():
        return table.amounts(name)
    place = np.where(endless, -1, np.cumsum(~endless) - 1)
    codes = np.append(place, [-1] * len(column.blanks)).astype(np.int64)[column.codes]
    return table.with_column(name, column.with_blanks(codes, column.values[~endless])).amounts(name)
