"""The last resort against a weight that gives keys away: average it among identical rows."""

from collections.abc import Sequence

import numpy as np

from offstat.core.cells import find_cells, is_shared
from offstat.release.known import structure_of
from offstat.release.leaks import Leak, LeakError, weight_leaks
from offstat.release.release import Release
from offstat.release.steps import MeanWeights, Suppression


def average_weights(
    release: Release, leaks: Sequence[Leak], keys: Sequence[str], design_weight: str | None
) -> Release:
    """Give rows with the same keys their mean weight, where the weight causes `leaks`.

    With a `design_weight`, only the ratio to it is averaged, which keeps any oversampling.
    """
    table, weight = release.table, leaks[0].source
    household = structure_of(release.mechanism).household
    alike = {key: table.categories(key).codes for key in keys}
    hides, sizes = tuple(dict.fromkeys(leak.target for leak in leaks)), []
    if household is not None:
        homes = table.groups(household)
        alike = {key: codes for key, codes in alike.items() if is_shared(codes, homes.codes)}
        sizes = [homes.counts[homes.codes]]
    step = MeanWeights(
        column=weight,
        keys=tuple(alike),
        hides=hides,
        household=household,
        everywhere=any(leak.by != "suppression" for leak in leaks),
        adjustment_only=design_weight is not None,
    )
    rows = step.rows(table)
    cells = find_cells([*alike.values(), *sizes, rows.astype(np.int32)])
    # A mean hides a level only among rows that differ on it, which the pooled rule ensures.
    mixed = all(s.rule == "pooled" for s in release.mechanism if isinstance(s, Suppression))
    if not mixed or not set(step.hides) <= set(keys) or cells.size[cells.of_record[rows]].min() < 2:
        raise LeakError(leaks, can_lock=False)
    if design_weight is not None:
        base = table.quantities(design_weight)
        if still := weight_leaks(design_weight, base, release.hidden, table):
            raise LeakError(still)
    weights, shares = table.positives(weight), table.weights(design_weight)
    ratio = (cells.total(weights) / cells.total(shares))[cells.of_record]
    return release.then(step, table.with_numbers(weight, np.where(rows, shares * ratio, weights)))
