"""The confidential report: the risk before and after, and why each candidate lost."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from offstat.core.errors import counted, listing
from offstat.protect.frequencies import key_frequencies
from offstat.protect.risk.result import driver_chart, risk_chart, riskiest_levels
from offstat.protect.suppression.suppress import heavy_losses
from offstat.release.guide import column_summary, described
from offstat.results.display import number, percent
from offstat.results.page import Page, Part, Points, Section
from offstat.workflow import maps

if TYPE_CHECKING:
    from offstat.workflow.choice import Choice
    from offstat.workflow.trials import Trial

_RISK_TERMS = (
    "The limit on right matches applies to the bound, which allows for an intruder who uses every "
    "clue in the mechanism and for the model's error. A match is believed if the intruder would "
    "give it even odds or better."
)


def page(choice: "Choice") -> Page:
    """The whole report."""
    survey, exposures = choice.scene.threats[0].survey, choice.exposures
    audit = choice.audit
    risks = {when: exposure.risk for when, exposure in exposures.items()}
    drivers: list[Part] = []
    if survey.columns:
        levels = riskiest_levels(survey, choice.before.risk)
        drivers = [
            *([] if choice.scene.roles.job.publish_households else [driver_chart(survey)]),
            "The levels whose records carry the most risk:",
            levels,
        ]
    return Page(
        title="Choice of release",
        finding=choice.finding() + _nearest_miss(choice),
        sections=[
            Section(
                "Risk before and after", [_limits_table(choice), _RISK_TERMS, risk_chart(risks)]
            ),
            Section("The limits", _policy_parts(choice)),
            Section("The audit of the files", [audit.finding(), *audit.parts()] if audit else []),
            Section("The chosen release", _chosen_parts(choice)),
            Section("The office's figures", _figure_parts(choice)),
            Section("What drives the risk", drivers),
            Section("Why each candidate lost", _candidate_parts(choice)),
            Section("The risk-utility map", _maps(choice)),
            Section("What this assumes", [Points(_assumptions(choice))]),
        ],
    )


def _limits_table(choice: "Choice") -> pd.DataFrame:
    limits, records = choice.scene.limits, len(choice.before.risk)

    def of_records(count: float | None) -> str:
        return "" if count is None else f"{number(count)} ({percent(count / records)})"

    columns = {}
    smallest = {
        "before": choice.records["fk"].min(),
        "after": choice.best.smallest_group if choice.best else 0,
    }
    for when, risk in choice.exposures.items():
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
    if choice.scene.roles.amounts:
        risks = choice.exposures.values()
        table.loc["right matches on the amounts (linked)"] = [
            *(of_records(x.linked) for x in risks),
            "",
        ]
        shares = [*(x.close / records for x in risks), limits.close]
        table.loc["amounts published to within 10% (close)"] = [
            "" if x is None else percent(x) for x in shares
        ]
    return table


def _nearest(choice: "Choice") -> "Trial | None":
    """The chosen candidate, or else the one that breaks the fewest limits."""
    tried = [trial for trial in choice.trials if trial.checks]
    return choice.best or min(tried, key=lambda trial: len(trial.faults), default=None)


def _nearest_miss(choice: "Choice") -> str:
    if choice.best is not None or (trial := _nearest(choice)) is None:
        return ""
    return f" No candidate breaks fewer limits than “{trial.name}”. {trial.broken}"


def _policy_parts(choice: "Choice") -> list[Part]:
    if (trial := _nearest(choice)) is None:
        return []
    table = choice.limits.loc[[trial.name]].set_index("limit")
    table["verdict"] = np.where(table.pop("met"), "met", "broken")
    table["scenario"] = table["scenario"].replace("", "the job's own")
    table = table.loc[:, table.ne("").any()].rename(columns={"bound": "allowed"})
    return [f"For “{trial.name}”. Shares are fractions of the records, or of the subgroup.", table]


def _figure_parts(choice: "Choice") -> list[Part]:
    if choice.figures.empty:
        return []
    meaning = (
        "The official estimate is from the confidential file and its design. The plain one is what "
        "any program gives from the release, and the corrected one what offstat gives. The gap is "
        "the corrected less the official, in standard errors."
    )
    return [meaning, choice.figures.round({"gap": 2})]


def _chosen_parts(choice: "Choice") -> list[Part]:
    release, roles = choice.release, choice.scene.roles
    if choice.best is None or release is None:
        return []
    notes = described(release.mechanism)
    notes += [f"Mended: {choice.best.remedy}."] if choice.best.remedy else []
    measures = "; ".join(f"{name} {number(x)}" for name, x in release.measures.items())
    notes += filter(None, [heavy_losses(release)])
    if left_out := [name for name in release.data.columns if name not in release.named]:
        notes.append(f"Not published: {listing(left_out, 40)}.")
    notes += [f"Microaggregation: {measures}."] if measures else []
    if roles.job.sensitive and roles.keys:
        diversity = key_frequencies(release, keys=roles.keys, sensitive=roles.job.sensitive)
        for name in roles.job.sensitive:
            plain = counted(int(np.sum(diversity[f"{name}_distinct"] == 1)), "record")
            notes.append(f"For {plain}, all matches on the keys share one value of {name}.")
    return [Points(notes), column_summary(release.contents)]


def _candidate_parts(choice: "Choice") -> list[Part]:
    shown = ["reason", "blanks", "redrawn", "bound", "claims", "distance", "worst_estimand"]
    table = maps.numbered(choice.candidates[shown]).rename(
        columns={"worst_estimand": "worst estimand"}
    )
    estimates_used = counted(choice.scene.yardstick.quantities, "estimate")
    meaning = (
        f"Distance measures the loss over {estimates_used}, as "
        "analysts would make them. The original file scores 1.41, and lower is better. On "
        "the automatic ladder, only the first safe k of each recoding is scored."
    )
    return [meaning, table]


def _maps(choice: "Choice") -> list[Part]:
    limits, records, table = choice.scene.limits, len(choice.before.risk), choice.candidates
    correct, claims = (None if x is None else x * records for x in (limits.correct, limits.claims))
    right = maps.Side("bound", "Right matches, at most (records)", correct, "symlog")
    believed = maps.Side("claims", "Matches believed (records)", claims, "symlog")
    charts: list[Part] = [maps.risk_map(table, right, believed)]
    if table["distance"].notna().any():
        charts += [
            maps.utility_map(table, limits.sek, limits.pdu),
            maps.trade_off_map(table, right),
        ]
    return charts


def _assumptions(choice: "Choice") -> list[str]:
    survey = choice.scene.threats[0].survey
    source = "It is a census, so the risks are exact."
    if not survey.is_census:
        source = "Risks come from a latent class model, and the bound adds 10% for its error."
    return [
        f"The file has {survey.records:,} of {survey.population:,.0f} people. {source}",
        "The intruder knows what the first paragraph says without error and reads the mechanism, "
        "but knows no other published column and does not know who took part.",
        "No other release of these records exists, but for an edition that this one corrects. "
        "Two releases can be joined to undo both.",
    ]
