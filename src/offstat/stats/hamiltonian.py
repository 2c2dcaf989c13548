"""Hamiltonian Monte Carlo for a smooth posterior, guided by a normal fit at each of its modes.

Motion under the normal fit is a rotation, which is exact, so only the posterior's departure from
the fit limits the step (Shahbaba et al. 2014). A nearly normal posterior takes one or two
gradients a draw. With several modes, the chain also jumps between them (Pompe et al. 2020).
"""

import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint

Found = TypeVar("Found")

Density: TypeAlias = Callable[[Floats], tuple[float, Floats]]
"""The log density up to a constant, and its gradient. It is -inf where it cannot be computed."""

WARM_UP, RESHAPE_FROM, RESHAPE_AT = 160, 20, 100
ACCEPTANCE = 0.82
LEAST_STEP, MOST_STEP = 0.02, 2.5


class Normal(NamedTuple):
    """A normal fit: a point is `centre + root @ x` for a standard normal x."""

    centre: Floats
    root: Floats
    inverse: Floats
    log_volume: float
    log_mass: float

    @classmethod
    def at(cls, centre: Floats, height: float, curvature: Floats) -> Self:
        """Laplace's approximation, from the log density and minus its Hessian."""
        values, axes = np.linalg.eigh(curvature)
        widths = np.maximum(np.abs(values), 1e-2) ** -0.5
        volume = float(np.log(widths).sum())
        return cls(centre, axes * widths, (axes / widths).T, volume, height + volume)

    def whiten(self, point: Floats) -> Floats:
        """The x of a point."""
        return self.inverse @ (point - self.centre)

    def holding(self, places: Sequence[int]) -> Floats:
        """A root for the other parameters, given these."""
        is_free = ~np.isin(np.arange(self.centre.size), places)
        part = self.inverse[:, is_free]
        return np.eye(is_free.size)[:, is_free] @ _power(part.T @ part, -0.5)


class Point(NamedTuple):
    """A position, with the log density and its gradient there."""

    position: Floats
    height: float
    gradient: Floats


class Departure(NamedTuple, Generic[Found]):
    """At a white point x: the log density plus x'x / 2, its gradient, and what else was `found`."""

    x: Floats
    height: float
    force: Floats
    found: Found


class Walker(NamedTuple):
    """The state of one chain. `visits` are the points of the warm-up, each with its mode."""

    position: Floats
    normals: tuple[Normal, ...]
    step: float = 0.5
    done: int = 0
    visits: tuple[tuple[int, Point], ...] = ()


def laplace(density: Density, point: Floats) -> Normal:
    """The normal fit at a mode, by differences of the gradient, for coordinates of order 1."""
    shifts = 1e-4 * np.eye(point.size)
    rows = np.array([density(point - x)[1] - density(point + x)[1] for x in shifts]) / 2e-4
    return Normal.at(point, density(point)[0], (rows + rows.T) / 2)


def climb(density: Density, start: Floats, root: Floats, tolerance: float = 1e-3) -> Point:
    """The mode above `start`, moving along the columns of `root`: each about one sd long."""
    from scipy.optimize import minimize

    def loss(x: Floats) -> tuple[float, Floats]:
        height, gradient = density(start + root @ x)
        return (-height if math.isfinite(height) else 1e15), -gradient @ root

    options = {"gtol": tolerance, "ftol": 1e-14, "maxiter": 500, "maxcor": 20}
    found = minimize(loss, np.zeros(root.shape[1]), jac=True, method="L-BFGS-B", options=options)
    position = start + root @ found.x
    return Point(position, *density(position))


def dispersed(normals: Sequence[Normal], rng: Generator) -> Walker:
    """A chain that starts near any one of the modes."""
    normal = normals[int(rng.integers(len(normals)))]
    noise = rng.standard_normal(normal.centre.size)
    return Walker(normal.centre + normal.root @ noise, tuple(normals))


def walk(density: Density, walker: Walker, rng: Generator, steps: int) -> tuple[Walker, Floats]:
    """Run a chain on, and return its positions. The first `WARM_UP` tune it, and are no draws."""
    position, normals, step, done, visits = walker
    here, positions = Point(position, *density(position)), np.empty((steps, position.size))
    for i in range(steps):
        mode = 0
        if len(normals) > 1:
            here, mode = _jump(density, here, normals, rng)
        there, log_ratio = _glide(density, here, normals[mode], step, rng)
        if len(normals) > 1 and math.isfinite(log_ratio):
            log_ratio += (_claims(normals, there) - _claims(normals, here))[mode]
        chance = math.exp(min(log_ratio, 0))
        if rng.random() < chance:
            here = there
        positions[i], done = here.position, done + 1
        if done <= WARM_UP:
            step = retuned(step, chance - ACCEPTANCE, done % RESHAPE_AT)
            visits = (*visits, (mode, here)) if RESHAPE_FROM < done <= RESHAPE_AT else visits
        if done == RESHAPE_AT:
            points = [[point for k, point in visits if k == own] for own in range(len(normals))]
            normals, visits = tuple(map(_reshaped, normals, points)), ()
    return Walker(here.position, normals, step, done, visits), positions


