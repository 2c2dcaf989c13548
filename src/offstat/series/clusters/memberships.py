"""Series' places among clusters, which is also the answer for new series."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats, Ints
from offstat.core.errors import listing
from offstat.results.display import percent
from offstat.results.page import Page, Section
from offstat.results.posterior import exact
from offstat.results.result import Result, json_rows
from offstat.series.clusters.preparing import Prepared


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Memberships(Result):
    """Each series' place among clusters that are numbered from 1."""

    prepared: Prepared
    codes: Ints
    chances: Floats

    @property
    def labels(self) -> "pd.Series[int]":
        """Each series' cluster."""
        return pd.Series(self.codes + 1, self.prepared.index, name="cluster")

    @property
    def probabilities(self) -> pd.DataFrame:
        """By series and cluster, the probability of belonging to it."""
        return pd.DataFrame(self.chances.T, self.prepared.index, self._clusters)

    @property
    def members(self) -> pd.DataFrame:
        """Each series' cluster, its probability, and the rows without a gap that it rests on."""
        rows = self.prepared.moments.rows.astype(np.int64)
        return self.labels.to_frame().assign(probability=self._certainty, rows=rows)

    @property
    def left_out(self) -> "pd.Series[str]":
        """Why each of the other series has no cluster."""
        return pd.Series(self.prepared.left_out, dtype="str", name="reason").rename_axis("series")

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The number of series placed in each cluster."""
        return exact({f"cluster_{k + 1}": float(size) for k, size in enumerate(self._sizes)})

    def finding(self) -> str:
        return (
            f"{len(self.codes):,} series were placed in the clusters, with a mean probability of "
            f"{percent(self._certainty.mean())}.{self._omitted}"
        )

    def overview(self) -> pd.DataFrame:
        return self.members

    def as_json(self) -> dict[str, Any]:
        members, left_out = json_rows(self.members), self.prepared.left_out
        return {**super().as_json(), "members": members, "left_out": left_out}

    def frames(self) -> Mapping[str, pd.DataFrame]:
        frames = {
            "members": self.members,
            "probabilities": self.probabilities.add_prefix("cluster_"),
        }
        return frames | ({"left_out": self.left_out.to_frame()} if self.prepared.left_out else {})

    def page(self) -> Page:
        return Page(title="New series", finding=self.finding(), sections=self._member_sections())

    def _member_sections(self) -> list[Section]:
        members = self.members.sort_values("probability", kind="stable")
        return [
            Section("Members, the least certain first", [members]),
            Section("Left out", [self.left_out.to_frame()] if self.prepared.left_out else []),
        ]

    @property
    def _clusters(self) -> pd.RangeIndex:
        return pd.RangeIndex(1, len(self.chances) + 1, name="cluster")

    @property
    def _sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.chances))

    @property
    def _certainty(self) -> Floats:
        return self.chances[self.codes, np.arange(len(self.codes))]

    @property
    def _omitted(self) -> str:
        names = list(map(repr, self.prepared.left_out))
        return f" Another {len(names):,} could not be used: {listing(names, 5)}." if names else ""
