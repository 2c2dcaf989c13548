"""`interval_mean`: the mean of amounts that were given as points, as ranges or as both."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd

from offstat.analyse.estimates import as_sample
from offstat.analyse.intervals.answers import Answers
from offstat.analyse.intervals.design import Design, Linear, filled_mean
from offstat.analyse.intervals.filling import Filled
from offstat.analyse.intervals.normal import LEAST_ANSWERS, Answered
from offstat.analyse.intervals.paper import Centre, Priors
from offstat.analyse.intervals.result import Group, IntervalMean
from offstat.core.arrays import Floats, Ints
from offstat.core.checks import require_choice, require_names, require_number, which_rows
from offstat.core.errors import InputError, advise, counted
from offstat.core.progress import announce
from offstat.io.table import Table
from offstat.release import steps
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.variances import design_of
from offstat.stats.design import Sample

Method: TypeAlias = Literal["design", "hierarchical", "paper"]

MOST_GROUPS = 2_000


def interval_mean(
    data: DataLike,
    *,
    answer: str | None = None,
    lower: str,
    upper: str,
    by: Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    method: Method = "design",
    kappa: float | None = None,
    prior_mean: Centre = "median",
    delta: float | None = None,
    phi: float | None = None,
) -> IntervalMean:
    """Estimate a population's mean from answers given as points, as ranges or as both.

    Parameters
    ----------
    data
        One row a respondent.
    answer
        The best single answer, where there is one.
    lower, upper
        The respondent's bounds. An open top bracket has a blank or infinite upper bound.
    by
        Columns whose groups each get an estimate. A group needs two records.
    weight, strata, cluster
        The sample design. A release supplies its own.
    replicates
        Columns of replicate weights in place of strata and clusters, or a pattern such as "rep*".
    replicate_scale
        What multiplies the replicates' sum of squares. By default it is inferred from them.
    method
        "design" assumes only that answers are unbiased. "hierarchical" trusts narrow bounds more,
        and needs widths that are unrelated to the amounts. "paper" is Press and Marquis's model.
    kappa
        For "hierarchical": an answer's standard deviation, in sixths of its width. By default it
        is estimated.
    prior_mean
        For "paper": the estimator on which the mean's prior is centred.
    delta
        In the paper's model, the standard deviation of the mean's prior. By default it is flat.
    phi
        In the paper's model, the rate of the exponential prior on one over the population's
        variance. By default the prior of its standard deviation is flat.
    """
    require_choice("method", method, get_args(Method))
    require_choice("prior_mean", prior_mean, get_args(Centre))
    for name, number in {"kappa": kappa, "delta": delta, "phi": phi}.items():
        if number is not None:
            require_number(name, number, least=1e-60, most=1e60)
    if kappa is not None and method != "hierarchical":
        raise InputError("kappa applies only with method='hierarchical'.")
    by = require_names("by", by, least=0)
    release = as_input(data, columns=[answer, lower, upper], allows=())
    release = as_input(release, columns=by, allows=[steps.Recoding])
    release = as_sample(release, [], weight, strata, cluster, replicates, replicate_scale)
    is_simple = not (release.design.names or release.design.clustering or cluster)
    if method != "design" and not is_simple:
        raise InputError(
            f"The method {method!r} takes no weights, strata or clusters. Use the default method."
        )
    announce("Estimating")
    table, design = release.table, _design(release, cluster, answer)
    answers = Answers.read(table, answer, lower, upper, design.variance.sample.weights)
    given = np.flatnonzero(~np.isnan(answers.point) | ~np.isnan(answers.lower))
    index, members, notes = _groups(table, by, given, design.variance.sample)
    whole = Filled(answers.take(given))
    if np.isnan(whole.values).any():
        raise InputError(
            f"Column {upper!r} is open in {which_rows(answers.is_open)}, and too few other amounts "
            "show the tail. Give them an upper bound, or the bracket's known mean as an answer."
        )
    values, priors = np.full(len(table), np.nan), Priors(delta, phi)
    values[given] = whole.values
    means = design.means(_linearised(whole, given, members, values))
    groups = [Group(given[x], mean) for x, mean in zip(members, means, strict=True)]
    cautions = []
    if method == "design":
        notes += whole.notes
        if by and whole.notes:
            notes.append("A group with enough records places its ranges from its own.")
        if whole.is_guessed:
            cautions.append(
                "No answers show where amounts lie within some of the bounds. They are guessed, "
                "by mid-points or from a card's shares, and the interval is widened for that."
            )
    elif method == "paper":
        groups = [_by_paper(answers, group, priors, prior_mean) for group in groups]
        notes.append("The paper's model uses only answers whose bounds differ.")
    else:
        groups = [_by_hierarchy(answers, values, group, kappa) for group in groups]
        notes += [*whole.notes, "A record without both bounds gets the root mean square width."]
    if method != "design" and abs(link := _width_correlation(answers, values)):
        cautions.append(
            f"The widths go with the amounts (Spearman's correlation is {link:.2f}), which biases "
            "this method. Use the default."
        )
    for caution in cautions:
        advise(caution)
    return IntervalMean(
        origins=table.origins,
        codebook=table.entries([answer, lower, upper, *by]),
        name=answer or f"{lower} to {upper}",
        method=method,
        index=index,
        rows=table.frame.index,
        answers=answers,
        values=values,
        groups=groups,
        design=design,
        position=whole.position,
        priors=priors if is_simple else None,
        notes=[*cautions, *notes, _weighting(release, len(table) - len(given))],
    )


def _design(release: Release, cluster: str | None, answer: str | None) -> Design:
    variance, clustering = design_of(release, cluster)
    if clustering is None:
        return Design(variance, 1.0)
    alike = clustering.correlation(answer, of_number=True) if answer else 1.0
    return Design(variance, clustering.moulton(alike))


def _weighting(release: Release, silent: int) -> str:
    weight = release.design.weight
    text = f"The estimates are {f'weighted by {weight}' if weight else 'unweighted'}."
    return text + f" They leave out {counted(silent, 'record')} with nothing given." * bool(silent)


def _groups(
    table: Table, by: Sequence[str], given: Ints, sample: Sample
) -> tuple["pd.Index[Any]", list[Ints], list[str]]:
    """The groups in two clusters or more, their places among those `given`, and a note."""
    columns, cell = [table.key(name) for name in by], np.zeros(len(given), np.int64)
    for column in columns:
        cell = np.unique(cell * column.size + column.codes[given], return_inverse=True)[1]
    if cell.max(initial=0) >= MOST_GROUPS:
        raise InputError(f"There are over {MOST_GROUPS:,} groups. Use fewer columns in by.")
    every = np.split(np.argsort(cell, kind="stable"), np.bincount(cell).cumsum()[:-1])
    reach = sample.clusters_in(given, cell, len(every))
    members = [group for group, clusters in zip(every, reach, strict=True) if clusters > 1]
    unit = "cluster" if sample.is_clustered else "record"
    if not members:
        raise InputError(
            f"An estimate needs two {unit}s with an answer or bounds. Check the columns."
        )
    firsts, sides = given[[group[0] for group in members]], []
    for name, column in zip(by, columns, strict=True):
        labels = [*column.values.tolist(), *(blank.label for blank in column.blanks)]
        sides.append(pd.Index([labels[code] for code in column.codes[firsts]], name=name))
    sides = sides or [pd.Index(["mean"], name="quantity")]
    index = pd.MultiIndex.from_arrays(sides) if len(sides) > 1 else sides[0]
    alone = len(every) - len(members)
    return (
        index,
        members,
        [f"No estimate is made for {counted(alone, 'group')} of one {unit}."] * bool(alone),
    )


def _linearised(
    whole: Filled, given: Ints, groups: Sequence[Ints], values: Floats
) -> Iterator[Linear]:
    """Each group's mean. It fills its own ranges if it can; their `values` are noted."""
    for members in groups:
        own = whole if len(members) == len(given) else Filled(whole.answers.take(members))
        if own.is_thin or np.isnan(own.values).any():
            yield filled_mean(whole, given, members)
        else:
            values[given[members]] = own.values
            yield filled_mean(own, given[members], np.arange(len(members)))


