"""How closely two records agree on each field, and how often strangers would by chance."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.combine.linkage.classes import Classes, multiply_by_joint
from offstat.combine.linkage.fields import Fields
from offstat.combine.linkage.kinds import KINDS, Kind
from offstat.core.arrays import Codes, Flags, Floats, Ints, for_kernel
from offstat.core.kernel import inlined, kernel
from offstat.core.parallel import checkpoint

EXACT, SWAPPED, ONE_EDIT, TWO_EDITS, SIMILAR, DIFFERENT, BLANK = range(7)
LEVELS, BITS = 7, 3
"""A pair's levels are packed into one integer, with this many bits a field."""
MOST_FIELDS = 20

RANK_GAPS = (0.001, 0.005, 0.025, 0.12)
"""Levels 1 to 4 of a number: the most of the records that may lie between the two values."""

LABELS: dict[Kind, tuple[str, ...]] = {
    "name": ("exact", "swapped", "one edit", "two edits", "similar", "different", "blank"),
    "text": ("exact", "", "one edit", "two edits", "similar", "different", "blank"),
    "code": ("exact", "", "one edit", "two edits", "", "different", "blank"),
    "date": ("exact", "swapped", "one edit", "two edits", "same year", "different", "blank"),
    "number": ("exact", *(f"within {gap:.1%} in rank" for gap in RANK_GAPS), "different", "blank"),
    "category": ("exact", "", "", "", "", "different", "blank"),
}
"""Each kind's levels. One that it lacks has no label."""

