"""Special uniques (SUDA): records that stand out on only a few of their keys."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.checks import require_whole
from offstat.core.errors import InputError, counted
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint
from offstat.protect.risk.survey import Survey, read_survey
from offstat.release.inputs import DataLike
from offstat.results import charts
from offstat.results.page import Page, Section
from offstat.results.posterior import exact
from offstat.results.result import Result

MOST_SETS = 2**17
WORK_A_CALL = 50_000_000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SpecialUniques(Result):
    """SUDA scores.

    Attributes
    ----------
    records
        On the input's index: `score`, and `dis_score` if the population is known.
    contributions
        For each key, the percentage of the total score from minimal unique sets that hold it.
    """

    records: pd.DataFrame
    contributions: "pd.Series[float]"

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The number of records with a score, and the scores' total. Both are exact."""
        score = self.records["score"]
        return exact({"scored": (score > 0).sum(), "total_score": score.sum()})

    def finding(self) -> str:
        scored = int((self.records["score"] > 0).sum())
        if not scored:
            return "No record is unique on the keys."
        return (
            f"Of {counted(len(self.records), 'record')}, {scored:,} stand out on the keys. "
            f"{self.contributions.idxmax()} plays the largest part."
        )

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"records": self.records, "contributions": self.contributions.to_frame()}

    def page(self) -> Page:
        shares = self.contributions.sort_values(ascending=False)
        caption = "A set of keys counts for each key in it, so the shares add up to over 100%."
        chart = charts.bars(list(shares.index), {"": shares}, "Share of the score (%)", caption)
        meaning = (
            "A record scores for each smallest set of keys on which it is unique, and scores more "
            "the smaller the set. Recoding the keys at the top of the chart helps most."
        )
        sections = [
            Section("Scores", [meaning, self.summary()[["estimate"]]]),
            Section("Keys", [chart]),
        ]
        return Page(title="Special uniques", finding=self.finding(), sections=sections)


def special_uniques(
    data: DataLike,
    *,
    keys: Sequence[str],
    largest: int | None = None,
    weight: str | None = None,
    population: float | None = None,
) -> SpecialUniques:
    """Score records by the smallest sets of keys on which they are unique (SUDA).

    Parameters
    ----------
    data
        The records. A missing value is a level of its own.
    keys
        The columns that an intruder may know. With J of them, a set of s scores (J - s)!.
    largest
        Look only at sets of up to this many keys.
    weight, population
        Either one adds DIS-SUDA, an estimate of the chance that a unique match is right.
    """
    survey = read_survey(data, keys=keys, weight=weight, population=population, optional=True)
    width = len(survey.columns)
    largest = width if largest is None else min(require_whole("largest", largest), width)
    if sum(math.comb(width, size) for size in range(largest + 1)) > MOST_SETS:
        raise InputError(f"{width} keys have too many subsets. Set largest, for example to 4.")
    score, by_key = _scores(survey.cells.codes, survey.cells.size, largest)
    columns = {"score": score}
    if survey.is_sized:
        columns["dis_score"] = _dis_scores(survey, score)
    records = {name: values[survey.cells.of_record] for name, values in columns.items()}
    shares = 100 * by_key / max(score.sum(), 1)
    return SpecialUniques(
        origins=survey.table.origins,
        codebook=survey.table.entries(survey.columns),
        records=pd.DataFrame(records, survey.table.frame.index),
        contributions=pd.Series(shares, pd.Index(list(survey.columns), name="key"), name="percent"),
    )


def _dis_scores(survey: Survey, score: Floats) -> Floats:
    """Spread the file's chance of a right unique match (Skinner and Elliot) over the scores."""
    scored, fraction, dis = score > 0, survey.fraction, np.zeros(score.size)
    uniques, pairs = (np.count_nonzero(survey.cells.size == size) for size in (1, 2))
    if scored.any():
        wrong_matches = 2 * pairs * (1 - fraction) / fraction
        part = score[scored] ** -(1 + (8 - len(survey.columns)) / 20)
        dis[scored] = 1 / (1 + wrong_matches * part / part.sum()) if uniques else 0
    return dis


