"""Special uniques (SUDA): records that stand out on only a few of their keys."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.checks import require_whole
from offstat.core.errors import InputError, counted
from offstat.protect import minimal_sets
from offstat.protect.risk.survey import Survey, read_survey
from offstat.release.inputs import DataLike
from offstat.results import charts
from offstat.results.page import Page, Section
from offstat.results.posterior import exact
from offstat.results.result import Result

MOST_SETS = 2**17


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
    score, by_key = minimal_sets.scores(survey.cells.codes, survey.cells.size, largest)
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
