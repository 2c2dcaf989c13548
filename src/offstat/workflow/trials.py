"""Trying one candidate: its risk against the limits, its columns, and then its utility."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offstat.core.checks import require_names
from offstat.core.errors import ConvergenceError, InputError, UnsafeError, listing
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.protect.risk.intruder import Exposure
from offstat.release.release import Release
from offstat.release.steps import Suppression
from offstat.workflow.designs import calibrated
from offstat.workflow.job import Candidate
from offstat.workflow.ladder import Rung
from offstat.workflow.mending import cleared_for_job, mended
from offstat.workflow.policy import RISK_LIMITS, Check, file_checks
from offstat.workflow.scene import Scene, Steps, build
from offstat.workflow.utility import Utility

TIE = 0.005
"""Distances this close are equal, as far as the estimands can tell."""
CLEAR_LOSS = 1.25
NOT_ASKED_FOR = (
    "Its values are not all the respondents' own, and another candidate is safe. "
    "To let it compete, give the limit redrawn."
)
MOST_RECORDS_SHOWN = 50_000
MOST_RECORDS_AT_ONCE = 12_000_000
"""Of all the recodings that are being tried together on this machine, to bound the memory."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    """One candidate's scores. `errors` are its faults besides broken limits.

    `locked` are the keys that had to be locked. Only a safe candidate keeps its release.
    """

    name: str
    steps: Steps = ()
    checks: Sequence[Check] = ()
    errors: Sequence[tuple[str, str]] = ()
    exposures: Sequence[Exposure] = ()
    utility: Utility | None = None
    blanks: float = math.nan
    redrawn: int = 0
    loss: float = math.nan
    locked: Sequence[str] = ()
    is_estimated: bool = False
    """Whether the utility is that of the recoding alone, which already loses."""
    release: Release | None = None
    rung: Rung | None = None

    @property
    def exposure(self) -> Exposure | None:
        """To the job's own intruder."""
        return self.exposures[0] if self.exposures else None

    @property
    def faults(self) -> Mapping[str, str]:
        """What it broke, by limit."""
        broken = {check.limit: check.text for check in self.checks if not check.is_met}
        return broken | dict(self.errors)

    @property
    def smallest_group(self) -> float:
        """The k that it has, for the job's own keys."""
        return self.checks[0].value if self.checks else math.nan

    @property
    def settled_steps(self) -> list[dict[str, Any]]:
        """The steps with the locks that they needed."""
        steps = [dict(step) for step in self.steps]
        for step in steps:
            if step["step"] in ("suppress", "synthesize") and self.locked:
                own = require_names("locked", step.get("locked"), least=0)
                step["locked"] = list(dict.fromkeys([*own, *self.locked]))
        return steps

    @property
    def remedy(self) -> str:
        """What was mended."""
        text = f"{listing(self.locked)} locked, because another column would restore the blanks"
        return text if self.locked else ""

    @property
    def distance(self) -> float:
        """From perfect utility, or NaN if that was not scored."""
        return self.utility.distance if self.utility else math.nan

    @property
    def broken(self) -> str:
        """The faults in a sentence or two."""
        limits = [
            f"{check.limit}{f' for {check.scenario}' * bool(check.scenario)}: {check.text}"
            for check in self.checks
            if not check.is_met
        ]
        sentences = [f"Breaks {'; '.join(limits)}."] * bool(limits)
        return " ".join(sentences + [text for _, text in self.errors])


def climb(scene: Scene, rung: Rung | None) -> list[Trial]:
    """Protect more until the limits on risk are met, or another limit says that it is too much."""
    trials = []
    while rung is not None:
        trial = _judge_rung(scene, rung)
        trials.append(replace(trial, release=None) if trial.faults else trial)
        if not trial.faults.keys() & set(RISK_LIMITS) or trial.faults.keys() - set(RISK_LIMITS):
            break
        telling: dict[str, float] = {}
        for threat, exposure in zip(scene.threats, trial.exposures, strict=True):
            telling |= threat.too_telling(exposure)
        rung = rung.higher(len(scene.original.table), telling)
    return trials


def try_ladder(scene: Scene, ladder: Sequence[Rung], pool: Pool) -> list[Trial]:
    """Try each recoding with blanks, and then with synthetic keys.

    Whether to publish those is the office's policy. If its limits do not say, they are the last
    resort, and otherwise are scored only to show what they would gain.
    """
    trials, allowed = _try_rungs(scene, ladder, pool), scene.limits.redrawn
    best = best_of(trials)
    if allowed == 0 or not scene.roles.keys:
        return trials
    if allowed is not None or best is None:
        return trials + _try_rungs(scene, [rung.synthetic() for rung in ladder], pool)
    if best.rung and best.blanks and len(scene.original.table) <= MOST_RECORDS_SHOWN:
        shown = _with_utility(scene, _judge_rung(scene, best.rung.synthetic()))
        errors = shown.errors if shown.faults else [("redrawn", NOT_ASKED_FOR)]
        trials.append(replace(shown, errors=errors, release=None))
    return trials


