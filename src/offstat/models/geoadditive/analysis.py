"""`geoadditive`: check the inputs, build the model, and fit it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal, TypeAlias, get_args

import numpy as np

from offstat.core.blas import one_blas_thread
from offstat.core.chains import Draws, Sampling
from offstat.core.checks import require_choice
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, InputError, advise, counted
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.io.formula import parse_formula
from offstat.io.neighbours import NeighboursLike
from offstat.io.table import Table
from offstat.models.blanks import complete_rows
from offstat.models.geoadditive.curves import curve_factor
from offstat.models.geoadditive.effects import survey_weights
from offstat.models.geoadditive.families import Family, Outcome
from offstat.models.geoadditive.fit import CLUSTER, STRUCTURED, TOTAL, Fit, named
from offstat.models.geoadditive.geography import Geography, Groups, Spatial
from offstat.models.geoadditive.layout import Encoded, Layout
from offstat.models.geoadditive.mode import normal_draws, posterior_mode
from offstat.models.geoadditive.model import Model
from offstat.models.geoadditive.result import Geoadditive
from offstat.models.geoadditive.sampler import sample
from offstat.release import steps
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.results.posterior import Posterior

Method: TypeAlias = Literal["bayes", "mode", "paper"]
Coding: TypeAlias = Literal["treatment", "effect"]

SMALL, FEW_ROWS, MOST_EFFECTS = 500, 10_000, 100_000
MOST_NUMBERS = 3 * 10**8
"""The draws that a run may hold."""


def geoadditive(
    data: DataLike,
    *,
    formula: str,
    area: str | None = None,
    neighbours: NeighboursLike | None = None,
    family: Family = "gaussian",
    exposure: str | None = None,
    weight: str | None = None,
    cluster: str | None = None,
    spatial: Spatial | None = None,
    coding: Coding = "treatment",
    add_islands: bool | None = None,
    drop_blanks: bool = False,
    method: Method = "bayes",
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Geoadditive:
    """Regress an outcome on fixed effects, smooth curves and the effects of areas.

    Parameters
    ----------
    data
        One row a person, or a row an area.
    formula
        Such as `y ~ sex + s(age)`. s(x) is a P-spline, and rw1(x) and rw2(x) are random walks.
    area
        The column of the areas' codes.
    neighbours
        The areas' polygons, or a table of the pairs that are neighbours.
    family
        "binomial" is a logit model, and "poisson" a log-linear one for counts.
    exposure
        For "poisson", the population at risk or the expected count. For "binomial", the trials.
    weight
        The survey weight; by default, a release's own.
    cluster
        A column of sampling units or households, each of which gets an independent effect.
    spatial
        Which area effects to fit. By default both, as far as the data allow.
    coding
        "treatment" sets a level against the first, and "effect" against the mean of all.
    add_islands
        Take the areas that a table of pairs lacks as islands, and not as mistakes. By default a
        few are, with a warning, and only if every area has equally many rows.
    drop_blanks
        Leave out the rows that have a blank, and say how many.
    method
        "mode" is a fast fit at the variances' mode. "paper" has inverse gamma priors, which depend
        on the outcome's units.
    sampling
        How many draws to make.
    seed
        Makes the result repeatable.
    workers
        The number of threads; by default, one for each core if the model is large.
    executor
        Runs the chains elsewhere, such as on a cluster.
    """
    require_choice("family", family, get_args(Family))
    require_choice("coding", coding, get_args(Coding))
    require_choice("method", method, get_args(Method))
    require_choice("spatial", spatial or "both", get_args(Spatial))
    if exposure is not None and family == "gaussian":
        raise InputError("exposure is for counts. Give family='poisson' or 'binomial'.")
    rng, pool = generator(0 if method == "mode" and seed is None else seed), Pool(workers, executor)
    parsed = parse_formula(formula, curve_factor)
    outcome, *inputs = (factor.column for factor in parsed.factors)
    if twice := {outcome, area, cluster} & {*inputs} or {outcome} & {area, cluster, exposure}:
        raise InputError(f"Column {twice.pop()!r} has two roles in the model. Keep it in one.")
    columns = [outcome, *inputs, area, exposure]
    release, weight, cluster = _resolve(data, columns, weight, cluster)
    table: Table = Encoded.of_columns(release.table, [*columns, weight, cluster])
    table = complete_rows(table, drop_blanks=drop_blanks)
    dropped = len(release.table) - len(table)
    notes = [f"Left out for their blanks: {counted(dropped, 'row')}."] * bool(dropped)
    with _counting_rows(after_dropping=bool(notes)), one_blas_thread():
        geography = Geography.of(table, area, neighbours, cluster, add_islands)
        places = geography.areas.places if geography.areas else None
        effect = 1.0 if cluster else _design_effect(release, outcome)
        weights = survey_weights(table.weights(weight), places) / effect
        observed = Outcome.of(parsed.outcome, table, family, exposure, weights)
        layout = Layout.of(parsed, table, has_effect_coding=coding == "effect")
    doubts = [*notes, *geography.doubts]

    def fitted(geography: Geography, *more: str) -> Geoadditive:
        with _counting_rows(after_dropping=bool(notes)), one_blas_thread():
            effects, remarks = geography.effects(
                spatial,
                need_repeats=family != "poisson" and bool((observed.exposures == 1).all()),
                scale_parts=method != "paper",
            )
            rows = layout.rows(table)
            model = Model(observed, rows, layout.basis(rows, weights), effects, method == "paper")
            _require_feasible(model)
            announce("Finding the mode")
            mode = posterior_mode(model)
        if effect > 1:
            remarks.append(f"Unpublished clusters have a design effect of {effect:.2g}.")
        if weight:
            remarks.append(f"Weighted by {weight}, the rows count as {weights.sum():,.0f}.")

        def presented(draws: Draws, posterior: Posterior | None) -> Geoadditive:
            return Geoadditive(
                origins=table.origins + (geography.map.origins if geography.map else ()),
                codebook=table.entries([outcome, *inputs]),
                fit=Fit(layout, model, draws, posterior is None),
                geography=geography,
                posterior=posterior,
                exposure=exposure,
                remarks=(*remarks, *more),
                doubts=(*doubts, *[_ROUGH_MODE] * (method == "mode" and mode.is_rough)),
                seed=int(rng.integers(2**62)),
            )

        def sampled(draws: Draws) -> Geoadditive:
            pooled = {name: x.reshape(-1, *x.shape[2:]) for name, x in draws.items()}
            return presented(pooled, Posterior(draws))

        name = partial(named, layout, model)
        if method == "mode":
            with one_blas_thread():
                return presented(name(*normal_draws(mode, rng)), None)
        announce("Sampling")
        plan, threads = _effort(model, sampling, pool)
        by_row = (TOTAL, STRUCTURED, CLUSTER)
        with ConvergenceError.presented(sampled), one_blas_thread():
            return sampled(sample(mode, name, rows=by_row, sampling=plan, rng=rng, pool=threads))

    result = fitted(geography)
    has_room = not cluster and result.fit.model.size + len(table) <= MOST_EFFECTS
    if method != "paper" and has_room and result.fit.is_overdispersed:
        remark = _ROW_EFFECTS.format(times=result.fit.dispersion, family=family)
        result = fitted(replace(geography, clusters=Groups.of_rows(len(table))), remark)
    for caution in result.cautions[len(notes) :]:
        advise(caution)
    return result


def _effort(model: Model, sampling: Sampling, pool: Pool) -> tuple[Sampling, Pool]:
    """The draws and the threads that suit a model of this size."""
    is_small = model.size < SMALL and (model.is_gaussian or model.rows.shape[0] < FEW_ROWS)
    if is_small and pool.workers is None:
        pool = replace(pool, workers=1)  # small steps would only queue for the interpreter
    draws = sampling.draws or (300 if not is_small else 1000 if model.is_gaussian else 500)
    cap = min(sampling.cap, max(MOST_NUMBERS // (draws * sampling.chains * model.size), 1))
    return replace(sampling, draws=draws, cap=cap), pool


def _resolve(
    data: DataLike, columns: list[str | None], weight: str | None, cluster: str | None
) -> tuple[Release, str | None, str | None]:
    """The data, and the weight and cluster: the caller's, or else a release's own."""
    release = as_input(data, columns=columns, allows=[steps.Groups])
    weight, cluster = weight or release.design.weight, cluster or release.design.cluster
    return as_input(release, columns=[weight, cluster], allows=steps.DESIGN_STEPS), weight, cluster


def _design_effect(release: Release, outcome: str) -> float:
    """That of a release's unpublished clusters on the outcome's mean, which bounds any term's."""
    if (clustering := release.design.clustering) is None:
        return 1.0
    return clustering.moulton(max(clustering.correlation(outcome, of_number=True), 0))


