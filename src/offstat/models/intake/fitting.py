"""The posterior's mode, its design-based covariance, and the choice of the model's form."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.core.parallel import Pool
from offstat.models.intake.likelihood import by_person, log_likelihood
from offstat.models.intake.model import Model
from offstat.models.intake.recalls import Recalls
from offstat.models.intake.weighting import root_of
from offstat.stats.metropolis import find_mode
from offstat.stats.proposals import StudentLaw

STEP = 1e-5
MOST_CLIMBS, MOST_REDRAWS = 30, 500
NODES_A_UNIT, MOST_NODES = 7, 81
STARTS = {"within_share": 0.6, "sd_log_variance": 0.5, "power": 0.3, "sd_chance": 1.5}
NEAR_LINEAR, FLOORS = 0.75, 40
UPPER_STARTS = (0.15, 0.5, 0.85)


@dataclass(frozen=True, eq=False)
class Fit:
    """A model's mode and the large-sample law about it, in natural coordinates."""

    recalls: Recalls
    model: Model
    mode: Floats
    offset: Floats
    """From the mode to the centre of that law, which the bounds then cut."""
    covariance: Floats
    freedom: float
    influence: Floats | None
    """Under a complex design: how far each person moves the mode, for each unit of weight."""

    @property
    def leans_left(self) -> bool:
        """Whether the power is over 1 by two standard errors."""
        if not self.model.higher_powers:
            return False
        place = self.model.names.index("power")
        return bool(self.mode[place] > 1 + 2 * math.sqrt(self.covariance[place, place]))

    def draw(self, count: int, rng: Generator) -> Floats:
        """Independent draws of the t law, within the bounds."""
        law = StudentLaw(
            self.mode + self.offset, root_of(self.covariance), 0 * self.mode, self.freedom
        )
        points = np.empty((0, self.mode.size))
        for _ in range(MOST_REDRAWS):
            more = law.draw(count, rng)
            points = np.vstack([points, more[self.model.contains(more)]])
            if len(points) >= count:
                return points[:count]
        raise InputError(
            "The recalls leave the model all but undetermined. Use more people, more second "
            "recalls or a donor survey."
        )


def fitted(recalls: Recalls, model: Model, start: Floats | None = None) -> Fit:
    """Fit a model, from a natural point if a good one is known.

    Under a complex design the covariance is H⁻¹ (J + H₀) H⁻¹: H is minus the Hessian, H₀ its prior
    part, and J the design's covariance of the weighted scores.
    """
    free = _climb(recalls, model, model.free(_start(recalls, model) if start is None else start))
    free, covariance = find_mode(partial(_log_posterior, recalls, model), free)
    mode, freedom, influence = model.natural(free), 1e6, None
    slopes, offset = model.slopes(mode), 0 * mode
    if recalls.weighting.is_complex:
        offset, covariance = _without_jacobian(model, free, covariance)
        influence = _scores(recalls, model, free) @ covariance * slopes
        prior = covariance * (model.stress * _prior_bends(model, free)[1]) @ covariance
        covariance = recalls.weighting.covariance(influence) + prior * np.outer(slopes, slopes)
        # Where the data press hard on a bound, the centre would be so far past it that no draw fell
        # inside. The parameter is then all but fixed, and one standard deviation past serves.
        (lows, highs), sds = model.bounds, np.sqrt(np.diag(covariance))
        offset = (mode + offset * slopes).clip(lows - sds, highs + sds) - mode
        # The variances rest on the people with several recalls, unless they are borrowed.
        freedom = recalls.weighting.freedom(bool(model.borrowed) or recalls.totals > 1)
    else:
        covariance *= np.outer(slopes, slopes)
    return Fit(recalls, model, mode, offset, covariance, freedom, influence)


def with_higher_powers(fit: Fit) -> Fit:
    """The fit with powers above 1 allowed, if its power presses on that bound; else `fit`."""
    if fit.model.power is not None or fit.mode[fit.model.names.index("power")] < NEAR_LINEAR:
        return fit
    return fitted(fit.recalls, replace(fit.model, higher_powers=True), fit.mode)


