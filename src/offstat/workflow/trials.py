"""Trying one candidate: build it, score its risk, mend or refuse its leaks, score its utility."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from offstat.core.arrays import Ints
from offstat.core.cells import find_cells, side_by_side
from offstat.core.checks import require_names
from offstat.core.errors import InputError, UnsafeError, counted, listing, quietly
from offstat.core.parallel import Pool, checkpoint
from offstat.core.progress import announce
from offstat.core.secrecy import Secret
from offstat.protect.averaging import average_weights
from offstat.protect.risk.intruder import Exposure, Intruder
from offstat.protect.risk.linking import with_amounts
from offstat.release.leaks import Leak, LeakError
from offstat.release.release import Release
from offstat.release.screening import count_holders, refuse_identifying
from offstat.release.steps import Suppression
from offstat.workflow.job import STEPS, Candidate, Limits
from offstat.workflow.ladder import Rungs
from offstat.workflow.utility import Utility, Yardstick

LIMITS = ("k", "correct", "claims", "close")
CLEAR_LOSS = 1.25
MOST_RECORDS_AT_ONCE = 250_000
"""A larger file's recodings are tried one at a time, to save memory."""


class Roles(NamedTuple):
    """What the job says of its columns. `kept` includes the sensitive and the exact ones."""

    keys: list[str]
    amounts: list[str]
    kept: list[str]
    sensitive: list[str]
    exact: list[str]
    strata: str | None
    cluster: str | None
    household: str | None
    design_weight: str | None


class Scene(NamedTuple):
    """All that the candidates have in common."""

    original: Release
    roles: Roles
    limits: Limits
    intruder: Intruder
    yardstick: Yardstick
    secret: Secret
    seed: int
    pool: Pool


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    """One candidate's scores. `faults` says, by limit, what it broke; `remedy`, what was mended.

    Only a safe candidate keeps its release.
    """

    name: str
    faults: Mapping[str, str]
    exposure: Exposure | None = None
    utility: Utility | None = None
    smallest_group: float = math.nan
    blanks: float = math.nan
    loss: float = math.nan
    remedy: str = ""
    is_estimated: bool = False
    """Whether the utility is that of the recoding alone, which already loses."""
    release: Release | None = None


def climb(scene: Scene, rungs: Rungs) -> list[Trial]:
    """Raise k until the limits are met."""
    trials = []
    roles, records = scene.roles, len(scene.original.table)
    for candidate in rungs.candidates(scene.limits.least_group, records, roles.keys, roles.amounts):
        trial = _judge(scene, candidate.name, candidate.steps)
        trials.append(replace(trial, release=None) if trial.faults else trial)
        if not trial.faults.keys() & set(LIMITS):
            break
    return trials


def try_ladder(scene: Scene, ladder: Sequence[Rungs], pool: Pool) -> list[Trial]:
    """Climb each recoding, and score the utility of its first safe rung."""
    trials, best = list[Trial](), math.inf
    climbs: Iterable[list[Trial]] = (climb(scene, rungs) for rungs in ladder)
    if len(scene.original.table) <= MOST_RECORDS_AT_ONCE:
        climbs = pool.map(climb, ladder, shared=scene)
    for rungs, climbed in zip(ladder, climbs, strict=True):
        *lower, top = climbed
        if not top.faults and best < math.inf:
            # Blanks only add variance, so bands that lose badly by themselves need no imputation.
            alone = _with_utility(scene, replace(top, release=build(scene, rungs.steps))).utility
            if alone is not None and -alone.pdu > CLEAR_LOSS * best:
                top = replace(top, utility=alone, is_estimated=True, release=None)
        top = _with_utility(scene, top)
        if top.utility is not None:
            best = min(best, top.utility.distance)
        trials += [*lower, top]
    return trials


def try_given(scene: Scene, given: tuple[str, Candidate | Release]) -> Trial:
    """Score a user's candidate in full, safe or not."""
    name, candidate = given
    trial = _judge(scene, name, candidate if isinstance(candidate, Release) else candidate.steps)
    trial = _with_utility(scene, trial)
    return replace(trial, release=None) if trial.faults else trial


