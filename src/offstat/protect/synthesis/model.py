"""Proposals for a unit's keys, from a latent class mixture that never saw them.

A small class would remember a rare record and give its keys back. So the units are dealt into
folds, and each fold draws from a mixture fitted to the others.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.kernel import kernel
from offstat.protect.synthesis.layout import Layout
from offstat.protect.synthesis.variables import cross
from offstat.stats.mixture import Mixture, Parameters, level_starts

FOLDS, WARMUP, SPACING = 3, 60, 8
MOST_RECORDS, MOST_CONTEXT = 20_000, 10


class Lesson(NamedTuple):
    """What the mixtures learn from: the `chosen` variables and the keys' levels, by fold."""

    chosen: list[int]
    sizes: list[int]
    codes: Codes
    levels: Codes
    fold: Ints
    bands: Sequence[Codes]

    @classmethod
    def of(cls, layout: Layout, sizes: Ints, is_taught: Flags, fold: Ints) -> Self:
        """The keys, with the part of the context that tells most about them."""
        codes, keys = layout.variables(layout.truth)[is_taught], range(len(layout.keys))
        strength = {
            j: sum(_dependence(codes[:, j], codes[:, key]) for key in keys)
            for j in range(layout.constant + 1, sizes.size)
        }
        best = sorted((j for j in strength if strength[j] > 0), key=lambda j: -strength[j])
        chosen = [*range(layout.first_level), *best[:MOST_CONTEXT]]
        return cls(
            chosen,
            sizes[chosen].tolist(),
            codes[:, chosen],
            layout.truth[is_taught],
            fold[is_taught],
            [key.band for key in layout.keys],
        )


class Fit(NamedTuple):
    """One fold's model: a mixture for each copy, and each key's levels within their bands."""

    mixtures: list[Parameters]
    within: list[Floats]


def fit_fold(shared: tuple[Lesson, int], item: tuple[int, Generator]) -> Fit:
    """Learn from the other folds."""
    (lesson, copies), (fold, rng) = shared, item
    rows = rng.permutation(np.flatnonzero(lesson.fold != fold))[:MOST_RECORDS]
    mixture, mixtures = Mixture(lesson.codes[rows], lesson.sizes, rng), []
    for copy in range(copies):
        mixture.run(SPACING if copy else WARMUP)
        mixtures.append(mixture.mean())
    within = []
    for band, levels in zip(lesson.bands, lesson.levels[rows].T, strict=True):
        held = np.bincount(levels, minlength=band.size) + 0.2
        within.append(held / np.bincount(band, held)[band])
    return Fit(mixtures, within)


class Proposer:
    """Draws for the records of one block, in one copy."""

    def __init__(
        self, layout: Layout, fold: Ints, lesson: Lesson, fits: Sequence[Fit], copy: int
    ) -> None:
        self.layout, self.fold, self.starts = layout, fold, level_starts(lesson.sizes)
        self.profiles = np.stack([fit.mixtures[copy].profiles for fit in fits])
        self.odds = np.stack([fit.mixtures[copy].shares for fit in fits])[fold]
        codes, count = layout.variables(layout.truth)[:, lesson.chosen], len(layout.keys)
        for place in (*range(count), *range(layout.first_level, len(lesson.chosen))):
            rows = np.flatnonzero(~layout.is_redrawn[:, place]) if place < count else slice(None)
            self.odds[rows] *= self.profiles[fold[rows], self.starts[place] + codes[rows, place]]
            self.odds /= self.odds.max(axis=1, keepdims=True) + 1e-300
        # One rising array a key: each fold's and class's cumulative chances, after those before.
        self.ladders = []
        for j, key in enumerate(layout.keys):
            within = np.stack([fit.within[j] for fit in fits])[:, :, None]
            chances = (self.profiles[:, self.starts[j] + key.band] * within).transpose(0, 2, 1)
            self.ladders.append(np.cumsum(chances / chances.sum(axis=2, keepdims=True)))

    def whole(self, rows: Ints, rng: Generator) -> Codes:
        """Fresh levels for these records, which make up whole units, one member after another."""
        keys, rank = self.layout.keys, self.layout.rank[rows]
        levels = self.layout.truth[rows]
        for turn in range(int(rank.max()) + 1):
            own = np.flatnonzero(rank == turn)
            settled = [j for j, key in enumerate(keys) if key.is_shared and turn]
            levels[own[:, None], settled] = levels[own - 1][:, settled]
            wanted = [j for j in range(len(keys)) if j not in settled]
            levels[own] = self._drawn(rows[own], levels[own], levels[own - 1], wanted, rng)
        return levels

    def one_key(self, j: int, present: Codes, rng: Generator) -> Codes:
        """The levels with one key drawn again, given the rest, for a member of each unit."""
        layout, levels = self.layout, present.copy()
        rows = layout.starts.copy()
        if not layout.keys[j].is_shared:
            rows += rng.integers(np.bincount(layout.unit))
        levels[rows] = self._drawn(rows, present[rows], present[rows - 1], [j], rng)
        if layout.keys[j].is_shared:
            levels[:, j] = levels[rows, j][layout.unit]
        return levels

    def _drawn(
        self, rows: Ints, levels: Codes, before: Codes, wanted: Sequence[int], rng: Generator
    ) -> Codes:
        """Draw a class, given the other keys and the member before, and the wanted keys in it."""
        layout, fold = self.layout, self.fold[rows]
        is_open, known = layout.is_redrawn[rows], []
        for j, key in enumerate(layout.keys):
            if j not in wanted:  # a level that is not redrawn is in the odds already
                known.append(np.where(is_open[:, j], self.starts[j] + key.band[levels[:, j]], -1))
        for place, j in enumerate(layout.followed, start=len(layout.keys)):
            band = layout.keys[j].band[before[:, j]]
            known.append(self.starts[place] + (band + 1) * (layout.rank[rows] > 0))
        given = np.array(known, np.int64).reshape(-1, rows.size)
        rung = _classes(self.odds, rows, self.profiles, fold, given, rng.random(rows.size))
        rung += fold * self.odds.shape[1]
        for j in wanted:
            size = layout.keys[j].band.size
            level = np.searchsorted(self.ladders[j], rung + rng.random(rows.size)) - rung * size
            levels[:, j] = np.where(is_open[:, j], np.clip(level, 0, size - 1), levels[:, j])
        return levels


@kernel
def _classes(
    odds: Floats, rows: Ints, profiles: Floats, fold: Ints, given: Ints, uniforms: Floats
) -> Ints:
    """Draw each row's class. `given` holds more levels, as (variable, row), or -1 for none."""
    drawn, product = np.zeros(rows.size, np.int64), np.empty(odds.shape[1])
    for i in range(rows.size):
        for c in range(product.size):
            product[c] = odds[rows[i], c]
        for j in range(len(given)):
            if given[j, i] >= 0:
                for c in range(product.size):
                    product[c] *= profiles[fold[i], given[j, i], c]
        left = uniforms[i] * product.sum()
        while drawn[i] < product.size - 1 and left >= product[drawn[i]]:
            left -= product[drawn[i]]
            drawn[i] += 1
    return drawn


def _dependence(a: Codes, b: Codes) -> float:
    """The log likelihood that relating two variables gains, less what chance would."""
    table = cross(a, b)
    rows, columns = table.sum(axis=1), table.sum(axis=0)
    unrelated, held = np.outer(rows, columns) / a.size, table > 0
    chance = (np.count_nonzero(rows) - 1) * (np.count_nonzero(columns) - 1) / 2
    return float(table[held] @ np.log(table[held] / unrelated[held]) - chance)
