"""What the order of the rows tells: the input's order, or the values that they were sorted by."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Ints
from offstat.core.cells import ANY, find_cells, side_by_side
from offstat.release.leaks import COLUMN_SKILL
from offstat.workflow.audit.columns import Compared
from offstat.workflow.audit.counting import among_whole
from offstat.workflow.audit.files import Files
from offstat.workflow.audit.findings import Finding
from offstat.workflow.audit.recognising import is_serial

ROW_ORDER = "the order of the rows"
IN_ORDER, LEAST_SORTED = 0.5, 30


def order_findings(files: Files) -> Iterator[Finding]:
    """Whether the rows come in the input's order, or its reverse, or in long runs of it."""
    if _is_in_order(files, np.arange(len(files))):
        text = "The rows keep the input's order, which may tell who they are. Shuffle them."
        yield Finding("row order", "", ROW_ORDER, len(files), "review", text)
        return
    table = files.public.table
    for name in () if files.public.cleared else table.frame.columns.difference([*files.columns]):
        column = table.categories(name)
        if is_serial(column) and _is_in_order(files, np.argsort(column.codes)):
            text = f"Column {name!r} gives the input's order back. Leave it out."
            yield Finding("row order", "", name, len(files), "review", text)


def by_order(files: Files, column: Compared) -> Flags:
    """Blanks between two equal values, if that value is theirs too often for chance."""
    seen = column.shown != ANY
    values = pd.Series(column.shown).where(seen)
    before, after = values.ffill().to_numpy(), values.bfill().to_numpy()
    rows, is_told = np.flatnonzero(~seen & (before == after)), np.zeros(len(files), np.bool_)
    if not rows.size:
        return is_told
    guess, truth = before[rows].astype(np.int32), column.true[files.source]
    counts = np.bincount(column.shown[seen])
    changes = np.count_nonzero(np.diff(column.shown[seen]))
    if changes < np.count_nonzero(counts) and seen.sum() - counts.max() >= LEAST_SORTED:
        # The file is sorted. Rows that look alike were related to their records in any order.
        looks = [x.shown for x in files.columns.values() if x.is_exact or x is column]
        alike = find_cells(looks).of_record.astype(np.int32)
        is_right = among_whole(
            side_by_side([alike[rows], guess]), side_by_side([alike, truth])[~seen]
        )
        is_told[rows] = is_right & (is_right.mean() >= COLUMN_SKILL)
    elif files.homes is None:  # published members are side by side on purpose
        is_right, is_first = guess == truth[rows], seen[rows - 1]
        shares = np.bincount(truth[~seen], minlength=counts.size) / np.sum(~seen)
        blind, errors = np.sum(1 - shares[guess[is_first]]), np.sum(~is_right[is_first])
        is_told[rows] = is_right & (blind >= LEAST_SORTED and errors <= (1 - COLUMN_SKILL) * blind)
    return is_told


def _is_in_order(files: Files, order: Ints) -> bool:
    return _follows_its_source(files, order) or (
        not files.public.cleared and _could_be_in_order(files, order)
    )


def _follows_its_source(files: Files, order: Ints) -> bool:
    source = files.source[order]
    if files.homes is not None:  # members are adjacent in any case
        source = source[np.sort(np.unique(files.homes[order], return_index=True)[1])]
    if source.size <= 2 or np.ptp(source) == 0:
        return False
    trend = abs(np.corrcoef(np.arange(source.size), source)[0, 1])
    rising = abs(2 * np.mean(np.diff(source) > 0) - 1)
    return bool(max(trend, rising) > max(IN_ORDER, min(5 / np.sqrt(source.size), 0.999)))


def _could_be_in_order(files: Files, order: Ints) -> bool:
    """Where many rows look alike: whether they read as the input with some left out.

    So few columns may be shown that any order would. A few fixed reorderings test that.
    """
    exact = [column for column in files.columns.values() if column.is_exact]
    if not exact:
        return False
    shown, true = side_by_side([x.shown for x in exact]), side_by_side([x.true for x in exact])
    shown = shown[order][(shown[order] != ANY).all(axis=1)]
    ours, theirs = np.split(find_cells(np.vstack([shown, true])).of_record, [len(shown)])
    others = (np.random.default_rng(seed).permutation(ours) for seed in range(20))
    is_kept = _is_within(ours, theirs) or _is_within(ours[::-1], theirs)
    return is_kept and ours.size >= LEAST_SORTED and not any(_is_within(x, theirs) for x in others)


def _is_within(part: Ints, whole: Ints) -> bool:
    rest = iter(whole.tolist())
    return all(value in rest for value in part.tolist())
