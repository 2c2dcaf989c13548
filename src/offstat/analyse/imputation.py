"""Filling suppressed values from what the release says about them.

The mechanism gives each column's blanks as a pool of levels. A chain deals the pool out at random
and then swaps values between blanks, so the one-way counts always hold, while a latent class
mixture learns which records suit which levels. Suppression treats a whole cell alike, so a cell
with a complete record in the release holds no blanked one: such cells are barred.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.analyse.columns import Column
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import side_by_side
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint
from offstat.io.codebook import Blank
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Suppression
from offstat.stats.mixture import Mixture, weight_bands

WARMUP, SPACING, PASSES = 30, 10, 3


class Imputer(NamedTuple):
    """The columns that the model covers. `deciding` flags those that decided the blanks.

    `extras` are further variables, which have no blanks.
    """

    columns: Sequence[Column]
    deciding: Flags
    extras: Sequence[Codes]
    learns: bool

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
        for copy in range(count):
            for _ in range((SPACING + WARMUP * (copy == 0)) * self.learns):
                mixture.sweep()
                for j, rows in enumerate(blanks):
                    _swap_values(mixture, j, rows, bars)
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


def _swap_values(mixture: Mixture, j: int, rows: Ints, bars: _Bars) -> None:
    if rows.size > 1:
        checkpoint()
        # Working on the blanks' own short arrays keeps a large file's swaps in the cache.
        level, hashes, barred = mixture.levels[rows, j], bars.hashes[rows], bars.is_barred[rows]
        state = (mixture.member[rows], mixture.counts, mixture.prior)
        _swap(level, hashes, barred, *state, bars.marks, bars.slots, mixture.rng)
        mixture.levels[rows, j], bars.hashes[rows], bars.is_barred[rows] = level, hashes, barred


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
            now = (counts[a, c] - 1 + prior[a]) * (counts[b, d] - 1 + prior[b])
            accept = c == d or rng.random() * now < (counts[b, c] + prior[b]) * (
                counts[a, d] + prior[a]
            )
            barred_now = int(is_barred[i]) + int(is_barred[other])
            if not (accept or barred_now):
                continue
            change = marks[a] ^ marks[b]
            first = slots[_slot(slots, hashes[i] ^ change)] >= 0
            second = slots[_slot(slots, hashes[other] ^ change)] >= 0
            barred_next = int(first) + int(second)
            if barred_next < barred_now or (barred_next == barred_now and accept):
                level[i], level[other], is_barred[i], is_barred[other] = b, a, first, second
                hashes[i] ^= change
                hashes[other] ^= change
                counts[a, c] -= 1
                counts[b, c] += 1
                counts[b, d] -= 1
                counts[a, d] += 1
