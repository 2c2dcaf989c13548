"""The answer of `area_estimates`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from offstat.analyse.areas.totals import Estimate, Totals
from offstat.core.errors import InputError, counted
from offstat.io.shapes import Shapes, geos
from offstat.release.areas import joined, shaded
from offstat.results import charts
from offstat.results.display import estimate_in
from offstat.results.page import Page, Part, Points, Section
from offstat.results.posterior import Posterior, estimates, tails
from offstat.results.result import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AreaEstimates(Result):
    """A mean or a ratio for the whole population, and for each merged area.

    Attributes
    ----------
    posterior
        The draws of a Bayesian method; None for the design-based one.
    notes
        What the estimates assume.
    """

    totals: Totals
    column: str
    denominator: str | None
    design_based: Mapping[str, Estimate]
    posterior: Posterior | None
    notes: Sequence[str]

    @property
    def title(self) -> str:
        """The figure in a few words."""
        if self.denominator is None:
            return f"Mean of {self.column}"
        return f"Ratio of {self.column} to {self.denominator}"

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Row `ratio`, or `mean` and perhaps `total`; and then a gamma model's parameters."""
        if self.posterior is not None:
            return self.posterior.summary(level)
        value, variance, freedom, _ = np.array(list(self.design_based.values())).T
        margin = special.stdtrit(freedom, tails(level)[1]) * np.sqrt(variance)
        return estimates(self.design_based, value, variance**0.5, value - margin, value + margin)

    @cached_property
    def areas(self) -> pd.DataFrame:
        """Each merged area's figure, as if its records varied as much as the whole sample's do."""
        y, x = (self.totals.column(name) for name in (self.column, self.denominator))
        overall, sd = self.summary().iloc[0, :2]
        counts = self.totals.counts
        values = y / np.where(x == 0, np.nan, x)
        errors = sd * np.sqrt(counts.sum() / counts)
        step = self.totals.step
        if sd > 0 and step and self.column in step.indicators and self.denominator is None:
            # Jeffreys' interval, for the number of records that a share with this error implies.
            sizes = overall * (1 - overall) / np.square(errors)
            errors = np.sqrt(values * (1 - values) / sizes)
            halves = sizes * values + 0.5, sizes * (1 - values) + 0.5
            lower, upper = (special.betaincinv(*halves, tail) for tail in tails(0.95))
        elif sd > 0 and (values > 0).all():
            # Errors are in proportion to the level, and skewed as gamma sums are.
            shapes = np.square(overall / errors)
            errors = values / np.sqrt(shapes)
            upper, lower = (values * shapes / special.gammaincinv(shapes, t) for t in tails(0.95))
        else:
            lower, upper = (values + special.ndtri(tail) * errors for tail in tails(0.95))
        table = estimates(self.totals.index, values, errors, lower, upper)
        table = table.assign(records=counts.astype(np.int64))
        return table.sort_index() if step else table

    def finding(self) -> str:
        return (
            f"{self.title}, from {counted(len(self.totals.counts), 'merged area')}: the estimate "
            f"is {estimate_in(self.summary(), 0)}."
        )

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"areas": self.areas}

    def layers(self) -> Mapping[str, Shapes]:
        try:
            geos()
        except InputError:  # an analyst without the extra still gets every figure
            return {}
        shapes = self.totals.release.shapes
        return {} if shapes is None else {"areas": joined(shapes, self.areas)}

    def page(self) -> Page:
        return Page(
            title=self.title,
            finding=self.finding(),
            sections=[
                Section("The whole population", [self.summary(), Points(self.notes)]),
                Section("Merged areas", [_BY_AREA, *self._charts(), self.areas]),
            ],
        )

    def _charts(self) -> list[Part]:
        if (layer := self.layers().get("areas")) is None:
            shown = self.areas.nlargest(charts.MOST_ROWS, "records").sort_values("estimate")
            caption = "Estimates and 95% intervals, in the merged areas with the most records."
            return [
                charts.intervals(
                    list(map(str, shown.index)), shown, self.title, caption, rows="Merged area"
                )
            ]
        values, errors = (layer.table.amounts(name) for name in ("estimate", "sd"))
        return [
            shaded(layer, values, self.title, "The estimate in each merged area."),
            shaded(layer, errors, "Standard error", "Its uncertainty."),
        ]


_BY_AREA = (
    "Each estimate is from that merged area's own records. Its interval is approximate: it takes "
    "them to vary as much as those of the whole sample do."
)
