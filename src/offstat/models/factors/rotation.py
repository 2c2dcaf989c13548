"""Rotations, which change how loadings read and nothing that the factors explain."""

import cmath
import itertools
from typing import Literal, TypeAlias

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.errors import ConvergenceError

Rotation: TypeAlias = Literal["varimax", "oblimin", "none"]

MOST_STEPS = 20_000
_STUCK = "The {} rotation did not settle. Try fewer factors, or another rotation."


def rotated(loadings: Floats, rotation: Rotation) -> tuple[Floats, Floats]:
    """The loadings and the factors' correlations: largest factor first, and mostly positive."""
    axes = np.eye(loadings.shape[1])
    if rotation != "none":
        axes = _varimax(loadings)
    if rotation == "oblimin":
        axes = min((_oblimin(loadings, x) for x in (axes, np.eye(len(axes)))), key=lambda x: x[0])[
            1
        ]
    pattern = loadings @ np.linalg.inv(axes).T
    order = np.argsort(-np.sum(pattern**2, axis=0), kind="stable")
    signs = np.where(pattern.sum(axis=0) < 0, -1, 1)
    axes = (axes * signs)[:, order]
    return (pattern * signs)[:, order], axes.T @ axes


def _varimax(loadings: Floats) -> Floats:
    """Kaiser's method: scale the rows to length 1, and turn each pair of axes by its best angle."""
    rows = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-12)
    size, count = rows.shape
    both = np.hstack([rows.T, np.eye(count)])  # each factor's loadings, and then its axis
    for _ in range(MOST_STEPS):
        largest = 0.0
        for first, second in itertools.combinations(range(count), 2):
            plane = both[first] + 1j * both[second]
            squares = plane[:size] ** 2
            moment = complex(squares @ squares - squares.sum() ** 2 / size) / size
            angle = cmath.phase(moment) / 4
            plane *= cmath.exp(-1j * angle)
            both[first], both[second] = plane.real, plane.imag
            largest = max(largest, abs(angle * moment))
        if largest < 1e-9:
            return both[:, size:].T
    raise ConvergenceError(_STUCK.format("varimax"))


def _oblimin(loadings: Floats, start: Floats) -> tuple[float, Floats]:
    """Direct quartimin's criterion and axes, at the minimum that is reached from `start`."""
    from scipy.optimize import minimize

    def criterion(flat: Floats) -> tuple[float, Floats]:
        lengths = np.linalg.norm(flat.reshape(start.shape), axis=0)
        axes = flat.reshape(start.shape) / lengths
        inverse = np.linalg.inv(axes)
        pattern = loadings @ inverse.T
        others = np.sum(pattern**2, axis=1, keepdims=True) - pattern**2
        gradient = -(pattern.T @ (pattern * others) @ inverse).T
        across = (gradient - axes * np.sum(axes * gradient, axis=0)) / lengths
        return float(np.sum(pattern**2 * others)) / 4, across.ravel()

    options = {"gtol": 1e-8, "ftol": 0, "maxcor": 30, "maxiter": MOST_STEPS}
    found = minimize(criterion, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    if np.abs(found.jac).max() > 1e-5:
        raise ConvergenceError(_STUCK.format("oblimin"))
    axes = found.x.reshape(start.shape)
    return found.fun, axes / np.linalg.norm(axes, axis=0)
