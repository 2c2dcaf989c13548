import numpy as np
import pytest
from scipy import optimize, sparse, stats

from offstat.stats import censored

PLAIN = censored.Scale(1e6, 0.0, 1e-6)


@pytest.fixture
def ranged():
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(3000), rng.normal(size=3000)])
    y = x @ [0.5, 1] + rng.normal(size=3000)
    lower = np.select([y > 2, y < -1, y < 0], [2, -np.inf, -1], y)
    upper = np.select([y > 2, y < -1, y < 0], [np.inf, -1, 0], y)
    return x, lower, upper


def test_the_fit_is_the_likelihoods_maximum(ranged):
    x, lower, upper = ranged

    def cost(p):
        law = stats.norm(x @ p[:2] / p[2], 1 / p[2])
        return -np.log(
            np.where(lower == upper, law.pdf(lower), law.cdf(upper) - law.cdf(lower))
        ).sum()

    model = censored.fit(PLAIN, sparse.csr_array(x), lower, upper)
    assert model.mode == pytest.approx(
        optimize.minimize(cost, [0, 1, 1], method="Nelder-Mead").x, abs=2e-3
    )
    for step in 1e-3 * np.random.default_rng(1).normal(size=(4, 3)):
        bend = cost(model.mode + step) + cost(model.mode - step) - 2 * cost(model.mode)
        assert step @ model.information @ step == pytest.approx(bend, rel=0.01)


@pytest.mark.parametrize(("low", "high"), [(-1, 0.5), (9, np.inf), (-np.inf, -9)])
def test_draws_are_truncated_normal_even_far_out(low, high):
    model = censored.Model(PLAIN, np.array([0.0, 1]), 1e14 * np.eye(2), 0)
    ends = (np.full(5000, float(end)) for end in (low, high))
    draws = model.draw(lambda slopes: np.full(5000, slopes[0]), *ends, np.random.default_rng(1))
    assert stats.kstest(draws, stats.truncnorm(low, high).cdf).pvalue > 0.001


def test_the_data_choose_the_logarithm_when_it_is_right():
    y = np.exp(np.random.default_rng(1).normal(9, 1, 2000))
    data = (sparse.csr_array(np.ones((2000, 1))), np.minimum(y, 3e4), np.where(y > 3e4, np.inf, y))
    heights = {
        bend: censored.fit(censored.Scale.of(bend, y), *data).log_height for bend in censored.BENDS
    }
    assert max(heights, key=heights.get) == min(censored.BENDS)
