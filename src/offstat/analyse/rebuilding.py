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
from offstat.release.steps.microaggregation import Term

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
        sums = (np.array(scatter.cross)[used], np.array(scatter.within))
        residuals[np.ix_(rows, has)] = _with_sums(values, *sums, own, weights[rows], rng)
        typical[np.ix_(has, has)] += sums[1] / weights[given.any(axis=1)].sum()
        outside[rows] = False
    if outside.any():
        residuals[outside] = _guessed(masked, outside, flagged, typical, weights, rng)
        if step.keeps_totals:
            share = (weights * outside)[:, None] * given
            gap = weights @ (residuals * given) / np.maximum(share.sum(axis=0), NULL)
            residuals[outside] -= gap
    return masked + residuals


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
    to_basis = _inverse_root(z.T @ z, np.abs(centre) * root.max())
    explained = to_basis.T @ (cross - np.outer(centre, cross[0]))
    # Groups far from the middle are the widest, which matters to design-based errors.
    spread = masked.std(axis=0)
    far = np.square((masked - masked.mean(axis=0)) / np.where(spread > 0, spread, 1)).mean(axis=1)
    noise = rng.standard_normal(masked.shape) * np.sqrt(1 + far)[:, None] * root
    for _ in range(2):  # the second pass removes the rounding errors of the first
        noise -= z @ (to_basis @ (to_basis.T @ (z.T @ noise)))
    noise = np.linalg.qr(noise)[0]
    rest = _root(within - explained.T @ explained, np.sqrt(np.diag(within)))
    return np.asarray((z @ (to_basis @ explained) + noise @ rest) / root)


def _guessed(
    masked: Floats, outside: Flags, flagged: Flags, typical: Floats, weights: Floats, rng: Generator
) -> Floats:
    """Residuals of the records that no scatter covers. They add up to 0 in each group.

    A flagged group is taken to be as wide as its distance from the nearest other one.
    """
    usual = np.sqrt(np.diag(typical))
    shape = _root(typical, usual) / np.where(usual > 0, usual, 1)
    noise = rng.standard_normal((int(outside.sum()), usual.size)) @ shape
    noise = np.where(usual > 0, noise, rng.standard_normal(noise.shape))
    values = np.nan_to_num(masked)
    centres, group = np.unique(values[outside], axis=0, return_inverse=True)
    width, spread = (
        np.tile(usual, (len(centres), 1)),
        np.where(values.std(axis=0) > 0, values.std(axis=0), 1),
    )
    for place in np.unique(group[flagged[outside]]):
        distance = np.square((values - centres[place]) / spread).sum(axis=1)
        nearest = values[np.argmin(np.where(distance > 0, distance, np.inf))]
        width[place] = np.maximum(np.abs(nearest - centres[place]), usual)
    w = weights[outside]
    means = (
        np.stack([np.bincount(group, w * x) for x in noise.T], axis=1)
        / np.bincount(group, w)[:, None]
    )
    return np.asarray((noise - means[group]) * width[group])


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
