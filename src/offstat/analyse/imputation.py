"""Filling suppressed values from what the release says about them.

The mechanism gives each column's blanks as a pool of levels. A chain deals the pool out at random
and then swaps values between blanks, so the one-way counts always hold, while a latent class
mixture learns which records suit which levels. Suppression treats a whole cell alike, so a cell
with a complete record in the release holds no blanked one: such cells are barred.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.analyse.columns import Column
from offstat.analyse.outcomes import Outcomes, Tilt
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import side_by_side
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint
from offstat.io.codebook import Blank
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Bands, Suppression
from offstat.stats.mixture import Mixture, weight_bands

WARMUP, SPACING, PASSES = 30, 10, 3
MANY_NUMBERS = 20


class Imputer(NamedTuple):
    """The columns that the model covers. `deciding` flags those that decided the blanks.

    `extras` are further variables of the mixture, and `numbers` are `Outcomes`. Neither has blanks.
    """

    columns: Sequence[Column]
    deciding: Flags
    extras: Sequence[Codes]
    learns: bool
    numbers: Sequence[Floats] = ()

    @classmethod
    def of(
        cls, release: Release, wanted: Sequence[Column], weights: Floats, *, learns: bool
    ) -> Self:
        """Model the wanted columns with the keys and the weight; unless `learns`, only deal."""
        steps = release.mechanism
        first = next((i for i, s in enumerate(steps) if isinstance(s, Suppression)), len(steps))
        keys = {key: None for s in steps if isinstance(s, Suppression) for key in s.keys if learns}
        columns = {column.name: column for column in wanted}
        columns |= {key: Column.of(release, key) for key in keys if key not in columns}
        # A key that was changed again no longer shows which cells were complete.
        later = {
            name for s in steps[first:] if not isinstance(s, Suppression) for name in s.changes
        }
        deciding = np.array([name in keys and later.isdisjoint(keys) for name in columns])
        extras = [weight_bands(weights)] if np.ptp(weights) > 0 else []
        return cls(list(columns.values()), deciding, extras, learns)

    def copies(self, count: int, rng: Generator) -> Iterator[dict[str, Codes]]:
        """Run one chain, and yield `count` completed sets of columns."""
        blanks = [np.flatnonzero(column.codes < 0) for column in self.columns]
        dealt = [column.codes.copy() for column in self.columns]
        for column, codes, rows in zip(self.columns, dealt, blanks, strict=True):
            codes[rows] = rng.permutation(np.repeat(np.arange(column.pool.size), column.pool))
        sizes = [column.pool.size for column in self.columns]
        sizes += [int(codes.max()) + 1 for codes in self.extras]
        mixture = Mixture(side_by_side([*dealt, *self.extras]), sizes, rng)
        bars = _Bars.of(mixture, self.deciding, blanks)
        outcomes, tilt = None, Tilt(np.empty((len(dealt[0]), 0)), np.empty((mixture.starts[-1], 0)))
        if self.numbers and self.learns:
            positions = [_positions(column) for column in self.columns]
            positions += [np.full(size, np.nan) for size in sizes[len(positions) :]]
            outcomes = Outcomes(self.numbers, positions, mixture.starts)
        for copy in range(count):
            for _ in range((SPACING + WARMUP * (copy == 0)) * self.learns):
                mixture.sweep()
                if outcomes is not None:
                    tilt = outcomes.update(mixture.levels, rng)
                for j, rows in enumerate(blanks):
                    _swap_values(mixture, j, rows, bars, tilt)
            yield {
                column.name: _name_unlisted(column, mixture.codes(j), rng)
                for j, column in enumerate(self.columns)
            }


class _Bars(NamedTuple):
    """A hash set of the barred cells. A cell's hash is the exclusive or of its levels' `marks`."""

    marks: Ints
    slots: Ints
    hashes: Ints
    is_barred: Flags

    @classmethod
    def of(cls, mixture: Mixture, deciding: Flags, blanks: Sequence[Ints]) -> Self:
        marks = np.zeros(mixture.starts[-1], np.int64)
        hashes = np.zeros(len(mixture.levels), np.int64)
        complete = np.full(hashes.size, deciding.any())
        for j in np.flatnonzero(deciding).tolist():
            start, stop = mixture.starts[j : j + 2]
            marks[start:stop] = mixture.rng.integers(1, 2**62, stop - start)
            hashes ^= marks[mixture.levels[:, j]]
            complete[blanks[j]] = False
        barred = np.unique(hashes[complete])
        slots = _hash_set(barred, 4 << barred.size.bit_length())
        return cls(marks, slots, hashes, np.isin(hashes, barred) & ~complete)


def _swap_values(mixture: Mixture, j: int, rows: Ints, bars: _Bars, tilt: Tilt) -> None:
    if rows.size > 1:
        checkpoint()
        # Working on the blanks' own short arrays keeps a large file's swaps in the cache.
        level, hashes, barred = mixture.levels[rows, j], bars.hashes[rows], bars.is_barred[rows]
        residuals = tilt.residuals[rows]
        state = (mixture.member[rows], mixture.counts, mixture.prior, residuals, tilt.effects)
        _swap(level, hashes, barred, *state, bars.marks, bars.slots, mixture.rng)
        mixture.levels[rows, j], bars.hashes[rows], bars.is_barred[rows] = level, hashes, barred
        tilt.residuals[rows] = residuals


def _positions(column: Column) -> Floats:
    """Where each level lies, if the column is a quantity: one with bands, or with many numbers."""
    positions = np.full(column.pool.size, np.nan)
    is_banded = bool(column.recodings) and isinstance(column.recodings[-1], Bands)
    if is_banded or (column.published.is_numeric and len(column.levels) > MANY_NUMBERS):
        ends = np.ma.masked_invalid(column.extents)
        positions[: ends.shape[1]] = ends.mean(axis=0)
    return positions


def _name_unlisted(column: Column, codes: Codes, rng: Generator) -> Codes:
    """Give a level to the blanks that hide one which the mechanism does not list."""
    if not column.pool[-1]:
        return codes
    rows = np.flatnonzero(codes == len(column.levels))
    if column.is_withheld:  # all blanks hide the same level, which may not be a visible one
        codes[rows] = rng.integers(len(column.levels))
        return codes
    # An unlisted level that is visible has room for a few more records. The rest stay unnamed.
    seen = np.bincount(column.codes[column.codes >= 0], minlength=len(column.levels))
    room = np.where(column.listed, 0, np.maximum(LEAST_HOLDERS - 1 - seen, 0))
    places = rng.integers(room + 1)
    places[column.levels.index(Blank.RARE)] = rows.size
    codes[rows] = rng.choice(np.repeat(np.arange(room.size), places), rows.size, replace=False)
    return codes


@kernel
def _hash_set(members: Ints, size: int) -> Ints:
    slots = np.full(size, -1, np.int64)
    for member in members:
        slots[_slot(slots, member)] = member
    return slots


@kernel
def _slot(slots: Ints, member: int) -> int:
    slot = member & (slots.size - 1)
    while slots[slot] >= 0 and slots[slot] != member:
        slot = (slot + 1) & (slots.size - 1)
    return slot


@kernel
def _swap(
    level: Codes,
    hashes: Ints,
    is_barred: Flags,
    member: Codes,
    counts: Codes,
    prior: Floats,
    residuals: Floats,
    effects: Floats,
    marks: Ints,
    slots: Ints,
    rng: Generator,
) -> None:
    """Metropolis swaps under the collapsed mixture. Leaving barred cells comes before all else."""
    for _ in range(PASSES):
        for i in range(level.size):
            other = int(rng.random() * level.size)
            a, b, c, d = level[i], level[other], member[i], member[other]
            if a == b:
                continue
            odds, gain = 1.0, 0.0
            if c != d:
                odds = (counts[b, c] + prior[b]) * (counts[a, d] + prior[a])
                odds /= (counts[a, c] - 1 + prior[a]) * (counts[b, d] - 1 + prior[b])
            for q in range(effects.shape[1]):
                shift = effects[b, q] - effects[a, q]
                gain += shift * (residuals[i, q] - residuals[other, q] - shift)
            accept = rng.random() < (odds * math.exp(gain) if gain else odds)
            barred_now = int(is_barred[i]) + int(is_barred[other])
            if not (accept or barred_now):
                continue
            change = marks[a] ^ marks[b]
            first = slots[_slot(slots, hashes[i] ^ change)] >= 0
            second = slots[_slot(slots, hashes[other] ^ change)] >= 0
            barred_next = int(first) + int(second)
            if barred_next < barred_now or (barred_next == barred_now and accept):
                level[i], level[other], is_barred[i], is_barred[other] = b, a, first, second
                for q in range(effects.shape[1]):
                    residuals[i, q] -= effects[b, q] - effects[a, q]
                    residuals[other, q] += effects[b, q] - effects[a, q]
                hashes[i] ^= change
                hashes[other] ^= change
                counts[a, c] -= 1
                counts[b, c] += 1
                counts[b, d] -= 1
                counts[a, d] += 1
