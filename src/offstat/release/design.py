"""The sample design as a release states it, without the numbers of households or clusters."""

import math
from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np

from offstat.core.arrays import Codes, Floats
from offstat.io.categories import Categories
from offstat.stats.design import Sample, identity

MOST_LEVELS = 1000


class Clustering(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How much the unpublished clusters multiply variances.

    `effects` is by column, and `size` is the effect on a column that is constant within clusters.
    """

    size: Annotated[float, msgspec.Meta(ge=1)]
    effects: dict[str, Annotated[float, msgspec.Meta(ge=0)]]

    def effect(self, shares: Mapping[str, Floats]) -> float:
        """The effect on a table of these columns, given each one's one-way shares.

        An effect says how often two members of a cluster agree on the column. They share a cell
        only if they agree on every column, which is taken to happen independently.
        """
        if self.size <= 1:
            return 1.0
        agree = by_chance = 1.0
        for name, column in shares.items():
            correlation = (self.effects.get(name, self.size) - 1) / (self.size - 1)
            chance = float(np.square(column).sum())
            agree *= max(chance + correlation * (1 - chance), 0)
            by_chance *= chance
        if math.isclose(by_chance, 1):
            return 1.0
        effect = 1 + (self.size - 1) * (agree - by_chance) / (1 - by_chance)
        return effect if len(shares) == 1 else max(effect, 1.0)


class Design(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The published columns that hold the weight and the stratum, and the effect of clusters."""

    weight: str | None = None
    strata: str | None = None
    clustering: Clustering | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that the design needs."""
        return tuple(name for name in (self.weight, self.strata) if name is not None)


def measure_clustering(
    columns: Mapping[str, Categories], weights: Floats, strata: Codes | None, clusters: Codes
) -> Clustering:
    """Compare each column's variances with and without the clusters."""
    with_clusters, without = Sample.of(weights, strata, clusters), Sample.of(weights, strata)
    effects = {}
    for name, column in columns.items():
        if column.size <= MOST_LEVELS:
            cell, spread = column.codes.astype(np.int64), identity(column.size)
            full, plain = (s.shares(cell, spread)[1].sum() for s in (with_clusters, without))
            effects[name] = round(float(full / plain), 2) if plain > 1e-9 / len(cell) else 1.0
    size = np.square(np.bincount(clusters, weights)).sum() / np.square(weights).sum()
    return Clustering(size=max(round(float(size), 2), 1.0), effects=effects)
