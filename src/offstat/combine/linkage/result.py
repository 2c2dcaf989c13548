"""What linking two files and deduplicating one have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from offstat.combine.linkage.counts import MISJUDGED
from offstat.combine.linkage.evidence import Scales
from offstat.combine.linkage.files import Files
from offstat.combine.linkage.kinds import Kind
from offstat.core.arrays import Codes, Flags, Floats
from offstat.core.checks import require_list
from offstat.core.errors import InputError, counted
from offstat.results.page import Page, Section
from offstat.results.posterior import estimates, exact, tails
from offstat.results.result import Result

LEAST_LISTED = 0.001


def roughly(expected: float) -> str:
    """An expected count, with a decimal only if it is small."""
    return f"{expected:,.0f}" if expected >= 10 else f"{expected:.1f}"


class Scored(NamedTuple):
    """Pairs of places in the stacked files, with what was concluded about each."""

    left: Codes
    right: Codes
    probability: Floats
    linked: Flags
    doubtful: Flags


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evidence(Result):
    """Why a pair has its probability. Each bit doubles the odds that it is one person."""

    table: pd.DataFrame
    probability: float

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The bits of each field and adjustment, and their total."""
        return exact({str(name): bits for name, bits in self.table["bits"].items()})

    def overview(self) -> pd.DataFrame:
        return self.table.round(2)

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"evidence": self.table}

    def finding(self) -> str:
        chance = f"{self.probability:.3f}" if self.probability >= LEAST_LISTED else "under 0.001"
        return (
            f"The pair weighs {self.table['bits'].iloc[-1]:.1f} bits. Allowing for the files' "
            f"sizes and for rival records, its probability is {chance}."
        )

    def page(self) -> Page:
        sections = [Section("Field by field", [self.overview()])]
        return Page(title="Evidence for a pair", finding=self.finding(), sections=sections)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Paired(Result):
    """Pairs of records, each with its probability of being one person."""

    OPTIONS: ClassVar[tuple[str, ...]] = ("evidence",)
    ERROR_SPREAD: ClassVar[float] = MISJUDGED

    files: Files
    scales: Scales
    scored: Scored
    unseen: float
    """The true pairs expected among those that were not compared, or were too unlikely to keep."""

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """`id_a`, `id_b` and `probability`, for the links and all pairs that reach 0.001."""
        return self._listed(self.scored.linked | (self.scored.probability >= LEAST_LISTED))

    @cached_property
    def links(self) -> pd.DataFrame:
        """The pairs that are taken to be one person."""
        return self._listed(self.scored.linked)

    @cached_property
    def review(self) -> pd.DataFrame:
        """The doubtful pairs, with whether each is `linked` and its fields side by side."""
        return self.side_by_side(self.scored.doubtful)

    @property
    def kinds(self) -> dict[str, Kind]:
        """How each field was compared."""
        return dict(zip(self.files.fields.names, self.files.fields.kinds, strict=True))

    @cached_property
    def weights(self) -> pd.DataFrame:
        """By field and comparison: the share of true pairs `m`, of strangers `u`, and `bits`."""
        return self.scales.table()

    @property
    def false_links(self) -> float:
        """How many of the links are expected to be wrong."""
        return float((1 - self.scored.probability[self.scored.linked]).sum())

    @property
    def missed_links(self) -> float:
        """How many true pairs are expected not to be among the links."""
        return float(self.scored.probability[~self.scored.linked].sum()) + self.unseen

    def evidence(self, pair: Sequence[str]) -> Evidence:
        """Show the evidence for one pair, field by field.

        Parameters
        ----------
        pair
            Show the evidence for this pair of ids, in place of the summary.
        """
        ids = require_list("pair", pair)
        places = [self.files.find(side, [one]) for side, one in enumerate(ids[:2])]
        if len(ids) != 2 or min(place[0] for place in places) < 0:
            raise InputError("A pair is two ids that the data hold, the first file's first.")
        return evidence_at(self, *(place.astype(np.int32) for place in places))

    def side_by_side(self, chosen: Flags) -> pd.DataFrame:
        """Some pairs with their fields, as `NAME_a` and `NAME_b`."""
        table = self._listed(chosen).assign(linked=self.scored.linked[chosen])
        a = self.files.values(0, self.scored.left[chosen])
        b = self.files.values(1, self.scored.right[chosen])
        stems = {name: "id_field" if name == "id" else name for name in a.columns}
        both = {f"{stems[name]}_{x}": y[name] for name in stems for x, y in (("a", a), ("b", b))}
        return pd.concat([table, pd.DataFrame(both)], axis=1)

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in ("links", "pairs", "review", "weights")}

    def _summary(self, drawn: pd.DataFrame, level: float) -> pd.DataFrame:
        """The errors vary by chance and with the model, and their intervals are a gamma's."""
        chance = self.scored.probability[self.scored.linked]
        expected = np.array([self.false_links, self.missed_links])
        variance = [chance @ (1 - chance), expected[1]] + (self.ERROR_SPREAD * expected) ** 2
        spread, mean = np.sqrt(variance), np.maximum(expected, 1e-12)
        scale = np.maximum(variance / mean, 1e-12)
        lower, upper = (special.gammaincinv(mean / scale, tail) * scale for tail in tails(level))
        lower, upper = np.floor(lower), np.maximum(np.rint(upper), expected)
        errors = estimates(["false_links", "missed_links"], expected, spread, lower, upper)
        return pd.concat([exact({"links": len(self.links)}), errors, drawn])

    def _errors(self) -> str:
        return (
            f"Expect about {roughly(self.false_links)} false and "
            f"{roughly(self.missed_links)} missed links. The review list has "
            f"{counted(int(self.scored.doubtful.sum()), 'pair')}."
        )

    def _listed(self, chosen: Flags) -> pd.DataFrame:
        left, right, probability = self.scored[:3]
        return self.files.listed(left[chosen], right[chosen], probability[chosen])


def evidence_at(result: Paired, left: Codes, right: Codes) -> Evidence:
    """The evidence for one pair of places in the stacked files."""
    words, bits, adjustments = result.scales.explain(left, right)
    a, b = (
        result.files.values(side, x).astype(object).iloc[0] for side, x in enumerate([left, right])
    )
    columns = {"a": a.fillna(""), "b": b.fillna(""), "comparison": words, "bits": bits}
    totals = adjustments | {"total": bits.sum() + sum(adjustments.values())}
    below = {"a": "", "b": "", "comparison": "", "bits": list(totals.values())}
    table = pd.concat([pd.DataFrame(columns), pd.DataFrame(below, [f"({x})" for x in totals])])
    found = (result.scored.left == min(left[0], right[0])) & (
        result.scored.right == max(left[0], right[0])
    )
    return Evidence(
        origins=result.origins,
        table=table.astype({"a": "str", "b": "str"}).rename_axis("field"),
        probability=float(result.scored.probability[found].sum()),
    )
