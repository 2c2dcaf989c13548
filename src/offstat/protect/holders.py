"""Who holds a value: a record, or a household whose members share it."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from offstat.core.arrays import Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io.categories import Categories
from offstat.io.table import Table


class Holders(NamedTuple):
    """Each record's holder, and one record of each holder."""

    of_record: Ints
    first: Ints

    @classmethod
    def of(cls, table: Table, household: str | None, shared: Iterable[str | None] = ()) -> Self:
        """The records; or the households, whose members must agree on the `shared` columns."""
        if household is None:
            return cls(np.arange(len(table)), np.arange(len(table)))
        _, first, home = np.unique(
            table.groups(household).codes, return_index=True, return_inverse=True
        )
        for name in filter(None, shared):
            codes = table.categories(name).codes
            if (differs := codes != codes[first][home]).any():
                raise InputError(
                    f"Members of a household differ on {name!r}, in {which_rows(differs)}. "
                    "Give household only for columns that its members share."
                )
        return cls(home, first)

    def sums(self, values: Floats) -> Floats:
        """By holder."""
        return np.asarray(np.bincount(self.of_record, values), np.float64)


def identities(table: Table, household: str | None, id: str | None) -> NDArray[np.bytes_]:
    """What ties each record's draws to it: its household, its id, or failing those its row."""
    if household is not None:
        return as_bytes(table.groups(household))
    if id is None:
        return np.arange(len(table)).astype(np.bytes_)
    column = table.groups(id)
    if (repeated := column.counts[column.codes] > 1).any():
        raise InputError(
            f"Column {id!r} repeats an id in {which_rows(repeated)}. Give each record its own; "
            "for a value that a household shares, give household."
        )
    return as_bytes(column)


def as_bytes(column: Categories) -> NDArray[np.bytes_]:
    """Each record's level as it is written, which no other record has a say in."""
    if column.values.dtype.kind in "iu" and not column.blanks:
        return column.values.to_numpy(np.int64).astype(np.bytes_)[column.codes]
    return np.array([level.encode() for level in column.levels], np.bytes_)[column.codes]
