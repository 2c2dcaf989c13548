"""Which record of the original lies behind each public row.

The office needs that to tell a right match from a false one. Where several records could be behind
a row, any of them will do: they agree on all that is published exactly.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats, Ints
from offstat.core.cells import ANY, find_cells, side_by_side
from offstat.core.errors import InputError, counted, listing
from offstat.core.parallel import checkpoint
from offstat.workflow.audit.columns import Compared
from offstat.workflow.audit.recognising import is_count

ALIKE, TOLD_APART = 0.5, 0.8
MOST_DEMOTED, LARGEST_CLASS = 3, 1500
BY_LUCK = 1e-4


def unrelated(cause: str) -> InputError:
    """The error for files that cannot be compared."""
    return InputError(
        f"The public file cannot be related to the original: {cause}. Check that it was made from "
        "these records. If it was, audit a version that keeps their order."
    )


def relate(columns: Sequence[Compared], keys: Sequence[str], is_ours: bool, rng: Generator) -> Ints:
    """For each public row, its row in the original."""
    rows, records = columns[0].shown.size, columns[0].true.size
    if rows > records:
        raise unrelated("it has more records")
    varied = [x for x in columns if np.ptp(x.true) > 0 and (x.shown != ANY).any()]
    exact = [column for column in varied if column.is_exact]
    if rows == records and varied and not is_ours:
        likeness = {column.name: _likeness(column) for column in varied}
        if min(likeness[x.name] for x in exact or varied if x.name in likeness) > ALIKE:
            return np.arange(rows)
    source = _assigned(exact, [], rng) if exact else np.full(rows, -1)
    for _ in range(MOST_DEMOTED * (not is_ours)):
        if (source >= 0).all() or len(exact) < 2:
            break
        # Values that were only exchanged have their old counts.
        options = [[x for x in exact if x is not column] for column in exact]
        options.sort(key=lambda rest: sum(is_count(x.public) for x in rest))
        exact = min(options, key=lambda rest: np.sum(_assigned(rest, [], rng) < 0))
        source = _assigned(exact, [], rng)
    if not exact:
        raise unrelated("no column has kept its values")
    if (source < 0).any():
        raise unrelated(f"{counted(int(np.sum(source < 0)), 'row')} of it fit no record")
    if rows < records and _chance_of_fitting(exact) > BY_LUCK:
        raise unrelated("it has fewer records, and another sample would fit as well")
    kept = {column.name for column in exact}
    changed = [
        x for x in varied if x.name not in kept and (x.name in keys or not is_count(x.public))
    ]
    if not is_ours and (blurred := [column.name for column in changed if column.name in keys]):
        cells = find_cells([column.true for column in exact])
        if np.mean(cells.size[cells.of_record[source]] == 1) < TOLD_APART:
            raise unrelated(
                f"the values of {listing(blurred)} differ, and the other columns do not tell the "
                "records apart"
            )
    return _assigned(exact, changed, rng) if changed else source


def _chance_of_fitting(exact: Sequence[Compared]) -> float:
    """The chance that a new sample of this size has no row more often than the original does."""
    from scipy.special import betainc

    rows, records = exact[0].shown.size, exact[0].true.size
    shown, true = side_by_side([x.shown for x in exact]), side_by_side([x.true for x in exact])
    is_seen = shown != ANY
    whole = shown[is_seen.all(axis=1)]
    ours, theirs = np.split(find_cells(np.vstack([whole, true])).of_record, [len(whole)])
    held = np.bincount(theirs)[np.unique(ours)]
    # A cell's new count is negative binomial, and unseen cells are as common as unique records.
    stays_within = betainc(held, held + 1, records / (records + rows)).prod()
    uniques = np.sum(find_cells(true * is_seen.all(axis=0)).size == 1)
    return float(stays_within * np.exp(-rows * uniques / records))


def _likeness(column: Compared) -> float:
    """How far the two agree row by row: 0 by chance, and 1 if they are the same."""
    seen = column.shown != ANY
    shown, true = column.shown[seen], column.true[seen]
    shares = [np.bincount(x, minlength=column.levels.size) / x.size for x in (shown, true)]
    chance = shares[0] @ shares[1]
    if chance == 1:
        return 1.0
    likeness = (np.mean(shown == true) - chance) / (1 - chance)
    if column.levels.dtype.kind == "f" and np.ptp(shown) > 0 and np.ptp(true) > 0:
        ranks = np.argsort(np.argsort(column.levels.to_numpy()))
        likeness = max(likeness, np.corrcoef(ranks[shown], ranks[true])[0, 1])
    return float(likeness)


def _assigned(exact: Sequence[Compared], changed: Sequence[Compared], rng: Generator) -> Ints:
    """Rows with the fewest blanks choose first among the records that fit; -1 if none does."""
    shown, true = side_by_side([x.shown for x in exact]), side_by_side([x.true for x in exact])
    patterns = find_cells((shown == ANY).astype(np.int32))
    source, is_free = np.full(len(shown), -1), np.ones(len(true), np.bool_)
    places = [_places(column) for column in changed]
    points = [np.column_stack(side) for side in zip(*places, strict=True)]
    for pattern in np.argsort(patterns.codes.sum(axis=1), kind="stable"):
        checkpoint()
        is_seen = patterns.codes[pattern] == 0
        rows = rng.permutation(np.flatnonzero(patterns.of_record == pattern))
        # An earlier row with blanks may have taken the one record that a later row fits.
        for may_share in (False, True)[: 1 + (not is_seen.all())]:
            if not (rows := rows[source[rows] < 0]).size:
                break
            records = rng.permutation(np.flatnonzero(is_free | may_share))
            both = np.vstack([shown[rows], true[records]]) * is_seen
            ours, theirs = np.split(find_cells(both).of_record, [rows.size])
            order, by_class = np.argsort(ours, kind="stable"), np.argsort(theirs, kind="stable")
            rows, ours, records, theirs = (
                rows[order],
                ours[order],
                records[by_class],
                theirs[by_class],
            )
            first, stop = (np.searchsorted(theirs, ours, side) for side in ("left", "right"))
            turn = np.arange(rows.size) - np.searchsorted(ours, ours)
            turn = turn % np.maximum(stop - first, 1) if may_share else turn
            found = first + turn < stop
            source[rows[found]] = records[(first + turn)[found]]
            for start in np.flatnonzero((turn == 0) & (stop > first + 1)) if points else ():
                own = rows[start : np.searchsorted(ours, ours[start], "right")]
                if own.size <= stop[start] - first[start]:
                    source[own] = _nearest(own, records[first[start] : stop[start]], *points)
            is_free[source[rows[found]]] = False
    return source


def _places(column: Compared) -> tuple[Floats, Floats]:
    """The public and the true values on a line. Different categories lie far apart."""
    place: Floats = np.arange(column.levels.size, dtype=np.float64) * 10
    if column.levels.dtype.kind == "f":
        numbers = column.levels.to_numpy()
        sizes = np.abs(numbers[np.nan_to_num(numbers) != 0])
        unit = np.quantile(sizes, 0.01) if sizes.size else 1.0
        place = np.nan_to_num(np.arcsinh(numbers / unit), nan=1e6)
    return np.append(place, np.nan)[column.shown], place[column.true]


def _nearest(rows: Ints, records: Ints, shown: Floats, true: Floats) -> Ints:
    """A record for each row, at the least total distance. No column counts for more than 1."""
    from scipy.optimize import linear_sum_assignment

    by_size, found = np.argsort(np.nansum(shown[rows], axis=1)), np.empty_like(rows)
    records = records[np.argsort(true[records].sum(axis=1))]
    count = -(-rows.size * records.size // LARGEST_CLASS**2)
    for some, among in zip(
        np.array_split(by_size, count), np.array_split(records, count), strict=True
    ):
        distance = np.zeros((some.size, among.size))
        for ours, theirs in zip(shown[rows[some]].T, true[among].T, strict=True):
            distance += np.fmin(np.abs(ours[:, None] - theirs), 1)
        found[some] = among[linear_sum_assignment(distance)[1]]
    return found
