"""The answer of `geoadditive`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.checks import require_choice
from offstat.core.draws import generator
from offstat.core.errors import InputError, counted, listing
from offstat.io.shapes import Shapes
from offstat.models.geoadditive.families import SCALES, unit_mean
from offstat.models.geoadditive.fit import CLUSTER, STRUCTURED, TOTAL, Fit, sd_names
from offstat.models.geoadditive.geography import Geography
from offstat.models.geoadditive.layout import Encoded
from offstat.release import steps
from offstat.release.inputs import DataLike, as_input
from offstat.results.page import Page
from offstat.results.posterior import Posterior
from offstat.results.result import Result

Part: TypeAlias = Literal["total", "structured", "unstructured"]

POINTS = 201


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Geoadditive(Result):
    """Fixed effects, curves and area effects, on the scale of the linear predictor.

    Attributes
    ----------
    posterior
        The draws; None for a fit at the mode.
    """

    OPTIONS: ClassVar[tuple[str, ...]] = ("predict",)

    fit: Fit
    geography: Geography
    posterior: Posterior | None
    exposure: str | None
    remarks: tuple[str, ...]
    doubts: tuple[str, ...]
    seed: int

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The fixed effects, then the typical size `sd(...)` of each other part of the model."""
        fixed, sds = list(self.fit.layout.reported()), sd_names(self.fit.model)
        of_fixed = self._table(fixed, np.array([self.fit.draws[name] for name in fixed]), level)
        return pd.concat([of_fixed, self._positive(sds, self._log_sds(), level)])

    @cached_property
    def variances(self) -> pd.DataFrame:
        """The paper's variances, which are of the penalties before scaling, with their medians."""
        names = [name[3:-1] for name in sd_names(self.fit.model)]
        logs = 2 * self._log_sds() - np.log([*self.fit.model.scales, 1])[: len(names), None]
        table = self._positive(names, logs, 0.95)
        middle = table["estimate"] if self.fit.is_normal else np.exp(np.median(logs, axis=1))
        return table.assign(median=middle)

    @cached_property
    def curves(self) -> dict[str, pd.DataFrame]:
        """Each curve over its range, centred on the rows."""
        return {name: self.curve(name) for name in self.fit.layout.curves}

    def curve(self, name: str, x: ArrayLike | None = None, level: float = 0.95) -> pd.DataFrame:
        """One curve at the points `x`: by default a fine grid, or a random walk's knots."""
        require_choice("curve", name, self.fit.layout.curves)
        curve = self.fit.layout.curves[name]
        if x is None:
            knots = curve.knots
            x = np.linspace(knots[0], knots[-1], POINTS) if curve.is_cubic else knots
        points = np.atleast_1d(np.asarray(x, np.float64))
        basis, draws = curve.basis(points), self.fit.columns[self.fit.layout.places[name]]
        table = self.fit.summarise(pd.Index(points, name="x"), lambda at: basis[at] @ draws, level)
        return table.reset_index()

    @cached_property
    def areas(self) -> pd.DataFrame:
        """Every area's total effect. See `area_effects`."""
        return self.area_effects()

    @property
    def parts(self) -> list[Part]:
        """The area effects that the model has, beside their total."""
        return [x for x in ("structured", "unstructured") if x in self.fit.model.places]

    def area_effects(self, part: Part = "total", level: float = 0.95) -> pd.DataFrame:
        """The "total", "structured" or "unstructured" effect of every area on the map.

        `p_positive` is the probability that it is above zero. `sign_80` and `sign_95` are 1 or -1
        where that central interval leaves out zero, and else 0.
        """
        if (areas := self.geography.areas) is None:
            raise InputError("The model has no area effects. Give area.")
        require_choice("area effect", part, ["total", *self.parts])
        draws = self.fit.draws[TOTAL]
        if part != "total" and STRUCTURED in self.fit.draws:
            structured = self.fit.draws[STRUCTURED]
            draws = structured if part == "structured" else draws - structured
        table = self._table(areas.labels, draws.T, level)
        chance = (draws > 0).mean(axis=0)
        if self.fit.is_normal:
            chance = special.ndtr(table["estimate"] / table["sd"]).to_numpy()
        signs = {
            f"sign_{x}": np.sign(chance - 0.5).astype(np.int64) * (np.abs(chance - 0.5) > x / 200)
            for x in (80, 95)
        }
        return table.assign(p_positive=chance, **signs, rows=areas.counts)

    @cached_property
    def clusters(self) -> pd.DataFrame:
        """Each cluster's effect."""
        if (clusters := self.geography.clusters) is None or CLUSTER not in self.fit.draws:
            raise InputError("The model has no cluster effects.")
        return self._table(clusters.labels, self.fit.draws[CLUSTER].T, 0.95)

    @property
    def criteria(self) -> dict[str, float]:
        """`dic` and `waic`, and their effective numbers of parameters `p_dic` and `p_waic`."""
        return dict(self.fit.criteria)

    @property
    def dic(self) -> float:
        """The deviance information criterion: lower is better."""
        return self.fit.criteria["dic"]

    @property
    def waic(self) -> float:
        """Watanabe's criterion, on the same scale."""
        return self.fit.criteria["waic"]

    @property
    def notes(self) -> list[str]:
        """What was made of the map, the weights and the effects."""
        return [*self.geography.describe(), *self.remarks]

    @cached_property
    def cautions(self) -> list[str]:
        """Rows that were left out, and reasons to doubt the intervals."""
        if not self.fit.is_overdispersed:
            return list(self.doubts)
        return [
            *self.doubts,
            f"The counts vary {self.fit.dispersion:.1f} times as much as "
            f"{self.fit.model.outcome.family} ones, so the intervals are too narrow. Without "
            "cluster, the default method gives each row an effect, if the limit on effects allows.",
        ]

    def predict(self, new: DataLike, level: float = 0.95, *, link: bool = False) -> pd.DataFrame:
        """The expected outcome of new rows, on their index.

        Parameters
        ----------
        new
            Rows to predict, with the model's terms, area and exposure. A cluster that was not
            fitted is taken as a new one, and so is every row's if the column is absent.
        level
            The probability of the interval.
        link
            Give the linear predictor, without the exposure.
        """
        fit, areas, clusters = self.fit, self.geography.areas, self.geography.clusters
        exposure = None if link else self.exposure
        columns = [*fit.layout.columns, areas.column if areas else None, exposure]
        whole = as_input(new, columns=columns, allows=[steps.Groups]).table
        table = Encoded.of_columns(whole, columns)
        if not len(table):
            raise InputError("There are no rows to predict.")
        rows, places = fit.layout.rows(table), {}
        if areas is not None:
            places[TOTAL] = areas.find(table, allow_new=False)
        is_new, fresh = np.zeros(len(table), np.bool_), np.zeros(fit.size)
        if clusters is not None and CLUSTER in fit.draws:
            is_new[:] = True
            if clusters.column.casefold() in whole.frame.columns.str.strip().str.casefold():
                places[CLUSTER] = clusters.find(whole.spelt_as([clusters.column]), allow_new=True)
                is_new = places[CLUSTER] < 0
            scores = special.ndtri((generator(self.seed).permutation(fit.size) + 0.5) / fit.size)
            fresh = fit.draws["sd(cluster)"] * scores

        def linear(block: slice) -> Floats:
            values = fit.linear(rows, places, block)
            values[is_new[block]] += fresh
            return values

        mean = partial(unit_mean, "gaussian" if link else fit.model.outcome.family)
        predicted = fit.summarise(table.frame.index, linear, level, mean)
        return predicted.mul(table.weights(exposure), axis=0)

    def finding(self) -> str:
        outcome, curves = self.fit.model.outcome, self.fit.layout.curves
        scale = f" ({SCALES[outcome.family]})" if outcome.family in SCALES else ""
        smooth = f", with {'curves' if len(curves) > 1 else 'a curve'} of {listing(curves)}"
        sentences = [
            f"A model of {outcome.name}{scale} in {counted(outcome.values.size, 'row')}"
            f"{smooth * bool(curves)}."
        ]
        if self.geography.areas is not None:
            signs = self.areas["sign_95"]
            sentences.append(
                f"Of {counted(len(signs), 'area')}, {(signs > 0).sum():,} have a positive effect "
                f"and {(signs < 0).sum():,} a negative one, by their 95% intervals."
            )
        return " ".join([*sentences, *self.notes, *self.cautions])

    def as_json(self) -> dict[str, Any]:
        return {**super().as_json(), **self.criteria, "notes": self.notes}

    def frames(self) -> Mapping[str, pd.DataFrame]:
        frames = {"variances": self.variances} if len(self.variances) else {}
        if self.curves:
            frames["curves"] = pd.concat(self.curves, names=["curve", None]).droplevel(1)
        if self.geography.areas is not None:
            frames["areas"] = self.areas
        if len(self.parts) > 1:
            frames |= {part: self.area_effects(part) for part in self.parts}
        if CLUSTER in self.fit.draws:
            frames["clusters"] = self.clusters
        return frames

    def layers(self) -> Mapping[str, Shapes]:
        shapes = None if self.geography.map is None else self.geography.map.shapes
        return {} if shapes is None else {"areas": shapes.with_columns(self.areas)}

    def page(self) -> Page:
        from offstat.models.geoadditive.report import page

        return page(self)

    def _log_sds(self) -> Floats:
        names = sd_names(self.fit.model)
        return np.log([self.fit.draws[name] for name in names]).reshape(-1, self.fit.size)

    def _table(self, names: "list[str] | pd.Index[Any]", x: Floats, level: float) -> pd.DataFrame:
        index = pd.Index(names, name="term") if isinstance(names, list) else names
        return self.fit.summarise(index, x.__getitem__, level)

    def _positive(self, names: list[str], logs: Floats, level: float) -> pd.DataFrame:
        return self.fit.summarise(pd.Index(names, name="term"), logs.__getitem__, level, np.exp)
