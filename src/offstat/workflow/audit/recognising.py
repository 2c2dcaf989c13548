"""Columns that nobody named: household numbers, serial numbers, and copies under another name."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from offstat.io.categories import Categories
from offstat.io.table import Table
from offstat.workflow.audit.columns import Compared

LEAST_GROUPS, MOST_SHARING_A_NUMBER = 20, 40
"""A column is taken for household numbers only within these limits."""
MEAN_SIZES = (1.3, 10)
HOUSEHOLD_NAMES = ("household", "hh", "hid", "dwelling", "family")
LEAST_LEVELS = 4


def is_serial(column: Categories) -> bool:
    """Whether every record has a whole number or a code of its own."""
    return _could_be_labels(column) and column.size == column.codes.size


def is_count(column: Categories) -> bool:
    """Whether it numbers the records with no gaps, or with codes."""
    return is_serial(column) and not (
        column.is_numeric and np.ptp(column.as_numbers()) >= column.size
    )


def household_columns(
    public: Table, original: Table, known: Collection[str]
) -> tuple[str, str] | None:
    """The column of household numbers in each file, if both have one.

    In the original its members are adjacent, or its name says so. In the public file it has that
    name, or a new one and groups of the same sizes.
    """
    names = [name for name in public.frame.columns if name not in known]
    grouped = {name: x for name in names if _has_small_groups(x := public.categories(name))}
    for own in original.frame.columns if grouped else ():
        if own in known or not _has_small_groups(column := original.categories(own)):
            continue
        runs = np.count_nonzero(np.diff(column.codes)) + 1
        if runs > column.size and not _is_named_so(own):
            continue
        for name, shown in grouped.items():
            is_alike = np.array_equal(np.sort(shown.counts), np.sort(column.counts))
            if name.casefold() == own.casefold() or (is_alike and name not in original.frame):
                return name, own
    return None


def twins(public: Table, original: Table, columns: Mapping[str, Compared]) -> Iterator[Compared]:
    """Columns that were renamed or rescaled. Their levels have the old counts, in the old order."""
    lost = [name for name in original.frame.columns if name not in public.frame]
    for name in public.frame.columns if len(public) == len(original) else ():
        if name in columns and columns[name].is_exact:
            continue
        shown = public.categories(name)
        if shown.size < LEAST_LEVELS or shown.counts.std() < 1:
            continue
        for own in [name] if name in columns else lost:
            if np.array_equal((true := original.categories(own)).counts, shown.counts):
                ranks = Table.from_categories({name: Categories.of(pd.Series(true.codes))})
                ranked = Categories.of(pd.Series(shown.codes))
                yield Compared.of(name, ranked, ranks, lambda x: x.categories(x.frame.columns[0]))
                break


def _could_be_labels(column: Categories) -> bool:
    is_whole = not column.is_numeric or not (column.values.to_numpy(np.float64) % 1).any()
    return is_whole and not column.blanks and column.size >= LEAST_GROUPS


def _has_small_groups(column: Categories) -> bool:
    return bool(
        _could_be_labels(column)
        and column.counts.max() <= MOST_SHARING_A_NUMBER
        and MEAN_SIZES[0] <= column.counts.mean() <= MEAN_SIZES[1]
    )


def _is_named_so(name: str) -> bool:
    stem = name.casefold().removesuffix("id").rstrip("_. ")
    return stem in HOUSEHOLD_NAMES or name.casefold() in HOUSEHOLD_NAMES
