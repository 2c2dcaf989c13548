"""Groups for the amounts of records whose pattern of zeros and signs is too rare for one."""

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.protect.microaggregation.exact import best_runs


def hosts_by_sign(values: Floats, stratum: Ints, group: Ints, k: int) -> Ints:
    """Each value's group, by record and column. `group` is -1 for a record that has none.

    Such records' amounts are grouped one column at a time, within their stratum and sign. If under
    k are left over, each joins the group with the nearest amount.
    """
    hosts, free = np.repeat(group[:, None], values.shape[1], axis=1), group.max() + 1
    for column, host in zip(values.T, hosts.T, strict=True):
        kind = np.where(np.isnan(column), -1, 2 * stratum + (column > 0))
        for own in np.unique(kind[(group < 0) & (kind >= 0)]):
            loose, placed = (np.flatnonzero((kind == own) & x) for x in (group < 0, group >= 0))
            if loose.size >= k:
                host[loose] = free + best_runs(column[loose], np.ones(loose.size), k)
            elif placed.size:
                gaps = np.abs(column[loose, None] - column[placed])
                host[loose] = group[placed[gaps.argmin(axis=1)]]
            else:
                host[loose] = free
            free += loose.size
    return hosts
