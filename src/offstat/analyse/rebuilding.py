"""Putting back what microaggregation took out.

The mechanism gives the sums of squares and products of r, the true values less the published
ones. This draws an r that has exactly those sums, so the rebuilt records have the original file's
means, covariances and least-squares fits, though no one of them is a real record.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats
from offstat.core.errors import InputError
from offstat.release.steps import Microaggregation
from offstat.release.steps.microaggregation import Rest, Term

NULL = 1e-12


def rebuilt(
    step: Microaggregation,
    masked: Floats,
    flagged: Flags,
    term_values: Callable[[Term], Floats | None],
    weights: Floats,
    rng: Generator,
) -> Floats:
    """Values for all the step's columns. `term_values` is None for a term that is not in use."""
    residuals, given = np.zeros(masked.shape), ~np.isnan(masked)
    outside, typical = np.asarray(given.any(axis=1)), np.zeros((masked.shape[1],) * 2)
    for scatter in step.scatters:
        has = np.isin(step.columns, scatter.columns)
        rows = np.flatnonzero((given == has).all(axis=1) & ~flagged)
        if has.sum() != len(scatter.columns) or rows.size <= 2 * has.sum() + 1:
            raise InputError("The release's scatter does not fit its data. Get a fresh copy.")
        own = masked[np.ix_(rows, has)]
        values = [np.ones(rows.size), *own.T]
        used = list(range(len(values)))
        for place, term in enumerate(scatter.terms, start=len(values)):
            if (z := term_values(term)) is not None:
                values.append(np.nan_to_num(z[rows]))
                used.append(place)
        sums = (np.array(scatter.cross, np.float64)[used], np.array(scatter.within))
        residuals[np.ix_(rows, has)] = _with_sums(values, *sums, own, weights[rows], rng)
        typical[np.ix_(has, has)] += sums[1]
        outside[rows] = False
    if outside.any():
        typical /= max(weights[given.any(axis=1) & ~outside].sum(), NULL)
        totals = weights @ residuals + [step.rest.get(n, Rest(0, 0)).total for n in step.columns]
        lean = totals / np.maximum((weights * ~flagged) @ given, NULL)
        residuals[outside] = _guessed(step, masked, outside, flagged, typical, lean, weights, rng)
        unsettled = given & outside[:, None]
        for j, name in enumerate(step.columns):
            if name in step.rest:
                rows = np.flatnonzero(unsettled[:, j] & ~flagged)
                residuals[rows, j] = _with_moments(
                    residuals[rows, j], step.rest[name], weights[rows]
                )
                unsettled[rows, j] = False
        if step.keeps_totals:
            gap = weights @ (residuals * given) / np.maximum(weights @ unsettled, NULL)
            residuals -= gap * unsettled
    return masked + residuals


def with_signs(found: Floats, masked: Floats, weights: Floats) -> Floats:
    """Rebuilt values with the published zeros and signs. Totals stay, and the other sums nearly."""
    kept = masked.copy()
    for x, new, out in zip(masked.T, found.T, kept.T, strict=True):
        squares = weights * np.nan_to_num(new - x) ** 2
        moved = x + (new - x) * np.sqrt(squares.sum() / max(squares[x != 0].sum(), NULL))
        for side in (x > 0, x < 0):
            own = np.where(moved * x > 0, moved, x)[side]
            out[side] = own * (weights[side] @ x[side]) / (weights[side] @ own or 1)
    return kept


