"""The pairs that blocking finds, compared."""

from typing import NamedTuple

import numpy as np

from offstat.combine.linkage.blocking import Blocking
from offstat.combine.linkage.comparisons import Comparer
from offstat.combine.linkage.patterns import Tally
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.errors import InputError
from offstat.core.parallel import Pool
from offstat.core.progress import announce

MOST_PAIRS = 60_000_000


class Pairs(NamedTuple):
    """Two records' places in the stacked files, their packed levels, and the chance of those."""

    left: Codes
    right: Codes
    packed: Ints
    chance: Floats

    def where(self, chosen: Flags | Ints) -> "Pairs":
        """Some of the pairs."""
        return Pairs(
            self.left[chosen], self.right[chosen], self.packed[chosen], self.chance[chosen]
        )


class Candidates(NamedTuple):
    """The pairs that may be one person; a tally of the pairs within a file; the probes' notes."""

    pairs: Pairs
    within: Tally
    notes: Ints


def find_candidates(blocking: Blocking, comparer: Comparer, pool: Pool) -> Candidates:
    """Block and compare. With one file, its pairs are both candidates and within it."""
    announce("Comparing records")
    found = _merged(pool.map(_search, blocking.searches, shared=(blocking, comparer)))
    return found._replace(notes=np.sort(found.notes))


def _compared(comparer: Comparer, left: Codes, right: Codes) -> Pairs:
    return Pairs(left, right, *comparer.compare(left, right))


def with_decided(
    pairs: Pairs, comparer: Comparer, forced: Codes, barred: Codes, *, exclusive: bool
) -> Pairs:
    """The forced links first, then the other pairs that are not barred.

    If links are `exclusive`, a record with a forced link has no other pair.
    """
    if not forced.size and not barred.size:
        return pairs
    decided = np.concatenate([pair_keys(*forced.T), pair_keys(*barred.T)])
    if np.unique(decided).size < decided.size:
        raise InputError("A pair is in both links and non_links. Keep it in one of them.")
    dropped = np.isin(pair_keys(pairs.left, pairs.right), decided)
    if exclusive:
        dropped |= np.isin(pairs.left, forced) | np.isin(pairs.right, forced)
    return _joined([_compared(comparer, *forced.T), pairs.where(~dropped)])


def pair_keys(left: Codes, right: Codes) -> Ints:
    """One number for each pair."""
    return left.astype(np.int64) << 32 | right


def _joined(parts: list[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _search(shared: tuple[Blocking, Comparer], first_key: int) -> Candidates:
    blocking, comparer = shared
    sizes, parts, total = blocking.fields.sizes, [], 0
    for batch, notes in blocking.search(first_key):
        pairs = _compared(comparer, batch[:, 0], batch[:, 1])
        across = (pairs.left < sizes[0]) & (pairs.right >= sizes[0])
        within = Tally.of(pairs.packed[~across], pairs.chance[~across])
        parts.append(Candidates(pairs.where(across | (len(sizes) == 1)), within, notes))
        total += len(parts[-1].pairs.left)
        _require_few(total)
    return _merged(parts)


def _merged(parts: list[Candidates]) -> Candidates:
    _require_few(sum(len(part.pairs.left) for part in parts))
    within = map(np.concatenate, zip(*(part.within for part in parts), strict=True))
    notes = np.concatenate([part.notes for part in parts])
    return Candidates(_joined([part.pairs for part in parts]), Tally.of(*within), notes)


def _require_few(pairs: int) -> None:
    if pairs > MOST_PAIRS:
        raise InputError(
            f"There are over {MOST_PAIRS:,} pairs to compare. Lower breadth, name fewer coarse "
            "fields, or split the files by region."
        )
