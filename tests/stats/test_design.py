import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from offstat.stats.design import Sample, share_interval
from offstat.stats.variance import Replicates, Scores, Variance


def test_variance_equals_the_textbook_formula():
    rng = np.random.default_rng(1)
    weights, cell = rng.uniform(1, 9, 200), rng.integers(0, 4, 200)
    strata, clusters = rng.integers(0, [[3], [8]], (2, 200), dtype=np.int32)
    spread = rng.normal(size=(4, 3))
    shares, variances = Sample.of(weights, strata, clusters).shares(cell, sparse.csr_array(spread))

    mean = np.average(spread[cell], axis=0, weights=weights)
    scores = pd.DataFrame((spread[cell] - mean) * weights[:, None] / weights.sum())
    totals = scores.groupby([strata, clusters]).sum().groupby(level=0)
    assert shares == pytest.approx(mean)
    assert variances == pytest.approx((totals.var() * totals.count()).sum().to_numpy())


@pytest.mark.parametrize("count", [0, 3, 25, 50])
def test_the_interval_is_wilsons_under_simple_sampling(count):
    share, unit = np.array([count / 50]), np.array([1 / 50])
    ends = share_interval(share, share * (1 - share) / 50, unit, 10**9, 0.975)
    assert np.ravel(ends) == pytest.approx(
        stats.binomtest(count, 50).proportion_ci(method="wilson"), abs=1e-7
    )


def test_a_covariance_holds_the_variances_of_all_sums():
    rng = np.random.default_rng(1)
    strata, clusters = rng.integers(0, [[3], [8]], (2, 200), dtype=np.int32)
    sample, scores = Sample.of(rng.uniform(1, 9, 200), strata, clusters), rng.normal(size=(200, 3))
    sums, margins = rng.normal(size=(3, 6)), sparse.csr_array(np.eye(3)[strata[::-1]])
    replicates = Replicates(rng.normal(size=(200, 9)), 0.1)
    for design in (Variance(sample, margins=margins), Variance(sample, replicates)):
        expected = design.of(Scores(sparse.csr_array(scores @ sums)))
        assert np.diag(sums.T @ design.covariance(scores) @ sums) == pytest.approx(expected)
