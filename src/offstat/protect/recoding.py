"""Recoding: bands, merged categories, and top and bottom codes."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec
import numpy as np

from offstat.core.cells import find_cells
from offstat.core.checks import require_choice, require_number, require_rising
from offstat.core.errors import InputError
from offstat.io.categories import Categories, spell
from offstat.io.codebook import BLANKS
from offstat.protect.holders import Holders
from offstat.protect.range_means import Held, with_means
from offstat.protect.tails import Coding, Limit, Side, are_amounts, limits
from offstat.release.inputs import DataLike, as_input
from offstat.release.leaks import Hidden
from offstat.release.release import Release
from offstat.release.steps import (
    Bands,
    Groups,
    Noise,
    Recoding,
    Rounding,
    Step,
    StratumTails,
    Suppression,
    TailCodes,
)
from offstat.release.steps.recoding import GroupMap, read_groups

Tail: TypeAlias = Literal["limit", "mean"]
AnyRecoding: TypeAlias = Bands | Groups | TailCodes | Rounding | StratumTails


def recode(
    data: DataLike,
    *,
    column: str,
    width: float | None = None,
    breaks: Sequence[float] | None = None,
    groups: GroupMap | None = None,
    other: str | None = None,
    top: Limit | None = None,
    bottom: Limit | None = None,
    top_quantile: float | None = None,
    bottom_quantile: float | None = None,
    tail: Tail = "limit",
    by: str | None = None,
    keep_signs: bool | None = None,
    household: str | None = None,
    weight: str | None = None,
) -> Release:
    """Make a column coarser: put numbers in bands, merge categories, or code the tails.

    Parameters
    ----------
    data
        The records, or a release to protect further.
    column
        The column to recode. Its blanks stay as they are.
    width
        Bands of this width, starting at its multiples.
    breaks
        The ends of the bands. A band holds its lower end but not its upper one, and a value in no
        band is an error.
    groups
        Each new category with the list of those it holds, or each old category with its new one.
    other
        The category for levels that `groups` does not list; without it they are an error.
    top, bottom
        With bands, the start of an open top band and the end of an open bottom one. Alone, limits
        that replace the values beyond them; with `by`, they may map each stratum to its limit.
    top_quantile, bottom_quantile
        The same limits as quantiles, rounded so as to be no record's value.
    tail
        Without bands: replace a tail by its limit, or by its weighted mean, which keeps totals.
    by
        Without bands: a column whose levels each get their own limits and means. It is published.
    keep_signs
        Without bands: leave zeros alone, and refuse a limit that would change a sign. By default
        that holds for amounts, but not for small whole numbers such as ages.
    household
        For a column that members share: the least numbers of holders then count households.
    weight
        The survey weight, which the release then carries.
    """
    release = as_input(data, columns=[column, by, household, weight], allows=[Step])
    release = release.with_design(weight=weight)
    require_choice("tail", tail, ("limit", "mean"))
    sides = Side("top", top, top_quantile), Side("bottom", bottom, bottom_quantile)
    ways = sum(way is not None for way in (width, breaks, groups))
    has_limit = any(x is not None for x in (top, bottom, top_quantile, bottom_quantile))
    if ways > 1 or not (ways or has_limit) or (groups is not None and has_limit):
        raise InputError("Give one of width, breaks and groups; or top or bottom for numbers.")
    if (other is not None and groups is None) or (ways and (tail == "mean" or by is not None)):
        raise InputError("other goes only with groups; tail and by only with top or bottom alone.")
    Holders.of(release.table, household, [column, by])
    history = [step for step in release.mechanism if column in step.changes]
    step: Bands | Groups | TailCodes
    if any(isinstance(s, StratumTails) for s in history) or (
        by is not None and not all(isinstance(s, Noise | Rounding) for s in history)
    ):
        raise InputError(
            f"Codes by stratum must be the only recoding of {column!r}, and come last."
        )
    if groups is not None:
        step = _groups(column, groups, other, household)
    elif any(isinstance(s, Bands) for s in history):
        raise InputError(f"{column!r} is in bands already. Give bands and limits in one step.")
    elif ways:
        held = Held.of(release, column, household)
        step = _bands(release, column, width, breaks, *limits(*sides, held))
        step = msgspec.structs.replace(step, household=household)
        after = step.apply(release.table)  # first, since it refuses a value that is in no band
        step = with_means(step, held)
        _require_counted_levels(release, step)
        return recoded(release, step, after)
    else:
        held = Held.of(release, column, household)
        keeps = are_amounts(held.values) if keep_signs is None else keep_signs
        coding = Coding(*sides, by_mean=tail == "mean", keeps_signs=keeps)
        if by == column:
            raise InputError("by must be another column.")
        if by is not None:
            return recoded(release, *coding.by_stratum(release, held, by, household))
        step = coding.step(held, household)
    _require_counted_levels(release, step)
    return recoded(release, step, step.apply(release.table))


def recoded(release: Release, step: AnyRecoding, after: Categories) -> Release:
    """The release after a step that turned its column into `after`."""
    table, column = release.table, step.column
    before = (table.categories if isinstance(step, Groups) else table.quantities)(column)
    table = table.with_column(column, after, relabel=not isinstance(step, TailCodes | StratumTails))
    if isinstance(step, Groups):  # a level that is left on its own keeps its label
        labels = release.table.variable(column).labels
        alone = [new for new, old in step.groups.items() if list(old) == [new] and new in labels]
        table = table.with_labels(column, {level: labels[level] for level in alone})
    pairs = find_cells([after.codes, before.codes])
    merged = np.bincount(pairs.codes[:, 0]) > 1
    return release.then(
        step, table, Hidden(column, "recoding", before, merged[after.codes], after.codes)
    )


def _require_counted_levels(release: Release, step: Recoding) -> None:
    """An earlier suppression may have blanked all of a level, which its counts still list."""
    history = [earlier for earlier in release.mechanism if step.column in earlier.changes]
    if history and isinstance(history[-1], Suppression):
        try:
            step.of_levels(list(history[-1].counts.get(step.column, ())))
        except InputError:
            raise InputError(
                f"The recoding leaves out a level of {step.column!r} that is wholly suppressed. "
                "Cover every original level, or recode before suppressing."
            ) from None


def _groups(column: str, groups: GroupMap, other: str | None, household: str | None) -> Groups:
    members = read_groups(groups)
    rest = None if other is None else spell(other)
    if any(label in BLANKS for label in (*members, rest)):
        raise InputError("A group cannot be named like a blank. Choose another name.")
    return Groups(column=column, groups=members, other=rest, household=household)


def _bands(
    release: Release,
    column: str,
    width: float | None,
    breaks: Sequence[float] | None,
    top: float | None,
    bottom: float | None,
) -> Bands:
    ends = [] if breaks is None else require_rising("breaks", breaks)
    if width is not None and require_number("width", width) <= 0:
        raise InputError(f"width must be above 0, not {width!r}.")
    finite = tuple(end for end in ends if math.isfinite(end))
    if breaks is not None and not finite:
        raise InputError("breaks must include a finite number.")
    bands = Bands(
        column=column,
        width=None if width is None else float(width),
        breaks=finite,
        top=finite[-1] if top is None and math.inf in ends else top,
        bottom=finite[0] if bottom is None and -math.inf in ends else bottom,
    )
    # A band that holds an earlier top or bottom code also holds everything beyond it.
    for step in release.mechanism:
        if isinstance(step, TailCodes) and step.column == column:
            lower, upper = bands.edges(np.array([step.top, step.bottom], np.float64))
            if np.isfinite(lower[0]):
                bands = msgspec.structs.replace(bands, top=float(lower[0]))
            if np.isfinite(upper[1]):
                bands = msgspec.structs.replace(bands, bottom=float(upper[1]))
    return bands
