"""The sampler against posteriors that are computed another way, with dense covariances."""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, linalg, special, stats

import offstat
from offstat.core import diagnostics
from offstat.io.table import Table
from offstat.models.geoadditive.curves import Curve, curve_factor

PAIRS = pd.DataFrame([(0, 1), (1, 2), (2, 3), (0, 2), (4, 5), (6, 6)], columns=["a", "b"])
"""Two parts and an island."""
PARTS = [
    np.array([[2, -1, -1, 0], [-1, 2, -1, 0], [-1, -1, 3, -1], [0, 0, -1, 1]]),
    np.array([[1, -1], [-1, 1]]),
    np.eye(1),
]


def covariance(*penalties, scaled=True):
    inverses = [np.linalg.pinv(x, rcond=1e-10) for x in penalties]
    return linalg.block_diag(*(x / stats.gmean(np.diag(x)) ** scaled for x in inverses))


def assert_mean(draws, expected):
    draws = draws.reshape(*draws.shape[:2], -1).astype(float)
    error = draws.std(axis=(0, 1)) / np.sqrt(diagnostics.ess_bulk(draws))
    assert (np.abs(draws.mean(axis=(0, 1)) - expected) < 4 * error).all()


@pytest.mark.parametrize("method", ["bayes", "paper"])
def test_a_gaussian_posterior_agrees_with_quadrature(method):
    rng, size, is_paper = np.random.default_rng(2), 40, method == "paper"
    area, time = rng.choice([0, 1, 2, 4, 5, 6], size), np.arange(size) % 8
    y = 3 + np.cos(time / 2) + 0.3 * area + rng.normal(0, 0.5, size)
    fit = offstat.geoadditive(
        pd.DataFrame({"y": y, "area": area, "time": time}),
        formula="y ~ rw1(time)",
        area="area",
        neighbours=PAIRS,
        spatial="structured",
        method=method,
        seed=1,
    )
    steps = np.diff(np.eye(8), axis=0)
    of_time = covariance(steps.T @ steps, scaled=not is_paper)[time][:, time]
    of_area = covariance(*PARTS, scaled=not is_paper)
    logs = np.arange(-6, 4, 0.2)
    a, b = (x.ravel()[:, None, None] for x in np.meshgrid(np.exp(logs), np.exp(logs)))
    whole = np.eye(size) + a**2 * of_area[area][:, area] + b**2 * of_time + 1e6  # a flat constant
    solved = np.linalg.solve(whole, y)
    sigmas = np.exp(np.arange(-1.6, 0.6, 0.04))
    heights = -np.linalg.slogdet(whole)[1][:, None] / 2 - (size - 1) * np.log(sigmas)
    heights -= (solved @ y)[:, None] / sigmas**2 / 2
    if is_paper:
        for sd in (a[:, 0] * sigmas, b[:, 0] * sigmas, sigmas):
            heights += stats.invgamma.logpdf(sd**2, 0.001, scale=0.001) + 2 * np.log(sd)
    else:
        heights += sum(stats.t.logpdf(x[:, 0], 3) + np.log(x[:, 0]) for x in (a, b))
    chances = special.softmax(heights)
    by_ratio, cross = chances.sum(axis=1), a**2 * of_area[:, area]
    means = np.einsum("gij,gj->gi", cross, solved)
    spreads = a[:, 0] ** 2 * np.diag(of_area)
    spreads -= np.einsum("gij,gji->gi", cross, np.linalg.solve(whole, cross.transpose(0, 2, 1)))

    draws = fit.posterior.draws
    assert_mean(draws["effect(total)"], by_ratio @ means)
    assert_mean(draws["effect(total)"] ** 2, by_ratio @ means**2 + chances @ sigmas**2 @ spreads)
    assert_mean(draws["sd(residual)"], chances.sum(axis=0) @ sigmas)
    scale = stats.gmean(np.diag(np.linalg.pinv(steps.T @ steps))) ** (is_paper / 2)
    assert_mean(draws["sd(rw1(time))"], scale * b.ravel() @ chances @ sigmas)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_small_counts_agree_with_importance_sampling_from_the_prior(family):
    y, size = np.array([0, 1, 5, 0, 2, 3]), np.array([3, 4, 6, 2, 5, 4])
    area, time = np.array([0, 1, 2, 4, 5, 6]), np.array([0, 1, 2, 0, 1, 2])
    fit = offstat.geoadditive(
        pd.DataFrame({"y": y, "size": size, "area": area, "time": time}),
        formula="y ~ rw1(time)",
        area="area",
        neighbours=PAIRS,
        family=family,
        exposure="size",
        sampling=offstat.Sampling(draws=500),
        seed=1,
    )
    rng, count, steps = np.random.default_rng(0), 400_000, np.diff(np.eye(3), axis=0)
    sds, constant = np.abs(rng.standard_t(3, (3, count, 1))), rng.normal(-0.7, 1.5, (count, 1))
    smooth = sds[0] * rng.multivariate_normal(np.zeros(7), covariance(*PARTS), count)
    total = smooth + sds[1] * rng.normal(size=(count, 7))
    walk = sds[2] * rng.multivariate_normal(np.zeros(3), covariance(steps.T @ steps), count)
    linear = np.clip(constant + total[:, area] + walk[:, time], -50, 50)
    cumulant = np.exp(linear) if family == "poisson" else np.logaddexp(0, linear)
    logs = (y * linear - size * cumulant).sum(axis=1) - stats.norm.logpdf(constant[:, 0], -0.7, 1.5)
    weights = special.softmax(logs)
    assert 1 / (weights @ weights) > 3000

    draws = fit.posterior.draws
    assert_mean(draws["Intercept"], weights @ constant)
    assert_mean(draws["effect(total)"], weights @ total)
    assert_mean(np.abs(draws["effect(total)"]), weights @ np.abs(total))
    for name, sd in zip(["structured", "unstructured", "rw1(time)"], sds, strict=True):
        assert_mean(draws[f"sd({name})"], weights @ sd)


