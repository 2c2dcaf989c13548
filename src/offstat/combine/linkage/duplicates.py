"""Telling duplicates from housemates in one file, where no pair is known to be either.

Pairs are a mixture of strangers, duplicates and kinds of look-alike. A duplicate seldom differs
on a personal field (a name or a date), and such errors are independent. A look-alike nearly
always differs on the *anchor*, the personal field that is least shared, and at least half the
time on one more that is not an address or a code. Those who do differ show how many there are;
independence then tells how many, such as twins, do not.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from offstat.combine.linkage.agreement import Agreement
from offstat.combine.linkage.comparisons import BLANK, DIFFERENT, LEVELS
from offstat.combine.linkage.fields import Fields
from offstat.combine.linkage.patterns import Blanks, Tally, Vectors
from offstat.core.arrays import Codes, Flags, Floats
from offstat.core.parallel import checkpoint

_ROUNDS = 40
_STARTS = (0.8, 0.5, 0.2)
"""One kind of look-alike for each: how often it shares a field at first."""
_MOST_SHARED_ANCHOR, _MOST_SHARED_OTHER = 0.1, 0.55
_MOST_PERSONAL_ERRORS, _MOST_OTHER_ERRORS = 0.15, 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Relatives:
    """Kinds of look-alike: the share of all pairs in each, and its chances by field and level."""

    rates: Floats
    levels: Floats

    def by_kind(self, vectors: Vectors) -> Floats:
        """For each kind, the chance that a pair is of it and has each vector."""
        return np.array(
            [r * vectors.chance(t) for r, t in zip(self.rates, self.levels, strict=True)]
        )

    def likelihood(self, vectors: Vectors) -> Floats:
        """The chance that a pair are look-alikes with each vector, given its blanks."""
        return np.asarray(self.by_kind(vectors).sum(axis=0))


@dataclass(frozen=True, eq=False, repr=False)
class Mixture:
    """The fitted duplicates, which are a share `rate` of all pairs, and their `relatives`."""

    rate: float
    duplicates: Agreement
    relatives: Relatives

    @classmethod
    def fit(cls, fields: Fields, tally: Tally) -> Self:
        """Fit by EM to the pairs that blocking found."""
        records, width = fields.codes.shape
        pairs = max(records * (records - 1) / 2, 1)
        vectors, vector = Vectors.among(tally.packed, width)

        def counted(shares: Floats) -> Floats:
            return np.bincount(vector, shares * tally.size, len(vectors)).astype(np.float64)

        surprising = counted(1 / (1 + tally.chance * pairs))
        personal = np.isin(fields.kinds, ["name", "date"])
        anchor = _anchor(fields, vectors.by_level(surprising))
        personal[anchor] = True
        others = ~np.isin(fields.kinds, ["text", "code"]) & (np.arange(width) != anchor)
        most = np.where(personal, _MOST_PERSONAL_ERRORS, _MOST_OTHER_ERRORS)

        model = Agreement.beforehand(fields, Blanks.of(fields, within=True))
        first = [model.by_level() * np.where(np.arange(LEVELS) < DIFFERENT, x, 1) for x in _STARTS]
        for table in first:
            table[:, DIFFERENT] = 1 - table[:, :DIFFERENT].sum(axis=1)
        rate = (surprising.sum() + 1) / (len(_STARTS) + 1) / (pairs + 1)
        tables = np.array([_limited(table, anchor, others) for table in first])
        mixture = cls(rate, model, Relatives(np.full(len(_STARTS), rate), tables))
        for _ in range(_ROUNDS):
            checkpoint()
            same = mixture.rate * mixture.duplicates.likelihood(vectors)
            alike = mixture.relatives.by_kind(vectors)
            exposure = counted(1 / (tally.chance + (same + alike.sum(axis=0))[vector]))
            counts = alike * exposure
            tables = np.array(
                [
                    _limited(vectors.by_level(x) + 0.1 * model.by_level(), anchor, others)
                    for x in counts
                ]
            )
            fitted = model.with_tree(vectors, same * exposure, dependent=~personal, most=most)
            mixture = replace(
                mixture,
                rate=(fitted.links + 0.5) / (pairs + 1),
                duplicates=fitted,
                relatives=Relatives(counts.sum(axis=1) / pairs, tables),
            )
        return mixture

    def odds(self, vectors: Vectors, vector: Codes, chance: Floats) -> Floats:
        """Each pair's odds of being one person, taken on its own."""
        same = self.rate * self.duplicates.likelihood(vectors)
        return np.asarray(same[vector] / (chance + self.relatives.likelihood(vectors)[vector]))


def _anchor(fields: Fields, surprising: Floats) -> int:
    """The name, else the date, else the field, that differs most among pairs too alike for chance."""
    differs = surprising[:, DIFFERENT] / (surprising[:, :BLANK].sum(axis=1) + 1)
    rank = [{"name": 2, "date": 1}.get(kind, 0) for kind in fields.kinds]
    return int(np.argmax(differs + rank))


def _limited(counts: Floats, anchor: int, others: Flags) -> Floats:
    """A look-alike's chances by field and level, held apart from those of a duplicate."""
    agreeing = counts[:, :DIFFERENT].sum(axis=1)
    shared = agreeing / (agreeing + counts[:, DIFFERENT])
    shared[anchor] = min(shared[anchor], _MOST_SHARED_ANCHOR)
    if others.any():
        least = np.flatnonzero(others)[shared[others].argmin()]
        shared[least] = min(shared[least], _MOST_SHARED_OTHER)
    levels = counts[:, :DIFFERENT] * (shared / agreeing)[:, None]
    return np.column_stack([levels, 1 - shared, np.ones(len(shared))])
