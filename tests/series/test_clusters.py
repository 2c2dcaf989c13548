import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, optimize, signal, special

import offstat
from offstat.series.clusters import likelihoods, paper
from offstat.series.clusters.moments import Moments
from offstat.series.clusters.result import adjusted_rand

FIVE = [(0.8, 0, 0), (0.2, 0, 0), (-0.5, 0, 0), (1.1, -0.6, 0), (0.2, 0.1, 0.5)]
ADVICE = pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")


def panel(count, length=50, models=FIVE, seed=1, own_units=True):
    """Series i follows model i modulo their number."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(200 + length, count))
    for k, model in enumerate(models):
        own = slice(k, None, len(models))
        y[:, own] = signal.lfilter([1], [1, *np.negative(model)], y[:, own], axis=0)
    if own_units:
        y = (y + 10 * rng.normal(size=count)) * np.exp(rng.normal(size=count))
    return pd.DataFrame(y[200:]).add_prefix("s")


def agreement(found, models=5):
    return adjusted_rand(found.labels.to_numpy(), found.labels.index.str[1:].astype(int) % models)


def regression(y, order):
    rows = np.lib.stride_tricks.sliding_window_view(y, order + 1)
    rows = rows[~np.isnan(rows).any(axis=1)]
    return np.column_stack([rows[:, :-1], np.ones(len(rows))]), rows[:, -1]


@pytest.fixture(scope="module")
def five():
    return offstat.cluster_series(panel(2000))


def test_it_finds_five_clusters_and_their_coefficients(five):
    assert agreement(five) > 0.89
    assert five.clusters["series"].is_monotonic_decreasing
    assert five.evidence.idxmax() == 5
    truth = pd.Series(np.arange(2000) % 5).groupby(five.labels.to_numpy()).median().astype(int)
    summary = five.summary()
    errors = (summary["estimate"] - np.array(FIVE)[truth].ravel()) / summary["sd"]
    assert errors.abs().max() < 3.5
    assert errors.std() > 0.5
    is_right = truth[five.labels].to_numpy() == np.arange(2000) % 5
    assert five.members["probability"].mean() == pytest.approx(is_right.mean(), abs=0.015)


def test_units_and_order_change_nothing(five):
    rng = np.random.default_rng(5)
    other = (panel(2000) + 1000) * rng.choice([-1e-120, 1e-3, 7, 1e120], 2000)
    found = offstat.cluster_series(other.iloc[:, ::-1])
    pd.testing.assert_series_equal(found.labels[::-1], five.labels)
    np.testing.assert_allclose(found.summary(), five.summary(), atol=1e-6)


@ADVICE
@pytest.mark.parametrize(("lag", "length"), [(0, 25), (0.8, 50), (0.95, 25), (1, 50), (1, 200)])
def test_one_true_cluster_gives_one(lag, length):
    assert set(offstat.cluster_series(panel(3000, length, [(lag,)])).labels) == {1}


@ADVICE
@pytest.mark.parametrize("clusters", [1, 3, 7, 60])
def test_a_fixed_number(clusters):
    assert offstat.cluster_series(panel(300), clusters=clusters).labels.nunique() == clusters


def test_series_that_do_not_start_stationary_lose_their_bias():
    shocks = np.random.default_rng(1).normal(size=(60, 2000))
    shocks[0] *= 4
    found = offstat.cluster_series(pd.DataFrame(signal.lfilter([1], [1, -0.6], shocks, 0)), order=1)
    assert found.fit.mixture.likelihood is likelihoods.conditional
    assert found.fit.mixture.parameters.item() < 0.59
    assert found.clusters["lag_1"].item() == pytest.approx(0.6, abs=0.01)


@ADVICE
@pytest.mark.parametrize("drift", [0, 0.3])
def test_the_errors_of_many_random_walks_allow_for_the_bias_that_is_left(drift):
    rng = np.random.default_rng(1)
    walks = (rng.normal(size=(25, 8000)) + drift * rng.normal(size=8000)).cumsum(axis=0)
    summary = offstat.cluster_series(pd.DataFrame(walks), clusters=1).summary()
    assert ((summary["estimate"] - [1, 0, 0]).abs() < 2.5 * summary["sd"]).all()
    assert summary["sd"].max() < 0.02


def test_the_stationary_likelihood_is_that_of_the_full_covariance():
    y = panel(1, 30).to_numpy().T
    ours = likelihoods.stationary(Moments.of(y, 3), np.array(FIVE)[:, ::-1])[:, 0]
    exact, ones = [], np.ones(30)
    for model in FIVE:
        response = signal.lfilter([1], [1, *np.negative(model)], np.eye(1, 999)[0])
        inverse = linalg.inv(linalg.toeplitz(np.correlate(response, response, "full")[998:1028]))
        centred = y[0] - ones @ inverse @ y[0] / inverse.sum()
        misfit = 29 * np.log(centred @ inverse @ centred)
        exact.append((np.linalg.slogdet(inverse)[1] - np.log(inverse.sum()) - misfit) / 2)
    np.testing.assert_allclose(np.diff(ours), np.diff(exact), atol=1e-8)


def test_errors_match_the_curvature_of_the_mixture():
    found = offstat.cluster_series(panel(3000, 40, [(0.2,), (0.55,)]), order=1, clusters=2)
    moments, (likelihood, coefficients, shares) = found.prepared.moments, found.fit.mixture

    def loss(x):
        joint = likelihood(moments, x[:2, None]) + np.log([[x[2]], [1 - x[2]]])
        return -special.logsumexp(joint, axis=0).sum()

    def slope(x):
        return optimize.approx_fprime(x, loss, 1e-5)

    hessian = optimize.approx_fprime(np.append(coefficients, shares[0]), slope, 1e-5)
    exact = np.sqrt(np.diag(np.linalg.inv(hessian)))[:2]
    np.testing.assert_allclose(found.summary()["sd"], exact, rtol=0.12)


def test_the_tree_always_takes_the_greatest_gain():
    data = panel(9)
    found = offstat.cluster_series(data)

    def score(members):
        total = np.zeros((4, 4))
        for i in members:
            x, y = regression(data.iloc[:, i].to_numpy(), 3)
            variance = np.linalg.lstsq(x, y)[1][0] / (len(y) - 4)
            total += np.cov(np.column_stack([x[:, :3], y]).T) * (len(y) - 1) / variance
        p, b = total[:3, :3] + np.eye(3), total[:3, 3]
        return (b @ np.linalg.solve(p, b) - np.linalg.slogdet(p)[1]) / 2

    nodes = {i: [i] for i in range(9)}
    for merge in found.tree.itertuples():
        gains = {
            (a, b): score(nodes[a] + nodes[b]) - score(nodes[a]) - score(nodes[b])
            for a, b in itertools.combinations(nodes, 2)
        }
        assert max(gains, key=gains.get) == (merge.left, merge.right)
        assert merge.gain == pytest.approx(gains[merge.left, merge.right])
        nodes[merge.Index] = nodes.pop(merge.left) + nodes.pop(merge.right)


def test_gaps_unequal_lengths_and_long_tables():
    data = panel(60, 200)
    data = data.mask(np.random.default_rng(1).random(data.shape) < 0.03)
    data.iloc[:60, ::2] = np.nan
    found = offstat.cluster_series(data)
    assert agreement(found) > 0.9
    x, y = regression(data["s0"].to_numpy(), 3)
    assert found.members.loc["s0", "rows"] == len(y) == found.fitted["s0"].count()
    predicted = x[:, :3] @ found.fit.mixture.parameters[found.labels["s0"] - 1]
    np.testing.assert_allclose(found.fitted["s0"].dropna(), predicted + np.mean(y - predicted))
    long = data.rename_axis("t").melt(ignore_index=False).reset_index().dropna()
    same = offstat.cluster_series(long.sample(frac=1, random_state=1), by="variable")
    pd.testing.assert_series_equal(same.labels.sort_index(), found.labels.sort_index())


@ADVICE
@pytest.mark.parametrize("transform", ["difference", "log_difference", "yearly_log_difference"])
def test_transforms(transform):
    data = np.exp(panel(20, 80, own_units=False).cumsum() / 50)
    data.index = pd.period_range("2000Q1", periods=80, freq="Q")
    by_hand = (np.log(data) if "log" in transform else data).diff(4 if "year" in transform else 1)
    found = offstat.cluster_series(data, transform=transform)
    pd.testing.assert_frame_equal(found.summary(), offstat.cluster_series(by_hand).summary())


def test_new_series_are_assigned(five):
    pd.testing.assert_frame_equal(five.assign(panel(2000)).probabilities, five.probabilities)
    new = five.assign(panel(5, 400, seed=9))
    usual = five.labels.groupby(np.arange(2000) % 5).median()
    assert list(new.labels) == list(usual)
    assert five.assign(panel(1)["s0"]).probabilities.sum(axis=1).item() == pytest.approx(1)


def test_stability_is_high_only_if_the_dynamics_last():
    first, second = panel(40, 150), panel(40, 150, FIVE[:4], seed=2)
    assert offstat.cluster_series(panel(40, 300)).stability > 0.9
    changed = pd.concat([(x - x.mean()) / x.std() for x in (first, second)], ignore_index=True)
    assert offstat.cluster_series(changed).stability < 0.2


def test_the_papers_marginal_likelihood_and_divergence():
    y = panel(2, 25).to_numpy().T
    search, posteriors = paper.Search(Moments.of(y, 2)), []
    for series, ours in zip(y, paper.log_marginal(search.rows, search.squares), strict=True):
        x, value = regression(series, 2)
        beta, (rss,) = np.linalg.lstsq(x, value)[:2]
        area = integrate.quad(lambda u: u**8 * np.exp(-u / 2), 0, np.inf)[0] / rss**9
        assert ours == pytest.approx(np.log(area / (2 * np.pi) ** 10 / linalg.det(x.T @ x) ** 0.5))
        posteriors.append((beta, x.T @ x * 18 / rss))
    (m, a), (n, b) = posteriors
    exact = np.trace(a @ linalg.inv(b) + b @ linalg.inv(a)) - 6 + (m - n) @ (a + b) @ (m - n)
    assert search.divergence(np.array([0]), np.array([1])).item() == pytest.approx(exact / 2)


def test_the_papers_search():
    data = panel(15, 120, own_units=False)
    with pytest.warns(offstat.OffstatWarning, match="depend on the units"):
        found = offstat.cluster_series(data, method="paper")
    assert agreement(found) > 0.8
    search, place = paper.Search(found.prepared.moments), {i: i for i in range(15)}
    for merge in found.tree.itertuples():
        pairs = list(itertools.combinations(place, 2))
        left, right = np.array([[place[a], place[b]] for a, b in pairs]).T
        nearest = np.argsort(search.divergence(left, right))
        helping = nearest[search.ranked(left, right)[1][nearest] > 0]
        if not helping.size:
            break
        assert pairs[helping[0]] == (merge.left, merge.right)
        place[merge.Index] = place.pop(merge.left)
        search.merge(place[merge.Index], place.pop(merge.right))
    assert len(place) == len(found.clusters)
    members = [regression(data[name].to_numpy(), 3) for name in data.columns[found.labels == 1]]
    pooled = np.linalg.lstsq(*map(np.concatenate, zip(*members, strict=True)))[0]
    np.testing.assert_allclose(found.summary().loc[1, "estimate"], pooled[[2, 1, 0, 3]])
    assert (found.assign(data).labels == found.labels).mean() > 0.9


def test_series_that_cannot_be_used_are_named():
    data = panel(10).cumsum() + 1e4
    t = np.arange(50.0)
    bad = {"empty": np.nan, "flat": 3, "line": 1e6 + 0.1 * t, "wave": 2 + np.sin(t)}
    data = data.assign(**bad, short=data["s0"][:12])
    with pytest.warns(offstat.OffstatWarning, match="'empty'"):
        found = offstat.cluster_series(data, transform="difference")
    assert set(found.left_out.index) == {*bad, "short"}
    assert len(found.labels) == 10
    assert all(name in found.finding() for name in found.left_out.index)
    with pytest.raises(offstat.InputError, match=r"'flat'.*constant"):
        offstat.cluster_series(data[["s0", "flat"]])


def test_a_slip_in_one_series_is_an_error():
    data = panel(6)
    with pytest.raises(offstat.InputError, match=r"'s2'.*text in 1 row"):
        offstat.cluster_series(data.assign(s2=data["s2"].astype(object).mask(data.index == 7, "x")))
    long = data.rename_axis("t").melt(ignore_index=False).reset_index()
    with pytest.raises(offstat.InputError, match=r"'s0'.*repeats a time"):
        offstat.cluster_series(pd.concat([long, long[:1]]), by="variable")


@pytest.mark.parametrize("names", [range(6), pd.MultiIndex.from_product([["n", "s"], [1, 2, 3]])])
def test_series_keep_names_that_are_not_text(names):
    data = panel(6, 100)
    found = offstat.cluster_series(data.set_axis(names, axis=1))
    assert list(found.labels.loc[names]) == list(offstat.cluster_series(data).labels)
    assert len(found.as_json()["members"]) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 0}, "order must be"),
        ({"order": 30}, "lower the order"),
        ({"clusters": 7}, "needs 7 or more series"),
        ({"transform": "diff"}, "no transform"),
        ({"transform": "log"}, "above zero"),
        ({"transform": "yearly_difference"}, "months or quarters"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(offstat.InputError, match=message):
        offstat.cluster_series(panel(6, own_units=False), **options)


def test_the_report(tmp_path):
    data = panel(6, 100, FIVE[2:4]).rename(columns={"s0": "<b>$x$"})
    offstat.cluster_series(data).save(tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert page.count("<svg") == 4
    assert "<b>" not in page
    assert len(pd.read_csv(tmp_path / "out" / "tree.csv")) == 5


@ADVICE
def test_persistent_series_that_start_at_their_mean_have_no_bias():
    rng = np.random.default_rng(3)
    y = signal.lfilter([1], [1, -0.85], rng.normal(size=(30, 4000)), axis=0)
    y[rng.random(y.shape) < 0.05] = np.nan
    found = offstat.cluster_series(pd.DataFrame(y), order=1, clusters=1).summary().iloc[0]
    assert found["sd"] < 0.01
    assert found["estimate"] == pytest.approx(0.85, abs=0.01)


def test_a_wandering_variance_neither_splits_a_cluster_nor_hides_one():
    rng, shape = np.random.default_rng(4), (200, 1000)
    log_sd = signal.lfilter([0.3], [1, -0.9], rng.normal(size=shape), axis=0)
    shocks = rng.normal(size=shape) * np.exp(log_sd)
    one, other = (signal.lfilter([1], [1, -x], shocks, axis=0)[80:] for x in (0.5, 0.1))
    assert offstat.cluster_series(pd.DataFrame(one)).labels.max() == 1
    both = pd.DataFrame(np.hstack([one[:, :500], other[:, 500:]]))
    assert offstat.cluster_series(both).labels.max() == 2
