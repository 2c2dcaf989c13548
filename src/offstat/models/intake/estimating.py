"""`usual_intake`: the long-run distribution of intake, from a few days' recalls a person."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import get_args

import numpy as np
from numpy.random import Generator

from offstat.core.chains import Sampling
from offstat.core.checks import require_choice, require_names, require_number, require_whole
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, InputError, advise
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.models.intake.groups import Analysis, Group, Method, Settings, analysed
from offstat.models.intake.model import HIGHEST_POWER
from offstat.models.intake.notes import cautions
from offstat.models.intake.recalls import FEWEST_EFFECTIVE, Recalls
from offstat.models.intake.result import UsualIntake, limits_of
from offstat.models.intake.survey import MOST_TERMS, Columns, Survey, read_survey
from offstat.release.inputs import DataLike, as_input


def usual_intake(
    data: DataLike,
    *,
    person: str,
    intake: str,
    recall: str | None = None,
    weekend: str | None = None,
    covariates: Sequence[str] = (),
    outcome: str | None = None,
    by: Sequence[str] = (),
    pooled: bool = False,
    below: Sequence[float] = (),
    above: Sequence[float] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    donor: DataLike | UsualIntake | None = None,
    within_share: float | None = None,
    drift: float = 0.3,
    method: Method = "default",
    power: float | None = None,
    weekend_days: int = 3,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> UsualIntake:
    """Estimate the distribution of long-run daily intake, and its effect on a disease.

    Parameters
    ----------
    data
        One row for each recall, in any order.
    person
        The column that identifies people.
    intake
        The day's amount, 0 or more. A food with many zeros gets a model in two parts.
    recall
        The recall's number: 1, 2 and so on. Later recalls are put on the level of the first.
    weekend
        1 for a recall of a weekend day, and 0 otherwise.
    covariates
        People's own columns, for the models of intake and outcome. C(x) takes x as categories.
    outcome
        1 for people with a disease, and 0 for the others. It is regressed on usual intake.
    by
        Columns whose groups are each estimated separately.
    pooled
        Fit one model, in which the groups differ only in level. It suits small groups.
    below, above
        Requirements or limits. The summary gains the share of people beyond each.
    weight, strata, cluster
        The sample design, the same on all of a person's rows. A release supplies its own.
    replicates
        Columns of replicate weights in place of strata and clusters, or a pattern such as "rep*".
    replicate_scale
        What multiplies the replicates' sum of squares. By default it is inferred from them.
    donor
        A survey with second recalls and the same columns, or its result, to borrow variances from.
    within_share
        In place of a donor: the share of the transformed recalls' variance that is within people.
    drift
        How far borrowed figures may be from this survey's: a standard deviation of their logits.
    method
        "nci" has one error variance for everyone; "paper" is that of Daniels and Carriquiry.
    power
        The Box-Cox power, from 0 (the logarithm) to 5. By default it is estimated.
    weekend_days
        How many days of the week `weekend` marks: 3 for Friday to Sunday.
    sampling
        How many draws to make.
    seed
        Makes the result repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains in place of threads.
    """
    require_choice("method", method, get_args(Method))
    if require_whole("weekend_days", weekend_days) > 6:
        raise InputError("weekend_days must be from 1 to 6.")
    if within_share is not None:
        require_number("within_share", within_share, least=0.001, most=0.999)
        if donor is not None:
            raise InputError("Give donor or within_share, not both.")
    settings = Settings(
        method=method,
        power=None
        if power is None
        else require_number("power", power, least=0, most=HIGHEST_POWER),
        within_share=within_share,
        drift=require_number("drift", drift, least=0.01, most=2),
        weekend_days=weekend_days,
        pooled=bool(pooled),
        sampling=sampling,
        pool=Pool(workers, executor),
    )
    terms = require_names("covariates", covariates, least=0)
    names = [re.sub(r"^C\((.+)\)$", r"\1", term) for term in terms]
    columns = Columns(
        person=person,
        intake=intake,
        recall=recall,
        weekend=weekend,
        covariates=names,
        categorical=[name for name in names if name not in terms],
        outcome=outcome,
        by=require_names("by", by, least=0),
        weight=weight,
        strata=strata,
        cluster=cluster,
        replicates=require_names("replicates", replicates, least=0),
        replicate_scale=replicate_scale,
    )
    lows, highs, rng = limits_of("below", below), limits_of("above", above), generator(seed)
    release = as_input(data, columns=[person], allows=())
    # A survey of one recall has no reason to number it, though its donor must.
    is_single = donor is not None and release.table.groups(person).size == len(release.table)
    survey = read_survey(release, replace(columns, recall=None) if is_single else columns)
    if donor is not None and not isinstance(donor, UsualIntake):
        with _about("The donor"):
            donor = _estimated(_donor_survey(donor, columns), None, settings, rng)
    result = replace(_estimated(survey, donor, settings, rng), below=lows, above=highs)
    if faults := [group.analysis.fault for group in result.groups if group.analysis.fault]:
        raise ConvergenceError(faults[0], result)
    for caution in cautions(result.groups, survey, method):
        advise(caution)
    return result


def _estimated(
    survey: Survey, donor: UsualIntake | None, settings: Settings, rng: Generator
) -> UsualIntake:
    levels = [tuple(row) for row in survey.groups.to_numpy().tolist()]
    covariates, fits = survey.covariates, [[group] for group in range(len(levels))]
    if settings.pooled and len(levels) > 1:
        indicators = {
            f"group[{', '.join(x)}]": survey.group == i for i, x in enumerate(levels) if i
        }
        covariates, fits = covariates.assign(**indicators) * 1.0, [list(range(len(levels)))]
        if covariates.shape[1] > MOST_TERMS:
            raise InputError(f"A pooled model takes {MOST_TERMS} groups and terms. Use fewer.")
        if (small := np.bincount(survey.group) < FEWEST_EFFECTIVE).any():
            raise InputError(
                f"Group {', '.join(levels[small.argmax()])} has under {FEWEST_EFFECTIVE} people. "
                "Merge it with another."
            )
    for number, level in enumerate(levels):
        own = survey.weighting.of(np.flatnonzero(survey.group == number))
        if level and own.places.size > 1 and own.clusters < 2:
            raise InputError(
                f"Group {', '.join(level)} lies in one cluster, which gives no variance. Merge it "
                "with another."
            )
    lent = {} if donor is None else _lent(donor, survey, settings)
    groups = []
    for numbers, child in zip(fits, rng.spawn(len(fits)), strict=True):
        name = f"Group {', '.join(levels[numbers[0]])}" if len(fits) > 1 else ""
        announce("Fitting usual intake")
        with _about(name, " Or pool the groups." * bool(name)):
            lender = lent.get(() if settings.pooled else levels[numbers[0]])
            if donor is not None and lender is None:
                raise InputError("The donor has no such group. Use a donor that has it.")
            people = np.flatnonzero(np.isin(survey.group, numbers))
            recalls = Recalls.of(survey, people, covariates, settings.weekend_days)
            members = [np.flatnonzero(survey.group[recalls.weighting.places] == x) for x in numbers]
            analysis = analysed(recalls, members, lender, settings, child)
        groups += [Group(levels[x], analysis, i, members[i]) for i, x in enumerate(numbers)]
    named = [*survey.columns.by, survey.columns.intake, survey.columns.outcome]
    return UsualIntake(
        origins=(*survey.table.origins, *(donor.origins if donor else ())),
        codebook=survey.table.entries(named),
        survey=survey,
        groups=groups,
        method=settings.method,
        pooled=settings.pooled,
        chains=settings.sampling.chains,
        donor_design=donor.survey.design if donor else None,
    )


def _lent(
    donor: UsualIntake, survey: Survey, settings: Settings
) -> dict[tuple[str, ...], Analysis]:
    """The donor's fits, by group. Shares of variance compare only given the same columns."""
    if faults := [group.analysis.fault for group in donor.groups if group.analysis.fault]:
        raise ConvergenceError(f"The donor: {faults[0]}")
    theirs, ours = donor.survey.columns, survey.columns
    if (
        set(theirs.covariates) != set(ours.covariates)
        or theirs.by != ours.by
        or (donor.pooled != settings.pooled and ours.by)
        or (donor.method == "paper") != (settings.method == "paper")
    ):
        raise InputError("Fit the donor with the same covariates, by, pooled and method.")
    return {() if settings.pooled else group.levels: group.analysis for group in donor.groups}


def _donor_survey(donor: DataLike, columns: Columns) -> Survey:
    """It needs no outcome, and is weighted by whichever of the design's columns it has."""
    release = as_input(donor, columns=[], allows=())
    held = {name.strip().casefold() for name in release.data.columns}
    design = {"weight": columns.weight, "strata": columns.strata, "cluster": columns.cluster}
    design = {role: x if x and x.strip().casefold() in held else None for role, x in design.items()}
    return read_survey(
        release,
        replace(columns, outcome=None, replicates=(), replicate_scale=None, **design),  # type: ignore[arg-type]
    )


@contextmanager
def _about(whom: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not whom:
            raise
        raise InputError(f"{whom}: {error}{remedy}") from None
