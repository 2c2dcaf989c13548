"""Each piece of `usual_intake` against an answer that is worked out another way."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import offstat
from offstat.core.diagnostics import ess_bulk
from offstat.models.intake import splines
from offstat.models.intake.disease import Regression
from offstat.models.intake.likelihood import by_person, log_likelihood
from offstat.models.intake.people import Beliefs
from offstat.models.intake.population import PERCENTILES, Population

QUICK = {"seed": 1, "method": "nci", "sampling": offstat.Sampling(draws=10)}
FORMS = {
    "unequal": ({}, {"unequal": True}, [0.6, 0.7, 0.3]),
    "two populations": ({}, {"unequal": True, "two_populations": True}, [0.5, 0.4, 0.1, 0.2, 0.7]),
    "two parts": ({"keen": 1.5}, {}, [0.5, 0.4, 1.6, 0.6]),
}


@pytest.fixture(params=FORMS)
def fit(request, recalls, columns):
    """A model with a covariate, at a point that is not its mode."""
    truth, form, bounded = FORMS[request.param]
    result = offstat.usual_intake(recalls(200, **truth), **columns, covariates=["age"], **QUICK)
    found = result.groups[0].analysis.stages[0].fit
    point = np.append(found.mode[: found.model.names.index("within_share")], bounded)
    return replace(found, model=replace(found.model, **form), mode=point, offset=0 * point)


def test_the_likelihood_is_a_mixture_of_multivariate_normals(fit):
    data, laws = fit.recalls, fit.model.laws(fit.mode[None])
    found = by_person(data, fit.model, fit.mode[None])[0]
    for person in range(0, 200, 23):
        y, z = data.intake[data.person == person] / data.unit, data.terms.T[data.person == person]
        eaten, n, total = y > 0, np.count_nonzero(y), 0.0
        residuals = special.boxcox(y[eaten], laws.power[0]) - z[eaten] @ laws.amount[0]
        nodes = (laws.shares[0], laws.shifts[0], laws.variances[0], laws.lifts[0])
        for share, shift, variance, lift in zip(*nodes, strict=True):
            if n:
                covariance = variance * np.eye(n) + laws.spread[0] ** 2
                share *= stats.multivariate_normal.pdf(residuals - shift, cov=covariance)
            if fit.model.two_parts:
                share *= stats.bernoulli.pmf(eaten, special.expit(z @ laws.chance[0] + lift)).prod()
            total += share
        jacobian = (laws.power[0] - 1) * np.log(y[eaten]).sum()
        assert found[person] == pytest.approx(np.log(total) + jacobian - n * stats.norm.logpdf(0))


def test_the_percentiles_are_those_of_simulated_people(fit):
    data, rng, count = fit.recalls, np.random.default_rng(1), 200_000
    laws = replace(fit.model, nodes=201 if fit.model.two_parts else 9).laws(fit.mode[None])
    node = rng.choice(laws.rows.size, count, p=laws.shares[0])
    profile = data.profiles[rng.integers(200, size=count)]
    level = profile @ laws.amount[0] + rng.normal(laws.shifts[0, node], laws.spread[0])
    errors, shares = np.polynomial.hermite_e.hermegauss(12)
    errors, usual = np.sqrt(laws.held[0, laws.rows[node], None]) * errors, np.zeros(count)
    for weekend, days in enumerate((4, 3)):
        values = 1 + laws.power[0] * (level[:, None] + weekend * laws.amount[0, 1] + errors)
        amount = values.clip(0) ** (1 / laws.power[0]) @ shares / shares.sum()
        if fit.model.two_parts:
            odds = profile @ laws.chance[0] + weekend * laws.chance[0, 1] + laws.lifts[0, node]
            amount *= special.expit(odds)
        usual += data.unit * amount * days / 7

    population = Population.of(fit, np.arange(200))
    population = replace(population, root=0 * population.root)
    mean, *percentiles = population.figures(fit.mode[None], rng)[0]
    assert mean == pytest.approx(usual.mean(), rel=0.01)
    below = [100 * (usual < x).mean() for x in percentiles]
    assert below == pytest.approx(PERCENTILES, abs=0.5)
    inverse = population.below(fit.mode[None], np.array(percentiles), rng)[0]
    assert 100 * inverse == pytest.approx(PERCENTILES, abs=0.01)


def test_the_disease_models_derivatives(fit):
    regression = Regression(fit.recalls, (fit.recalls.means > 110) * 1.0)
    quadrature, point = Beliefs.at(fit, fit.mode).quadrature, np.array([-0.3, 0.4, 0.8])
    here = regression.measured(quadrature, point)
    moved = [regression.measured(quadrature, point + step) for step in 1e-6 * np.eye(3)]
    assert [(x.height - here.height) * 1e6 for x in moved] == pytest.approx(here.gradient, abs=1e-3)
    bends = np.array([(here.gradient - x.gradient) * 1e6 for x in moved])
    assert bends == pytest.approx(here.information, abs=1e-3)


def test_maximum_likelihood_is_the_analysis_of_variance(recalls):
    data = recalls(300, repeats=1)
    found = offstat.usual_intake(data, person="person", intake="intake", power=0.3, **QUICK)
    values = special.boxcox(data["intake"], 0.3).groupby(data["person"])
    within = values.var().mean()
    expected = [values.mean().mean(), values.mean().var(ddof=0) - within / 2, within]
    assert found.parameters["estimate"].iloc[:3].to_numpy() == pytest.approx(expected, rel=1e-6)


def test_the_design_variance_is_that_of_a_weighted_mean_of_clusters(recalls):
    data = recalls(600, repeats=1).assign(home=lambda x: x["usual"].rank(method="dense") // 6)
    data["stratum"] = data["home"] % 5
    design = {"weight": "weight", "strata": "stratum", "cluster": "home"}
    found = offstat.usual_intake(data, person="person", intake="intake", power=0, **design, **QUICK)
    fit = found.groups[0].analysis.stages[0].fit
    logs = data.assign(log=np.log(data["intake"])).groupby("person").mean(numeric_only=True)
    expected = offstat.mean(logs, column="log", **design).summary().iloc[0]
    assert found.parameters["estimate"].iloc[0] == pytest.approx(expected["estimate"])
    assert fit.model.scale * fit.covariance[0, 0] ** 0.5 == pytest.approx(expected["sd"], rel=0.01)


def test_clusters_that_differ_in_covariates_and_in_diet_widen_the_interval(recalls):
    data = recalls(2000, repeats=1).assign(home=lambda x: x["usual"].rank(method="dense") // 20)
    options = {"person": "person", "intake": "intake", "method": "nci", "seed": 1}
    found = offstat.usual_intake(data, **options, covariates=["age"], cluster="home").summary()
    expected = offstat.mean(data, column="intake", cluster="home").summary()
    assert found.loc["mean", "sd"] == pytest.approx(expected["sd"].item(), rel=0.08)


def test_the_chains_agree_with_a_grid(recalls):
    data = recalls(40, between=0.15, repeats=0.8)
    sampling = offstat.Sampling(draws=1000)
    with pytest.warns(offstat.OffstatWarning, match="unsure"):
        result = offstat.usual_intake(
            data.head(60), person="person", intake="intake", power=0, sampling=sampling, seed=1
        )
    analysis = result.groups[0].analysis
    middles = (np.arange(20) + 0.5) / 20
    sides = (1.6 * middles - 0.8, 1.8 * middles - 0.7, middles, 3.5 * middles)
    grid = np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 4)
    shares = special.softmax(
        log_likelihood(analysis.recalls, analysis.model, grid) - grid[:, 3] ** 2 / 2
    )
    draws = analysis.points
    error = draws.std(axis=0) / np.sqrt(ess_bulk(draws.reshape(4, -1, 4)))
    assert (np.abs(draws.mean(axis=0) - shares @ grid) < 4 * error).all()
    assert draws.std(axis=0) == pytest.approx(
        np.sqrt(shares @ (grid - shares @ grid) ** 2), rel=0.1
    )


def test_peoples_intervals_are_those_of_the_normal_model(recalls):
    data = recalls(2000, repeats=1)
    options = {**QUICK, "sampling": offstat.Sampling(draws=50)}
    result = offstat.usual_intake(data, person="person", intake="intake", power=0, **options)
    mean, between, within = result.parameters["estimate"].iloc[:3]
    trust = between / (between + within / 2)
    logs = np.log(data["intake"]).groupby(data["person"]).mean()
    law = stats.lognorm(
        (between * (1 - trust)) ** 0.5, scale=np.exp(mean + trust * (logs - mean) + within / 2)
    )
    expected = np.transpose([law.mean(), law.std(), *law.interval(0.95)])
    assert result.people.iloc[:, :4].to_numpy() == pytest.approx(expected, rel=0.04)


def test_the_jumps_visit_knots_as_often_as_their_posterior_says():
    rng, scores = np.random.default_rng(1), np.linspace(-3, 3, 25)
    values = scores + 0.03 * (scores - 0.5).clip(0) ** 3 + rng.normal(0, 0.05, 25)
    quantiles = splines.Quantiles(0.0, scores, values, np.linspace(-2, 2, 5))
    sets = [x for count in range(6) for x in itertools.combinations(range(5), count)]
    prior = [stats.poisson.logpmf(len(x), 3) - math.log(math.comb(5, len(x))) for x in sets]
    exact = special.softmax(np.add(prior, [quantiles.log_evidence(x) for x in sets]))
    knots, visits = (), Counter()
    for _ in range(3000):
        visits[knots := quantiles.jumped(knots, 15, rng)] += 1
    assert exact.max() < 0.5
    assert [visits[x] / 3000 for x in sets] == pytest.approx(exact, abs=0.035)


def test_the_spline_makes_a_lumpy_sample_normal():
    rng = np.random.default_rng(1)
    logs = rng.normal(0, 0.3, 4000) + 1.1 * (rng.random(4000) < 0.3)
    quantiles = splines.Quantiles.of(logs, np.ones(4000), None)
    spline = quantiles.spline(quantiles.jumped((), 600, rng))
    scores = spline.normalised(logs)
    assert stats.kstest(stats.zscore(logs), "norm").statistic > 0.08
    assert stats.kstest(scores, "norm").statistic < 0.015
    assert special.inv_boxcox(spline(scores), spline.power) == pytest.approx(np.exp(logs))