def _try_rungs(scene: Scene, ladder: Sequence[Rung], pool: Pool) -> list[Trial]:
    """Climb each recoding, and score the utility of its first safe rung."""
    trials, best = list[Trial](), math.inf
    fitting = max(MOST_RECORDS_AT_ONCE // len(scene.original.table), 1)
    at_once = len(ladder) if pool.executor else fitting
    batches = (ladder[start : start + at_once] for start in range(0, len(ladder), at_once))
    climbs = (x for batch in batches for x in _drained(pool.map(climb, batch, shared=scene)))
    for rung, climbed in zip(ladder, climbs, strict=True):
        *lower, top = climbed
        if not top.faults and best < math.inf:
            # Blanks only add variance, so bands that lose badly by themselves need no imputation.
            alone = _with_utility(scene, replace(top, release=build(scene, rung.recodings))).utility
            if alone is not None and -alone.pdu > CLEAR_LOSS * best:
                top = replace(top, utility=alone, is_estimated=True, release=None)
        top = _with_utility(scene, top)
        if top.utility is not None and not top.faults:
            best = min(best, top.utility.distance)
        trials += [*lower, top]
    return trials


def _drained(climbs: list[list[Trial]]) -> Iterator[list[Trial]]:
    """Each in turn, without keeping its release alive."""
    while climbs:
        yield climbs.pop(0)


def try_given(scene: Scene, given: tuple[str, Candidate | Release]) -> Trial:
    """Score a user's candidate in full, safe or not."""
    name, candidate = given
    trial = _judge(scene, name, candidate if isinstance(candidate, Release) else candidate.steps)
    trial = _with_utility(scene, trial)
    return replace(trial, release=None) if trial.faults else trial


def _judge_rung(scene: Scene, rung: Rung) -> Trial:
    steps = rung.steps(scene.original.table, scene.roles)
    try:
        return replace(_judge(scene, rung.name, steps), rung=rung)
    except InputError as error:
        if not rung.is_synthetic:
            raise
        return Trial(name=rung.name, steps=steps, errors=[("synthesis", str(error))], rung=rung)


def _judge(scene: Scene, name: str, recipe: Steps | Release) -> Trial:
    announce(f"Trying {name}")
    steps = None if isinstance(recipe, Release) else recipe
    trial = Trial(name=name, steps=steps or ())
    try:
        release = recipe if isinstance(recipe, Release) else build(scene, recipe)
        trial = _with_risk(scene, trial, release)
        if trial.faults:
            return trial
        cleared, locked = mended(scene, release, steps)
        try:
            if scene.roles.job.calibrate:
                cleared = cleared_for_job(scene, calibrated(scene, cleared))
        except InputError as error:  # the margins may fit another candidate's classes
            return replace(trial, errors=[("calibration", str(error))], release=None)
        if scene.earlier is not None:
            scene.earlier.require_unjoinable(cleared)
    except UnsafeError as error:
        return replace(trial, errors=[("columns", str(error))])
    if locked or cleared.hidden is not release.hidden:  # the blanks were made afresh
        return _with_risk(scene, replace(trial, locked=locked), cleared)
    return replace(trial, release=cleared)


def _with_risk(scene: Scene, trial: Trial, release: Release) -> Trial:
    exposures = [threat.exposure(release) for threat in scene.threats]
    checks = [
        check
        for threat, exposure in zip(scene.threats, exposures, strict=True)
        for check in threat.checks(release, exposure)
    ]
    survey = scene.threats[0].survey
    checks += file_checks(release, scene.original, scene.roles, survey, scene.limits)
    blanks = sum(sum(s.blanks.values()) for s in release.mechanism if isinstance(s, Suppression))
    return replace(
        trial,
        checks=checks,
        exposures=exposures,
        loss=release.measures.get("loss", math.nan),
        blanks=0 if release.draws else blanks,
        redrawn=blanks if release.draws else 0,
        release=release,
    )


def _with_utility(scene: Scene, trial: Trial) -> Trial:
    if trial.release is None:
        return trial
    announce(f"Scoring the utility of {trial.name}")
    try:  # every candidate gets the same draws, which steadies their differences
        utility = scene.yardstick.score(
            trial.release, np.random.default_rng(scene.seed), scene.pool
        )
    except (InputError, ConvergenceError) as error:
        return replace(trial, errors=[*trial.errors, ("analysis", str(error))], release=None)
    checks = [
        Check(
            "",
            "tolerance",
            name,
            gap,
            most,
            f"{name} is {gap:.2g} standard errors out, limit {most:g}",
        )
        for name, gap, most in scene.yardstick.gaps(utility)
    ]
    return replace(trial, utility=utility, checks=[*trial.checks, *checks])


def best_of(trials: Sequence[Trial]) -> Trial | None:
    """The safe candidate of least distance; among ties, the least changed, then the safest."""
    return _most_useful([x for x in trials if not x.faults and x.release is not None])


def with_next_best(scene: Scene, trials: Sequence[Trial]) -> list[Trial]:
    """Build the most useful safe candidate again, since releases are too large to keep in hand."""
    trials = list(trials)
    while not best_of(trials) and (old := _most_useful([x for x in trials if not x.faults])):
        new = replace(_with_utility(scene, _judge(scene, old.name, old.steps)), rung=old.rung)
        trials[trials.index(old)] = replace(new, release=None) if new.faults else new
    return trials


def _most_useful(safe: Sequence[Trial]) -> Trial | None:
    least = min((trial.distance for trial in safe), default=math.inf)
    tied = [trial for trial in safe if trial.distance <= least + TIE]
    return min(tied, key=_change_and_risk, default=None)


def _change_and_risk(trial: Trial) -> tuple[float, float, float]:
    risk = trial.exposure.correct if trial.exposure else math.inf
    return trial.blanks + trial.redrawn, 0.0 if math.isnan(trial.loss) else trial.loss, risk
