"""Least squares on one set of columns, for any number of targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.errors import InputError, listing
from offstat.protect.outputs.columns import Column

COLLINEAR = 1e-10
"""A direction is rounding error if it is this small beside the largest."""
MOST_COLUMNS, MOST_ENTRIES = 2000, 150_000_000
BLOCK = 100_000
"""Entries that are factored at a time."""


@dataclass(frozen=True, eq=False)
class Span:
    """All linear combinations of some columns and a constant.

    The category with the most levels enters through its `groups`' means, which needs no indicators.
    The rows of `basis` are orthonormal, and sum to zero in each group.
    """

    groups: Ints
    sizes: Ints
    basis: Floats

    @classmethod
    def of(cls, columns: Sequence[Column], records: int) -> Self:
        """Blanks in a numeric column are told apart by an indicator."""
        coded = sorted(
            ((x.codes(), x.name) for x in columns if x.is_category), key=lambda x: x[0].max()
        )
        groups = coded.pop()[0] if coded else np.zeros(records, np.int64)
        numbers = [x.values for x in columns if not x.is_category]
        blanks = [blank for values in numbers if (blank := np.isnan(values)).any()]
        width = len(numbers) + len(blanks) + sum(int(codes.max()) for codes, _ in coded)
        if width > MOST_COLUMNS or width * records > MOST_ENTRIES:
            names = listing([name for _, name in reversed(coded)] or [x.name for x in columns], 3)
            raise InputError(
                f"{names} make {width:,} columns and levels, too many to check together on "
                f"{records:,} records. Merge levels, or ask for fewer outputs."
            )
        indicators = (codes == level for codes, _ in coded for level in range(codes.max()))
        span, kept = cls(groups, np.bincount(groups), np.empty((width, records))), 0
        for part in (numbers, blanks, indicators):
            for column in part:
                values = np.where(np.isnan(column), 0.0, column)
                values /= np.abs(values).max() or 1
                centred = span._centred(values)
                if (length := np.linalg.norm(centred)) > 1e-13 * np.linalg.norm(values):
                    span.basis[kept], kept = centred / length, kept + 1
        return cls(groups, span.sizes, orthonormal(span.basis[:kept]))

    @property
    def freedom(self) -> int:
        """The records, less the dimensions."""
        return self.groups.size - self.sizes.size - len(self.basis)

    @cached_property
    def leverage(self) -> Floats:
        """The share of each record's fitted value that is its own."""
        return np.asarray(
            1 / self.sizes[self.groups] + np.einsum("ij,ij->j", self.basis, self.basis)
        )

    def explained(self, centred: Floats) -> float:
        """The fitted sum of squares of a target whose mean is zero."""
        explained = np.square(self.basis @ centred).sum()
        if self.sizes.size > 1:
            explained += np.sum(np.bincount(self.groups, centred) ** 2 / self.sizes)
        return float(explained)

    def residuals(self, values: Floats) -> Floats:
        """What the columns do not explain."""
        centred = self._centred(values)
        return centred - (self.basis @ centred) @ self.basis

    def added_leverage(self, base: "Span") -> Floats:
        """The share that this span adds of what the smaller `base` leaves of each record."""
        left = 1 - base.leverage
        return np.where(left > 1e-8, (self.leverage - base.leverage) / np.maximum(left, 1e-8), 0)

    def _centred(self, values: Floats) -> Floats:
        if self.sizes.size == 1:
            return values - float(values.mean())
        return np.asarray(values - (np.bincount(self.groups, values) / self.sizes)[self.groups])


def triangle(rows: Floats) -> Floats:
    """The R of a QR decomposition of `rows.T`, a block of records at a time."""
    found, step = np.empty((0, len(rows))), max(BLOCK // len(rows), 2 * len(rows))
    for start in range(0, rows.shape[1], step):
        found = np.asarray(np.linalg.qr(np.vstack([found, rows[:, start : start + step].T]), "r"))
    return found


def orthonormal(rows: Floats) -> Floats:
    """Overwrite rows of length 1 with an orthonormal basis of them."""
    while len(rows):
        _, squares, axes = np.linalg.svd(rows @ rows.T, hermitian=True)
        lengths = np.sqrt(squares)
        if lengths[-1] < 1e-5 * lengths[0]:  # the products are quick, but lose so short a direction
            _, lengths, axes = np.linalg.svd(triangle(rows), full_matrices=False)
        rank, step = int(np.sum(lengths > COLLINEAR * lengths[0])), BLOCK // len(rows)
        transform = axes[:rank] / lengths[:rank, None]
        for start in range(0, rows.shape[1], step):
            rows[:rank, start : start + step] = transform @ rows[:, start : start + step]
        rows = rows[:rank]
        if lengths[rank - 1] > 1e-2 * lengths[0]:  # else rounding has bent it, so go round again
            break
    return rows
