"""Small secret shifts that keep a weighted mean from being solved for its members' amounts.

A mean times the sum of its weights is w1 x1 + w2 x2 + w3 x3. If the weights are published and
differ, and the amounts are whole, that equation often has one plausible solution. Tilting the
weights is not enough: the means of several columns would still lie exactly in the plane through the
members, which lattice reduction can find. So each mean is also jittered on its own.
"""

import hashlib

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.secrecy import Secret
from offstat.release.steps.microaggregation import JITTER

SPREAD = 0.3
"""How far a weight is tilted. The shifts then add about 1% to the loss."""
STEEPEST = 0.45
"""Under a half with the jitter, so that a mean stays between its members' values."""

_TINY = np.finfo(np.float64).tiny


def blurred(values: Floats, means: Floats, groups: Ints, weights: Floats) -> Floats:
    """The means under weights that are tilted at random, with a slight jitter.

    All are (respondent, column) but the weights. The columns' weighted totals are kept, and so are
    sums among columns that hold in every complete record.
    """
    pulls = np.nan_to_num(values - means) * weights[:, None]
    places = np.where(np.isnan(means), 0, groups + 1)
    units = pulls / np.maximum(np.abs(pulls).max(axis=0), _TINY)
    # A seed may be known, so the confidential values key the draws, in a form free of units.
    key = Secret.of(hashlib.sha256((units.round(4) + 0.0).astype("<f8").tobytes()).hexdigest())
    tilts = SPREAD * (2 * key.uniforms("tilts", len(values)) - 1)
    tilts -= units @ np.linalg.lstsq(units, tilts, rcond=1e-10)[0]
    tilts *= STEEPEST / max(np.abs(tilts).max(), STEEPEST)

    def by_group(terms: Floats) -> Floats:
        pairs = zip(places.T, np.broadcast_to(terms, places.shape).T, strict=True)
        return np.column_stack([np.bincount(*pair, minlength=places.max() + 1) for pair in pairs])

    masses, sizes = np.maximum(by_group(weights[:, None]), _TINY), by_group(np.abs(pulls))
    jitters = _jitters(sizes, sizes / masses, values, key)
    shifts = (by_group(tilts[:, None] * pulls) + jitters * sizes) / masses
    return means + np.take_along_axis(shifts, places, axis=0)


def _jitters(sizes: Floats, spreads: Floats, values: Floats, key: Secret) -> Floats:
    """By group and column, as shares of `spreads`. A whole share would add `sizes` to the total."""
    identities = _identities(values)
    barred: list[Floats] = []

    def allowed(shares: Floats) -> Floats:
        for direction in barred:
            shares = shares - direction * np.sum(direction * shares, axis=1, keepdims=True)
        return shares

    for identity in identities:
        rest = allowed(_unit_rows(identity * spreads))
        ties_columns = np.sum(np.abs(rest) > 1e-8, axis=1, keepdims=True) > 1
        barred.append(_unit_rows(rest) * ties_columns)

    # If only one group's amounts vary, the column's exact total would give that group's mean.
    is_lone = np.count_nonzero(sizes, axis=0) == 1
    involved = (identities != 0).T
    is_tied = is_lone | (involved @ involved[is_lone].T).any(axis=1)
    effects = sizes * ~np.outer(sizes[:, is_lone].any(axis=1), is_tied)
    effects = _unit_rows(effects.T).T

    def on_totals(shares: Floats) -> Floats:
        return np.asarray(np.sum(effects * shares, axis=0))

    jitters = allowed(2 * key.uniforms("jitters", sizes.size).reshape(sizes.shape) - 1)
    gram = np.array([on_totals(allowed(effects * x)) for x in np.eye(sizes.shape[1])])
    jitters -= allowed(effects * np.linalg.lstsq(gram, on_totals(jitters), rcond=1e-12)[0])
    return np.asarray(jitters * JITTER / max(np.abs(jitters).max(), 1))


def _identities(values: Floats) -> Floats:
    """The rows of coefficients whose combination of the columns is the same in every record."""
    complete = values[~np.isnan(values).any(axis=1)]
    if len(complete) <= values.shape[1]:  # so few would show identities by chance
        return np.empty((0, values.shape[1]))
    centred = complete - complete.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    lengths[lengths == 0] = 1
    _, strengths, axes = np.linalg.svd(np.linalg.qr(centred / lengths, "r"))
    null = axes[strengths < 1e-10]
    return np.asarray(np.where(np.abs(null) > 1e-10, null, 0) / lengths)


def _unit_rows(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _TINY))
