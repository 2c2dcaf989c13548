"""Small secret shifts that keep a weighted mean from being solved for its members' amounts.

A mean times the sum of its weights is w1 x1 + w2 x2 + w3 x3. If the weights are published and
differ, and the amounts are whole, that equation often has one plausible solution.
"""

import hashlib

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.secrecy import Secret

SPREAD = 0.3
"""How far a weight is tilted. The shifts then add about 1% to the loss."""
STEEPEST = 0.45
"""Under a half, so that a tilted mean stays between its members' values."""


def blurred(values: Floats, means: Floats, groups: Ints, weights: Floats) -> Floats:
    """The means under weights that are tilted at random, with each column's weighted total kept.

    All are (respondent, column) but the weights. Every column gets the same tilts, so sums among
    columns still hold.
    """
    pulls = np.nan_to_num(values - means) * weights[:, None]
    places = [
        np.unique(np.where(np.isnan(mean), -1, group), return_inverse=True)[1]
        for mean, group in zip(means.T, groups.T, strict=True)
    ]
    units = pulls / np.maximum(np.abs(pulls).max(axis=0), np.finfo(np.float64).tiny)
    # A seed may be known, so the confidential values key the draws, in a form free of units.
    key = Secret.of(hashlib.sha256((units.round(4) + 0.0).astype("<f8").tobytes()).hexdigest())
    tilts = SPREAD * (2 * key.uniforms("tilts", len(values)) - 1)
    tilts -= units @ np.linalg.lstsq(units, tilts, rcond=1e-10)[0]
    tilts *= STEEPEST / max(np.abs(tilts).max(), STEEPEST)
    shifts = [
        (np.bincount(place, tilts * pull) / np.bincount(place, weights))[place]
        for place, pull in zip(places, pulls.T, strict=True)
    ]
    return means + np.column_stack(shifts)
