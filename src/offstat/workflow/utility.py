"""How much of what analysts need survives a protection.

The agency estimates each quantity from the original file, and an analyst from the release with the
corrected analysis. Trottini's measures compare the two, in the agency's standard deviations.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.analyse import pooling
from offstat.analyse.classes import Classes, Cuts, Members
from offstat.analyse.copies import require_correctable
from offstat.analyse.domains import Domains, combined
from offstat.analyse.means import Means
from offstat.analyse.regression import Regression
from offstat.analyse.shares import estimate_shares
from offstat.core.chains import Sampling
from offstat.core.errors import InputError
from offstat.core.parallel import Pool
from offstat.release.design import Design
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Groups
from offstat.workflow.estimands import Wanted
from offstat.workflow.trottini import divergence

SAMPLING = Sampling(chains=2)


class Utility(NamedTuple):
    """SEK and PDU, which are both -1 for the original file, and the estimand that suffers most."""

    sek: float
    pdu: float
    worst: str

    @property
    def distance(self) -> float:
        """From perfect utility; the square root of 2 for the original file."""
        return math.hypot(self.sek, self.pdu)


@dataclass(frozen=True, eq=False)
class Yardstick:
    """The estimands, fixed on the original file before any candidate is seen.

    `agency` has, for each, the estimates and variances of the quantities that count.
    """

    original: Release
    wanted: Sequence[Wanted]
    agency: Sequence[pd.DataFrame]
    importance: Sequence[float]

    @classmethod
    def of(cls, original: Release, wanted: Sequence[Wanted], *, are_named: bool) -> Self:
        """Keep the quantities that rest on 10 records or more."""
        rng, pool = np.random.default_rng(), Pool(1)  # nothing is random in the original
        found = _analyse(original, wanted, rng, pool, strict=True)
        tables = [x for x in wanted if x.is_table]
        counts = iter(_tables(replace(original, design=Design()), tables, rng, pool))
        kept = []
        for estimand, frame in zip(wanted, found, strict=True):
            if estimand.is_table:
                frame = frame.assign(records=next(counts)["estimate"] * len(original.table))
            frame = frame[frame["variance"] > 1e-18 * frame["estimate"] ** 2].dropna()
            # In a file too small to have such quantities, its largest will do.
            frame = frame[frame["records"] + 0.5 >= min(LEAST_HOLDERS, frame["records"].max())]
            if len(frame):
                kept.append((estimand, frame))
            elif are_named:
                raise InputError(f"The estimand “{estimand.name}” has no variance. Drop it.")
        weights = [estimand.importance * len(frame) for estimand, frame in kept]
        if not are_named:  # the many cells of the tables must not drown the amounts
            kinds = [estimand.is_table for estimand, _ in kept]
            totals = pd.Series(weights, dtype=float).groupby(kinds).transform("sum")
            weights = (weights / totals).tolist()
        return cls(original, [x for x, _ in kept], [frame for _, frame in kept], weights)

    @property
    def quantities(self) -> int:
        """The number of estimates that utility is measured on."""
        return sum(map(len, self.agency))

    def score(self, release: Release, rng: Generator, pool: Pool) -> Utility:
        """Analyse a release as its users would."""
        if not self.wanted:
            return Utility(-1.0, -1.0, "")
        design = msgspec.structs.replace(release.design, clustering=None)  # as the agency's are
        wanted = [x._replace(classes=self._for(release, x.classes)) for x in self.wanted]
        found = _analyse(replace(release, design=design), wanted, rng, pool, strict=False)
        losses = np.array([_losses(*pair) for pair in zip(self.agency, found, strict=True)])
        gap, ratio = np.average(losses, axis=0, weights=self.importance)
        worst = self.wanted[int(np.argmax(losses.sum(axis=1)))]
        return Utility(-1 - float(gap), -float(ratio), worst.name)

    def _for(self, release: Release, table: Mapping[str, Classes]) -> dict[str, Classes]:
        """Cuts cannot be put to merged categories, so say which levels each class holds."""
        grouped = {step.column for step in release.mechanism if isinstance(step, Groups)}
        fitted = dict(table)
        for name, classes in table.items():
            if name in grouped and isinstance(classes, Cuts):
                column = self.original.table.categories(name)
                place = np.searchsorted(classes.points, column.values.to_numpy(np.float64), "right")
                levels = np.array(column.value_levels)
                members = {x: levels[place == i].tolist() for i, x in enumerate(classes.labels())}
                fitted[name] = Members(members, exhaustive=True)
        return fitted


def _analyse(
    release: Release, wanted: Sequence[Wanted], rng: Generator, pool: Pool, *, strict: bool
) -> list[pd.DataFrame]:
    """Each estimand's estimates and variances; none if, and not `strict`, it has no correction."""
    tables = iter(_tables(release, [x for x in wanted if x.is_table], rng, pool))
    others = iter(
        _numbers(release, [x for x in wanted if not x.is_table], rng, pool, strict=strict)
    )
    return [next(tables if estimand.is_table else others) for estimand in wanted]


