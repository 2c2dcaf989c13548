"""Weighted linear and logistic regression. Weights may be negative, as when PRAM is undone."""

from typing import NamedTuple

import numpy as np
from scipy import special

from offstat.core.arrays import Flags, Floats
from offstat.core.errors import InputError

ALIASED = 1e-10
"""A column is left out if the earlier ones explain all but this share of it."""
MOST_STEPS = 50


class Fit(NamedTuple):
    """The coefficients of the columns that are `kept`, and what their variances are made from.

    A row's influence on the coefficients is its weight times its residual times `x @ inverse`.
    """

    kept: Flags
    coefficients: Floats
    inverse: Floats
    residuals: Floats


def fit(x: Floats, y: Floats, weights: Floats, *, logistic: bool) -> Fit:
    """Solve the estimating equations by Newton's method, on orthogonalised columns."""
    kept, transform = _orthogonalise(x * np.sqrt(np.abs(weights))[:, None])
    basis = x[:, kept] @ transform
    position = np.zeros(basis.shape[1])
    for _ in range(MOST_STEPS):
        linear = basis @ position
        mean = special.expit(linear) if logistic else linear
        curvature = weights * (mean * (1 - mean) if logistic else 1)
        information = (basis.T * curvature) @ basis
        if np.linalg.eigvalsh(information).min(initial=1) < 1e-9:
            break
        step = np.linalg.solve(information, basis.T @ (weights * (y - mean)))
        position += step
        if not logistic or np.abs(basis @ step).max() < 1e-9:
            residuals = y - (mean if logistic else basis @ position)
            inverse = transform @ np.linalg.solve(information, transform.T)
            return Fit(kept, transform @ position, inverse, residuals)
    raise InputError(
        "The regression has no finite solution: a term predicts the outcome perfectly, or has too "
        "few records. Merge its rare levels, or drop it."
    )


def _orthogonalise(x: Floats) -> tuple[Flags, Floats]:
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
