"""The sample design as a release states it, without the numbers of households or clusters."""

import math
from collections.abc import Mapping
from typing import Annotated, TypeAlias

import msgspec
import numpy as np

from offstat.core.arrays import Codes, Floats
from offstat.io.categories import Categories
from offstat.stats.design import Sample, identity

Effect: TypeAlias = Annotated[float, msgspec.Meta(ge=0)]

MOST_LEVELS = 1000


class Clustering(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How much the design multiplies the variances that the weights alone would give.

    `effects` is by column, for the strata and the unpublished clusters together. `unstratified`
    is for the clusters alone, and `numbers` is that for the mean of a numeric column. `size` is the
    effect on a column that is constant within clusters.
    """

    size: Annotated[float, msgspec.Meta(ge=1)]
    effects: dict[str, Effect]
    unstratified: dict[str, Effect]
    numbers: dict[str, Effect]

    def correlation(self, name: str, *, of_number: bool) -> float:
        """How alike a cluster's members are on a column's number or levels; 1 if not given."""
        effect = self.numbers.get(name) if of_number else None
        effect = self.unstratified.get(name, self.size) if effect is None else effect
        return (effect - 1) / (self.size - 1) if self.size > 1 else 0.0

    def effect(self, shares: Mapping[str, Floats]) -> float:
        """The effect on a table of these columns, given each one's one-way shares.

        An effect says how often two members of a cluster agree on the column. They share a cell
        only if they agree on every column, which is taken to happen independently.
        """
        if len(shares) == 1:
            return self.effects.get(next(iter(shares)), self.size)
        if self.size <= 1:
            return 1.0
        agree = by_chance = 1.0
        for name, column in shares.items():
            correlation = self.correlation(name, of_number=False)
            chance = float(np.square(column).sum())
            agree *= max(chance + correlation * (1 - chance), 0)
            by_chance *= chance
        if math.isclose(by_chance, 1):
            return 1.0
        return 1 + (self.size - 1) * max(agree - by_chance, 0) / (1 - by_chance)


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
    columns: Mapping[str, Categories],
    numbers: Mapping[str, Floats],
    weights: Floats,
    strata: Codes | None,
    clusters: Codes,
) -> Clustering:
    """Compare each column's variances under the design with those under the weights alone."""
    designs = [Sample.of(weights), Sample.of(weights, None, clusters)]
    designs += [] if strata is None else [Sample.of(weights, strata, clusters)]
    effects, unstratified = {}, {}
    for name, column in columns.items():
        if 1 < np.count_nonzero(column.counts) <= MOST_LEVELS:
            cell, spread = column.codes.astype(np.int64), identity(column.size)
            plain, *others = (float(design.shares(cell, spread)[1].sum()) for design in designs)
            unstratified[name], effects[name] = (round(others[i] / plain, 2) for i in (0, -1))
    on_means = {}
    for name, x in numbers.items():
        given = ~np.isnan(x)
        if given.any() and np.ptp(x[given]) > 0:
            scores = weights[given] * (x[given] - np.average(x[given], weights=weights[given]))
            together = np.square(np.bincount(clusters[given], scores)).sum()
            on_means[name] = round(float(together / np.square(scores).sum()), 2)
    size = np.square(np.bincount(clusters, weights)).sum() / np.square(weights).sum()
    return Clustering(
        size=max(round(float(size), 2), 1.0),
        effects=effects,
        unstratified=unstratified,
        numbers=on_means,
    )