def _tables(
    release: Release, wanted: Sequence[Wanted], rng: Generator, pool: Pool
) -> list[pd.DataFrame]:
    if not wanted:
        return []
    frames = []
    for shares in estimate_shares(
        release, [x.classes for x in wanted], sampling=SAMPLING, rng=rng, pool=pool
    ):
        # An analyst who finds a cell empty is still unsure by about one record.
        variance = np.where(
            shares.share > 0,
            shares.variance,
            np.maximum(shares.variance, shares.unit_variance**2 / 2),
        )
        index = combined([pd.Index(axis.labels) for axis in shares.axes])
        frames.append(pd.DataFrame({"estimate": shares.share, "variance": variance}, index))
    return frames


def _numbers(
    release: Release, wanted: Sequence[Wanted], rng: Generator, pool: Pool, *, strict: bool
) -> list[pd.DataFrame]:
    requests: dict[int, pooling.Request] = {}
    if wanted and not release.cleared:
        release = release.with_scatters([name for x in wanted for name in x.columns])
    for place, estimand in enumerate(wanted):
        domains = Domains(estimand.classes)
        try:
            request: pooling.Request = (
                Means.of(release, estimand.column, domains)
                if estimand.formula is None
                else Regression.of(release, estimand.formula, domains, estimand.family, None)
            )
            require_correctable(release, request.needs)
            requests[place] = request
        except InputError:
            if strict:
                raise
    frames = [pd.DataFrame({"estimate": [], "variance": []})] * len(wanted)
    if requests:
        setting = pooling.setting_for(release, list(requests.values()), None)
        found = pooling.estimate(
            setting, list(requests.values()), sampling=SAMPLING, rng=rng, pool=pool
        )
        for (place, request), part in zip(requests.items(), found, strict=True):
            frames[place] = pd.DataFrame(part._asdict(), request.index(setting))
    return frames


def _losses(agency: pd.DataFrame, analyst: pd.DataFrame) -> tuple[float, float]:
    """The mean divergence, and the mean variance ratio, in which overconfidence earns nothing.

    Of a quantity that cannot be estimated at all, the analyst is taken to know one record's worth.
    """
    analyst = (analyst if len(analyst) else agency.iloc[:0]).reindex(agency.index)
    is_lost = analyst["estimate"].isna()
    ratio = (analyst["variance"] / agency["variance"]).mask(is_lost, agency["records"]).clip(1e-6)
    shift = ((analyst["estimate"] - agency["estimate"]) / np.sqrt(agency["variance"])).fillna(
        np.sqrt(ratio)
    )
    return float(divergence(shift.to_numpy(), ratio.to_numpy()).mean()), float(ratio.clip(1).mean())
