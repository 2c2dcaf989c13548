"""The logistic regression of a disease on usual intake, which is never seen.

A person's likelihood is averaged over what the recalls say of their usual intake: the paper's
equation (2). The intake model's own uncertainty is then carried into the coefficients.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.core.arrays import Floats, Ints
from offstat.core.errors import ConvergenceError, InputError
from offstat.models.intake.people import Beliefs, blocks
from offstat.models.intake.recalls import Recalls
from offstat.models.intake.sampling import Stage
from offstat.models.intake.weighting import errors, root_of

Quadrature: TypeAlias = Callable[[slice], tuple[Floats, Floats]]
"""For a run of people: intakes and their probabilities, by node and person."""

FEWEST_CASES = 10
PRIOR_SD = 10.0
"""Of standardised coefficients. It only keeps that of a level with no cases finite."""
MOST_STEPS = 60
CUT_DRAWS = 96


class Pass(NamedTuple):
    """The log posterior with its derivatives, and each person's score."""

    height: float
    gradient: Floats
    information: Floats
    scores: Floats


class Disease(NamedTuple):
    """Draws of the coefficients, and of those from putting a single figure in for usual intake."""

    regression: "Regression"
    coefficients: Floats
    plugged: Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class Regression:
    """Coefficients are the intercept, the covariates' and last the slope, all free of units."""

    recalls: Recalls
    outcome: Floats

    def __post_init__(self) -> None:
        if min(self.outcome.sum(), (1 - self.outcome).sum()) < FEWEST_CASES:
            raise InputError(
                f"The outcome needs {FEWEST_CASES} people with the disease and {FEWEST_CASES} "
                "without. Use more people."
            )

    @cached_property
    def terms(self) -> Ints:
        """The places among the intake model's terms of those that the disease shares."""
        return np.append(0, np.arange(self.recalls.days, len(self.recalls.names)))

    @cached_property
    def covariates(self) -> Floats:
        """By person and term."""
        return self.recalls.profiles[:, self.terms]

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The centre and the unit of intake."""
        return float(self.recalls.means.mean()), float(self.recalls.means.std())

    def in_units(self, coefficients: Floats) -> Floats:
        """Rows of coefficients, for intake and the covariates as they were given."""
        slopes = coefficients[:, -1] / self.scale[1]
        others = self.recalls.in_units(coefficients[:, :-1], self.terms)
        others[:, 0] -= slopes * self.scale[0]
        return np.column_stack([others, slopes])

    def risks(self, coefficients: Floats, intakes: Floats, members: Ints) -> Floats:
        """By draw and intake: the share with the disease, were that all the members' intake."""
        order = members[np.argsort(self.covariates[members] @ coefficients[:, :-1].mean(axis=0))]
        totals = self.recalls.weights[order].cumsum()
        typical = order[np.searchsorted(totals, (np.arange(100) + 0.5) / 100 * totals[-1])]
        bases = coefficients[:, :-1] @ self.covariates[typical].T
        doses = np.outer((intakes - self.scale[0]) / self.scale[1], coefficients[:, -1])
        return np.column_stack([special.expit(bases + x[:, None]).mean(axis=1) for x in doses])

    def maximised(self, quadrature: Quadrature, start: Floats | None = None) -> tuple[Floats, Pass]:
        """The mode, by Newton's method with halving."""
        point = np.zeros(self.terms.size + 1) if start is None else start
        here = self.measured(quadrature, point)
        for _ in range(MOST_STEPS):
            step = _inverse(here.information) @ here.gradient
            if here.gradient @ step < 1e-3:
                return point + step, here
            step /= max(np.abs(step).max() / 2, 1)
            while (there := self.measured(quadrature, point + step)).height < here.height:
                step /= 2
            point, here = point + step, there
        raise ConvergenceError("The disease model found no maximum. Use fewer covariates.")

    def measured(self, quadrature: Quadrature, point: Floats) -> Pass:
        """Go through the people once."""
        height, scores = -point @ point / PRIOR_SD**2 / 2, np.empty((self.outcome.size, point.size))
        information = np.eye(point.size) / PRIOR_SD**2
        for people in blocks(self.outcome.size):
            intakes, shares = quadrature(people)
            x, weights = self.covariates[people], self.recalls.weights[people]
            doses, sign = (intakes - self.scale[0]) / self.scale[1], 1 - 2 * self.outcome[people]
            seen = 1 / (1 + np.exp(np.minimum(sign * (x @ point[:-1] + point[-1] * doses), 200)))
            joint = shares * seen
            chance = joint.sum(axis=0)
            joint *= 1 - seen
            plain, dosed = (-sign * part.sum(axis=0) / chance for part in (joint, joint * doses))
            scores[people] = own = np.column_stack([x * plain[:, None], dosed])
            joint *= 2 * seen - 1
            bends = [weights / chance * (joint * y).sum(axis=0) for y in (1, doses, doses**2)]
            across = (bends[1] @ x)[None]
            information += np.block([[x.T * bends[0] @ x, across.T], [across, bends[2].sum()]])
            information += own.T * weights @ own
            height += weights @ np.log(chance)
        return Pass(
            float(height), self.recalls.weights @ scores - point / PRIOR_SD**2, information, scores
        )

    def errors(self, found: Pass, count: int, rng: Generator) -> Floats:
        """Draws of the sampling error, if the intakes' law were known."""
        inverse, weighting = _inverse(found.information), self.recalls.weighting
        if not weighting.is_complex:
            return errors(root_of(inverse), count, rng)
        middle = weighting.covariance(found.scores) + np.eye(len(inverse)) / PRIOR_SD**2
        freedom = weighting.freedom()
        widths = np.sqrt(freedom / rng.chisquare(freedom, (count, 1)))
        return widths * errors(root_of(inverse @ middle @ inverse), count, rng)

    def plugged(self, intakes: Floats, count: int, rng: Generator) -> Floats:
        """Draws from an ordinary regression on one figure a person."""
        point, found = self.maximised(lambda people: (intakes[None, people], np.ones((1, 1))))
        return point + self.errors(found, count, rng)


