"""The answer of `interval_mean`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from offstat.analyse.intervals import figures, paper
from offstat.analyse.intervals.answers import KINDS, Answers
from offstat.analyse.intervals.design import Design, DesignMean, plain_mean
from offstat.analyse.intervals.normal import Mixed
from offstat.core.arrays import Floats, Ints
from offstat.core.errors import InputError
from offstat.results import charts
from offstat.results.display import estimate_in, extremes
from offstat.results.labels import labelled
from offstat.results.page import Page, Part, Points, Section
from offstat.results.posterior import estimates, tails
from offstat.results.result import Result

MOST_DRAWN = 6


class Group(NamedTuple):
    """Some records and their mean. A model's has the records, answers and sds that it took."""

    records: Ints
    mean: DesignMean | Mixed
    modelled: tuple[Ints, Floats, Floats] | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IntervalMean(Result):
    """The mean of amounts that were given as points or ranges, beside the paper's estimators.

    Attributes
    ----------
    position
        Where answers lie on average, from 0 at their lower bound to 1 at the upper; or None.
    notes
        How ranges were turned into amounts, and which records are left out.
    """

    name: str
    method: str
    index: "pd.Index[Any]"
    rows: "pd.Index[Any]"
    answers: Answers
    values: Floats
    groups: Sequence[Group]
    design: Design
    position: float | None
    priors: paper.Priors | None
    notes: Sequence[str]

    @cached_property
    def estimators(self) -> pd.DataFrame:
        """The paper's five point estimators and its three kinds of interval.

        `argi` runs from the mean lower bound to the mean upper. It describes the respondents'
        uncertainty, and is no confidence interval.
        """
        x, weights = self.answers.point, self.answers.weights
        answered = [group.records[~np.isnan(x[group.records])] for group in self.groups]
        means = iter(
            self.design.means(plain_mean(x[i], weights[i], i) for i in answered if i.size > 1)
        )
        rows: dict[tuple[object, ...], paper.Row] = {}
        for label, group, own in zip(self.index, self.groups, answered, strict=True):
            of_answers = next(means) if own.size > 1 else None
            found = paper.estimators(self.answers.take(group.records), of_answers, self.priors)
            rows |= {(*_as_tuple(label), name): row for name, row in found.items()}
        index = pd.MultiIndex.from_tuples(list(rows), names=[*self.index.names, "estimator"])
        table = pd.DataFrame(list(rows.values()), index, list(paper.COLUMNS))
        return table if self._is_grouped else table.droplevel(0)

    @property
    def records(self) -> pd.DataFrame:
        """On the input's index: what each respondent gave, and the amount that stands for it.

        A model adds the posterior mean and standard deviation of the true amount.
        """
        gave = pd.Categorical.from_codes(self.answers.kind, pd.Index(KINDS))
        table = pd.DataFrame({"gave": gave, "amount": self.values}, self.rows)
        if self.method == "design":
            return table
        true = np.full((2, len(table)), np.nan)
        for _, mean, modelled in self.groups:
            assert isinstance(mean, Mixed) and modelled is not None
            true[:, modelled[0]] = mean.true_values(*modelled[1:])
        return table.assign(estimate=true[0], sd=true[1])

    @property
    def parameters(self) -> pd.DataFrame:
        """A model's `tau`, the sd of the true amounts, and `kappa`: over 1 if bounds are narrow."""
        rows = [x.mean.parameters() for x in self.groups if isinstance(x.mean, Mixed)]
        if not rows:
            raise InputError("The default method has no model. Choose method='hierarchical'.")
        return pd.DataFrame(rows, self.index)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The row `mean`, or one row a group."""
        upper_tail = tails(level)[1]
        rows = [(x.mean.estimate, x.mean.sd, *x.mean.interval(upper_tail)) for x in self.groups]
        return estimates(self.index, *np.array(rows).T)

    def finding(self) -> str:
        summary = self.summary()
        if len(summary) > 1:
            return f"The mean of {self.name} runs {extremes(summary, self._labels)}."
        return f"The mean of {self.name} is {estimate_in(summary, 0)}."

    def frames(self) -> Mapping[str, pd.DataFrame]:
        frames = {"estimators": self.estimators, "records": self.records}
        return frames if self.method == "design" else frames | {"parameters": self.parameters}

    def page(self) -> Page:
        summary, labels = self.summary(), self._labels
        found: list[Part] = [summary.assign(records=[x.records.size for x in self.groups])]
        if self._is_grouped:
            caption = "Means and 95% intervals."
            found.insert(0, charts.intervals(labels, summary, self.name, caption, rows="Group"))
        if self.method != "design":
            found += [
                "tau is the standard deviation of the true amounts. kappa is above 1 if "
                "respondents are surer than they should be.",
                self.parameters,
            ]
        shared = "No method can remove a bias that all respondents share."
        found.append(Points([*self.notes, shared]))
        each = len(self.estimators) // len(self.groups)
        beside: list[Part] = [
            chart
            for k, group in enumerate(self.groups[:MOST_DRAWN])
            for chart in figures.beside(
                self.answers.take(group.records),
                self.values[group.records],
                summary.iloc[k].rename(self.method),
                self.estimators.iloc[k * each : (k + 1) * each],
                labels[k] if self._is_grouped else self.name,
            )
        ]
        ends = {"sd": "std. error", "lower": "from", "upper": "to"}  # not all are 95% intervals
        beside += [self._about_estimators(), self.estimators.rename(columns=ends)]
        counts = np.bincount(self.answers.kind, minlength=len(KINDS))
        given: list[Part] = [pd.DataFrame({"records": counts}, pd.Index(KINDS, name="gave"))]
        if self.position is not None:
            given.append(figures.positions(self.answers, self.position))
        return Page(
            title="A mean from answers and ranges",
            finding=self.finding(),
            sections=[
                Section("The estimate", found),
                Section("Respondents' intervals beside Press and Marquis's estimators", beside),
                Section("What respondents gave", given),
            ],
        )

    def _about_estimators(self) -> str:
        text = (
            "argi runs from the mean lower bound to the mean upper. It describes respondents' own "
            "uncertainty, and is no confidence interval. "
        )
        if self.priors is None:
            return text + "The Bayes estimators are blank, since they take no sample design."
        flat = [name for name, x in self.priors._asdict().items() if x is None]
        text += "The Bayes estimators are too low if larger amounts have wider bounds."
        return text + f" Flat priors stand in for {' and '.join(flat)}." * bool(flat)

    @property
    def _is_grouped(self) -> bool:
        return list(self.index) != ["mean"] or self.index.name != "quantity"

    @property
    def _labels(self) -> list[str]:
        index = labelled(pd.DataFrame(index=self.index), self.codebook).index
        return [" / ".join(map(str, _as_tuple(label))) for label in index]


def _as_tuple(label: object) -> tuple[object, ...]:
    return label if isinstance(label, tuple) else (label,)
