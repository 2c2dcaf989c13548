"""Leaving out households that nothing else can hide, and swapping rare ones between areas."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offstat.core.arrays import Codes, Flags, Ints
from offstat.core.checks import require_names, require_number, require_whole
from offstat.core.errors import InputError, UnsafeError
from offstat.core.secrecy import Secret, SecretLike
from offstat.protect.holders import Holders, identities
from offstat.protect.rosters import households_in_group, roster_numbers
from offstat.release.inputs import DataLike, as_input
from offstat.release.leaks import Hidden
from offstat.release.release import Release
from offstat.release.steps import DroppedHouseholds, Recoding, Swap

CARRIERS = 10
"""The households that take over the weight stand for at least this many times as many people."""


def drop_households(
    data: DataLike, *, household: str, larger_than: int, weight: str | None = None
) -> Release:
    """Leave out very large households, and give their weight to the largest that remain.

    Parameters
    ----------
    data
        The records, before any other protection.
    household
        The household's number.
    larger_than
        The most members that a published household may have.
    weight
        The survey weight, which the release then carries.
    """
    release = as_input(data, columns=[household, weight], allows=[]).with_design(weight=weight)
    homes = release.table.groups(household)
    is_large = homes.counts[homes.codes] > require_whole("larger_than", larger_than)
    return without(release, household, is_large)


def without(release: Release, household: str, dropped: Flags) -> Release:
    """The release without the households of these records."""
    if any(step.changes for step in release.mechanism):
        raise InputError("Households must be dropped before any other step.")
    if dropped.all():
        raise UnsafeError("No household would be left. Lower k, or lock fewer keys.")
    table, weight, kept = release.table, release.design.weight, np.flatnonzero(~dropped)
    homes = table.groups(household)
    count, mechanism = np.unique(homes.codes[dropped]).size, []
    for step in release.mechanism:
        if isinstance(step, DroppedHouseholds):
            count += step.households
        else:
            mechanism.append(step)
    table = table.rows(kept)
    if weight is not None and dropped.any():
        weights, size = release.table.positives(weight), homes.counts[homes.codes][kept]
        lost, weights = weights[dropped].sum(), weights[kept]
        from_size = np.cumsum(np.bincount(size, weights)[::-1])[::-1]
        carries = size >= np.count_nonzero(from_size[1:] >= CARRIERS * lost)
        factor = 1 + lost / weights[carries].sum()
        table = table.with_numbers(weight, np.where(carries, weights * factor, weights))
    release = replace(release, mechanism=tuple(mechanism), rows=release.input_rows[kept])
    return release.then(DroppedHouseholds(households=count, weight=weight), table)


def swap_households(
    data: DataLike,
    *,
    column: str,
    keys: Sequence[str],
    household: str,
    k: int = 3,
    chance: float = 0.5,
    weight: str | None = None,
    secret: SecretLike | None = None,
) -> Release:
    """Let households with a rare roster exchange areas with random others of the same size.

    Parameters
    ----------
    data
        The records, or a release that has only been recoded.
    column
        The area, which a household's members share.
    keys
        The columns of the roster.
    household
        The household's number.
    k
        A roster is rare if fewer households than this have it in the area.
    chance
        The chance that a rare household is swapped.
    weight
        The survey weight, which is exchanged too, so that each area keeps its population.
    secret
        At least 128 bits, to repeat the draws. By default it is fresh, and it is never stored.
    """
    names = list(dict.fromkeys([column, *require_names("keys", keys)]))
    release = as_input(data, columns=[*names, household, weight], allows=[Recoding])
    release = release.with_design(weight=weight)
    table, key, weight = release.table, Secret.of(secret), release.design.weight
    home, first = Holders.of(table, household, [column, weight])
    homes, area = home.astype(np.int32), table.key(column)
    roster = roster_numbers(homes, [table.key(name).codes for name in names])
    ids = identities(table, household, None)[first]
    is_rare = households_in_group(roster, homes)[first] < require_whole("k", k)
    chance = require_number("chance", chance, least=0, most=1)
    is_chosen = is_rare & (key.record_uniforms(f"swap {column}", ids) < chance)
    partner, size, own = np.arange(first.size), np.bincount(home), area.codes[first]
    order = np.argsort(key.record_uniforms(f"partners {column}", ids))
    for members in np.unique(size[is_chosen]):
        alike = order[size[order] == members]
        # Households that were not chosen are the partners, as long as they last.
        waiting = np.r_[alike[~is_chosen[alike]][::-1], alike[is_chosen[alike]][::-1]].tolist()
        _pair(alike[is_chosen[alike]].tolist(), waiting, own, partner)
    source, moved = first[partner][home], partner != np.arange(first.size)
    table = table.with_column(column, replace(area, codes=area.codes[source]))
    if weight is not None:
        table = table.with_numbers(weight, table.positives(weight)[source])
    step = Swap(column=column, household=household, share=round(float(moved.mean()), 2))
    return release.then(step, table, Hidden(column, "swapping", area, moved[home]))


def _pair(chosen: list[int], waiting: list[int], area: Codes, partner: Ints) -> None:
    """Give each chosen household the first one waiting that is free and in another area."""
    first_free, passed = 0, dict[int, int]()
    for home in (x for x in chosen if partner[x] == x):
        while partner[waiting[first_free]] != waiting[first_free]:
            first_free += 1
        place = max(first_free, passed.get(area[home], 0))
        while place < len(waiting):
            other, place = waiting[place], place + 1
            if area[other] != area[home] and partner[other] == other:
                partner[home], partner[other] = other, home
                break
        passed[area[home]] = place
