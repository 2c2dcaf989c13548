"""The test of every published column against every protected one.

A protection is undone when another column gives the hidden value away, as a weight gives the
region in a sample stratified by region.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import find_cells, is_shared
from offstat.core.errors import UnsafeError, counted, listing
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.io.table import Table

BY_CHANCE = 1e-6
"""A value goes with one level by rule, not luck, if luck would do it this seldom."""
COLUMN_SKILL, WEIGHT_SKILL = 0.8, 0.3
"""The share of blind guessing's errors that a column may remove. A weight has no business
describing the record, and is cheap to mend, so it is held to less."""
LEAST_ERRORS, LEAST_SHARED, LUCK = 8, 0.1, 4
NEIGHBOURS, TELLING_RUN = 20, 100
"""Runs of neighbouring numbers: to guess from, and long enough that one level alone is a rule."""
DEPENDENCE = 0.2
"""How much less often weights may agree when a key differs, before they are taken to follow it."""


@dataclass(frozen=True, eq=False)
class Hidden:
    """What one step hid. It is confidential, lives only in memory, and serves the test.

    `truth` is the column before the step, and `where` flags the records whose value is hidden.
    A recoding also gives `published`, the codes that replaced it. `partners` are the keys that
    were suppressed together with this one. They are `peers` if every row of them is k-anonymous
    by a plain count, and then need no test.
    """

    column: str
    by: Literal["suppression", "recoding", "PRAM", "swapping"]
    truth: Categories = field(repr=False)
    where: Flags = field(repr=False)
    published: Codes | None = field(default=None, repr=False)
    partners: tuple[str, ...] = ()
    peers: tuple[str, ...] = ()

    def among(self, rows: Ints) -> Self:
        """Of these records only."""
        published = None if self.published is None else self.published[rows]
        truth = replace(self.truth, codes=self.truth.codes[rows])
        return replace(self, truth=truth, where=self.where[rows], published=published)


def truths(hidden: Iterable[Hidden]) -> dict[str, Categories]:
    """Each column as it was before the first of these steps."""
    return {h.column: h.truth for h in reversed(list(hidden))}


@dataclass(frozen=True)
class Leak:
    """Column `source` restores this many of the values of `target` that were hidden `by` a step."""

    source: str
    target: str
    by: str
    restored: int
    rows: Ints | None = field(default=None, repr=False, compare=False)
    """The records whose value it tells, hidden or not."""

    def __str__(self) -> str:
        values = counted(self.restored, "value")
        return f"{self.source} restores {values} of {self.target} hidden by {self.by}"


class LeakError(UnsafeError):
    """A published column would undo a protection."""

    def __init__(self, leaks: Sequence[Leak], can_lock: bool = True) -> None:
        super().__init__(leaks, can_lock)
        self.leaks, self.can_lock = tuple(dict.fromkeys(leaks)), can_lock

    def __str__(self) -> str:
        sources = listing(dict.fromkeys(leak.source for leak in self.leaks))
        if all(leak.by == "masking" for leak in self.leaks):
            return (
                f"Column {listing(self.leaks, 3)}. Leave out {sources}, or declare it as derived."
            )
        lock = ", or lock what it restores" if self.can_lock else "; locking did not mend it"
        return f"Column {listing(self.leaks, 3)}. Leave out {sources} or make it a key{lock}."


class Clue(NamedTuple):
    """A column's values or runs of them. If `can_tell`, one that goes with one level leaks."""

    codes: Codes
    can_tell: bool


def find_leaks(
    name: str, source: Categories, hidden: Sequence[Hidden], homes: Codes | None = None
) -> list[Leak]:
    """Test one column against all that the steps hid."""
    return _leaks(name, source, hidden, homes, lambda x, h, _: _guessed(x, h, COLUMN_SKILL, name))


def weight_leaks(
    name: str,
    source: Categories,
    hidden: Sequence[Hidden],
    table: Table,
    homes: Codes | None = None,
    sizes: Codes | None = None,
) -> list[Leak]:
    """The stricter test of a weight, which also fails if it only narrows a hidden value down.

    A weight that is calibrated to age groups gives no age, but splits the rows that k counts.
    `sizes` are those of the records' households, if they are published.
    """
    before = {key: column.codes for key, column in truths(hidden).items()}
    partners = {key for h in hidden for key in h.partners} - before.keys()
    keys = before | {key: table.categories(key).codes for key in partners}

    if sizes is not None:
        keys[""] = sizes

    def found(clue: Clue, target: Hidden, rows: Ints) -> Flags:
        others = [codes[rows] for key, codes in keys.items() if key != target.column]
        if target.by == "swapping":  # a weight that moved with the area tells only the shown one
            others.append(table.categories(target.column).codes[rows])
        return _guessed(clue, target, WEIGHT_SKILL, name) | _follows(clue.codes, target, others)

    return _leaks(name, source, hidden, homes, found)


def _leaks(
    name: str,
    source: Categories,
    hidden: Sequence[Hidden],
    homes: Codes | None,
    found: Callable[[Clue, Hidden, Ints], Flags],
) -> list[Leak]:
    visible, leaks = ~source.is_blank(Blank.SUPPRESSED), []
    clues = list(_clues(source))
    is_households = homes is not None and is_shared(source.codes, homes)
    for target in hidden:
        if name in (target.column, *target.peers) or not (target.where & visible).any():
            continue
        # Values that a recoding left alone say nothing of the others.
        rows = np.flatnonzero(visible & target.where if target.by == "recoding" else visible)
        if is_households and homes is not None and is_shared(target.truth.codes, homes):
            # A household's members are one piece of evidence.
            rows = rows[np.unique(homes[rows], return_index=True)[1]]
        part = target.among(rows)
        own = clues if target.by == "suppression" else clues[:2]
        told = np.logical_or.reduce([found(Clue(x[rows], tells), part, rows) for x, tells in own])
        if restored := np.count_nonzero(told & part.where):
            leaks.append(Leak(name, target.column, target.by, int(restored), rows[told]))
    return leaks