@contextmanager
def _counting_rows(*, after_dropping: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if after_dropping and "(number" in str(error):
            raise InputError(f"{error} Rows with blanks are not counted.") from None
        raise


def _require_feasible(model: Model) -> None:
    if model.size > MOST_EFFECTS:
        raise InputError(
            f"The areas and clusters have over {MOST_EFFECTS:,} effects. Use larger ones, or fit "
            "each region on its own."
        )
    outcome = model.outcome
    shares = outcome.values / outcome.exposures
    if model.is_gaussian or (outcome.family == "binomial" and not (shares % 1).any()):
        for effect in model.effects:
            one = np.zeros(effect.size)
            one[effect.places] = shares
            repeats = shares[np.bincount(effect.places)[effect.places] > 1]
            # Only repeats of the rarer values show that the agreement is no accident.
            if (one[effect.places] == shares).all() and np.sum(repeats != np.median(shares)) >= 20:
                kind = "cluster" if effect.name == "cluster" else "area"
                raise InputError(
                    f"{outcome.name} is the same in all rows of each {kind}, whose effects would "
                    f"give it exactly. Fit one row for each {kind}."
                )
    if model.is_gaussian and outcome.weights.sum() < len(model.basis.flat) + 3:
        raise InputError("There are too few rows for these terms. Drop terms, or add rows.")


_ROW_EFFECTS = (
    "The counts vary {times:.1f} times as much as {family} ones, so each row is a cluster with an "
    "effect of its own."
)
_ROUGH_MODE = (
    "With so few events in each area or cluster, the mode overstates rare outcomes and understates "
    "the variances. For figures to publish, use method='bayes'."
)
