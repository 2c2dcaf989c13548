"""A person file and a household file as one table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io.table import Table


def with_household_columns(people: Table, households: Table, number: str) -> Table:
    """Give each person the columns of the household with the same `number`."""
    people, households = people.spelt_as([number]), households.spelt_as([number])
    own, listed = people.groups(number), households.groups(number)
    if (twice := listed.counts[listed.codes] > 1).any():
        raise InputError(
            f"In the household file, {number!r} repeats in {which_rows(twice)}. List each once."
        )
    numbers = pd.Index(np.array(listed.levels)[listed.codes])
    home = numbers.get_indexer(pd.Index(own.levels))[own.codes]
    if (home < 0).any():
        raise InputError(
            f"Column {number!r} names a household that is not in the household file, in "
            f"{which_rows(home < 0)} of the person file. Add the households, or remove the people."
        )
    if (empty := np.bincount(home, minlength=len(households)) == 0).any():
        raise InputError(
            f"Column {number!r} names a household with no members, in {which_rows(empty)} of the "
            "household file. Remove them."
        )
    joined = households.rows(home)
    for name in joined.frame.columns.intersection(people.frame.columns):
        a, b = people.categories(name), joined.categories(name)
        if (differs := np.array(a.levels)[a.codes] != np.array(b.levels)[b.codes]).any():
            raise InputError(
                f"Both files have the column {name!r}, and they disagree in {which_rows(differs)} "
                "of the person file. Rename one of the two."
            )
    added = joined.select(joined.frame.columns.difference(people.frame.columns, sort=False))
    return replace(
        people,
        frame=pd.concat([people.frame, added.frame.set_axis(people.frame.index)], axis=1),
        codebook={**people.codebook, **added.codebook},
        reasons={**people.reasons, **added.reasons},
        origins=(*people.origins, *households.origins),
    )
