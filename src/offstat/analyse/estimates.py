"""The answer of the figures and of `regress`, and the steps that they have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from offstat.analyse.pooling import Found, Request, Setting, estimate, setting_for
from offstat.core.chains import Sampling
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, InputError, advise, counted
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.release import steps
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.variances import require_one_design, with_replicates
from offstat.results import charts
from offstat.results.display import number
from offstat.results.labels import labelled
from offstat.results.page import Page, Points, Section
from offstat.results.posterior import estimates, tails
from offstat.results.result import Result, with_index
from offstat.stats.design import share_interval

LEVEL_STEPS = (steps.Recoding, steps.Suppression, steps.Pram, steps.Swap, *steps.WEIGHT_STEPS)
NUMBER_STEPS = (
    *LEVEL_STEPS,
    steps.Microaggregation,
    steps.Derived,
    steps.Noise,
    steps.StratumTails,
)
CUT_STEPS = (*LEVEL_STEPS, steps.Noise, steps.StratumTails)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimates(Result):
    """Figures or coefficients, with intervals that allow for the design and the protection.

    Attributes
    ----------
    notes
        What the estimates allow for, and which records they leave out.
    """

    title: str
    axis: str
    index: "pd.Index[Any]"
    found: Found
    are_shares: bool
    notes: Sequence[str]

    @property
    def table(self) -> pd.DataFrame:
        """The summary with its index as columns, and the records behind each estimate."""
        records = self.found.records[~np.isnan(self.found.estimate)]
        return with_index(self.summary().assign(records=np.round(records).astype(np.int64)))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each group or term that the data determine."""
        defined = ~np.isnan(self.found.estimate)
        value, variance, freedom, records = (part[defined] for part in self.found)
        margin = special.stdtrit(freedom, tails(level)[1]) * np.sqrt(variance)
        lower, upper = value - margin, value + margin
        if self.are_shares:  # Wilson's interval stays inside 0 to 1, and has width at either end
            value = np.clip(value, 0, 1)
            binomial = value * (1 - value)
            unit = np.minimum(
                1 / np.maximum(records, 1),
                np.where(binomial > 0, variance, 1) / np.where(binomial > 0, binomial, 1),
            )
            lower, upper = share_interval(value, variance, unit, freedom, tails(level)[1])
        return estimates(self.index[defined], value, np.sqrt(variance), lower, upper)

    def finding(self) -> str:
        summary = labelled(self.summary(), self.codebook)
        # Lead with the estimate that stands out most from its uncertainty.
        rest = summary[[name != "Intercept" for name in summary.index.get_level_values(-1)]]
        rest = rest if len(rest) else summary
        is_model = summary.index.names[-1] == "term"
        place = (
            (rest["estimate"].abs() / rest["sd"] if is_model else rest["estimate"])
            .fillna(0)
            .argmax()
        )
        value, _, lower, upper = rest.iloc[place]
        which = _words(rest.index[int(place)])
        lead = f"the clearest term is {which}, at" if is_model else f"it is highest for {which}, at"
        return (
            f"{self.title}: {lead if len(summary) > 1 else 'the estimate is'} {number(value)} "
            f"(95% interval {number(lower)} to {number(upper)})."
        )

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"table": self.table}

    def page(self) -> Page:
        summary = labelled(self.summary(), self.codebook)
        drawn = summary[[name != "Intercept" for name in summary.index.get_level_values(-1)]]
        drawn = drawn if len(drawn) else summary
        caption = "Estimates and 95% intervals"
        caption += f", for the first {charts.MOST_ROWS}." if len(drawn) > charts.MOST_ROWS else "."
        chart = charts.intervals([_words(name) for name in drawn.index], drawn, self.axis, caption)
        table = self.table.set_index(list(summary.index.names))
        return Page(
            title=self.title,
            finding=self.finding(),
            sections=[
                Section("Estimates", [chart, table]),
                Section("What they allow for", [Points(self.notes)]),
            ],
        )


def as_sample(
    data: DataLike,
    columns: Sequence[str | None],
    weight: str | None,
    strata: str | None,
    cluster: str | None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    *,
    is_linear: bool = False,
) -> Release:
    """Resolve the data and their design. Only a linear analysis can allow for added errors."""
    require_one_design(replicates, strata, cluster)
    release = as_input(
        data, columns=columns, allows=[*NUMBER_STEPS, *[steps.AddedError] * is_linear]
    )
    release = as_input(
        release, columns=[weight, strata, cluster], allows=[*LEVEL_STEPS, steps.PseudoDesign]
    )
    release = release.with_design(weight=weight, strata=strata)
    release = with_replicates(release, replicates, replicate_scale)
    return as_input(release, columns=[release.design.weight], allows=steps.WEIGHT_STEPS)


def run(
    release: Release,
    request: Request,
    cluster: str | None,
    *,
    title: str,
    axis: str,
    are_shares: bool = False,
    sampling: Sampling,
    seed: int | None,
    pool: Pool,
) -> Estimates:
    """Estimate one request, and present it."""
    setting = setting_for(release, [request], cluster)

    def presented(found: Sequence[Found]) -> Estimates:
        if np.isnan(found[0].estimate).all():
            raise InputError(
                "The data give no estimate: too few records have all the values, or a total that "
                "must be positive is not. Check the columns."
            )
        return Estimates(
            origins=release.table.origins,
            codebook=release.table.entries([*request.needs.numbers, *request.needs.levels]),
            title=title,
            axis=axis,
            index=request.index(setting),
            found=found[0],
            are_shares=are_shares,
            notes=_notes(release, request, setting),
        )

    announce("Estimating")
    with ConvergenceError.presented(presented):
        return presented(
            estimate(setting, [request], sampling=sampling, rng=generator(seed), pool=pool)
        )


def _notes(release: Release, request: Request, setting: Setting) -> list[str]:
    used = {*request.needs.levels, *request.needs.numbers, release.design.weight}
    notes = [step.describe() for step in release.mechanism if used & set(step.changes)]
    for part in setting.completer.masked:
        if flagged := int(part.flagged.sum()):
            notes.append(
                f"The spread within the groups of {counted(flagged, 'flagged record')} is not "
                "published. Where they are used it is simulated, which widens the intervals."
            )
    for quantity in setting.completer.quantities.values():
        if quantity.dominated.any():
            notes.append(
                f"One record dominates a tail of {quantity.name}, and its size is not published. "
                "It is guessed, so the truth may lie beyond these wide intervals."
            )
            advise(notes[-1])
    for name, step in setting.completer.derived.items():
        if step.is_dominated:
            notes.append(
                f"Too few records decide how far the protection moved {name} for that to be "
                "published in full, so the truth may lie beyond these intervals."
            )
            advise(notes[-1])
    if (replicates := setting.variance.replicates) is not None:
        count, how = replicates.changes.shape[1], "given" if release.design.scale else "inferred"
        notes.append(
            f"Variances are from {count} replicate weights, with the {how} scale "
            f"{replicates.scale:.4g}."
        )
    weighted = f"weighted by {release.design.weight}" if release.design.weight else "unweighted"
    return [*notes, f"The estimates are {weighted}, and leave out records that lack a value."]


def _words(label: object) -> str:
    return " / ".join(map(str, label)) if isinstance(label, tuple) else str(label)