def test_plain_terms_give_least_squares_and_its_criteria(children):
    fit = offstat.geoadditive(children, formula="y ~ x + age", seed=1)
    x, y = np.column_stack([np.ones(600), children[["x", "age"]]]), children["y"].to_numpy()
    slopes, (squares,) = np.linalg.lstsq(x, y)[:2]
    errors = np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squares / 597)
    assert_mean(np.stack([fit.posterior.draws[n] for n in ("Intercept", "x", "age")], -1), slopes)
    assert fit.summary()["sd"].iloc[:3].to_numpy() == pytest.approx(errors, rel=0.06)
    aic = 600 * (np.log(2 * np.pi * squares / 600) + 1) + 2 * 4
    assert fit.dic == pytest.approx(aic, abs=0.5)
    assert fit.criteria["p_dic"] == pytest.approx(4, abs=0.3)
    draws = {name: values.reshape(-1, 1) for name, values in fit.posterior.draws.items()}
    means = draws["Intercept"] + draws["x"] * x[:, 1] + draws["age"] * x[:, 2]
    logs = stats.norm.logpdf(y, means, draws["sd(residual)"])
    waic = 2 * (logs.var(axis=0, ddof=1) - np.log(np.exp(logs).mean(axis=0))).sum()
    assert fit.waic == pytest.approx(waic)

    at_mode = offstat.geoadditive(children, formula="y ~ x + age", method="mode").summary()
    assert at_mode["estimate"].iloc[:3].to_numpy() == pytest.approx(slopes)
    assert at_mode["sd"].iloc[:3].to_numpy() == pytest.approx(errors)


@pytest.mark.parametrize(("family", "law"), [("poisson", stats.poisson), ("binomial", stats.binom)])
def test_the_criteria_of_counts_have_the_whole_likelihood(family, law):
    y = np.random.default_rng(0).binomial(20, 0.1, 300)
    data = pd.DataFrame({"y": y, "size": 20})
    fit = offstat.geoadditive(data, formula="y ~ 1", family=family, exposure="size", method="mode")
    shape = [y.mean()] if family == "poisson" else [20, y.mean() / 20]
    assert fit.dic == pytest.approx(2 - 2 * law.logpmf(y, *shape).sum(), abs=0.05)
    assert fit.predict(data.head(1))["estimate"].item() == pytest.approx(y.mean(), rel=1e-4)


def test_a_p_spline_is_scipys_with_a_second_order_penalty():
    x = np.linspace(2, 21, 50)
    curve = Curve.of(curve_factor("s(x)"), Table.of(pd.DataFrame({"x": x})))
    expected = interpolate.BSpline.design_matrix(x, np.arange(-1.0, 25), 3)
    assert curve.basis(x).toarray() == pytest.approx(expected.toarray())
    steps, wiggles = np.diff(np.eye(22), 2, axis=0), curve.components()[1]
    assert wiggles @ wiggles.T == pytest.approx(covariance(steps.T @ steps))


@pytest.mark.parametrize("order", [1, 2])
def test_a_walk_allows_for_unequal_gaps(order):
    """Its penalty is the integral of the squared derivative, wherever the values lie."""

    def roughness(x):
        curve = Curve.of(curve_factor(f"rw{order}(x)"), Table.of(pd.DataFrame({"x": x})))
        _, wiggles, scale = curve.components()
        penalty = np.square(np.linalg.pinv(wiggles) @ np.sin(2 * np.pi * x)).sum() / scale
        return penalty * (x.size - 1) ** (2 * order - 1)

    even = np.linspace(0, 1, 60)
    assert roughness((even + even**2) / 2) == pytest.approx(
        (2 * np.pi) ** (2 * order) / 2, rel=0.02
    )