def _by_paper(answers: Answers, group: Group, priors: Priors, centre: Centre) -> Group:
    own = answers.take(group.records)
    found = priors.fit(own, centre)
    if found is None:
        raise _too_few()
    used = own.take(own.shows_position)
    return group._replace(
        mean=found, modelled=(group.records[own.shows_position], used.point, used.width / 6)
    )


def _by_hierarchy(answers: Answers, values: Floats, group: Group, kappa: float | None) -> Group:
    x, s = values[group.records], answers.width[group.records] / 6
    if np.count_nonzero(~np.isnan(s)) < LEAST_ANSWERS:
        raise _too_few()
    s = np.nan_to_num(s, nan=math.sqrt(np.nanmean(s**2)))
    return group._replace(mean=Answered(x, s).hierarchical(kappa), modelled=(group.records, x, s))


def _too_few() -> InputError:
    return InputError(
        f"This method needs {LEAST_ANSWERS} answers with bounds in every group. Use the default "
        "method, or larger groups."
    )


def _width_correlation(answers: Answers, values: Floats) -> float:
    """Spearman's, of the amounts and their widths; 0 unless it is beyond chance."""
    both = np.stack([values, answers.width])[:, answers.has_bounds & ~np.isnan(values)]
    x, width = (pd.Series(v).rank().to_numpy() - (len(v) + 1) / 2 for v in both)
    correlation = float(x @ width / (math.sqrt((x @ x) * (width @ width)) or 1))
    return correlation if correlation**2 * (len(x) - 1) > 1.96**2 else 0.0
