"""The checked columns that `aggregate_areas` takes from the records."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.protect.areas.covariance import covariance, published, safe_entries
from offstat.protect.areas.rules import remainders_of
from offstat.release.release import Release
from offstat.stats.design import Sample


class Records(NamedTuple):
    """By record. A part of the design that was not given is None."""

    values: Floats
    weights: Floats | None
    respondent: Ints | None
    strata: Codes | None
    clusters: Codes | None

    @classmethod
    def of(
        cls,
        release: Release,
        names: Sequence[str],
        respondent: str | None,
        cluster: str | None,
        *,
        absolute: bool,
    ) -> Self:
        """Take the columns, and the release's own design where no other is named."""
        table, design = release.table, release.design
        if design.replicates or design.clustering:
            raise InputError("Merged areas need the true clusters. Give the original records.")
        values = np.column_stack([table.numbers(name) for name in names])
        for name, is_negative in zip(names, (values < 0).T, strict=True):
            if is_negative.any() and not absolute:
                raise InputError(
                    f"Column {name!r} is negative in {which_rows(is_negative)}. Correct them, or "
                    "use absolute to test the sizes of the values."
                )
        holders, strata, clusters = (
            None if name is None else table.groups(name).codes
            for name in (respondent, design.strata, cluster or design.cluster or respondent)
        )
        weights = None if design.weight is None else table.positives(design.weight)
        if strata is not None and weights is None:
            raise InputError("strata needs weight, which says how each stratum was sampled.")
        numbers = None if holders is None else holders.astype(np.int64)
        return cls(values, weights, numbers, strata, clusters)

    def where(self, kept: Flags) -> Self:
        """Only these records."""
        parts: list[Any] = [None if part is None else part[kept] for part in self]
        return type(self)(*parts)

    @property
    def weighted(self) -> Floats:
        """What each record adds to the count, and then to each total."""
        counted = np.column_stack([np.ones(len(self.values)), self.values])
        return counted if self.weights is None else counted * self.weights[:, None]

    def tested(self, remainders: bool, beside: Sequence[Floats]) -> Floats:
        """The amounts that nobody may dominate: as reported, and as they enter the totals.

        `beside` are other columns whose totals a reader has already.
        """
        more = remainders_of(np.column_stack([self.values, *beside])) if remainders else []
        amounts: Floats = np.abs(np.column_stack([self.values, *more]))
        if self.weights is None:
            return amounts
        return np.hstack([amounts, amounts * self.weights[:, None]])

    def spread(
        self, merged: Ints, population: int | None, *, is_wanted: bool
    ) -> tuple[tuple[tuple[float | None, ...], ...], int]:
        """The grand totals' covariance as it may be published, and its degrees of freedom."""
        size, scores = len(self.values), self.weighted
        sample = Sample.of(np.ones(size), self.strata, self.clusters)
        if len(sample.cluster_starts) < 3:
            raise InputError("The records are in one cluster, which gives no variance.")
        unsampled = 1 - size / population if population else 1
        groupings = [merged] if self.strata is None else [merged, self.strata.astype(np.int64)]
        is_safe = safe_entries(scores[:, 1:], groupings, self.respondent) & is_wanted
        is_safe |= unsampled == 0  # a census has no variance, and zeros tell nothing
        return published(unsampled * covariance(scores, sample) + 0.0, is_safe), sample.freedom
