"""The answer of `choose_release` on microdata."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import pandas as pd

from offstat.core.errors import counted, listing
from offstat.protect.risk.intruder import Exposure
from offstat.protect.rosters import households_in_group
from offstat.release.release import Release
from offstat.results.display import number, percent
from offstat.results.page import Page
from offstat.results.posterior import estimates, exact, tails
from offstat.results.result import Result, json_rows
from offstat.workflow import choice_report
from offstat.workflow.audit.result import Audit
from offstat.workflow.scene import Scene
from offstat.workflow.trials import TIE, Trial
from offstat.workflow.trottini import risk_region, utility_region


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Choice(Result):
    """Every candidate's risk and utility, and the release that was chosen.

    Attributes
    ----------
    before
        The exposure of the unprotected file.
    if_kept_known
        The right matches in the chosen release if the intruder also knew the kept columns, and
        with published households, all of a member's amounts.
    figures
        For each estimand, the official, the plain and the corrected estimate.
    audit
        From `publish`, what an intruder achieved on the files as they were written.
    """

    scene: Scene
    trials: Sequence[Trial]
    best: Trial | None
    before: Exposure
    if_kept_known: float | None
    figures: pd.DataFrame
    audit: Audit | None = None

    @property
    def release(self) -> Release | None:
        """The chosen release, or None if no candidate is safe or the audit refuses it."""
        return None if self.best is None or self.refusal else self.best.release

    @property
    def chosen(self) -> str | None:
        """The chosen candidate's name."""
        return None if self.best is None else self.best.name

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """By name: risk in records, utility, the paper's regions, the verdict and its reason."""
        return pd.DataFrame([self._row(trial) for trial in self.trials]).set_index("name")

    @cached_property
    def limits(self) -> pd.DataFrame:
        """Each limit of each candidate, for each intruder, and whether it is met."""
        rows = [
            {"candidate": trial.name, **check._asdict(), "met": check.is_met}
            for trial in self.trials
            for check in trial.checks
        ]
        columns = ["candidate", "scenario", "limit", "subject", "value", "bound", "met"]
        return pd.DataFrame(rows, columns=columns).set_index("candidate")

    @cached_property
    def records(self) -> pd.DataFrame:
        """On the input's index: each record's matches and risk, before and after."""
        survey = self.scene.threats[0].survey
        groups = self.scene.threats[0].groups(self.scene.original)
        homes = (
            self.scene.roles.homes(survey.table)
            if self.scene.roles.job.publish_households
            else None
        )
        before = {"fk": households_in_group(groups, homes), "risk": self.before.risk}
        frame = pd.DataFrame(before, survey.table.frame.index)
        if self.best is not None and self.best.exposure is not None:
            frame["risk_released"] = self.best.exposure.risk
        return frame

    @property
    def refusal(self) -> str | None:
        if self.best is not None:
            return self.audit.refusal if self.audit else None
        names: dict[str, list[str]] = {}
        for trial in self.trials:
            names.setdefault(trial.broken, []).append(trial.name)
        broken = [f"[{'; '.join(same)}] {fault}" for fault, same in names.items()]
        return f"No candidate is safe, so nothing is released. {' '.join(broken)}"

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Right matches and claims, before and after. At 95%, an interval's top is the `bound`."""
        reach = NormalDist().inv_cdf(tails(level)[1]) / NormalDist().inv_cdf(0.975)
        parts = []
        for when, risk in self.exposures.items():
            gap = risk.bound - risk.correct
            top = risk.bound + (reach - 1) * gap
            row = ([risk.correct], [gap / 2], [max(risk.correct - reach * gap, 0)], [top])
            parts += [estimates([f"correct_{when}"], *row), exact({f"claims_{when}": risk.claims})]
        return pd.concat(parts)

    def finding(self) -> str:
        records = len(self.before.risk)
        if self.best is None or self.best.exposure is None:
            return "No candidate is safe, so nothing is released."
        if self.refusal:
            return f"“{self.best.name}” was chosen, but nothing is released. {self.refusal}"
        after, roles = self.best.exposure.correct, self.scene.roles
        amounts = ["any one amount"] * bool(roles.amounts) if roles.has_noise else roles.amounts
        known = listing([*roles.key_sets[0], *amounts])
        more = [*roles.kept, *["the other amounts"] * bool(roles.has_noise and roles.amounts)]
        if roles.job.publish_households:
            known = f"a household's {listing(roles.key_sets[0]) or 'size'} for all its members"
            known += ", or for one member with any one amount," * bool(roles.amounts)
        text = (
            f"The most useful safe candidate is “{self.best.name}”. An intruder who knows "
            f"{known} can expect {number(after)} right matches among "
            f"{counted(records, 'record')} ({percent(after / records)}), down from "
            f"{number(self.before.correct)}."
        )
        if self.if_kept_known is not None:
            text += (
                f" That takes {listing(more)} to be unknown; an intruder who knew "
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
        frames = {"candidates": self.candidates, "limits": self.limits, "figures": self.figures}
        frames |= {f"audit_{n}": x for n, x in (self.audit.frames() if self.audit else {}).items()}
        return {n: x for n, x in frames.items() if len(x)} | {
            "records": self.records.set_axis(rows)
        }

    def as_json(self) -> dict[str, Any]:
        return {
            **super().as_json(),
            "chosen": self.chosen,
            "audit": self.audit and self.audit.as_json(),
            "candidates": json_rows(self.candidates),
        }

    def page(self) -> Page:
        return choice_report.page(self)

    @property
    def exposures(self) -> dict[str, Exposure]:
        """The risk before, and after if a release was chosen."""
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
            "redrawn": trial.redrawn,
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
            return trial.broken
        if trial is self.best:
            return "Chosen."
        if trial.is_estimated:
            return "Safe, but less useful even before its blanks, which the distance leaves out."
        if self.best and trial.distance > self.best.distance + TIE:
            return "Safe, but less useful."
        return "Safe and as useful, but more changed or no less risky."
