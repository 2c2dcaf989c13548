"""Telling duplicates from housemates in one file, where no pair is known to be either.

Pairs are a mixture of strangers, duplicates and kinds of look-alike. A duplicate seldom differs
on a personal field (a name or a date), and such errors are independent. A look-alike nearly
always differs on the *anchor*, the name that is least shared, and on a date. Those who differ on
both show how many look-alikes there are, and independence then tells how many share one of them,
as twins do, or a child named after a parent.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from offstat.combine.linkage.agreement import Agreement
from offstat.combine.linkage.comparisons import (
    BITS,
    BLANK,
    DIFFERENT,
    EXACT,
    LEVELS,
    ONE_EDIT,
    SIMILAR,
    TWO_EDITS,
    Comparer,
)
from offstat.combine.linkage.fields import Fields
from offstat.combine.linkage.patterns import Blanks, Tally, Vectors
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.parallel import checkpoint

_ROUNDS = 30
_STARTS = (0.8, 0.5, 0.2)
"""One kind of look-alike for each: how often it shares a field at first."""
_SELDOM, _HALF = 0.05, 0.55
"""The most that look-alikes share the anchor or a date; and, with no date, some second field."""
_BOTH = 0.01
"""A twin is not also named after its twin, so independence overstates those who share all."""
_MOST_ERRORS = {"name": 0.15, "date": 0.06}
"""The most that duplicates differ on a personal field. On any other, it is half."""


@dataclass(frozen=True, eq=False, repr=False)
class Relatives:
    """Kinds of look-alike: the share of all pairs in each, and its chances by field and level.

    The anchor all but settles the `implied` fields, as a given name does the sex. Between
    namesakes, their agreement is therefore no news.
    """

    rates: Floats
    levels: Floats
    anchor: int
    implied: Ints
    by_chance: Floats
    """How often strangers agree on each implied field."""
    telling: Ints
    """The anchor, the dates and the other categories. Hardly any look-alike shares them all."""

    def news(self, vectors: Vectors) -> tuple[Vectors, Floats]:
        """The vectors with implied agreements blanked, and how much commoner that makes them."""
        levels = vectors.levels
        no_news = (levels[:, self.implied] == EXACT) & (levels[:, [self.anchor]] < SIMILAR)
        blanked = Vectors(vectors.packed + no_news @ (BLANK << BITS * self.implied), vectors.width)
        return blanked, np.where(no_news, 1 / self.by_chance, 1).prod(axis=1)

    def by_kind(self, news: Vectors) -> Floats:
        """For each kind, the chance that a pair is of it and has each vector."""
        close = news.levels[:, self.telling] <= ONE_EDIT
        rarer = np.where(close.all(axis=1) & (self.telling.size > 1), _BOTH, 1)
        return self.rates[:, None] * [rarer * news.chance(table) for table in self.levels]

    def strangers(self, vectors: Vectors, vector: Codes, chance: Floats) -> Floats:
        """For pairs with these vectors and independent chances, the chance for two people."""
        news, commoner = self.news(vectors)
        return np.asarray(chance * commoner[vector] + self.by_kind(news).sum(axis=0)[vector])


@dataclass(frozen=True, eq=False, repr=False)
class Mixture:
    """The fitted duplicates, which are a share `rate` of all pairs, and their `relatives`."""

    rate: float
    duplicates: Agreement
    relatives: Relatives

    @classmethod
    def fit(cls, comparer: Comparer, tally: Tally) -> Self:
        """Fit by EM to the pairs that blocking found."""
        fields = comparer.fields
        records, width = fields.codes.shape
        pairs = max(records * (records - 1) / 2, 1)
        vectors, vector = Vectors.among(tally.packed, width)

        def counted(shares: Floats) -> Floats:
            return np.bincount(vector, shares * tally.size, len(vectors)).astype(np.float64)

        surprising = counted(1 / (1 + tally.chance * pairs))
        anchor = _anchor(fields, vectors.by_level(surprising))
        most = np.array([_MOST_ERRORS.get(kind, 0.5) for kind in fields.kinds])
        most[anchor] = min(most[anchor], _MOST_ERRORS["name"])
        prior = Agreement.beforehand(fields, Blanks.of(fields, within=True))
        model, rate = prior, (surprising.sum() + 1) / (len(_STARTS) + 1) / (pairs + 1)
        implied = _implied_by(fields, anchor)
        relatives = Relatives(
            np.full(len(_STARTS), rate),
            np.array([_limited(_sharing(prior, share), fields, anchor) for share in _STARTS]),
            anchor,
            implied,
            comparer.frequencies[implied, EXACT],
            np.setdiff1d(
                [anchor, *np.flatnonzero(np.isin(fields.kinds, ["date", "category"]))], implied
            ),
        )
        news, commoner = relatives.news(vectors)
        chance, smoothing = tally.chance * commoner[vector], 0.1 * _sharing(prior, 0.5)
        for _ in range(_ROUNDS):
            checkpoint()
            same, alike = rate * model.likelihood(vectors), relatives.by_kind(news)
            exposure = counted(1 / (chance + (same + alike.sum(axis=0))[vector]))
            counts = alike * exposure
            tables = [_limited(news.by_level(x) + smoothing, fields, anchor) for x in counts]
            relatives = replace(
                relatives, rates=counts.sum(axis=1) / pairs, levels=np.array(tables)
            )
            model = prior.with_tree(vectors, same * exposure, dependent=most == 0.5, most=most)
            model = replace(model, shares=_mostly_close(model.shares, most))
            rate = (model.links + 0.5) / (pairs + 1)
        return cls(rate, model, relatives)

    def odds(self, vectors: Vectors, vector: Codes, chance: Floats) -> Floats:
        """Each pair's odds of being one person, taken on its own."""
        same = self.rate * self.duplicates.likelihood(vectors)
        return np.asarray(same[vector] / self.relatives.strangers(vectors, vector, chance))


