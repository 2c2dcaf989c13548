"""Put every row in a group of at least k similar rows."""

from typing import Literal

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats, Ints, for_kernel
from offstat.core.errors import InputError
from offstat.core.parallel import Pool
from offstat.protect.microaggregation.axes import Axes
from offstat.protect.microaggregation.criteria import Hellinger, SumOfSquares
from offstat.protect.microaggregation.exact import best_runs
from offstat.protect.microaggregation.hypercube import hypercubes
from offstat.protect.microaggregation.mdav import blocked_mdav
from offstat.protect.microaggregation.search import search

Method = Literal["search", "mdav", "hypercube", "exact"]
Criterion = Literal["sse", "hellinger"]

MOST_PLAIN_MDAV_ROWS = 250_000
"""Beyond this MDAV would take minutes, so it runs in blocks."""
MDAV_BLOCK_ROWS = 32_768


def partition(
    values: Floats,
    weights: Floats,
    *,
    k: int,
    method: Method,
    criterion: Criterion,
    rng: Generator,
    pool: Pool,
    file_rows: int = 0,
) -> Ints:
    """Each row's group, numbered from 0, given k or more finite rows and positive weights.

    A group has at least k rows and, unless it is a hypercube, at most 2k - 1. Distances are
    between standardised rows, or whitened ones for the Hellinger criterion and for hypercubes.
    The search works harder on a small file: for a stratum, give the whole file's `file_rows`.
    """
    rows, columns = values.shape
    if method == "exact" and columns > 1:
        raise InputError(f"The exact method takes one column, not {columns}. Use the search.")
    if k == 1 or rows < 2 * k or (values == values[0]).all():  # there is nothing to choose
        return np.resize(np.arange(rows // k), rows)
    weights = for_kernel(weights / weights.max(), np.float64)
    axes = Axes.of(values, weights)
    place = axes.whiten if criterion == "hellinger" or method == "hypercube" else axes.rotate
    points = for_kernel(place(values), np.float64)
    match method:
        case "search":
            aim = Hellinger if criterion == "hellinger" else SumOfSquares
            return search(aim(points, weights), k, max(rows, file_rows), rng, pool)
        case "mdav":
            block_rows = rows if rows <= MOST_PLAIN_MDAV_ROWS else MDAV_BLOCK_ROWS
            return blocked_mdav(points, k, block_rows, pool)
        case "hypercube":
            return hypercubes(points, weights, k)
        case "exact":
            return best_runs(points[:, 0], weights, k)
