"""Leaks of single records, which R² cannot see."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from offstat.core.arrays import Flags, Floats, Ints
from offstat.protect.outputs.columns import Column
from offstat.protect.outputs.limits import CHANCE, Verdict
from offstat.protect.outputs.request import LEAST_PART, Model, Request
from offstat.protect.outputs.spans import Span

ALONE, APART = 1 - 1e-6, 0.9
"""Leverages at which outputs are, in effect, a dummy for one record."""
ROUNDING = 1e-8
DISTINCTIVE = 100
"""A match needs three digits, so that zeros, counts and labels do not make one."""
NEARBY, LEAST_MOVED = 20_000, 30
"""The first records, among which moved values are sought, and how many of them make a find."""
_SCALES: dict[str, Callable[[Floats], Floats]] = {
    "raw": lambda x: x,
    "log": np.log,
    "log1p": np.log1p,
}


class Exposure(NamedTuple):
    """Records that an output gives away.

    `errors` are the output less what it gives away, over all records: noise that is to hide these
    records among the others must be as large. They are None if that is not known.
    """

    kind: Literal["model", "copy", "order", "moved", "close", "alone"]
    verdict: Verdict
    rows: Ints
    variable: str | None = None
    output: str | None = None
    leverage: float = 1.0
    errors: Floats | None = None


def exposures(request: Request) -> list[Exposure]:
    """All that the tests of single records find."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        found = [x for model in request.models for x in _of_model(request, model)]
        return [*found, *_copies(request), *_few(request), *_moved(request), *_of_outputs(request)]


def _of_model(request: Request, model: Model) -> Iterator[Exposure]:
    """A fitted value is a weighted mean of the outcome, in which leverage is the record's share."""
    limits, output = request.limits, model.output
    leverage = float(np.nanmax(model.leverage))
    if (verdict := limits.of_leverage(leverage)) == "pass":
        return
    rows = np.flatnonzero(model.leverage > limits.review_leverage + 1e-9)
    errors = None if model.outcome is None else output.values - model.outcome
    if errors is None:  # the outcome is taken to be the confidential column that it fits best
        gaps = [(output.values - x.values, x.values) for x in _amounts(request)]
        errors = (
            min(gaps, key=lambda x: np.nanmean(x[0] ** 2) / np.nanvar(x[1]))[0] if gaps else None
        )
    yield Exposure("model", verdict, rows, None, output.name, leverage, errors)


def _copies(request: Request) -> Iterator[Exposure]:
    """Cells that equal the record's own value, or its logarithm, more often than by chance."""
    amounts = _amounts(request)
    outputs = [(x, _resolution(x.values)) for x in request.outputs if not x.is_category]
    margins = [np.maximum(step / 2, ROUNDING * np.abs(x.values)) for x, step in outputs]
    gaps = np.empty(request.parts[0].rows.size)
    for column in amounts:
        for name, scale in _SCALES.items():
            values = scale(column.values)
            for (output, step), margin in zip(outputs, margins, strict=True):
                np.abs(np.subtract(output.values, values, gaps), gaps)
                rows = np.flatnonzero(gaps <= margin)
                rows = rows[np.abs(values[rows]) > DISTINCTIVE * step]
                if not rows.size:
                    continue
                expected = _by_chance(output.values, values, step, margin)
                tests = len(amounts) * len(outputs) * (1 if name == "raw" else 4)
                if special.pdtrc(rows.size - 1, expected) * tests < CHANCE:
                    errors = np.where(np.isfinite(values), output.values - values, np.nan)
                    yield Exposure("copy", "refuse", rows, column.name, output.name, 1, errors)


def _by_chance(output: Floats, values: Floats, step: float, margin: Floats) -> float:
    """The matches to expect, from the near misses and from round numbers that both hold."""
    usable = np.isfinite(values) & ~np.isnan(output) & (np.abs(values) > DISTINCTIVE * step)
    output, values, margin = output[usable], values[usable], margin[usable]
    window = np.maximum(0.1 * np.minimum(np.abs(values), values.std()), 10 * margin)
    near = np.sum((margin / window)[np.abs(output - values) <= window])
    distinct, holders = np.unique(output, return_counts=True)
    is_round = (holders > 1) | (step >= 1)
    distinct, holders = distinct[is_round], holders[is_round]
    ordered = np.sort(values)
    pairs = holders @ (ordered.searchsorted(distinct, "right") - ordered.searchsorted(distinct))
    own = np.isin(output[output == values], distinct).sum()
    return float(near + (pairs - own) / values.size)


