"""The order in which a release's rows are written, and the new numbers of households and people."""

import hashlib
from collections.abc import Sequence

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, UnsafeError
from offstat.core.secrecy import Secret
from offstat.io.categories import Categories
from offstat.io.table import Table
from offstat.release.known import structure_of
from offstat.release.steps import AnyStep, Calibration, StandIn, Structure


def renumbering(mechanism: tuple[AnyStep, ...], meant: Sequence[str]) -> tuple[AnyStep, ...]:
    """The mechanism, declaring as published the households of a design if they are `meant` to be.

    Their own numbers would identify them, and give the input's order.
    """
    homes = [x.household for x in mechanism if isinstance(x, Calibration | StandIn)]
    structure, household = structure_of(mechanism), next((x for x in homes if x in meant), None)
    if structure.household is not None:
        return mechanism
    if household is None:
        for step in mechanism:
            if isinstance(step, Calibration) and step.household is not None:
                raise UnsafeError(
                    f"One weight a household shows who lives together. List {step.household!r} "
                    "under exact to publish it under new numbers, or calibrate without household."
                )
        return mechanism
    others = (step for step in mechanism if step is not structure)
    return (msgspec.structs.replace(structure, household=household), *others)


def arranged(table: Table, structure: Structure, secret: Secret) -> tuple[Table, Ints]:
    """The table with its numbers redrawn, and a random order that keeps members adjacent.

    The order depends on all the data. If two editions shared it, a record's removal would move each
    later one into its neighbour's place, and so show the input's order.
    """
    digest = hashlib.sha256()
    for name in sorted(table.frame.columns):
        digest.update(table.categories(name).codes.astype("<i4").tobytes())
    draws = secret.uniforms(f"row order {digest.hexdigest()}", len(table))
    if structure.household is None:
        return table, np.argsort(draws)
    homes = table.groups(structure.household)
    home = np.argsort(secret.uniforms(f"household order {digest.hexdigest()}", homes.size))[
        homes.codes
    ]
    order = np.lexsort((draws, home))
    new = {structure.household: Categories.of(pd.Series(home + 1))}
    if structure.person is not None:
        number = np.argsort(order) + 1
        if table.groups(structure.person).size < len(table):  # numbered within each household
            number -= np.searchsorted(home[order], home)
        new[structure.person] = Categories.of(pd.Series(number))
        for name in structure.pointers:
            old, row = table.categories(name), pointed(table, structure, name)
            values = pd.Series(np.where(row < 0, 0, number[row])).where(old.has_value)
            new[name] = Categories.of(values.astype("Int64"), old.reasons())
    for name, column in new.items():
        table = table.with_column(name, column, relabel=True)
    return table, order


def pointed(table: Table, structure: Structure, name: str) -> Ints:
    """The row of the member that each record points to; -1 for a blank, or a 0 that is nobody."""
    person, pointer = table.groups(str(structure.person)), table.categories(name)
    homes = table.groups(str(structure.household)).codes
    members = pd.MultiIndex.from_arrays([homes, person.codes])
    wanted = pd.Index(person.levels).get_indexer(pd.Index(pointer.levels))[pointer.codes]
    row = members.get_indexer(pd.MultiIndex.from_arrays([homes, wanted]))
    is_zero = np.array([level == "0" for level in pointer.levels])[pointer.codes]
    if (stray := (row < 0) & pointer.has_value & ~is_zero).any():
        raise InputError(
            f"Column {name!r} points to no member of the household in {which_rows(stray)}. "
            f"It must hold another member's {structure.person}, or 0 or a blank."
        )
    return np.asarray(row, np.int64)
