"""The risk in published amounts, to an intruder who knows the true ones.

For each published row the intruder picks, among the people with those keys, the one whose amounts
are nearest. That is right if the nearest record of the sample is behind the row, and nobody
outside the sample is nearer still.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats, Ints
from offstat.core.cells import Cells, find_cells, side_by_side
from offstat.protect.risk.intruder import BELIEVED, MODEL_MARGIN, Exposure
from offstat.protect.risk.survey import Survey
from offstat.release.release import Release
from offstat.release.steps import Bands, Groups
from offstat.release.steps.recoding import band_edges

CLOSE = 0.1
NEIGHBOURS, MOST_ROWS = 10, 20_000
BLANK, APART = 1e4, 1e6
"""In standard deviations: where a blank lies, and how far one row of keys is from the next."""


def with_amounts(
    keys: Exposure, survey: Survey, release: Release, amounts: Sequence[str]
) -> Exposure:
    """Raise each record's risk from the keys to that of a link on the amounts, if it is higher."""
    if not amounts:
        return keys
    true = np.stack([survey.table.amounts(name) for name in amounts], axis=1)
    shown = np.stack([_as_read(release, name) for name in amounts], axis=1)
    codes = side_by_side([release.table.categories(n).codes for n in (*survey.columns, *amounts)])
    cell = find_cells(codes[:, : len(survey.columns)]).of_record
    in_sample, linked = _link_chances(true, shown, cell, find_cells(codes), survey.weights)
    risk = np.maximum(keys.risk, linked)
    added = float(risk.sum()) - keys.correct
    held = np.nan_to_num(true) != 0
    near = np.abs(shown - true)[held] <= CLOSE * np.abs(true[held])
    return keys._replace(
        correct=keys.correct + added,
        bound=keys.bound + added * (1 if survey.is_census else 1 + MODEL_MARGIN),
        claims=keys.claims + int(np.sum((linked >= BELIEVED) & (keys.risk < BELIEVED))),
        if_known=max(keys.if_known, float(in_sample.sum())),
        risk=risk,
        linked=float(linked.sum()),
        close=float(near.mean() * len(true)) if near.size else 0.0,
    )


def _as_read(release: Release, name: str) -> Floats:
    """The number that an intruder would take a published value for."""
    recodings = [s for s in release.mechanism if isinstance(s, Bands | Groups) and s.column == name]
    if not recodings:
        return release.table.amounts(name)
    column = release.table.categories(name)
    middles = np.full(column.size, np.nan)
    if isinstance(recodings[-1], Bands):
        ends = np.ma.masked_invalid([band_edges(level) for level in column.value_levels])
        middles[: len(ends)] = ends.mean(axis=1)
    return middles[column.codes]


def _link_chances(
    true: Floats, shown: Floats, cell: Ints, rows: Cells, weights: Floats
) -> tuple[Floats, Floats]:
    """Each record's chance of a right link, if the sample is known and if it is not.

    In a large file only some rows are tried, spread evenly, and the others get their mean.
    """
    from scipy.spatial import KDTree

    frame = pd.DataFrame(true)
    centre, spread = frame.mean().to_numpy(), frame.std().replace(0, 1).fillna(1).to_numpy()
    people, published = (
        np.column_stack([np.nan_to_num((x - centre) / spread, nan=BLANK), cell * APART])
        for x in (true, shown)
    )
    tried = np.unique(np.linspace(0, len(rows.size) - 1, MOST_ROWS).astype(np.int64))
    member = np.unique(rows.of_record, return_index=True)[1][tried]
    ranks = np.arange(1, min(NEIGHBOURS, len(true)) + 1)
    distance, person = KDTree(people).query(published[member], ranks)
    is_nearest, comparable = distance <= distance[:, :1] * (1 + 1e-9), distance < BLANK / 2
    in_sample = np.sum(is_nearest & (rows.of_record[person] == tried[:, None]), 1) / is_nearest.sum(
        1
    )

    # The neighbours give the density of people, and so the outsiders expected inside the nearest.
    outsiders = np.maximum(weights[person] - 1, 0) * comparable
    reach = np.where(comparable, distance, 0).max(axis=1)
    differs = (people[person] != published[member][:, None]) & comparable[:, :, None]
    inside = np.divide(distance[:, 0], reach, out=np.zeros(reach.size), where=reach > 0)
    alone = np.exp(
        -outsiders.sum(axis=1) * inside ** np.maximum(differs.any(axis=1).sum(axis=1), 1)
    )
    alike = frame.groupby(list(frame), dropna=False)[0].transform("size").to_numpy()
    is_common = alike[person[:, 0]] >= NEIGHBOURS  # such as 0, which outsiders have too
    alone = np.where(is_common, 1 / (1 + outsiders.mean(axis=1)), alone)

    def by_record(chance: Floats) -> Floats:
        each = np.full(len(rows.size), chance.mean())
        each[tried] = chance
        return np.asarray((each / rows.size)[rows.of_record])

    return by_record(in_sample), by_record(in_sample * alone)