def _resolution(values: Floats) -> float:
    """The power of ten that the values are rounded to, or 0."""
    given = values[np.abs(values) > 0]
    sample = given[:: given.size // 2000 + 1]
    for step in 10.0 ** np.arange(6, -9, -1):
        units = sample / step
        if np.all((np.abs(units - np.round(units)) < 1e-4) & (np.abs(units) > 0.5)):
            return float(step)
    return 0.0


def _few(request: Request) -> Iterator[Exposure]:
    """An output that is constant but for a few records, whose amounts it follows."""
    amounts = _amounts(request)
    for output in (x for x in request.outputs if not x.is_category):
        unusual = np.flatnonzero(output.unusual())
        for column in amounts if unusual.size < min(LEAST_PART, output.given.sum() / 2) else ():
            rows = unusual[column.given[unusual]]
            tests = len(amounts) * len(request.outputs)
            if _chance_of_following(output.values[rows], column.values[rows]) * tests < CHANCE / 10:
                yield Exposure("order", "refuse", rows, column.name, output.name)


def _chance_of_following(output: Floats, values: Floats) -> float:
    """How likely unrelated numbers are to keep the values' order, or to lie on a line with them."""
    distinct = min(np.unique(output).size, np.unique(values).size)
    steps = np.diff(output[np.argsort(values)])
    if distinct < 3 or not ((steps >= 0).all() or (steps <= 0).all()):
        return 1.0
    # Small whole numbers often fall on a line.
    is_fine = all(np.ptp(x) > DISTINCTIVE * _resolution(x) for x in (output, values))
    if is_fine and np.corrcoef(output, values)[0, 1] ** 2 > 1 - 1e-12:
        return 0.0
    return 2 / math.factorial(distinct)


def _moved(request: Request) -> Iterator[Exposure]:
    """A column's own values, lagged, reversed or sorted: rows that a requester can put back."""
    outputs = [(x.name, *_lone_values(x)) for x in request.outputs if not x.is_category]
    for column in _amounts(request):
        values, homes = _lone_values(column)
        for name, listed, rows in outputs if values.size else ():
            places = values.searchsorted(listed).clip(max=values.size - 1)
            is_moved = (values[places] == listed) & (homes[places] != rows)
            if is_moved.sum() < max(LEAST_MOVED, 0.8 * listed.size):
                continue
            order = places[is_moved][rows[is_moved].argsort()]
            if _mostly_one_way(order) or _mostly_one_way(homes[order]):
                yield Exposure("moved", "refuse", np.sort(homes[order]), column.name, name)


def _lone_values(column: Column) -> tuple[Floats, Ints]:
    """The values that one record holds, in order, and their rows."""
    rows = np.argsort(column.values[:NEARBY])[: column.given[:NEARBY].sum()]
    rises = np.diff(column.values[rows], prepend=-np.inf, append=np.inf) > 0
    rows = rows[rises[:-1] & rises[1:]]
    return column.values[rows], rows


def _mostly_one_way(values: Ints) -> bool:
    steps = np.sign(np.diff(values))
    return bool(abs(steps.mean()) > 0.8)


def _of_outputs(request: Request) -> Iterator[Exposure]:
    """Records with high leverage in the outputs themselves.

    Harmless skewed outputs have those too. So one counts only if it is alone, or if the
    output that makes it stand out is closer to its confidential value than chance would put it.
    """
    limits, whole = request.limits, request.parts[0].rows
    before = [x.of_rows(whole) for x in (*request.known, *request.received)]
    outputs, place = [x.of_rows(whole) for x in request.outputs], np.flatnonzero(whole)
    base = Span.of(before, place.size)
    leverage = Span.of([*before, *outputs], place.size).added_leverage(base)
    if leverage.max() <= limits.review_leverage:
        return
    candidates = []
    for output, full in zip(outputs, request.outputs, strict=True):
        if not output.is_category:
            share = base.residuals(output.filled()) ** 2
            stands_out = (share > limits.review_leverage * share.sum()) & output.given
            candidates += [(full, row) for row in np.flatnonzero(stands_out)]
    is_alone = _alone(leverage, outputs)
    if is_alone.any():
        yield Exposure("alone", "refuse", place[is_alone])
    amounts = _amounts(request)
    for column in amounts:
        for output, row in candidates:
            if (verdict := limits.of_leverage(leverage[row])) == "pass":
                continue
            for guess, scale in ((output.values, "raw"), (np.exp(output.values), "log")):
                gaps = np.abs(guess[place[row]] / column.values - 1) / limits.within
                chance = np.sum(gaps < 1) / column.given.sum() * gaps[place[row]]
                if gaps[place[row]] < 1 and chance * len(candidates) * len(amounts) < CHANCE:
                    errors = output.values - _SCALES[scale](column.values)
                    errors[np.isinf(errors)] = np.nan
                    rows, share = place[[row]], leverage[row]
                    yield Exposure("close", verdict, rows, column.name, output.name, share, errors)


def _alone(leverage: Floats, outputs: Sequence[Column]) -> Flags:
    """The records that stand apart wholly, or nearly so without being a giant in any output."""
    is_giant, is_only_blank = np.zeros((2, leverage.size), np.bool_)
    for output in outputs:
        is_giant[[np.nanargmin(output.values), np.nanargmax(output.values)]] = True
        is_only_blank |= ~output.given & (np.sum(~output.given) == 1)
    is_apart = (leverage > max(APART, 10 * leverage.mean())) & ~is_giant
    return np.asarray(((leverage > ALONE) | is_apart) & ~is_only_blank)


def _amounts(request: Request) -> list[Column]:
    return [column for column in request.confidential if not column.is_category]