def build(scene: Scene, steps: Sequence[Mapping[str, Any]], locked: Sequence[str] = ()) -> Release:
    """Apply a candidate's steps, by default to the job's keys or amounts."""
    release = scene.original
    for step in steps:
        checkpoint()
        arguments = {name: value for name, value in step.items() if name != "step"}
        if step["step"] == "pram":
            arguments["secret"] = scene.secret.text
        if step["step"] == "suppress":
            keys = arguments.setdefault("keys", scene.roles.keys)
            named = set(np.hstack(keys)) if keys and isinstance(keys, list) else set()
            own = require_names("locked", arguments.get("locked"), least=0)
            extra = [key for key in (*locked, scene.roles.strata) if key in named]
            arguments["locked"] = list(dict.fromkeys([*own, *extra]))
        if step["step"] == "microaggregate":
            arguments = {"columns": scene.roles.amounts, **arguments, "seed": scene.seed}
            arguments["household"] = _shared_by(scene.roles.household, release, arguments)
        with quietly():
            release = STEPS[step["step"]](release, **arguments)
    return release


def _shared_by(household: str | None, release: Release, arguments: Mapping[str, Any]) -> str | None:
    """The household column, if its members share everything that a microaggregation groups by."""
    if household is None:
        return None
    table = release.table
    names = [
        x
        for name in ("columns", "strata")
        for x in require_names(name, arguments.get(name), least=0)
    ]
    homes = table.groups(household)
    codes = [homes.codes, *(table.categories(table.find(name)).codes for name in names)]
    return household if len(find_cells(side_by_side(codes)).size) == homes.size else None


def _judge(scene: Scene, name: str, recipe: Sequence[Mapping[str, Any]] | Release) -> Trial:
    announce(f"Trying {name}")
    trial = Trial(name=name, faults={})
    try:
        release = recipe if isinstance(recipe, Release) else build(scene, recipe)
        trial = _with_risk(scene, trial, release)
        if trial.faults:
            return trial
        cleared, locked = _cleared(scene, release, None if isinstance(recipe, Release) else recipe)
    except UnsafeError as error:
        return replace(trial, faults={"columns": str(error)})
    if locked:
        remedy = f"{listing(locked)} locked, because another column would restore the blanks"
        return _with_risk(scene, replace(trial, remedy=remedy), cleared)
    return replace(trial, release=cleared)


def _with_risk(scene: Scene, trial: Trial, release: Release) -> Trial:
    limits, records = scene.limits, len(release.table)
    exposure = with_amounts(
        scene.intruder.exposure(release), scene.intruder.survey, release, scene.roles.amounts
    )
    sizes, faults = _group_sizes(scene.roles, release), {}
    if (short := int(np.sum(sizes < limits.least_group))) > 0:
        faults["k"] = f"k: {counted(short, 'record')} in groups of under {limits.least_group}"
    # Written so that a risk which is not a number breaks the limit.
    if limits.correct is not None and not exposure.bound <= limits.correct * records * (1 + 1e-12):
        faults["correct"] = (
            f"correct: up to {exposure.bound:,.1f}, limit {limits.correct * records:,.1f}"
        )
    if limits.claims is not None and not exposure.claims <= limits.claims * records * (1 + 1e-12):
        faults["claims"] = f"claims: {exposure.claims:,}, limit {limits.claims * records:,.1f}"
    if limits.close is not None and exposure.close > limits.close * records:
        faults["close"] = (
            f"close: {exposure.close / records:.1%} of the amounts, limit {limits.close:.1%}"
        )
    blanks = sum(sum(s.blanks.values()) for s in release.mechanism if isinstance(s, Suppression))
    return replace(
        trial,
        faults=faults,
        exposure=exposure,
        smallest_group=int(sizes.min()),
        loss=release.measures.get("loss", math.nan),
        blanks=blanks,
        release=release,
    )


