"""Design-based shares and their variance, for weights, strata and clusters.

Clusters are taken as drawn with replacement within strata, as R's `survey` does without a finite
population correction. A stratum with one cluster is centred on the whole sample.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Codes, Floats, Ints, for_kernel
from offstat.core.cells import find_cells
from offstat.core.deferred import sparse, special
from offstat.core.kernel import kernel


class Sample(NamedTuple):
    """A sample design. `order` lists the records by stratum and, within it, by cluster."""

    weights: Floats
    """By record, adding up to 1."""
    order: Ints
    cluster_starts: Ints
    """Places in `order`."""
    stratum_starts: Ints
    """Places among the clusters."""

    @classmethod
    def of(
        cls, weights: Floats, strata: Codes | None = None, clusters: Codes | None = None
    ) -> Self:
        """Lay out a design. A cluster's number need only be unique within its stratum."""
        stratum = np.zeros(len(weights), np.int32) if strata is None else strata
        cluster = np.arange(len(weights))
        if clusters is not None:
            cluster = find_cells([stratum, clusters]).of_record
        order = np.lexsort((cluster, stratum))
        cluster_starts = _run_starts(cluster[order])
        stratum_starts = _run_starts(stratum[order[cluster_starts[:-1]]].astype(np.int64))
        return cls(weights / weights.sum(), order, cluster_starts, stratum_starts)

    @property
    def freedom(self) -> int:
        """Degrees of freedom: clusters less strata."""
        return max(len(self.cluster_starts) - len(self.stratum_starts), 1)

    @property
    def is_clustered(self) -> bool:
        """Whether any cluster has several records."""
        return len(self.cluster_starts) <= len(self.weights)

    @property
    def unit_variance(self) -> float:
        """One over Kish's effective sample size."""
        return float(np.square(self.weights).sum())

    def clusters_in(self, records: Ints, group: Ints, groups: int) -> Ints:
        """How many clusters each group reaches, where each of the `records` is in its `group`."""
        sizes = np.diff(self.cluster_starts)
        cluster = np.empty_like(self.order)
        cluster[self.order] = np.repeat(np.arange(sizes.size), sizes)
        held = sparse.csr_array(
            (np.ones(records.size), (cluster[records], group)), (sizes.size, groups)
        )
        return np.bincount(held.indices, minlength=groups)

    def shares(self, cell: Ints, spread: sparse.csr_array) -> tuple[Floats, Floats]:
        """Weighted shares and their variances, where a record in `cell` i counts as `spread[i]`."""
        shares = np.bincount(cell, self.weights, spread.shape[0]) @ spread
        variances = _variances(
            *self,
            for_kernel(cell, np.int64),
            spread.indptr.astype(np.int64),
            spread.indices.astype(np.int64),
            spread.data,
            shares,
        )
        return shares, np.maximum(variances, 0)


def identity(size: int) -> sparse.csr_array:
    """The `spread` under which each record counts in its own cell."""
    return sparse.eye_array(size, format="csr")


def share_interval(
    share: Floats, variance: Floats, unit_variance: Floats, freedom: int | Floats, upper_tail: float
) -> tuple[Floats, Floats]:
    """Wilson's interval, for an estimate whose variance may have sources other than sampling.

    It holds each true share t that lies within the usual distance of the estimate, with the
    sampling part of the variance, `unit_variance` t (1 - t), taken at t.
    """
    z2 = special.stdtrit(freedom, upper_tail) ** 2
    inside = np.clip(share, 0, 1)
    other = np.maximum(variance - unit_variance * inside * (1 - inside), 0)
    a, b = 1 + z2 * unit_variance, inside + z2 * unit_variance / 2
    half = np.sqrt(np.maximum(b**2 - a * (inside**2 - z2 * other), 0))
    return np.clip((b - half) / a, 0, inside), np.clip((b + half) / a, inside, 1)


def _run_starts(values: Ints) -> Ints:
    return np.concatenate([[0], np.flatnonzero(np.diff(values)) + 1, [len(values)]])


@kernel
def _variances(
    weights: Floats,
    order: Ints,
    cluster_starts: Ints,
    stratum_starts: Ints,
    cell: Ints,
    row_starts: Ints,
    targets: Ints,
    parts: Floats,
    shares: Floats,
) -> Floats:
    """Sum the squares of cluster totals y - p w, touching only the cells that a cluster holds."""
    size = shares.size
    variances, crossed, squared_weights = np.zeros(size), np.zeros(size), 0.0
    in_cluster, in_stratum = np.zeros(size), np.zeros(size)
    for stratum in range(stratum_starts.size - 1):
        clusters = stratum_starts[stratum + 1] - stratum_starts[stratum]
        factor = clusters / (clusters - 1) if clusters > 1 else 1.0
        stratum_weight = 0.0
        for cluster in range(stratum_starts[stratum], stratum_starts[stratum + 1]):
            weight = 0.0
            for i in range(cluster_starts[cluster], cluster_starts[cluster + 1]):
                record = order[i]
                weight += weights[record]
                for entry in range(row_starts[cell[record]], row_starts[cell[record] + 1]):
                    in_cluster[targets[entry]] += weights[record] * parts[entry]
            for i in range(cluster_starts[cluster], cluster_starts[cluster + 1]):
                record = order[i]
                for entry in range(row_starts[cell[record]], row_starts[cell[record] + 1]):
                    target = targets[entry]
                    total, in_cluster[target] = in_cluster[target], 0.0
                    variances[target] += factor * total * total
                    crossed[target] += factor * total * weight
                    in_stratum[target] += total
            squared_weights += factor * weight * weight
            stratum_weight += weight
        for target in range(size):
            if clusters > 1:
                centre = in_stratum[target] - shares[target] * stratum_weight
                variances[target] -= factor * centre * centre / clusters
            in_stratum[target] = 0.0
    for target in range(size):
        variances[target] += shares[target] * (
            shares[target] * squared_weights - 2 * crossed[target]
        )
    return variances
