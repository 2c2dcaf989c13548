"""A second look at a written data file: does it bear out what the mechanism claims?

This reads the text back and uses plain Python on it. It shares no logic with the code that did
the protecting, so that one mistake cannot pass both.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from offstat.core.errors import UnsafeError
from offstat.io.codebook import Blank
from offstat.release.steps import (
    LEAST_HOLDERS,
    Bands,
    Groups,
    MeanWeights,
    Microaggregation,
    Pram,
    Recoding,
    Step,
    Suppression,
    TailCodes,
)

Columns = Mapping[str, Sequence[str]]
_BLANKS = frozenset(Blank)


def verify(path: Path, names: Sequence[str], mechanism: Sequence[Step]) -> None:
    """Raise unless the file at `path`, whose columns are `names`, keeps every step's promise."""
    needed = {name for step in mechanism for name in step.names}
    if not needed:
        return
    text = pd.read_csv(
        path, header=0, names=list(names), usecols=list(needed), dtype=object, na_filter=False
    )
    columns = {name: text.pop(name).tolist() for name in needed}
    for place, step in enumerate(mechanism):
        for fault in _faults(step, mechanism[place + 1 :], columns):
            raise UnsafeError(
                f"Nothing was written, because the data do not match their mechanism: {fault}. "
                "Protect the original data again, and do not edit the release."
            )


def _faults(step: Step, later: Sequence[Step], columns: Columns) -> Iterator[str]:
    if isinstance(step, Suppression):
        yield from _suppression_faults(step, later, columns)
    elif isinstance(step, Microaggregation):
        if not any(set(s.changes) & set(step.columns) for s in later):
            yield from _group_faults(step, columns)
    elif isinstance(step, MeanWeights):
        if not step.adjustment_only and not _are_averaged(step, columns):
            yield f"{step.column} differs among rows with the same keys"
    elif isinstance(step, Recoding | Pram):
        if any(isinstance(s, Recoding) and s.column == step.column for s in later):
            return
        values = {value.removeprefix("'") for value in set(columns[step.column]) - _BLANKS}
        if not all(_is_possible(step, value) for value in values):
            yield f"{step.column} has a value that its {step.kind} step cannot give"


def _is_possible(step: Step, value: str) -> bool:
    try:
        if isinstance(step, Bands):
            lower, upper = map(float, value[1:-1].split(","))
            return _is_edge(step, lower) and _is_edge(step, upper) and lower < upper
        if isinstance(step, TailCodes):
            above = step.top is not None and float(value) > step.top
            below = step.bottom is not None and float(value) < step.bottom
            return not (above or below) or float(value) in (step.top_mean, step.bottom_mean)
    except ValueError:
        return False
    if isinstance(step, Groups):
        return value in {name.removeprefix("'") for name in (*step.groups, step.other or "")}
    return isinstance(step, Pram) and value in {name.removeprefix("'") for name in step.levels}


def _is_edge(step: Bands, edge: float) -> bool:
    if math.isinf(edge) or edge in (step.top, step.bottom):
        return True
    if (step.top is not None and edge > step.top) or (
        step.bottom is not None and edge < step.bottom
    ):
        return False
    if step.width is None:
        return edge in step.breaks
    return math.isclose(edge / step.width, round(edge / step.width), abs_tol=1e-6)


def _suppression_faults(
    step: Suppression, later: Sequence[Step], columns: Columns
) -> Iterator[str]:
    for name, counts in step.counts.items():
        if any(count < LEAST_HOLDERS for count in counts.values()):
            yield f"the counts of {name} name a rare level"
    for name in step.names:
        claimed = sum(s.blanks.get(name, 0) for s in (step, *later) if isinstance(s, Suppression))
        if columns[name].count(Blank.SUPPRESSED) < claimed:
            yield f"{name} has fewer blanks than were made"
    for key, names in step.linked.items():
        for name in names:
            pairs = zip(columns[key], columns[name], strict=True)
            if not later and any(a == Blank.SUPPRESSED != b for a, b in pairs):
                yield f"{name} is visible where {key} is suppressed"
    # Later PRAM, or later blanks in some of the keys, split groups without disclosing more.
    redrawn = {name for s in later if isinstance(s, Pram) for name in s.changes}
    exact = step.rule == "pooled" and not any(isinstance(s, Suppression) for s in later)
    for keys in step.key_sets:
        rows = Counter(zip(*(columns[key] for key in keys if key not in redrawn), strict=True))
        short = [row for row, count in rows.items() if count < step.k]
        if short and (exact or _fewest_matches(short, rows) < step.k):
            yield f"a row of keys occurs fewer than {step.k} times"


def _fewest_matches(wanted: list[tuple[str, ...]], rows: Counter[tuple[str, ...]]) -> int:
    """The least number of records that match one of `wanted`, if a blank matches anything."""
    records = list(rows.elements())
    holders: dict[tuple[int, str], bytearray] = defaultdict(
        lambda: bytearray(len(records) // 8 + 1)
    )
    for record, row in enumerate(records):
        for place in enumerate(row):
            holders[place][record // 8] |= 1 << record % 8
    bits = defaultdict(int, {place: int.from_bytes(held) for place, held in holders.items()})
    fewest = len(records)
    for row in wanted:
        matches = -1
        for key, value in enumerate(row):
            if value != Blank.SUPPRESSED:
                matches &= bits[key, value] | bits[key, Blank.SUPPRESSED.value]
        fewest = fewest if matches < 0 else min(fewest, matches.bit_count())
    return fewest


def _group_faults(step: Microaggregation, columns: Columns) -> Iterator[str]:
    """Each row of values must occur k times; one with blanks, k times in each value that it has."""
    rows = Counter(zip(*(columns[name] for name in step.columns), strict=True))
    short = [row for row, count in rows.items() if count < step.k]
    held = [Counter(columns[name]) for name in step.columns] if short else []
    for row in short:
        if any(x not in _BLANKS and n[x] < step.k for x, n in zip(row, held, strict=True)):
            yield f"a value of {step.columns[0]} or its fellows occurs fewer than {step.k} times"


def _are_averaged(step: MeanWeights, columns: Columns) -> bool:
    rows = set(zip(*(columns[name] for name in (*step.keys, step.column)), strict=True))
    keys = [row[:-1] for row in rows if step.everywhere or Blank.SUPPRESSED in row]
    return len(keys) == len(set(keys))
