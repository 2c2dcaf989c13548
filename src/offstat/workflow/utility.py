"""How much of what analysts need survives a protection.

The agency estimates each quantity from the original file, and an analyst from the release with the
corrected analysis. Trottini's measures compare the two, in the agency's standard deviations.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.analyse import pooling
from offstat.analyse.classes import Classes, Cuts, Members
from offstat.analyse.copies import require_correctable
from offstat.analyse.domains import Domains, combined
from offstat.analyse.regression import Regression
from offstat.analyse.shares import estimate_shares
from offstat.analyse.statistics import Figure
from offstat.core.chains import Sampling
from offstat.core.errors import InputError
from offstat.core.parallel import Pool
from offstat.io.codebook import Blank
from offstat.release.design import Design
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Bands, Groups
from offstat.workflow.estimands import Wanted
from offstat.workflow.trottini import divergence

SAMPLING = Sampling(chains=2)


class Utility(NamedTuple):
    """SEK and PDU, which are both -1 for the original file, and the estimand that suffers most."""

    sek: float
    pdu: float
    worst: str
    found: Sequence[pd.DataFrame] = ()
    """For each estimand, the analyst's estimates."""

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
    errors: Sequence["pd.Series[float]"]
    """The official standard errors, under the confidential design."""
    are_named: bool

    @classmethod
    def of(
        cls,
        original: Release,
        wanted: Sequence[Wanted],
        design: Design,
        pool: Pool,
        *,
        are_named: bool,
    ) -> Self:
        """Keep the quantities that rest on 10 records or more."""
        rng = np.random.default_rng()  # nothing is random in the original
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
        wanted, agency = [x for x, _ in kept], [frame for _, frame in kept]
        official = agency
        if design != original.design:
            official = _analyse(replace(original, design=design), wanted, rng, pool, strict=True)
        errors = [
            np.sqrt(x["variance"]).reindex(own.index)
            for x, own in zip(official, agency, strict=True)
        ]
        return cls(original, wanted, agency, weights, errors, are_named)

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
        return Utility(-1 - float(gap), -float(ratio), worst.name, found)

    def gaps(self, utility: Utility) -> Iterator[tuple[str, float, float]]:
        """For each estimand with a tolerance: its name, its largest gap, and the tolerance."""
        for place, estimand in enumerate(self.wanted):
            if estimand.tolerance is not None:
                official, error = self.agency[place]["estimate"], self.errors[place]
                gap = (_on(utility.found[place], official.index)["estimate"] - official) / error
                yield estimand.name, float(gap.abs().fillna(math.inf).max()), estimand.tolerance

    def figures(self, release: Release, utility: Utility) -> pd.DataFrame:
        """The official, the plain and the corrected estimates. Of default tables there are none.

        A plain estimate leaves the blanks out and takes every other value as it stands.
        """
        table = release.as_published
        for name in release.named:
            if (is_blank := (column := table.categories(name)).is_blank(Blank.SUPPRESSED)).any():
                table = table.with_column(name, column.blanked(is_blank, Blank.NOT_ANSWERED))
        recodings = tuple(s for s in release.mechanism if isinstance(s, Bands | Groups))
        naive = Release(table, recodings, Design(weight=release.design.weight))
        frames, rng = [], np.random.default_rng(0)
        for place, estimand in enumerate(self.wanted):
            if not self.are_named and estimand.classes:
                continue
            own = estimand._replace(classes=self._for(release, estimand.classes))
            try:
                (plain,) = _analyse(naive, [own], rng, Pool(1), strict=True)
            except InputError:  # its classes cannot be told from the published values
                plain = self.agency[place].iloc[:0]
            index, corrected = self.agency[place].index, utility.found[place]
            if estimand.is_table:
                plain = (
                    plain
                    / _on(plain, index)["estimate"].sum()
                    * self.agency[place]["estimate"].sum()
                )
            groups = [" / ".join(map(str, x if isinstance(x, tuple) else [x])) for x in index]
            figures = {
                "official": self.agency[place]["estimate"],
                "official sd": self.errors[place],
                "plain": _on(plain, index)["estimate"],
                "corrected": _on(corrected, index)["estimate"],
            }
            frame = pd.DataFrame({name: x.to_numpy() for name, x in figures.items()})
            frames.append(frame.assign(estimand=estimand.name, group=groups))
        if not frames:
            return pd.DataFrame()
        frame = pd.concat(frames).set_index(["estimand", "group"])
        return frame.assign(gap=(frame["corrected"] - frame["official"]) / frame["official sd"])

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
                Figure.of(
                    release,
                    estimand.statistic,
                    estimand.column or None,
                    domains,
                    **estimand.options,
                )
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


def _on(found: pd.DataFrame, index: "pd.Index[Any]") -> pd.DataFrame:
    """Estimates by the agency's quantities, with NaN for any that are missing."""
    return found.reindex(index) if len(found) else pd.DataFrame(np.nan, index, found.columns)


def _losses(agency: pd.DataFrame, analyst: pd.DataFrame) -> tuple[float, float]:
    """The mean divergence, and the mean variance ratio, in which overconfidence earns nothing.

    Of a quantity that cannot be estimated at all, the analyst is taken to know one record's worth.
    """
    estimate, variance = _on(analyst, agency.index)[["estimate", "variance"]].to_numpy(float).T
    true, own, records = (agency[name].to_numpy() for name in ("estimate", "variance", "records"))
    is_lost = np.isnan(estimate)
    ratio = np.maximum(np.where(is_lost, records, variance / own), 1e-6)
    shift = np.where(is_lost, np.sqrt(ratio), (estimate - true) / np.sqrt(own))
    return float(divergence(shift, ratio).mean()), float(np.nanmean(np.maximum(ratio, 1)))
