"""Rebuilding masked amounts from the other published numbers."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.errors import quietly
from offstat.core.parallel import checkpoint
from offstat.protect.outputs.checking import check_output
from offstat.release.identities import find_identities
from offstat.workflow.audit.files import Files
from offstat.workflow.audit.findings import Restoration

REBUILT = 0.99
LEAST_ROWS, MOST_ROWS, MOST_OUTPUTS = 30, 1000, 40
UNCHANGED = 1e-9


def rebuilt_amounts(files: Files, keys: Sequence[str]) -> Iterator[Restoration]:
    """By a sum over a record or a household, and failing that by `check_output`."""
    true, shown, tails = {}, {}, {}
    for name, column in files.columns.items():
        is_design = name in (*files.public.design.names, files.household)
        if column.public.is_numeric and column.original.is_numeric and not is_design:
            before, after = column.original.as_numbers()[files.source], column.public.as_numbers()
            # A key's blanks and random changes are tested with the other keys'.
            is_same = np.isclose(before, after, rtol=UNCHANGED, atol=0) | (name in keys)
            true[name], shown[name] = before, np.where(is_same, before, after)
            if column.is_exact:
                tails[name] = ~is_same
    summed = find_identities(true, shown, tails, files.true_homes) if true else []
    yield from (Restoration(leak.target, leak.source, leak.restored) for leak in summed)
    for name in true.keys() - {leak.target for leak in summed}:
        checkpoint()
        if count := _predicted(true[name] - shown[name], shown):
            yield Restoration(name, "the other numbers together", count)


def _predicted(error: Floats, shown: Mapping[str, Floats]) -> int:
    """How many values are restored, if the published numbers give what the mask changed."""
    rows = np.flatnonzero(np.nan_to_num(error))
    some = rows[:: rows.size // MOST_ROWS + 1]
    outputs = pd.DataFrame(np.nan_to_num([x[some] for x in shown.values()]).T).add_prefix("x")
    outputs = outputs.loc[:, outputs.nunique() > 1].iloc[:, : min(MOST_OUTPUTS, some.size // 5)]
    if np.unique(error[some]).size < LEAST_ROWS or outputs.empty:
        return 0
    with quietly():
        check = check_output(
            pd.DataFrame({"error": error[some]}), output=outputs, confidential=["error"]
        )
    return rows.size * bool(check.variables["r2_raw"].iloc[0] >= REBUILT)
