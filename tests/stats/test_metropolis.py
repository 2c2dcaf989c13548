import numpy as np
import pytest
from scipy import special, stats

from offstat.core.diagnostics import ess_bulk
from offstat.stats.metropolis import find_mode, fit_proposal, independence_steps
from offstat.stats.proposals import StudentLaw

SHAPES = np.array([1.0, 3.0, 400.0])


def log_gammas(points):
    """The logs of independent gamma variables: the first has a long left tail."""
    return (SHAPES * points - np.exp(np.minimum(points, 50))).sum(axis=1)


def test_the_mode_and_curvature_are_found_from_far_away():
    mode, covariance = find_mode(log_gammas, np.array([4.0, -6.0, 0.0]))
    assert mode == pytest.approx(np.log(SHAPES), abs=0.02)
    assert covariance * SHAPES == pytest.approx(np.eye(3), abs=0.02)


def test_a_law_has_the_density_of_a_multivariate_t():
    centre, scale = np.array([1.0, -2.0]), np.array([[2.0, 0.5], [0.5, 0.3]])
    law = StudentLaw.around(centre, scale, df=4)
    points = law.draw(5, np.random.default_rng(0))
    assert law.log_density(points) == pytest.approx(
        stats.multivariate_t(centre, scale, df=4).logpdf(points)
    )


@pytest.mark.parametrize("powers", [(0,), (0.5, 1), (0, [0.5, 0.5, 0])])
def test_a_chain_has_the_exact_moments(powers):
    rng = np.random.default_rng(1)
    proposal, mode = fit_proposal(log_gammas, np.zeros(3), rng, powers=powers)
    draws = independence_steps(log_gammas, proposal, mode, rng, 40_000)
    centred = draws - special.digamma(SHAPES)
    for errors in (centred, centred**2 - special.polygamma(1, SHAPES)):
        effective = ess_bulk(errors[None])
        assert (effective > 8000).all()
        assert (np.abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / np.sqrt(effective)).all()


def test_points_without_a_density_are_never_held():
    def bounded(points):
        return np.where(np.abs(points[:, 0]) < 1, -(points[:, 0] ** 2), np.nan)

    rng = np.random.default_rng(2)
    proposal, mode = fit_proposal(bounded, np.array([0.5]), rng)
    assert 0.9 < np.abs(independence_steps(bounded, proposal, mode, rng, 500)).max() < 1
