"""The variances' posterior mode. For counts, the likelihood is made quadratic there."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats
from offstat.core.checks import which_rows
from offstat.core.errors import ConvergenceError, InputError, listing
from offstat.core.parallel import checkpoint
from offstat.models.geoadditive.model import Model
from offstat.models.geoadditive.normal import Conditional, Quadratic
from offstat.stats.metropolis import LogDensity, find_mode

STEP = 0.04
GRID = np.arange(-20, 16, STEP)
"""The values of h over which a curve's posterior is tabulated."""
START, MOST_ROUNDS, SETTLED = -1.5, 60, 0.03
FEW_EVENTS = 3
STEEP = 1.5
"""The h of a curve whose log odds swing by tens."""
DRAWS, AT_ONCE = 1000, 100


class Mode(NamedTuple):
    """The posterior at the mode of h, and the covariance of h from the curvature there."""

    conditional: Conditional
    covariance: Floats

    @property
    def is_rough(self) -> bool:
        """Whether a typical area or cluster has too few events for a normal law to fit."""
        model, information = self.conditional.quadratic.model, self.conditional.quadratic.weights
        totals = (np.bincount(effect.places, information) for effect in model.effects)
        return not model.is_gaussian and any(np.median(x[x > 0]) < FEW_EVENTS for x in totals)


def posterior_mode(model: Model) -> Mode:
    """Find the mode. An outcome that the terms predict perfectly is refused."""
    h, outcome = np.full(model.ranks.size, START), model.outcome
    if model.is_gaussian:
        return _gaussian_mode(model, h)
    here = Conditional.at(_expanded(model, outcome.start()), h)
    coefficients = here.coefficients(np.zeros(model.size))
    for _ in range(MOST_ROUNDS):
        here, coefficients = _reweight(model, h, coefficients)
        mode = _climb(here)
        if np.abs(mode.conditional.h - h).max(initial=0) < SETTLED:
            break
        h = mode.conditional.h
    _require_overlap(model, h)
    return mode._replace(conditional=here)


def of_effects(here: Conditional) -> LogDensity:
    """The log posterior of the effects' h, with the curves' held."""

    def log_density(points: Floats) -> Floats:
        heights = np.full(len(points), -np.inf)
        for i, point in enumerate(points):
            checkpoint()
            if there := here.moved(np.append(point, here.h[point.size :])):
                heights[i] = there.height
        return heights

    return log_density


def normal_draws(mode: Mode, rng: Generator) -> tuple[Floats, Floats]:
    """Coefficients, and the logs of each tau and of sigma, from the normal law at the mode.

    The draws have exactly its means, and but for the effects its covariances.
    """
    here, model = mode.conditional, mode.conditional.quadratic.model
    count, dense = here.h.size, model.dense
    white = rng.standard_normal((max(DRAWS, 2 * dense), dense + count + 1))
    white -= white.mean(axis=0)
    white = white @ np.linalg.inv(np.linalg.cholesky(white.T @ white / (len(white) - 1))).T
    shifts = white[:, dense:-1] @ np.linalg.cholesky(mode.covariance).T
    sigma, log_sigma = 1.0, np.zeros(len(white))
    if model.is_gaussian:
        nearby = [here, *(here.moved(here.h + step) or here for step in 0.01 * np.eye(count))]
        logs = np.log([model.sigma_rate(x.h, x.squares) / model.sigma_shape for x in nearby]) / 2
        log_sigma = logs[0] + shifts @ (logs[1:] - logs[0]) / 0.01
        log_sigma += white[:, -1] / (2 * np.sqrt(model.sigma_shape))
        sigma = np.exp(logs[0])
    draws = np.empty((len(white), model.size))
    for start in range(0, len(white), AT_ONCE):
        checkpoint()
        own = white[start : start + AT_ONCE, :dense].T
        more = rng.standard_normal((model.size - dense, own.shape[1]))
        draws[start : start + AT_ONCE] = sigma * here.deviations(np.vstack([own, more])).T
    draws += here.coefficients(np.zeros(model.size)) - draws.mean(axis=0)
    return draws, np.column_stack([here.h + shifts + log_sigma[:, None], log_sigma])