def _scores(codes: Codes, size: Ints, largest: int) -> tuple[Floats, Floats]:
    count, width = codes.shape
    # Keys with many levels split the groups first, which leaves the least to carry down.
    by_detail = np.argsort(codes.max(axis=0), kind="stable")
    columns = np.ascontiguousarray(codes.T[by_detail])
    rows = np.zeros((largest + 1, count), np.int32)
    ends = np.zeros((largest + 1, count + 1), np.int32)
    rows[0], ends[0, :2] = np.arange(count), (1, count)
    worth = np.array([float(math.factorial(width - depth)) for depth in range(width + 1)])
    score, by_key = np.zeros(count), np.zeros(width)
    newest, found, used = np.full(count, -1, np.int64), np.empty((4 * count, 2), np.int64), 0
    sets = _sets_in_order(width, largest)
    for batch in np.array_split(sets, 1 + sets.size * count // WORK_A_CALL):
        while batch.size:
            checkpoint()
            if len(found) < used + 2 * count:
                found = np.concatenate([found, np.empty_like(found)])
            done, used = _search(
                columns, size, batch, worth, rows, ends, newest, found, used, score, by_key
            )
            batch = batch[done:]
    return score, by_key[np.argsort(by_detail)]


def _sets_in_order(width: int, largest: int) -> Ints:
    """Bit masks in increasing order: each follows its subsets, and its parent is still at hand."""
    masks = np.zeros(1, np.int64)
    for key in range(width):
        masks = np.concatenate([masks, masks[np.bitwise_count(masks) < largest] | (1 << key)])
    return masks[1:]


@kernel
def _search(
    columns: Codes,
    size: Ints,
    sets: Ints,
    worth: Floats,
    rows: Codes,
    ends: Codes,
    newest: Ints,
    found: Ints,
    used: int,
    score: Floats,
    by_key: Floats,
) -> tuple[int, int]:
    """Split each set's parent groups by its lowest key, and score the cells that become unique.

    `rows[d]` lists the cells still grouped under the current set of d keys; `ends[d]` holds the
    number of groups and then their ends. `found` chains each cell's minimal sets from `newest`.
    Stops early if `found` could fill up; returns the sets done and the entries used.
    """
    width, count = columns.shape
    levels = columns.max() + 1
    held, uniques, place = (
        np.zeros(levels, np.int32),
        np.zeros(levels, np.int32),
        np.zeros(levels, np.int32),
    )
    seen = np.empty(levels + 1, np.int32)
    for done in range(sets.size):
        if used + count > len(found):
            return done, used
        mask, depth, key = sets[done], 0, 0
        for bit in range(width - 1, -1, -1):
            if mask >> bit & 1:
                depth, key = depth + 1, bit
        start = kept = groups = 0
        for group in range(1, ends[depth - 1, 0] + 1):
            end, distinct = ends[depth - 1, group], 0
            for i in range(start, end):
                cell = rows[depth - 1, i]
                level = columns[key, cell]
                seen[distinct] = level
                distinct += held[level] == 0
                held[level] += 1
                uniques[level] += size[cell] == 1
            for level in seen[:distinct]:
                place[level] = -1
                if held[level] > 1 and uniques[level] > 0 and key > 0:
                    place[level] = kept
                    kept += held[level]
                    groups += 1
                    ends[depth, groups] = kept
            for i in range(start, end):
                cell = rows[depth - 1, i]
                level = columns[key, cell]
                if place[level] >= 0:
                    rows[depth, place[level]] = cell
                    place[level] += 1
                elif held[level] == 1 and uniques[level] == 1:
                    entry = newest[cell]
                    while entry >= 0 and found[entry, 0] & ~mask:
                        entry = found[entry, 1]
                    if entry < 0:
                        found[used, 0], found[used, 1] = mask, newest[cell]
                        newest[cell], used = used, used + 1
                        score[cell] += worth[depth]
                        for bit in range(width):
                            by_key[bit] += worth[depth] * (mask >> bit & 1)
            for level in seen[:distinct]:
                held[level] = uniques[level] = 0
            start = end
        ends[depth, 0] = groups
    return sets.size, used
