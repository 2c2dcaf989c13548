"""The last resort against a weight that gives keys away: average it among identical rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offstat.core.cells import find_cells, side_by_side
from offstat.io.codebook import Blank
from offstat.release.leaks import Leak, LeakError, find_leaks
from offstat.release.release import Release
from offstat.release.steps import MeanWeights, Suppression


def average_weights(
    release: Release, leaks: Sequence[Leak], keys: Sequence[str], design_weight: str | None
) -> Release:
    """Give rows with the same keys their mean weight, where the weight causes `leaks`.

    With a `design_weight`, only the ratio to it is averaged, which keeps any oversampling.
    """
    table, weight = release.table, leaks[0].source
    hides = tuple(dict.fromkeys(leak.target for leak in leaks))
    columns = {key: table.categories(key) for key in keys}
    cells = find_cells(side_by_side([column.codes for column in columns.values()]))
    everywhere = any(leak.by != "suppression" for leak in leaks)
    where = np.full(len(table), everywhere)
    for key in set(hides) & set(keys):
        where |= columns[key].is_blank(Blank.SUPPRESSED)
    # A mean hides a level only among rows that differ on it, which the pooled rule ensures.
    mixed = all(s.rule == "pooled" for s in release.mechanism if isinstance(s, Suppression))
    if not mixed or not set(hides) <= set(keys) or cells.size[cells.of_record[where]].min() < 2:
        raise LeakError(leaks)
    if design_weight is not None:
        base = table.quantities(design_weight)
        if still := find_leaks(design_weight, base, release.hidden, is_weight=True):
            raise LeakError(still)
    weights, shares = table.positives(weight), table.weights(design_weight)
    ratio = (cells.total(weights) / cells.total(shares))[cells.of_record]
    step = MeanWeights(
        column=weight,
        keys=tuple(keys),
        hides=hides,
        everywhere=everywhere,
        adjustment_only=design_weight is not None,
    )
    hidden = tuple(
        replace(h, peers=(*h.peers, weight))
        if h.column in hides and (everywhere or h.by == "suppression")
        else h
        for h in release.hidden
    )
    averaged = table.with_numbers(weight, np.where(where, shares * ratio, weights))
    return replace(release, hidden=hidden).then(step, averaged)
