"""Pseudo-strata, pseudo-clusters and replicate weights, in place of a confidential design.

A few clusters of one stratum form a set, and go one each to the clusters of a pseudo-stratum,
which takes sets from many strata. The differences between its clusters then have the design's
variance, and no stratum's mean in them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.cells import find_cells
from offstat.core.checks import require_whole
from offstat.core.errors import InputError, advise
from offstat.core.secrecy import Secret, SecretLike
from offstat.io.table import Table
from offstat.protect.calibrating import raked, with_settled_weight
from offstat.protect.holders import Holders
from offstat.release.design import Design
from offstat.release.inputs import DataLike, as_input
from offstat.release.leaks import LeakError, find_leaks
from offstat.release.release import Release
from offstat.release.steps import Calibration, PseudoDesign, ReplicateWeights, StandIn, Step

MOST_CLUSTERS, LEAST_MIXED, LARGEST_SET = 1000, 3, 10
MOST_LEFT_OVER = 0.01
"""The share of clusters that may be in sets that cross strata, before sets are made smaller."""
FEW_DEGREES = 30
FAY, MOST_REPLICATES, MOST_ENTRIES = 0.5, 512, 100_000_000


class _Units(NamedTuple):
    """Each record's cluster, and each cluster's stratum, as far as they are safe to use."""

    of_record: Ints
    stratum: Ints


def pseudo_design(
    data: DataLike,
    *,
    strata: str | None = None,
    cluster: str | None = None,
    household: str | None = None,
    weight: str | None = None,
    secret: SecretLike | None = None,
) -> Release:
    """Add the columns pseudo_stratum and pseudo_cluster, which give variances but no place.

    Parameters
    ----------
    data
        The records, or a release whose protection and calibration are complete.
    strata, cluster
        The real design. It is not published.
    household
        Members stay together. Households are the clusters if no others are given.
    weight
        The survey weight, which the release then carries.
    secret
        At least 128 bits, to repeat the draws. By default it is fresh, and it is never stored.
    """
    release, units = _opened(data, strata, cluster, household, weight)
    counts = np.bincount(units.stratum)
    size = max(
        size
        for size in range(2, LARGEST_SET + 1)
        if size == 2 or (counts % size).sum() <= MOST_LEFT_OVER * counts.sum()
    )
    release, stratum, place = _placed(
        release, units, size, MOST_CLUSTERS // size, Secret.of(secret)
    )
    size = max(size, int(place.max()) + 1)
    names = ("pseudo_stratum", "pseudo_cluster")
    table = _with_new(release.table, names, [stratum + 1, stratum * size + place + 1])
    design = Design(weight=release.design.weight, strata=names[0], cluster=names[1])
    return replace(release, design=design).then(
        PseudoDesign(columns=names, household=household), table
    )


def replicate_weights(
    data: DataLike,
    *,
    replicates: int = 256,
    strata: str | None = None,
    cluster: str | None = None,
    household: str | None = None,
    weight: str | None = None,
    secret: SecretLike | None = None,
) -> Release:
    """Add replicate weights (Fay's half-samples), which give variances but no place.

    Parameters
    ----------
    data
        The records, or a release whose protection and calibration are complete.
    replicates
        The most to make, which is lowered to a power of two that the clusters can fill.
    strata, cluster
        The real design. It is not published.
    household
        Members stay together. Households are the clusters if no others are given.
    weight
        The survey weight. A release supplies its own.
    secret
        At least 128 bits, to repeat the draws. By default it is fresh, and it is never stored.
    """
    release, units = _opened(data, strata, cluster, household, weight)
    if (weight := release.design.weight) is None:
        raise InputError("There is no weight to replicate. Give weight.")
    most = 2 ** (require_whole("replicates", replicates, least=4).bit_length() - 1)
    if most > MOST_REPLICATES or most * len(release.table) > MOST_ENTRIES:
        raise InputError(
            f"The limits are {MOST_REPLICATES} replicates and {MOST_ENTRIES:,} weights in all. "
            "Ask for fewer, or use pseudo_design."
        )
    release, stratum, half = _placed(release, units, 2, most - 1, Secret.of(secret))
    count = 2 ** int(stratum.max() + 1).bit_length()
    table, full = release.table, release.table.positives(weight)
    calibrations = [step for step in release.mechanism if isinstance(step, Calibration)]
    parts, columns = [step.parts(table) for step in calibrations], []
    scale = 10.0 ** (5 - np.floor(np.log10(full.min())))  # six digits keep the file small
    for signs in linalg.hadamard(count)[:, 1:]:
        own = full * (1 + (1 - FAY) * signs[stratum] * (2 * half - 1))
        for step, x in zip(calibrations, parts, strict=True):
            own *= np.exp(x @ raked(step, own, x))
        columns.append(np.round(own * scale) / scale)
    names = tuple(f"{weight}_{number}" for number in range(1, count + 1))
    design = Design(weight=weight, replicates=names, scale=1 / (count * (1 - FAY) ** 2))
    made = ReplicateWeights(columns=names, weight=weight, household=household)
    return replace(release, design=design).then(made, _with_new(table, names, columns))


def _opened(
    data: DataLike,
    strata: str | None,
    cluster: str | None,
    household: str | None,
    weight: str | None,
) -> tuple[Release, _Units]:
    release = as_input(data, columns=[strata, cluster, household, weight], allows=[Step])
    release = release.with_design(weight=weight)
    if any(isinstance(step, StandIn) for step in release.mechanism):
        raise InputError("The design has been replaced already.")
    if household is None and not any(isinstance(s, Calibration) for s in release.mechanism):
        release = with_settled_weight(release)
    table, strata = release.table, strata or release.design.strata
    cluster = cluster or release.design.cluster or household
    homes = Holders.of(table, household, [cluster])
    real = homes.of_record if cluster is None else table.groups(cluster).codes
    tested = [name for name in (strata, cluster) if name not in (None, household)]
    found = [x for n in tested if n for x in find_leaks(n, table.categories(n), release.hidden)]
    if telling := [x for x in found if x.source == cluster and x.by == "PRAM"]:
        raise LeakError(telling, can_lock=False)
    # The deal may follow only what is published, or a gap in it would show what a blank hides.
    stratum: list[Codes] = [] if strata is None else [table.categories(strata).codes]
    if shown := [x.target for x in found if x.source == strata and x.by != "suppression"]:
        stratum = [table.categories(name).codes for name in shown]
    is_blank = np.zeros(len(table), np.bool_)
    for hidden in release.hidden:
        if hidden.by == "suppression" and hidden.column in (strata, *(x.target for x in found)):
            is_blank |= hidden.where
    is_blank = homes.sums(is_blank.astype(np.float64))[homes.of_record] > 0
    columns = [np.where(is_blank, -1, codes[homes.first][homes.of_record]) for codes in stratum]
    kinds = find_cells([is_blank.astype(np.int32), *columns]).of_record
    units = find_cells([kinds, np.where(is_blank, homes.of_record, real)])
    return release, _Units(units.of_record, units.codes[:, 0].astype(np.int64))


def _placed(
    release: Release, units: _Units, size: int, most: int, secret: Secret
) -> tuple[Release, Ints, Ints]:
    """Deal the clusters, or keep to an earlier edition's deal: two, crossed, would show them."""
    rows, deal = release.input_rows, release.deal
    if deal is None:
        deal = np.full((rows.max() + 1, 2), -1)
        deal[rows] = np.column_stack(_dealt(units, size, most, secret))
    else:
        # A new record goes with its cluster, and a new cluster with some other.
        deal, old = deal.copy(), np.flatnonzero(deal[rows, 0] >= 0)
        model = old[
            (secret.uniforms("new clusters", units.stratum.size) * old.size).astype(np.int64)
        ]
        model[units.of_record[old]] = old
        new = deal[rows, 0] < 0
        deal[rows[new]] = deal[rows[model[units.of_record[new]]]]
        _merge_thin(deal, rows, units)
    return replace(release, deal=deal), deal[rows, 0], deal[rows, 1]


def _merge_thin(deal: Ints, rows: Ints, units: _Units) -> None:
    """Merge a pseudo-stratum with its neighbour if withdrawals have left a place of it too few."""
    while True:
        held = np.unique(np.column_stack([deal[rows], units.of_record]), axis=0)
        places, counts = np.unique(held[:, :2], axis=0, return_counts=True)
        strata, widths = np.unique(places[:, 0], return_counts=True)
        thin = np.union1d(places[counts < LEAST_MIXED, 0], strata[widths < 2])
        if not thin.size or strata.size < 2:
            return
        deal[deal[:, 0] == thin[0], 0] = strata[np.searchsorted(strata, thin[0]) - 1]


def _dealt(units: _Units, size: int, most: int, secret: Secret) -> tuple[Ints, Ints]:
    """Each record's pseudo-stratum, of which there are at `most` so many, and its place in it."""
    total = units.stratum.size
    count = min(total // (size * LEAST_MIXED), most)
    if count < 1:
        raise InputError(f"The sample has under {2 * LEAST_MIXED} clusters, too few to mix.")
    if count * (size - 1) < min(FEW_DEGREES, most):
        advise(
            f"So few clusters can be mixed into only {count * size}, which makes standard errors "
            "rough. The design effects that save gives with cluster may serve better."
        )
    order = np.lexsort((secret.uniforms("sets", total), units.stratum))
    counts = np.bincount(units.stratum)
    rank = np.arange(total) - np.repeat(np.cumsum(counts) - counts, counts)
    # What is left of each stratum goes last, into sets with what is left of the next ones.
    order = order[np.argsort(rank >= np.repeat(counts - counts % size, counts), kind="stable")]
    sets = np.arange(total) // size
    places = np.argsort(secret.uniforms("places", (sets[-1] + 1) * size).reshape(-1, size), axis=1)
    stratum, place = np.empty(total, np.int64), np.empty(total, np.int64)
    stratum[order] = np.argsort(secret.uniforms("pseudo-strata", count))[sets % count]
    place[order] = places.ravel()[:total]
    return stratum[units.of_record], place[units.of_record]


def _with_new(table: Table, names: Sequence[str], columns: Sequence[Ints | Floats]) -> Table:
    if taken := [name for name in names if name in table.frame]:
        raise InputError(f"The data have a column {taken[0]!r} already. Rename it.")
    new = pd.DataFrame(dict(zip(names, columns, strict=True)), table.frame.index)
    return replace(table, frame=pd.concat([table.frame, new], axis=1))