def with_best_shape(fit: Fit, pool: Pool) -> Fit:
    """The fit with a floor, two populations, both or neither: whichever has the best BIC.

    Either can explain recalls that are more skewed than a logarithm allows, with very different
    percentiles. A design effect divides both the log likelihood and the number of people.
    """
    recalls, effect = fit.recalls, _design_effect(fit)
    cost = effect * math.log(max(recalls.counts.size / effect, 50)) / 2

    def score(fit: Fit) -> float:
        height = log_likelihood(fit.recalls, fit.model, fit.mode[None])[0]
        height -= recalls.weights @ recalls.counts * math.log(fit.recalls.unit)
        return float(height - cost * (fit.mode.size + bool(fit.recalls.floor)))

    fits = [fit]
    if fit.model.power is None and (floor := _likeliest_floor(recalls)):
        lifted = recalls.above(floor)
        fits.append(fitted(lifted, replace(fit.model, scale=float(lifted.logs.std()))))
    if recalls.has_repeats:
        fits = [_with_two_populations(x, effect, 2 * cost, pool) for x in fits]
    return max(fits, key=score)


def _likeliest_floor(recalls: Recalls) -> float:
    """The floor above which the logs are nearest to normal, or 0 if that does about as well."""
    intakes = recalls.intake[: recalls.logs.size]
    weights = recalls.weights[recalls.person[: intakes.size]]
    roots, least = np.sqrt(weights), intakes.min()
    axes = np.linalg.qr((recalls.terms[:, : intakes.size] * roots).T)[0]

    def height(gap: float) -> float:
        logs = np.log(intakes - least + gap)
        residuals = roots * logs - axes @ (roots * logs @ axes)
        return float(-weights.sum() * math.log(residuals @ residuals) / 2 - weights @ logs)

    # The likelihood rises without end at the least intake, so only a peak below that counts.
    spread = intakes.mean() - least
    gaps = np.geomspace(min(spread / 1000, least), min(10 * spread, least), FLOORS)
    heights = np.array([height(gap) for gap in gaps])
    rises = np.flatnonzero(np.diff(heights) > 0)
    if not rises.size or heights[rises[0] :].max() < height(least) + 2:
        return 0.0
    return float(least - gaps[rises[0] + heights[rises[0] :].argmax()])


def _design_effect(fit: Fit) -> float:
    recalls = fit.recalls
    if not recalls.weighting.is_complex:
        return 1.0
    scores = _scores(recalls, fit.model, fit.model.free(fit.mode))
    ratios = np.diag(recalls.weighting.covariance(scores)) / (recalls.weights @ scores**2 + 1)
    return max(float(ratios.mean()), float(np.mean(recalls.weights**2)))


def _with_two_populations(fit: Fit, effect: float, cost: float, pool: Pool) -> Fit:
    """The fit with u as two normal laws, if that gains `cost` in log likelihood; else `fit`."""
    recalls, model = fit.recalls, replace(fit.model, two_populations=True)
    starts = [model.free(np.append(fit.mode, [share, 0.6])) for share in UPPER_STARTS]
    peaks = model.natural(np.array(pool.map(_peak, starts, shared=(recalls, model, effect / 2))))
    heights = log_likelihood(recalls, model, peaks)
    gain = heights.max() - log_likelihood(recalls, fit.model, fit.mode[None])[0]
    return fitted(recalls, model, peaks[heights.argmax()]) if gain > cost else fit


def _peak(shared: tuple[Recalls, Model, float], start: Floats) -> Floats:
    recalls, model, enough = shared
    return _climb(recalls, model, start, enough)


def with_enough_nodes(fit: Fit) -> Fit:
    """The fit on closer nodes, if people's chances of eating differ so much as to need them."""
    place = fit.model.names.index("sd_chance")
    needed = int(min(NODES_A_UNIT * fit.mode[place], MOST_NODES))
    if needed <= fit.model.nodes:
        return fit
    return fitted(fit.recalls, replace(fit.model, nodes=needed), fit.mode)


