"""The rasteriser, the bandwidth and the draws, against exact answers."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from offstat.analyse.density.fitting import multinomials
from offstat.analyse.density.ground import covering
from offstat.analyse.density.raster import Raster
from offstat.analyse.density.records import without_negatives
from offstat.analyse.density.smoothing import Smoother, plug_in
from offstat.io.shapes import repaired

RASTER = Raster(np.array([-1.0, 0.5]), np.array([1.0, 0.5]), (6, 7))
PIXELS = shapely.box(
    *np.hstack([RASTER.centres(np.arange(42)) + s * RASTER.pixel for s in (-0.5, 0.5)]).T
)
CORNER = st.tuples(*[st.integers(-12, 28).map(lambda n: n / 4)] * 2)


@given(st.lists(st.lists(CORNER, min_size=4, max_size=9), min_size=1, max_size=3))
def test_cover_is_the_area_of_each_intersection(rings):
    # Crossed rings give holes and several parts; quarters put many edges on the pixels' own.
    polygons = repaired(np.array([shapely.Polygon(ring) for ring in rings]))
    exact = shapely.area(shapely.intersection(polygons[:, None], PIXELS)) / RASTER.pixel.prod()
    assert covering(RASTER, polygons).toarray() == pytest.approx(exact, abs=1e-9)


def test_plug_in_reaches_the_optimum_for_a_normal():
    covariance, records = np.array([[90.0, 40.0], [40.0, 50.0]]), 1e9
    pixels = np.stack(np.meshgrid(np.arange(128), np.arange(125), indexing="ij"), axis=-1)
    counts = stats.multivariate_normal([64, 62], covariance).pdf(pixels)
    for stages in 2, 6:
        found = plug_in(counts, records, stages)
        assert found == pytest.approx(covariance / np.cbrt(records), rel=0.03)


def test_the_kernel_is_the_normal_density():
    bandwidth, counts = np.array([[5.0, -2.0], [-2.0, 3.0]]), np.zeros((40, 45))
    counts[20, 22] = 1
    pixels = np.stack(np.meshgrid(np.arange(40), np.arange(45), indexing="ij"), axis=-1)
    exact = stats.multivariate_normal([20, 22], bandwidth).pdf(pixels)
    assert Smoother(bandwidth, counts.shape, None).plain(counts) == pytest.approx(exact, abs=1e-9)


def test_multinomials_have_the_right_moments():
    chances, runs = np.array([0.5, 0, 0.1, 0.15, 0.25]), 20_000
    bounds, rng = np.arange(runs + 1) * 5, np.random.default_rng(1)
    drawn = multinomials(np.full(runs, 8), np.tile(chances, runs), bounds, rng).reshape(-1, 5)
    covariance = 8 * (np.diag(chances) - np.outer(chances, chances))
    assert (drawn.sum(axis=1) == 8).all()
    assert (abs(drawn.mean(axis=0) - 8 * chances) <= 4 * np.sqrt(np.diag(covariance) / runs)).all()
    assert np.cov(drawn.T) == pytest.approx(covariance, abs=4 * 2 * np.sqrt(2 / runs))


def test_negatives_go_to_the_nearest_counts_with_the_same_sum():
    counts = np.array([9.0, -4, 0.5, 3, -1, 20])
    cut = optimize.brentq(lambda t: np.maximum(counts - t, 0).sum() - counts.sum(), 0, 20)
    assert without_negatives(counts) == pytest.approx(np.maximum(counts - cut, 0))
