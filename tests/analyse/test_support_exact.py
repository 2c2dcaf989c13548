"""The parts of change_support, each against an exact answer."""

import itertools

import numpy as np
import pytest
import shapely
from scipy import special, stats

import offstat
from offstat.analyse.support import series
from offstat.analyse.support.likelihood import Bins, draw_truths, log_likelihoods
from offstat.analyse.support.model import Model
from offstat.analyse.support.overlaps import Outlines
from offstat.analyse.support.paper import sample_paper
from offstat.analyse.support.pieces import Pieces
from offstat.analyse.support.splitting import MEAN_FACTOR, Splitter
from offstat.core.diagnostics import ess_bulk
from offstat.core.parallel import Pool


def chances(truths, mean, excess):
    wide, narrow = (stats.nbinom.pmf(truths, mean / d, 1 / (1 + d)) for d in (30 * excess, excess))
    return 0.05 * wide + 0.95 * narrow


def assert_near(draws, exact):
    draws = draws.reshape(*draws.shape[:2], -1).astype(float)
    error = draws.std(axis=(0, 1)) / np.sqrt(ess_bulk(draws))
    assert (np.abs(draws.mean(axis=(0, 1)) - exact) < 4 * error).all()


def test_common_areas_are_those_of_the_intersections():
    rng = np.random.default_rng(1)
    tangles = shapely.make_valid(shapely.polygons(rng.integers(0, 9, (30, 9, 2))))
    parts = [[p for p in shapely.get_parts(shapely.get_parts(x)) if p.area] for x in tangles]
    polygons = np.array([shapely.union_all(x) - shapely.box(4, 4, 5, 5) for x in parts])
    polygons = shapely.transform(polygons, lambda points: 100 * points + 5e6)
    i, j, areas = Outlines.of(polygons[:15]).overlaps(Outlines.of(polygons[10:]))
    found = np.zeros((15, 20))
    found[i, j] = areas
    exact = shapely.area(shapely.intersection(polygons[:15, None], polygons[10:]))
    assert found == pytest.approx(exact, abs=1e-4)


def test_the_series_match_the_library():
    values, found = np.geomspace(1e-30, 1e10, 5000), np.empty(5000)
    series.log_gammas(values, found)
    assert found == pytest.approx(special.gammaln(values), abs=4e-8, rel=1e-15)
    found = np.linspace(-90, 3, 5000)
    series.to_exponentials(found, 3.0)
    assert found == pytest.approx(np.exp(np.linspace(-93, 0, 5000)), abs=1e-12)


@pytest.mark.parametrize("noise", [offstat.Laplace(48), offstat.Gaussian(9), offstat.Laplace(0.4)])
@pytest.mark.parametrize(
    ("count", "mean", "excess"), [(-6, 3, 8), (20.5, 12, 2), (400, 370, 20), (9000, 9300, 300)]
)
def test_bins_give_the_sum_over_every_true_count(noise, count, mean, excess):
    truths = np.arange(12_000)
    weights = chances(truths, mean, excess) * np.exp(noise.log_density(count - truths))
    bins, ones = Bins.of(np.array([count]), noise), np.ones((4000, 1))
    found = log_likelihoods(bins.starts, bins.table, mean * ones[:1], excess * ones[:1])
    assert found[0] == pytest.approx(np.log(weights.sum()), abs=0.01)
    draws = draw_truths(*bins, mean * ones, excess * ones, np.random.default_rng(1))[None]
    centre = np.average(truths, weights=weights)
    assert_near(draws, centre)
    assert_near((draws - centre) ** 2, np.average((truths - centre) ** 2, weights=weights))


def test_the_sampler_matches_quadrature():
    counts, sizes, noise = np.array([-3.0, 6, 11, 40]), np.array([1, 2, 6, 9]), offstat.Laplace(3)
    axes = (
        np.linspace(-1.8, 1.8, 7),
        np.linspace(-2.5, 2, 19),
        np.linspace(-5, 3, 11),
        np.linspace(-3, 5, 11),
    )
    logs = np.array(list(itertools.product(*axes)))
    factor, weight, sigma, phi = np.exp(logs).T[..., None, None]
    mean, truths = weight * 3 * sizes[:, None], np.arange(80)
    mean *= factor ** (3 / (3 + mean))
    joint = chances(truths, mean, phi**2 + sigma**2 * mean)
    joint *= np.exp(noise.log_density(counts[:, None] - truths))
    prior = stats.norm.pdf(logs[:, [0, 2, 3]], (0, -1, 1), (0.5, 1, 1)).prod(axis=1)
    prior *= np.exp(logs[:, 1] - weight.ravel())
    posterior = prior * joint.sum(axis=2).prod(axis=1)
    model, rng = Model.of(Bins.of(counts, noise), sizes[:, None]), np.random.default_rng(2)
    draws = model.sample(lambda x: x, offstat.Sampling(draws=2000), rng, Pool(1))
    assert_near(np.log(draws), np.average(logs, 0, posterior))
    drawn = np.stack([model.truths(chain, rng) for chain in draws])
    assert_near(drawn, np.average(joint @ truths / joint.sum(axis=2), 0, posterior))


def test_a_split_keeps_each_pieces_mean_and_a_small_ones_spread():
    shares, sigma, draws = np.array([0.002, 0.699, 0.299, 0]), 0.1, 20_000
    pieces = Pieces(np.zeros(4, int), np.arange(4), np.ones(4), 1, 4)
    drawn, expected = Splitter(pieces, 1e7 * shares[:, None]).split(
        np.full((draws, 1), 10**7), np.tile([1, sigma, 1], (draws, 1)), np.random.default_rng(3)
    )
    assert expected == pytest.approx(1e7 * shares)
    assert_near(drawn[None, :, :3], expected[:3])
    assert not drawn[:, 3].any()
    own_and_rest = MEAN_FACTOR * sigma**2 * (1 + shares @ shares)
    assert drawn[:, 0].var() / expected[0] ** 2 == pytest.approx(own_and_rest, rel=0.06)


@pytest.mark.parametrize("noise", [offstat.Gaussian(4), offstat.Laplace(3)])
def test_the_papers_sampler_matches_importance_sampling_from_the_prior(noise):
    rng, size = np.random.default_rng(4), 60_000
    fixed, spatial = np.ones((5, 1)), rng.normal(size=(5, 2))
    counts = np.array([9.0, -4, 2, 16, 3])
    variances = 6 / rng.standard_exponential((size, 2))
    errors = np.full((size, 5), noise.sd**2)
    if isinstance(noise, offstat.Laplace):
        errors *= rng.standard_exponential(errors.shape)
    signal = (
        10 + variances[:, :1, None] * (spatial @ spatial.T) + variances[:, 1:, None] * np.eye(5)
    )
    whole = signal + errors[..., None] * np.eye(5)
    pull = np.linalg.solve(whole, counts)
    weights = np.exp(-(np.linalg.slogdet(whole)[1] + pull @ counts) / 2)
    draws = sample_paper(
        counts,
        fixed,
        spatial,
        noise,
        prior_scale=6.0,
        finish=dict,
        sampling=offstat.Sampling(draws=1500),
        rng=rng,
        pool=Pool(1),
    )
    assert_near(draws["sources"], np.average(counts - errors * pull, 0, weights))
    assert_near(draws["beta"], np.average(10 * pull.sum(axis=1), 0, weights))
    logs = np.log(np.stack([draws["sd_eta"], draws["sd_xi"]], axis=2))
    assert_near(logs, np.average(np.log(variances) / 2, 0, weights))
