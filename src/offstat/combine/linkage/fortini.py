"""The model of Fortini, Liseo, Nuccitelli and Scanu (2001): each field agrees exactly, or not."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.combine.linkage.comparisons import BITS, DIFFERENT, EXACT, LEVELS
from offstat.combine.linkage.fields import Fields
from offstat.combine.linkage.patterns import Vectors
from offstat.core.arrays import Floats, Ints
from offstat.core.cells import number_rows
from offstat.core.errors import InputError
from offstat.core.parallel import checkpoint

MOST_FIELDS = 12
THETA = 2.0


@dataclass(frozen=True, eq=False, repr=False)
class Saturated:
    """Dirichlet priors on the chances of all 2^k outcomes, for links (m) and other pairs (u).

    An outcome has a bit for each agreeing field. With s of them, its prior weights are
    theta^(s - k/2) and theta^(k/2 - s): equations (6) and (7).
    """

    pairs: Floats
    """All pairs across the files, by outcome, whether or not blocking finds them."""
    alpha: Floats
    m: Floats
    u: Floats

    @classmethod
    def beforehand(cls, fields: Fields) -> Self:
        """The model before any link is made."""
        width = len(fields.names)
        if width > MOST_FIELDS:
            raise InputError(f"The paper's method takes {MOST_FIELDS} fields at most. Name fewer.")
        alpha = THETA ** (_bits(width).sum(axis=1) - width / 2)
        pairs = _count_pairs(fields)
        return cls(pairs, alpha, alpha, alpha)._with(alpha, pairs + 1 / alpha)

    def likelihood(self, vectors: Vectors) -> Floats:
        """Each vector's m / u."""
        return np.asarray((self.m / self.u)[_outcomes(vectors)])

    def refit(self, vectors: Vectors, counts: Floats, *, fully: bool) -> Self:
        """The posterior means, with which a further link changes (8) by just its weight."""
        return self._with(*self._shapes(vectors, counts))

    def redraw(self, vectors: Vectors, counts: Floats, rng: Generator) -> Self:
        """A draw of m and u, which leaves (8) as the matching's marginal."""
        m, u = (rng.standard_gamma(shape) + 1e-100 for shape in self._shapes(vectors, counts))
        return self._with(m, u)

    def by_level(self) -> Floats:
        """Each field's own m. Every level but exact agreement counts as different."""
        return _margins(self.m)

    def weights(self) -> Floats:
        """Each field's own m / u, by level."""
        return _margins(self.m) / _margins(self.u)

    def _shapes(self, vectors: Vectors, counts: Floats) -> tuple[Floats, Floats]:
        links = np.bincount(_outcomes(vectors), counts, self.pairs.size)
        return self.alpha + links, 1 / self.alpha + np.maximum(self.pairs - links, 0)

    def _with(self, m: Floats, u: Floats) -> Self:
        return replace(self, m=m / m.sum(), u=u / u.sum())


def binomial_odds(sizes: tuple[int, ...], overlap: float) -> Floats:
    """The prior odds of each further link, if their number is binomial: equation (5)."""
    free = np.maximum(max(sizes) - np.arange(min(sizes) + 1), 1)
    return np.asarray(overlap / (1 - overlap) / free)


def exact_or_not(packed: Ints, width: int) -> Ints:
    """Packed levels in which every level but exact, a blank included, is different."""
    lowest = sum(1 << BITS * field for field in range(width))
    return np.asarray(((packed | packed >> 1 | packed >> 2) & lowest) * DIFFERENT)


def _bits(width: int) -> Ints:
    return np.arange(2**width)[:, None] >> np.arange(width) & 1


def _margins(chances: Floats) -> Floats:
    agrees = (chances @ _bits(chances.size.bit_length() - 1))[:, None]
    return np.where(np.arange(LEVELS) == EXACT, agrees, 1 - agrees)


def _outcomes(vectors: Vectors) -> Ints:
    return np.asarray((vectors.levels == EXACT) @ (1 << np.arange(vectors.width)))


def _count_pairs(fields: Fields) -> Floats:
    """Count the pairs that agree on at least each set of fields, then undo the "at least"."""
    width, blank = len(fields.names), fields.codes < 0
    pairs = np.empty(2**width, np.int64)
    for outcome, bits in enumerate(_bits(width)):
        checkpoint()
        columns = np.flatnonzero(bits)
        rows = np.flatnonzero(~blank[:, columns].any(axis=1))
        cell, first = number_rows(fields.codes, rows, columns)
        in_a = np.bincount(cell[rows < fields.sizes[0]], minlength=first.size)
        pairs[outcome] = in_a @ (np.bincount(cell, minlength=first.size) - in_a)
    table = pairs.reshape((2,) * width)
    for axis in range(width):
        table = -np.diff(table, axis=axis, append=0)
    return table.ravel().astype(np.float64)
