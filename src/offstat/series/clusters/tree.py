"""The merge tree, by any rule that ranks pairs of clusters."""

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats, Ints
from offstat.core.parallel import checkpoint

PAIRS_A_CALL = 10_000


class Rule(Protocol):
    """Clusters in numbered places, which start as the leaves."""

    def ranked(self, left: Ints, right: Ints) -> tuple[Floats, Floats]:
        """Each pair's priority, and what merging it would add to the score."""

    def merge(self, kept: int, gone: int) -> None:
        """Put the second cluster into the first."""


class Tree(NamedTuple):
    """Each series' leaf, and the merges in order. Merge i makes the node `leaves` + i."""

    leaf: Ints
    children: Ints
    gains: Floats

    @property
    def leaves(self) -> int:
        """Their number."""
        return len(self.gains) + 1

    def cut(self, clusters: int) -> Ints:
        """Each series' cluster, from 0, at the stage when this many were left."""
        top = list(range(2 * self.leaves - clusters))
        for step, (left, right) in reversed(list(enumerate(self.children.tolist()))):
            if step < self.leaves - clusters:
                top[left] = top[right] = top[self.leaves + step]
        return np.unique(top[: self.leaves], return_inverse=True)[1][self.leaf]

    def leaf_order(self) -> list[int]:
        """The leaves in an order in which no branches cross."""
        order, waiting = [], [2 * self.leaves - 2]
        while waiting:
            node = waiting.pop()
            if node < self.leaves:
                order.append(node)
            else:
                waiting += self.children[node - self.leaves, ::-1].tolist()
        return order

    def table(self) -> pd.DataFrame:
        """One row a merge, indexed by the node that it makes."""
        sizes = np.bincount(self.leaf).tolist()
        for left, right in self.children.tolist():
            sizes.append(sizes[left] + sizes[right])
        columns = {
            "left": self.children[:, 0],
            "right": self.children[:, 1],
            "series": sizes[self.leaves :],
            "clusters": np.arange(self.leaves - 1, 0, -1),
            "gain": self.gains,
            "score": self.gains.cumsum(),
        }
        return pd.DataFrame(columns, pd.RangeIndex(self.leaves, len(sizes), name="node"))


def grow(rule: Rule, leaf: Ints) -> Tree:
    """Merge the pair of highest priority until one cluster is left.

    Each pair is held once, in the row of the cluster that was made later, so a row's best partner
    is looked for again only if that partner has gone and the row comes to the top.
    """
    count = int(leaf.max()) + 1
    priority, gain = np.full((count, count), -np.inf), np.zeros((count, count))
    block = max(PAIRS_A_CALL // count, 1)
    for first in range(0, count, block):
        checkpoint()
        later, earlier = np.tril_indices(min(block, count - first), first - 1, count)
        later += first
        priority[later, earlier], gain[later, earlier] = rule.ranked(later, earlier)
    best, is_left, node = priority.max(axis=1), np.ones(count, np.bool_), list(range(count))
    children, gains = np.empty((count - 1, 2), np.int64), np.empty(count - 1)
    for step in range(count - 1):
        checkpoint()
        while True:
            kept = int(best.argmax())
            gone = int(priority[kept].argmax())
            if not priority[kept, gone] < best[kept]:
                break
            best[kept] = priority[kept, gone]
        children[step], gains[step] = sorted((node[kept], node[gone])), gain[kept, gone]
        node[kept] = count + step
        rule.merge(kept, gone)
        priority[:, kept] = priority[:, gone] = best[gone] = -np.inf
        is_left[kept] = is_left[gone] = False
        others = is_left.nonzero()[0]
        is_left[kept] = True
        if others.size:
            ranks, gain[kept, others] = rule.ranked(np.full(others.size, kept), others)
            priority[kept, others], best[kept] = ranks, ranks.max()
    return Tree(leaf, children, gains)


def alike(points: Floats, most: int) -> Ints:
    """Up to `most` groups, made by splitting the widest spread of a group at its mean."""
    if len(points) <= most:
        return np.arange(len(points))
    columns = np.ascontiguousarray(points.T)
    groups, spreads, above = [np.arange(len(points))], np.zeros(most), {}
    changed = [0]
    while True:
        for place in changed:
            own = columns.take(groups[place], axis=1)
            own -= own.sum(axis=1, keepdims=True) / own.shape[1]
            squares = np.square(own).sum(axis=1)
            widest = squares.argmax()
            above[place] = own[widest] > 0
            can_split = 0 < np.count_nonzero(above[place]) < own.shape[1]
            spreads[place] = squares[widest] * can_split
        place = int(spreads.argmax())
        if len(groups) == most or not spreads[place]:
            break
        changed = [place, len(groups)]
        groups.append(groups[place][above[place]])
        groups[place] = groups[place][~above[place]]
    leaf = np.empty(len(points), np.int64)
    for place, members in enumerate(groups):
        leaf[members] = place
    return leaf
