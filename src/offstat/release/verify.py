"""A second look at a written data file: does it bear out what the mechanism claims?

This reads the text back and uses plain Python on it. It shares no logic with the code that did
the protecting, so that one mistake cannot pass both.
"""

import csv
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from offstat.core.errors import UnsafeError
from offstat.io.codebook import Blank
from offstat.release.steps import (
    LEAST_HOLDERS,
    Bands,
    Calibration,
    Groups,
    MaskStep,
    MeanWeights,
    MergedAreas,
    Microaggregation,
    NetworkSynthesis,
    Noise,
    NoisyCounts,
    OutputNoise,
    Pram,
    Recoding,
    RoundedCoordinates,
    Rounding,
    StandIn,
    Step,
    StratumTails,
    Structure,
    Suppression,
    Synthesis,
    TailCodes,
)
from offstat.release.verify_areas import area_faults
from offstat.release.verify_coordinates import coordinate_faults
from offstat.release.verify_counts import count_faults
from offstat.release.verify_design import Columns, calibration_faults, stand_in_faults
from offstat.release.verify_households import roster_faults, structure_faults
from offstat.release.verify_networks import synthesis_faults
from offstat.release.verify_noise import noise_faults

_BLANKS = frozenset(Blank)


def verify(path: Path, names: Sequence[str], mechanism: Sequence[Step]) -> None:
    """Raise unless the file at `path`, whose columns are `names`, keeps every step's promise."""
    needed = {name for step in mechanism for name in step.names}
    if not needed:
        return
    needed |= {_household(step) for step in mechanism} & set(names)
    text = pd.read_csv(
        path, header=0, names=list(names), usecols=list(needed), dtype=object, na_filter=False
    )
    columns = {name: text.pop(name).tolist() for name in needed}
    if any(isinstance(step, Synthesis) and step.changes for step in mechanism):
        _blank_the_redrawn(path.with_name("synthetic.csv"), columns)
    for place, step in enumerate(mechanism):
        faults = _faults(step, mechanism[place + 1 :], columns)
        if isinstance(step, NoisyCounts):
            faults = count_faults(step, names, len(mechanism), columns)
        for fault in faults:
            raise UnsafeError(
                f"Nothing was written, because the data do not match their mechanism: {fault}. "
                "Protect the original data again, and do not edit the release."
            )


def _blank_the_redrawn(path: Path, columns: dict[str, list[str]]) -> None:
    """What is left is real, and must keep the promise of a suppression."""
    with path.open(encoding="utf-8", newline="") as file:
        for row, name, first, *_ in itertools.islice(csv.reader(file), 1, None):
            column = columns[name if name in columns else name.removeprefix("'")]
            if column[int(row) - 1] == first:
                column[int(row) - 1] = Blank.SUPPRESSED.value


def _household(step: Step) -> str:
    if isinstance(step, MaskStep | Microaggregation | StandIn | RoundedCoordinates):
        return step.household or ""
    return ""


