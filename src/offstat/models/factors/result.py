"""The answer of `factor_analysis`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, InputError, counted, listing
from offstat.models.factors import likelihood, number
from offstat.models.factors.correlations import Correlations
from offstat.models.factors.rotation import Rotation, rotated
from offstat.results import charts
from offstat.results.display import percent
from offstat.results.page import Page, Part, Section
from offstat.results.posterior import estimates, tails
from offstat.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Method: TypeAlias = Literal["bartlett", "regression", "least_squares", "components"]

RESAMPLES = 100
REBUILT = 0.9


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FactorAnalysis(Result):
    """Loadings, scores, and the evidence on the number of factors."""

    correlations: Correlations
    solution: likelihood.Solution
    tried: number.Solutions
    pattern: Floats
    between: Floats
    rotation: Rotation
    method: Method
    keys: pd.DataFrame
    seed: int | None

    @property
    def loadings(self) -> pd.DataFrame:
        """Each variable's coefficients on the rotated factors."""
        return pd.DataFrame(self.pattern, self._variables, self._factors)

    @property
    def uniquenesses(self) -> "pd.Series[float]":
        """The share of each variable's variance that the factors leave."""
        return pd.Series(self.solution.uniquenesses, self._variables, name="uniqueness")

    @property
    def discrepancy(self) -> float:
        """What maximum likelihood minimises: 0 for a perfect fit, and NaN for components."""
        return self.solution.discrepancy

    @property
    def factor_correlations(self) -> pd.DataFrame:
        """The identity, unless the rotation is oblique."""
        return pd.DataFrame(self.between, pd.Index(self._factors, name="factor"), self._factors)

    @property
    def weights(self) -> pd.DataFrame:
        """The scores are the standardised variables times these."""
        if self.method == "regression":
            weights = np.linalg.solve(self.correlations.matrix, self.pattern @ self.between)
        else:
            uniquenesses = self.solution.uniquenesses[:, None] if self.method == "bartlett" else 1
            weighted = self.pattern / uniquenesses
            weights = np.linalg.solve(self.pattern.T @ weighted, weighted.T).T
        return pd.DataFrame(weights, self._variables, self._factors)

    @property
    def scores(self) -> pd.DataFrame:
        """Each record's scores, on the input's index, after its `id` if one was named."""
        if self.correlations.standardised is None:
            raise InputError("A matrix has no records to score. Apply weights to the records.")
        values = self.correlations.standardised @ self.weights.to_numpy()
        scores = pd.DataFrame(values, self.keys.index, self._factors)
        return pd.concat([self.keys, scores], axis=1) if len(self.keys.columns) else scores

    @property
    def variables(self) -> pd.DataFrame:
        """The loadings, the uniqueness, and the R² with which the scores rebuild each variable."""
        weights = self.weights.to_numpy()
        shared = self.correlations.matrix @ weights
        rebuilt = np.sum(shared * np.linalg.solve(weights.T @ shared, shared.T).T, axis=1)
        return self.loadings.assign(uniqueness=self.uniquenesses, r2_from_scores=rebuilt)

    @cached_property
    def choice(self) -> pd.DataFrame:
        """By number of factors: the eigenvalue, its size by chance, and the model's fit."""
        table = number.eigenvalues(self.correlations)
        if self.method != "components":
            fits = number.solutions(self.correlations, self.tried)
            table = table.join(pd.DataFrame(number.tests(self.correlations, fits), list(fits)))
        return table.dropna(axis=1, how="all")

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The loadings, with bootstrap errors. A matrix has none unless `records` was given."""
        index = pd.MultiIndex.from_product([self._variables, self._factors])
        value, sd = self.pattern.ravel(), self._errors.ravel()
        margin = special.stdtrit(RESAMPLES - 1, tails(level)[1]) * sd
        return estimates(
            index.set_names(["variable", "factor"]), value, sd, value - margin, value + margin
        )

    def finding(self) -> str:
        count, rebuilt = len(self.between), self.variables["r2_from_scores"]
        share = percent(1 - float(self.solution.uniquenesses.mean()))
        text = (
            f"{counted(count, self._noun)} {'explains' if count == 1 else 'explain'} {share} of "
            f"the variance of {len(rebuilt)} variables."
        )
        if exposed := list(rebuilt.index[rebuilt >= REBUILT]):
            text += (
                f" The scores rebuild {listing(exposed, 5)} with R² over {REBUILT}: check them "
                "before they leave the office."
            )
        return text

    def overview(self) -> pd.DataFrame:
        return self.variables.round(6)

    def frames(self) -> Mapping[str, pd.DataFrame]:
        frames = {"loadings": self.variables, "weights": self.weights, "choice": self.choice}
        if self.rotation == "oblimin":
            frames["factor_correlations"] = self.factor_correlations
        if self.correlations.standardised is not None:
            frames["scores"] = self.scores
        return frames

    def page(self) -> Page:
        kind = "Principal components" if self.method == "components" else "Maximum likelihood"
        loadings: list[Part] = [
            f"{kind}, with rotation: {self.rotation}. r2_from_scores is the share of a variable's "
            "variance that anyone who holds all the scores can rebuild.",
            self.overview(),
        ]
        held = self._variables[self.solution.uniquenesses < likelihood.LEAST_UNIQUENESS * 1.001]
        if len(held) and self.method != "components":
            loadings.append(
                f"The uniqueness of {listing(held)} is at its floor. That suggests too many "
                "factors, and it puts the variable itself into the scores."
            )
        if self.rotation == "oblimin":
            loadings += ["The factors' correlations:", self.factor_correlations.round(6)]
        caption = "Parallel analysis keeps the leading eigenvalues that exceed chance."
        choice: list[Part] = [
            charts.chart(self._draw_scree, caption, height=3),
            self.choice.head(len(self.between) + 5).round(6),
        ]
        if "bic" in self.choice:
            choice.append(
                f"BIC is least with {counted(int(self.choice['bic'].argmin()) + 1, 'factor')}."
            )
        return Page(
            title="Factor analysis",
            finding=self.finding(),
            sections=[Section("Loadings", loadings), Section(f"How many {self._noun}s", choice)],
        )

    @property
    def _noun(self) -> str:
        return "component" if self.method == "components" else "factor"

    @property
    def _variables(self) -> "pd.Index[str]":
        return pd.Index(self.correlations.names, name="variable")

    @property
    def _factors(self) -> list[str]:
        return [f"{self._noun}_{place + 1}" for place in range(len(self.between))]

    @cached_property
    def _errors(self) -> Floats:
        """The root mean square change in the loadings of resamples, with their factors matched."""
        from scipy.optimize import linear_sum_assignment

        count, squares = len(self.between), []
        for matrix in self.correlations.resampled(RESAMPLES, generator(self.seed)):
            try:
                solution = (
                    likelihood.components(matrix, count)
                    if self.method == "components"
                    else likelihood.maximise(matrix, count, self.solution.uniquenesses)
                )
                pattern = rotated(solution.loadings, self.rotation)[0]
            except ConvergenceError:
                continue
            agreement = self.pattern.T @ pattern
            ours, theirs = linear_sum_assignment(-np.abs(agreement))
            matched = pattern[:, theirs] * np.where(agreement[ours, theirs] < 0, -1, 1)
            squares.append((matched - self.pattern) ** 2)
        if len(squares) < 0.9 * RESAMPLES:
            return np.full(self.pattern.shape, np.nan)
        return np.asarray(np.sqrt(np.mean(squares, axis=0)))

    def _draw_scree(self, axes: "Axes") -> None:
        table = self.choice.head(charts.MOST_ROWS)
        axes.plot(table["eigenvalue"], "o-", color=charts.BLUE, label="Eigenvalue")
        if "by_chance" in table:
            axes.plot(table["by_chance"], "--", color=charts.GREY, label="By chance")
        axes.set(xlabel=f"Number of {self._noun}s", ylim=(0, None))
        axes.locator_params(axis="x", integer=True)
        axes.legend()
