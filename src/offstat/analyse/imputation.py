"""Filling suppressed values from what the release says about them.

The mechanism gives each column's blanks as a pool of levels. A chain deals the pool out at random
and then swaps values between blanks, so the one-way counts always hold, while a latent class
mixture learns which records suit which levels. Suppression blanks only cells with under k records,
and all of each, so a cell can take k - 1 blanked records, or none if it is published whole.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.analyse.columns import Column
from offstat.analyse.constraints import Bars, context
from offstat.analyse.outcomes import Outcomes, Tilt, scores_of
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import side_by_side, speakers
from offstat.core.kernel import inlined, kernel
from offstat.core.parallel import checkpoint
from offstat.io.codebook import Blank
from offstat.release.known import structure_of
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Suppression
from offstat.stats.mixture import Mixture, weight_bands

WARMUP, SPACING, PASSES = 30, 10, 3
MOST_SLOTS = 2**24
LEAST_LEARNT, EACH_LEVEL, EACH_BLANK = 200_000, 50, 10
"""Complete records to learn from: at least so many in all, for a level, and for one with blanks."""


class Imputer(NamedTuple):
    """The columns that the model covers. `deciding` flags those that decided the blanks.

    `extras` are further variables of the mixture, and `numbers` are `Outcomes`. Neither has blanks.
    """

    columns: Sequence[Column]
    deciding: Flags
    k: int
    extras: Sequence[Codes]
    learns: bool
    bars: Sequence[Bars]
    speakers: Mapping[str, Ints]
    """For a column that members share, whose draw each record takes."""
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
        # Nor do the blanks that households called for.
        is_plain = later.isdisjoint(keys) and not any(
            isinstance(s, Suppression) and s.rosters for s in steps
        )
        deciding = np.array([name in keys and is_plain for name in columns])
        k = max((step.k for step in steps if isinstance(step, Suppression)), default=1)
        extras = [weight_bands(weights)] if np.ptp(weights) > 0 else []
        modelled, structure, shared = list(columns.values()), structure_of(steps), {}
        if structure.household is not None:
            first_members = speakers(release.table.groups(structure.household).codes)
            shared = dict.fromkeys(structure.household_columns, first_members)
        bars = [Bars.of(release, column) for column in modelled]
        return cls(modelled, deciding, k, extras + context(release, modelled), learns, bars, shared)

    def copies(self, count: int, rng: Generator) -> Iterator[dict[str, Codes]]:
        """Run one chain, and yield `count` completed sets of columns."""
        blanks = [np.flatnonzero(column.codes < 0) for column in self.columns]
        dealt = [column.codes.copy() for column in self.columns]
        for column, codes, rows, bars in zip(self.columns, dealt, blanks, self.bars, strict=True):
            pool = np.repeat(np.arange(column.pool.size, dtype=np.int32), column.pool)
            codes[rows] = bars.fitted(rng.permutation(pool), rng)
        sizes = [column.pool.size for column in self.columns]
        sizes += [int(codes.max()) + 1 for codes in self.extras]
        learnt = _learnt_rows(blanks, dealt[0].size, sum(sizes), rng)
        mixture = Mixture(
            side_by_side([codes[learnt] for codes in (*dealt, *self.extras)]), sizes, rng
        )
        room = _Room.of(mixture, dealt, self.deciding, blanks, self.k)
        room = room._replace(place=room.place[learnt])
        scores = [score for x in self.numbers if self.learns for score in scores_of(x[learnt])]
        outcomes = Outcomes(scores, self.columns, mixture.starts)
        places = [np.searchsorted(learnt, rows) for rows in blanks]
        for copy in range(count):
            for _ in range((SPACING + WARMUP * (copy == 0)) * self.learns):
                mixture.sweep()
                tilt = outcomes.update(mixture.levels, rng)
                for j, rows in enumerate(places):
                    _swap_values(mixture, j, rows, room, tilt, self.bars[j])
            for j, codes in enumerate(dealt):
                codes[blanks[j]] = mixture.codes(j)[places[j]]
            yield {
                column.name: _name_unlisted(column, codes.copy(), rng)[
                    self.speakers.get(column.name, ...)
                ]
                for column, codes in zip(self.columns, dealt, strict=True)
            }


def _learnt_rows(blanks: Sequence[Ints], records: int, levels: int, rng: Generator) -> Ints:
    """The records with blanks and, of a large file, only a sample of the others.

    Blanks lie in rare cells, about which the many records in common cells say little.
    """
    is_learnt = np.zeros(records, np.bool_)
    is_learnt[np.concatenate(blanks)] = True
    complete = np.flatnonzero(~is_learnt)
    enough = max(LEAST_LEARNT, EACH_LEVEL * levels, EACH_BLANK * (records - complete.size))
    if complete.size > enough:
        complete = rng.choice(complete, enough, replace=False)
    is_learnt[complete] = True
    return np.flatnonzero(is_learnt)


class _Room(NamedTuple):
    """How many more blanked records each cell can take; below 0 if it has too many.

    A cell's place in `left` is the exclusive or of its levels' random `marks`. Two cells seldom
    share one, and if they do the imputation is only a little more cautious.
    """

    marks: Ints
    left: Codes
    place: Ints

    @classmethod
    def of(
        cls,
        mixture: Mixture,
        dealt: Sequence[Codes],
        deciding: Flags,
        blanks: Sequence[Ints],
        k: int,
    ) -> Self:
        count = dealt[0].size
        size = min(64 << count.bit_length(), MOST_SLOTS) if deciding.any() else 1
        marks, place = np.zeros(mixture.starts[-1], np.int64), np.zeros(count, np.int64)
        complete = np.ones(count, np.bool_)
        for j in np.flatnonzero(deciding).tolist():
            start, stop = mixture.starts[j : j + 2]
            marks[start:stop] = mixture.rng.integers(size, size=stop - start)
            place ^= marks[start:stop][dealt[j]]
            complete[blanks[j]] = False
        left = np.full(size, k - 1, np.int32)
        left[place[complete]] = 0
        np.subtract.at(left, place[~complete], 1)
        return cls(marks, left, place)


def _swap_values(mixture: Mixture, j: int, rows: Ints, room: _Room, tilt: Tilt, bars: Bars) -> None:
    if rows.size > 1:
        checkpoint()
        # Working on the blanks' own short arrays keeps a large file's swaps in the cache.
        level, place, residuals = mixture.levels[rows, j], room.place[rows], tilt.residuals[rows]
        model = (mixture.member[rows], mixture.counts, mixture.prior, residuals, tilt.effects)
        start = int(mixture.starts[j])
        _swap(
            level, place, room.marks, room.left, bars.kind, bars.barred, start, *model, mixture.rng
        )
        mixture.levels[rows, j], room.place[rows], tilt.residuals[rows] = level, place, residuals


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


@inlined
def _move(left: Codes, source: int, target: int) -> int:
    """Move a record between cells, and return the change in the number that do not fit."""
    change = -int(left[source] < 0)
    left[source] += 1
    left[target] -= 1
    return change + int(left[target] < 0)


@kernel
def _swap(
    level: Codes,
    place: Ints,
    marks: Ints,
    left: Codes,
    kind: Ints,
    barred: Flags,
    start: int,
    member: Codes,
    counts: Codes,
    prior: Floats,
    residuals: Floats,
    effects: Floats,
    rng: Generator,
) -> None:
    """Metropolis swaps under the collapsed mixture. Fitting into the cells comes first."""
    for _ in range(PASSES):
        for i in range(level.size):
            other = int(rng.random() * level.size)
            a, b, c, d = level[i], level[other], member[i], member[other]
            if a == b or barred[kind[i], b - start] or barred[kind[other], a - start]:
                continue
            odds, gain = 1.0, 0.0
            if c != d:
                odds = (counts[b, c] + prior[b]) * (counts[a, d] + prior[a])
                odds /= (counts[a, c] - 1 + prior[a]) * (counts[b, d] - 1 + prior[b])
            for q in range(effects.shape[1]):
                shift = effects[b, q] - effects[a, q]
                gain += shift * (residuals[i, q] - residuals[other, q] - shift)
            accept = rng.random() < (odds * math.exp(gain) if gain else odds)
            here, there, change = place[i], place[other], marks[a] ^ marks[b]
            if not (accept or left[here] < 0 or left[there] < 0):
                continue
            excess = _move(left, here, here ^ change) + _move(left, there, there ^ change)
            if excess > 0 or (excess == 0 and not accept):
                _move(left, here ^ change, here)
                _move(left, there ^ change, there)
                continue
            level[i], level[other], place[i], place[other] = b, a, here ^ change, there ^ change
            for q in range(effects.shape[1]):
                residuals[i, q] -= effects[b, q] - effects[a, q]
                residuals[other, q] += effects[b, q] - effects[a, q]
            counts[a, c] -= 1
            counts[b, c] += 1
            counts[b, d] -= 1
            counts[a, d] += 1
