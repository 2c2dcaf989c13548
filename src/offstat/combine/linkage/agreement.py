"""How one person's two records agree: the m of Fellegi and Sunter."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.combine.linkage.comparisons import BLANK, DIFFERENT, LABELS, LEVELS
from offstat.combine.linkage.fields import Fields
from offstat.combine.linkage.patterns import ABSENT, AGREES, DIFFERS, Blanks, Lookup, Small, Vectors
from offstat.core.arrays import Flags, Floats, Ints

PRIOR = (87.0, 1.5, 5.5, 2.5, 2.5, 6.0)
"""Pseudo-links at each level. A weaker prior finds links between files with nobody in common."""
NUMBER_PRIOR = (10.0, 5.0, 5.0, 5.0, 5.0, 3.0)
"""Amounts from two sources seldom agree exactly."""
_POOLING = 20.0
"""Pseudo-links that pull a field's rate, given its parent, towards its overall rate."""
_LEAST_GAIN = 8.0
"""The log likelihood that one field's dependence on another must add."""


@dataclass(frozen=True, eq=False, repr=False)
class Agreement:
    """The chance of a vector for a true pair, given its blanks.

    Whether a field differs may depend on one `parent` field, as a postcode changes with the
    address. Each pattern has a factor, Gamma(1, 1) beforehand, for what that tree misses. An
    agreeing field's level is drawn from its `shares`.
    """

    prior: Floats
    blanks: Blanks
    overall: Floats
    """Each field's chance of differing."""
    order: Ints
    """The fields, each after its parent. A field with no parent is its own."""
    parent: Ints
    differs: Floats
    """Each field's chance of differing, by its parent's state."""
    shares: Floats
    factors: Lookup
    total: float = 1.0
    """The sum over all patterns of the tree's chance times the factor."""
    links: float = 0.0
    """The number of links that the tree was fitted to."""

    @classmethod
    def beforehand(cls, fields: Fields, blanks: Blanks) -> Self:
        """What is expected before any link is seen."""
        prior = np.array([NUMBER_PRIOR if kind == "number" else PRIOR for kind in fields.kinds])
        prior *= [[bool(label) for label in LABELS[kind][:BLANK]] for kind in fields.kinds]
        overall, own = prior[:, DIFFERENT] / prior.sum(axis=1), np.arange(len(prior))
        differs, shares = np.tile(overall[:, None], 3), _normalised(prior[:, :DIFFERENT])
        return cls(prior, blanks, overall, own, own, differs, shares, Lookup(own[:0], overall[:0]))

    def with_tree(
        self, vectors: Vectors, counts: Floats, *, dependent: Flags, most: Floats | float = 1.0
    ) -> Self:
        """Fit the tree and the shares to `counts` of links.

        Only `dependent` fields may be joined, and no field differs more often than `most`.
        """
        seen = vectors.by_level(counts)[:, :BLANK] + self.prior
        overall = np.minimum(seen[:, DIFFERENT] / seen.sum(axis=1), most)
        width = len(overall)
        marks = (vectors.states[:, :, None] == np.arange(3)).reshape(-1, 3 * width) * 1.0
        joint = ((marks.T * vectors.by_pattern(counts)) @ marks).reshape(width, 3, width, 3)
        order, parent = _forest(_gains(joint) * np.outer(dependent, dependent))
        given = joint[parent, :, np.arange(width), :]
        differs = (given[:, :, DIFFERS] + _POOLING * overall[:, None]) / (
            given[:, :, :ABSENT].sum(axis=2) + _POOLING
        )
        return replace(
            self,
            overall=overall,
            order=order,
            parent=parent,
            differs=np.where((parent == np.arange(width))[:, None], overall[:, None], differs),
            shares=_normalised(seen[:, :DIFFERENT]),
            links=float(counts.sum()),
        )

    def refit(self, vectors: Vectors, counts: Floats, *, fully: bool) -> Self:
        """An EM step. Until it is taken `fully`, the fields are independent."""
        fitted = self.with_tree(vectors, counts, dependent=np.full(vectors.width, fully))
        if not fully:
            return fitted
        return fitted._with_factors(vectors, 1 + vectors.by_pattern(counts), fitted.links)

    def redraw(self, vectors: Vectors, counts: Floats, rng: Generator) -> Self:
        """A Gibbs step for the shares and the factors. The tree stays, as their prior."""
        seen = vectors.by_level(counts)[:, :DIFFERENT] + self.prior[:, :DIFFERENT]
        drawn = replace(self, shares=_normalised(rng.standard_gamma(seen)))
        # This auxiliary variable takes the division by `total` out of the likelihood.
        exposure = rng.standard_gamma(counts.sum()) / self.total
        shapes = rng.standard_gamma(1 + vectors.by_pattern(counts))
        return drawn._with_factors(vectors, shapes, exposure)

    def likelihood(self, vectors: Vectors) -> Floats:
        """The chance of each vector."""
        patterns = self._tree(vectors.states) * self.factors.at(vectors.keys, 1.0) / self.total
        return patterns[vectors.pattern] * vectors.product(self.shares)

    def by_level(self) -> Floats:
        """Each field's chance of each level, and 1 for a blank."""
        table = np.ones((len(self.overall), LEVELS))
        table[:, :DIFFERENT] = self.shares * (1 - self.overall[:, None])
        table[:, DIFFERENT] = self.overall
        return table

    def simulate(self, blank: Flags, rng: Generator) -> Ints:
        """The levels of true pairs with these blanks, by the tree alone."""
        states, levels = (np.zeros(blank.shape, np.int64, order="F") for _ in range(2))
        for field in self.order:
            differs = rng.random(len(blank)) < self.differs[field][states[:, self.parent[field]]]
            states[:, field] = np.where(blank[:, field], ABSENT, differs)
            level = (rng.random(len(blank)) >= self.shares[field].cumsum()[:-1, None]).sum(axis=0)
            levels[:, field] = np.where(blank[:, field], BLANK, np.where(differs, DIFFERENT, level))
        return levels

    def _tree(self, states: Small) -> Floats:
        differs = self.differs[np.arange(states.shape[1]), states[:, self.parent]]
        chances = np.where(states == AGREES, 1 - differs, np.where(states == DIFFERS, differs, 1))
        return np.asarray(chances.prod(axis=1))

    def _with_factors(self, vectors: Vectors, shapes: Floats, exposure: float) -> Self:
        expected = self._tree(vectors.states) * self.blanks.chance(vectors.states)
        factors = shapes / (1 + exposure * expected)
        total = float(1 + expected @ (factors - 1))
        return replace(self, factors=Lookup(vectors.keys, factors), total=total)


def _normalised(counts: Floats) -> Floats:
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def _gains(joint: Floats) -> Floats:
    """For each two fields, the log likelihood gained by letting them differ together."""
    table = joint[:, :ABSENT, :, :ABSENT] + 1e-9
    rows, columns = table.sum(axis=3, keepdims=True), table.sum(axis=1, keepdims=True)
    independent = rows * columns / table.sum(axis=(1, 3), keepdims=True)
    return np.asarray(special.rel_entr(table, independent).sum(axis=(1, 3)))


def _forest(gains: Floats) -> tuple[Ints, Ints]:
    """The forest of the greatest gain (Chow and Liu 1968): an order, and each field's parent."""
    parent, best = np.arange(len(gains)), np.full(len(gains), _LEAST_GAIN)
    waiting, order = np.ones(len(gains), np.bool_), []
    while waiting.any():
        field = int(np.argmax(np.where(waiting, best, -1)))
        waiting[field] = False
        order.append(field)
        better = waiting & (gains[field] > best)
        parent[better], best[better] = field, gains[field, better]
    return np.array(order), parent