def _clues(source: Categories) -> Iterator[Clue]:
    """A column's values and, for numbers that few records share, runs of neighbouring values."""
    yield Clue(source.codes, can_tell=True)
    for length in (NEIGHBOURS, TELLING_RUN) if source.is_numeric else ():
        if np.median(source.counts) < NEIGHBOURS:
            run = (np.cumsum(source.counts) - source.counts) // length
            run[len(source.values) :] = run[-1] + 1 + np.arange(len(source.blanks))
            yield Clue(run.astype(np.int32)[source.codes], can_tell=length == TELLING_RUN)


def _guessed(source: Clue, hidden: Hidden, skill: float, name: str) -> Flags:
    """The records whose true level follows from their clue."""
    clue = source.codes
    truth, known = hidden.truth.codes, np.zeros_like(clue)
    if hidden.published is not None:
        # Knowing which half of its band a value lies in is enough to undo the band's width.
        known, truth = hidden.published, _halves(hidden.truth, hidden.published)
        clue = find_cells([clue, known]).of_record.astype(np.int32)
    pairs = find_cells([clue, known, truth])
    value, band, level = pairs.codes.T
    with_value = np.bincount(value, pairs.size)[value]
    blind = find_cells([band, level])
    with_level = blind.total(pairs.size.astype(np.float64))
    share = (with_level / np.bincount(band, pairs.size)[blind.codes[:, 0]])[blind.of_record]

    # Leave each record out, and guess the commonest level among the others with its clue.
    right = _leads(value, pairs.size - 1.0, pairs.size) & (with_value > 1)
    blind_right = _leads(blind.codes[:, 0], with_level + 0.5, with_level)[blind.of_record]
    errors, blind_errors = (pairs.size[~ok & (with_value > 1)].sum() for ok in (right, blind_right))
    # A coded tail holds few records, among which a column may seem to do well by luck.
    luck = LUCK * np.sqrt(blind_errors) if hidden.by == "recoding" else 0
    is_skilled = blind_errors - errors >= max(skill * blind_errors, luck)
    found = right & (blind_errors >= LEAST_ERRORS and is_skilled)
    if pairs.size[with_value > 1].sum() < LEAST_SHARED * clue.size:
        # A few tied values are repeated records, and tell something only beside a visible one.
        is_seen = np.bincount(clue, ~hidden.where)[value] > 0
        found &= is_seen & (hidden.by == "suppression")
    if source.can_tell and hidden.by == "suppression" and name not in hidden.partners:
        # k-anonymity is a promise to each record, so one telling value is enough.
        found |= (pairs.size == with_value) & (share ** (pairs.size - 1) < BY_CHANCE)
    guessed: Flags = found[pairs.of_record]
    return guessed


def _follows(clue: Codes, hidden: Hidden, others: Sequence[Codes]) -> Flags:
    """The records in whose band the clue depends on the hidden level, given the other keys.

    Among pairs of records alike on the other keys, it compares how often the clue agrees when the
    level does and when it does not.
    """
    band = np.zeros_like(clue) if hidden.published is None else hidden.published
    kinds = find_cells([hidden.truth.codes, clue, band, *others])
    level, value, home = kinds.codes.T[:3]
    alike, sizes = find_cells(kinds.codes[:, 2:]).of_record, kinds.size.astype(np.float64)

    def by_band(*columns: Codes) -> tuple[Floats, Floats]:
        """The pairs that agree on the columns, and how many of those are independent."""
        cells = find_cells([home, alike, *columns])
        size = cells.total(sizes)
        pairs, independent = (
            np.bincount(cells.codes[:, 0], x) for x in (size * (size - 1) / 2, size - 1)
        )
        return np.asarray(pairs, np.float64), np.asarray(independent, np.float64)

    (every, _), (same_level, _), (same_clue, _) = by_band(), by_band(level), by_band(value)
    both, evidence = by_band(level, value)
    if_same = both / np.maximum(same_level, 1)
    if_not = (same_clue - both) / np.maximum(every - same_level, 1)
    noise = 3 / np.sqrt(np.maximum(np.minimum(evidence, if_same * (every - same_level)), 1))
    follows: Flags = if_not < if_same * (1 - DEPENDENCE - noise)
    return follows[band]


def _leads(group: Codes, score: NDArray[np.floating], size: Floats | Ints) -> Flags:
    """Whether each entry's `score` is above the `size` of every other entry in its group."""
    order = np.lexsort((-size, group))
    first = np.r_[True, np.diff(group[order]) != 0]
    runner_up = np.where(np.r_[first[1:], True], 0, np.r_[size[order][1:], 0])
    leads = np.zeros(len(group), np.bool_)
    leads[order] = first & (score[order] > runner_up)
    return leads


def _halves(truth: Categories, band: Codes) -> Codes:
    """Whether each record's level is among the lower or the upper half of its band's levels."""
    band_of_level = np.zeros(truth.size, np.int64)
    band_of_level[truth.codes] = band
    order = np.flatnonzero(truth.counts)
    order = order[np.argsort(band_of_level[order], kind="stable")]
    sizes = np.bincount(band_of_level[order])
    rank = np.arange(order.size) - (np.cumsum(sizes) - sizes)[band_of_level[order]]
    upper = np.zeros(truth.size, np.int32)
    upper[order] = 2 * rank >= sizes[band_of_level[order]]
    return upper[truth.codes]
