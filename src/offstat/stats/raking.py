"""Raking: the weights nearest to given ones that meet known totals (Deville and Särndal, 1992)."""

import numpy as np
from scipy import sparse

from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint

MOST_STEPS, LONGEST_STEP = 60, 1.0


def rake(weights: Floats, parts: sparse.csr_array, totals: Floats) -> Floats:
    """The exponents x for which `weights * exp(parts @ x)` have these positive totals of `parts`.

    Newton's method, since a record's part may be a fraction. Totals that contradict each other
    are met as nearly as they can be, so the caller must check them.
    """
    exponents = np.zeros(totals.size)
    for _ in range(MOST_STEPS):
        checkpoint()
        now = weights * np.exp(parts @ exponents)
        slopes = (parts.T @ (parts * now[:, None])).toarray() / totals[:, None]
        step = np.linalg.lstsq(slopes, 1 - now @ parts / totals, rcond=1e-11)[0]
        longest = np.abs(parts @ step).max()
        exponents += step * LONGEST_STEP / max(longest, LONGEST_STEP)
        if longest < 1e-11:
            break
    return exponents
