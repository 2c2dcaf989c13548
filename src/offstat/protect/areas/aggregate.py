"""The `aggregate_areas` step: from records to the totals of merged areas."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import get_args

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.checks import require_choice, require_names, require_whole
from offstat.core.errors import InputError, advise, listing
from offstat.core.progress import announce
from offstat.core.secrecy import Secret, SecretLike
from offstat.io.files import PathLike
from offstat.io.neighbours import NeighboursLike, as_neighbours
from offstat.io.table import Table
from offstat.protect.areas.geography import Geography
from offstat.protect.areas.partition import Method, Problem, partition
from offstat.protect.areas.records import Records
from offstat.protect.areas.rules import Holdings, Rule, sums_by
from offstat.release.areas import merging_of
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.steps.areas import MERGED_AREA, RECORDS, Dominance, MergedAreas
from offstat.release.verify_areas import verify_merging


def aggregate_areas(
    data: DataLike,
    *,
    area: str,
    value: Sequence[str],
    neighbours: NeighboursLike,
    n: int = 3,
    p: float | None = 0.6,
    two_largest: float | None = None,
    margin: float | None = None,
    method: Method = "search",
    respondent: str | None = None,
    population: int | None = None,
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    links: Sequence[Sequence[str]] = (),
    withhold: bool = False,
    earlier: Release | PathLike | None = None,
    absolute: bool = False,
    remainders: bool = True,
    state_rule: bool = False,
    secret: SecretLike | None = None,
) -> Release:
    """Merge neighbouring areas until their totals may be published, keeping as many as possible.

    The release has one row a merged area, and its `.areas` says which area is in which.

    Parameters
    ----------
    data
        The records.
    area
        The column of each record's area.
    value
        The columns to total. Each must meet the rule in every merged area.
    neighbours
        The map: polygons, or a table of two columns with a row for each pair of adjacent areas.
    n
        The least number of respondents whose value is not zero.
    p
        The largest respondent's greatest share of a total; 1 for no such limit.
    two_largest
        The two largest respondents' greatest share, such as 0.9.
    margin
        The p% rule: what the others must hold beside the two largest, as a share of the largest.
    method
        "search" improves on the paper's "greedy". Its "linear" fills one merged area at a time.
    respondent
        The column that says whose each record is, if someone can have several.
    population
        The number of units that a simple random sample was drawn from.
    weight, strata, cluster
        The sample design. Totals are then weighted, and tested both with and without the weight.
    links
        Pairs of areas to treat as adjacent, such as an island and its port.
    withhold
        Publish nothing of an island that cannot pass, where otherwise that is an error.
    earlier
        The last release from these records. Its merged areas stay whole, so that no difference
        between the two exposes anyone.
    absolute
        Accept negative values, and test their sizes.
    remainders
        Also test what is left when one column is taken from another that it is a part of.
    state_rule
        Publish p, two_largest and margin. Knowing them helps an intruder a little.
    secret
        Fixes the search. By default the confidential values do, so a rerun gives the same map.
    """
    names, rule = require_names("value", value), Rule.of(n, p, two_largest, margin)
    require_choice("method", method, get_args(Method))
    source = as_input(data, columns=[], allows=[]).with_design(weight=weight, strata=strata)
    used = [area, *names, respondent, cluster, *source.design.names]
    source = as_input(source, columns=used, allows=[])
    weight = source.design.weight
    if taken := {*names} & {area, respondent, weight} | {*names, weight} & {MERGED_AREA, RECORDS}:
        raise InputError(f"Column {taken.pop()!r} cannot be totalled by that name. Rename a copy.")
    if population is not None:
        population = require_whole("population", population, least=len(source.table))
        if weight is not None:
            raise InputError("Give population or weight, not both: the weights say its size.")
    records = Records.of(source, names, respondent, cluster, absolute=absolute)
    found, places = as_neighbours(neighbours, source.table, area)
    before = None if earlier is None else _merging_in(earlier)
    geography = Geography.of(found, links, before)
    beside = _published_before(before, source.table, names) if before and remainders else []
    tested = records.tested(remainders, beside)

    announce("Merging areas")
    unit, graph = geography.units[places], geography.graph
    known = unit >= 0
    holdings = Holdings.of(tested[known], unit[known], records.where(known).respondent, graph.size)
    problem = Problem(graph, holdings, rule)
    hopeless = problem.hopeless()
    kept = ~np.append(hopeless, True)[unit]
    _require_publishable(geography, hopeless, places[~kept], withhold or bool(kept[known].all()))
    key = Secret.of(_digest(tested[kept], places[kept]) if secret is None else secret)
    rng, live = np.random.default_rng(key.seed("merging areas")), np.flatnonzero(~hopeless)
    merged = geography.numbered(partition(problem, live, method, rng))

    withheld, *members = geography.members(merged)
    if population == kept.size:  # what is published of a census is still a census
        population = int(kept.sum())
    # Sums over two different sets of areas would differ by the sums of an island.
    covariance, freedom = records.where(kept).spread(
        merged[places[kept]], population, is_wanted=earlier is None or bool(kept.all())
    )
    limits = Dominance(*rule[1:])
    step = MergedAreas(
        columns=tuple(names),
        method=method,
        n=rule.n,
        dominance=limits if state_rule else None,
        weight=weight,
        is_simple=records.weights is None and records.clusters is None,
        population=population,
        freedom=freedom,
        covariance=covariance,
        members=tuple(members),
        withheld=withheld,
        indicators=tuple(
            compress(names, (np.isin(x, (0, 1)).all() for x in records.values[kept].T))
        ),
    )
    columns = np.column_stack([np.ones(places.size), records.weighted[:, weight is None :]])
    summed = pd.DataFrame(columns, columns=step.changes[1:])
    totals = _totals(step.changes[1:], columns[kept], merged[places[kept]])
    announce("Checking the merged areas")
    codes = found.areas.to_numpy()
    verify_merging(
        step,
        limits,
        totals,
        areas=pd.Categorical.from_codes(places, found.areas),
        respondents=records.respondent,
        summed=summed,
        tested=tested,
        borders=codes[geography.pairs].tolist(),
    )
    alone = problem.passing_alone()
    return Release(
        replace(Table.of(totals), origins=(*source.table.origins, *found.origins)),
        (step,),
        cleared=step.changes,
        passed=step.changes,
        shapes=geography.shapes(merged),
        measures={
            "merged areas": len(members),
            "upper bound": problem.bound(alone, live),
            "passing alone": int(alone.sum()),
        },
    )


def _require_publishable(geography: Geography, hopeless: Flags, lost: Ints, withhold: bool) -> None:
    """`lost` has the areas of the records that no merging can protect."""
    if hopeless.all():
        raise InputError(
            "No total can be published: the rule fails even with all adjacent areas merged. "
            "Leave out a column of value that few respondents have, or that differs from another "
            "for only a few."
        )
    named = listing(geography.map.areas[np.unique(lost)])
    if lost.size and not withhold:
        raise InputError(
            f"The rule can never be met in {named}, even with every area that can be reached from "
            "there. Join them to the rest with links, or use withhold."
        )
    if lost.size:
        advise(f"Nothing is published of {named}. A grand total from elsewhere would reveal it.")


def _merging_in(earlier: Release | PathLike) -> MergedAreas:
    if (step := merging_of(as_input(earlier, columns=[], allows=[]).mechanism)) is None:
        raise InputError("earlier must be a release of merged areas, or its folder.")
    return step


def _published_before(step: MergedAreas, table: Table, names: Sequence[str]) -> list[Floats]:
    """The earlier release's other columns, which a reader can subtract from the new ones."""
    others = [name for name in step.columns if name not in names]
    try:
        return [table.numbers(table.find(name)) for name in others]
    except InputError as error:
        raise InputError(f"The data need the earlier release's columns too. {error}") from None


def _digest(amounts: Floats, places: Ints) -> str:
    """A key that only the holder of the records can work out, whatever their order.

    The values alone would not do: the totals give away a column of noughts and ones.
    """
    rows = pd.util.hash_pandas_object(pd.DataFrame(amounts + 0.0).set_index(places))
    return hashlib.sha256(np.sort(rows.to_numpy()).astype("<u8").tobytes()).hexdigest()


def _totals(names: Sequence[str], columns: Floats, merged: Ints) -> pd.DataFrame:
    """Whole numbers stay whole. Others lose the last digits, which depend on the rows' order."""
    size = merged.max() + 1
    totals = {MERGED_AREA: np.arange(1, size + 1)}
    for name, sums in zip(names, sums_by(merged, columns, size).T, strict=True):
        if (sums % 1 == 0).all() and np.abs(sums).max() < 1e15:
            totals[name] = sums.astype(np.int64)
        else:
            totals[name] = np.array([float(f"{x:.12g}") for x in sums.tolist()])
    return pd.DataFrame(totals)
