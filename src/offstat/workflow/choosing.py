"""`choose_release`: score candidate protections, and pick the most useful safe one."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.chains import Sampling
from offstat.core.checks import require_choice, require_names
from offstat.core.draws import generator
from offstat.core.errors import InputError, UnsafeError
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.core.secrecy import Secret, SecretLike
from offstat.io.categories import Categories
from offstat.io.table import Table
from offstat.protect.risk.intruder import Intruder
from offstat.protect.risk.linking import with_amounts
from offstat.protect.risk.survey import MOST_KEYS, Survey, read_survey
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.screening import MOST_VALUES, refuse_identifying
from offstat.workflow.choice import Choice
from offstat.workflow.estimands import Wanted, usual_estimands
from offstat.workflow.job import Candidate, Estimand, Limits, parse
from offstat.workflow.ladder import ladder
from offstat.workflow.scene import Roles, Scene
from offstat.workflow.trials import best_of, try_given, try_ladder
from offstat.workflow.trottini import NormalChoice, choose_by_posteriors
from offstat.workflow.utility import Yardstick

Steps: TypeAlias = Sequence[Mapping[str, Any]]
Candidates: TypeAlias = Sequence[Mapping[str, Any]] | Mapping[str, Steps | Release]


def choose_release(
    data: DataLike,
    *,
    limits: Mapping[str, float | None],
    keys: Sequence[str] = (),
    amounts: Sequence[str] = (),
    weight: str | None = None,
    population: float | None = None,
    candidates: Candidates = (),
    estimands: Sequence[Mapping[str, Any]] = (),
    keep: Sequence[str] = (),
    sensitive: Sequence[str] = (),
    exact: Sequence[str] = (),
    strata: str | None = None,
    cluster: str | None = None,
    household: str | None = None,
    design_weight: str | None = None,
    method: Literal["microdata", "normal"] = "microdata",
    secret: SecretLike | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Choice | NormalChoice:
    """Score candidate protections, and pick the most useful of those that meet the limits.

    The result's `.release` is None if no candidate is safe, and `.refusal` then says why.

    Parameters
    ----------
    data
        The confidential records. For method "normal", one row a candidate.
    limits
        `correct`, `claims` and `close`, as shares, and `k` (3 unless given; 1 waives it).
        For method "normal", `iek` and `rdh`.
    keys
        The columns that an intruder may know.
    amounts
        Numeric columns to protect and publish, which an intruder may know too.
    weight, population
        The survey weight, or the size of the population.
    candidates
        Each with a `name` and `steps`, as in a job file; or a mapping from names to steps or to
        releases of `data`. By default, a ladder of recodings and values of k.
    estimands
        The tables, means and regressions that analysts need, as in a job file. By default, the
        keys' two-way tables and the amounts' means by each key.
    keep
        Columns to publish as they are.
    sensitive
        Columns to keep, and whose diversity to report.
    exact
        Columns to keep even though they look like identifiers, free text or exact amounts.
    strata
        The sample's strata, which are published as a locked key.
    cluster, household
        Group numbers. They are not published; their effect on variances is.
    design_weight
        The weight before calibration. If the weight must be averaged, this part of it is kept.
    method
        "microdata", or "normal" for the paper's rule on normal posteriors.
    secret
        At least 128 bits, to repeat PRAM's draws and, without `seed`, the whole run.
    seed
        Makes the scores repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains and candidates in place of threads.
    """
    require_choice("method", method, ("microdata", "normal"))
    if method == "normal":
        return choose_by_posteriors(as_input(data, columns=[], allows=[]).table, limits)
    if not limits:
        raise InputError("The limits are the office's policy, and are never assumed. Give limits.")
    policy = parse(limits, Limits, "[limits]")
    wanted = [Wanted.of(parse(estimand, Estimand, "an [[estimand]]")) for estimand in estimands]
    roles = _roles(
        keys, amounts, keep, sensitive, exact, strata, cluster, household, design_weight, weight
    )
    tabulated = [name for estimand in wanted for name in estimand.columns]
    groups = [cluster, household, design_weight]
    original = as_input(
        data,
        columns=[*roles.keys, *roles.amounts, *roles.kept, *tabulated, weight, *groups],
        allows=[],
    )
    original = original.with_design(weight=weight, strata=strata)
    given = _candidates(candidates, original)
    original = replace(original, table=original.table.compacted([*roles.keys, *roles.kept]))
    survey = read_survey(
        original, keys=roles.keys, weight=weight, population=population, least_keys=0
    )
    if survey.records < policy.least_group:
        raise InputError(
            f"The data have fewer than k = {policy.k} records, so none can be published."
        )
    _screen(survey.table, roles, given)

    key, pool = Secret.of(secret), Pool(workers, executor)
    rng = generator(key.seed("samplers") if seed is None else seed)
    fixed = [estimand.fixed_on(survey.table) for estimand in wanted]
    fixed = fixed or usual_estimands(survey.table, survey.columns, roles.amounts)
    yardstick = Yardstick.of(original, fixed, are_named=bool(wanted))
    announce("Estimating the risk")
    intruder, before = Intruder.of(survey, sampling=Sampling(), rng=rng, pool=pool)
    scene = Scene(
        original, roles, policy, intruder, yardstick, key, int(rng.integers(2**63)), Pool(workers)
    )
    if given:
        trials = pool.map(try_given, given.items(), shared=scene)
    else:
        free = {name: column for name, column in survey.columns.items() if name != strata}
        trials = try_ladder(scene, ladder(survey.table, free), pool)
    best, if_kept_known = best_of(trials), None
    if best and best.release and best.exposure and roles.kept:
        announce("Estimating the risk if the kept columns are known")
        found = _if_kept_known(survey, best.release, roles, rng, pool)
        if_kept_known = max(found, best.exposure.correct)  # knowing more can only help
    return Choice(
        origins=survey.table.origins,
        codebook=survey.table.entries([*roles.keys, *roles.amounts, *roles.kept, weight]),
        scene=scene,
        trials=[trial if trial is best else replace(trial, release=None) for trial in trials],
        best=best,
        before=with_amounts(before, survey, original, roles.amounts),
        if_kept_known=if_kept_known,
    )


def _roles(
    keys: Sequence[str],
    amounts: Sequence[str],
    keep: Sequence[str],
    sensitive: Sequence[str],
    exact: Sequence[str],
    strata: str | None,
    cluster: str | None,
    household: str | None,
    design_weight: str | None,
    weight: str | None,
) -> Roles:
    amounts = require_names("amounts", amounts, least=0)
    keys = require_names("keys", keys, least=0)
    if not (keys or amounts):
        raise InputError("Name what an intruder may know: give keys, amounts or both.")
    keys = list(dict.fromkeys([*keys, *filter(None, [strata])]))
    if both := set(amounts) & {*keys, weight}:
        raise InputError(f"Column {both.pop()!r} cannot be both an amount and a key or the weight.")
    lists = {"keep": keep, "sensitive": sensitive, "exact": exact}
    keep, sensitive, exact = (require_names(*item, least=0) for item in lists.items())
    kept = [
        name
        for name in dict.fromkeys([*keep, *sensitive, *exact])
        if name not in (*keys, *amounts, weight)
    ]
    if weight in keys or (design_weight and not weight):
        raise InputError("The weight cannot be a key, and design_weight goes only with weight.")
    for name in filter(None, (cluster, household, design_weight)):
        if name in (*keys, *amounts, *kept):
            raise UnsafeError(
                f"Refusing to publish {name!r}, which groups the records. Leave it out."
            )
    return Roles(keys, amounts, kept, sensitive, exact, strata, cluster, household, design_weight)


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
    changed = {name for step in release.mechanism for name in step.changes}
    same = [name for name in original.data.columns if name not in changed]
    if changed - {hidden.column for hidden in release.hidden} - set(release.amounts) or not all(
        name in release.data and release.data[name].equals(original.data[name]) for name in same
    ):
        raise InputError("A candidate release must be made from these data, and not saved since.")
    return release.with_design(weight=original.design.weight, strata=original.design.strata)


def _screen(table: Table, roles: Roles, given: Mapping[str, Candidate | Release]) -> None:
    """Refuse at once the kept columns that no candidate could make fit to publish."""
    treated = set(roles.exact)
    for candidate in given.values():
        if isinstance(candidate, Release):
            treated.update(candidate.named)
        else:
            treated.update(step.get("column", "") for step in candidate.steps)
    homes = None if roles.household is None else table.groups(roles.household).codes
    refuse_identifying(table, [name for name in roles.kept if name not in treated], homes)


def _if_kept_known(
    survey: Survey, release: Release, roles: Roles, rng: np.random.Generator, pool: Pool
) -> float:
    """The right matches if the kept columns were keys too, with amounts known to a percentile."""
    columns, table, shown = dict(survey.columns), survey.table, release.table
    changed = {name for step in release.mechanism for name in step.changes}
    for name in sorted(roles.kept, key=lambda name: -table.categories(name).size)[
        : MOST_KEYS - len(columns)
    ]:
        columns[name] = table.categories(name)
        if name not in changed and columns[name].size > MOST_VALUES:
            ranks = pd.Series(columns[name].codes).rank(pct=True, method="min")
            columns[name] = Categories.of((100 * ranks).astype(np.int64))
            shown = shown.with_column(name, columns[name])
    wider = replace(survey, columns=columns)
    intruder, _ = Intruder.of(wider, sampling=Sampling(chains=2), rng=rng, pool=pool)
    release = replace(release, table=shown)
    return with_amounts(intruder.exposure(release), wider, release, roles.amounts).correct
