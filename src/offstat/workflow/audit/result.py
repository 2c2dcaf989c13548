"""The answer of `audit_release`, and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from offstat.core.errors import counted
from offstat.protect.outputs.limits import Verdict, worst
from offstat.results import charts
from offstat.results.display import number, percent
from offstat.results.page import Page, Part, Points, Section
from offstat.results.posterior import exact, tails
from offstat.results.result import Result, json_rows
from offstat.workflow.audit.findings import Finding

_VERDICTS = {"pass": "passes", "review": "needs review", "refuse": "is refused"}
_TERMS = (
    "Right matches are those expected of an intruder who tries every row, once any restored values "
    "are put back. A row is singled out if its match has better than even odds, and that is right "
    "or false. Predicted is the risk model's figure."
)
_TRIED = (
    "Matching each row, or roster, to everybody in the register who fits it, and linking the rows "
    "that are alone in the file with a model that allows for errors.",
    "Restoring keys from each other column, the weight, other household members, labels, the order "
    "of the rows, and what the mechanism rules out.",
    "Rebuilding masked amounts from sums and from all the other numbers together.",
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Audit(Result):
    """What an intruder achieves on a public file.

    Attributes
    ----------
    matches
        By intruder: `predicted` and `right_matches`, and the rows that are singled out rightly and
        falsely.
    restored
        The protected values that can be had back.
    register
        In words, what the file was matched to.
    """

    found: Sequence[Finding]
    matches: pd.DataFrame
    restored: int
    records: int
    register: str

    @property
    def verdict(self) -> Verdict:
        """One of "pass", "review" and "refuse"."""
        return worst(finding.verdict for finding in self.found)

    @property
    def findings(self) -> pd.DataFrame:
        """One row for each way in which the file fails, the gravest first."""
        found = sorted(self.found, key=lambda x: (x.verdict != "refuse", -x.records))
        return pd.DataFrame(found, columns=list(Finding._fields))

    @property
    def refusal(self) -> str | None:
        texts = [finding.text for finding in self.found if finding.verdict == "refuse"]
        more = f" And {len(texts) - 5} more." * (len(texts) > 5)
        return f"The audit refuses the file. {' '.join(texts[:5])}{more}" if texts else None

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The first intruder's matches, and the restored values."""
        tails(level)
        figures = {str(name): x for name, x in self.matches.iloc[0].dropna().items()}
        return exact(figures | {"restored": self.restored})

    def finding(self) -> str:
        own = self.matches.iloc[0]
        predicted = (
            "" if np.isnan(own["predicted"]) else f"; {number(own['predicted'])} were predicted"
        )
        return (
            f"The file {_VERDICTS[self.verdict]}. Against {self.register}, an intruder can expect "
            f"{number(own['right_matches'])} right matches among {counted(self.records, 'record')} "
            f"({percent(own['right_matches'] / self.records)}){predicted}. "
            f"{counted(int(own['singled_out']), 'record')} can be singled out, and "
            f"{counted(self.restored, 'protected value')} restored."
        )

    def overview(self) -> pd.DataFrame:
        if not self.found:
            return self.matches
        return self.findings.set_index("verdict")[["text"]].rename(columns={"text": "finding"})

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"matches": self.matches} | ({"findings": self.findings} if self.found else {})

    def as_json(self) -> dict[str, Any]:
        return {**super().as_json(), "verdict": self.verdict, "findings": json_rows(self.findings)}

    def parts(self) -> list[Part]:
        """The findings and the matches, for this report or that of `publish`."""
        table = self.matches.dropna(axis=1).rename(columns=lambda name: name.replace("_", " "))
        return [*[self.overview()] * bool(self.found), table, _TERMS]

    def page(self) -> Page:
        shown = self.matches[["predicted", "right_matches"]].dropna(axis=1)
        series = {str(name).replace("_", " "): x for name, x in shown.items()}
        caption = (
            "Right matches in the audit" + ", beside those predicted" * (len(series) > 1) + "."
        )
        chart = charts.bars(
            list(shown.index), series, "Right matches (records)", caption, rows="Intruder"
        )
        return Page(
            title="Audit of a release",
            finding=self.finding(),
            sections=[
                Section("What was found", [*self.parts(), chart]),
                Section("What was tried", [Points(_TRIED)]),
            ],
        )
