"""Putting a recomputed column in a release, with the shifts that restore its distribution."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Floats, Ints
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.protect.range_means import DOMINANCE
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Derived

MOST_KNOTS, LEAST_IN_BIN = 100, 30
SAME = 1e-9


def with_derived(
    release: Release,
    *,
    column: str,
    rule: str,
    sources: Sequence[str],
    values: Floats,
    household: str | None = None,
) -> Release:
    """Replace a column, which still has its true values, by the `values` that its rule now gives.

    A value that is NaN only now becomes suppressed. Give `household` if there are households: the
    least numbers of holders then count them.
    """
    table = release.table
    before = table.quantities(column)
    true = before.as_numbers()
    is_same = np.isclose(values, true, rtol=SAME, atol=0, equal_nan=True)
    step = Derived(column=column, rule=rule, sources=tuple(sources), is_changed=not is_same.all())
    if not step.is_changed:
        return release.then(step, table)
    both = ~np.isnan(values + true) & (values != 0)
    holder = np.arange(len(table)) if household is None else table.groups(household).codes
    weights = table.weights(release.design.weight)
    # Members who share a value are one holder of it.
    units = pd.DataFrame({"holder": holder, "true": np.where(is_same, values, true), "new": values})
    units = (
        units.assign(weight=weights)[both].groupby(["holder", "true", "new"], as_index=False).sum()
    )
    step = _with_shifts(step, *(units[name].to_numpy() for name in units))
    history = [s for s in release.mechanism if set(s.changes) & set(sources)]
    step = msgspec.structs.replace(step, is_unbiased=all(s.keeps_expectations for s in history))
    after = Categories.of(pd.Series(values), before.reasons())
    after = after.blanked(np.isnan(values) & before.has_value, Blank.SUPPRESSED)
    release = replace(release, amounts={column: true, **release.amounts})
    return release.then(step, table.with_column(column, after))


def _with_shifts(step: Derived, holder: Ints, true: Floats, new: Floats, w: Floats) -> Derived:
    """Cut both distributions at the same ranks, and make the published bins' means the true ones.

    Whoever knows the unchanged values learns each bin's sum of the changed ones. So in both orders
    a bin has no holder of a changed value, or ten; and none makes up most of an open bin's change.
    """
    changed = np.flatnonzero(true != new)
    counts = np.zeros(true.size)
    counts[changed[np.unique(holder[changed], return_index=True)[1]]] = 1
    if counts.sum() < LEAST_HOLDERS:
        return msgspec.structs.replace(step, is_dominated=bool(changed.size))
    by_new, by_true = np.argsort(new), np.argsort(true)
    ends = _bin_ends(new[by_new], w[by_new], counts[by_new], w[by_true], counts[by_true])
    cuts = np.append(0, np.cumsum(w[by_new])[ends - 1])
    starts, ranked, is_dominated = np.append(0, ends[:-1]), true[by_true], False
    for side in (0, -1):  # only in the two open bins can one value lie far from the rest
        rows = by_true[starts[side] : ends[side]]
        distance = np.abs(true[rows] - np.median(true[rows])) * (true != new)[rows]
        far = np.argmax(distance)
        change = np.abs(true - new)[rows]
        if distance[far] > DOMINANCE * distance.sum() and change[far] > change.sum() / 2:
            ranked[starts[side] + far] = np.clip(true[rows[far]], *np.sort(true[rows])[[1, -2]])
            is_dominated = True
    people, amounts = (np.append(0, np.cumsum(x)) for x in (w[by_true], w[by_true] * ranked))
    wanted = np.diff(np.interp(cuts, people, amounts))
    shown = np.add.reduceat((w * new)[by_new], starts)
    knots = np.array([float(f"{knot:.9g}") for knot in shown / np.diff(cuts)])
    if (np.diff(knots) > 0).all():
        # Each value takes its shift from the two knots beside it.
        place = np.interp(new[by_new], knots, np.arange(knots.size))
        left, bins = place.astype(np.int64), np.repeat(np.arange(ends.size), ends - starts)
        parts = np.zeros((ends.size, ends.size + 1))
        np.add.at(parts, (bins, left), w[by_new] * (1 + left - place))
        np.add.at(parts, (bins, left + 1), w[by_new] * (place - left))
        shifts = np.linalg.solve(parts[:, :-1], wanted - shown)
    else:
        knots, shifts = knots[:1], np.array([(wanted - shown).sum() / cuts[-1]])
    return msgspec.structs.replace(
        step,
        knots=tuple(knots.tolist()),
        shifts=tuple(float(f"{shift:.3g}") for shift in shifts),
        is_dominated=is_dominated,
    )


def _bin_ends(new: Floats, w: Floats, counts: Floats, w_true: Floats, counts_true: Floats) -> Ints:
    """Places in the published order. No bin ends between equal values."""
    reached = np.cumsum(w)
    in_true = np.searchsorted(np.cumsum(w_true), reached * (1 + SAME), "right")
    held = np.cumsum(counts), np.append(0, np.cumsum(counts_true))[in_true]
    free = np.append(np.flatnonzero(np.diff(new) > 0), new.size - 1)
    least, last, ends = max(LEAST_IN_BIN, new.size // MOST_KNOTS), -1, list[int]()
    while True:
        before = [x[last] if ends else 0 for x in held]
        last = int(free[np.searchsorted(free[:-1], last + least)])
        if any(x[last] > start for x, start in zip(held, before, strict=True)):
            needed = (
                np.searchsorted(x, n + LEAST_HOLDERS) for x, n in zip(held, before, strict=True)
            )
            last = int(free[np.searchsorted(free[:-1], max(last, *needed))])
        if new.size - 1 - last < least or any(x[-1] - x[last] < LEAST_HOLDERS for x in held):
            return np.array([*ends, new.size])
        ends.append(last + 1)
