"""`tabulate`: the shares of a one-way or cross-table, corrected for the release's protection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from offstat.analyse.classes import Classes, Cuts, Members
from offstat.analyse.domains import combined
from offstat.analyse.estimates import LEVEL_STEPS, as_sample
from offstat.analyse.shares import Shares, estimate_shares
from offstat.core.arrays import Floats
from offstat.core.chains import Sampling
from offstat.core.checks import require_names, require_rising
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, InputError, listing, unknown
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.io.categories import spell
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.steps.recoding import GroupMap, read_groups
from offstat.results import charts
from offstat.results.display import percent
from offstat.results.page import Page, Points, Section
from offstat.results.posterior import estimates, tails
from offstat.results.result import Result, json_rows
from offstat.stats.design import share_interval

RESERVED = ("estimate", "sd", "lower", "upper", "imputed")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tabulation(Result):
    """Estimated shares of the population, which add up to 1."""

    release: Release
    shares: Shares

    @property
    def by(self) -> list[str]:
        """The table's columns."""
        return [axis.column.name for axis in self.shares.axes]

    @property
    def table(self) -> pd.DataFrame:
        """One row a cell, with the summary's columns and `imputed`.

        That is the fraction of the estimate that rests on suppressed or synthetic values. Where
        it is near 1 in a cross-table, the estimate comes from a model.
        """
        share, imputed = self.shares.share, self.shares.imputed
        fraction = np.divide(imputed, share, out=np.zeros(share.size), where=share > 0)
        return self.summary().assign(imputed=np.minimum(fraction, 1)).reset_index()

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each cell's share with its interval."""
        axes, share, variance, unit_variance, _, freedom = self.shares
        lower, upper = share_interval(share, variance, unit_variance, freedom, tails(level)[1])
        sides = [pd.Index(axis.labels, name=axis.column.name) for axis in axes]
        cells = combined(sides)
        return estimates(
            cells, np.clip(_on_simplex(share), lower, upper), np.sqrt(variance), lower, upper
        )

    def finding(self) -> str:
        summary = self.summary()
        place = int(summary["estimate"].argmax())
        estimate, _, lower, upper = summary.iloc[place]
        return (
            f"By {listing(self.by)}, the largest cell is {self._names([place])[0]}, with "
            f"{percent(estimate)} of the population "
            f"(95% interval {percent(lower)} to {percent(upper)})."
        )

    def overview(self) -> pd.DataFrame:
        table = self.table.set_index(self.by)
        return table if table["imputed"].any() else self.summary()

    def as_json(self) -> dict[str, Any]:
        return {**super().as_json(), "summary": json_rows(self.table)}

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"table": self.table}

    def page(self) -> Page:
        summary = self.summary()
        places = np.sort(np.argsort(-summary["estimate"].to_numpy())[: charts.MOST_ROWS]).tolist()
        caption = "Estimates and 95% intervals"
        caption += f" for the {len(places)} largest cells." if len(places) < len(summary) else "."
        chart = charts.intervals(
            self._names(places), 100 * summary.iloc[places], "Share (%)", caption
        )
        relevant = {*self.by, self.release.design.weight}
        notes = [step.describe() for step in self.release.mechanism if relevant & set(step.changes)]
        if self.shares.imputed.any():
            notes.append(
                "The last column of the table is the fraction of each estimate that is imputed. In "
                "a cross-table, trust a cell less the nearer that is to 1."
            )
        return Page(
            title=f"Shares by {listing(self.by)}",
            finding=self.finding(),
            sections=[
                Section("Shares", [chart]),
                Section("What the estimates allow for", [Points(notes)] if notes else []),
                Section("Table", [self.table.set_index(self.by)]),
            ],
        )

    def _names(self, places: Sequence[int]) -> list[str]:
        axes, table = self.shares.axes, self.release.table
        sides = np.unravel_index(places, [len(axis.labels) for axis in axes])
        words = [
            table.labelled(axis.column.name, [spell(axis.labels[i]) for i in side])
            for axis, side in zip(axes, sides, strict=True)
        ]
        return [" / ".join(cell) for cell in zip(*words, strict=True)]


def tabulate(
    data: DataLike,
    *,
    by: Sequence[str],
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    groups: Mapping[str, GroupMap] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Tabulation:
    """Estimate the population's shares by some columns, allowing for a release's protection.

    Parameters
    ----------
    data
        A release, its folder, or unprotected records.
    by
        The table's columns. Each kind of blank in the input is a class of its own.
    weight, strata, cluster
        The sample design. A release supplies its own.
    replicates
        Columns of replicate weights in place of strata and clusters, or a pattern such as "rep*".
    replicate_scale
        What multiplies the replicates' sum of squares. By default it is inferred from them.
    cuts
        For a numeric or banded column, the points at which classes start.
    groups
        For a column, each class with the list of levels that it holds.
    sampling
        How many completed copies each chain draws, where values are suppressed.
    seed
        Makes the result repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains in place of threads.
    """
    classes = read_classes(by, cuts, groups)
    if clash := [name for name in classes if name in RESERVED]:
        raise InputError(f"The result has a column named {clash[0]!r}. Rename that of the data.")
    release = as_sample(data, list(classes), weight, strata, cluster, replicates, replicate_scale)
    as_input(release, columns=classes, allows=LEVEL_STEPS)
    announce("Estimating the table")

    def tabulation(tables: Sequence[Shares]) -> Tabulation:
        return Tabulation(
            origins=release.table.origins,
            codebook=release.table.entries(axis.column.name for axis in tables[0].axes),
            release=release,
            shares=tables[0],
        )

    rng, pool = generator(seed), Pool(workers, executor)
    with ConvergenceError.presented(tabulation):
        return tabulation(
            estimate_shares(
                release, [classes], cluster=cluster, sampling=sampling, rng=rng, pool=pool
            )
        )


def read_classes(
    by: Sequence[str],
    cuts: Mapping[str, Sequence[float]] | None,
    groups: Mapping[str, GroupMap] | None,
    *,
    least: int = 1,
) -> dict[str, Classes]:
    """Check a table's columns and the classes asked for in each."""
    classes: dict[str, Classes] = dict.fromkeys(require_names("by", by, least=least))
    if not isinstance(cuts, Mapping | None) or not isinstance(groups, Mapping | None):
        raise InputError("cuts and groups must map a column of the table to its classes.")
    for name in (*(cuts or ()), *(groups or ())):
        if name not in classes:
            raise unknown("column of the table", name, classes)
        if name in (cuts or ()) and name in (groups or ()):
            raise InputError(f"Give cuts or groups for {name!r}, not both.")
    for name, points in (cuts or {}).items():
        classes[name] = Cuts([x for x in require_rising("cuts", points) if np.isfinite(x)])
    for name, members in (groups or {}).items():
        classes[name] = Members(read_groups(members))
    return classes


def _on_simplex(share: Floats) -> Floats:
    """The nearest shares that are not negative, as undoing PRAM can leave a small cell."""
    if share.min() >= 0:
        return share
    falling = np.sort(share)[::-1]
    excess = (np.cumsum(falling) - 1) / np.arange(1, share.size + 1)
    return np.asarray(np.maximum(share - excess[falling > excess][-1], 0))
