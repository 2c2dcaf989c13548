"""The page of `usual_intake`, and the sentence that opens it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from offstat.models.intake import drawing, notes, parameters
from offstat.models.intake.groups import Group
from offstat.results import charts
from offstat.results.display import estimate_in, number, percent
from offstat.results.labels import labelled
from offstat.results.page import Page, Part, Points, Section

if TYPE_CHECKING:
    from offstat.models.intake.result import UsualIntake

MOST_DRAWN = 8
METHODS = {
    "default": "Recalls are transformed by a power, and are then normal about each person's level.",
    "nci": "This is the National Cancer Institute's model, with one error variance for everyone.",
    "paper": "This is the method of Daniels and Carriquiry: a power, a spline, and then the model.",
}


@dataclass(frozen=True)
class Report:
    """Words and charts for a result."""

    result: "UsualIntake"

    def finding(self) -> str:
        """The centre and the spread, then any share and any effect."""
        result, columns = self.result, self.result.survey.columns
        if len(result.groups) > 1:
            means = [group.estimate("mean") for group in result.groups]
            low, high = (
                f"{number(means[x])} ({self._name(result.groups[x])})"
                for x in (int(np.argmin(means)), int(np.argmax(means)))
            )
            return f"Mean usual {columns.intake} runs from {low} to {high}, in {len(means)} groups."
        summary, group = result.summary(), result.groups[0]
        rows = summary.set_axis(summary.index.get_level_values(-1)).to_dict("index")
        text = (
            f"Usual {columns.intake} averages {estimate_in(summary, list(rows).index('mean'))} a "
            "day. Nine people in ten lie between "
            f"{number(rows['p5']['estimate'])} and {number(rows['p95']['estimate'])}."
        )
        for name, row in rows.items():
            if str(name).startswith(("below_", "above_")):
                text += f" {percent(row['estimate'])} are {str(name).replace('_', ' ')}."
        if slopes := parameters.slopes(group.analysis):
            span = group.estimate("p75") - group.estimate("p25")
            logs = np.quantile(slopes["slope"], [0.025, 0.5, 0.975]) * span
            low, ratio, high = map(number, np.exp(logs.clip(-30, 30)))
            text += (
                f" From the lower quartile to the upper, the odds of {columns.outcome} are "
                f"multiplied by {ratio} ({low} to {high})."
            )
        return text

    def page(self) -> Page:
        """The report."""
        result = self.result
        cautions = list(notes.cautions(result.groups, result.survey, result.method))
        checks = "The fitted mean should be near that of the first recalls."
        return Page(
            title=f"Usual intake of {result.survey.columns.intake}",
            finding=self.finding(),
            sections=[
                Section("Cautions", [Points(cautions)] if cautions else []),
                Section("Estimates", [result.summary(), *self._comparison()]),
                Section("One day against usual intake", list(self._distributions())),
                Section("Dose and response", list(self._disease())),
                Section("Borrowed variances", list(self._borrowed())),
                Section("The data", [checks, result.checks]),
                Section("The model", [Points(list(self._assumptions())), result.parameters]),
            ],
        )

    def _comparison(self) -> Iterator[Part]:
        result = self.result
        if len(result.groups) > 1:
            medians = labelled(result.summary(), result.codebook).xs("p50", level=-1)
            axis = f"Median usual {result.survey.columns.intake}"
            names = [self._name(group) for group in result.groups]
            caption = "The groups' medians, with 95% intervals."
            yield charts.intervals(names, medians, axis, caption, rows="Group")  # type: ignore[arg-type]

    def _distributions(self) -> Iterator[Part]:
        result, intake = self.result, self.result.survey.columns.intake
        yield (
            "A single day's intake varies more than people's habits do, so it puts too many people "
            "in both tails. Usual intake is a person's long-run mean."
        )
        for group, lead in self._drawn():
            draw = partial(drawing.distribution, group, intake, (*result.below, *result.above))
            yield charts.chart(draw, f"{lead}First recalls and usual intake, with its 95% band.")
        if len(result.groups) > MOST_DRAWN:
            yield f"Only the first {MOST_DRAWN} groups are drawn."

    def _disease(self) -> Iterator[Part]:
        result, columns = self.result, self.result.survey.columns
        if columns.outcome is None:
            return
        for group, lead in self._drawn():
            draw = partial(drawing.dose_response, group, columns.intake, columns.outcome)
            caption = "The risk from the 5th to the 95th percentile, averaged over any covariates."
            yield charts.chart(draw, lead + caption)
        yield f"The log odds of {columns.outcome}. The slope is for one unit of usual intake."
        yield result.coefficients
        yield (
            "Errors in the recalls flatten the slope on their mean. That on each person's expected "
            "usual intake is nearer the truth, but its interval is too short."
        )
        yield result.slopes

    def _borrowed(self) -> Iterator[Part]:
        result = self.result
        if not result.groups[0].analysis.model.borrowed:
            return
        source = (
            f"the donor survey ({result.donor_design})" if result.donor_design else "within_share"
        )
        yield (
            f"The priors are from {source}. Where a posterior follows its prior, the spread of "
            "usual intake rests on that source alone."
        )
        for group, lead in self._drawn():
            for name in () if group.place else group.analysis.model.borrowed:
                draw = partial(drawing.prior_and_posterior, group.analysis, name)
                caption = f"{lead * (not result.pooled)}The prior and the posterior."
                yield charts.chart(draw, caption, height=2.4)

    def _assumptions(self) -> Iterator[str]:
        result, survey = self.result, self.result.survey
        yield METHODS[result.method]
        yield from notes.choices(result.groups)
        if survey.columns.by:
            yield (
                "The groups share one model." if result.pooled else "Each group has its own model."
            )
        if share := result.groups[0].analysis.recalls.weekend_share:
            yield f"Weekend days count for {share * 7:.0f} days in 7."
        if survey.later is not None and survey.later.any():
            yield "Later recalls are put on the level of the first."
        yield f"The estimates are {survey.design}."
        yield "Recalls are taken as independent days, and nothing corrects under-reporting."

    def _drawn(self) -> Iterator[tuple[Group, str]]:
        for group in self.result.groups[:MOST_DRAWN]:
            yield group, f"{self._name(group)}. " if group.levels else ""

    def _name(self, group: Group) -> str:
        survey = self.result.survey
        pairs = zip(survey.columns.by, group.levels, strict=True)
        return ", ".join(f"{name} {survey.table.labelled(name, [x])[0]}" for name, x in pairs)
