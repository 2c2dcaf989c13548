"""Columns that identify people by themselves: identifiers, free text and exact amounts."""

from collections.abc import Iterable

import numpy as np

from offstat.core.arrays import Codes, Ints
from offstat.core.cells import find_cells, side_by_side
from offstat.core.errors import UnsafeError, listing
from offstat.io.categories import Categories
from offstat.io.table import Table

FEW = 3
"""A value held by fewer people, or households, than this points to them."""
MOST_VALUES = 1000
MOST_RARE_CODES, MOST_RARE_VALUES = 100, 20
SENTENCE_WORDS, PHRASE_WORDS = 10, 4


def refuse_identifying(table: Table, names: Iterable[str], households: Codes | None) -> None:
    """Raise if any of the columns would single people out."""
    faults = [
        f"{name!r} ({fault})"
        for name in names
        if (fault := identifying(table.categories(name), households))
    ]
    if faults:
        raise UnsafeError(
            f"Refusing to publish {listing(faults)}. Leave out or recode such a column, or list "
            "it under exact if publishing it is meant."
        )


def identifying(column: Categories, households: Codes | None = None) -> str | None:
    """What makes a column identifying, or None.

    Zeros and blanks are set aside, since most people have no amount of a given kind. A value that
    the members of one household share counts once.
    """
    holders = count_holders(column, households)[: len(column.values)]
    if column.is_numeric:
        holders[column.values == 0] = 0
    distinct, units = np.count_nonzero(holders), holders.sum()
    rare = np.flatnonzero((holders > 0) & (holders < FEW))
    if column.is_numeric:
        numbers = column.values.to_numpy(np.float64)
        are_codes = bool(np.all((numbers == np.round(numbers)) & (np.abs(numbers) < 1000)))
    else:
        texts = [column.levels[code] for code in rare[:MOST_VALUES]]
        words = np.array([len(text.split()) for text in texts])
        if any("@" in text for text in texts) or (words >= SENTENCE_WORDS).any():
            return "free text"
        if np.count_nonzero(words >= PHRASE_WORDS) >= 5:
            return "free text"
        are_codes = all(len(text) <= 4 for text in texts)
    mostly_unique = distinct > units / 2 and distinct >= (10 if are_codes else FEW)
    too_rare = rare.size > (MOST_RARE_CODES if are_codes else MOST_RARE_VALUES)
    runs = np.count_nonzero(np.diff(column.codes)) + 1
    numbers_groups = runs == column.size and distinct >= max(10, len(column.codes) / 10)
    if distinct > MOST_VALUES or mostly_unique or too_rare or numbers_groups:
        return (
            "an identifier or exact amounts" if column.is_numeric else "an identifier or free text"
        )
    return None


def count_holders(column: Categories, households: Codes | None) -> Ints:
    """How many records hold each level, or how many households if they are known."""
    if households is None:
        return column.counts.copy()
    pairs = find_cells(side_by_side([column.codes, households]))
    return np.bincount(pairs.codes[:, 0], minlength=column.size)
