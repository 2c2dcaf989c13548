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
GIANTS = 50
"""The largest one in so many errors are left out of a fit."""
UNCHANGED, ROUNDING = 1e-9, 1e-3


def rebuilt_amounts(files: Files, keys: Sequence[str]) -> Iterator[Restoration]:
    """By a sum over a record or a household, and failing that by `check_output`."""
    true, shown, tails, is_ours = {}, {}, {}, bool(files.public.cleared)
    for name, column in files.columns.items():
        is_design = name in (*files.public.design.names, files.household)
        # Our own bands come with their means, from which any total is worked out again.
        is_read = column.original.is_numeric and (column.public.is_numeric or not is_ours)
        if is_read and not is_design and (after := column.as_amounts()) is not None:
            before = column.original.as_numbers()[files.source]
            # A key's blanks and random changes are tested with the other keys'.
            is_same = np.isclose(before, after, rtol=UNCHANGED, atol=0) | (name in keys)
            is_same |= not is_ours and _is_rescaled(before, after)
            true[name], shown[name] = before, np.where(is_same, before, after)
            if column.is_exact:
                tails[name] = ~is_same
    if not true:
        return
    new = () if is_ours else files.public.data.columns.difference([*files.original.frame])
    added = {n: x.as_numbers() for n in new if (x := files.public.table.categories(n)).is_numeric}
    leaks = find_identities(true | added, shown | added, tails, files.true_homes)
    summed = {x.column: x for name in added for x in _by_new_total(name, added[name], true, shown)}
    summed |= {x.target: Restoration(x.target, x.source, x.restored) for x in leaks}
    yield from summed.values()
    for name in [name for name in true if name not in summed]:
        checkpoint()
        if count := _predicted(true[name] - shown[name], shown | added):
            yield Restoration(name, "the other numbers together", count)


def _is_rescaled(before: Floats, after: Floats) -> bool:
    """Other units, or a weight with a mean of 1, hide nothing."""
    factor = np.nansum(np.abs(after)) / (np.nansum(np.abs(before)) or 1)
    return bool(factor > 0 and np.allclose(before * factor, after, 1e-6, 0, equal_nan=True))


def _by_new_total(
    name: str, total: Floats, true: Mapping[str, Floats], shown: Mapping[str, Floats]
) -> Iterator[Restoration]:
    """A total that the original lacks. Its formula is learnt where nothing is masked.

    Rows with the same mask were related to their records in any order, so a total need only be
    that of one of them.
    """
    before, after = (np.nan_to_num(np.column_stack([*x.values()])) for x in (true, shown))
    total, is_masked = np.nan_to_num(total), before != after
    is_plain = ~is_masked.any(axis=1)
    if is_plain.all() or np.unique(total[is_plain]).size < LEAST_ROWS + len(true):
        return
    slopes = np.linalg.lstsq(after[is_plain], total[is_plain])[0]
    gaps, spread = np.abs(total - after @ slopes), total.std()
    if (slack := 2 * gaps[is_plain].max() + UNCHANGED * spread) > ROUNDING * spread:
        return
    totals = np.sort(before[~is_plain] @ slopes)
    is_true = np.searchsorted(totals, total + slack) > np.searchsorted(totals, total - slack)
    is_told = is_true & (gaps > slack)
    is_masked &= np.abs((before - after) * slopes) > slack
    for part, rows in zip(true, is_masked.T, strict=True):
        if (count := int(np.sum(rows & is_told))) > rows.sum() / 2:
            yield Restoration(part, name, count)


def _predicted(error: Floats, shown: Mapping[str, Floats]) -> int:
    """How many values are restored, if the published numbers give what the mask changed."""
    rows = np.flatnonzero(np.nan_to_num(error))
    # A giant's error is nearly all the variance, and its own published amount would explain that.
    by_size = rows[np.argsort(np.abs(error[rows]), kind="stable")]
    some = by_size[: rows.size - rows.size // GIANTS : rows.size // MOST_ROWS + 1]
    outputs = pd.DataFrame(np.nan_to_num([x[some] for x in shown.values()]).T).add_prefix("x")
    outputs = outputs.loc[:, outputs.nunique() > 1].iloc[:, : min(MOST_OUTPUTS, some.size // 5)]
    if np.unique(error[some]).size < LEAST_ROWS or outputs.empty:
        return 0
    with quietly():
        check = check_output(
            pd.DataFrame({"error": error[some]}), output=outputs, confidential=["error"]
        )
    return rows.size * bool(check.variables["r2_raw"].iloc[0] >= REBUILT)
