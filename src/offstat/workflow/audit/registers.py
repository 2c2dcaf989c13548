"""The intruder's register: the office's own, or one simulated from the respondents."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.cells import is_shared, side_by_side, speakers
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io.table import Table
from offstat.protect.risk.linking import as_read
from offstat.workflow.audit.counting import Keys
from offstat.workflow.audit.files import Files

KEY_ERRORS, AMOUNT_ERRORS = 0.02, 0.05
"""In a simulated register: the share of a key that is wrong, and the relative error of amounts."""
LEAST_COVERED, LEAST_CODED = 0.5, 0.9
"""The shares of respondents whose id, and whose level of each key, a register must have."""


class Register(NamedTuple):
    """People's keys, in the public file's terms, and their amounts.

    `own` is the row of the person behind each public row, or -1 for one who is not listed. It is
    None if the register has no ids: everybody is then taken to be in it as in the original.
    """

    keys: Keys
    amounts: Mapping[str, Floats]
    own: Ints | None

    @classmethod
    def of(
        cls, table: Table, files: Files, keys: Sequence[str], amounts: Sequence[str], id: str | None
    ) -> Self:
        """From a table with the original's columns and codes."""
        homes = None
        with in_the_register():
            table = table.spelt_as([*keys, *amounts])
            table.require_clear([*keys, *amounts])
            codes = [files.columns[key].of_register(table) for key in keys]
            numbers = {name: table.amounts(name) for name in amounts}
            if files.homes is not None and (name := _listed(table, str(files.household))):
                homes = table.groups(name).codes
        for key, own in zip(keys, codes, strict=True):
            if np.isin(files.columns[key].true, own).mean() < LEAST_CODED:
                raise InputError(
                    f"The register lacks many of the original's values of {key!r}, so its matches "
                    "would be too few. Code the two alike."
                )
        matrix = side_by_side(codes or [np.zeros(len(table), np.int32)])
        return cls(Keys(matrix, homes), numbers, None if id is None else _rows_of(table, files, id))

    @classmethod
    def of_respondents(cls, files: Files, keys: Sequence[str], amounts: Sequence[str]) -> Self:
        """The original itself."""
        original = files.original
        codes = [files.columns[key].true for key in keys] or [np.zeros(len(original), np.int32)]
        homes = None if files.homes is None else original.groups(str(files.household)).codes
        numbers = {name: original.amounts(name) for name in amounts}
        return cls(Keys(side_by_side(codes), homes), numbers, files.source)

    @classmethod
    def of_rows(cls, files: Files, keys: Sequence[str], amounts: Sequence[str]) -> Self:
        """The public file."""
        codes = [files.columns[key].shown for key in keys] or [np.zeros(len(files), np.int32)]
        numbers = {name: as_read(files.public, name) for name in amounts}
        return cls(Keys(side_by_side(codes), files.homes), numbers, None)

    def behind(self, files: Files) -> Self:
        """Of the respondents, the one behind each public row."""
        amounts = {name: x[files.source] for name, x in self.amounts.items()}
        return type(self)(Keys(self.keys.codes[files.source], files.homes), amounts, None)

    def with_errors(self, rng: Generator) -> Self:
        """Some keys are somebody else's, and every amount is a little off."""
        codes, homes = self.keys.codes.copy(), self.keys.homes
        for column in codes.T:
            mistaken = np.where(
                rng.random(column.size) < KEY_ERRORS, rng.permutation(column), column
            )
            is_of_household = homes is not None and is_shared(column, homes)
            column[:] = (
                mistaken[speakers(homes)] if homes is not None and is_of_household else mistaken
            )
        amounts = {
            name: x * rng.lognormal(0, AMOUNT_ERRORS, x.size) for name, x in self.amounts.items()
        }
        return self._replace(keys=Keys(codes, homes), amounts=amounts)

    def own_keys(self, truth: Codes) -> Codes:
        """What the register says of the people behind the public rows, whose keys are `truth`."""
        if self.own is None:
            return truth
        codes = self.keys.codes[self.own]
        codes[self.own < 0] = -2
        return codes


@contextlib.contextmanager
def in_the_register() -> Iterator[None]:
    """Say which file an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the register: {error}") from None


def _listed(table: Table, name: str) -> str | None:
    with contextlib.suppress(InputError):
        return table.find(name)
    return None


def _rows_of(table: Table, files: Files, id: str) -> Ints:
    listed, ours = table.groups(table.find(id)), files.original.groups(id)
    if (twice := listed.counts[listed.codes] > 1).any():
        raise InputError(f"In the register, {id!r} repeats in {which_rows(twice)}. List each once.")
    row = np.append(np.argsort(listed.codes), -1)
    own = row[pd.Index(listed.levels).get_indexer(pd.Index(ours.levels))][ours.codes[files.source]]
    if np.mean(own >= 0) < LEAST_COVERED:
        raise InputError(f"Most of the original's values of {id!r} are not in the register.")
    return np.asarray(own, np.int64)