_NAME, _TEXT, _DATE, _NUMBER, _CATEGORY = (
    KINDS.index(kind) for kind in ("name", "text", "date", "number", "category")
)
_LONGEST = 62
_PAIRS_A_CALL = 2**16
_RANDOM_PAIRS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Comparer:
    """Compares pairs of records.

    The chance of a level is `rates[field, level]`. For a value that is the same or mistyped, that
    is multiplied by the share of the commoner value.
    """

    fields: Fields
    rates: Floats
    frequencies: Floats
    """The share of random pairs at each level, among those with no blank."""
    classes: Classes | None = None

    @classmethod
    def of(cls, fields: Fields, rng: Generator) -> Self:
        """Learn the rates from random pairs, nearly all of which are strangers."""
        records, width = fields.codes.shape
        pairs = min(max(_RANDOM_PAIRS, records // 2), 20 * records**2)
        left = rng.integers(fields.sizes[0], size=pairs)
        right = records - 1 - rng.integers(fields.sizes[-1], size=pairs)
        ones = np.ones((width, LEVELS))
        packed, shares = cls(fields, ones, ones).by_field(left[left != right], right[left != right])
        rates, frequencies = ones.copy(), ones.copy()
        # In tiny files, many random pairs are not strangers.
        possible = fields.sizes[0] * fields.sizes[-1]
        for field in range(width):
            level = (packed >> BITS * field) & 7
            counts = np.bincount(level, minlength=LEVELS)[:BLANK]
            compared = counts.sum() + 1
            frequencies[field, :BLANK] = (counts + 0.5) / compared
            rate = (np.bincount(level, 1 / shares[:, field], LEVELS)[:BLANK] + 0.5) / compared
            if fields.kinds[field] != "number":
                rate[SWAPPED:SIMILAR] += 0.5 * records / compared * (counts[SWAPPED:SIMILAR] == 0)
            rate[:DIFFERENT] *= possible / (possible + 1000)
            rates[field, SWAPPED:BLANK] = rate[SWAPPED:]
        return cls(fields, rates, frequencies, Classes.fit(fields, rng))

    def compare(self, left: Codes | Ints, right: Codes | Ints) -> tuple[Ints, Floats]:
        """The pairs' packed levels, and the chance that strangers have them."""
        return self._run(left, right, np.empty((1, len(self.rates))))

    def by_field(self, left: Codes | Ints, right: Codes | Ints) -> tuple[Ints, Floats]:
        """As `compare`, with the chance of each field's level on its own."""
        parts = np.empty((len(left), len(self.rates)))
        return self._run(left, right, parts)[0], parts

    def _run(self, left: Codes | Ints, right: Codes | Ints, parts: Floats) -> tuple[Ints, Floats]:
        fields = self.fields
        left, right = for_kernel(left, np.int32), for_kernel(right, np.int32)
        packed, chance = np.empty(len(left), np.int64), np.empty(len(left))
        is_joint = np.isin(np.arange(len(self.rates)), self.classes.fields if self.classes else [])
        for start in range(0, len(left), _PAIRS_A_CALL):
            checkpoint()
            some = slice(start, start + _PAIRS_A_CALL)
            out = packed[some], chance[some], parts[some] if len(parts) > 1 else parts
            _compare(
                fields.codes, fields.kind_numbers, *fields.values, self.rates, is_joint,
                left[some], right[some], *out,
            )  # fmt: skip
            if self.classes:
                multiply_by_joint(*self.classes, fields.codes, left[some], right[some], out[1])
        return packed, chance


@kernel
def _compare(
    codes: Codes,
    kinds: Ints,
    letters: Codes,
    starts: Ints,
    sets: Ints,
    share: Floats,
    rank: Floats,
    alphabet: int,
    rates: Floats,
    is_joint: Flags,
    left: Codes,
    right: Codes,
    packed: Ints,
    chance: Floats,
    parts: Floats,
) -> None:
    """Fill `packed`, any rows that `parts` has, and `chance`, less the joint fields."""
    places = np.zeros(alphabet, np.int64)
    for pair in range(left.size):
        a, b = left[pair], right[pair]
        levels, product = 0, 1.0
        for field in range(kinds.size):
            x, y, kind = codes[a, field], codes[b, field], kinds[field]
            level = DIFFERENT
            if x < 0 or y < 0:
                level = BLANK
            elif x == y:
                level = EXACT
            elif kind == _NUMBER:
                level = 1
                for gap in RANK_GAPS:
                    level += abs(rank[x] - rank[y]) > gap
            elif kind != _CATEGORY:
                longer = max(starts[x + 1] - starts[x], starts[y + 1] - starts[y])
                most = min(2, longer // 2)
                if kind in (_NAME, _TEXT):
                    most = max(most, 2 * longer // 5)
                edits = most + 1
                if _may_be_within(starts, sets, x, y, most):
                    edits = edit_distance(letters, starts, x, y, places)
                if edits <= most:
                    level = min(edits + 1, SIMILAR)
                if kind == _DATE and level > ONE_EDIT:
                    level = _date_level(letters, starts, x, y, level)
                if kind == _NAME and level > ONE_EDIT:
                    for other in range(kinds.size):
                        z = codes[b, other]
                        if kinds[other] != _NAME or other == field or z < 0:
                            continue
                        most = int(starts[x + 1] - starts[x] > 3)
                        if _may_be_within(starts, sets, x, z, most) and (
                            edit_distance(letters, starts, x, z, places) <= most
                        ):
                            level = SWAPPED
            part = rates[field, level]
            if level == EXACT or (level < SIMILAR and kind != _NUMBER):
                part *= max(share[x], share[y])
            parts[min(pair, len(parts) - 1), field] = part
            product *= 1.0 if is_joint[field] else part
            levels |= level << BITS * field
        packed[pair], chance[pair] = levels, product


@inlined
def _may_be_within(starts: Ints, sets: Ints, x: int, y: int, most: int) -> bool:
    """Each edit changes the length by one at most, and brings in one letter at most."""
    longer = abs(starts[x + 1] - starts[x] - starts[y + 1] + starts[y])
    new = max(_count_bits(sets[x] & ~sets[y]), _count_bits(sets[y] & ~sets[x]))
    return bool(max(longer, new) <= most)


@kernel
def _count_bits(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


@kernel
def _date_level(letters: Codes, starts: Ints, x: int, y: int, level: int) -> int:
    """Improve on `level` for dates of one year, which may have day and month swapped."""
    i, j = starts[x], starts[y]
    same_year = starts[x + 1] - i == 8 and starts[y + 1] - j == 8
    swapped = same_year
    for k in range(4 if same_year else 0):
        same_year &= letters[i + k] == letters[j + k]
        swapped &= letters[i + 4 + k] == letters[j + 4 + (k + 2) % 4]
    if not same_year:
        return level
    return SWAPPED if swapped else min(level, SIMILAR)


@kernel
def edit_distance(letters: Codes, starts: Ints, x: int, y: int, places: Ints) -> int:
    """Insertions, deletions, substitutions and transpositions between two values (Hyyrö 2003).

    `places` is zeros, one a letter. Where the values differ over a stretch of more than 62
    letters, the rest of the stretch counts as changed.
    """
    i, i_end, j, j_end = starts[x], starts[x + 1], starts[y], starts[y + 1]
    while i < i_end and j < j_end and letters[i] == letters[j]:
        i, j = i + 1, j + 1
    while i < i_end and j < j_end and letters[i_end - 1] == letters[j_end - 1]:
        i_end, j_end = i_end - 1, j_end - 1
    beyond = max(i_end - i - _LONGEST, j_end - j - _LONGEST, 0)
    length, other = min(i_end - i, _LONGEST), min(j_end - j, _LONGEST)
    for k in range(length):
        places[letters[i + k]] |= 1 << k
    full, last = (1 << length) - 1, 1 << max(length - 1, 0)
    up, down, diagonal, previous, distance = full, 0, 0, 0, length
    for k in range(other):
        here = places[letters[j + k]]
        transposed = ((~diagonal & here) << 1) & previous
        diagonal = (((here & up) + up) ^ up) | here | down | transposed
        rises, falls = down | ~(diagonal | up), diagonal & up
        distance += int(rises & last != 0) - int(falls & last != 0)
        rises = (rises << 1) | 1
        up, down, previous = ((falls << 1) | ~(diagonal | rises)) & full, rises & diagonal, here
    for k in range(length):
        places[letters[i + k]] = 0
    return int(distance + beyond)
