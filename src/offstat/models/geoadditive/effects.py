"""Effects with a coefficient for each area or cluster, and the map that they lie on."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from offstat.core.arrays import Floats, Ints
from offstat.core.errors import InputError
from offstat.stats.cholesky import SparseCholesky
from offstat.stats.graphs import Graph

MOST_PARTS = 500
RIDGE = 1e-8
"""Added to the structured precision, so that a part of the map with no rows has a factor."""


class Effect(NamedTuple):
    """Each row has the coefficient at its `place`; those have this precision, over a variance.

    The coefficients are orthogonal to the columns of `sums`. Dividing the variance by `scale`
    gives the paper's, which is that of an unscaled precision.
    """

    name: str
    places: Ints
    precision: sparse.csc_array
    sums: Floats
    scale: float = 1.0

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.sums)

    @property
    def rank(self) -> int:
        """The number of them that are free."""
        return self.size - int(self.sums.shape[1])


def independent(name: str, places: Ints, size: int) -> Effect:
    """An effect whose coefficients are independent."""
    return Effect(name, places, sparse.eye_array(size, format="csc"), np.zeros((size, 0)))


def structured(graph: Graph, places: Ints, *, scale_parts: bool) -> Effect:
    """Each area varies about its neighbours' mean, and each connected part sums to zero.

    An island varies about zero. With `scale_parts`, every part has a typical variance of 1
    (Freni-Sterrantino, Ventrucci and Rue 2018); otherwise only the largest has.
    """
    parts = graph.components()
    sizes, firsts = np.bincount(parts), np.unique(parts, return_index=True)[1]
    if (sizes > 1).sum() > MOST_PARTS:
        raise InputError(
            f"The map falls into over {MOST_PARTS} separate parts. Add pairs that join them."
        )
    adjacent = sparse.csr_array(
        (np.ones(graph.adjacent.size), graph.adjacent, graph.starts), (graph.size, graph.size)
    )
    laplacian = sparse.diags_array(graph.degrees * 1.0) - adjacent
    # Tying one area of each part to zero gives a covariance, which centred is the one we want.
    tied = SparseCholesky(
        laplacian + sparse.diags_array(np.bincount(firsts, None, graph.size) * 1.0)
    )
    means = tied.solve(1 / sizes[parts])
    variances = tied.inverse_diagonal() - 2 * means + (np.bincount(parts, means) / sizes)[parts]
    scales = np.exp(np.bincount(parts, np.log(np.where(graph.islands, 1, variances))) / sizes)
    scale = float(scales[sizes.argmax()])
    by_area = scales[parts] if scale_parts else np.full(graph.size, scale)
    precision = sparse.diags_array(by_area) @ laplacian
    precision += sparse.diags_array(np.where(graph.islands, by_area, RIDGE))
    sums = (parts[:, None] == np.flatnonzero(sizes > 1)) * 1.0
    return Effect("structured", places, sparse.csc_array(precision), sums, scale)


def survey_weights(weights: Floats, areas: Ints | None) -> Floats:
    """Weights that sum to the sample's effective size (Kish 1965).

    An area that is sampled at a low rate has large weights but no more information. The model
    conditions on areas, so the part of the weights that is common to an area is first taken out:
    the best linear prediction of it, from the logs.
    """
    if areas is not None and (counts := np.bincount(areas)).max() > 1 and np.ptp(areas):
        logs, seen = np.log(weights) - np.log(weights).mean(), np.count_nonzero(counts)
        means = (np.bincount(areas, logs) / np.maximum(counts, 1))[areas]
        within = np.square(logs - means).sum() / (logs.size - seen)
        between = (means @ means - (seen - 1) * within) / (logs.size - counts @ counts / logs.size)
        if between > 0:
            weights = weights / np.exp(means * between / (between + within / counts[areas]))
    weights = weights / weights.max()
    return np.asarray(weights * weights.sum() / (weights @ weights))