def integrated(regression: Regression, stages: Sequence[Stage], rng: Generator) -> Disease:
    """The default: one draw of the coefficients for each draw of the intake model."""
    parts = [_integrated(regression, stage, rng) for stage in stages if len(stage.points)]
    plugged = {name: np.vstack([x.plugged[name] for x in parts]) for name in parts[0].plugged}
    return Disease(regression, np.vstack([x.coefficients for x in parts]), plugged)


def _integrated(regression: Regression, stage: Stage, rng: Generator) -> Disease:
    fit, count = stage.fit, len(stage.points)
    centre = np.median(stage.points, axis=0)
    beliefs = Beliefs.at(fit, centre, stage.spline)
    plugged = _plug_ins(regression, beliefs.means(), count, rng)
    start = plugged["expected_usual_intake"].mean(axis=0)
    point, found = regression.maximised(beliefs.quadrature, start)
    gradient = regression.measured(beliefs.quadrature, point).gradient
    steps = 1e-3 * np.sqrt(np.diag(fit.covariance))
    moved = [Beliefs.at(fit, centre + move, stage.spline).quadrature for move in np.diag(steps)]
    changes = np.array([regression.measured(x, point).gradient - gradient for x in moved])
    responses = changes / steps[:, None] @ _inverse(found.information)
    draws = point + (stage.points - centre) @ responses + regression.errors(found, count, rng)
    if not fit.model.two_parts:
        # The slope goes about as 1 / (share between people), so linearise their product instead.
        place = fit.model.names.index("within_share")
        ratio = (1 - stage.points[:, place]) / (1 - centre[place])
        draws[:, -1] = (draws[:, -1] + point[-1] * (ratio - 1)) / ratio
    return Disease(regression, draws, plugged)


def cut(regression: Regression, stages: Sequence[Stage], rng: Generator) -> Disease:
    """The paper's scheme: draw usual intakes from the recalls alone, then coefficients given them.

    Such draws are as noisy as the recalls, so the slope stays biased towards 0.
    """
    size, draws, means = regression.outcome.size, [], []
    for stage in stages:
        means.append(Beliefs.at(stage.fit, stage.fit.mode, stage.spline).means())
        for points in np.array_split(stage.points, max(CUT_DRAWS // len(stages), 1)):
            if len(points):
                beliefs, uniforms = (
                    Beliefs.at(stage.fit, points[0], stage.spline),
                    rng.random((2, 1, size)),
                )
                usual = np.hstack([beliefs.drawn(x, *uniforms[..., x]) for x in blocks(size)])[0]
                draws.append(regression.plugged(usual, len(points), rng))
    plugged = _plug_ins(regression, np.mean(means, axis=0), sum(map(len, draws)), rng)
    return Disease(regression, np.vstack(draws), plugged)


def _plug_ins(
    regression: Regression, expected: Floats, count: int, rng: Generator
) -> dict[str, Floats]:
    figures = {"mean_recall": regression.recalls.means, "expected_usual_intake": expected}
    return {name: regression.plugged(x, count, rng) for name, x in figures.items()}


def _inverse(information: Floats) -> Floats:
    """Far from the mode the likelihood may bend upwards, so take each curvature's size."""
    curvatures, axes = np.linalg.eigh(information)
    return np.asarray(axes / np.maximum(np.abs(curvatures), PRIOR_SD**-2) @ axes.T)
