"""A second look at merged areas, from the records and then from the written file.

It shares no logic with the search, so that one mistake cannot pass both.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from offstat.core.errors import UnsafeError
from offstat.release.steps.areas import MERGED_AREA, RECORDS, Dominance, MergedAreas
from offstat.release.verify_design import Columns

_ROUNDING = 1e-9


def verify_merging(
    step: MergedAreas,
    limits: Dominance,
    published: pd.DataFrame,
    *,
    areas: "pd.Series[str]",
    respondents: "pd.Series[int] | None",
    summed: pd.DataFrame,
    tested: pd.DataFrame,
    borders: Iterable[tuple[str, str]],
) -> None:
    """Raise unless the map is sound, and each total is that of its records and meets the rule.

    By record, `summed` has what each published column adds up, and `tested` what must not be
    dominated.
    """
    home = {area: i for i, members in enumerate(step.members, 1) for area in members}
    merged = areas.map(home).astype(np.float64)
    faults = itertools.chain(
        _map_faults(step, set(areas.unique()), borders),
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
    step: MergedAreas, used: set[str], borders: Iterable[tuple[str, str]]
) -> Iterator[str]:
    listed = Counter(itertools.chain(step.withheld, *step.members))
    if max(listed.values()) > 1 or not used <= listed.keys():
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


def _total_faults(
    published: pd.DataFrame, summed: pd.DataFrame, merged: "pd.Series[float]"
) -> Iterator[str]:
    totals, sizes = summed.groupby(merged).sum(), summed.abs().groupby(merged).sum()
    if totals.index.tolist() != published[MERGED_AREA].tolist():
        yield "a merged area with no records"
    gaps = np.abs(totals.to_numpy() - published[summed.columns].to_numpy(np.float64))
    if (gaps > _ROUNDING * sizes.to_numpy()).any():
        yield "a total that is not the sum of its records"


def _rule_faults(
    n: int,
    limits: Dominance,
    tested: pd.DataFrame,
    merged: "pd.Series[float]",
    respondents: "pd.Series[int] | None",
) -> Iterator[str]:
    held = tested.abs().set_axis(pd.Index(merged))
    if respondents is not None:
        held = tested.abs().groupby([merged, respondents]).sum().droplevel(1)
    for _, column in held.items():
        groups = column.sort_values(ascending=False).groupby(level=0)
        first, second = (groups.nth(rank).sort_index() for rank in (0, 1))
        whole = groups.sum() * (1 + _ROUNDING)
        if ((column > 0).groupby(level=0).sum() < n).any():
            yield f"a total with fewer than {n} respondents"
        if (
            (first > limits.p * whole)
            | (first + second > limits.two_largest * whole)
            | (whole - first - second < limits.margin * first)
        ).any():
            yield "a total that its largest respondents dominate"
