import itertools

import numpy as np
from scipy import special

from offstat.core import diagnostics
from offstat.stats import mixture
from offstat.stats.mixture import Mixture, cell_masses


def assert_converges_to(draws, expected):
    draws = np.asarray(draws, float).reshape(1, len(draws), -1)
    error = draws.std(axis=(0, 1)) / np.sqrt(diagnostics.ess_bulk(draws))
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - expected) < 4 * error)


def test_seating_matches_exact_enumeration(monkeypatch):
    monkeypatch.setattr(mixture, "HELD_SWEEPS", np.inf)
    codes = np.array([[0, 0, 1], [0, 0, 1], [1, 2, 0], [1, 0, 1]], np.int32)
    chain = Mixture(codes, [2, 3, 2], np.random.default_rng(1), classes=16)
    pairs = list(itertools.combinations(range(4), 2))

    seatings = np.array(list(itertools.product(range(16), repeat=4)))
    members = np.eye(16)[seatings]
    sizes = members.sum(axis=1)
    counts = np.einsum("src,rl->slc", members, np.eye(7)[chain.levels].sum(axis=1))
    log_chance = special.gammaln(sizes + chain.alpha / 16).sum(axis=1)
    log_chance += special.gammaln(counts + chain.prior[:, None]).sum(axis=(1, 2))
    log_chance -= 3 * special.gammaln(sizes + 1).sum(axis=1)
    exact = [special.softmax(log_chance) @ (seatings[:, i] == seatings[:, j]) for i, j in pairs]

    together = []
    for _ in range(20_000):
        chain.sweep()
        together.append([chain.member[i] == chain.member[j] for i, j in pairs])
    assert_converges_to(together, exact)


def test_redrawing_the_data_between_sweeps_keeps_the_priors():
    """Geweke's test: alpha and beta must keep their Gamma(1, 0.1) prior, and m its mean."""
    rng = np.random.default_rng(2)
    chain, seen = Mixture(np.zeros((6, 2), np.int32), [2, 3], rng, classes=8), []
    for _ in range(20_000):
        chain.sweep()
        profiles = chain.draw().profiles
        for j, (start, stop) in enumerate(itertools.pairwise(chain.starts)):
            reach = profiles[start : stop - 1, chain.member].cumsum(axis=0)
            chain.levels[:, j] = start + (rng.random(6) > reach).sum(axis=0)
        chain.counts[:] = 0
        np.add.at(chain.counts, (chain.levels, chain.member[:, None]), 1)
        seen.append([chain.alpha, *chain.beta, chain.prior[2] / chain.beta[1]])
    assert_converges_to(seen[100:], [10, 10, 10, 1 / 3])


def test_cell_probabilities_add_up_to_one():
    rng = np.random.default_rng(3)
    chain = Mixture(rng.integers(0, 3, (50, 2), dtype=np.int32), [3, 4], rng)
    chain.run(12)
    chain.double_classes()
    chain.run(3)
    cells = np.array(list(itertools.product(range(3), range(3, 7))), np.int32)
    assert np.isclose(cell_masses(cells, *chain.draw()).sum(), 1)
