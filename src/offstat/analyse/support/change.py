"""`change_support`: sharper counts on the published areas, and counts on any others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from offstat.analyse.support import inputs, methods
from offstat.analyse.support.problem import Problem
from offstat.analyse.support.result import MovedCounts
from offstat.core.chains import Sampling
from offstat.core.checks import require_choice, require_names, require_number
from offstat.core.draws import generator
from offstat.core.errors import InputError, advise, listing
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.io.layers import ShapesLike, as_shapes
from offstat.io.shapes import Shapes
from offstat.release.inputs import DataLike
from offstat.release.privacy import Gaussian, Laplace


def change_support(
    source: DataLike | Shapes,
    target: ShapesLike | None = None,
    *,
    value: str | None = None,
    noise: Laplace | Gaussian | None = None,
    covariates: Sequence[str] = (),
    source_covariates: Sequence[str] = (),
    points: ShapesLike | None = None,
    grid: float | None = None,
    shapes: ShapesLike | None = None,
    area: str | None = None,
    where: Mapping[str, Any] | None = None,
    method: Literal["counts", "area", "paper"] = "counts",
    knots: int | None = None,
    prior_scale: float | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> MovedCounts:
    """Sharpen noisy counts by area, and estimate the counts in other areas, with intervals.

    Parameters
    ----------
    source
        Polygons with their counts; or, with `shapes`, a release of noisy counts or a table.
    target
        The polygons to estimate for. Without them or `grid`, they are the sources themselves.
    value
        The column of counts, which a release names itself.
    noise
        The noise in the counts, which a release states itself. Without any, they are exact.
    covariates
        Totals that both layers have, such as the last census's count or the dwellings.
    source_covariates
        Totals that only the sources have. They sharpen the sources, but place nobody within one.
    points
        Addresses or the centres of small blocks, which then hold the `covariates` in place of both
        layers. Without covariates, each point counts once.
    grid
        In place of `target`: the side of square cells, in metres or the sources' planar unit.
    shapes
        The polygons of a source that has none, with their codes and any covariates.
    area
        The column of codes in the source and in `shapes`, which a release names itself.
    where
        For a table by area and other columns: the level of each to take. A release is summed over
        the rest.
    method
        counts is a model of whole counts that add up. area spreads each count evenly, and gives
        the targets no intervals. paper is the basis-function model of Raim and others (2022).
    knots
        For paper: the most basis functions. By default two for every five sources, up to 50.
    prior_scale
        For paper: the scale of both variances' inverse gamma priors, which is 1 by default.
    seed
        Fixes the draws.
    workers
        Threads to use; by default, every core.
    """
    require_choice("method", method, ("counts", "area", "paper"))
    shared = require_names("covariates", covariates, least=0)
    own = require_names("source_covariates", source_covariates, least=0)
    for name, given, allowed in (
        ("covariates", shared, ("counts", "paper")),
        ("source_covariates", own, ("counts",)),
        ("points", points is not None, ("counts",)),
        ("knots", knots is not None, ("paper",)),
        ("prior_scale", prior_scale is not None, ("paper",)),
    ):
        if given and method not in allowed:
            raise InputError(f"{name} is only for the method {listing(allowed)}. Leave it out.")
    if grid is not None and (target is not None or (shared and points is None)):
        raise InputError("grid takes the place of target, and takes covariates only from points.")
    if not isinstance(where, Mapping | None):
        raise InputError("where must map each column to one level, as in {'sex': 'f'}.")
    rng, pool = generator(seed), Pool(workers, executor)
    counts = inputs.published(source, value, noise, shapes, area, where or {})
    if counts.value in require_names("covariates", [*shared, *own], least=0):
        raise InputError(f"The counts in {counts.value!r} cannot be their own covariate.")

    announce("Laying the targets over the sources")
    layer = counts.shapes if target is None else as_shapes(target)
    located = None if points is None else as_shapes(points, "points")
    if located is not None:
        counts = replace(counts, origins=counts.origins + located.table.origins)
    problem = Problem.of(counts, layer if grid is None else grid, located, shared, own)
    if method == "area":
        result = methods.by_area(problem)
    elif method == "counts":
        result = methods.by_counts(problem, sampling, rng, pool)
    else:
        scale = require_number("prior_scale", 1 if prior_scale is None else prior_scale, least=1e-9)
        result = methods.by_paper(problem, knots, scale, sampling, rng, pool)
    if grid is None and (gaps := result.gaps()):
        advise(gaps)
    return result
