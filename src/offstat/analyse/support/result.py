"""What `change_support` returns, and its report."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from offstat.analyse.support.inputs import Published
from offstat.core.errors import counted, listing
from offstat.io.shapes import Shapes
from offstat.results import maps
from offstat.results.page import Page, Part, Points, Section
from offstat.results.posterior import Posterior, estimates, tails
from offstat.results.result import Result, json_rows

SURPRISE = 3
"""Standard deviations of the noise between a published count and its estimate."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MovedCounts(Result):
    """The estimated true counts in the sources and in the targets.

    Attributes
    ----------
    sources, targets
        Estimate, sd and 95% interval, on each input's index. A target outside every source is NaN.
    covered
        The share of each target's area that lies in the sources. Its estimate is for that part.
    posterior
        Draws of the parameters, and of `sources` and `targets`; None for area weighting.
    """

    sources: pd.DataFrame
    targets: pd.DataFrame
    covered: "pd.Series[float]"
    posterior: Posterior | None = None
    method: str
    given: Published
    target: Shapes
    covariates: tuple[str, ...]
    shared: tuple[str, ...]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The total of the sources, and the model's parameters.

        A model's small errors add up over areas, and the noise's cancel. So the total's interval
        also spans that of the published counts' sum, which needs no model.
        """
        noise, total = self.given.noise, self.given.counts.sum()
        sd = 0 if noise is None else noise.sd * math.sqrt(len(self.sources))
        lower, upper = (total + sd * NormalDist().inv_cdf(p) for p in tails(level))
        if self.posterior is None:
            return estimates(["total"], [total], [sd], [lower], [upper])
        single = {name: x for name, x in self.posterior.draws.items() if x.ndim == 2}
        table = Posterior(single).summary(level)
        if self.method == "counts":
            own = table.iloc[0].to_dict()
            table.loc["total", "sd"] = max(own["sd"], sd)
            table.loc["total", "lower"] = min(own["lower"], max(math.floor(lower), 0))
            table.loc["total", "upper"] = max(own["upper"], math.ceil(upper))
        return table

    def finding(self) -> str:
        total, noise = self.summary().iloc[0], self.given.noise
        sources, moved = counted(len(self.sources), "source"), self.targets["estimate"]
        if noise is None:
            text = f"Taken as exact, the counts of {sources} add up to {total['estimate']:,.0f}."
        else:
            text = (
                f"Allowing for {noise}, the counts of {sources} add up to {total['estimate']:,.0f} "
                f"(95% interval {total['lower']:,.0f} to {total['upper']:,.0f})."
            )
        text += f" Those of {counted(moved.count(), 'target')} add up to {moved.sum():,.0f}."
        return f"{text} {self.gaps()}".rstrip()

    def gaps(self) -> str:
        """What to say of targets that reach beyond the sources, if any do."""
        texts = []
        if none := int(np.sum(self.covered == 0)):
            texts.append(f"There is no estimate for {counted(none, 'target')} outside the sources.")
        if part := int(np.sum(self.covered < 0.99)) - none:
            texts.append(f"For {counted(part, 'target')}, only the part in the sources is counted.")
        return " ".join(texts)

    def overview(self) -> pd.DataFrame:
        return self.frames()["targets"]

    def frames(self) -> Mapping[str, pd.DataFrame]:
        sources = self.sources.assign(published=self.given.counts)
        return {
            "targets": _named(self.targets.assign(covered=self.covered.array), self.target),
            "sources": _named(sources, self.given.shapes),
        }

    def layers(self) -> Mapping[str, Shapes]:
        return {
            "targets": self.target.with_columns(self.targets.assign(covered=self.covered.array)),
            "sources": self.given.shapes.with_columns(self.sources),
        }

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {name: json_rows(x) for name, x in self.frames().items()}

    def page(self) -> Page:
        frames = self.frames()
        return Page(
            title=f"Counts by area, from the column {self.given.value}",
            finding=self.finding(),
            sections=[
                Section("Targets", [*self._maps(self.target, self.targets), frames["targets"]]),
                Section("Sources", self._sources(frames["sources"])),
                Section(
                    "What the estimates rest on", [Points(self._assumptions()), self.summary()]
                ),
            ],
        )

    def _maps(self, shapes: Shapes, table: pd.DataFrame) -> list[Part]:
        shown = [("Estimate", table["estimate"], "The estimated count in each area.")]
        if (table["sd"] > 0).any():
            shown += [("Standard deviation", table["sd"], "How uncertain each estimate is.")]
        missing = "Outside every source"
        return [
            maps.shaded(shapes, x, label, caption, log=not (x < 0).any(), missing=missing)
            for label, x, caption in shown
        ]

    def _sources(self, table: pd.DataFrame) -> list[Part]:
        parts = self._maps(self.given.shapes, self.sources)
        if self.given.noise is None or self.posterior is None:
            return parts
        sd, left = self.given.noise.sd, math.sqrt(np.mean(self.sources["sd"] ** 2))
        parts.append(
            f"A published count has a standard deviation of {sd:.3g}. An estimate's is {left:.3g}, "
            "as a root mean square."
        )
        distances = (table["published"].clip(lower=0) - table["estimate"]).abs().to_numpy()
        far = np.argsort(-distances)[: np.sum(distances > SURPRISE * sd)]
        if far.size:
            parts += [
                f"The model moved {counted(far.size, 'count')} by over {SURPRISE} standard "
                "deviations of the noise. Where an area is known to have changed abruptly, trust "
                "its published count:",
                table.iloc[far],
            ]
        return parts

    def _assumptions(self) -> list[str]:
        if self.method == "area":
            points = ["People are spread evenly within each source. The error of that is unknown."]
        elif self.method == "paper":
            points = [
                "The counts are normal about a regression with spatial basis functions.",
                "The priors depend on the units. Draws may be negative, and targets need not add "
                "up to sources.",
            ]
        else:
            known, placed = (listing(x or ["area"]) for x in (self.covariates, self.shared))
            points = [
                f"A source's count is near a weighted sum of its {known}. The relative error is "
                "how far a large one strays; clumping, a small one. Areas that are small beside "
                "any noise have a factor of their own.",
                f"Within a source, people are placed by {placed}.",
                "Each part of a source strays as a whole source of its size would. The data cannot "
                "test this, and the targets' intervals rest on it.",
            ]
        return [*points, *self.given.caveats]


def _named(table: pd.DataFrame, shapes: Shapes) -> pd.DataFrame:
    """The table by the layer's codes, a grid's centres, or else the rows' numbers."""
    frame = shapes.table.frame.drop(columns=list(table), errors="ignore")
    if frame.index.name is not None and frame.index.name not in table:
        return table
    if list(frame) == ["x", "y"]:
        return table.set_axis(pd.MultiIndex.from_frame(frame))
    for name, column in frame.items():
        is_code = column.dtype.kind == "O" or str(name).casefold().endswith(("id", "code"))
        if is_code and column.is_unique:
            return table.set_axis(pd.Index(column))
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))