def _climb(here: Conditional) -> Mode:
    """Take each curve to its highest point, then the effects together, until none moves."""
    model = here.quadratic.model
    count, covariance = len(model.effects), np.eye(here.h.size)
    for turn in range(MOST_ROUNDS):
        before = here.h
        for place in range(count, here.h.size):
            h, heights = here.h.copy(), here.along(place - count, GRID)
            top = int(np.clip(heights.argmax(), 1, GRID.size - 2))
            left, middle, right = np.maximum(heights[top - 1 : top + 2], heights.max() - 1e3)
            bend = max(2 * middle - left - right, (STEP / 10) ** 2)
            h[place] = GRID[top] + STEP * np.clip((right - left) / (2 * bend), -1, 1)
            covariance[place, place] = STEP**2 / bend
            here = here.moved(h) or here
        if turn and np.abs(here.h - before).max(initial=0) < SETTLED:
            break
        if count:
            point, covariance[:count, :count] = find_mode(of_effects(here), here.h[:count])
            here = Conditional.at(here.quadratic, np.append(point, here.h[count:]), here)
    return Mode(here, covariance)


def _gaussian_mode(model: Model, h: Floats) -> Mode:
    """With no residual the posterior rises without end, until rounding stops the search."""
    y, weights = model.outcome.values, model.outcome.weights
    quadratic = Quadratic.of(model, y, weights, np.zeros_like(y))
    if (squares := quadratic.gram[-1, -1]) > 1e-22 * (weights @ y**2):
        with suppress(LinAlgError, ConvergenceError):
            mode = _climb(Conditional.at(quadratic, h))
            if mode.conditional.squares > 1e-11 * squares:
                return mode
    raise InputError(f"The terms give {model.outcome.name} exactly. Drop the one that holds it.")


def _expanded(model: Model, linear: Floats) -> Quadratic:
    outcome = model.outcome
    return Quadratic.of(model, linear, outcome.information(linear), outcome.slope(linear)[1])


def _reweight(model: Model, h: Floats, coefficients: Floats) -> tuple[Conditional, Floats]:
    """Newton's method for the coefficients. A long step that gains nothing means separation."""

    def height(point: Floats) -> float:
        return model.outcome.slope(model.linear(point))[0] - model.penalty(h, point)

    step = np.zeros(model.size)
    for _ in range(MOST_ROUNDS):
        try:
            here = Conditional.at(_expanded(model, model.linear(coefficients)), h)
        except LinAlgError:
            raise _separated(model, step) from None
        step = here.coefficients(np.zeros(model.size)) - coefficients
        moves = model.linear(step)
        gain, longest = here.quadratic.weights @ moves**2, np.abs(moves).max()
        if gain < 1e-2 and longest < 1e-2:
            return here, coefficients + step
        if gain < 1e-7 and longest > 0.5:
            raise _separated(model, step)
        floor = height(coefficients)
        trials = (coefficients + step / 2**halvings for halvings in range(30))
        coefficients = next((x for x in trials if height(x) >= floor), coefficients)
    raise ConvergenceError("The coefficients' mode was not found. Check for outlying terms.")


def _separated(model: Model, step: Floats) -> InputError:
    basis, moves = model.basis, np.abs(model.linear(step))
    sizes = np.abs(basis.mixing @ step[: len(basis.flat)]) * (np.array(basis.flat) != "Intercept")
    names = [basis.flat[i] for i in np.flatnonzero(sizes > 0.01 * sizes.max())] or ["Intercept"]
    return _separation(model, names, moves > 1e-3 * moves.max())


def _require_overlap(model: Model, h: Floats) -> None:
    """Refuse a steep curve if the outcome is a step function of its column.

    Only the prior would keep that curve finite.
    """
    shares = model.outcome.values / model.outcome.exposures
    if model.outcome.family != "binomial" or (shares % 1).any():
        return
    for (name, place), log in zip(
        model.basis.wiggles.items(), h[len(model.effects) :], strict=True
    ):
        if log > STEEP:
            is_own = model.basis.matrix[:, place].any(axis=1)
            at = np.unique(model.rows @ (np.cumsum(is_own) * is_own), return_inverse=True)[1]
            means = np.bincount(at, shares) / np.bincount(at)
            if not (means % 1).any() and np.count_nonzero(np.diff(means)) < is_own.sum() / 2:
                raise _separation(model, [name], np.ones(shares.size, np.bool_))


def _separation(model: Model, names: list[str], rows: Flags) -> InputError:
    return InputError(
        f"There is perfect separation: {listing(names)} can predict {model.outcome.name} without "
        f"error in {which_rows(rows)}, so a coefficient is infinite. Merge rare levels, or drop "
        "the term."
    )
