"""A series' likelihood under a cluster's coefficients, with its own level and scale integrated out.

Their priors are flat in the level and in the log of the scale. The improper constants occur once
for each series in every partition, and so cancel.
"""

import numpy as np

from offstat.core.arrays import Floats
from offstat.series.clusters.moments import Moments, filters, quadratic


def conditional(moments: Moments, coefficients: Floats) -> Floats:
    """Given the first lags. It holds for any coefficients, but favours too little persistence."""
    return of_squares(moments, moments.residual_squares(coefficients))


def of_squares(moments: Moments, residual_squares: Floats) -> Floats:
    """`conditional`, for a caller that has use for the squares too."""
    return (1 - moments.rows) * moments.trust / 2 * np.log(residual_squares)


def stationary(moments: Moments, coefficients: Floats) -> Floats:
    """With the first lags drawn from the process too, which removes that bias."""
    extra, of_level, of_start = _from_start(moments, coefficients)
    squares = moments.residual_squares(coefficients) + extra
    freedom = moments.rows + moments.order - 1
    volume: Floats = np.linalg.slogdet(of_start)[1][:, None] - np.log(of_level)
    return (volume - freedom * np.log(squares)) * (moments.trust / 2)


def start_surprise(moments: Moments, coefficients: Floats) -> Floats:
    """The first lags' share of the squares over their share of the freedom: 1, on average."""
    extra = _from_start(moments, coefficients)[0]
    share = extra / (extra + moments.residual_squares(coefficients))
    return share * (moments.rows + moments.order - 1) / moments.order


def _from_start(moments: Moments, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
    """The squares that the first lags add; the precisions of the level, and of those lags."""
    v, order = filters(coefficients), moments.order
    # Gohberg and Semencul's inverse of the covariance of `order` neighbouring values.
    lag = np.arange(order)[:, None] - np.arange(order)
    newest, oldest = v[:, order - abs(lag)] * (lag >= 0), v[:, abs(lag)] * (lag >= 0)
    of_start = newest @ newest.transpose(0, 2, 1) - oldest @ oldest.transpose(0, 2, 1)
    start, towards_level = moments.start, of_start.sum(axis=2)
    intercept, pull = v @ moments.means.T, v.sum(axis=1, keepdims=True)
    of_level = pull**2 * moments.rows + towards_level.sum(axis=1, keepdims=True)
    total = intercept * moments.rows
    crossed = pull * total + towards_level @ start.T
    extra = quadratic(of_start, np.einsum("ia,ib->iab", start, start)) + total * intercept
    return extra - crossed**2 / of_level, of_level, of_start