def turn(
    depart: Callable[[Floats], Departure[Found]],
    here: Departure[Found],
    step: float,
    rng: Generator,
) -> tuple[Departure[Found], float]:
    """Offer a point, with the log of its acceptance ratio.

    It is about a quarter turn away, which would be an independent draw of the normal fit itself.
    """
    angle = rng.uniform(1.3, 1.9)
    count = math.ceil(angle / (step * rng.uniform(0.6, 1.2)))
    half, cos, sin = angle / count / 2, math.cos(angle / count), math.sin(angle / count)
    there, momentum = here, rng.standard_normal(here.x.size)
    energy = (here.x @ here.x + momentum @ momentum) / 2 - here.height
    for _ in range(count):
        checkpoint()
        momentum = momentum + half * there.force
        x, momentum = cos * there.x + sin * momentum, cos * momentum - sin * there.x
        there = depart(x)
        if not math.isfinite(there.height):
            return here, -math.inf
        momentum = momentum + half * there.force
    return there, float(energy - (there.x @ there.x + momentum @ momentum) / 2 + there.height)


def retuned(step: float, excess: float, done: int, least: float = LEAST_STEP) -> float:
    """The next step of a warm-up, if the last one's chance was `excess` above the target."""
    return min(max(step * math.exp(2 * excess / (5 + done) ** 0.7), least), MOST_STEP)


def _glide(
    density: Density, here: Point, normal: Normal, step: float, rng: Generator
) -> tuple[Point, float]:
    def departure(x: Floats, point: Point) -> Departure[Point]:
        return Departure(
            x, point.height + float(x @ x) / 2, point.gradient @ normal.root + x, point
        )

    def depart(x: Floats) -> Departure[Point]:
        position = normal.centre + normal.root @ x
        return departure(x, Point(position, *density(position)))

    there, log_ratio = turn(depart, departure(normal.whiten(here.position), here), step, rng)
    return there.found, log_ratio


def _claims(normals: Sequence[Normal], point: Point) -> Floats:
    """The log of each mode's share in a point."""
    whitened = [normal.whiten(point.position) for normal in normals]
    logs = np.array(
        [n.log_mass - n.log_volume - x @ x / 2 for n, x in zip(normals, whitened, strict=True)]
    )
    return np.asarray(logs - np.logaddexp.reduce(logs))


def _jump(
    density: Density, here: Point, normals: Sequence[Normal], rng: Generator
) -> tuple[Point, int]:
    """Draw the mode that a point belongs to, and offer it the same place in another."""
    claims = _claims(normals, here)
    old = int(np.argmax(claims + rng.gumbel(size=claims.size)))
    new = (old + int(rng.integers(1, claims.size))) % claims.size
    position = normals[new].centre + normals[new].root @ normals[old].whiten(here.position)
    there = Point(position, *density(position))
    gain = there.height + _claims(normals, there)[new] + normals[new].log_volume
    loss = here.height + claims[old] + normals[old].log_volume
    return (there, new) if rng.standard_exponential() > loss - gain else (here, old)


def _reshaped(normal: Normal, points: Sequence[Point]) -> Normal:
    """The geometric mean of the points' covariance and the inverse of their gradients'.

    Their sampling errors cancel if the posterior is normal, so a good fit is not spoilt.
    """
    if len(points) < RESHAPE_FROM:
        return normal
    x = np.array([normal.whiten(point.position) for point in points])
    pull = np.array([point.gradient for point in points]) @ normal.root
    anchor = np.eye(x.shape[1]) * max(x.shape[1] / len(x), 0.25)
    half = _power(np.cov(x.T) + anchor, 0.5)
    covariance = half @ _power(half @ (np.cov(pull.T) + anchor) @ half, -0.5) @ half
    root = _power(covariance, 0.5)
    return Normal(
        normal.centre + normal.root @ (x.mean(axis=0) + covariance @ pull.mean(axis=0)),
        normal.root @ root,
        _power(covariance, -0.5) @ normal.inverse,
        normal.log_volume + float(np.linalg.slogdet(root)[1]),
        normal.log_mass,
    )


def _power(matrix: Floats, power: float) -> Floats:
    values, axes = np.linalg.eigh(matrix)
    return np.asarray((axes * np.maximum(values, 1e-12) ** power) @ axes.T)
