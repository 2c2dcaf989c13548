import itertools
import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from offstat.stats.normal import log_cdf, log_orthants, quantile_below


def test_log_cdf_and_its_slope_hold_far_into_the_tail():
    x = np.r_[np.linspace(-60, 9, 1501), -1e4, 50]
    value, slope = np.array([log_cdf(point) for point in x]).T
    assert value == pytest.approx(special.log_ndtr(x), rel=1e-7, abs=1e-10)
    assert slope == pytest.approx(np.exp(stats.norm.logpdf(x) - special.log_ndtr(x)), rel=1e-5)


def test_a_cut_off_quantile_inverts_the_distribution():
    for top, share in itertools.product([-40.0, -9.0, -1.0, 0.3, 7.0], [1e-9, 0.02, 0.5, 0.9999]):
        x, slope = quantile_below(top, share)
        exact = special.ndtri_exp(math.log(share) + special.log_ndtr(top))
        assert x == pytest.approx(exact, abs=1e-3 if top < -26 else 1e-6)
        assert slope == pytest.approx(share * math.exp((exact**2 - top**2) / 2), rel=1e-3)


@pytest.mark.parametrize("slope", [0.0, 0.4, -1.5, 20.0])
def test_orthants_match_quadrature_even_where_they_are_tiny(slope):
    def exact(a, b, slope):
        low, high = sorted([a, b])

        def log_slice(x):
            return -x * x / 2 + special.log_ndtr(high * math.hypot(1, slope) - slope * x)

        points = low - np.geomspace(1e-4, 12, 30)
        area = integrate.quad(
            lambda x: math.exp(log_slice(x) - log_slice(low)), low - 13, low, points=points
        )[0]
        return log_slice(low) + math.log(area / math.sqrt(2 * math.pi))

    def found(a, b, sign, slope):
        return log_orthants(np.array([a]), np.array([b]), np.array([sign]), slope)[:, 0]

    for a, b, sign in itertools.product([-12.0, -3.0, 0.1, 2.0], [-2.9, -0.5, 1.2], [-1.0, 1.0]):
        value, *slopes = found(a, b, sign, slope)
        assert value == pytest.approx(exact(a, b, sign * slope), rel=1e-6, abs=1e-5)
        by_slope = found(a, b, sign, slope + 1e-6)[0] - value
        changes = [
            found(a + 1e-6, b, sign, slope)[0] - value,
            found(a, b + 1e-6, sign, slope)[0] - value,
            sign * by_slope * math.hypot(1, slope) ** 3,
        ]
        assert slopes == pytest.approx(np.array(changes) / 1e-6, rel=2e-3, abs=2e-3)
