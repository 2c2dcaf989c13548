"""The public file and the original, read and set side by side."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Codes, Ints
from offstat.core.cells import ANY
from offstat.core.errors import InputError
from offstat.io.table import Table
from offstat.release.known import structure_of
from offstat.release.release import Release
from offstat.release.steps import StandIn
from offstat.workflow.audit.columns import Compared, compare
from offstat.workflow.audit.recognising import is_count, twins
from offstat.workflow.audit.relating import ALIKE, relate, unrelated


@dataclass(frozen=True, eq=False)
class Files:
    """`source` is each public row's row in the original, and `columns` are those that both have.

    `household` is the column of household numbers, whether or not it is published.
    """

    public: Release
    original: Table
    columns: Mapping[str, Compared]
    source: Ints
    household: str | None

    @classmethod
    def of(
        cls,
        public: Release,
        original: Table,
        keys: Sequence[str],
        household: str | None,
        source: Ints | None,
        rng: Generator,
    ) -> Self:
        """Relate the rows, unless their `source` is known."""
        is_ours, structure = bool(public.cleared), structure_of(public.mechanism)
        household = household or structure.household
        made = {n for step in public.mechanism if isinstance(step, StandIn) for n in step.columns}
        apart = {*made, *structure.numbers}
        for name in set(public.data.columns) - apart:
            with contextlib.suppress(InputError):
                original = original.spelt_as([name])
        names = [
            name for name in public.data.columns if name in original.frame and name not in apart
        ]
        public.table.require_clear(names)
        original.require_clear(names)
        try:
            columns = {name: compare(public, original, name, is_ours=is_ours) for name in names}
        except InputError:
            raise unrelated("its mechanism does not fit the original's values") from None
        if household in columns and not _are_the_same(columns[household]):
            del columns[household]
        if not columns:
            raise unrelated("the two have no column in common")
        if source is None:
            same = [] if is_ours else list(twins(public.table, original, columns))
            source = relate([*columns.values(), *same], keys, is_ours, rng)
        elif source.max() >= len(original):
            raise unrelated("it has more records")
        for name, column in list(columns.items()):
            is_numbering = not is_ours and name not in keys and is_count(column.public)
            if is_numbering and not column.fits(source).all():
                del columns[name]  # new numbers
            if is_ours and column.is_exact and not column.fits(source).all():
                raise unrelated(f"{name} is not as its mechanism says")
            if not is_ours and name in keys and not column.fits(source).all():
                columns[name] = column = column.learnt(original, source)
                seen = column.shown != ANY
                if column.fits(source)[seen].mean() < ALIKE and column.levels.dtype.kind != "f":
                    raise unrelated(f"most values of {name} are not the original's")
        return cls(public, original, columns, source, household)

    def __len__(self) -> int:
        return self.source.size

    @property
    def homes(self) -> Codes | None:
        """Each public row's household, if the file shows that."""
        table = self.public.table
        return (
            table.groups(self.household).codes
            if self.household and self.household in table.frame
            else None
        )

    @property
    def true_homes(self) -> Codes | None:
        """Each public row's household, whether or not the file shows it."""
        if self.homes is not None or self.household is None:
            return self.homes
        return self.original.groups(self.household).codes[self.source]

    def restored(self, name: str, rows: Ints) -> Self:
        """With the true values of one column shown in these rows."""
        column = self.columns[name]
        shown = column.shown.copy()
        shown[rows] = column.true[self.source[rows]]
        return replace(self, columns={**self.columns, name: replace(column, shown=shown)})


def _are_the_same(column: Compared) -> bool:
    """Whether household numbers are the original's, and not new ones that look like them."""
    return column.shown.size == column.true.size and bool(np.all(column.shown == column.true))
