import numpy as np
import pytest

from offstat.stats.metropolis import find_mode, log_ratios
from offstat.stats.ridges import Site, fit_along_ridges, on_ridge


def either(points):
    """Two positive parts with log-normal priors, of which only the sum of squares is known."""
    length = np.log(np.exp(2 * points).sum(axis=1)) / 2
    return -((length - 2) ** 2) / 0.02 - (points**2).sum(axis=1) / 2


def test_the_proposal_covers_both_arms_of_a_bent_posterior():
    rng = np.random.default_rng(1)
    mode = Site(*find_mode(either, np.array([2.0, 0.0])))
    arm = on_ridge(either, np.array([0.0, 3.0]), 0)
    assert arm.point == pytest.approx(mode.point[::-1], abs=0.05)
    proposal = fit_along_ridges(either, [mode, arm], rng, 500)
    points = proposal.draw(20_000, rng)
    weights = np.exp(log_ratios(either, proposal, points))
    weights /= weights.sum()
    assert 1 / (weights @ weights) > 8000
    assert weights[points[:, 0] > points[:, 1]].sum() == pytest.approx(0.5, abs=0.03)
