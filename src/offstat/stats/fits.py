"""Weighted linear and logistic regression. Weights may be negative, as when PRAM is undone."""

from typing import NamedTuple

import numpy as np
from scipy import special

from offstat.core.arrays import Flags, Floats
from offstat.core.errors import InputError

ALIASED = 1e-10
"""A column is left out if the earlier ones explain all but this share of it."""
MOST_STEPS, LONGEST_STEP = 100, 8.0
CERTAIN = 15.0
"""Log odds that only a diverging fit reaches."""


class Fit(NamedTuple):
    """The coefficients of the columns that are `kept`, and what their variances are made from.

    `inverse` is the diagonal of the inverse information. A row moves the coefficients by its
    weight times its `influence`.
    """

    kept: Flags
    coefficients: Floats
    inverse: Floats
    influence: Floats
    residuals: Floats


def fit(x: Floats, y: Floats, weights: Floats, *, logistic: bool) -> Fit:
    """Solve the estimating equations, for the coefficients that have a finite solution.

    A level whose outcome never varies has infinite log odds. Its rows say nothing of the other
    coefficients, so they are set aside, and with them every coefficient that depends on them.
    """
    kept = orthogonalise(x * np.sqrt(np.abs(weights))[:, None])[0]
    x = x[:, kept]
    used = ~(x[:, weights @ x**2 <= 0] != 0).any(axis=1)  # PRAM can leave a level no weight
    while used.any():
        free, transform = orthogonalise(x[used] * np.sqrt(np.abs(weights[used]))[:, None])
        basis = x[:, free] @ transform
        position, information = _newton(basis[used], y[used], weights[used], logistic)
        linear = basis @ position
        if information is not None:
            residuals = np.where(used, y - (special.expit(linear) if logistic else linear), 0)
            influence = basis @ np.linalg.solve(information, transform.T) * residuals[:, None]
            inverse = np.einsum("ij,ji->i", transform, np.linalg.solve(information, transform.T))
            aliases = np.linalg.lstsq(x[np.ix_(used, free)], x[np.ix_(used, ~free)])[0]
            finite = (np.abs(aliases) < 1e-6).all(axis=1)
            kept[kept] = np.isin(np.arange(free.size), np.flatnonzero(free)[finite])
            return Fit(
                kept,
                (transform @ position)[finite],
                inverse[finite],
                influence[:, finite],
                residuals,
            )
        certain = used & (np.abs(linear) > CERTAIN)
        if not certain.any():
            break
        used &= ~certain
    raise InputError(
        "The regression has no finite solution: its terms predict the outcome perfectly, or have "
        "too few records. Merge rare levels, or drop terms."
    )


def _newton(
    basis: Floats, y: Floats, weights: Floats, logistic: bool
) -> tuple[Floats, Floats | None]:
    """Where Newton's method ends, and the information there if it has converged."""
    position = np.zeros(basis.shape[1])
    for _ in range(MOST_STEPS):
        linear = basis @ position
        mean = special.expit(linear) if logistic else linear
        information = (basis.T * (weights * (mean * (1 - mean) if logistic else 1))) @ basis
        if np.linalg.eigvalsh(information).min(initial=1) < 1e-11:
            break
        step = np.linalg.solve(information, basis.T @ (weights * (y - mean)))
        longest = np.abs(basis @ step).max()
        if not logistic or longest < 1e-7:
            return position + step, information
        position += step * min(1, LONGEST_STEP / longest)
    return position, None


def orthogonalise(x: Floats) -> tuple[Flags, Floats]:
    """Which columns add to the earlier ones, and the matrix that makes them orthonormal."""
    triangle, length = _triangle(x), np.linalg.norm(x, axis=0)
    kept = np.zeros(x.shape[1], np.bool_)
    for column in range(x.shape[1]):
        if kept.sum() < len(triangle):
            kept[column] = True
            new = _triangle(triangle[:, kept])[-1, -1]
            kept[column] = new**2 > ALIASED * length[column] ** 2
    return kept, np.asarray(np.linalg.inv(_triangle(triangle[:, kept])), np.float64)


def _triangle(x: Floats) -> Floats:
    return np.asarray(np.linalg.qr(x, mode="r"), np.float64)
