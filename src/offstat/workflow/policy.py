"""The office's limits, and the checks of those that are the same for every intruder."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from offstat.core.errors import InputError
from offstat.io.codebook import Blank
from offstat.io.rules import Rule
from offstat.protect.risk.survey import Survey
from offstat.protect.structure import require_usable
from offstat.release.known import Known
from offstat.release.release import Release
from offstat.results.display import number, percent
from offstat.workflow.job import Limits
from offstat.workflow.roles import Roles

RISK_LIMITS = ("k", "correct", "claims", "close", "record_risk", "household_risk", "diversity")
"""The limits that more protection helps to meet."""


class Check(NamedTuple):
    """One limit for one intruder. `subject` is the column or the subgroup, if it has one."""

    scenario: str
    limit: str
    subject: str
    value: float
    bound: float
    text: str

    @property
    def is_met(self) -> bool:
        """Written so that a value which is not a number breaks the limit."""
        if self.limit in ("k", "diversity", "area_population"):
            return self.value >= self.bound
        return self.value <= self.bound * (1 + 1e-12)


def file_checks(
    release: Release, original: Release, roles: Roles, survey: Survey, limits: Limits
) -> Iterator[Check]:
    """The limits that do not depend on the intruder."""
    table, rows = release.table, release.input_rows
    if len(rows) < survey.records:
        yield share_check("", "dropped", "", 1 - len(rows) / survey.records, limits.dropped)
    if release.draws and limits.redrawn is not None:
        flags = [table.categories(name).is_blank(Blank.SUPPRESSED) for name in release.draws]
        yield share_check(
            "", "redrawn", "", np.any(flags, axis=0).sum() / survey.records, limits.redrawn
        )
    for name, least in limits.area_population.items():
        column = table.categories(name)
        people = np.bincount(column.codes, survey.weights[rows])[: len(column.values)]
        smallest = people.min(initial=math.inf)
        text = f"an area of {name} shows {number(smallest)} people, limit {number(least)}"
        yield Check("", "area_population", name, smallest, least, text)
    subgroups = [("", np.ones(survey.records, np.bool_), limits.blanks)]
    for group in limits.subgroups:
        must = Rule.of(group.where).span(Known.of(original.table, (), roles.job.household)).low
        subgroups.append(
            (f" among {group.name}", np.broadcast_to(must, survey.records) > 0, group.blanks)
        )
    for among, members, most in subgroups:
        shares = {}
        for name in roles.published if most is not None else ():
            is_lost = np.ones(survey.records, np.bool_)  # a dropped record is as lost as a blank
            is_lost[rows] = release.as_published.categories(name).is_blank(Blank.SUPPRESSED)
            shares[name] = float(is_lost[members].mean())
        if isinstance(most, float):
            most = {max(shares, key=shares.__getitem__): most}
        for name, bound in (most or {}).items():
            yield share_check("", "blanks", name + among, shares[name], bound)


def share_check(scenario: str, limit: str, subject: str, value: float, bound: float) -> Check:
    """A limit on a share."""
    text = f"{percent(value)}{f' of {subject}' * bool(subject)}, limit {percent(bound)}"
    return Check(scenario, limit, subject, float(value), bound, text)


def require_applicable(
    limits: Limits, original: Release, roles: Roles, amounts: Sequence[str]
) -> None:
    """Refuse limits that have nothing to apply to."""
    job = roles.job
    if limits.household_risk is not None and job.household is None:
        raise InputError("The limit household_risk needs household.")
    if limits.diversity and not job.sensitive:
        raise InputError("The limit diversity needs sensitive columns.")
    by_column = [
        x for x in (limits.blanks, *(g.blanks for g in limits.subgroups)) if isinstance(x, dict)
    ]
    for name in {*limits.area_population, *amounts, *(name for x in by_column for name in x)}:
        if name not in roles.published:
            raise InputError(f"A limit or a scenario names {name!r}, which is not published.")
    for group in limits.subgroups:
        rule = Rule.of(group.where)
        require_usable(rule, original.table, job.household)
        members = rule.span(Known.of(original.table, (), job.household)).low
        if not rule.is_condition or not members.any():
            raise InputError(f"The subgroup {group.name!r} has no records. Check its condition.")
