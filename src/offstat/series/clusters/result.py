"""The answer of `cluster_series`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Floats, Ints
from offstat.core.errors import InputError, advise, counted, listing
from offstat.release.inputs import DataLike
from offstat.results.display import percent
from offstat.results.page import Page, Part, Points, Section
from offstat.results.posterior import estimates, tails
from offstat.series.clusters import figures
from offstat.series.clusters.fit import Fit
from offstat.series.clusters.memberships import Memberships
from offstat.series.clusters.mixture import fit_mixture
from offstat.series.clusters.moments import Moments, filters, persistence
from offstat.series.clusters.paper import fit_paper
from offstat.series.clusters.preparing import SPARE_ROWS, Recipe, has_noise

Method: TypeAlias = Literal["mixture", "paper"]

SHORT = 30
WANDERING = 0.97
MOST_DRAWN = 12


def fit_by(method: Method, values: Floats, moments: Moments, clusters: int | None) -> Fit:
    """Cluster by either method."""
    if method == "paper":
        return fit_paper(moments, clusters).by_size()
    return fit_mixture(values, moments, clusters).by_size()


def adjusted_rand(first: Ints, second: Ints) -> float:
    """Hubert and Arabie's index of two partitions: 1 if they are the same, 0 if unrelated."""
    both, a, b = (
        float(special.comb(np.unique(x, return_counts=True)[1], 2).sum())
        for x in (first * (second.max() + 1) + second, first, second)
    )
    by_chance = a * b / special.comb(len(first), 2)
    return 1.0 if a == b == both else float((both - by_chance) / ((a + b) / 2 - by_chance))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SeriesClusters(Memberships):
    """Clusters of series, the largest first, with their autoregressions and the merge tree."""

    fit: Fit
    recipe: Recipe
    method: Method
    asked: int | None
    OPTIONS: ClassVar[tuple[str, ...]] = ("assign",)

    @property
    def tree(self) -> pd.DataFrame:
        """The merges in order: the nodes joined, and the gain in the log marginal likelihood."""
        return self.fit.tree.table()

    @property
    def leaves(self) -> "pd.Series[int]":
        """The node of `tree` at which each series starts."""
        return pd.Series(self.fit.tree.leaf, self.prepared.index, name="leaf")

    @property
    def evidence(self) -> "pd.Series[float]":
        """For each number of clusters, the log evidence less that of the number chosen."""
        return pd.Series(self.fit.evidence, name="log_evidence").rename_axis("clusters")

    @property
    def clusters(self) -> pd.DataFrame:
        """Each cluster's size and coefficients, and whether they make it stationary."""
        table = pd.DataFrame(self._newest_first(self.fit.estimates), self._clusters, self._terms)
        table.insert(0, "series", self._sizes)
        return table.assign(persistence=self._persistence, stationary=self._persistence < 1)

    @property
    def fitted(self) -> pd.DataFrame:
        """By time and series: the transformed value as its cluster predicts it from the lags."""
        values, order = self.prepared.values, self.recipe.order
        own = self.fit.mixture.parameters[self.codes]
        windows = np.lib.stride_tricks.sliding_window_view(values, order + 1, axis=1)
        shocks = np.einsum("ita,ia->it", windows, filters(own[:, :order]))
        intercepts = own[:, order] if self.method == "paper" else np.nanmean(shocks, axis=1)
        fitted = np.full(values.shape, np.nan)
        fitted[:, order:] = values[:, order:] - shocks + intercepts[:, None]
        return pd.DataFrame(fitted.T, self.prepared.times, self.prepared.index)

    @cached_property
    def stability(self) -> float:
        """The adjusted Rand index between the clusters of the series' first and second halves.

        It is NaN if too few series are long enough to halve.
        """
        values, order = self.prepared.values, self.recipe.order
        trust = self.prepared.moments.trust
        halves = [Moments.of(values, order, x)._replace(trust=trust) for x in ("first", "second")]
        usable = np.all([has_noise(x) & (x.rows >= order + SPARE_ROWS) for x in halves], axis=0)
        if usable.sum() < max(self.asked or 0, 3):
            return float("nan")
        fits = [fit_by(self.method, values[usable], x.take(usable), self.asked) for x in halves]
        return adjusted_rand(fits[0].labels, fits[1].labels)

    def assign(self, data: DataLike) -> Memberships:
        """Place other series in these clusters, which stay as they are.

        Parameters
        ----------
        data
            New series to place in the clusters, laid out like the first.
        """
        recipe = self.recipe if len(self.recipe.by) else self.recipe._replace(value=())
        new = recipe.prepare(data, least=1)
        if len({new.per_year, self.prepared.per_year} - {None}) > 1:
            raise InputError("The new series have another frequency. Give them as the first were.")
        if new.left_out:
            advise(new.omissions())
        chances = self.fit.mixture.probabilities(new.moments)
        origins = (*self.origins, *new.origins)
        return Memberships(origins=origins, prepared=new, codes=chances.argmax(0), chances=chances)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each cluster's coefficients. The intervals take the series to be independent."""
        index = pd.MultiIndex.from_product([self._clusters, self._terms], names=["cluster", "term"])
        value, scale = map(self._newest_first, (self.fit.estimates, self.fit.errors))
        freedom = np.maximum(self.fit.freedom, 3)[:, None]
        margin = special.stdtrit(freedom, tails(level)[1]) * scale
        columns = (value, scale * np.sqrt(freedom / (freedom - 2)), value - margin, value + margin)
        return estimates(index, *(x.ravel() for x in columns))

    def finding(self) -> str:
        count, sizes = f"The {len(self.codes):,} series", [f"{x:,}" for x in self._sizes]
        if len(sizes) == 1:
            return f"{count} form one cluster by their dynamics.{self._omitted}"
        return (
            f"{count} form {len(sizes)} clusters by their dynamics, of {listing(sizes, 8)}. On "
            f"average a series is {percent(self._certainty.mean())} sure of its own.{self._omitted}"
        )

    def cautions(self) -> list[str]:
        """What a different request would do better."""
        cautions, wandering = [], self._clusters[self._persistence > WANDERING]
        if self.method == "paper":
            cautions.append(
                "The paper's clusters depend on the units: larger numbers give more of them. The "
                "default method's do not."
            )
        if len(wandering):
            cautions.append(
                f"The series of cluster {listing(wandering)} are not stationary, or barely so, "
                "which can split a cluster. If they have a trend or a season, choose a transform "
                "that takes differences."
            )
        if np.median(self.prepared.moments.rows) < SHORT:
            cautions.append(
                f"Most series have under {SHORT} usable values, so only very different dynamics "
                "can be told apart."
            )
        if len(self.chances) < (self.asked or 0):
            cautions.append(
                f"The series fill only {counted(len(self.chances), 'cluster')} of {self.asked}."
            )
        return cautions

    def overview(self) -> pd.DataFrame:
        return self.clusters

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {
            **super().frames(),
            "members": self.members.assign(leaf=self.leaves),
            "clusters": self.clusters,
            "tree": self.tree,
            "evidence": self.evidence.to_frame(),
        }

    def page(self) -> Page:
        what = self.recipe.transform.replace("none", "value").replace("_", " ")
        notes = [
            f"Series are grouped by how each {what} follows from the last {self.recipe.order}, not "
            "by their shapes or by moving together. Persistence is the share of a slow movement "
            "that is left after one step.",
            "The series are taken to be independent. If they move together, the evidence and the "
            "probabilities are overstated.",
            *self.cautions(),
        ]
        if not np.isnan(self.stability):
            notes.append(
                "Clustering the first and the second half of each series apart gives an agreement "
                f"of {self.stability:.2f} (adjusted Rand index: 1 is the same clusters, 0 chance)."
            )
        tree, fitted = self.fit.tree, self.fitted.to_numpy().T
        merges: list[Part] = [
            figures.dendrogram(tree, self.prepared.names, self.codes),
            figures.scores(tree, len(self.chances)),
            "The log evidence for each number of clusters, against the number that is used."
            + " It allows for doubt about each series' cluster, as the tree's score does not."
            * (self.method == "mixture"),
            self.evidence.to_frame(),
        ]
        drawn: list[Part] = [
            figures.members(self.prepared, fitted, self.codes == k, self.chances[k], k)
            for k in range(min(len(self.chances), MOST_DRAWN))
        ]
        sections = [
            Section("Clusters", [self.clusters, Points(notes)]),
            Section("The merge tree", merges),
            Section(f"Observed against fitted: each {what}", drawn),
            Section("Coefficients", [self.summary()]),
            *self._member_sections(),
        ]
        return Page(title="Clusters of series", finding=self.finding(), sections=sections)

    @property
    def _terms(self) -> list[str]:
        lags = [f"lag_{lag + 1}" for lag in range(self.recipe.order)]
        return [*lags, "intercept"][: self.fit.estimates.shape[1]]

    @property
    def _persistence(self) -> Floats:
        return persistence(self.fit.estimates[:, : self.recipe.order])

    def _newest_first(self, table: Floats) -> Floats:
        return np.hstack([table[:, self.recipe.order - 1 :: -1], table[:, self.recipe.order :]])
