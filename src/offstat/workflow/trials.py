"""Trying one candidate: its risk against the limits, its columns, and then its utility."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offstat.core.arrays import Ints
from offstat.core.cells import find_cells, side_by_side
from offstat.core.errors import InputError, UnsafeError, counted, listing
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.protect.risk.intruder import Exposure
from offstat.protect.risk.linking import with_amounts
from offstat.release.release import Release
from offstat.release.screening import count_holders
from offstat.release.steps import Suppression
from offstat.workflow.job import Candidate
from offstat.workflow.ladder import Rungs
from offstat.workflow.mending import mended
from offstat.workflow.scene import Roles, Scene, build
from offstat.workflow.utility import Utility

LIMITS = ("k", "correct", "claims", "close")
TIE = 0.005
"""Distances this close are equal, as far as the estimands can tell."""
CLEAR_LOSS = 1.25
MOST_RECORDS_AT_ONCE = 250_000
"""A larger file's recodings are tried one at a time, to save memory."""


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

    @property
    def distance(self) -> float:
        """From perfect utility, or NaN if that was not scored."""
        return self.utility.distance if self.utility else math.nan

    @property
    def broken(self) -> str:
        """The faults in a sentence or two."""
        limits = [text for kind, text in self.faults.items() if kind in LIMITS]
        others = [text for kind, text in self.faults.items() if kind not in LIMITS]
        return " ".join([f"Breaks {'; '.join(limits)}."] * bool(limits) + others)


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


def _judge(scene: Scene, name: str, recipe: Sequence[Mapping[str, Any]] | Release) -> Trial:
    announce(f"Trying {name}")
    trial = Trial(name=name, faults={})
    try:
        release = recipe if isinstance(recipe, Release) else build(scene, recipe)
        trial = _with_risk(scene, trial, release)
        if trial.faults:
            return trial
        cleared, locked = mended(scene, release, None if isinstance(recipe, Release) else recipe)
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


def best_of(trials: Sequence[Trial]) -> Trial | None:
    """The safe candidate of least distance; among ties, the least changed, then the safest."""
    safe = [trial for trial in trials if not trial.faults]
    least = min((trial.distance for trial in safe), default=math.inf)
    tied = [trial for trial in safe if trial.distance <= least + TIE]
    return min(tied, key=_change_and_risk, default=None)


def _change_and_risk(trial: Trial) -> tuple[float, float, float]:
    risk = trial.exposure.correct if trial.exposure else math.inf
    return trial.blanks, 0.0 if math.isnan(trial.loss) else trial.loss, risk
