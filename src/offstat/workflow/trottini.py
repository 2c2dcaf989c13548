"""Trottini's (2001) rule: of the safe releases, take the one nearest to perfect utility.

Risk and utility each have a true and a believed part: the intruder's estimated knowledge (IEK) and
the risk of discredit harm (RDH); society's estimated knowledge (SEK) and perceived utility (PDU).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.errors import InputError, listing
from offstat.io.table import Table
from offstat.results.page import Page, Section
from offstat.results.posterior import exact
from offstat.results.result import Result
from offstat.workflow import maps
from offstat.workflow.job import JobPart, parse

MEASURES = ("iek", "rdh", "sek", "pdu")
POSTERIORS = ("intruder_mean", "intruder_variance", "society_mean", "society_variance")


class Thresholds(JobPart, frozen=True, kw_only=True):
    """The most IEK and RDH that are tolerable, and the SEK and PDU that count as high."""

    iek: float | None = None
    rdh: float | None = None
    sek: float | None = None
    pdu: float | None = None


def divergence(shift: Floats, variance_ratio: Floats) -> Floats:
    """KL(agency || user) of two normals, from the user's shift in agency's standard deviations."""
    return (np.log(variance_ratio) + (1 + shift**2) / variance_ratio - 1) / 2


def risk_region(disclosure: bool, discredit: bool) -> str:
    """Figure 1: D is safe, A has only discredit harm, C only disclosure harm, and B both."""
    return "DACB"[2 * disclosure + discredit]


def utility_region(sek: float, pdu: float, high_sek: float | None, high_pdu: float | None) -> str:
    """Figure 2: F is right and confident, E only confident, G only right, and H neither."""
    if high_sek is None or high_pdu is None or math.isnan(sek + pdu):
        return ""
    return "HEGF"[2 * (sek >= high_sek) + (pdu >= high_pdu)]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NormalChoice(Result):
    """The rule applied as in the paper. There are no records, so `release` is None.

    Attributes
    ----------
    candidates
        By name: the four measures, `distance`, the two regions, `safe` and `chosen`.
    """

    candidates: pd.DataFrame
    thresholds: Thresholds
    release: None = None

    @property
    def chosen(self) -> str | None:
        """The name of the best safe candidate."""
        return next(iter(self.candidates.index[self.candidates["chosen"]]), None)

    @property
    def refusal(self) -> str | None:
        harm = {"A": "rdh", "B": "iek and rdh", "C": "iek"}
        broken = [
            f"{name} breaks {harm.get(r)}" for name, r in self.candidates["risk_region"].items()
        ]
        return None if self.chosen is not None else f"No candidate is safe: {'; '.join(broken)}."

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each candidate's distance from perfect utility."""
        return exact({str(name): x for name, x in self.candidates["distance"].items()})

    def finding(self) -> str:
        return self.refusal or f"Release {self.chosen}: it is the most useful safe candidate."

    def overview(self) -> pd.DataFrame:
        return self.candidates

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"candidates": self.candidates}

    def page(self) -> Page:
        limits = self.thresholds
        risk = maps.risk_map(
            self.candidates,
            maps.Side("iek", "Intruder's estimated knowledge (IEK)", limits.iek),
            maps.Side("rdh", "Risk of discredit harm (RDH)", limits.rdh),
        )
        utility = maps.utility_map(self.candidates, limits.sek, limits.pdu)
        sections = [
            Section("Candidates", [maps.numbered(self.candidates)]),
            Section("Maps", [risk, utility]),
        ]
        return Page(title="Choice of release", finding=self.finding(), sections=sections)


def choose_by_posteriors(table: Table, limits: object) -> NormalChoice:
    """Apply section 8 to one row a candidate: its normal posteriors, or its four measures."""
    thresholds = parse(limits, Thresholds, "the limits")
    if thresholds.iek is None and thresholds.rdh is None:
        raise InputError("Give a limit for iek, rdh or both.")
    names = pd.Index(table.frame[table.find("candidate")].astype(str), name="name")
    if names.has_duplicates:
        raise InputError("Two candidates have the same name. Rename one.")
    if any(name.casefold() in MEASURES for name in table.frame.columns):
        frame = pd.DataFrame({name: table.numbers(table.find(name)) for name in MEASURES}, names)
    else:
        frame = _measures(table, names)
    frame["distance"] = np.hypot(frame["sek"], frame["pdu"])
    highest = (math.inf if x is None else x for x in (thresholds.iek, thresholds.rdh))
    harms = frame[["iek", "rdh"]].to_numpy() > np.array(list(highest))
    frame["risk_region"] = [risk_region(*row) for row in harms.tolist()]
    high = (thresholds.sek, thresholds.pdu)
    frame["utility_region"] = [
        utility_region(sek, pdu, *high) for sek, pdu in frame[["sek", "pdu"]].to_numpy().tolist()
    ]
    frame["safe"] = frame["risk_region"] == "D"
    best = frame[frame["safe"]].sort_values(["distance", "iek"], kind="stable").index[:1]
    frame["chosen"] = frame.index.isin(best)
    return NormalChoice(origins=table.origins, candidates=frame, thresholds=thresholds)


def _measures(table: Table, names: "pd.Index[str]") -> pd.DataFrame:
    agency = np.asarray(names.str.casefold() == "agency")
    if agency.sum() != 1 or agency.all():
        raise InputError(
            f"Give {listing(POSTERIORS)} for each candidate, and for one named agency."
        )
    measures = []
    for user in ("intruder", "society"):
        mean = table.numbers(table.find(f"{user}_mean"))
        variance = table.positives(table.find(f"{user}_variance"))
        own = variance[agency]
        gap = divergence((mean - mean[agency]) / np.sqrt(own), variance / own)
        measures += [-(gap + own), -variance]  # equations 3 and 2, then 7 and 6
    return pd.DataFrame(dict(zip(MEASURES, measures, strict=True)), names)[~agency]
