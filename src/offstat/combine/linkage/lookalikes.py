"""Different people who agree more than chance allows: housemates, twins, related fields.

Pairs within one file are known to be different people, so they show how common that is.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from offstat.combine.linkage.comparisons import DIFFERENT
from offstat.combine.linkage.fields import Fields
from offstat.combine.linkage.patterns import ABSENT, Blanks, Lookup, Tally, Vectors
from offstat.core.arrays import Codes, Floats
from offstat.core.parallel import checkpoint

_ROUNDS = 25
_POOLING = 3.0
"""Pseudo-pairs that hold a vector to what its pattern and the shares of its levels predict."""


@dataclass(frozen=True, eq=False, repr=False)
class Lookalikes:
    """The excess over chance among the `pairs` within the files."""

    pairs: float
    blanks: Blanks
    patterns: Lookup
    """The look-alikes in each pattern."""
    shares: Floats
    """The share of each level among their agreements."""
    factors: Lookup
    """By vector, the look-alikes as a multiple of what the patterns and shares predict."""

    @classmethod
    def fit(cls, fields: Fields, within: Tally) -> Self:
        """Split the pairs between chance and look-alikes, by EM."""
        pairs = sum(size * (size - 1) / 2 for size in fields.sizes)
        blanks = Blanks.of(fields, within=True)
        vectors, vector = Vectors.among(within.packed, len(fields.names))
        exposure = (pairs * blanks.chance(vectors.states))[vectors.pattern]
        alike = 1 / (1 + within.chance * pairs / 10)
        for _ in range(_ROUNDS):
            checkpoint()
            counts = np.bincount(vector, alike * within.size, len(vectors)).astype(np.float64)
            levels = vectors.by_level(counts)[:, :DIFFERENT] + [1, 0.01, 0.05, 0.05, 0.05]
            shares = levels / levels.sum(axis=1, keepdims=True)
            patterns = vectors.by_pattern(counts)
            expected = patterns[vectors.pattern] * vectors.product(shares)
            factors = (counts + _POOLING) / (expected + _POOLING)
            rate = (expected * factors / exposure)[vector]
            alike = rate / (rate + within.chance)
        order = np.argsort(vectors.packed)
        by_vector = Lookup(vectors.packed[order], factors[order])
        return cls(pairs, blanks, Lookup(vectors.keys, patterns), shares, by_vector)

    def strangers(self, vectors: Vectors, vector: Codes, chance: Floats) -> Floats:
        """For pairs with these vectors and independent chances, the chance for two people."""
        exposure = self.pairs * self.blanks.chance(vectors.states)
        seen, implied = self.patterns.at(vectors.keys, 0.0), self._implied(vectors)
        # A rare set of blanks has few pairs of its own, so it leans on those with no blanks.
        leaning = implied * (seen + 1) / (implied * exposure + 1)
        rates = np.where(implied > 0, leaning, seen / np.maximum(exposure, 1))
        by_level = vectors.product(self.shares) * self.factors.at(vectors.packed, 1.0)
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
