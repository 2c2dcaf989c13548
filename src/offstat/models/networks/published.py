"""A network with privacy noise, and the page on which anyone can query it.

It holds no record, so the page cannot say more than the noisy tables do.
"""

import math
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.errors import InputError, counted
from offstat.core.secrecy import SecretLike
from offstat.io.files import PathLike
from offstat.io.folders import new_file
from offstat.models.networks import synthesis
from offstat.models.networks.network import Network
from offstat.models.networks.privacy import Precision
from offstat.release.release import Release
from offstat.release.steps.networks import Privacy
from offstat.results.page import Page, Points, Script, Section
from offstat.results.posterior import estimates
from offstat.stats.design import share_interval
from offstat.stats.networks.inference import Evidence

MODEL_ERROR = 0.015
"""Unless one table holds a query, the graph's faults add this times p (1 - p) to a variance."""
MOST_PRODUCT = 200_000
"""The most cells that the page may hold at once, so that it answers without a wait."""

_READING = [
    "The shares come from a model of the survey, the network drawn below. It keeps the strongest "
    "relations, so a share that does not move may still differ between groups of real people.",
    "The range beside a share is an approximate 95% interval. It allows for sampling, for the "
    "noise, and for the usual error of such a model.",
    "A change shows that answers go together, and not that one causes the other.",
]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PublishedNetwork(Network):
    """The network that a page holds. Whatever is drawn from it costs no more privacy."""

    privacy: Privacy
    precision: Precision

    def publish(
        self, path: PathLike, *, title: str = "Explore the survey", force: bool = False
    ) -> None:
        """Write the page again, with the same noise."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError("The page is an HTML file. Give a name that ends in .html.")
        plan = self.model.plan([], {}, np.ones(len(self.nodes), np.bool_))
        if plan.cells > MOST_PRODUCT:
            raise InputError(
                f"The page would need a table of {plan.cells:.3g} cells, past its limit of "
                f"{MOST_PRODUCT:,}. Publish the private graph, or require fewer arcs."
            )
        page = Page(
            title=str(title),
            finding=(
                f"This page estimates the answers to {counted(len(self.nodes), 'question')}. "
                "Choose some to see how the other shares change among those people."
            ),
            sections=[
                Section("Shares", [self._explorer(plan.order)]),
                Section("How to read them", [Points(_READING)]),
                self._graph(),
                self._guarantee(),
            ],
            confidential=False,
        )
        with new_file(Path(path), force=force, inputs=self.origins, private=False) as draft:
            draft.write_text(page.html(), encoding="utf-8")

    def sample(self, n: int, *, secret: SecretLike | None = None) -> Release:
        """Draw synthetic records, as a release with the page's guarantee."""
        return synthesis.drawn(self.nodes, self.model, n, secret, self.origins, self.privacy)

    def finding(self) -> str:
        return " ".join([super().finding(), *self.privacy.claims()])

    def page(self) -> Page:
        sections = [self._graph(), self._guarantee(), self._shares()]
        return Page(title="Published network", finding=super().finding(), sections=sections)

    def _guarantee(self) -> Section:
        opening = "No respondent's record is on this page, and every count behind it has noise."
        points = [opening, *self.privacy.claims()]
        if max(self.precision.effects) > 1:
            points.append(
                "The intervals allow for clustering by one whole number for each variable, its "
                "design effect. These numbers are outside that guarantee."
            )
        return Section("Privacy", [Points(points)])

    def _answer(
        self, targets: list[int], evidence: Evidence, shares: Floats, log_chance: float, tail: float
    ) -> pd.DataFrame:
        """The interval that explorer.js also works out."""
        chance = max(math.exp(log_chance), 1e-30)
        records = self.precision.records * chance
        tables, asked = self.model.tables, {*targets, *evidence}
        holding = [x.size for i, x in enumerate(tables) if asked <= set(self.model.family(i))]
        rows = min(holding, default=sum(tables[x].size for x in targets)) / shares.size
        noise = 2 * max(rows * chance, 1) * (self.precision.scale / records) ** 2
        effect = max(self.precision.effects[x] for x in targets)
        unit = effect / records + MODEL_ERROR * (not holding)
        variance = unit * shares * (1 - shares) + noise
        lower, upper = share_interval(shares, variance, np.full(shares.size, unit), 10**12, tail)
        sd = np.minimum(np.sqrt(variance), 0.5)
        return estimates(self._cells(targets), shares, sd, lower, upper)

    def _explorer(self, order: list[int]) -> Script:
        variables = [
            {
                "name": node.name,
                "title": node.entry.label or node.name,
                "levels": node.labels,
                "family": self.model.family(child),
                "table": self.model.tables[child].ravel().tolist(),
            }
            for child, node in enumerate(self.nodes)
        ]
        order = order + [x for x in range(len(self.nodes)) if x not in order]
        data = {"variables": variables, "order": order, "modelError": MODEL_ERROR}
        code, style = (
            resources.files(__package__).joinpath(f"explorer.{kind}").read_text("utf-8")
            for kind in ("js", "css")
        )
        return Script(code, style, data | self.precision._asdict())
