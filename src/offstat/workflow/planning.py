"""The choice on microdata: from a plan to the scored candidates and the best of them."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.chains import Sampling
from offstat.core.draws import generator
from offstat.core.errors import InputError, unknown
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.core.secrecy import Secret
from offstat.io.categories import Categories
from offstat.io.rules import Rule
from offstat.io.table import Table
from offstat.protect.risk.intruder import Intruder
from offstat.protect.risk.linking import with_amounts
from offstat.protect.risk.rosters import RosterIntruder
from offstat.protect.risk.survey import MOST_KEYS
from offstat.release.design import Design
from offstat.release.inputs import DataLike
from offstat.release.known import changed_by
from offstat.release.release import Release
from offstat.release.screening import MOST_VALUES, refuse_identifying
from offstat.workflow.choice import Choice
from offstat.workflow.designs import with_stand_in
from offstat.workflow.editions import Edition
from offstat.workflow.estimands import Wanted, usual_estimands
from offstat.workflow.job import Candidate, Columns, Estimand, Limits, Scenario, parse
from offstat.workflow.ladder import ladder
from offstat.workflow.mending import cleared_for_job
from offstat.workflow.policy import RISK_LIMITS
from offstat.workflow.roles import Roles, prepared
from offstat.workflow.scene import Scene, Steps
from offstat.workflow.threats import Threat
from offstat.workflow.trials import Trial, best_of, try_given, try_ladder, with_next_best
from offstat.workflow.utility import Yardstick

Candidates: TypeAlias = Sequence[Mapping[str, Any]] | Mapping[str, Steps | Release]


class Plan(NamedTuple):
    """What a choice is to do. `corrects` is the folder of an edition to keep to."""

    columns: Columns
    limits: Mapping[str, Any] | None
    candidates: Candidates
    estimands: Sequence[Mapping[str, Any]]
    scenarios: Sequence[Mapping[str, Any]]
    corrects: Path | None = None


def choose(data: DataLike, plan: Plan, secret: Secret, seed: int | None, pool: Pool) -> Choice:
    """`choose_release` on microdata."""
    if not plan.limits:
        raise InputError(
            "The limits are the office's policy, and are never assumed. "
            "Give at least one, such as correct = 0.01 under [limits] in the job."
        )
    job, policy = plan.columns, parse(plan.limits, Limits, "[limits]")
    wanted = [Wanted.of(parse(x, Estimand, "an [[estimand]]")) for x in plan.estimands]
    scenarios = [parse(x, Scenario, "a [[scenario]]") for x in plan.scenarios]
    policies = [policy, *(_limits_of(scenario, plan.limits) for scenario in scenarios)]
    used = [name for estimand in wanted for name in estimand.columns]
    used += [name for group in policy.subgroups for name in Rule.of(group.where).columns]
    original, roles = prepared(data, job, scenarios, used)
    table, k = original.table, max(limits.least_group for limits in policies)
    if len(table) < k:
        raise InputError(f"The data have fewer than k = {k} records, so none can be published.")
    earlier, candidates = None, plan.candidates
    if plan.corrects is not None:
        earlier = Edition.of(plan.corrects, table, roles)
        original = replace(original, earlier_blanks=earlier.blanks, deal=earlier.deal)
        candidates = {earlier.record.name: tomllib.loads(earlier.record.steps)["steps"]}
    given = _candidates(candidates, original)
    _screen(table, roles, given)

    rng = generator(secret.seed("samplers") if seed is None else seed)
    fixed = [estimand.fixed_on(table) for estimand in wanted] or usual_estimands(table, roles)
    design = Design(
        weight=original.design.weight, strata=job.strata, cluster=job.cluster or job.household
    )
    yardstick = Yardstick.of(original, fixed, design, Pool(pool.workers), are_named=bool(wanted))
    announce("Estimating the risk")
    names = ["", *(scenario.name for scenario in scenarios)]
    amounts = [roles.amounts, *(scenario.amounts for scenario in scenarios)]
    threats = [
        Threat.of(name, original, roles, known, limits, rng, pool)
        for name, known, limits in zip(
            names, zip(roles.key_sets, amounts, strict=True), policies, strict=True
        )
    ]
    scene = Scene(
        original,
        roles,
        threats,
        yardstick,
        secret,
        int(rng.integers(2**63)),
        pool,
        earlier,
    )
    if given:
        trials = pool.map(try_given, given.items(), shared=scene)
    else:
        rungs = ladder(table, roles, policy, k, threats[0].survey.weights)
        with pool.keeping(scene) as keeping:
            trials = try_ladder(scene, rungs, keeping)
    if trials and all("calibration" in trial.faults for trial in trials):
        raise InputError(trials[0].faults["calibration"])
    return _chosen(scene, trials, rng)


def next_choice(refused: Choice) -> Choice | None:
    """The choice among the other safe candidates, once the audit has refused the best."""
    scene, fault = refused.scene, [("audit", str(refused.refusal))]
    trials = [
        replace(x, errors=fault, release=None) if x is refused.best else x for x in refused.trials
    ]
    trials = with_next_best(scene, trials)
    if best_of(trials) is None:
        return None
    return replace(_chosen(scene, trials, generator(scene.seed)), origins=refused.origins)


def _chosen(scene: Scene, trials: Sequence[Trial], rng: np.random.Generator) -> Choice:
    """The best of the trials, with its figures. The others let go of their releases."""
    roles, threat, table = scene.roles, scene.threats[0], scene.original.table
    best, if_more_known, figures = best_of(trials), None, pd.DataFrame()
    if best and best.release and best.exposure and best.utility:
        if roles.kept or (roles.has_noise and roles.amounts):
            announce("Estimating the risk if every column is known")
            found = _if_more_known(threat, best.release, rng, scene.pool)
            if_more_known = max(found, best.exposure.correct)  # knowing more can only help
        figures = scene.yardstick.figures(best.release, best.utility)
    final = best
    if best and best.release and roles.job.has_stand_in:
        final = replace(best, release=cleared_for_job(scene, with_stand_in(scene, best.release)))
    return Choice(
        origins=table.origins,
        codebook=table.entries([*roles.published, roles.job.weight]),
        scene=scene,
        trials=[final if x is best and final else replace(x, release=None) for x in trials],
        best=final,
        before=threat.exposure(scene.original),
        if_kept_known=if_more_known,
        figures=figures,
    )


def _limits_of(scenario: Scenario, limits: Mapping[str, Any]) -> Limits:
    for name in scenario.limits.keys() - set(RISK_LIMITS):
        raise unknown("limit of a scenario named", name, RISK_LIMITS)
    return parse({**limits, **scenario.limits}, Limits, f"the limits of {scenario.name}")


def _candidates(candidates: Candidates, original: Release) -> dict[str, Candidate | Release]:
    listed = candidates
    if isinstance(listed, Mapping):
        listed = [{"name": name, "steps": steps} for name, steps in listed.items()]
    given: dict[str, Candidate | Release] = {}
    for place, item in enumerate(listed, start=1):
        entry = {
            "name": f"candidate {place}",
            **(item if isinstance(item, Mapping) else {"steps": item}),
        }
        if str(entry["name"]) in given:
            raise InputError(f"Two candidates are named {entry['name']!r}. Rename one.")
        if isinstance(release := entry.get("steps"), Release):
            given[str(entry["name"])] = _of_these_records(release, original)
        else:
            given[str(entry["name"])] = parse(entry, Candidate, "a [[candidate]]")
    return given


def _of_these_records(release: Release, original: Release) -> Release:
    changed = changed_by(release.mechanism)
    same = [name for name in original.data.columns if name not in changed]
    if changed - {hidden.column for hidden in release.hidden} - set(release.amounts) or not all(
        name in release.data
        and release.data[name].astype(object).equals(original.data[name].astype(object))
        for name in same
    ):
        raise InputError("A candidate release must be made from these data, and not saved since.")
    if original.mechanism or release.rows is not None:
        raise InputError("With households or rules, give each candidate as steps.")
    return release.with_design(weight=original.design.weight, strata=original.design.strata)


def _screen(table: Table, roles: Roles, given: Mapping[str, Candidate | Release]) -> None:
    """Refuse at once the kept columns that no candidate could make fit to publish."""
    treated = set(roles.job.exact)
    for candidate in given.values():
        if isinstance(candidate, Release):
            treated.update(candidate.named)
        else:
            treated.update(step.get("column", "") for step in candidate.steps)
    refuse_identifying(
        table, [name for name in roles.kept if name not in treated], roles.homes(table)
    )


def _if_more_known(threat: Threat, release: Release, rng: np.random.Generator, pool: Pool) -> float:
    """The right matches if every column were known, and a kept amount to a percentile."""
    roles, survey = threat.roles, threat.survey
    columns, table, shown = dict(survey.columns), survey.table, release.table
    changed = changed_by(release.mechanism)
    for name in sorted(roles.kept, key=lambda name: -table.categories(name).size)[
        : MOST_KEYS - len(columns)
    ]:
        columns[name] = table.categories(name)
        if name not in changed and columns[name].size > MOST_VALUES:
            ranks = pd.Series(columns[name].codes).rank(pct=True, method="min")
            columns[name] = Categories.of((100 * ranks).astype(np.int64))
            own = replace(columns[name], codes=columns[name].codes[release.input_rows])
            shown = shown.with_column(name, own)
    wider, release = replace(survey, columns=columns), replace(release, table=shown)
    if isinstance(threat.intruder, RosterIntruder):
        intruder = threat.intruder
        if roles.kept:
            intruder = RosterIntruder(wider, intruder.household, intruder.seed, pool.workers)
        threat = replace(threat, survey=wider, intruder=intruder)
        return threat.with_all(intruder.exposure(release), release, roles.amounts).correct
    fitted, _ = Intruder.of(wider, sampling=Sampling(chains=2), rng=rng, pool=pool)
    return with_amounts(fitted.exposure(release), wider, release, roles.amounts).correct
