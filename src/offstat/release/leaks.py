"""The test of every published column against every protected one.

A protection is undone when another column gives the hidden value away, as a weight gives the
region in a sample stratified by region.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from offstat.core.arrays import Codes, Flags
from offstat.core.cells import find_cells, side_by_side
from offstat.core.errors import UnsafeError, counted, listing
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.io.table import Table

BY_CHANCE = 1e-6
"""A value goes with one level by rule, not luck, if luck would do it this seldom."""
COLUMN_SKILL, WEIGHT_SKILL = 0.8, 0.3
"""The share of blind guessing's errors that a column may remove. A weight has no business
describing the record, and is cheap to mend, so it is held to less."""
LEAST_ERRORS = 8
NEIGHBOURS = 20


@dataclass(frozen=True, eq=False)
class Hidden:
    """What one step hid. It is confidential, lives only in memory, and serves the test.

    `truth` is the column before the step, and `where` flags the records whose value is hidden.
    A recoding also gives `published`, the codes that replaced it. `peers` are columns that were
    protected together with this one.
    """

    column: str
    by: Literal["suppression", "recoding", "PRAM"]
    truth: Categories = field(repr=False)
    where: Flags = field(repr=False)
    published: Codes | None = field(default=None, repr=False)
    peers: tuple[str, ...] = ()


class Leak(NamedTuple):
    """Column `source` restores this many of the values of `target` that were hidden `by` a step."""

    source: str
    target: str
    by: str
    restored: int

    def __str__(self) -> str:
        values = counted(self.restored, "value")
        return f"{self.source} restores {values} of {self.target} hidden by {self.by}"


class LeakError(UnsafeError):
    """A published column would undo a protection."""

    def __init__(self, leaks: Sequence[Leak]) -> None:
        super().__init__(leaks)
        self.leaks = tuple(leaks)

    def __str__(self) -> str:
        sources = listing(dict.fromkeys(leak.source for leak in self.leaks))
        return (
            f"Column {listing(self.leaks, 3)}. Leave out {sources}, make it a key, "
            "or lock the key that it restores."
        )


def find_leaks(
    name: str, source: Categories, hidden: Sequence[Hidden], *, is_weight: bool = False
) -> list[Leak]:
    """Test one column against all that the steps hid."""
    targets = [h for h in hidden if name not in (h.column, *h.peers) and h.where.any()]
    if not targets:
        return []
    visible = ~source.is_blank(Blank.SUPPRESSED)
    clues = list(_clues(source))
    skill = WEIGHT_SKILL if is_weight else COLUMN_SKILL
    leaks = []
    for target in targets:
        found = np.logical_or.reduce([_guessed(clue, target, skill) for clue in clues])
        if restored := np.count_nonzero(found & target.where & visible):
            leaks.append(Leak(name, target.column, target.by, int(restored)))
    return leaks


def table_leaks(table: Table, names: Sequence[str], hidden: Sequence[Hidden]) -> list[Leak]:
    """Test each of the named columns."""
    return [leak for name in names for leak in find_leaks(name, table.categories(name), hidden)]


def _clues(source: Categories) -> Iterator[Codes]:
    """A column's values and, for numbers that few records share, runs of neighbouring values."""
    yield source.codes
    if source.is_numeric and np.median(source.counts) < NEIGHBOURS:
        run = (np.cumsum(source.counts) - source.counts) // NEIGHBOURS
        run[len(source.values) :] = run[-1] + 1 + np.arange(len(source.blanks))
        yield run.astype(np.int32)[source.codes]


def _guessed(clue: Codes, hidden: Hidden, skill: float) -> Flags:
    """The records whose true level follows from their clue."""
    truth, known = hidden.truth.codes, np.zeros_like(clue)
    if hidden.published is not None:
        # Knowing which half of its band a value lies in is enough to undo the band's width.
        known, truth = hidden.published, _halves(hidden.truth, hidden.published)
        clue = find_cells(side_by_side([clue, known])).of_record.astype(np.int32)
    pairs = find_cells(side_by_side([clue, known, truth]))
    value, band, level = pairs.codes.T
    with_value = np.bincount(value, pairs.size)[value]
    blind = find_cells(side_by_side([band, level]))
    with_level = blind.total(pairs.size.astype(np.float64))
    share = (with_level / np.bincount(band, pairs.size)[blind.codes[:, 0]])[blind.of_record]

    # Leave each record out, and guess the commonest level among the others with its clue.
    right = _leads(value, pairs.size - 1.0, pairs.size) & (with_value > 1)
    blind_right = _leads(blind.codes[:, 0], with_level + 0.5, with_level)[blind.of_record]
    errors, blind_errors = (pairs.size[~ok & (with_value > 1)].sum() for ok in (right, blind_right))
    found = right & (blind_errors >= LEAST_ERRORS and errors <= (1 - skill) * blind_errors)
    if hidden.by == "suppression":  # k-anonymity is a promise to each record, so one value counts
        found |= (pairs.size == with_value) & (share ** (pairs.size - 1) < BY_CHANCE)
    guessed: Flags = found[pairs.of_record]
    return guessed


def _leads(group: Codes, score: np.ndarray, size: np.ndarray) -> Flags:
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
