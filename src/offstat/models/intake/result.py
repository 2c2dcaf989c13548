"""The answer of `usual_intake`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.checks import require_list, require_number
from offstat.core.errors import InputError
from offstat.io.categories import spell
from offstat.models.intake import notes, parameters
from offstat.models.intake.groups import Analysis, Group, Method, spread
from offstat.models.intake.people import usual_intakes
from offstat.models.intake.population import FIGURES
from offstat.models.intake.report import Report
from offstat.models.intake.survey import Survey
from offstat.results.page import Page
from offstat.results.posterior import Posterior, estimates, tails
from offstat.results.result import Result

Named: TypeAlias = Mapping[str, Floats]


def limits_of(name: str, limits: object) -> tuple[float, ...]:
    """One intake or several, each once."""
    items = [limits] if isinstance(limits, Real) else require_list(name, limits)
    return tuple(dict.fromkeys(require_number(name, x, least=0) for x in items))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class UsualIntake(Result):
    """The distribution of usual intake. Each estimate is the median of its posterior draws."""

    survey: Survey
    groups: Sequence[Group]
    method: Method
    pooled: bool
    chains: int
    donor_design: str | None
    below: tuple[float, ...] = ()
    above: tuple[float, ...] = ()

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The mean, the percentiles, the shares that were asked for, and any slope."""
        return self._by_group([_summarised(draws, level) for draws in self._draws])

    def share_below(self, x: float | Sequence[float], level: float = 0.95) -> pd.DataFrame:
        """The share of people whose usual intake is below x, which is one intake or several."""
        limits = limits_of("x", x)
        return self._by_group([_summarised(_shares(g, limits, ()), level) for g in self.groups])

    def share_above(self, x: float | Sequence[float], level: float = 0.95) -> pd.DataFrame:
        """As `share_below`."""
        limits = limits_of("x", x)
        return self._by_group([_summarised(_shares(g, (), limits), level) for g in self.groups])

    @cached_property
    def people(self) -> pd.DataFrame:
        """Each person's recalls, and the posterior mean and 95% interval of their usual intake.

        The means are shrunk, so their percentiles are not the population's.
        """
        parts = []
        for analysis in dict.fromkeys(group.analysis for group in self.groups):
            recalls, rng = analysis.recalls, np.random.default_rng(analysis.seed)
            part = estimates(
                pd.Index(recalls.weighting.places),
                *usual_intakes(analysis.stages, tails(0.95), rng).T,
            )
            parts.append(part.assign(recalls=recalls.totals, mean_recall=recalls.means))
        return pd.concat(parts).sort_index().set_axis(self.survey.ids)

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """The intake model. Under "nci" the estimates are the mode: see the manual."""

        def table(analysis: Analysis) -> pd.DataFrame:
            found = _summarised(parameters.named(analysis, analysis.points))
            if self.method != "nci":
                return found
            best = parameters.named(analysis, analysis.stages[0].fit.mode[None])
            return found.assign(estimate=np.concatenate(list(best.values())))

        return self._by_analysis(table)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The log odds of the outcome: its intercept, the covariates and the slope."""
        self._require_outcome()
        return self._by_analysis(lambda x: _summarised(parameters.of_disease(x)))

    @property
    def slopes(self) -> pd.DataFrame:
        """The slope, beside those from taking one figure a person for their usual intake."""
        self._require_outcome()
        return self._by_analysis(lambda x: _summarised(parameters.slopes(x)))

    @cached_property
    def dose_response(self) -> pd.DataFrame:
        """The share with the disease if everyone had a given usual intake."""
        self._require_outcome()
        tables = []
        for group in self.groups:
            intakes, risks = group.risks()
            table = _summarised({str(place): x for place, x in enumerate(risks.T)})
            tables.append(table.set_axis(pd.Index(intakes, name="usual_intake")))
        return self._by_group(tables)

    @cached_property
    def checks(self) -> pd.DataFrame:
        """The people and recalls behind the estimates, and the first recalls' mean."""
        table = pd.DataFrame([notes.facts(group) for group in self.groups])
        if not self.survey.columns.by:
            return table
        return table.set_axis(pd.MultiIndex.from_frame(self.survey.groups))

    @cached_property
    def posterior(self) -> Posterior:
        """The draws of the summary's rows and of the parameters; a group's end in its name."""
        draws, fewest = {}, min(len(group.figures) for group in self.groups)
        for group, own in zip(self.groups, self._draws, strict=True):
            analysis = group.analysis
            kept = np.arange(fewest).reshape(self.chains, -1) * len(group.figures) // fewest
            if len(analysis.stages) > 1:  # independent draws, which came one spline at a time
                kept = np.random.default_rng(analysis.seed).permuted(kept, axis=1)
            ending = f"[{', '.join(group.levels)}]" if group.levels else ""
            for name, x in {**own, **parameters.named(analysis, analysis.points)}.items():
                draws[(name + ending).replace("/", "|")] = x[kept]
        return Posterior(draws)

    def diagnostics(self) -> pd.DataFrame:
        """R-hat and the effective sample sizes."""
        return self.posterior.diagnostics()

    def finding(self) -> str:
        return Report(self).finding()

    def frames(self) -> Mapping[str, pd.DataFrame]:
        frames = {"people": self.people, "parameters": self.parameters, "checks": self.checks}
        if self.survey.outcome is not None:
            frames |= {"coefficients": self.coefficients, "slopes": self.slopes}
            frames["dose_response"] = self.dose_response
        return frames

    def page(self) -> Page:
        return Report(self).page()

    @cached_property
    def _draws(self) -> list[Named]:
        draws: list[Named] = []
        for group in self.groups:
            slopes = list(parameters.slopes(group.analysis).items())
            draws.append(
                dict(zip(FIGURES, group.figures.T, strict=True))
                | _shares(group, self.below, self.above)
                | dict(slopes if self.method == "paper" else slopes[:1])
            )
        return draws

    def _by_group(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        if not (by := self.survey.columns.by):
            return tables[0]
        return pd.concat(tables, keys=[group.levels for group in self.groups], names=list(by))

    def _by_analysis(self, table: Callable[[Analysis], pd.DataFrame]) -> pd.DataFrame:
        if self.pooled:
            return table(self.groups[0].analysis)
        return self._by_group([table(group.analysis) for group in self.groups])

    def _require_outcome(self) -> None:
        if self.survey.outcome is None:
            raise InputError("No disease was fitted. Give usual_intake an outcome.")


def _shares(group: Group, below: Sequence[float], above: Sequence[float]) -> dict[str, Floats]:
    if not (below or above):
        return {}
    shares = group.below(np.array([*below, *above])).T
    names = [f"below_{spell(x)}" for x in below] + [f"above_{spell(x)}" for x in above]
    return dict(zip(names, [*shares[: len(below)], *(1 - shares[len(below) :])], strict=True))


def _summarised(draws: Named, level: float = 0.95) -> pd.DataFrame:
    if not draws:
        raise InputError("Give at least one intake.")
    values = np.array(list(draws.values()))
    lower, upper, median = np.quantile(values, [*tails(level), 0.5], axis=1)
    return estimates(draws, median, spread(values), lower, upper)