def _anchor(fields: Fields, surprising: Floats) -> int:
    """The name (else date, else field) that differs most among pairs too alike for chance."""
    differs = surprising[:, DIFFERENT] / (surprising[:, :BLANK].sum(axis=1) + 1)
    rank = [{"name": 2, "date": 1, "category": -1}.get(kind, 0) for kind in fields.kinds]
    return int(np.argmax(differs + rank))


def _implied_by(fields: Fields, anchor: int) -> Ints:
    """The categories on which records with the same anchor nearly always agree."""
    implied = []
    for field in np.flatnonzero(np.array(fields.kinds) == "category"):
        both = fields.codes[:, [anchor, int(field)]]
        both = both[(both >= 0).all(axis=1)].astype(np.int64)
        cells = np.unique(both[:, 0] << 32 | both[:, 1], return_counts=True)[1]
        namesakes = np.bincount(both[:, 0])
        if cells @ (cells - 1) > 0.85 * (namesakes @ (namesakes - 1)):
            implied.append(field)
    return np.array(implied, np.int64)


def _sharing(model: Agreement, share: float) -> Floats:
    """Chances by field and level, for pairs that share each field this often."""
    table = model.by_level() * np.where(np.arange(LEVELS) < DIFFERENT, share, 1)
    table[:, DIFFERENT] = 1 - table[:, :DIFFERENT].sum(axis=1)
    return table


def _mostly_close(shares: Floats, most: Floats) -> Floats:
    """Limit a duplicate's loosest agreements as its differences are: relatives have those too."""
    limited = shares.copy()
    limited[:, SIMILAR] = np.minimum(shares[:, SIMILAR], most / 2)
    return np.asarray(limited / limited.sum(axis=1, keepdims=True))


def _limited(counts: Floats, fields: Fields, anchor: int) -> Floats:
    """A look-alike's chances by field and level, held apart from those of a duplicate."""
    chances = counts[:, :BLANK] / counts[:, :BLANK].sum(axis=1, keepdims=True)
    close = chances[:, :TWO_EDITS].sum(axis=1)
    limited = close.copy()
    limited[anchor] = min(close[anchor], _SELDOM)
    for kinds, most in ((["date"], _SELDOM), (["name", "category", "number"], _HALF)):
        second: Flags = np.isin(fields.kinds, kinds) & (np.arange(len(close)) != anchor)
        if second.any():
            least = np.flatnonzero(second)[close[second].argmin()]
            limited[least] = min(close[least], most)
            break
    chances[:, :TWO_EDITS] *= (limited / close)[:, None]
    chances[:, TWO_EDITS:] *= ((1 - limited) / (1 - close))[:, None]
    return np.column_stack([chances, np.ones(len(close))])
