"""The test for a column of areas that cuts the cells of rounded coordinates too small.

A cell may hold many homes, and a district too, while only one lies in both.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Floats
from offstat.core.cells import find_cells, side_by_side
from offstat.core.errors import UnsafeError, counted
from offstat.io.categories import Categories
from offstat.release.leaks import truths
from offstat.release.steps import RoundedCoordinates

if TYPE_CHECKING:
    from offstat.release.release import Release

NEIGHBOURS, MOST_SAMPLED = 4, 20_000
ENCLAVES, LEAST_EVIDENCE = 0.08, 10
"""In a column of areas, a home differs from neighbours who agree at most this often, beside how
often it would by chance; and chance would give this many such homes."""


def require_cells_uncut(release: "Release", columns: Mapping[str, Categories]) -> None:
    """Raise if one of the columns marks out areas, and leaves fewer than k holders in a cell."""
    true = truths(release.hidden)
    for step in release.mechanism:
        if not isinstance(step, RoundedCoordinates) or step.k < 2 or step.x not in true:
            continue
        table, (x, y) = release.table, (true[step.x], true[step.y])
        cell = [table.categories(name).codes for name in step.changes]
        holders = [table.groups(step.household).codes] if step.household else [x.codes, y.codes]
        points = np.column_stack([x.as_numbers(), y.as_numbers()])
        for name, column in columns.items():
            if name in step.changes:
                continue
            rows = np.flatnonzero(column.has_value & x.has_value)
            distinct = find_cells(side_by_side([*cell, column.codes, *holders])[rows]).codes
            small = int(np.sum(find_cells(distinct[:, :3]).size < step.k))
            if small and marks_areas(points[rows], column.codes[rows]):
                remedy = (
                    "Give it to round_coordinates as weight, before it is calibrated or replicated."
                    if name == release.design.weight
                    else f"Leave it out, or suppress with it, {step.x} and {step.y} as keys and "
                    "those two locked, counting households."
                )
                raise UnsafeError(
                    f"Column {name!r} marks out areas, which cut the cells of {step.x} and "
                    f"{step.y} into {counted(small, 'part')} with fewer than {step.k} homes. "
                    + remedy
                )


def marks_areas(points: Floats, codes: Codes) -> bool:
    """Whether a location nearly always has the value that its nearest neighbours agree on."""
    from scipy.spatial import KDTree

    is_first = ~pd.Index(points[:, 0] + 1j * points[:, 1]).duplicated()
    points, codes = points[is_first], codes[is_first]
    if len(points) <= NEIGHBOURS:
        return False
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    values = codes[tree.query(points[:: 1 + len(points) // MOST_SAMPLED], NEIGHBOURS + 1)[1]]
    own, around = values[(values[:, 1:] == values[:, 1:2]).all(axis=1), :2].T
    by_chance = np.sum(1 - np.bincount(codes)[around] / codes.size)
    return bool(by_chance >= LEAST_EVIDENCE and np.sum(own != around) <= ENCLAVES * by_chance)
