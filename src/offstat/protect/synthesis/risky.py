"""Which values to redraw: all that can be, in the records or rosters that are rare."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Flags, Ints
from offstat.core.cells import find_cells, is_shared, speakers
from offstat.io.categories import Categories
from offstat.protect.rosters import households_in_group, roster_numbers
from offstat.protect.suppression.records import Task, record_blanks
from offstat.protect.suppression.rosters import too_rare


def risky_values(task: Task, *, rosters: bool) -> dict[str, Flags]:
    """For each key, the records in which it is redrawn.

    This is pooled suppression in which the keys can only go together. A key that all the records
    of a pool share is left as it is, since it tells none of them from another.
    """
    columns, homes = task.columns, task.homes
    free = [name for name in columns if name not in task.locked]
    fixed = [*task.fixed, *(columns[name].codes for name in columns if name not in free)]
    fixed = fixed or [np.zeros_like(columns[free[0]].codes)]
    shared = [n for n in free if homes is not None and is_shared(columns[n].codes, homes)]
    if rosters and homes is not None:
        shown = roster_numbers(homes, fixed)
        is_risky = _risky_rosters(task, homes, shown)
        pools: dict[str, Sequence[Codes | Ints]]
        pools = {name: [shown] if name in shared else [shown, *fixed] for name in free}
        risky = dict.fromkeys(free, is_risky)
    else:
        own = [name for name in free if name not in shared]
        risky = _risky_records(task, [names for names in (shared, own) if names])
        of_home = [x for x in fixed if homes is not None and is_shared(x, homes)]
        seen = [np.where(risky[name], -1, columns[name].codes) for name in shared]
        pools = {name: of_home if name in shared else [*fixed, *seen] for name in free}
    blank = {name: flags.copy() for name, flags in task.earlier.items()}
    for name in free:
        pool = find_cells([risky[name].astype(np.int32), *pools[name]]).of_record
        levels = np.bincount(find_cells([pool, columns[name].codes]).codes[:, 0])
        blank[name] |= risky[name] & (levels > 1)[pool]
    return blank


def _as_one(columns: Sequence[Codes | Ints]) -> Categories:
    cells = find_cells(columns)
    return Categories(cells.of_record.astype(np.int32), pd.RangeIndex(len(cells.size)))


def _risky_records(task: Task, bundles: Sequence[Sequence[str]]) -> dict[str, Flags]:
    """Each bundle of keys takes the name of its first."""
    columns = {name: x for name, x in task.columns.items() if name in task.locked}
    earlier = {name: task.earlier[name] for name in columns}
    for names in bundles:
        columns[names[0]] = _as_one([task.columns[name].codes for name in names])
        earlier[names[0]] = np.logical_or.reduce([task.earlier[name] for name in names])
    bundled = task._replace(columns=columns, earlier=earlier)
    blank = record_blanks(bundled, [list(columns)], "pooled")
    return {name: blank[names[0]] for names in bundles for name in names}


def _risky_rosters(task: Task, homes: Codes, shown: Ints) -> Flags:
    if (stuck := households_in_group(shown, homes) < task.k).any():
        raise too_rare(task, homes, stuck)
    first = np.unique(speakers(homes))
    whole = roster_numbers(homes, [*task.fixed, *(x.codes for x in task.columns.values())])
    earlier = np.bincount(homes, np.logical_or.reduce(list(task.earlier.values()))) > 0
    by_household = task._replace(
        columns={"": _as_one([whole[first]])},
        earlier={"": earlier[homes[first]]},
        fixed=[shown[first].astype(np.int32)],
        homes=None,
    )
    is_risky = np.zeros(earlier.size, np.bool_)
    is_risky[homes[first]] = record_blanks(by_household, [[""]], "pooled")[""]
    return is_risky[homes]
