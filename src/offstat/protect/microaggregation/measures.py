"""How much of the original a masked file keeps."""

import numpy as np

from offstat.core.arrays import Floats
from offstat.protect.microaggregation.axes import NULL, Axes, covariance


def loss(values: Floats, masked: Floats, weights: Floats) -> float:
    """100 SSE/SST on the standardised columns that vary: 0 is best."""
    axes = Axes.of(values, weights)
    if not axes.varies.any():
        return 0.0
    errors = axes.standardise(values) - axes.standardise(masked)
    return 100 * float(np.average((errors**2).mean(axis=1), weights=weights))


def affinity(values: Floats, masked: Floats, weights: Floats) -> float:
    """The rho* of Kokolakis and Nanopoulos (2001, eq. 14): 1 is best, 0 if a direction is lost."""
    # Whitening makes S1 the identity, so these are the eigenvalues of S1^-1 S2.
    kept, _ = np.linalg.eigh(covariance(Axes.of(values, weights).whiten(masked), weights))
    return 0.0 if (kept < NULL).any() else float(np.exp(log_affinity(kept)))


def log_affinity(kept: Floats) -> float:
    """The log of eq. 14, from the share of variance `kept` in each direction."""
    return float(np.log(2 * np.sqrt(kept) / (1 + kept)).sum() / 2)