def _faults(step: Step, later: Sequence[Step], columns: Columns) -> Iterator[str]:
    if isinstance(step, Structure):
        yield from structure_faults(step, columns)
    elif isinstance(step, MergedAreas):
        yield from area_faults(step, columns)
    elif isinstance(step, Calibration):
        yield from calibration_faults(step, columns)
    elif isinstance(step, StandIn):
        yield from stand_in_faults(step, later, columns)
    elif isinstance(step, RoundedCoordinates):
        yield from coordinate_faults(step, later, columns)
    elif (home := _household(step)) in columns and home:
        for name in step.changes:
            if len(set(zip(columns[home], columns[name], strict=True))) > len(set(columns[home])):
                yield f"{name} differs within a household"
        one_each = dict(zip(columns[home], itertools.count())).values()
        columns = {name: [columns[name][row] for row in one_each] for name in step.names}
    if isinstance(step, StratumTails):
        yield from _stratum_faults(step, later, columns)
    elif isinstance(step, Noise):
        numbers = map(_number, set(columns[step.column]) - _BLANKS)
        is_last = not any(step.column in s.changes for s in later)
        if is_last and any(not math.isclose(float(f"{x:.6g}"), x, rel_tol=1e-12) for x in numbers):
            yield f"{step.column} has a value with more digits than noise leaves"
    elif isinstance(step, Suppression):
        yield from _suppression_faults(step, later, columns)
    elif isinstance(step, Microaggregation):
        if not any(set(s.changes) & set(step.columns) for s in later):
            yield from _group_faults(step, columns)
    elif isinstance(step, OutputNoise):
        if not any(set(s.changes) & set(step.columns) for s in later):
            yield from noise_faults(step, columns)
    elif isinstance(step, NetworkSynthesis):
        yield from synthesis_faults(step, later, columns)
    elif isinstance(step, MeanWeights):
        is_last = not any(isinstance(s, Calibration) for s in later)
        if (
            is_last
            and not (step.adjustment_only or step.household)
            and not _are_averaged(step, columns)
        ):
            yield f"{step.column} differs among rows with the same keys"
    elif isinstance(step, Recoding | Pram):
        after = [
            s
            for s in later
            if isinstance(s, Recoding | StratumTails | Microaggregation)
            and step.column in s.changes
        ]
        tails = [part for s in after for part in _tail_codes(s)]
        if after and not (isinstance(step, Rounding) and all(map(_tail_codes, after))):
            return
        codes = {x for t in tails for x in (t.top, t.bottom, t.top_mean, t.bottom_mean)}
        values = {value.removeprefix("'") for value in set(columns[step.column]) - _BLANKS}
        values = {value for value in values if not codes or _number(value) not in codes}
        if not all(_is_possible(step, value) for value in values):
            yield f"{step.column} has a value that its {step.kind} step cannot give"


def _tail_codes(step: Step) -> list[TailCodes]:
    if isinstance(step, StratumTails):
        return [*step.parts.values(), step.rest]
    return [step] if isinstance(step, TailCodes) else []


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _stratum_faults(step: StratumTails, later: Sequence[Step], columns: Columns) -> Iterator[str]:
    if any(step.by in s.changes for s in later):
        yield f"the limits of {step.column} would give away {step.by}, which was changed after them"
    for level, value in set(zip(columns[step.by], columns[step.column], strict=True)):
        part = step.parts.get(level) or step.parts.get(level.removeprefix("'"), step.rest)
        if value not in _BLANKS and not _is_possible(part, value):
            yield f"{step.column} has a value beyond the limits for its {step.by}"


def _is_possible(step: Step, value: str) -> bool:
    try:
        if isinstance(step, Bands):
            lower, upper = map(float, value[1:-1].split(","))
            return _is_edge(step, lower) and _is_edge(step, upper) and lower < upper
        if isinstance(step, TailCodes):
            above = step.top is not None and float(value) > step.top
            below = step.bottom is not None and float(value) < step.bottom
            kept = (step.top_mean, step.bottom_mean, 0 if step.keeps_zeros else None)
            return not (above or below) or float(value) in kept
        if isinstance(step, Rounding):
            if step.base is None:
                return float(f"{float(value):.{step.digits}g}") == float(value)
            steps = float(value) / step.base
            return math.isclose(steps, round(steps), rel_tol=1e-12)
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
        if step.rosters:
            yield from roster_faults(step, [key for key in keys if key not in redrawn], columns)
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
    """Each row of values must occur k times; a rarer one, k times in each value that it has."""
    rows = Counter(zip(*(columns[name] for name in step.columns), strict=True))
    short = [row for row, count in rows.items() if count < step.k]
    held = [Counter(columns[name]) for name in step.columns] if short else []
    free = _BLANKS | ({"0"} if step.keeps_signs else set())
    for row in short:
        if any(x not in free and n[x] < step.k for x, n in zip(row, held, strict=True)):
            yield f"a value of {step.columns[0]} or its fellows occurs fewer than {step.k} times"


def _are_averaged(step: MeanWeights, columns: Columns) -> bool:
    rows = set(zip(*(columns[name] for name in (*step.keys, step.column)), strict=True))
    keys = [row[:-1] for row in rows if step.everywhere or Blank.SUPPRESSED in row]
    return len(keys) == len(set(keys))
