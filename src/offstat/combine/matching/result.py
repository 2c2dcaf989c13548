"""What matching gives: bounds on the table, on any other share, and fused files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from offstat.combine.matching import report
from offstat.combine.matching.bounds import Bounder
from offstat.combine.matching.files import Files
from offstat.combine.matching.fusing import Fuser
from offstat.combine.matching.fusion import Fusion
from offstat.combine.matching.limits import Limits, question_limits
from offstat.combine.matching.networks import Graph
from offstat.combine.matching.ridge import Ridge, third_counts
from offstat.combine.matching.rules import Grid, Statement
from offstat.core.arrays import Floats
from offstat.core.draws import generator
from offstat.core.errors import listing
from offstat.results.display import number, percent
from offstat.results.page import Page, Section
from offstat.results.posterior import estimates
from offstat.results.result import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Range(Result):
    """The bounds on one share, or on a sum of shares."""

    text: str
    bounder: Bounder
    estimate: float
    error: float
    lower: float
    upper: float

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row, with the columns of the table's summary."""
        ends = (
            (self.lower, self.upper) if level == 0.95 else question_limits(self.bounder, level)[0]
        )
        return estimates([self.text], [self.estimate], [self.error], [ends[0]], [ends[1]])

    def finding(self) -> str:
        return f"{self.text} lies between {number(self.lower)} and {number(self.upper)}."

    def page(self) -> Page:
        sections = [Section("Bounds", [self.summary()])]
        return Page(title="Bounds on a share", finding=self.finding(), sections=sections)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Matching(Result):
    """The range of each cell of a table that neither file holds."""

    OPTIONS: ClassVar[tuple[str, ...]] = ("query", "fuse")

    method: str
    rules: Sequence[Statement]
    limits: Limits
    common: pd.DataFrame
    """By common column: the files' `distance`, its `p_value`, and whether it `differs`."""
    deviance: float | None
    """For the plug-in, twice the log likelihood that the structural zeros cost."""
    graph: Graph | None
    notes: Sequence[str]

    @cached_property
    def bounds(self) -> pd.DataFrame:
        """By cell: its levels, `lower`, `upper`, `independent`, and any `third` file's fit."""
        lower, upper = self.limits.at(0.95)
        shares = {"lower": lower, "upper": upper, "independent": self._independent}
        if self._files.third is not None:
            shares["third"] = np.clip(self._estimate, lower, upper)
        return self._files.cells().assign(**shares)

    @property
    def arcs(self) -> pd.DataFrame | None:
        """For the network method, each arc's `parent` and `child`."""
        return self.graph.arcs if self.graph else None

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """By cell: the bounds, their larger standard error, and one table between them.

        The `estimate` assumes independence given the common columns, unless there is a third file.
        """
        lower, upper = self.limits.at(level)
        estimate = np.clip(self._estimate, lower, upper)
        return estimates(self._files.index(), estimate, self.limits.errors, lower, upper)

    def overview(self) -> pd.DataFrame:
        return self._files.indexed(self.bounds)

    def query(self, share: str) -> Range:
        """Bound any share, or sum of shares. Adding up the cells' bounds would be too wide.

        Parameters
        ----------
        share
            Bound this share in place of the table, as in "P(job == 'employee' | income > 0)".
        """
        grid = Grid.of(self._files, self.rules, Statement.of(share, self._files, is_question=True))
        bounder = replace(self.limits.bounder, grid=grid)
        (lower, upper), error = question_limits(bounder, 0.95)
        if grid.is_common_free:
            table = np.zeros(grid.allowed.shape)
            table[0] = self._estimate.reshape(self._files.shape)
        else:
            table = self._fitted(grid, third_counts(self._files))
        estimate = np.vdot(table, grid.target) / max(float(np.vdot(table, grid.group)), 1e-300)
        return Range(
            origins=self.origins,
            text=share,
            bounder=bounder,
            estimate=float(np.clip(estimate, lower, upper)),
            error=error,
            lower=float(lower),
            upper=float(upper),
        )

    def fuse(
        self,
        method: Literal["nearest", "once", "random", "rank", "model", "range"] | None = None,
        *,
        by: Sequence[str] = (),
        on: Sequence[str] | None = None,
        columns: Sequence[str] = (),
        target: str | None = None,
        tilts: Sequence[float] | None = None,
        copies: int | None = None,
        seed: int | None = None,
    ) -> Fusion:
        """Give each record of `a` the `z` of a donor in `b`. No record breaks a structural zero.

        Parameters
        ----------
        method
            Fuse the files. The hot decks are `nearest` (the default), `once` for each donor at
            most once, `random` and `rank`. `model` draws several copies, and is the default with a
            third file. `range` draws copies from one end of the bounds to the other.
        by
            For a hot deck, columns whose classes a donor and its recipient must share.
        on
            For a hot deck, the columns to be near in, or the one to rank by. By default, the
            common ones.
        columns
            More columns of `b` for the donor to give.
        target
            For `range`, the share to move, as in "P(job == 'employee' and income > 0)". By
            default it is the correlation of ranks, if both variables are ordered.
        tilts
            For `range`, the log odds by which to favour the target. 0 is independence.
        copies
            For `model` and `range`, how many to draw at each tilt: 5 by default.
        seed
            Makes the fused file repeatable.
        """
        fuser = Fuser(
            self._files, self.rules, self.graph, generator(seed), self.limits.bounder.pool
        )
        draws = fuser.draw(method, by=by, on=on, target=target, tilts=tilts, copies=copies)
        fusion = Fusion.of(self, self._files, self.bounds, draws, columns)
        if draws.grid is None:
            return fusion
        ends = question_limits(replace(self.limits.bounder, grid=draws.grid), 0.95)[0]
        lower, upper = np.clip(ends, -1, 1) if target is None else ends
        return replace(fusion, target_bounds=(float(lower), float(upper)))

    def frames(self) -> Mapping[str, pd.DataFrame]:
        arcs = {} if self.arcs is None else {"arcs": self.arcs}
        return {"bounds": self.overview(), "common": self.common, **arcs}

    def finding(self) -> str:
        files, widths = self._files, self.bounds["upper"] - self.bounds["lower"]
        sure = (
            "Each holds its cell with 95% confidence."
            if self.method == "cross_fitted"
            else "They do not allow for sampling error."
        )
        return (
            f"The files give a range for each of the {len(widths):,} cells of "
            f"{listing(files.y.names)} by {listing(files.z.names)}. The ranges span "
            f"{percent(widths.mean())} of the population on average. {sure}"
        )

    def page(self) -> Page:
        sections = report.sections(
            self._files, self.bounds, self.common, [rule.text for rule in self.rules], self.notes
        )
        if self.deviance is not None:
            sections.append(
                Section("Fit", [f"The structural zeros cost a deviance of {self.deviance:.1f}."])
            )
        if self.graph is not None:
            sections.append(Section("Network", [self.graph.describe(self._files), self.graph.arcs]))
        return Page(title="Statistical matching", finding=self.finding(), sections=sections)

    @property
    def _files(self) -> Files:
        return self.limits.bounder.files

    @cached_property
    def _independent(self) -> Floats:
        bounder = self.limits.bounder
        table = self._fitted(bounder.grid).sum(axis=0) if self.rules else bounder.independent()
        if self._files.third is not None:  # which may well rule it out
            return np.asarray(table.ravel())
        return np.asarray(np.clip(table.ravel(), *self.limits.at(0.95)))

    @cached_property
    def _estimate(self) -> Floats:
        if (counts := third_counts(self._files)) is None:
            return self._independent
        return np.asarray(self._fitted(self.limits.bounder.grid, counts).sum(axis=0).ravel())

    def _fitted(self, grid: Grid, third: Floats | None = None) -> Floats:
        margins = self.limits.bounder.margins.filled().possible(grid)
        return Ridge.fit(margins, grid, np.zeros(1), third).table(margins, grid)
