"""Recoding: bands, merged categories, and top and bottom codes."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec
import numpy as np

from offstat.core.arrays import Floats
from offstat.core.checks import require_choice, require_number, require_rising
from offstat.core.errors import InputError
from offstat.io.categories import spell
from offstat.io.codebook import BLANKS
from offstat.protect.range_means import values_and_weights, with_means
from offstat.release.inputs import DataLike, as_input
from offstat.release.leaks import Hidden
from offstat.release.release import Release
from offstat.release.steps import (
    LEAST_HOLDERS,
    Bands,
    Groups,
    Recoding,
    Step,
    Suppression,
    TailCodes,
)
from offstat.release.steps.recoding import GroupMap, read_groups, tidy

Tail: TypeAlias = Literal["limit", "mean"]


def recode(
    data: DataLike,
    *,
    column: str,
    width: float | None = None,
    breaks: Sequence[float] | None = None,
    groups: GroupMap | None = None,
    other: str | None = None,
    top: float | None = None,
    bottom: float | None = None,
    top_quantile: float | None = None,
    bottom_quantile: float | None = None,
    tail: Tail = "limit",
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
        that replace the values beyond them.
    top_quantile, bottom_quantile
        The same limits as quantiles, rounded so as to be no record's value.
    tail
        Without bands: replace a tail by its limit, or by its weighted mean, which keeps totals.
    weight
        The survey weight, which the release then carries.
    """
    release = as_input(data, columns=[column, weight], allows=[Step]).with_design(weight=weight)
    require_choice("tail", tail, ("limit", "mean"))
    top = _limit(release, column, "top", top, top_quantile)
    bottom = _limit(release, column, "bottom", bottom, bottom_quantile)
    if top is not None and bottom is not None and bottom >= top:
        raise InputError("bottom must be below top.")
    ways = sum(way is not None for way in (width, breaks, groups))
    has_limit = top is not None or bottom is not None
    if ways > 1 or not (ways or has_limit) or (groups is not None and has_limit):
        raise InputError("Give one of width, breaks and groups; or top or bottom for numbers.")
    if (other is not None and groups is None) or (tail == "mean" and ways):
        raise InputError("other goes only with groups, and tail only with top or bottom alone.")
    step: Bands | Groups | TailCodes
    if groups is not None:
        step = _groups(column, groups, other)
    elif any(isinstance(s, Bands) and s.column == column for s in release.mechanism):
        raise InputError(f"{column!r} is in bands already. Give bands and limits in one step.")
    elif ways:
        step = _bands(release, column, width, breaks, top, bottom)
    else:
        step = _tail_codes(release, column, top, bottom, tail)
    before = (release.table.categories if groups is not None else release.table.quantities)(column)
    after = step.apply(release.table)
    _require_counted_levels(release, step)
    if not isinstance(step, Groups):
        step = with_means(release, step)
    table = release.table.with_column(column, after, relabel=not isinstance(step, TailCodes))
    if isinstance(step, Groups):  # a level that is left on its own keeps its label
        labels = release.table.variable(column).labels
        alone = [new for new, old in step.groups.items() if list(old) == [new] and new in labels]
        table = table.with_labels(column, {level: labels[level] for level in alone})
    merged = np.bincount(after.codes, 1 / before.counts[before.codes]) > 1.5
    return release.then(
        step, table, Hidden(column, "recoding", before, merged[after.codes], after.codes)
    )


def round_limit(near: float, taken: Floats, direction: int) -> float:
    """A number of two significant digits near `near`, nudged in `direction` until not `taken`."""
    unit = 10.0 ** (math.floor(math.log10(abs(near))) - 1) if near else 1.0
    limit = round(near / unit) * unit
    while (tidy(np.array([limit])) == taken).any():
        limit, unit = limit + direction * unit / 2, unit / 10
    return float(tidy(np.array([limit]))[0])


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


def _limit(
    release: Release, column: str, side: str, value: float | None, quantile: float | None
) -> float | None:
    if quantile is None:
        return None if value is None else require_number(side, value)
    if value is not None:
        raise InputError(f"Give {side} or {side}_quantile, not both.")
    require_number(f"{side}_quantile", quantile, least=0, most=1)
    values, weights = values_and_weights(release, column)
    if values.size < 2 * LEAST_HOLDERS:
        raise InputError(f"Column {column!r} has too few values for a quantile. Give {side}.")
    near = np.quantile(values, quantile, weights=weights, method="inverted_cdf")
    # Even rounded, a quantile in the far tail would describe the one or two records there.
    inner = np.sort(values)[[LEAST_HOLDERS - 1, -LEAST_HOLDERS]]
    return round_limit(float(np.clip(near, *inner)), values, -1 if side == "top" else 1)


def _groups(column: str, groups: GroupMap, other: str | None) -> Groups:
    members = read_groups(groups)
    rest = None if other is None else spell(other)
    if any(label in BLANKS for label in (*members, rest)):
        raise InputError("A group cannot be named like a blank. Choose another name.")
    return Groups(column=column, groups=members, other=rest)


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


def _tail_codes(
    release: Release, column: str, top: float | None, bottom: float | None, tail: Tail
) -> TailCodes:
    if tail == "limit":
        return TailCodes(column=column, top=top, bottom=bottom)
    values, weights = values_and_weights(release, column)
    means: list[float | None] = []
    for limit, beyond in (top, np.greater_equal), (bottom, np.less_equal):
        inside = np.zeros(values.size, np.bool_) if limit is None else beyond(values, limit)
        if 0 < inside.sum() < LEAST_HOLDERS:
            raise InputError(
                f"A tail of {column!r} has under {LEAST_HOLDERS} records, which its mean would "
                "disclose. Move the limit inwards, or use tail='limit'."
            )
        mean = np.average(values[inside], weights=weights[inside]) if inside.any() else None
        means.append(None if mean is None else float(mean))
    return TailCodes(column=column, top=top, bottom=bottom, top_mean=means[0], bottom_mean=means[1])