def at_maximum_likelihood(fit: Fit) -> Fit:
    """The fit moved to where the likelihood alone is greatest, to about 6 digits."""
    recalls, model = fit.recalls, fit.model

    def height(free: Floats) -> Floats:
        return log_likelihood(recalls, model, model.natural(free))

    free, covariance = find_mode(height, model.free(fit.mode))
    for _ in range(2):
        free = _best(height, free, covariance @ (recalls.weights @ _scores(recalls, model, free)))
    return replace(fit, mode=model.natural(free), offset=0 * free)


def _without_jacobian(model: Model, free: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """The step to the centre of the quadratic in natural coordinates, and its inverse Hessian.

    The Jacobian holds the free mode away from a bound, and adds curvature there. A law that is cut
    at the bound must not count that again. At most half of any direction's curvature is taken off.
    """
    moves = 1e-3 * np.array([[-1], [0], [1]])
    behind, here, ahead = np.log(model.slopes(model.natural(free + moves)))
    own = np.array([name not in model.borrowed for name in model.names]) * model.stress
    pull, bend = (ahead - behind) / 2e-3, (2 * here - ahead - behind) / 1e-6
    root = root_of(covariance)
    shares, axes = np.linalg.eigh(root * (own * (pull**2 + bend)) @ root)
    inverse = root @ (axes / (1 - shares.clip(0, 0.5))) @ axes.T @ root
    return -inverse @ (own * pull), inverse


def _log_posterior(recalls: Recalls, model: Model, free: Floats) -> Floats:
    return log_likelihood(recalls, model, model.natural(free)) + model.log_free_prior(free)


def _start(recalls: Recalls, model: Model) -> Floats:
    values, terms = recalls.logs / model.scale, recalls.terms[:, : recalls.logs.size].T
    point = np.array([STARTS.get(name, 0.0) for name in model.names])
    point[: model.terms] = np.linalg.lstsq(terms, values)[0]
    residuals = values - terms @ point[: model.terms]
    point[model.names.index("log_total")] = math.log(max(residuals.std(), 1e-3))
    if model.two_parts:
        point[model.terms] = math.log(values.size / (recalls.person.size - values.size))
    free = model.free(point)
    for name, (mean, _) in model.borrowed.items():
        free[model.names.index(name)] = mean
    return model.natural(free)


def _climb(recalls: Recalls, model: Model, free: Floats, enough: float = 0.1) -> Floats:
    """Near the mode, by steps that take the scores' own covariance for the Hessian.

    Those cost k likelihoods, where Newton's cost k².
    """
    for _ in range(MOST_CLIMBS):
        heights = by_person(
            recalls, model, model.natural(free + STEP * np.eye(free.size + 1, free.size))
        )
        scores = (heights[:-1] - heights[-1]) / STEP
        slopes, bends = _prior_bends(model, free)
        slopes += scores @ recalls.weights
        step = np.linalg.solve(scores * recalls.weights @ scores.T + np.diag(bends + 0.1), slopes)
        before, free = free, _best(partial(_log_posterior, recalls, model), free, step)
        if slopes @ step < enough or free is before:
            break
    return free


def _best(height: Callable[[Floats], Floats], free: Floats, step: Floats) -> Floats:
    """The highest of a few points along a step, or `free` itself if none is higher."""
    trials = free + np.outer([0, 0.03, 0.3, 1, 2.5], step / max(np.abs(step).max(), 1))
    best = np.nan_to_num(height(trials), nan=-np.inf).argmax()
    return trials[best] if best else free


def _scores(recalls: Recalls, model: Model, free: Floats) -> Floats:
    """By person and free coordinate."""
    moves = STEP * np.eye(free.size)
    ahead, behind = (by_person(recalls, model, model.natural(free + x)) for x in (moves, -moves))
    return (ahead - behind).T / (2 * STEP)


def _prior_bends(model: Model, free: Floats) -> tuple[Floats, Floats]:
    """The log prior's gradient, and minus its Hessian, which is diagonal."""
    moves = 1e-3 * np.eye(free.size)
    heights = model.log_free_prior(np.vstack([free, free + moves, free - moves]))
    ahead, behind = np.split(heights[1:] - heights[0], 2)
    return (ahead - behind) / 2e-3, np.maximum(-(ahead + behind) / 1e-6, 0)
