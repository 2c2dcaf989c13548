"""The risk in published amounts, to an intruder who knows the true ones.

For each published row the intruder picks, among the people with those keys, the one whose amounts
are nearest. That is right if the nearest record of the sample is behind the row, and nobody
outside the sample is nearer still.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Floats, Ints
from offstat.core.cells import ANY, Cells, find_cells, side_by_side, sum_matches
from offstat.protect.risk.intruder import BELIEVED, MODEL_MARGIN, Exposure
from offstat.protect.risk.survey import Survey
from offstat.release.known import structure_of
from offstat.release.release import Release
from offstat.release.steps import Bands, Groups, Noise
from offstat.release.steps.recoding import band_edges

CLOSE = 0.1
NEIGHBOURS, MOST_ROWS = 10, 20_000
BLANK, APART = 1e4, 1e6
"""In standard deviations: where a blank lies, and how far one row of keys is from the next."""


def with_amounts(
    keys: Exposure,
    survey: Survey,
    release: Release,
    amounts: Sequence[str],
    groups: Ints | None = None,
) -> Exposure:
    """Raise each record's risk from the keys to that of a link on the amounts, if it is higher.

    `groups` numbers the records that look alike, if more than their own keys decides that.
    """
    if not amounts:
        return keys
    rows = release.input_rows
    true = np.stack([survey.table.amounts(name)[rows] for name in amounts], axis=1)
    shown = np.stack([as_read(release, name) for name in amounts], axis=1)
    known = (*survey.columns, *amounts)
    codes = side_by_side([release.table.categories(name).codes for name in known])
    cell = find_cells(codes[:, : len(survey.columns)]).of_record if groups is None else groups
    noise = {step.column: step.sd for step in release.mechanism if isinstance(step, Noise)}
    in_sample, linked = np.zeros((2, survey.records))
    weights = survey.weights[rows]
    if noise.keys() >= set(amounts):
        people = np.bincount(cell, weights).astype(np.float64)[cell]
        if groups is None and structure_of(release.mechanism).household:
            people = _fitting(release, list(survey.columns), weights)
        sds = np.array([noise[name] for name in amounts])
        in_sample[rows], linked[rows] = _chances_under_noise(shown, sds, people, weights)
    else:
        seen = np.where(np.isnan(shown), np.nan, true)  # a suppressed amount is no clue
        alike = find_cells(np.column_stack([cell, codes]))
        in_sample[rows], linked[rows] = _link_chances(seen, shown, cell, alike, weights)
    risk = np.maximum(keys.risk, linked)
    added = float(risk.sum()) - keys.correct
    held = np.nan_to_num(true) != 0
    near = np.abs(shown - true)[held] <= CLOSE * np.abs(true[held])
    return keys._replace(
        correct=keys.correct + added,
        bound=keys.bound + added * (1 if survey.is_census else 1 + MODEL_MARGIN),
        claims=keys.claims + int(np.sum((linked >= BELIEVED) & (keys.risk < BELIEVED))),
        if_known=max(keys.if_known, float(in_sample.sum()), float(risk.sum())),
        risk=risk,
        linked=float(linked.sum()),
        close=float(near.mean() * survey.records) if near.size else 0.0,
    )


def as_read(release: Release, name: str) -> Floats:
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


def _fitting(release: Release, keys: Sequence[str], weights: Floats) -> Floats:
    """The people whose keys fit each record's, where its blanks say nothing of its own values."""
    hidden = {h.column: h for h in release.hidden if h.by == "suppression"}
    true = [(hidden[n].truth if n in hidden else release.table.categories(n)).codes for n in keys]
    shown = [
        np.where(hidden[n].where, ANY, x) if n in hidden else x
        for n, x in zip(keys, true, strict=True)
    ]
    blind = [np.zeros(weights.size, np.int32)]
    cells, rows = (find_cells([*blind, *x]) for x in (true, shown))
    fitting = sum_matches(rows.codes, cells.codes, cells.total(weights)[:, None])
    return np.asarray(fitting[rows.of_record, 0])


def _chances_under_noise(
    shown: Floats, sds: Floats, with_keys: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Each record's chance of a right link, if the sample is known and if it is not.

    An intruder cannot tell who drew little noise, so the rivals are all the people with the
    record's keys, its zeros and signs, and amounts within the noise of its own. Their number is
    the share that those `with_keys` have of such people in the whole file.
    """
    from scipy.spatial import KDTree

    signs = find_cells(np.nan_to_num(np.sign(shown), nan=2).astype(np.int32))
    is_amount = np.nan_to_num(shown) != 0
    logs = np.log(np.where(is_amount, np.abs(shown), 1)) / sds
    every = np.column_stack([logs, signs.of_record * APART])
    place = find_cells([pd.factorize(column)[0] for column in every.T]).of_record
    points = np.empty((place.max() + 1, every.shape[1]))
    points[place] = every
    people, dimensions = np.bincount(place, weights), np.zeros(len(points))
    dimensions[place] = is_amount.sum(axis=1)
    distance, other = KDTree(points).query(points, np.arange(1, min(NEIGHBOURS, len(points)) + 1))
    is_alike = distance < APART / 2
    reach = np.maximum(np.where(is_alike, distance, 0).max(axis=1), 1e-9)
    # The volume of the noise, over that of the ball which holds the neighbours.
    ratio = special.gamma(dimensions / 2 + 1) * (math.sqrt(2) / reach) ** dimensions
    around = np.sum(people[other[:, 1:]] * is_alike[:, 1:], axis=1) * ratio
    # A value that many share, as a top code does, is no nearer to any one of them.
    own = np.where(np.bincount(place) >= NEIGHBOURS, 1, np.minimum(ratio, 1) * (reach > 1e-9))
    near = np.minimum((around + own * people)[place], signs.total(weights)[signs.of_record])
    rivals = near * with_keys / weights.sum()
    return 1 / (1 + rivals / weights), 1 / (1 + rivals)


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
    dimensions = np.maximum(differs.any(axis=1).sum(axis=1), 1)
    alone = np.exp(-outsiders.sum(axis=1) * inside**dimensions)
    alike = frame.groupby(list(frame), dropna=False)[0].transform("size").to_numpy()
    is_common = alike[person[:, 0]] >= NEIGHBOURS  # such as 0, which outsiders have too
    alone = np.where(is_common, 1 / (1 + outsiders.mean(axis=1)), alone)

    def by_record(chance: Floats) -> Floats:
        each = np.full(len(rows.size), chance.mean())
        each[tried] = chance
        return np.asarray((each / rows.size)[rows.of_record])

    return by_record(in_sample), by_record(in_sample * alone)
