"""Round bands for a quantity, which start wherever a rule of the job changes its answer."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offstat.core.checks import require_number, require_rising
from offstat.io.categories import Categories
from offstat.io.rules import Rule
from offstat.io.scales import round_above
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS
from offstat.release.steps.recoding import band_edges, tidy
from offstat.workflow.roles import Roles

MOST_BANDS, MOST_EDGES = 20, 10_000
TAIL = 0.01

_BAND = re.compile(r"\[-?[\d.]+, (?:-?[\d.]+|inf)\)")


def bands(name: str, column: Categories, coarseness: int = 0) -> dict[str, Any]:
    """A recoding into at most 20 round bands, or wider ones, with the outer 1% in open bands."""
    values = column.values.to_numpy(np.float64)
    counts = column.counts[: values.size]
    tail = min(max(TAIL, LEAST_HOLDERS / counts.sum()), 0.25)
    low, high = np.quantile(values, [tail, 1 - tail], weights=counts, method="inverted_cdf")
    width = round_above(((high - low) or np.ptp(values)) / MOST_BANDS * (1 - 1e-9))
    for _ in range(coarseness):
        width = round_above(width)
    first, last = math.floor(low / width), math.floor(high / width)
    step = {
        "step": "recode",
        "column": name,
        "width": width,
        "top": edge(max(last, first + 1), width),
    }
    if values[0] < first * width and last > first + 1:
        step["bottom"] = edge(first + 1, width)
    return step


def band_starts(step: Mapping[str, Any], column: Categories) -> Sequence[float]:
    """The inner edges of the bands that a step from `bands` makes."""
    width, lowest = step["width"], float(column.values[0])
    first = round(step["bottom"] / width) if "bottom" in step else math.floor(lowest / width) + 1
    last = round(step["top"] / width)
    return [edge(i, width) for i in range(max(first, last - 2 * MOST_BANDS), last + 1)]


def edge(place: int, width: float) -> float:
    """A multiple of the width, without the noise of floating point."""
    return float(tidy(np.array([place * width]))[0])


def rule_starts(name: str, column: Categories, roles: Roles) -> list[float]:
    """The values of a column at which the job's rules change their answer, or a margin's class."""
    job = roles.job
    rules = map(Rule.of, (*job.applies.values(), *job.edits, *job.derived.values()))
    is_whole = not np.any(column.values.to_numpy(np.float64) % 1)
    starts = {start for rule in rules for start in rule.starts(name, is_whole=is_whole)}
    for key, totals in job.calibrate.items():
        for side in key.split(":"):
            if isinstance(totals, Mapping) and totals:
                own = [str(x) for x in totals if side == name and _BAND.fullmatch(str(x))]
                starts |= {band_edges(band)[0] for band in own}
                totals = next(iter(totals.values()))
    return sorted(start for start in starts if column.values[0] < start <= column.values[-1])


def within_rules(arguments: dict[str, Any], release: Release, roles: Roles) -> dict[str, Any]:
    """A recoding with a band split wherever a rule would show on which side a value lies."""
    column, width = release.table.categories(arguments["column"]), arguments.get("width")
    if not (width or arguments.get("breaks")) or not column.is_numeric or not len(column.values):
        return arguments
    if not (starts := rule_starts(arguments["column"], column, roles)):
        return arguments
    top, bottom = (arguments.get(side) for side in ("top", "bottom"))
    if width is None:
        edges = require_rising("breaks", arguments["breaks"])
    else:
        low, high = (
            x / require_number("width", width, least=1e-100) for x in column.values[[0, -1]]
        )
        places = range(math.floor(low), math.floor(high) + 2)
        edges = [edge(place, width) for place in places[:MOST_EDGES]]
    tails = [require_number("A limit", x) for x in (bottom, top) if x is not None]
    inner = [x for x in edges if (bottom is None or x > bottom) and (top is None or x < top)]
    ends = [-math.inf] * (bottom is not None) + [math.inf] * (top is not None)
    rest = {n: x for n, x in arguments.items() if n not in ("width", "top", "bottom")}
    return {**rest, "breaks": sorted({*inner, *tails, *ends, *starts})}
