"""A second look at merged areas, from the records and then from the written file.

It shares no logic with the search, so that one mistake cannot pass both.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats, Ints
from offstat.core.errors import UnsafeError
from offstat.release.steps.areas import MERGED_AREA, RECORDS, Dominance, MergedAreas
from offstat.release.verify_design import Columns

_ROUNDING = 1e-9


def verify_merging(
    step: MergedAreas,
    limits: Dominance,
    published: pd.DataFrame,
    *,
    areas: "pd.Categorical[str]",
    respondents: Ints | None,
    summed: pd.DataFrame,
    tested: Floats,
    borders: Iterable[tuple[str, str]],
) -> None:
    """Raise unless the map is sound, and each total is that of its records and meets the rule.

    By record, `summed` has what each published column adds up, and `tested` the sizes that must
    not be dominated.
    """
    home = {area: i for i, members in enumerate(step.members, 1) for area in members}
    merged = np.array([home.get(area, 0) for area in areas.categories.tolist()])[areas.codes]
    faults = itertools.chain(
        _map_faults(step, areas.categories.tolist(), borders),
        _total_faults(published, summed, merged),
        _rule_faults(step.n, limits, tested, merged, respondents),
    )
    for fault in faults:
        raise UnsafeError(f"Nothing was released, because the check of the merging found {fault}.")


def area_faults(step: MergedAreas, columns: Columns) -> Iterator[str]:
    """What the written file belies."""
    if sorted(columns[MERGED_AREA]) != sorted(str(i + 1) for i in range(len(step.members))):
        yield "the rows are not the merged areas of the map"
    if not all(count.isdecimal() and int(count) >= step.n for count in columns[RECORDS]):
        yield f"a merged area has fewer than {step.n} records"


def _map_faults(
    step: MergedAreas, areas: list[str], borders: Iterable[tuple[str, str]]
) -> Iterator[str]:
    listed = Counter(itertools.chain(step.withheld, *step.members))
    if listed != Counter(areas):
        yield "an area that is on the map twice or not at all"
    beside = defaultdict(set)
    for a, b in borders:
        beside[a].add(b)
        beside[b].add(a)
    for first, *others in step.members:
        reached, left = [first], set(others)
        while reached and left:
            found = beside[reached.pop()] & left
            reached += found
            left -= found
        if left:
            yield "a merged area that is not connected"


def _total_faults(published: pd.DataFrame, summed: pd.DataFrame, merged: Ints) -> Iterator[str]:
    rows = published[MERGED_AREA].to_numpy()
    if not np.array_equal(np.unique(merged[merged > 0]), rows):
        yield "a merged area with no records"
    for name, column in summed.items():
        totals, sizes = np.zeros((2, rows.size + 1))
        np.add.at(totals, merged, column.to_numpy(np.float64))
        np.add.at(sizes, merged, np.abs(column.to_numpy(np.float64)))
        if (np.abs(totals[rows] - published[name].to_numpy()) > _ROUNDING * sizes[rows]).any():
            yield "a total that is not the sum of its records"


def _rule_faults(
    n: int, limits: Dominance, tested: Floats, merged: Ints, respondents: Ints | None
) -> Iterator[str]:
    if respondents is not None:
        held = pd.DataFrame(tested).groupby([merged, respondents]).sum()
        tested, merged = held.to_numpy(), held.index.get_level_values(0).to_numpy()
    order = np.argsort(merged)
    starts = np.searchsorted(merged[order], np.arange(1, merged.max() + 1))
    for amounts in np.split(tested[order], starts)[1:]:
        ranked = np.sort(amounts, axis=0)
        if len(ranked) < n or min(ranked[-n]) <= 0:
            yield f"a total with fewer than {n} respondents"
        wholes = (ranked.sum(axis=0) * (1 + _ROUNDING)).tolist()
        for whole, second, first in zip(wholes, *ranked[-2:].tolist(), strict=True):
            if (
                first > limits.p * whole
                or first + second > limits.two_largest * whole
                or whole - first - second < limits.margin * first
            ):
                yield "a total that its largest respondents dominate"
