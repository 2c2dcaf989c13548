"""An intruder of the job: what they would achieve, and the limits on that."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.arrays import Ints
from offstat.core.cells import find_cells, side_by_side
from offstat.core.chains import Sampling
from offstat.core.errors import counted
from offstat.core.parallel import Pool
from offstat.io.categories import Categories
from offstat.protect.risk.guessing import unsynthesized, with_guesses
from offstat.protect.risk.intruder import Exposure, Intruder
from offstat.protect.risk.linking import with_amounts
from offstat.protect.risk.rosters import RosterIntruder
from offstat.protect.risk.survey import Survey, any_member, read_survey
from offstat.protect.rosters import households_in_group, roster_numbers
from offstat.release.known import patterns, structure_of
from offstat.release.release import Release
from offstat.release.screening import count_holders
from offstat.release.steps import Noise, Rounding
from offstat.workflow.job import Limits
from offstat.workflow.policy import Check, require_applicable, share_check
from offstat.workflow.roles import Roles

KEYS_SHARE = 0.6
"""If the keys alone use more of a limit than this, a higher k costs less than more noise."""


@dataclass(frozen=True, eq=False)
class Threat:
    """An intruder who knows some keys and amounts, and the limits that apply to them.

    Where amounts get noise, the job's own intruder knows a person's keys and any one amount, or
    else a published household's roster. A scenario's knows all its amounts too.
    """

    name: str
    survey: Survey
    intruder: Intruder | RosterIntruder
    amounts: Sequence[str]
    limits: Limits
    roles: Roles

    @classmethod
    def of(
        cls,
        name: str,
        original: Release,
        roles: Roles,
        known: tuple[Sequence[str], Sequence[str]],
        limits: Limits,
        rng: Generator,
        pool: Pool,
    ) -> "Threat":
        """Fit the risk model to the keys that are `known`, which come with the amounts."""
        job, (keys, amounts) = roles.job, known
        survey = read_survey(
            original, keys=keys, weight=job.weight, population=job.population, least_keys=0
        )
        require_applicable(limits, original, roles, amounts)
        if job.publish_households:
            seed = int(rng.integers(2**63))
            return cls(
                name,
                survey,
                RosterIntruder(survey, str(job.household), seed, pool.workers),
                amounts,
                limits,
                roles,
            )
        fitted = _with_patterns(survey, original)
        intruder, _ = Intruder.of(fitted, sampling=Sampling(), rng=rng, pool=pool)
        return cls(name, survey, intruder, amounts, limits, roles)

    def on_keys(self, release: Release) -> Exposure:
        """What this intruder would achieve from the real keys alone."""
        if isinstance(self.intruder, Intruder):
            table = _with_patterns(replace(self.survey, table=release.table), release).table
            return self.intruder.exposure(replace(release, table=table))
        return self.intruder.exposure(release)

    def exposure(self, release: Release) -> Exposure:
        """What this intruder would achieve."""
        keys = self.on_keys(release)
        if not release.draws.keys().isdisjoint(self.survey.columns):
            homes = self.roles.homes(release.table) if self.roles.job.publish_households else None
            whole = self.on_keys(unsynthesized(release))
            keys = with_guesses(keys, whole, release, list(self.survey.columns), homes)
        if self.name or not self.roles.has_noise:
            return self.with_all(keys, release, self.amounts)
        each = [with_amounts(keys, self.survey, release, [name]) for name in self.amounts]
        worst = max(each, key=lambda exposure: exposure.bound, default=keys)
        close = float(np.mean([x.close for x in each])) if each else math.nan
        by_amount = dict(zip(["", *self.amounts], [keys, *each], strict=True))
        return worst._replace(
            risk=np.max([x.risk for x in by_amount.values()], axis=0),
            claims=max(x.claims for x in (keys, *each)),
            close=close,
            by_amount=by_amount,
        )

    def too_telling(self, exposure: Exposure) -> dict[str, float]:
        """The amounts that break a limit which the keys alone meet, and how many times over."""
        limits, records, excess = self.limits, self.survey.records, dict[str, float]()
        parts = exposure.by_amount or dict.fromkeys(self.amounts, exposure)
        keys = parts.get("", exposure._replace(bound=exposure.bound - exposure.linked, claims=0))
        for name in self.amounts:
            for limit, with_it, without in (
                (limits.correct, parts[name].bound, keys.bound),
                (limits.claims, parts[name].claims, keys.claims),
                (limits.close, exposure.close, 0),
            ):
                if limit is not None and without > KEYS_SHARE * limit * records:
                    return {}
                if limit is not None and with_it > limit * records:
                    times = (with_it - without) / max(limit * records - without, 1e-9)
                    excess[name] = max(excess.get(name, 0.0), times)
        return excess

    def with_all(self, keys: Exposure, release: Release, amounts: Sequence[str]) -> Exposure:
        """For one who knows the keys, or the roster, and all these amounts of a person."""
        groups = self.groups(release) if isinstance(self.intruder, RosterIntruder) else None
        return with_amounts(keys, self.survey, release, amounts, groups)

    def groups(self, release: Release) -> Ints:
        """For each record, a number that it shares with those who look the same."""
        table, keys = release.table, list(self.survey.columns)
        codes = [table.categories(key).codes for key in keys]
        codes += patterns(table, structure_of(release.mechanism), keys)
        codes = codes or [np.zeros(len(table), np.int32)]
        if isinstance(self.intruder, RosterIntruder):
            homes = table.groups(self.intruder.household).codes
            codes.append(roster_numbers(homes, codes).astype(np.int32))
        return find_cells(codes).of_record

    def group_sizes(self, release: Release) -> Ints:
        """For each record, the fewest people or households that share its keys or an amount."""
        table, homes = release.table, self.roles.homes(release.table)
        sizes = households_in_group(self.groups(release), homes)
        masked = {s.column for s in release.mechanism if isinstance(s, Noise | Rounding)}
        for name in set(self.amounts) - masked - set(self.roles.derived):
            column = table.categories(name)
            counts = column.counts
            if homes is not None:  # an amount of just one household is as good as its own
                holders = count_holders(column, homes)
                counts = holders if name in self.roles.shared else np.where(holders > 1, counts, 1)
            sizes = np.where(column.has_value, np.minimum(sizes, counts[column.codes]), sizes)
        return sizes

    def checks(self, release: Release, exposure: Exposure) -> Iterator[Check]:
        """The limits on what this intruder achieves."""
        limits, records, sizes = self.limits, self.survey.records, self.group_sizes(release)
        short = counted(int(np.sum(sizes < limits.least_group)), "record")
        text = f"{short} in groups of under {limits.least_group}"
        yield Check(self.name, "k", "", int(sizes.min()), limits.least_group, text)
        for limit, value in ("correct", exposure.bound), ("claims", exposure.claims):
            if (share := getattr(limits, limit)) is not None:
                text = (
                    f"{'up to ' * (limit == 'correct')}{value:,.1f}, limit {share * records:,.1f}"
                )
                yield Check(self.name, limit, "", value / records, share, text)
        if limits.close is not None and self.amounts:
            yield share_check(self.name, "close", "", exposure.close / records, limits.close)
        if limits.record_risk is not None:
            yield share_check(self.name, "record_risk", "", exposure.risk.max(), limits.record_risk)
        if (
            limits.household_risk is not None
            and (homes := self.roles.homes(self.survey.table)) is not None
        ):
            risk = exposure.risk  # with rosters, the members stand or fall together
            risk = risk if self.roles.job.publish_households else any_member(risk, homes)
            yield share_check(self.name, "household_risk", "", risk.max(), limits.household_risk)
        for name in self.roles.job.sensitive if limits.diversity else ():
            column = release.table.categories(name)
            pairs = side_by_side([self.groups(release), column.codes])[column.has_value]
            distinct = np.bincount(find_cells(pairs).codes[:, 0])
            least, bound = distinct[distinct > 0].min(initial=len(pairs)), limits.diversity or 0
            text = f"a group has {counted(least, 'value')} of {name}, limit {bound}"
            yield Check(self.name, "diversity", name, least, bound, text)


def _with_patterns(survey: Survey, release: Release) -> Survey:
    """Where columns do not apply, as more keys."""
    table, columns = survey.table, dict(survey.columns)
    found = patterns(release.table, structure_of(release.mechanism), list(columns))
    for place, codes in enumerate(found, start=1):
        name = f"(what applies, {place})"
        columns[name] = Categories.of(pd.Series(codes))
        table = table.with_column(name, columns[name])
    return replace(survey, table=table, columns=columns)
