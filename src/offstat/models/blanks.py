"""The rows that a regression can use."""

import numpy as np

from offstat.core.arrays import Flags
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io.table import Table


def complete_rows(table: Table, *, drop_blanks: bool) -> Table:
    """The rows with a value in every column. Others are refused, unless they may be dropped."""
    is_complete = np.ones(len(table), np.bool_)
    for name in table.frame.columns:
        has_value = _has_value(table, name)
        if not (drop_blanks or has_value.all()):
            raise InputError(
                f"Column {name!r} is blank in {which_rows(~has_value)}. Fill them, or leave such "
                "rows out with drop_blanks."
            )
        is_complete &= has_value
    if not is_complete.any():
        raise InputError("The data have no complete row.")
    return table if is_complete.all() else table.rows(np.flatnonzero(is_complete))


def _has_value(table: Table, name: str) -> Flags:
    if table.frame[name].dtype.kind in "iuf":  # encoding a million amounts takes a while
        return table.frame[name].notna().to_numpy()
    return table.categories(name).has_value
