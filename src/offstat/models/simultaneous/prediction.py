"""Outcomes under set inputs: an input's equation is replaced, and every error is left as it was."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint
from offstat.io.terms import Piece
from offstat.models.simultaneous.correlations import weighted_matrices
from offstat.models.simultaneous.structure import Structure
from offstat.models.simultaneous.system import Rows, System
from offstat.results.posterior import Posterior

DRAWS, GRID = 2000, 201
INNER_DRAWS, INNER_POINTS = 500, 256
"""For a probability that depends on inputs that are not set: draws, and errors under each."""
VALUES_A_BLOCK = 2**20


class Parameters(NamedTuple):
    """Draws in users' units, the draw last. `roots` is the Cholesky factor of the errors'."""

    coefficients: Floats
    roots: Floats

    @classmethod
    def from_posterior(cls, structure: Structure, posterior: Posterior, count: int) -> Self:
        """Evenly spaced draws."""
        draws = {
            name: x.ravel()[np.arange(count) * x.size // count]
            for name, x in posterior.draws.items()
        }
        size = len(structure.names)
        matrices, sds = np.tile(np.eye(size), (count, 1, 1)), np.ones((count, size))
        for name, (k, j) in structure.correlations.items():
            matrices[:, k, j] = matrices[:, j, k] = draws[name]
        for name, j in structure.sds.items():
            sds[:, j] = draws[name]
        roots = np.linalg.cholesky(matrices) * sds[:, :, None]
        return cls(np.array([draws[x] for x in structure.coefficients]), roots.transpose(1, 2, 0))

    @classmethod
    def from_prior(cls, system: System, count: int, rng: Generator) -> Self:
        """Independent draws."""
        structure, noise = system.structure, rng.standard_normal((len(system.owners), count))
        matrices, weights = weighted_matrices(structure.free, count, rng)
        matrices = rng.choice(matrices, count, p=weights / weights.sum())
        sds = np.ones((count, len(structure.names)))
        sds[:, list(structure.sds.values())] = rng.exponential(size=(count, len(structure.sds)))
        draws = system.named(
            system.prior_mean + np.linalg.solve(system.prior_root, noise).T,
            matrices * sds[:, :, None] * sds[:, None, :],
        )
        return cls.from_posterior(structure, Posterior(draws), count)


class Outcome(NamedTuple):
    """An outcome without its error; given the earlier errors, its mean and sd; and a draw."""

    predictor: Floats
    mean: Floats
    sd: Floats
    value: Floats


def predicted(
    structure: Structure,
    posterior: Posterior,
    rows: Rows,
    given: Mapping[int, Floats],
    tails: tuple[float, float],
    rng: Generator,
) -> dict[int, Floats]:
    """By equation, each row's mean, sd and interval: of a new value, or of a probability."""
    unset = [j for j in range(len(structure.names)) if j not in given]
    is_inner = {
        j: structure.equations[j].is_binary and any(structure.feeds[unset, j]) for j in unset
    }
    found = {j: np.empty((rows.size, 4)) for j in unset}
    for inner in sorted(set(is_inner.values())):
        parameters = Parameters.from_posterior(
            structure, posterior, INNER_DRAWS if inner else DRAWS
        )
        noise = _noise(len(structure.names), rng, is_shared=inner)
        stride = VALUES_A_BLOCK // (noise.shape[1] * parameters.coefficients.shape[1])
        for start in range(0, rows.size, stride):
            checkpoint()
            part = slice(start, start + stride)
            values = {piece: x[part, None, None] for piece, x in rows.values.items()}
            setting = {j: x[part, None, None] for j, x in given.items()}
            for j, outcome in _solved(structure, parameters, values, setting, noise):
                if is_inner[j] == inner:
                    draws = _reported(structure, j, outcome, is_inner=inner)
                    draws = draws.reshape(-1, math.prod(draws.shape[-2:]))
                    ends = np.quantile(draws, tails, axis=1)
                    found[j][part] = np.array([draws.mean(axis=1), draws.std(axis=1), *ends]).T
    return found


