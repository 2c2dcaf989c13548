"""From the probabilities of pairs to one group for each person."""

import numpy as np
import pandas as pd

from offstat.combine.linkage.blocking import MOST_ALIKE
from offstat.combine.linkage.candidates import pair_keys
from offstat.combine.linkage.partitions import Neighbours
from offstat.combine.linkage.result import Scored
from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.errors import InputError
from offstat.core.kernel import kernel

CERTAIN = 1e100


def implied_links(records: int, forced: Codes, barred: Codes) -> Codes:
    """Add the links that the forced ones imply."""
    from scipy import sparse
    from scipy.sparse import csgraph

    graph = sparse.coo_array((np.ones(len(forced)), tuple(forced.T)), shape=(records, records))
    group = csgraph.connected_components(graph, directed=False)[1]
    if (group[barred[:, 0]] == group[barred[:, 1]]).any():
        raise InputError("A pair in non_links is one person according to links. Correct one.")
    if np.bincount(group).max() > MOST_ALIKE:
        raise InputError(f"The links join over {MOST_ALIKE} records into one person. Check them.")
    return _pairs_within(group)


def form_groups(
    records: int,
    left: Codes,
    right: Codes,
    probability: Floats,
    threshold: float,
    forced: int,
    barred: Codes,
) -> Ints:
    """Merge from the surest pair down. The `forced` pairs come first; `barred` ones forbid."""
    worth = np.append(probability - threshold, np.full(len(barred), -CERTAIN))
    worth[:forced] = 1
    ends = np.append(left, barred[:, 0]), np.append(right, barred[:, 1])
    order = np.argsort(-worth, kind="stable")[: np.count_nonzero(worth > 0)]
    neighbours = Neighbours.of(records, *ends, np.ones(worth.size))
    group = _merge(*neighbours[:3], worth, np.stack(ends, axis=1)[order], -float(threshold))
    return pd.factorize(group)[0]


def _pairs_within(group: Codes | Ints) -> Codes:
    size = np.bincount(group)
    members = np.lexsort((group, size[group])).astype(np.int32)
    parts = [np.empty((0, 2), np.int32)]
    for k in np.unique(size[size > 1]):
        table = members[size[group[members]] == k].reshape(-1, k)
        parts.append(table[:, np.stack(np.triu_indices(k, 1), axis=1)].reshape(-1, 2))
    return np.concatenate(parts)


def score_groups(
    group: Ints, left: Codes, right: Codes, probability: Floats, cost: float
) -> Scored:
    """A link that was never compared gets the lesser of its records' mean probabilities."""
    linked, within = group[left] == group[right], _pairs_within(group)
    new = within[~np.isin(pair_keys(*within.T), pair_keys(left[linked], right[linked]))]
    ends = np.append(left[linked], right[linked])
    sums = np.bincount(ends, np.tile(probability[linked], 2), group.size)
    typical = sums / np.maximum(np.bincount(ends, minlength=group.size), 1)
    probability = np.append(probability, typical[new].min(axis=1))
    left, right = np.append(left, new[:, 0]), np.append(right, new[:, 1])
    order = np.argsort(pair_keys(left, right))
    left, right, probability = left[order], right[order], probability[order]
    doubtful = (cost < probability) & (probability < 1 - cost)
    return Scored(left, right, probability, group[left] == group[right], doubtful)


@kernel
def _merge(
    starts: Ints, other: Codes, pair: Ints, worth: Floats, order: Codes, unlisted: float
) -> Ints:
    """Each record's group, after trying to merge the groups of each two records in `order`.

    Groups merge if the `worth` of the pairs between them is positive in all. A pair that is not
    listed is worth `unlisted`.
    """
    group = np.arange(starts.size - 1)
    size, following = np.ones(group.size, np.int64), group.copy()  # each group is a ring
    for step in range(len(order)):
        small, large = group[order[step, 0]], group[order[step, 1]]
        if size[small] > size[large]:
            small, large = large, small
        if small == large:
            continue
        gain, listed, member = 0.0, 0, small
        for _ in range(size[small]):
            for edge in range(starts[member], starts[member + 1]):
                if group[other[edge]] == large:
                    gain, listed = gain + worth[pair[edge]], listed + 1
            member = following[member]
        if gain + unlisted * (size[small] * size[large] - listed) > 0:
            for _ in range(size[small]):
                group[member], member = large, following[member]
            following[small], following[large] = following[large], following[small]
            size[large] += size[small]
    return group
