"""Which pairs to compare, with no rules to write.

Records are split by each key in turn. A small block gives its pairs, and a large one is split
again by each later key. So a pair is found if the keys that it shares make it rare.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.combine.linkage.comparisons import EXACT, SWAPPED
from offstat.combine.linkage.fields import Fields
from offstat.combine.linkage.keys import ranked_keys
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import find_cells, side_by_side
from offstat.core.checks import require_whole
from offstat.core.errors import InputError
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint

MOST_KEYS = 48
"""A note has a bit for each key, under its probe's number. Twenty fields give fewer keys."""
MOST_ALIKE = 200
"""Identical records are paired in groups of up to this many in a file."""
PROBES = 4000
"""Records whose blocks are noted, to tell how many links blocking loses."""

_SMALL_JOB = 200_000
"""Blocks grow until they give about this many pairs a key, which takes no time to speak of."""
_MOST_PATHS = 100
"""Keys may be passed over only while there are this few ways to do so."""
_PAIRS_A_CALL, _STEPS_A_CALL, _MOST_CALLS = 2**18, 2**23, 100


@dataclass(frozen=True, eq=False, repr=False)
class Blocking:
    """Key 0 is the whole record. The others follow, the most selective first."""

    keys: Codes
    parts: tuple[tuple[int, Floats], ...]
    """For each later key, the `field` and `shared` of its `Key`. The two names are field -1."""
    selectivity: Floats
    costly: Flags
    """The keys that count when they are passed over."""
    fields: Fields
    small: int
    most_alike: int
    probes: Ints
    alike: Ints
    """For each file and record, how many records of that file are identical to it."""

    @classmethod
    def of(cls, fields: Fields, breadth: int) -> Self:
        """Plan blocks of up to `breadth` records from each file, and more in a small job."""
        records, first = len(fields.codes), fields.sizes[0]
        if require_whole("breadth", breadth) > MOST_ALIKE:
            raise InputError(f"breadth must be {MOST_ALIKE} at most, not {breadth}.")
        small = max(breadth, _SMALL_JOB // records) * (2 if len(fields.sizes) == 1 else 1)
        cells = find_cells(fields.codes)
        whole = np.where(fields.codes.max(axis=1) < 0, -1, cells.of_record)
        files = np.split(cells.of_record, fields.sizes[:-1])
        alike = np.stack([np.bincount(file, minlength=len(cells.size)) for file in files])
        ranked = ranked_keys(fields)
        start, size = (first, records - first) if 0 < records - first < first else (0, first)
        return cls(
            keys=side_by_side([whole, *(key.codes for _, key in ranked)]),
            parts=tuple((key.field, key.shared) for _, key in ranked),
            selectivity=np.array([1.0, *(chance for chance, _ in ranked)]),
            costly=np.array([False, *(not key.is_fine for _, key in ranked)]),
            fields=fields,
            small=small,
            most_alike=max(small, _affordable(alike.max(axis=0), cells.size, records)),
            probes=start + np.unique(np.linspace(0, size - 1, PROBES).astype(np.int64)),
            alike=np.where(whole < 0, 0, alike[:, cells.of_record]),
        )

    @property
    def is_exhaustive(self) -> bool:
        """Whether the files are so small that every pair is compared."""
        return max(self.fields.sizes) <= self.small

    @property
    def searches(self) -> range:
        """The first keys, each of which starts a search of its own."""
        return range(1 if self.is_exhaustive else self.keys.shape[1])

    @property
    def crowded(self) -> Flags:
        """Records with so many identical ones that they are not paired."""
        return np.asarray(self.alike.max(axis=0) > self.most_alike)

    def search(self, first_key: int) -> Iterator[tuple[Codes, Ints]]:
        """Batches of pairs, the earlier record first, with notes of the probes' small blocks.

        No pair comes twice, in this search or another.
        """
        records, width = self.keys.shape
        if self.is_exhaustive:
            yield (
                side_by_side(np.triu_indices(records, 1)),
                np.arange(self.probes.size) << MOST_KEYS,
            )
            return
        probe = np.full(records, -1, np.int32)
        probe[self.probes] = np.arange(self.probes.size)
        ways = [[math.comb(used + s, s) for s in range(width)] for used in range(1, width + 1)]
        most_skips = (np.array(ways, np.float64) <= _MOST_PATHS).sum(axis=1) - 1
        largest = 2 * max(4 * self.small, self.most_alike)
        rows = np.arange(records, dtype=np.int32)
        scratch = np.zeros(self.keys.max() + 2, np.int32), rows.copy(), rows.copy()
        pairs = np.empty((_PAIRS_A_CALL + min(largest, records) ** 2 // 2, 2), np.int32)
        notes = np.empty(_PAIRS_A_CALL + largest, np.int64)
        stack = np.zeros((width + 1, 5), np.int64)
        stack[0], depth = (0, records, first_key - 1, records, 0), 0
        for _ in range(_MOST_CALLS + records // 1000):
            checkpoint()
            depth, found, noted = _descend(
                self.keys, self.selectivity, self.costly, most_skips, self.fields.sizes[0],
                self.small, self.most_alike, probe, first_key, rows, stack, depth, *scratch,
                pairs, notes,
            )  # fmt: skip
            yield pairs[:found], notes[:noted].copy()
            if depth < 0:
                return
        raise InputError("The fields repeat each other too much to block on. Name fewer.")

    def would_find(self, notes: Ints, probes: Ints, levels: Ints, rng: Generator) -> Flags:
        """Whether each probe would be paired with a record that agrees with it at `levels`."""
        shared = (levels == EXACT).all(axis=1).astype(np.int64)
        for key, (field, chances) in enumerate(self.parts, 1):
            if field < 0:
                one, other = levels[:, self.fields.swappable].T
                agrees = (one == other) & (one <= SWAPPED)
            else:
                agrees = rng.random(len(levels)) < chances[levels[:, field]]
            shared |= (agrees & (self.keys[self.probes, key] >= 0)[probes]) << key
        found = np.zeros(len(levels), np.bool_)
        for key in range(self.keys.shape[1] + 1 if notes.size else 0):
            # A path grows only by a key that is shared.
            rows = np.flatnonzero(~found & ((shared << 1 | 1) >> key & 1 > 0))
            path = probes[rows] << MOST_KEYS | shared[rows] & ((1 << key) - 1)
            found[rows] = notes[np.searchsorted(notes, path) % notes.size] == path
        return found


def _affordable(larger: Ints, sizes: Ints, records: int) -> int:
    """The largest groups of identical records whose pairs are still few beside the records."""
    pairs = np.cumsum(np.bincount(larger, sizes**2 / 2, MOST_ALIKE + 1)[: MOST_ALIKE + 1])
    return int(np.searchsorted(pairs, 5 * _SMALL_JOB + 4 * records, side="right")) - 1


@kernel
def _descend(
    keys: Codes,
    selectivity: Floats,
    costly: Flags,
    most_skips: Ints,
    split: int,
    small: int,
    most_alike: int,
    probe: Codes,
    first_key: int,
    rows: Codes,
    stack: Ints,
    depth: int,
    tally: Codes,
    codes: Codes,
    spare: Codes,
    pairs: Codes,
    notes: Ints,
) -> tuple[int, int, int]:
    """Carry a depth-first search on for a while. Returns its depth, and the outputs' lengths.

    A row of `stack` is a block `rows[low:high]`, the key that it is now grouped by, the place of
    its next group, and a bit for each key that its records share.
    """
    found = noted = steps = 0
    while depth >= 0 and max(found, noted) < _PAIRS_A_CALL and steps < _STEPS_A_CALL:
        low, high, key = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        start = stack[depth, 3]
        if start == high:
            key, start = key + 1, low
            last = first_key if depth == 0 else keys.shape[1] - 1
            skips = 0
            for k in range(key):
                skips += costly[k] and not stack[depth, 4] >> k & 1
            if key > last or skips > most_skips[depth]:
                depth -= 1
                continue
            _group(keys, key, rows, low, high, tally, codes, spare)
            steps += high - low
        code, end, in_first = keys[rows[start], key], start, 0
        while end < high and keys[rows[end], key] == code:
            in_first += rows[end] < split
            end += 1
        stack[depth, 2], stack[depth, 3] = key, end
        if code < 0:
            continue
        if end - start == high - low:  # every pair shares this key, so none may pass over it
            stack[depth, 2] = keys.shape[1] - 1
        shared, size = stack[depth, 4] | 1 << key, max(in_first, end - start - in_first)
        limit = most_alike if key == 0 else small
        if key > 0 and small < size <= 4 * small:  # such as one person's many records
            by_chance = float(len(keys))
            for k in range(key + 1):
                by_chance *= selectivity[k] if shared >> k & 1 else 1.0
            limit = 4 * small if by_chance < 0.01 else small
        if size > limit:
            if key > 0:
                depth += 1
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = start, end, key
                stack[depth, 3], stack[depth, 4] = end, shared
            continue
        steps += (end - start) ** 2 // 2
        for i in range(start, end):
            a = rows[i]
            if probe[a] >= 0:
                notes[noted] = np.int64(probe[a]) << MOST_KEYS | shared
                noted += 1
            for j in range(start, i):
                b, also = rows[j], 0
                for k in range(key):
                    also |= (keys[a, k] == keys[b, k] and keys[a, k] >= 0) << k
                if also & ~shared == 0:  # else it belongs to the search through that key
                    pairs[found, 0], pairs[found, 1] = min(a, b), max(a, b)
                    found += 1
    return depth, found, noted


@kernel
def _group(
    keys: Codes,
    key: int,
    rows: Codes,
    low: int,
    high: int,
    tally: Codes,
    codes: Codes,
    spare: Codes,
) -> None:
    """Bring the records of `rows[low:high]` with equal codes together. `tally` is left as zeros."""
    for i in range(low, high):
        spare[i], codes[i] = rows[i], keys[rows[i], key] + 1
        tally[codes[i]] -= 1
    free = low
    for i in range(low, high):
        code = codes[i]
        if tally[code] < 0:  # minus the group's size, until it is given its place
            tally[code], free = free, free - tally[code]
        rows[tally[code]] = spare[i]
        tally[code] += 1
    for i in range(low, high):
        tally[codes[i]] = 0
