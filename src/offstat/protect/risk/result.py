"""The answer of `assess_risk`, and its report."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Floats, Ints
from offstat.core.cells import find_cells
from offstat.core.errors import InputError, counted, listing
from offstat.protect.risk.survey import TOTALS, Estimate, Survey, totals
from offstat.results import charts
from offstat.results.display import number
from offstat.results.page import Chart, Page, Part, Points, Section
from offstat.results.posterior import Posterior, estimates, exact, tails
from offstat.results.result import Result

DEFAULT_METHOD = "latent-class"
RISK_CLASSES = {
    "under 1%": 0,
    "1% to 5%": 0.01,
    "5% to 20%": 0.05,
    "20% to 50%": 0.2,
    "50% or more": 0.5,
}
MEANINGS = {
    "sample_uniques": "records alone in their cell of the keys",
    "tau1": "sample uniques that are also unique in the population",
    "tau2": "right matches expected among the sample uniques",
    "reidentifications": "right matches expected if an intruder tries every record",
    "if_sample_known": "the same, if the intruder knows who took part",
    "household_reidentifications": "records expected to have a household member matched",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RiskAssessment(Result):
    """Re-identification risk of a file and of each record.

    Attributes
    ----------
    records
        On the input's index: `fk`, the records with the same keys; `p_unique`, the chance of being
        unique in the population; `risk`, the chance that a match on the keys is right; and any
        `household_risk` and l-diversity columns.
    """

    method: str
    records: pd.DataFrame
    survey: Survey
    fit: Estimate
    unit: Ints | None = None
    """If the survey is one of households, each record's."""

    @property
    def posterior(self) -> Posterior:
        """Draws of the totals, from the default method."""
        if self.fit.posterior is None:
            raise InputError("This risk was worked out without sampling, so it has no draws.")
        return self.fit.posterior

    @property
    def parameters(self) -> Mapping[str, float | str]:
        """What the method fitted."""
        return self.fit.parameters

    def diagnostics(self) -> pd.DataFrame:
        """R-hat and effective sample sizes of the totals."""
        return self.posterior.diagnostics()

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The file's totals. The report says what each one means."""
        size, fit = self.survey.cells.size, self.fit
        mean = totals(size, fit.p_unique, fit.risk)
        if fit.posterior is not None:
            model = fit.posterior.summary(level).assign(estimate=mean)
            model = model.assign(
                lower=np.minimum(model["lower"], mean), upper=np.maximum(model["upper"], mean)
            )
        else:
            sd = np.sqrt(np.zeros(3) if fit.variances is None else fit.variances)
            ends = mean + special.ndtri(tails(level))[:, None] * sd
            most = totals(size, np.ones(size.size), 1 / size)
            model = estimates(TOTALS, mean, sd, *np.clip(ends, 0, most))
        parts = [
            exact({"sample_uniques": (size == 1).sum()}),
            model,
            exact({"if_sample_known": size.size}),
        ]
        if "household_risk" in self.records:
            # It moves with the persons' total, whose relative uncertainty it takes.
            scaled = model.iloc[[-1]] * (self.records["household_risk"].sum() / mean[-1])
            scaled = scaled.clip(upper=len(self.records))
            parts.append(scaled.rename(index={TOTALS[-1]: "household_reidentifications"}))
        for name in self.records.columns[self.records.columns.str.endswith("_distinct")]:
            parts.append(exact({f"{name}_below_2": (self.records[name] < 2).sum()}))
        return pd.concat(parts)

    def finding(self) -> str:
        summary = self.summary()
        uniques, tau1, _, right = summary["estimate"].iloc[:4]
        noun = "record" if self.unit is None else "household"
        lower, upper = (summary[end]["tau1"] for end in ("lower", "upper"))
        return (
            f"Of {counted(self.survey.records, noun)}, {uniques:,.0f} are unique in "
            f"the file and about {tau1:,.0f} in the population (95% interval "
            f"{lower:,.0f} to {upper:,.0f}). An intruder who knows "
            f"{listing(self.survey.columns)} can expect {number(right)} right matches."
        )

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"records": self.records}

    def page(self) -> Page:
        summary = self.summary()
        other = "records whose matches have under two different values of this column"
        summary["meaning"] = [MEANINGS.get(name, other) for name in summary.index]
        risk = self.records["risk"].to_numpy()
        drivers: list[Part] = [
            driver_chart(self.survey),
            _LEVELS,
            riskiest_levels(self.survey, self.fit.risk[self.survey.cells.of_record]),
        ]
        if self.unit is not None:
            summary["meaning"] = summary["meaning"].str.replace("record", "household")
        return Page(
            title="Re-identification risk",
            finding=self.finding(),
            sections=[
                Section("Totals", [summary]),
                Section("Records", [risk_chart({"records": risk})]),
                Section("What drives the risk", drivers),
                Section("Method", self._method()),
            ],
        )

    def _method(self) -> list[Part]:
        survey, units = self.survey, "people" if self.unit is None else "households"
        notes = [f"The file has {survey.records:,} of {survey.population:,.0f} {units}."]
        if survey.is_census:
            notes.append("It is a census, so the counts are exact and nothing was fitted.")
        elif self.method == DEFAULT_METHOD:
            notes.append(
                "A latent class mixture estimates how common each cell is. Its intervals include "
                "an empirical allowance for model error, set on samples of two known populations."
            )
        else:
            notes.append(
                f"The method is {self.method}. Its intervals take its model as true, and on real "
                "data it can be far out: the default method is the one to rely on."
            )
        if "household_risk" in self.records:
            notes.append("Household risk takes members as independent, which makes it a floor.")
        fitted = [
            f"{k} {x if isinstance(x, str) else number(x)}" for k, x in self.parameters.items()
        ]
        notes += [f"The fit: {'; '.join(fitted)}."] * bool(fitted)
        return [Points(notes)]


_LEVELS = "The levels whose records carry the most risk, on average:"


def risk_chart(risks: Mapping[str, Floats]) -> Chart:
    """How many records fall in each class of risk."""
    ends = [*RISK_CLASSES.values(), np.inf]
    counts = {name: np.histogram(risk, ends)[0] for name, risk in risks.items()}
    caption = "Records by the chance that an intruder's match on the keys is right."
    return charts.bars(list(RISK_CLASSES), counts, "Records", caption, rows="Chance")


def driver_chart(survey: Survey) -> Chart:
    """For each key, the sample uniques that would not be unique without it."""
    cells, lost = survey.cells, {}
    for place, name in enumerate(survey.columns):
        without = find_cells(np.delete(cells.codes, place, axis=1))
        joined = without.total(cells.size.astype(np.float64))[without.of_record] > 1
        lost[name] = np.count_nonzero(joined & (cells.size == 1))
    names = sorted(lost, key=lambda name: -lost[name])
    caption = "Recoding the keys with the longest bars removes the most risk."
    axis = "Sample uniques that need this key to be unique"
    return charts.bars(names, {"": [lost[name] for name in names]}, axis, caption, rows="Key")


def riskiest_levels(survey: Survey, risk: Floats, most: int = 10) -> pd.DataFrame:
    """The levels of the keys with the highest mean risk, among those that hold 10 records."""
    frames = [
        pd.DataFrame(
            {
                "key": name,
                "level": survey.table.labelled(name, column.levels),
                "records": column.counts,
                "mean risk": np.bincount(column.codes, risk, column.size) / column.counts,
            }
        )
        for name, column in survey.columns.items()
    ]
    levels = pd.concat(frames, ignore_index=True)
    return levels[levels["records"] >= min(10, levels["records"].max())].nlargest(most, "mean risk")