def _with_sums(
    covariates: Sequence[Floats],
    cross: Floats,
    within: Floats,
    masked: Floats,
    weights: Floats,
    rng: Generator,
) -> Floats:
    """The part of r that the covariates explain, plus noise that makes up the rest of `within`."""
    root = np.sqrt(weights)[:, None]
    z = np.stack(covariates, axis=1)
    centre = np.append(0, np.average(z[:, 1:], axis=0, weights=weights))
    z -= centre
    z *= root
    gram, offsets = z.T @ z, np.abs(centre) * root.max()
    cross = cross - np.outer(centre, cross[0])
    for sums in cross.T:  # a withheld sum is taken to be what the others imply
        if (lost := np.isnan(sums)).any():
            inverse = _inverse_root(gram[np.ix_(~lost, ~lost)], offsets[~lost])
            sums[lost] = gram[np.ix_(lost, ~lost)] @ inverse @ (inverse.T @ sums[~lost])
    to_basis = _inverse_root(gram, offsets)
    explained = to_basis.T @ cross
    # Groups far from the middle are the widest, which matters to design-based errors.
    spread = masked.std(axis=0)
    far = np.square((masked - masked.mean(axis=0)) / np.where(spread > 0, spread, 1)).mean(axis=1)
    noise = rng.standard_normal(masked.shape) * np.sqrt(1 + far)[:, None] * root
    for _ in range(2):  # the second pass removes the rounding errors of the first
        noise -= z @ (to_basis @ (to_basis.T @ (z.T @ noise)))
    noise = np.linalg.qr(noise)[0]
    rest = _root(within - explained.T @ explained, np.sqrt(np.diag(within)))
    return np.asarray((z @ (to_basis @ explained) + noise @ rest) / root)


def _with_moments(noise: Floats, rest: Rest, weights: Floats) -> Floats:
    mean = rest.total / weights.sum()
    noise = noise - np.average(noise, weights=weights)
    spread = max(rest.squares - rest.total * mean, 0) / max(float(weights @ noise**2), NULL)
    return np.asarray(mean + noise * np.sqrt(spread))


def _guessed(
    step: Microaggregation,
    masked: Floats,
    outside: Flags,
    flagged: Flags,
    typical: Floats,
    lean: Floats,
    weights: Floats,
    rng: Generator,
) -> Floats:
    """Residuals of the records that no scatter covers.

    A flagged group is taken to be as wide as its distance from the nearest other one. Its total
    is known if the centres are means. Medians `lean` to one side, more so in a wider group.
    """
    usual = np.sqrt(np.diag(typical))
    shape = _root(typical, usual) / np.where(usual > 0, usual, 1)
    noise = rng.standard_normal((int(outside.sum()), usual.size)) @ shape
    noise = np.where(usual > 0, noise, rng.standard_normal(noise.shape))
    noise += np.divide(lean, usual, out=np.zeros(usual.size), where=usual > 0)
    values = np.nan_to_num(masked)
    centres, group = np.unique(values[outside], axis=0, return_inverse=True)
    spread = np.where(values.std(axis=0) > 0, values.std(axis=0), 1)
    width = np.tile(np.where(usual > 0, usual, 1e-3 * values.std(axis=0)), (len(centres), 1))
    for place in np.unique(group[flagged[outside]]):
        distance = np.square((values - centres[place]) / spread).sum(axis=1)
        nearest = values[np.argmin(np.where(distance > 0, distance, np.inf))]
        width[place] = np.maximum(np.abs(nearest - centres[place]), usual)
    w = weights[outside]
    means = (
        np.stack([np.bincount(group, w * x) for x in noise.T], axis=1)
        / np.bincount(group, w)[:, None]
    )
    return np.asarray(
        (noise - means[group] * (flagged[outside, None] & step.keeps_totals)) * width[group]
    )


def _inverse_root(gram: Floats, offsets: Floats) -> Floats:
    """The matrix that makes columns with this Gram matrix orthonormal, less the null directions."""
    length = np.sqrt(np.diag(gram))
    scale = np.where(length > 1e-9 * offsets, 1 / np.maximum(length, 1e-150), 0) * (length > 0)
    sizes, directions = np.linalg.eigh(gram * np.outer(scale, scale))
    kept = sizes > NULL * sizes.max()
    return np.asarray(scale[:, None] * directions[:, kept] / np.sqrt(sizes[kept]))


def _root(matrix: Floats, scale: Floats) -> Floats:
    """An S with S'S equal to `matrix`, found on a common `scale` so that units do not matter."""
    scale = np.where(scale > 0, scale, 1)
    sizes, directions = np.linalg.eigh(matrix / np.outer(scale, scale))
    return np.asarray((directions * np.sqrt(np.where(sizes > NULL, sizes, 0))).T * scale)
