"""Calm and turbulent spells, which make a series say less about its coefficients than it seems to.

A coefficient's score sums products of a shock and an earlier one. If large shocks come together,
it varies more than the likelihood expects, and the excess would pass for further clusters.
"""

import numpy as np

from offstat.core.arrays import Floats, for_kernel
from offstat.core.kernel import kernel
from offstat.series.clusters.moments import Moments, filters

SURE = 3.0
"""The standard errors by which the panel's excess must be above none."""


def discounted(values: Floats, moments: Moments) -> Moments:
    """The moments with each series' `trust`, if the panel as a whole shows such spells."""
    squares = moments.squares
    fitted = np.linalg.solve(squares[:, :-1, :-1], squares[:, :-1, -1:])
    own = filters(np.asarray(fitted[:, :, 0], np.float64))
    intercepts = np.sum(own * moments.means, axis=1)
    excess = _excess(for_kernel(values, np.float64), moments.centre, moments.scale, own, intercepts)
    if excess.sum() <= SURE * np.sqrt(excess @ excess):
        return moments
    # One series measures its own excess too roughly, and the panel's mean misses the worst series.
    return moments._replace(trust=1 / np.maximum(1 + (excess + excess.mean()) / 2, 1))


@kernel
def _excess(
    values: Floats, centre: Floats, scale: Floats, own: Floats, intercepts: Floats
) -> Floats:
    """How far the products of neighbouring squared shocks exceed those of any two, as a share."""
    excess, width = np.zeros(len(values)), own.shape[1]
    for i in range(len(values)):
        rows = pairs = total = squares = products = 0.0
        last, unit = np.nan, 1 / scale[i]
        for first in range(values.shape[1] - width + 1):
            shock = -intercepts[i]
            for a in range(width):
                shock += own[i, a] * (values[i, first + a] - centre[i]) * unit
            size = shock * shock
            if not np.isnan(size):
                rows, total, squares = rows + 1, total + size, squares + size * size
                if not np.isnan(last):
                    pairs, products = pairs + 1, products + size * last
            last = size
        by_chance = pairs * (total * total - squares) / (rows * (rows - 1))
        if by_chance > 0:
            excess[i] = products / by_chance - 1
    return excess