def _group_sizes(roles: Roles, release: Release) -> Ints:
    """For each record, the fewest that share its row of keys or one of its amounts."""
    table = release.table
    codes = [table.categories(key).codes for key in roles.keys]
    rows = find_cells(side_by_side(codes or [np.zeros(len(table), np.int32)]))
    sizes = rows.size[rows.of_record]
    homes = None if roles.household is None else table.groups(roles.household).codes
    for name in roles.amounts:
        column = table.categories(name)
        # An amount that only one household has is as good as that household's own.
        counts = (
            column.counts
            if homes is None
            else np.where(count_holders(column, homes) > 1, column.counts, 1)
        )
        sizes = np.where(column.has_value, np.minimum(sizes, counts[column.codes]), sizes)
    return sizes


def _with_utility(scene: Scene, trial: Trial) -> Trial:
    if trial.release is None:
        return trial
    announce(f"Scoring the utility of {trial.name}")
    try:  # every candidate gets the same draws, which steadies their differences
        utility = scene.yardstick.score(
            trial.release, np.random.default_rng(scene.seed), scene.pool
        )
    except InputError as error:
        return replace(trial, faults={**trial.faults, "analysis": str(error)}, release=None)
    return replace(trial, utility=utility)


def _cleared(
    scene: Scene, release: Release, steps: Sequence[Mapping[str, Any]] | None
) -> tuple[Release, list[str]]:
    """Pass the tests of columns: by locking the keys that leak, else by averaging the weight."""
    try:
        return _cleared_by_locks(scene, release, steps, average=False)
    except LeakError as error:
        if all(leak.source != scene.original.design.weight for leak in error.leaks):
            raise
    return _cleared_by_locks(scene, release, steps, average=True)


def _cleared_by_locks(
    scene: Scene, release: Release, steps: Sequence[Mapping[str, Any]] | None, *, average: bool
) -> tuple[Release, list[str]]:
    weight, locked, seen = scene.original.design.weight, list[str](), list[Leak]()
    while True:
        try:
            return _tested(scene, release), locked
        except LeakError as error:
            seen += error.leaks
            rest = [leak for leak in error.leaks if not (average and leak.source == weight)]
            if not rest:
                mended = average_weights(
                    release, error.leaks, scene.roles.keys, scene.roles.design_weight
                )
                _require_unbiased(scene, mended)
                return _tested(scene, mended), locked
            more = list(dict.fromkeys(leak.target for leak in rest if leak.target not in locked))
            if steps is None or not more or any(leak.by != "suppression" for leak in rest):
                raise LeakError(seen, can_lock=steps is None) from None
            locked += more
        try:
            release = build(scene, steps, locked)
        except UnsafeError:
            raise LeakError(seen, can_lock=steps is None) from None


def _tested(scene: Scene, release: Release) -> Release:
    roles, table = scene.roles, release.table
    # In a job, a step does not excuse a column that is no key from the test for kept ones.
    touched = {name for step in release.mechanism for name in step.names}
    homes = None if roles.household is None else table.groups(roles.household).codes
    refuse_identifying(
        table,
        sorted(touched - {*roles.keys, *roles.amounts, *roles.exact, release.design.weight}),
        homes,
    )
    return release.cleared_for_public(
        columns=[*roles.kept, *roles.keys, *roles.amounts],
        exact=roles.exact,
        weight=scene.original.design.weight,
        strata=roles.strata,
        cluster=roles.cluster,
        household=roles.household,
    )


def _require_unbiased(scene: Scene, release: Release) -> None:
    """Refuse averaged weights that move a kept column's estimates by over a standard error."""
    weight = scene.original.design.weight
    before, after = (
        w / w.sum() for w in (scene.original.table.weights(weight), release.table.weights(weight))
    )
    for name in (*scene.roles.kept, *scene.roles.amounts):
        codes = release.table.categories(name).codes
        if release.table.variable(name).kind == "number":  # in tenths, which amounts can fill
            codes = np.searchsorted(np.quantile(codes, np.arange(1, 10) / 10), codes).astype(
                np.int32
            )
        share, moved = np.bincount(codes, before), np.bincount(codes, after - before)
        variance = (
            np.bincount(codes, before**2) * (1 - 2 * share) + share**2 * np.square(before).sum()
        )
        if np.square(moved).sum() > max(variance.sum(), 1e-18):
            raise UnsafeError(
                f"The weight {weight} gives keys away, and averaging it would bias {name}. "
                "Give design_weight, so that only the adjustment to it is averaged."
            )
