"""The answer of `choose_release` on microdata, and its confidential report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from offstat.core.errors import counted, listing
from offstat.protect.frequencies import key_frequencies
from offstat.protect.risk.intruder import Exposure
from offstat.protect.risk.result import driver_chart, risk_chart, riskiest_levels
from offstat.protect.suppression.suppress import heavy_losses
from offstat.release.guide import column_summary
from offstat.release.release import Release
from offstat.results.display import number, percent
from offstat.results.page import Page, Part, Points, Section
from offstat.results.posterior import estimates, exact, tails
from offstat.results.result import Result, json_rows
from offstat.workflow import maps
from offstat.workflow.trials import LIMITS, Scene, Trial
from offstat.workflow.trottini import risk_region, utility_region

TIE = 0.005
"""Distances this close are equal, as far as the estimands can tell."""


def best_of(trials: Sequence[Trial]) -> Trial | None:
    """The safe candidate of least distance; among ties, the least changed, then the safest."""
    safe = [
        (t, t.utility.distance, t.exposure.correct)
        for t in trials
        if not t.faults and t.utility and t.exposure
    ]
    least = min((distance for _, distance, _ in safe), default=math.inf)
    tied = [(trial, risk) for trial, distance, risk in safe if distance <= least + TIE]
    return (
        min(tied, key=lambda pair: (pair[0].blanks, np.nan_to_num(pair[0].loss), pair[1]))[0]
        if tied
        else None
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Choice(Result):
    """Every candidate's risk and utility, and the release that was chosen.

    Attributes
    ----------
    before
        The exposure of the unprotected file.
    if_kept_known
        The right matches in the chosen release if the intruder also knew the kept columns.
    """

    scene: Scene
    trials: Sequence[Trial]
    best: Trial | None
    before: Exposure
    if_kept_known: float | None

    @property
    def release(self) -> Release | None:
        """The chosen release, or None if no candidate is safe."""
        return None if self.best is None else self.best.release

    @property
    def chosen(self) -> str | None:
        """The chosen candidate's name."""
        return None if self.best is None else self.best.name

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """By name: risk in records, utility, the paper's regions, the verdict and its reason."""
        return pd.DataFrame([self._row(trial) for trial in self.trials]).set_index("name")

    @cached_property
    def records(self) -> pd.DataFrame:
        """On the input's index: each record's matches and risk, before and after."""
        survey = self.scene.intruder.survey
        before = {"fk": survey.cells.size[survey.cells.of_record], "risk": self.before.risk}
        frame = pd.DataFrame(before, survey.table.frame.index)
        if self.best is not None and self.best.exposure is not None:
            frame["risk_released"] = self.best.exposure.risk
        return frame

    @property
    def refusal(self) -> str | None:
        if self.best is not None:
            return None
        names: dict[str, list[str]] = {}
        for trial in self.trials:
            names.setdefault(_faults(trial), []).append(trial.name)
        broken = [f"[{'; '.join(same)}] {fault}" for fault, same in names.items()]
        return f"No candidate is safe, so nothing is released. {' '.join(broken)}"

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Right matches and claims, before and after. An interval's top is the `bound`."""
        tails(level)
        parts = []
        for when, risk in self._exposures().items():
            gap = risk.bound - risk.correct
            row = ([risk.correct], [gap / 2], [max(risk.correct - gap, 0)], [risk.bound])
            parts += [estimates([f"correct_{when}"], *row), exact({f"claims_{when}": risk.claims})]
        return pd.concat(parts)

    def finding(self) -> str:
        records = len(self.before.risk)
        if self.best is None or self.best.exposure is None:
            return "No candidate is safe, so nothing is released."
        after, known = (
            self.best.exposure.correct,
            [*self.scene.roles.keys, *self.scene.roles.amounts],
        )
        text = (
            f"The most useful safe candidate is “{self.best.name}”. An intruder who knows "
            f"{listing(known)} can expect {number(after)} right matches among "
            f"{counted(records, 'record')} ({percent(after / records)}), down from "
            f"{number(self.before.correct)}."
        )
        if self.if_kept_known is not None:
            text += (
                f" That takes {listing(self.scene.roles.kept)} to be unknown; an intruder who knew "
                f"them too would get {number(self.if_kept_known)} "
                f"({percent(self.if_kept_known / records)})."
            )
        return text

    def overview(self) -> pd.DataFrame:
        table = self.candidates[["blanks", "correct", "claims", "distance"]]
        verdicts = [
            "chosen"
            if trial is self.best
            else f"fails {listing(trial.faults)}"
            if trial.faults
            else "safe"
            for trial in self.trials
        ]
        return table.assign(verdict=verdicts)

    def frames(self) -> Mapping[str, pd.DataFrame]:
        rows = pd.RangeIndex(1, len(self.records) + 1, name="row")
        return {"candidates": self.candidates, "records": self.records.set_axis(rows)}

    def as_json(self) -> dict[str, Any]:
        return {
            **super().as_json(),
            "chosen": self.chosen,
            "candidates": json_rows(self.candidates),
        }

    def page(self) -> Page:
        survey, exposures = self.scene.intruder.survey, self._exposures()
        risks = {when: exposure.risk for when, exposure in exposures.items()}
        drivers: list[Part] = []
        if survey.columns:
            levels = riskiest_levels(survey, self.before.risk)
            drivers = [
                driver_chart(survey),
                "The levels whose records carry the most risk:",
                levels,
            ]
        return Page(
            title="Choice of release",
            finding=self.finding(),
            sections=[
                Section(
                    "Risk before and after", [self._limits_table(), _RISK_TERMS, risk_chart(risks)]
                ),
                Section("The chosen release", self._chosen_parts()),
                Section("What drives the risk", drivers),
                Section("Why each candidate lost", self._candidate_parts()),
                Section("The risk-utility map", self._maps()),
                Section("What this assumes", [Points(self._assumptions())]),
            ],
        )

    def _exposures(self) -> dict[str, Exposure]:
        after = None if self.best is None else self.best.exposure
        return {"before": self.before} | ({} if after is None else {"after": after})

    def _row(self, trial: Trial) -> dict[str, Any]:
        risk, utility, limits = trial.exposure, trial.utility, self.scene.limits
        measures = ["correct", "bound", "claims", "if_known"]
        measures += ["linked", "close"] * bool(self.scene.roles.amounts)
        sek, pdu = (utility.sek, utility.pdu) if utility else (math.nan, math.nan)
        return {
            "name": trial.name,
            "blanks": trial.blanks,
            "k": trial.smallest_group,
            **{name: getattr(risk, name, math.nan) for name in measures},
            **({"loss": trial.loss} if self.scene.roles.amounts else {}),
            "sek": sek,
            "pdu": pdu,
            "distance": math.hypot(sek, pdu),
            "risk_region": risk_region("correct" in trial.faults, "claims" in trial.faults)
            if risk
            else "",
            "utility_region": utility_region(sek, pdu, limits.sek, limits.pdu),
            "worst_estimand": utility.worst
            if utility and utility.distance > math.sqrt(2) + TIE
            else "",
            "safe": not trial.faults,
            "chosen": trial is self.best,
            "reason": self._reason(trial),
        }

    def _reason(self, trial: Trial) -> str:
        if trial.faults:
            return _faults(trial)
        if trial is self.best:
            return "Chosen."
        if trial.is_estimated:
            return "Safe, but less useful even before its blanks, which the distance leaves out."
        if (
            trial.utility
            and self.best
            and self.best.utility
            and trial.utility.distance > self.best.utility.distance + TIE
        ):
            return "Safe, but less useful."
        return "Safe and as useful, but more changed or no less risky."

    def _limits_table(self) -> pd.DataFrame:
        limits, records, cells = (
            self.scene.limits,
            len(self.before.risk),
            self.scene.intruder.survey.cells,
        )

        def of_records(count: float | None) -> str:
            return "" if count is None else f"{number(count)} ({percent(count / records)})"

        columns = {}
        smallest = {
            "before": cells.size.min(),
            "after": self.best.smallest_group if self.best else 0,
        }
        for when, risk in self._exposures().items():
            counts = (risk.correct, risk.bound, risk.claims, risk.if_known)
            columns[when] = [*map(of_records, counts), number(smallest[when])]
        most = [
            None if share is None else share * records
            for share in (None, limits.correct, limits.claims, None)
        ]
        columns["limit"] = [*map(of_records, most), str(limits.k or "waived")]
        rows = (
            "right matches (correct)",
            "the most that they could be (bound)",
            "matches believed (claims)",
            "right matches if the sample is known",
            "smallest group (k)",
        )
        table = pd.DataFrame(columns, pd.Index(rows, name="records"))
        if self.scene.roles.amounts:
            risks = self._exposures().values()
            table.loc["right matches on the amounts (linked)"] = [
                *(of_records(x.linked) for x in risks),
                "",
            ]
            shares = [*(x.close / records for x in risks), limits.close]
            table.loc["amounts published to within 10% (close)"] = [
                "" if x is None else percent(x) for x in shares
            ]
        return table

    def _chosen_parts(self) -> list[Part]:
        release, roles = self.release, self.scene.roles
        if self.best is None or release is None:
            return []
        notes = [step.describe() for step in release.mechanism]
        notes += [f"Mended: {self.best.remedy}."] if self.best.remedy else []
        measures = "; ".join(f"{name} {number(x)}" for name, x in release.measures.items())
        notes += filter(None, [heavy_losses(release)])
        if left_out := [name for name in release.data.columns if name not in release.named]:
            notes.append(f"Not published: {listing(left_out, 40)}.")
        notes += [f"Microaggregation: {measures}."] if measures else []
        if roles.sensitive and roles.keys:
            diversity = key_frequencies(release, keys=roles.keys, sensitive=roles.sensitive)
            for name in roles.sensitive:
                plain = counted(int(np.sum(diversity[f"{name}_distinct"] == 1)), "record")
                notes.append(f"For {plain}, all matches on the keys share one value of {name}.")
        return [Points(notes), column_summary(release.contents)]

    def _candidate_parts(self) -> list[Part]:
        shown = ["blanks", "bound", "claims", "distance", "worst_estimand", "reason"]
        table = maps.numbered(self.candidates[shown]).rename(
            columns={"worst_estimand": "worst estimand"}
        )
        estimates_used = counted(self.scene.yardstick.quantities, "estimate")
        meaning = (
            f"Distance measures the loss over {estimates_used}, as "
            "analysts would make them. The original file scores 1.41, and lower is better. On "
            "the automatic ladder, only the first safe k of each recoding is scored."
        )
        return [meaning, table]

    def _maps(self) -> list[Part]:
        limits, records, table = self.scene.limits, len(self.before.risk), self.candidates
        correct, claims = (
            None if x is None else x * records for x in (limits.correct, limits.claims)
        )
        right = maps.Side("bound", "Right matches, at most (records)", correct, "symlog")
        believed = maps.Side("claims", "Matches believed (records)", claims, "symlog")
        charts: list[Part] = [maps.risk_map(table, right, believed)]
        if table["distance"].notna().any():
            charts += [
                maps.utility_map(table, limits.sek, limits.pdu),
                maps.trade_off_map(table, right),
            ]
        return charts

    def _assumptions(self) -> list[str]:
        survey = self.scene.intruder.survey
        source = "It is a census, so the risks are exact."
        if not survey.is_census:
            source = "Risks come from a latent class model, and the bound adds 10% for its error."
        return [
            f"The file has {survey.records:,} of {survey.population:,.0f} people. {source}",
            "The intruder knows the keys and amounts without error and reads the mechanism, but "
            "knows no other published column and does not know who took part.",
            "No other release of these records exists. Two releases can be joined to undo both.",
        ]


_RISK_TERMS = (
    "The limit on right matches applies to the bound, which allows for an intruder who uses every "
    "clue in the mechanism and for the model's error. A match is believed if the intruder would "
    "give it even odds or better."
)


def _faults(trial: Trial) -> str:
    limits = [text for kind, text in trial.faults.items() if kind in LIMITS]
    others = [text for text in trial.faults.values() if text not in limits]
    return " ".join([f"Breaks {'; '.join(limits)}."] * bool(limits) + others)
