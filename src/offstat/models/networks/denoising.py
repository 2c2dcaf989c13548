"""A network from noisy tables. Nothing here sees the records, so nothing here costs privacy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offstat.core.arrays import Floats
from offstat.stats.networks.inference import Model

RAKINGS = 10
SMOOTHING = 0.3
"""A row gets one record, and this many for each unit of the noise's scale, like the margin."""


class Noisy(NamedTuple):
    """A table of these variables, with Laplace noise of this scale in each cell."""

    variables: list[int]
    counts: Floats
    scale: float

    def margin(self, variable: int) -> tuple[Floats, float]:
        """One variable's noisy counts, and their precision up to a constant."""
        others = tuple(axis for axis, x in enumerate(self.variables) if x != variable)
        counts = self.counts.sum(axis=others)
        return counts, counts.size / self.counts.size / self.scale**2


def nearest_counts(noisy: Floats, total: float) -> Floats:
    """The nearest table with this total and no negative cell.

    Merely clipping at zero would add the noise of every empty cell to the table.
    """
    falling = np.sort(noisy, axis=None)[::-1]
    cuts = (np.cumsum(falling) - total) / np.arange(1, falling.size + 1)
    return np.asarray(np.maximum(noisy - cuts.max(), 0))


def denoised(families: Sequence[Noisy], margins: Sequence[Noisy]) -> tuple[Model, float]:
    """The network, and its number of records. Each table is raked to the margins of all."""
    shares, totals = [], []
    for x in range(len(families)):
        counts, precisions = zip(
            *(table.margin(x) for table in (*families, *margins) if x in table.variables),
            strict=True,
        )
        pooled = np.average(counts, axis=0, weights=precisions)
        totals.append(max(float(pooled.sum()), 1))
        cleaned = nearest_counts(pooled, totals[-1]) + 0.5
        shares.append(cleaned / cleaned.sum())
    graph, tables = np.zeros((len(families), len(families)), np.bool_), []
    for child, (variables, noisy, scale) in enumerate(families):
        graph[child, variables[:-1]] = True
        # Missing values can only make a family's total less than each member's.
        total = min(totals[x] for x in variables)
        total = min(total, max(float(noisy.sum()) + 3 * scale * noisy.size**0.5, 1))
        table = nearest_counts(noisy, total) + (1 + SMOOTHING * scale) * shares[child]
        for _ in range(RAKINGS):
            for axis, x in enumerate(variables):
                turned = np.moveaxis(table, axis, -1)
                turned *= shares[x] / turned.sum(axis=tuple(range(table.ndim - 1)))
        tables.append(table)
    return Model.of(graph, tables), float(np.median(totals))
