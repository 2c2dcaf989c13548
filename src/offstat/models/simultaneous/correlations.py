"""The prior of the errors' correlations: uniform over the matrices with the given zeros."""

import math

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.core.arrays import Flags, Floats


def weighted_matrices(free: Flags, count: int, rng: Generator) -> tuple[Floats, Floats]:
    """Correlation matrices, and weights that make them uniform and whose mean is the volume.

    Given the earlier rows, a row's free correlations lie in an ellipsoid. With the radius of the
    onion method (Lewandowski et al. 2009), the weights are equal unless zeros break that pattern.
    """
    matrices, logs = np.tile(np.eye(len(free)), (count, 1, 1)), np.zeros(count)
    for j in range(len(free)):
        earlier, later = np.flatnonzero(free[j, :j]), int(free[j, j:].sum())
        if not earlier.size:
            continue
        half, shape = earlier.size / 2, 1 + later / 2
        root = np.linalg.cholesky(np.linalg.inv(matrices[:, :j, :j])[:, earlier][:, :, earlier])
        ray, square = rng.standard_normal((count, earlier.size, 1)), rng.beta(half, shape, count)
        ray *= (np.sqrt(square) / np.linalg.norm(ray, axis=(1, 2)))[:, None, None]
        row = np.linalg.solve(root.transpose(0, 2, 1), ray)[:, :, 0]
        matrices[:, j, earlier] = matrices[:, earlier, j] = row
        logs += half * math.log(math.pi) + special.gammaln(shape) - special.gammaln(shape + half)
        logs -= np.log(np.einsum("dkk->dk", root)).sum(axis=1) + later / 2 * np.log1p(-square)
    return matrices, np.exp(logs)


def log_volume(free: Flags, rng: Generator) -> float:
    """The log of the volume of the matrices with these free correlations."""
    count = 4000 if (~free).sum() > len(free) and free.sum() > 2 else 2
    return math.log(weighted_matrices(free, count, rng)[1].mean())
