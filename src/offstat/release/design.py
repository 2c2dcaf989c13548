"""The sample design as a release states it, without the numbers of households or clusters."""

import math
from collections.abc import Mapping
from typing import Annotated, TypeAlias

import msgspec
import numpy as np

from offstat.core.arrays import Codes, Floats
from offstat.core.deferred import sparse
from offstat.io.categories import Categories
from offstat.stats.design import Sample, identity
from offstat.stats.variance import Scores, Variance

Effect: TypeAlias = Annotated[float, msgspec.Meta(ge=0)]

MOST_LEVELS = 1000


class Clustering(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How much the design multiplies the variances that the weights alone would give.

    `effects` is by column, for the strata and the unpublished clusters together. `unstratified`
    is for the clusters alone, and `numbers` is that for the mean of a numeric column. `size` is the
    effect on a column that is constant within clusters. `population` is the relative variance of
    the sum of the weights, and `totals` what a column's total has beyond that of its mean.
    """

    size: Annotated[float, msgspec.Meta(ge=1)]
    effects: dict[str, Effect]
    unstratified: dict[str, Effect]
    numbers: dict[str, Effect]
    population: Effect | None = None
    totals: dict[str, float] = {}

    def correlation(self, name: str, *, of_number: bool) -> float:
        """How alike a cluster's members are on a column's number or levels; 1 if not given."""
        effect = self.numbers.get(name) if of_number else None
        effect = self.unstratified.get(name, self.size) if effect is None else effect
        return (effect - 1) / (self.size - 1) if self.size > 1 else 0.0

    def moulton(self, alike: float) -> float:
        """Moulton's factor: the effect on a mean of something in which members are this `alike`."""
        return 1 + (self.size - 1) * alike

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
        return self.moulton(max(agree - by_chance, 0) / (1 - by_chance))


class Design(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The published columns that hold the design, or the effect of unpublished clusters.

    Estimates use the `replicates` if there are any: their sum of squares, times `scale`, is a
    variance. Otherwise they use the `cluster`, and failing that the `clustering`.
    """

    weight: str | None = None
    strata: str | None = None
    clustering: Clustering | None = None
    cluster: str | None = None
    replicates: tuple[str, ...] = ()
    scale: Annotated[float, msgspec.Meta(gt=0)] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that the design needs."""
        columns = (self.weight, self.strata, self.cluster, *self.replicates)
        return tuple(name for name in columns if name is not None)

    @property
    def effects(self) -> Clustering | None:
        """The design effects, unless published columns make them needless."""
        return None if self.cluster or self.replicates else self.clustering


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
    size = np.square(np.bincount(clusters, weights)).sum() / np.square(weights).sum()
    on_means, on_totals, whole = {}, {}, Variance(designs[-1])

    def relative_variance(scores: Floats) -> float:
        return float(whole.of(Scores(sparse.csr_array(scores[:, None])))[0] / scores.sum() ** 2)

    for name, x in numbers.items():
        given = ~np.isnan(x)
        if given.any() and np.ptp(x[given]) > 0:
            scores = weights[given] * (x[given] - np.average(x[given], weights=weights[given]))
            together = np.square(np.bincount(clusters[given], scores)).sum()
            on_means[name] = round(float(together / np.square(scores).sum()), 2)
            if total := float(weights[given] @ x[given]):
                of_mean = on_means[name] * np.square(scores).sum() / total**2
                share = weights[given].sum() / weights.sum()
                of_share = size * np.square(weights * (given / share - 1) / weights.sum()).sum()
                rest = relative_variance(np.nan_to_num(weights * x)) - of_mean - of_share
                on_totals[name] = float(f"{rest:.2g}")
    return Clustering(
        size=max(round(float(size), 2), 1.0),
        effects=effects,
        unstratified=unstratified,
        numbers=on_means,
        population=float(f"{relative_variance(weights):.2g}"),
        totals=on_totals,
    )