def densities(
    structure: Structure,
    posterior: Parameters,
    prior: Parameters,
    rows: Rows,
    given: Mapping[int, Floats],
    rng: Generator,
) -> dict[int, Floats]:
    """For each continuous outcome over the rows: a grid, and its posterior and prior density."""
    count = posterior.coefficients.shape[1]
    values = rows.take(rng.permutation((np.arange(count) * rows.size) // count)).values
    noise = _noise(len(structure.names), rng, is_shared=False)
    found = {}
    for (j, after), (_, before) in zip(
        _solved(structure, posterior, values, given, noise),
        _solved(structure, prior, values, given, noise),
        strict=True,
    ):
        if not structure.equations[j].is_binary:
            low, high = np.quantile(after.value, [0.002, 0.998])
            grid = np.linspace(low - (high - low) / 8, high + (high - low) / 8, GRID)
            found[j] = np.array([grid, _mixture(grid, after), _mixture(grid, before)]).T
    return found


def _solved(
    structure: Structure,
    parameters: Parameters,
    values: Mapping[Piece, Floats],
    given: Mapping[int, Floats],
    noise: Floats,
) -> Iterator[tuple[int, Outcome]]:
    """Each outcome that is not given. All arrays broadcast to (row, error, draw)."""
    values = dict(values)
    pieces = {x for equation in structure.equations for t in equation.terms.values() for x in t}
    for j, equation in enumerate(structure.equations):
        if j in given:
            value = given[j]
        else:
            parts: dict[tuple[int, ...], Floats] = {}  # small arrays are summed before large ones
            own = parameters.coefficients[structure.starts[j] : structure.starts[j + 1]]
            for term, b in zip(equation.terms.values(), own, strict=True):
                part = math.prod((values[piece] for piece in term), start=b[None, None])
                parts[part.shape] = parts.get(part.shape, 0) + part
            index, sd = np.asarray(sum(parts.values())), parameters.roots[j, j]
            mean = index + (parameters.roots[j, :j, None] * noise[:j]).sum(axis=0)
            value = mean + sd * noise[j]
            value = (value > 0) * 1.0 if equation.is_probit else value
            yield j, Outcome(index, mean, sd, value)
        values |= {x: equation.as_piece(x, value) for x in pieces if structure.source(x) == j}


def _noise(size: int, rng: Generator, *, is_shared: bool) -> Floats:
    """Standard normals shaped (equation, error, draw), in opposite pairs or evenly spread."""
    if is_shared:
        from scipy.stats import qmc

        points = qmc.Sobol(size, seed=rng).random(INNER_POINTS)
        return np.asarray(special.ndtri(points.clip(1e-9, 1 - 1e-9)).T[:, :, None])
    scores = special.ndtri((np.arange(DRAWS) + 0.5) / DRAWS)
    half = rng.permuted(np.tile(scores, (size, 1)), axis=1)
    return np.stack([half, -half], axis=1)


def _reported(structure: Structure, j: int, outcome: Outcome, *, is_inner: bool) -> Floats:
    equation = structure.equations[j]
    if not equation.is_binary:
        return outcome.value
    index = outcome.mean / outcome.sd if is_inner and equation.is_probit else outcome.predictor
    chances = special.ndtr(index) if equation.is_probit else index
    return np.asarray(chances.mean(axis=1, keepdims=True).clip(0, 1))


def _mixture(grid: Floats, outcome: Outcome) -> Floats:
    """The average of the normal densities, widened where they are too narrow to join up."""
    means, sds = (x.ravel() for x in np.broadcast_arrays(outcome.mean, outcome.sd))
    sds = np.maximum(sds, np.subtract(*np.quantile(means, [0.75, 0.25])) / 10)
    heights = np.exp(-(((grid[:, None] - means) / sds) ** 2) / 2) / sds
    return np.asarray(heights.mean(axis=1) / math.sqrt(2 * math.pi))
