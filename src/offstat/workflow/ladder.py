"""The candidates that are tried when a job lists none: a few recodings, each with a rising k."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from offstat.core.errors import listing
from offstat.io.categories import Categories, spell
from offstat.io.table import Table
from offstat.release.steps import LEAST_HOLDERS
from offstat.release.steps.recoding import tidy
from offstat.workflow.job import Candidate

RECODINGS = 3
MOST_BANDS, LEAST_NUMBERS = 20, 20
TAIL, SMALL_CATEGORY = 0.01, 0.01
OTHER = "small categories"


class Rungs(NamedTuple):
    """One recoding, to be tried with each k until it is safe."""

    name: str
    steps: list[dict[str, Any]]

    def candidates(
        self, least: int, records: int, keys: list[str], amounts: list[str]
    ) -> Iterator[Candidate]:
        """With k from `least` upwards. At k = 1 there is only the recoding.

        Amounts are grouped among rows with the same keys, so that k holds for both together.
        """
        k = least
        while k <= records:
            steps = list(self.steps)
            if k > 1 and keys:
                steps.append({"step": "suppress", "k": k})
            if k > 1 and amounts:
                steps.append({"step": "microaggregate", "k": k, "strata": keys})
            yield Candidate(name=f"{self.name}, k = {k}", steps=steps)
            k = 3 if k < 3 else int(_round_above(k))


def ladder(table: Table, keys: Mapping[str, Categories]) -> list[Rungs]:
    """No recoding, then ever wider bands; the wider ones also merge small categories."""
    numbers = {key: column for key, column in keys.items() if is_quantity(table, key, column)}
    merges = {key: step for key in keys if key not in numbers and (step := _merge(key, keys[key]))}
    rungs = [Rungs("no recoding", [])]
    for coarseness in range(RECODINGS):
        steps = [bands(key, column, coarseness) for key, column in numbers.items()]
        words = [f"{step['column']} in bands of {spell(step['width'])}" for step in steps]
        if coarseness > 0 and merges:
            steps += merges.values()
            words.append("small categories merged")
        if all(steps != rung.steps for rung in rungs):
            rungs.append(Rungs(listing(words), steps))
    return rungs


def is_quantity(table: Table, name: str, column: Categories) -> bool:
    """Whether a key is a number worth banding, rather than a category with numeric codes.

    Neighbouring values of a quantity are about equally common; those of codes are not.
    """
    if not column.is_numeric or len(column.values) < LEAST_NUMBERS:
        return False
    labels = table.variable(name).labels  # a quantity's labels only add a unit, as "25 years" does
    if (
        len({labels.get(x, x).removeprefix(x) for x in column.value_levels})
        > len(column.values) / 2
    ):
        return False
    counts = column.counts[: len(column.values)]
    pairs, gaps = counts[1:] + counts[:-1], np.abs(np.diff(counts))
    beyond_chance = np.maximum(gaps - np.sqrt(pairs), 0)
    return bool(
        (column.values.dtype.kind == "f" and np.any(column.values % 1))
        or np.median(counts) < 3
        or beyond_chance.sum() < 0.2 * pairs.sum()
    )


def bands(name: str, column: Categories, coarseness: int = 0) -> dict[str, Any]:
    """A recoding into at most 20 round bands, or wider ones, with the outer 1% in open bands."""
    values = column.values.to_numpy(np.float64)
    counts = column.counts[: values.size]
    tail = min(max(TAIL, LEAST_HOLDERS / counts.sum()), 0.25)
    low, high = np.quantile(values, [tail, 1 - tail], weights=counts, method="inverted_cdf")
    width = _round_above(((high - low) or np.ptp(values)) / MOST_BANDS * (1 - 1e-9))
    for _ in range(coarseness):
        width = _round_above(width)
    first, last = math.floor(low / width), math.floor(high / width)
    step = {
        "step": "recode",
        "column": name,
        "width": width,
        "top": _edge(max(last, first + 1), width),
    }
    if values[0] < first * width and last > first + 1:
        step["bottom"] = _edge(first + 1, width)
    return step


def band_starts(step: Mapping[str, Any], column: Categories) -> Sequence[float]:
    """The inner edges of the bands that a step from `bands` makes."""
    width, lowest = step["width"], float(column.values[0])
    first = round(step["bottom"] / width) if "bottom" in step else math.floor(lowest / width) + 1
    last = round(step["top"] / width)
    return [_edge(i, width) for i in range(max(first, last - 2 * MOST_BANDS), last + 1)]


def _edge(place: int, width: float) -> float:
    return float(tidy(np.array([place * width]))[0])


def _merge(name: str, column: Categories) -> dict[str, Any] | None:
    counts = column.counts[: len(column.values)]
    large = counts >= max(LEAST_HOLDERS, SMALL_CATEGORY * len(column.codes))
    if np.count_nonzero(~large) < 2 or not large.any():
        return None
    groups = {
        level: [level] for level, kept in zip(column.value_levels, large, strict=True) if kept
    }
    return {"step": "recode", "column": name, "groups": groups, "other": OTHER}


def _round_above(number: float) -> float:
    """The next of ..., 1, 2, 5, 10, 20, 50, ..."""
    power = math.floor(math.log10(number))
    return next(x for digit in (1, 2, 5, 10, 20) if (x := float(f"{digit}e{power}")) > number)
