"""What a search remembers: the score of each set, and each family's gains from one change."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.kernel import inlined, kernel
from offstat.core.parallel import checkpoint
from offstat.stats.networks.counting import Bitmaps, Ledger, score_additions, score_counts
from offstat.stats.networks.graphs import Rules

Outcome = TypeVar("Outcome")

EFFORT = 300_000_000
"""Values that one call of a kernel may read: a few tenths of a second."""
KEYS, ROWS, WORK, STALLED = range(4)


class Memory(NamedTuple):
    """A set's key is the XOR of its members' `tags`; a family's adds the child's second tag."""

    tags: Ints
    keys: Ints
    values: Floats  # a set's score, or a family's row
    gains: Floats  # (row, variable); row 0 offers no move
    used: Ints  # indexed by KEYS, ROWS, WORK and STALLED


class Scorer(NamedTuple):
    """All that a search's kernels need."""

    maps: Bitmaps
    ledger: Ledger
    rules: Rules
    alpha: float
    memory: Memory


class Session:
    """Runs kernels that stall when they run out of time or memory, until they finish.

    A stalled kernel's outcome is void, but what it has counted is kept for its next attempt.
    """

    def __init__(self, maps: Bitmaps, ledger: Ledger, rules: Rules, alpha: float) -> None:
        size = len(rules.allowed)
        tags = np.random.default_rng(0).integers(1, 2**63, (2, size + 1))
        tags[0, size] = 0
        known = int(ledger.sets[0, 0])
        slots = 1 << (64 * size * size + 4 * known).bit_length()
        gains = np.empty((4 * size * size, size))
        gains[0] = -np.inf
        used = np.array([known, 1, 0, 0], np.int64)
        memory = Memory(tags, np.zeros(slots, np.int64), np.empty(slots), gains, used)
        if known:
            scores = _scores_in(ledger, float(alpha))
            _insert(ledger.sets[1 : known + 1, 0].copy(), scores, memory.keys, memory.values)
        self.scorer = Scorer(maps, ledger, rules, float(alpha), memory)

    def run(self, function: Callable[..., Outcome], *arguments: object) -> Outcome:
        """Call `function(scorer, *arguments)`."""
        while True:
            checkpoint()
            used = self.scorer.memory.used
            used[WORK] = used[STALLED] = 0
            outcome = function(self.scorer, *arguments)
            if not used[STALLED]:
                return outcome
            self.scorer = self.scorer._replace(memory=_with_room(self.scorer.memory))


def _with_room(memory: Memory) -> Memory:
    tags, keys, values, gains, used = memory
    if used[ROWS] == len(gains):
        gains = np.concatenate([gains, np.empty_like(gains)])
    if 2 * used[KEYS] > keys.size:
        keys, values = np.zeros(4 * keys.size, np.int64), np.empty(4 * keys.size)
        _insert(memory.keys, memory.values, keys, values)
    return Memory(tags, keys, values, gains, used)


@inlined
def _slot(keys: Ints, key: int) -> int:
    slot = key & (keys.size - 1)
    while keys[slot] != key and keys[slot] != 0:
        slot = (slot + 1) & (keys.size - 1)
    return slot


@kernel
def _scores_in(ledger: Ledger, alpha: float) -> Floats:
    sets = ledger.sets
    scores = np.empty(sets[0, 0])
    for row in range(1, scores.size + 1):
        counts = ledger.counts[sets[row - 1, 2] : sets[row, 2]]
        scores[row - 1] = score_counts(counts, alpha / sets[row, 1])
    return scores


@kernel
def _insert(old_keys: Ints, old_values: Floats, keys: Ints, values: Floats) -> None:
    for old in range(old_keys.size):
        if old_keys[old]:
            slot = _slot(keys, old_keys[old])
            keys[slot], values[slot] = old_keys[old], old_values[old]


@kernel
def _recall(scorer: Scorer, base: Flags, added: Ints) -> Floats:
    """F(base and x) for each x of `added`, counting only the sets that are new."""
    tags, keys, values, _, used = scorer.memory
    key = tags[1, -1]  # so that the empty set's key is not 0, which marks a free slot
    for variable in range(base.size):
        key ^= tags[0, variable] * base[variable]
    scores, new, count = np.empty(base.size + 1), np.empty(added.size, np.int64), 0
    joined = np.empty(base.size + 1, np.int64)
    for x in added:
        joined[x] = key ^ tags[0, x]
        slot = _slot(keys, joined[x])
        if keys[slot]:
            scores[x] = values[slot]
        else:
            new[count] = x
            count += 1
    if count:
        score_additions(scorer.maps, scorer.ledger, base, new[:count], joined, scorer.alpha, scores)
        used[KEYS] += count
        used[WORK] += (count + 10) * scorer.maps.weights.size
        for x in new[:count]:
            slot = _slot(keys, joined[x])
            keys[slot], values[slot] = joined[x], scores[x]
    return scores


@kernel
def _new_row(scorer: Scorer, child: int, parents: Flags, key: int) -> int:
    _, keys, values, gains, used = scorer.memory
    rules, levels, size = scorer.rules, scorer.maps.levels, parents.size
    if used[WORK] > EFFORT or used[ROWS] == len(gains) or 2 * used[KEYS] > keys.size:
        used[STALLED] = 1
        return 0
    row, cells, count = used[ROWS], float(levels[child]), 0
    for x in range(size):
        gains[row, x] = -np.inf
        cells *= levels[x] if parents[x] else 1
        count += parents[x]
    added, offers = np.full(size + 1, size), 0
    for x in range(size if count < rules.most_parents else 0):
        if rules.allowed[child, x] and not parents[x] and cells * levels[x] <= rules.most_cells:
            added[offers] = x
            offers += 1
    below = _recall(scorer, parents, added[: offers + 1])
    parents[child] = True
    above = _recall(scorer, parents, added[: offers + 1])
    parents[child] = False
    own = gains[row, child] = above[size] - below[size]
    for x in added[:offers]:
        gains[row, x] = above[x] - below[x] - own
    added[0], added[1] = child, size
    for x in range(size):
        if parents[x] and not rules.required[child, x]:
            parents[x] = False
            without = _recall(scorer, parents, added[:2])
            parents[x] = True
            gains[row, x] = without[child] - without[size] - own
    slot = _slot(keys, key)
    keys[slot], values[slot] = key, row
    used[KEYS] += 1
    used[ROWS] += 1
    return int(row)


@inlined
def family_row(scorer: Scorer, child: int, parents: Flags) -> int:
    """The row of `gains` with the gain from adding or removing each parent.

    A change against the rules gains minus infinity. The child's own place holds its score.
    """
    tags, keys = scorer.memory.tags, scorer.memory.keys
    key = tags[1, child]
    for variable in range(parents.size):
        key ^= tags[0, variable] * parents[variable]
    slot = _slot(keys, key)
    if keys[slot]:
        return int(scorer.memory.values[slot])
    return _new_row(scorer, child, parents, key)
