"""Different people who agree more than chance allows: housemates, twins, related fields.

Pairs within one file are known to be different people, so they show how common that is.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from offstat.combine.linkage.comparisons import BITS, BLANK, DIFFERENT, EXACT, LEVELS
from offstat.combine.linkage.fields import Fields
from offstat.combine.linkage.patterns import ABSENT, Blanks, Lookup, Tally, Vectors
from offstat.core.arrays import Codes, Floats
from offstat.core.parallel import checkpoint

_ROUNDS = 25
_POOLING = 3.0
"""Pseudo-pairs that hold a vector to what its pattern and the shares of its levels predict."""
_PATTERN_POOLING = 10.0
"""Pseudo-pairs that hold the levels in one pattern to those of the striking look-alikes."""
_MARGIN, _MANY = 5.0, 100
"""A pattern with many look-alikes is raised by this many standard deviations. Otherwise a chance
excess of housemates across the files is learnt as links, where the files share few people."""
_LEAST_RESPELT = 0.05
"""A field is respelt if this share of its exact agreements become inexact across the files."""
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Lookalikes:
    """The excess over chance among the `pairs` within the files."""

    pairs: float
    blanks: Blanks
    vectors: Vectors
    counts: Floats
    """The look-alikes with each vector."""
    striking: Floats
    """Those of them that chance could hardly explain. The others are mostly its misfit."""

    @classmethod
    def fit(cls, fields: Fields, within: Tally) -> Self:
        """Split the pairs between chance and look-alikes, by EM."""
        pairs = sum(size * (size - 1) / 2 for size in fields.sizes)
        blanks = Blanks.of(fields, within=True)
        vectors, vector = Vectors.among(within.packed, len(fields.names))
        exposure = (pairs * blanks.chance(vectors.states))[vectors.pattern]
        alike, surprise = (
            1 / (1 + within.chance * pairs / 10),
            1 / (1 + within.chance * pairs * 1e2),
        )
        for _ in range(_ROUNDS):
            checkpoint()
            counts = _added(vector, alike * within.size)
            striking = _added(vector, alike * surprise * within.size)
            fitted = cls(pairs, blanks, vectors, counts, striking)
            rate = (fitted.expected * fitted.factors / exposure)[vector]
            alike = rate / (rate + within.chance)
        return fitted

    @cached_property
    def patterns(self) -> Lookup:
        """The look-alikes in each pattern."""
        return Lookup(self.vectors.keys, self.vectors.by_pattern(self.counts))

    @cached_property
    def shares(self) -> Floats:
        """By field, the share of each level among the striking ones' agreements."""
        levels = self.vectors.by_level(self.striking)[:, :DIFFERENT] + [1, 0.01, 0.05, 0.05, 0.05]
        return np.asarray(levels / levels.sum(axis=1, keepdims=True))

    @cached_property
    def expected(self) -> Floats:
        """The look-alikes with each vector, as the patterns and shares predict them."""
        return self.patterns.values[self.vectors.pattern] * self._within_pattern(self.vectors)

    @cached_property
    def factors(self) -> Floats:
        """What corrects `expected`. Pooling never takes more than one pair from a vector."""
        pooled = (self.counts + _POOLING) / (self.expected + _POOLING)
        return np.maximum(pooled, (self.counts - 1) / np.maximum(self.expected, 1e-300))

    def across(self, fields: Fields, vectors: Vectors, vector: Codes, chance: Floats) -> Self:
        """Allow for fields that each file writes in its own way, as Street and St.

        Housemates who agree exactly within a file then agree less across the files, which would
        pass for evidence that they are one person. Pairs across the files that agree on all the
        other fields show how much less.
        """
        surprise = 1 / (1 + chance * fields.sizes[0] * fields.sizes[1])
        counts, differs = _added(vector, surprise), vectors.levels == DIFFERENT
        differences, result = differs.sum(axis=1), self
        for field in np.flatnonzero(np.array(fields.kinds) != "number").tolist():
            others_agree = differences == differs[:, field]
            seen = np.bincount(vectors.levels[:, field], counts * others_agree, BLANK)[:BLANK]
            close, own, moves = seen[:DIFFERENT].sum() + 1, self.shares[field], np.zeros(BLANK)
            excess = (seen[:DIFFERENT] + own) / close - own
            if -excess[EXACT] > _LEAST_RESPELT + 1 / np.sqrt(close):
                moves[:DIFFERENT] = np.maximum(excess, 0) / own[EXACT]
            if seen[DIFFERENT] > close and _share_in_both(fields, field) < 0.01:
                moves[DIFFERENT] = seen[DIFFERENT] / close
            if moves.any():
                result = result._moved(field, moves / max(moves.sum(), 1))
        return result

    def _within_pattern(self, vectors: Vectors) -> Floats:
        """Each vector's share of its pattern. Neighbours and housemates agree at other levels."""
        own, rows = self.vectors, len(self.vectors.keys) + 1  # the last is for unseen patterns
        row = Lookup(own.keys, np.arange(rows - 1.0)).at(vectors.keys, rows - 1).astype(np.int64)
        source, target = own.pattern * LEVELS, row[vectors.pattern] * LEVELS
        product, table = np.ones(len(vectors)), np.ones((rows, LEVELS))
        for field, shares in enumerate(self.shares):
            seen = np.bincount(source + own.levels[:, field], self.counts, table.size)
            close = seen.reshape(table.shape)[:, :DIFFERENT] + _PATTERN_POOLING * shares
            table[:, :DIFFERENT] = close / close.sum(axis=1, keepdims=True)
            product *= table.take(target + vectors.levels[:, field])
        return product

    def _moved(self, field: int, moves: Floats) -> Self:
        """Move a share `moves[level]` of the exact agreements on a field to each other level."""
        is_exact = self.vectors.levels[:, field] == EXACT
        share = np.outer(is_exact, moves)
        share[:, EXACT] = 1 - share.sum(axis=1)
        source, level = np.nonzero(share * self.counts[:, None] > _NEGLIGIBLE)
        packed = self.vectors.packed[source] + (level << BITS * field)
        vectors, vector = Vectors.among(packed, self.vectors.width)
        counts, striking = (
            _added(vector, share[source, level] * x[source]) for x in (self.counts, self.striking)
        )
        return replace(self, vectors=vectors, counts=counts, striking=striking)

    def strangers(self, vectors: Vectors, vector: Codes, chance: Floats) -> Floats:
        """For pairs with these vectors and independent chances, the chance for two people."""
        exposure = self.pairs * self.blanks.chance(vectors.states)
        seen, implied = self.patterns.at(vectors.keys, 0.0), self._implied(vectors)
        # A rare set of blanks has few pairs of its own, so it leans on those with no blanks.
        leaning = implied * (seen + 1) / (implied * exposure + 1)
        rates = np.where(implied > 0, leaning, seen / np.maximum(exposure, 1))
        rates *= 1 + _MARGIN * np.sqrt(seen) / (seen + _MANY)
        order = np.argsort(self.vectors.packed)
        factors = Lookup(self.vectors.packed[order], self.factors[order])
        by_level = self._within_pattern(vectors) * factors.at(vectors.packed, 1.0)
        return np.asarray(chance + (rates[vectors.pattern] * by_level)[vector])

    def _implied(self, vectors: Vectors) -> Floats:
        """Each pattern's rate among pairs with no blanks, if its blank fields were hidden."""
        slots = 3 << 2 * np.arange(vectors.width)
        whole = self.patterns.keys & (slots // 3 * ABSENT).sum() == 0
        keys, counts = self.patterns.keys[whole], self.patterns.values[whole]
        hidden, implied = (vectors.states == ABSENT) @ slots, np.zeros(len(vectors.keys))
        for mask in np.unique(hidden):
            distinct, place = np.unique(keys & ~mask, return_inverse=True)
            sums = Lookup(distinct, np.bincount(place, counts).astype(np.float64))
            implied[hidden == mask] = sums.at(vectors.keys[hidden == mask] & ~mask, 0.0)
        return implied / max(self.pairs * self.blanks.shares[0], 1)


def _share_in_both(fields: Fields, field: int) -> float:
    """The share of the smaller file's records whose value is also in the other."""
    fewer, more = sorted((codes[:, field] for codes in fields.files()), key=len)
    return float((np.isin(fewer, more) & (fewer >= 0)).mean())


def _added(vector: Codes, counts: Floats) -> Floats:
    return np.bincount(vector, counts).astype(np.float64)
