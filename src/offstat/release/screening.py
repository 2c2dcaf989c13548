"""Columns that identify people by themselves: identifiers, free text and exact amounts."""

from collections.abc import Iterable, Sequence

import numpy as np

from offstat.core.arrays import Codes, Ints
from offstat.core.cells import find_cells
from offstat.core.errors import UnsafeError, listing
from offstat.io.categories import Categories
from offstat.io.table import Table
from offstat.release.known import structure_of
from offstat.release.steps import (
    Derived,
    Microaggregation,
    Noise,
    Rounding,
    Step,
    StratumTails,
    Suppression,
    TailCodes,
)

FEW = 3
"""A value held by fewer people, or households, than this points to them."""
MOST_HOUSEMATES = 9
"""Without household numbers, up to so many records that share a value may be one household."""
MOST_VALUES = 1000
MOST_RARE_CODES, MOST_RARE_VALUES = 100, 20
SENTENCE_WORDS, PHRASE_WORDS = 10, 4


def refuse_identifying(
    table: Table, names: Iterable[str], households: Codes | None, mechanism: Sequence[Step] = ()
) -> None:
    """Raise if any of the columns would single people out, even after the `mechanism`."""
    faults, shows_households = [], structure_of(mechanism).household is not None
    for name in names:
        steps = [step for step in mechanism if _protects(step, name)]
        column = table.categories(name)
        fault = (
            _survives(column, households, steps, shows_households)
            if steps
            else identifying(column, households)
        )
        faults += [f"{name!r} ({fault})"] if fault else []
    if faults:
        raise UnsafeError(
            f"Refusing to publish {listing(faults)}. Leave out or protect such a column, or list "
            "it under exact if publishing it is meant."
        )


def identifying(column: Categories, households: Codes | None = None) -> str | None:
    """What makes an unprotected column identifying, or None.

    Blanks, zeros and a value that most records hold are set aside, since most people have no
    amount of a given kind. A value that the members of one household share counts once.
    """
    holders = count_holders(column, households)[: len(column.values)]
    holders[column.counts[: holders.size] > len(column.codes) / 2] = 0
    rare = np.flatnonzero((holders > 0) & (holders < FEW))
    if column.is_numeric:
        numbers = column.values.to_numpy(np.float64)
        holders[numbers == 0] = 0
        are_codes = bool(np.all((numbers == np.round(numbers)) & (np.abs(numbers) < 1000)))
    else:
        texts = [column.levels[code] for code in rare[:MOST_VALUES]]
        words = np.array([len(text.split()) for text in texts])
        is_prose = (words >= SENTENCE_WORDS).any() or np.sum(words >= PHRASE_WORDS) >= 5
        if is_prose or any("@" in text for text in texts):
            return "free text"
        are_codes = all(len(text) <= 4 for text in texts)
    distinct, enough = np.count_nonzero(holders), FEW if column.is_numeric and not are_codes else 10
    mostly_unique = distinct > holders.sum() / 2 and distinct >= enough
    too_rare = rare.size > (MOST_RARE_CODES if are_codes else MOST_RARE_VALUES)
    if distinct > MOST_VALUES or mostly_unique or too_rare:
        return f"an identifier or {'exact amounts' if column.is_numeric else 'free text'}"
    return None


def count_holders(column: Categories, households: Codes | None) -> Ints:
    """How many households hold each level.

    Without their numbers, a short run of adjacent equal values is taken for one household.
    """
    if households is not None:
        pairs = find_cells([column.codes, households])
        return np.bincount(pairs.codes[:, 0], minlength=column.size)
    starts = np.flatnonzero(np.diff(column.codes, prepend=-1))
    lengths = np.diff(starts, append=len(column.codes))
    units = np.where(lengths > MOST_HOUSEMATES, lengths, 1)
    return np.bincount(column.codes[starts], units, column.size).astype(np.int64)


def _protects(step: Step, name: str) -> bool:
    if isinstance(step, Suppression):
        return name in step.keys
    return name in step.changes


def _survives(
    column: Categories, households: Codes | None, steps: Sequence[Step], shows_households: bool
) -> str | None:
    """What a protected column still gives away, or None."""
    counts = column.counts[: len(column.values)]
    alone = count_holders(column, households)[: counts.size] == 1
    if households is None and any(isinstance(step, Microaggregation) for step in steps):
        alone = counts == 1  # in a file sorted by size, a group's rows are adjacent
    if all(
        isinstance(step, TailCodes | StratumTails | Noise | Rounding | Derived) for step in steps
    ):
        # These masks are asked for in order to publish amounts, most of which differ.
        numbers = column.values.to_numpy(np.float64)
        is_numbering = 0 < numbers.size == np.sum(numbers == np.round(numbers)) and (
            np.ptp(numbers) < FEW * numbers.size or (np.diff(column.codes) >= 0).all()
        )
        alone &= is_numbering | ((counts > 1) & (not shows_households))
    if np.count_nonzero(alone) > MOST_RARE_CODES:
        return "values that each mark out a person or a household"
    return None
