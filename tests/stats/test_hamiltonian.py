import math

import numpy as np
from scipy import special

from offstat.core import diagnostics
from offstat.stats import hamiltonian


def two_skewed_modes(x):
    """The logs of two Gamma(3) draws; with chance 0.3, a third as wide and moved by 6."""
    parts = [(0.7, x, 1), (0.3, 3 * (x - 6), 3)]
    logs = np.array([math.log(w * k * k) + np.sum(3 * y - np.exp(y)) for w, y, k in parts])
    height = np.logaddexp(*logs)
    return height, np.exp(logs - height) @ [k * (3 - np.exp(y)) for _, y, k in parts]


def test_chains_give_each_mode_its_exact_share_and_shape():
    rng, normals = np.random.default_rng(1), []
    for start in (0.0, 6.0):
        peak = hamiltonian.climb(two_skewed_modes, np.full(2, start), np.eye(2) / 3)
        normals.append(hamiltonian.laplace(two_skewed_modes, peak.position))
    walkers = [hamiltonian.dispersed(normals, rng) for _ in range(4)]
    x = np.array([hamiltonian.walk(two_skewed_modes, w, rng, 1400)[1] for w in walkers])
    x = x[:, hamiltonian.WARM_UP :, 0]
    y = np.where(x > 4, 3 * (x - 6), x) - special.digamma(3)
    draws = np.stack([x > 4, y, y**2], axis=-1)
    error = draws.std(axis=(0, 1)) / np.sqrt(diagnostics.ess_bulk(draws))
    assert (abs(draws.mean(axis=(0, 1)) - [0.3, 0, special.polygamma(1, 3)]) < 4 * error).all()
    assert error[0] < 0.01
