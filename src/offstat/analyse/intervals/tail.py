"""The mean of an open top bracket, from a generalised Pareto tail fitted to the higher amounts.

That family holds Pareto's tail, and is close to those of lognormal and normal amounts. The fit is
by weighted likelihood, in which a bracket counts as censored.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Flags, Floats
from offstat.core.parallel import checkpoint

PRIOR_MEAN, PRIOR_SD = 0.35, 0.35
"""Of -log(1 - shape), which keeps the mean finite. It matters when few brackets show the shape."""
BEYOND_SD = 0.2
"""The relative doubt about a mean excess that lies wholly beyond the amounts that were given."""
SETTLED = 1e-8
_PRIOR = np.diag([0, PRIOR_SD**-2])


class Tail(NamedTuple):
    """The log of the scale and -log(1 - shape), with each record's weighted score for them."""

    parameters: Floats
    scores: Floats
    covariance: Floats

    @classmethod
    def fit(cls, lower: Floats, upper: Floats, weights: Floats) -> Self | None:
        """Each excess over the threshold lies from `lower` to `upper`, which may be infinite.

        None if the amounts stop dead at a ceiling, where the likelihood has no smooth peak.
        """
        weights = weights * weights.sum() / np.square(weights).sum()  # Kish's effective size

        def each(parameters: Floats) -> Floats:
            return _log_likelihoods(parameters, lower, upper)

        def height(parameters: Floats) -> float:
            away = parameters - PRIOR_MEAN
            return float(weights @ each(parameters) - away @ _PRIOR @ away / 2)

        typical = np.where(np.isinf(upper), lower, (lower + upper) / 2)
        parameters = np.array([np.log(np.average(typical, weights=weights)), PRIOR_MEAN])
        for _ in range(100):  # Newton's method, with the scores' variance for the curvature
            checkpoint()
            slopes = _slopes(each, parameters)
            scores, here = slopes * weights, height(parameters)
            information = scores @ slopes.T + _PRIOR + 1e-6 * np.eye(2)
            gradient = scores.sum(axis=1) - _PRIOR @ (parameters - PRIOR_MEAN)
            step = np.linalg.solve(information, gradient)
            while (gain := step @ gradient) > SETTLED:
                if height(parameters + step) > here + gain / 4:
                    break
                step /= 2
            else:
                break
            parameters = parameters + step
        curvature = _PRIOR - _slopes(lambda x: _slopes(each, x) @ weights, parameters)
        if not np.isfinite([curvature, information]).all():
            return None
        is_peak = curvature[0, 0] > 0 and np.linalg.det(curvature) > 0
        return cls(parameters, scores, np.linalg.inv(curvature if is_peak else information))

    def beyond(self, excess: Floats) -> Floats:
        """How far an amount is expected to exceed each of these, if it does."""
        scale, stretch = np.exp(self.parameters)
        return np.asarray(stretch * scale + (stretch - 1) * excess)

    def influence(self, excess: Floats, weights: Floats) -> tuple[Floats, float]:
        """On the weighted sum of `beyond`: that of each fitted record, and the prior's variance."""
        scale, stretch = np.exp(self.parameters)
        slopes = stretch * np.array([scale * weights.sum(), weights @ (scale + excess)])
        moved = self.covariance @ slopes
        return moved @ self.scores, float(moved @ _PRIOR @ moved)


def _slopes(function: Callable[[Floats], Floats], at: Floats) -> Floats:
    return np.stack([function(at + h) - function(at - h) for h in 1e-4 * np.eye(2)]) / 2e-4


def _log_likelihoods(parameters: Floats, lower: Floats, upper: Floats) -> Floats:
    """NaN for a record that the parameters rule out."""
    is_exact: Flags = lower == upper
    with np.errstate(all="ignore"):
        scale, shape = np.exp(parameters[0]), -np.expm1(-parameters[1]) or 1e-12
        start = np.log1p(shape * lower / scale) / shape
        end = np.log1p(np.maximum(shape * upper / scale, -1)) / shape
        rest = np.where(is_exact, -parameters[0] - shape * start, np.log(-np.expm1(start - end)))
        return np.asarray(rest - start)
