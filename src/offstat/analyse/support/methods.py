"""The three ways from counts on the sources to counts on the targets."""

import numpy as np
from numpy.random import Generator

from offstat.analyse.support.likelihood import Bins
from offstat.analyse.support.model import LEAST_DRAWS, Model
from offstat.analyse.support.paper import sample_paper
from offstat.analyse.support.problem import Problem
from offstat.analyse.support.result import MovedCounts
from offstat.analyse.support.splitting import Splitter
from offstat.core.arrays import Floats, Ints
from offstat.core.chains import Draws, Sampling
from offstat.core.checks import require_whole, which_rows
from offstat.core.errors import ConvergenceError, InputError
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.io.shapes import geos
from offstat.release.privacy import margin
from offstat.results.posterior import tails

MOST_KNOTS = 300
MOST_DRAWN = 20_000_000
"""Past so many counts, chains that had to run on are thinned before the counts are drawn."""


def by_area(problem: Problem) -> MovedCounts:
    """Area weighting, which has no intervals for the targets."""
    counts, pieces = problem.given.counts, problem.pieces
    moved = pieces.by_target(np.append(counts, 0)[pieces.source] * pieces.shares(pieces.area))
    unknown = np.full(moved.size, np.nan)
    noise = problem.given.noise
    sd, reach = (0, 0) if noise is None else (noise.sd, margin(noise))
    sources = counts, np.full(counts.size, sd), counts - reach, counts + reach
    return problem.answer("area", sources, (moved, unknown, unknown, unknown))


def by_counts(problem: Problem, sampling: Sampling, rng: Generator, pool: Pool) -> MovedCounts:
    """The default: draw the true counts, and split each draw among the targets."""
    given, pieces = problem.given, problem.pieces
    if given.noise is None and (faulty := (given.counts < 0) | (given.counts % 1 != 0)).any():
        raise InputError(
            f"Column {given.value!r} is negative or not whole in {which_rows(faulty)}. State the "
            "counts' noise with noise; for other amounts, use method='area'."
        )
    bins, area = Bins.of(given.counts, given.noise), {"area": geos().area(problem.source.geometry)}
    known = problem.covariates or area
    placed = {name: problem.covariates[name] for name in problem.shared} or area
    model, placing = (Model.of(bins, np.column_stack([*x.values()])) for x in (known, placed))
    amounts = [problem.in_pieces(name) for name in problem.shared]
    amounts += [pieces.area] * (placing.scales.size - len(amounts))
    inside = pieces.source < pieces.sources
    shares = np.column_stack([pieces.shares(x)[inside] for x in amounts])
    splitter = Splitter(pieces, shares * placing.design[pieces.source[inside]])

    def finish(parameters: Floats, splitting: Floats) -> MovedCounts:
        announce("Drawing the counts")
        chains, length, _ = parameters.shape
        if chains * length * (pieces.sources + pieces.targets) > MOST_DRAWN:
            kept = np.linspace(0, length - 1, min(length, sampling.draws or LEAST_DRAWS), dtype=int)
            parameters, splitting = parameters[:, kept], splitting[:, kept]
        jobs = zip(parameters, rng.spawn(chains), strict=True)
        sources = np.stack(pool.map(_draw_truths, jobs, shared=model))
        rows = np.concatenate(sources), np.concatenate(splitting[..., 1:])
        split, expected = splitter.split(*rows, rng)
        targets = split.reshape(chains, -1, pieces.targets)
        names = [f"per unit of {name}" for name in known] + ["per source"]
        rates = (parameters[..., 1:-2] * model.scales).transpose(2, 0, 1)
        draws = {
            "total": sources.sum(axis=2),
            **dict(zip(names, rates, strict=False)),
            **({"factor for small areas": parameters[..., 0]} if given.noise else {}),
            "relative error": parameters[..., -2],
            "clumping": parameters[..., -1],
            "sources": sources,
            "targets": targets,
        }
        return problem.answer(
            "counts",
            _described(sources),
            (expected, *_described(targets)[1:]),
            draws=draws,
        )

    def placed_by(other: Floats) -> MovedCounts:
        def paired(own: Floats) -> MovedCounts:
            return finish(own, other[:, np.arange(own.shape[1]) % other.shape[1]])

        return model.sample(paired, sampling, rng, pool)

    announce("Fitting the model of the counts")
    if problem.shared.keys() == problem.covariates.keys():
        return model.sample(lambda x: finish(x, x), sampling, rng, pool)
    # Pieces stray as far as the covariates that place them leave unexplained: a second model.
    with ConvergenceError.presented(placed_by):
        other = placing.sample(lambda x: x, sampling, rng, pool)
    return placed_by(other)


def by_paper(
    problem: Problem,
    knots: int | None,
    prior_scale: float,
    sampling: Sampling,
    rng: Generator,
    pool: Pool,
) -> MovedCounts:
    """The basis-function model, whose draws may be negative and do not add up."""
    from offstat.analyse.support.basis import spatial_terms  # slow to import

    given, layers = problem.given, (problem.source, problem.target)
    fixed = [
        np.column_stack([np.ones(len(layer)), *covariates.values()])
        for layer, covariates in zip(layers, (problem.covariates, problem.shared), strict=True)
    ]
    room = min(len(fixed[0]) - fixed[0].shape[1] - 1, MOST_KNOTS)
    most = min(len(fixed[0]) * 2 // 5, 50) if knots is None else require_whole("knots", knots)
    if not 1 <= most <= room:
        raise InputError(f"These sources allow {max(room, 0)} knots. Use fewer, or another method.")
    announce("Fitting the basis functions")
    spatial = spatial_terms(problem.source.geometry, problem.target.geometry, fixed[0], most)

    def finish(kept: Draws) -> MovedCounts:
        means = kept["beta"] @ fixed[1].T + kept["eta"] @ spatial[1].T
        targets = means + kept["sd_xi"][..., None] * rng.standard_normal(means.shape)
        names = ["Intercept", *(f"per unit of {name}" for name in problem.covariates)]
        draws = {
            "total": kept["sources"].sum(axis=2),
            **dict(zip(names, kept["beta"].transpose(2, 0, 1), strict=True)),
            **{name: kept[name] for name in ("sd_eta", "sd_xi", "sources")},
            "targets": targets,
        }
        return problem.answer(
            "paper",
            _described(kept["sources"]),
            (means.mean(axis=(0, 1)), *_described(targets)[1:]),
            draws=draws,
        )

    return sample_paper(
        given.counts,
        fixed[0],
        spatial[0],
        given.noise,
        prior_scale=prior_scale,
        finish=finish,
        sampling=sampling,
        rng=rng,
        pool=pool,
    )


def _draw_truths(model: Model, chain: tuple[Floats, Generator]) -> Ints:
    return model.truths(*chain)


def _described(draws: Floats | Ints) -> Floats:
    """The mean, standard deviation and 95% interval of each area, a few thousand at a time."""
    pooled, columns = draws.reshape(-1, draws.shape[2]), []
    for part in np.split(pooled, range(2000, pooled.shape[1], 2000), axis=1):
        bounds = np.quantile(part, tails(0.95), axis=0, method="nearest")  # whole if the draws are
        columns.append(np.vstack([part.mean(axis=0), part.std(axis=0, ddof=1), bounds]))
    return np.hstack(columns)
