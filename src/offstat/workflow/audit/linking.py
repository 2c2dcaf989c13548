"""The intruder who allows for errors and compares amounts, by `link_records`.

Only rows that are alone in the file are tried. Rows that look alike share any link's probability,
and the exact count says all that there is to say of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.combine.linkage.comparisons import MOST_FIELDS
from offstat.combine.linkage.link import link_records
from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.cells import ANY, find_cells, is_shared, side_by_side, sum_matches
from offstat.core.errors import quietly
from offstat.core.parallel import Pool
from offstat.protect.rosters import Rosters, roster_numbers
from offstat.workflow.audit.counting import Keys
from offstat.workflow.audit.registers import Register

MOST_ROWS, LEAST_ROWS = 50_000, 20
"""Of more rows that are alone, a sample is tried. Fewer are too few to learn the errors from."""
NEAR = 1.25 / 0.6745
"""A rival's amount is within this many median gaps between the two files' amounts."""


class Links(NamedTuple):
    """The public rows that are linked, and the chance that each link is right.

    If only a sample was tried, each row stands for `scale` of them.
    """

    rows: Ints
    is_right: Floats
    scale: float


def link_people(
    public: Register, truth: Register, register: Register, rng: Generator, pool: Pool
) -> Links:
    """On the keys and the amounts. `truth` is what the public rows had at first."""
    alone = _alone(public.keys.codes, *public.amounts.values())
    ours, true, theirs = (
        _frame(x.keys.codes, *x.amounts.values()) for x in (public, truth, register)
    )
    rows, listed, scale = _linked(ours, alone, theirs, public.keys.codes.shape[1], rng, pool)
    if register.own is not None:
        return Links(rows, (register.own[rows] == listed) * 1.0, scale)
    both = pd.concat([true.iloc[rows], theirs]).fillna(np.inf)
    numbers = np.asarray(both.groupby(list(both.columns)).ngroup(), np.int64)
    return Links(rows, _as_likely(numbers[: rows.size], numbers[rows.size :], listed), scale)


def is_worth_trying(public: Register) -> bool:
    """Whether there is anything to link: amounts, rosters, or enough rows that are alone."""
    codes, homes = public.keys
    return bool(public.amounts) or homes is not None or _alone(codes).size >= LEAST_ROWS


def left_exact(public: Register, truth: Register) -> Links:
    """The rows that are alone in the file, with their true amounts, and not all of those zero."""
    shown, true = (np.column_stack([*x.amounts.values()]) for x in (public, truth))
    is_kept = np.isclose(shown, true, rtol=1e-9, atol=0, equal_nan=True).all(axis=1)
    is_kept &= ((public.keys.codes == truth.keys.codes) | (public.keys.codes == ANY)).all(axis=1)
    rows = _alone(public.keys.codes, *shown.T)
    rows = rows[(is_kept & np.nan_to_num(shown).any(axis=1))[rows]]
    return Links(rows, np.ones(rows.size), 1.0)


def link_rosters(
    public: Keys, truth: Codes, register: Register, rng: Generator, pool: Pool
) -> Links:
    """On a household's size and keys, and its first members' keys. All its members are linked."""
    homes, (codes, listed_homes) = public.homes, register.keys
    assert homes is not None and listed_homes is not None
    shared = [is_shared(column, listed_homes) for column in codes.T]
    (ours, first), (theirs, heads) = (
        _wide(public.codes, homes, shared),
        _wide(codes, listed_homes, shared),
    )
    rows, listed, scale = _linked(
        _frame(ours), _alone(ours), _frame(theirs), MOST_FIELDS, rng, pool
    )
    if register.own is not None:
        own = register.own[first[rows]]
        is_right = (own >= 0) * (listed_homes[own] == listed_homes[heads[listed]]) * 1.0
    else:
        every = np.append(homes, listed_homes + homes.max() + 1)
        numbers = roster_numbers(every, list(np.vstack([truth, codes]).T))
        is_right = _as_likely(numbers[first[rows]], numbers[len(truth) + heads], listed)
    by_home = np.full(homes.max() + 1, np.nan)
    by_home[homes[first[rows]]] = is_right
    members = np.flatnonzero(~np.isnan(by_home[homes]))
    return Links(members, by_home[homes[members]], scale)


def rivals(public: Register, respondents: Register, weights: Floats, rows: Ints) -> Floats:
    """For linked rows: the people outside the sample who fit the keys, with amounts as near."""
    cells = find_cells(respondents.keys.codes)
    outside = cells.total(np.maximum(weights - 1, 0))[:, None]
    people = sum_matches(public.keys.codes[rows], cells.codes, outside)[:, 0]
    for name, listed in respondents.amounts.items():
        ours, theirs = (np.nan_to_num(np.arcsinh(x)) for x in (public.amounts[name], listed))
        gaps = np.abs(ours - theirs[respondents.own])[ours != 0]
        radius, theirs = NEAR * np.median(gaps) if gaps.size else 0, np.sort(theirs)
        near = np.searchsorted(theirs, ours[rows] + radius, "right")
        people *= np.maximum(near - np.searchsorted(theirs, ours[rows] - radius), 1) / theirs.size
    return np.asarray(people)


def _as_likely(ours: Ints, theirs: Ints, listed: Ints) -> Floats:
    """Without ids, each of those who equal the original is as likely to be the one."""
    return np.asarray((ours == theirs[listed]) / np.bincount(theirs)[theirs[listed]])


def _alone(codes: Codes, *amounts: Floats) -> Ints:
    """The rows that look like no other."""
    cells = find_cells([*codes.T, *(pd.factorize(x)[0] for x in amounts)])
    return np.flatnonzero((cells.size == 1)[cells.of_record])


def _frame(codes: Codes, *amounts: Floats) -> pd.DataFrame:
    columns = [*np.where(codes == ANY, np.nan, codes).T, *amounts]
    return pd.DataFrame({f"field {number}": x for number, x in enumerate(columns)})


def _wide(codes: Codes, homes: Codes, shared: Sequence[bool]) -> tuple[Codes, Ints]:
    """One row a household, and the place of its first member."""
    rosters, parts = Rosters.of(homes, list(codes.T), shared), []
    for rows in rosters.by_size:
        entries = [np.full(len(rows), rows.shape[1]), *codes[rows[:, 0]][:, shared].T]
        entries += [x for member in rows.T for x in codes[member][:, np.logical_not(shared)].T]
        parts.append(
            side_by_side([*entries, *[np.full(len(rows), ANY)] * MOST_FIELDS][:MOST_FIELDS])
        )
    return np.vstack(parts), np.concatenate([rows[:, 0] for rows in rosters.by_size])


def _linked(
    ours: pd.DataFrame,
    alone: Ints,
    theirs: pd.DataFrame,
    keys: int,
    rng: Generator,
    pool: Pool,
) -> tuple[Ints, Ints, float]:
    rows = np.sort(rng.permutation(alone)[:MOST_ROWS])
    if rows.size < LEAST_ROWS:
        return rows[:0], rows[:0], 1.0
    ours = ours.iloc[rows]
    kinds = {name: "category" if j < keys else "number" for j, name in enumerate(ours.columns)}
    useful = [name for name in kinds if ours[name].notna().any() and theirs[name].notna().any()]
    fields, seed = {name: kinds[name] for name in useful[-MOST_FIELDS:]}, int(rng.integers(2**63))
    with quietly():
        links = link_records(
            ours, theirs, fields=fields, seed=seed, workers=pool.workers, executor=pool.executor
        ).links
    return (
        links["id_a"].to_numpy(np.int64),
        links["id_b"].to_numpy(np.int64),
        alone.size / rows.size,
    )
