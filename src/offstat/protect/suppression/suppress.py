"""The `suppress` step: from the user's keys to a release that records its blanks."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import msgspec
import numpy as np

from offstat.core.arrays import Codes, Flags
from offstat.core.checks import (
    require_choice,
    require_names,
    require_number,
    require_whole,
)
from offstat.core.errors import InputError, advise, listing, unknown
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.protect.structure import with_households
from offstat.protect.suppression import rules
from offstat.protect.suppression.records import Task, record_blanks
from offstat.protect.suppression.rosters import roster_blanks
from offstat.release.inputs import DataLike, as_input
from offstat.release.leaks import Hidden
from offstat.release.release import Release
from offstat.release.screening import count_holders
from offstat.release.steps import LEAST_HOLDERS, Step, Suppression
from offstat.release.steps.suppression import Rule

Importance: TypeAlias = Sequence[str] | Mapping[str, float]

MOST_KEYS = 20
HEAVY_LOSS = 0.5


def suppress(
    data: DataLike,
    *,
    keys: Sequence[str] | Sequence[Sequence[str]],
    k: int = 3,
    method: Rule = "pooled",
    locked: Sequence[str] = (),
    importance: Importance = (),
    strata: str | None = None,
    linked: Mapping[str, Sequence[str]] | None = None,
    zeros: Sequence[str] = (),
    household: str | None = None,
    publish_households: bool = False,
    weight: str | None = None,
) -> Release:
    """Blank key values of rare records until the file is k-anonymous.

    Parameters
    ----------
    data
        The records, or a release to protect further.
    keys
        The columns that an intruder may know, or several such lists, each of which must hold.
    k
        The least number of records that look alike.
    method
        "pooled": every published row of keys occurs k times. "source": k records of the input
        share each row's visible values. "wildcard": sdcMicro's rule, in which a blank matches
        anything. The last two blank less and protect less.
    locked
        Keys that are never blanked.
    importance
        Keys to spare, most important first, or a cost for each. Otherwise the keys with the most
        levels go first.
    strata
        Reach k within each stratum. The column becomes a locked key.
    linked
        For a key, other columns to blank wherever it is blanked.
    zeros
        Amounts that the k records must all have or all lack, since masking keeps their zeros.
    household
        The household's number. k then counts households, and a key that the members share is
        blanked for all of them or none.
    publish_households
        Publish the households under new numbers, and make every roster occur k times: the
        household's keys together with all its members'.
    weight
        The survey weight, which the release then carries.
    """
    k = require_whole("k", k)
    require_choice("suppression method", method, rules.RULES)
    key_sets = _key_sets(keys, strata)
    names = list(dict.fromkeys(key for key_set in key_sets for key in key_set))
    fixed = list(dict.fromkeys(require_names("locked", locked, least=0) + [strata] * bool(strata)))
    cost, followers = _costs(importance), _followers(linked, names)
    for name in (*fixed, *cost, *followers):
        if name not in names:
            raise unknown("key", name, names)
    others = [name for columns in followers.values() for name in columns]
    zeros = require_names("zeros", zeros, least=0)
    release = as_input(data, columns=[*names, *others, *zeros, household, weight], allows=[Step])
    release = release.with_design(weight=weight)
    if (household or publish_households) and (method != "pooled" or household is None):
        raise InputError("Households need household, and the pooled rule.")
    if publish_households:
        release, key_sets = with_households(release, str(household), names), (tuple(names),)
    task = Task.of(release, names, k, fixed, cost, household, zeros)
    blank = roster_blanks(task) if publish_households else record_blanks(task, key_sets, method)
    for key, columns in followers.items():
        blank |= {name: blank[key] | blank.get(name, False) for name in columns}
    before = {**task.columns, **{name: release.table.categories(name) for name in others}}
    step = Suppression(
        key_sets=key_sets,
        k=k,
        rule=method,
        locked=tuple(map(str, fixed)),
        linked=followers,
        blanks={},
        counts={},
        household=household,
        rosters=publish_households,
    )
    release = with_blanks(release, step, before, blank, task.homes)
    if advice := heavy_losses(release):
        advise(advice)
    return release


def with_blanks(
    release: Release,
    step: Suppression,
    before: Mapping[str, Categories],
    blank: Mapping[str, Flags],
    homes: Codes | None,
) -> Release:
    """The release after `step`, whose blanks and counts are filled in here."""
    counted = {name for s in release.mechanism if isinstance(s, Suppression) for name in s.counts}
    table, hidden, counts, made = release.table, [], {}, {}
    for name, column in before.items():
        new = blank[name] & ~column.is_blank(Blank.SUPPRESSED)
        made[name] = int(new.sum())
        if made[name]:
            table = table.with_column(name, column.blanked(new, Blank.SUPPRESSED))
            sets = [keys for keys in step.key_sets if name in keys]
            partners = tuple(key for key in step.keys if sets and all(key in keys for keys in sets))
            peers = partners if step.rule == "pooled" else ()
            hidden.append(Hidden(name, "suppression", column, new, None, partners, peers))
            if name not in counted and np.ptp(column.codes[new]) > 0:
                counts[name] = _listed_counts(column, homes)
    return release.then(msgspec.structs.replace(step, blanks=made, counts=counts), table, *hidden)


def heavy_losses(release: Release) -> str | None:
    """Advice to recode the keys that suppression has all but removed, if there are any."""
    lost = [
        f"{count / len(release.table):.0%} of {name}"
        for step in release.mechanism
        if type(step) is Suppression
        for name, count in step.blanks.items()
        if count > HEAVY_LOSS * len(release.table) and name in step.keys
    ]
    if not lost:
        return None
    return f"Suppression removed {listing(lost)}. Recode to fewer levels first, to keep more."


def _listed_counts(column: Categories, homes: Codes | None) -> dict[str, int]:
    holders = column.counts if homes is None else count_holders(column, homes)
    listed = zip(column.levels, column.counts.tolist(), holders >= LEAST_HOLDERS, strict=True)
    return {level: n for level, n, is_common in listed if is_common and level != Blank.SUPPRESSED}


def _key_sets(
    keys: Sequence[str] | Sequence[Sequence[str]], strata: str | None
) -> tuple[tuple[str, ...], ...]:
    nested = isinstance(keys, list | tuple) and keys and isinstance(keys[0], list | tuple)
    key_sets = [require_names("keys", key_set) for key_set in (keys if nested else [keys])]
    if max(map(len, key_sets)) > MOST_KEYS:
        raise InputError(f"A key set takes at most {MOST_KEYS} keys. Split it into several.")
    extra = [] if strata is None else require_names("strata", [strata])
    return tuple(tuple(dict.fromkeys(key_set + extra)) for key_set in key_sets)


def _costs(importance: Importance) -> dict[str, float]:
    if isinstance(importance, Mapping):
        return {key: require_number("importance", x, least=0) for key, x in importance.items()}
    names = require_names("importance", importance, least=0)
    return {key: 2.0**-place for place, key in enumerate(names)}  # each outweighs all the later


def _followers(
    linked: Mapping[str, Sequence[str]] | None, keys: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    if not isinstance(linked, Mapping | None):
        raise InputError("linked must map a key to the list of columns that are blanked with it.")
    followers = {
        key: tuple(require_names("linked", names)) for key, names in (linked or {}).items()
    }
    if both := [name for names in followers.values() for name in names if name in keys]:
        raise InputError(f"Column {both[0]!r} is both a key and linked. Make it one or the other.")
    return followers
