"""The samplers against importance sampling of the model as it is stated, in plain terms."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import offstat
from offstat.models.simultaneous.correlations import log_volume
from offstat.models.simultaneous.density import Target
from offstat.models.simultaneous.evidence import log_density_at_zero

pytestmark = pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")


def generated(rows, binary, seed=1):
    """a, b and c in a chain, with errors that are correlated but for those of a and c."""
    rng = np.random.default_rng(seed)
    errors = rng.multivariate_normal([0] * 3, [[1, 0.5, 0], [0.5, 1, -0.4], [0, -0.4, 1]], rows)
    data = pd.DataFrame({"z": rng.integers(0, 2, rows)})
    for j, (name, source) in enumerate(zip("abc", "zab", strict=True)):
        value = 1.2 * data[source] - 0.5 + errors[:, j]
        data[name] = (value > 0) * 1 if name in binary else value
    return data


def log_posterior(data, sources, binary, priors, theta):
    """For equations with one term each. `theta` maps names to draws, in the data's units."""
    names = sorted(sources, key=lambda name: name in binary)
    patterns = data.value_counts().reset_index()
    count, total, columns = len(next(iter(theta.values()))), 0, []
    matrices = np.tile(np.eye(len(names)), (count, 1, 1))
    for (k, x), (j, y) in itertools.permutations(enumerate(names), 2):
        if f"corr({x}, {y})" in theta:
            matrices[:, k, j] = matrices[:, j, k] = theta[f"corr({x}, {y})"]
    is_valid = np.linalg.eigvalsh(matrices)[:, 0] > 1e-9
    root = np.linalg.cholesky(np.where(is_valid[:, None, None], matrices, np.eye(len(names))))
    spread = {name: 1 if x.nunique() == 2 else x.std(ddof=0) for name, x in data.items()}
    for name in names:
        x, scale = sources[name], spread[name]
        level, slope = theta[f"{name}:Intercept"], theta[f"{name}:{x}"]
        centre = level + slope * data[x].mean() - (0 if name in binary else data[name].mean())
        prior = priors.get(f"{name}:Intercept")
        total += stats.norm.logpdf(*((level, *prior) if prior else (centre, 0, 2.5 * scale)))
        total += stats.norm.logpdf(slope, *priors.get(f"{name}:{x}", (0, 2.5 * scale / spread[x])))
        columns.append(level + slope * patterns[x].to_numpy()[:, None])
    nodes, weights = np.polynomial.legendre.leggauss(10)
    z, chance, logs = [], 1, 0
    for j, name in enumerate(names):
        y = patterns[name].to_numpy()[:, None]
        known = sum(root[:, j, k] * z[k] for k in range(j))
        if name in binary:
            own = special.ndtr((2 * y - 1) * (columns[j] + known) / root[:, j, j])
            chance = chance * own
            if j < len(names) - 1:  # integrate over this latent error, on a new first axis
                shape = (-1,) + (1,) * own.ndim
                chance = chance * weights.reshape(shape) / 2
                z.append((1 - 2 * y) * special.ndtri((nodes.reshape(shape) + 1) / 2 * own + 1e-300))
        else:
            sd = np.abs(theta[f"sd({name})"])
            is_valid &= theta[f"sd({name})"] > 0
            z.append(((y - columns[j]) / sd - known) / root[:, j, j])
            logs = logs - z[j] ** 2 / 2 - np.log(sd * root[:, j, j])
            total -= sd / spread[name]
    if binary:
        logs = logs + np.log(chance.reshape(-1, *chance.shape[-2:]).sum(axis=0) + 1e-300)
    return np.where(is_valid, total + patterns["count"].to_numpy() @ logs, -np.inf)


@pytest.mark.parametrize(
    ("rows", "outcomes", "binary", "priors"),
    [
        (25, "ab", "", {"b:Intercept": (1, 0.5), "b:a": (0.5, 0.4)}),
        (30, "abc", "", {}),
        (60, "ab", "a", {}),
        (60, "ab", "b", {"b:Intercept": (0.2, 0.3)}),
        (150, "ab", "ab", {}),
        (250, "abc", "abc", {}),
    ],
)
def test_means_and_spreads_match_the_exact_posterior(rows, outcomes, binary, priors):
    data = generated(rows, binary)[["z", *outcomes]]
    sources = dict(zip(outcomes, "zab", strict=False))
    posterior = offstat.simultaneous(
        data,
        equations=[f"{y} ~ {x}" for y, x in sources.items()],
        uncorrelated=[["a", "c"]] * ("c" in outcomes),
        priors=priors,
        method="paper",
        seed=1,
        workers=1,
    ).posterior
    names = list(posterior.draws)
    draws = np.stack(list(posterior.draws.values()), axis=-1)
    pooled = draws.reshape(-1, len(names))
    proposal = stats.multivariate_t(pooled.mean(axis=0), np.cov(pooled.T), df=4, seed=1)
    points = proposal.rvs(12_000 if len(binary) == 3 else 40_000)
    logs = log_posterior(data, sources, binary, priors, dict(zip(names, points.T, strict=True)))
    weights = special.softmax(logs - proposal.logpdf(points))
    assert 1 / (weights @ weights) > 200
    for statistic in (lambda x: x, lambda x: np.abs(x - pooled.mean(axis=0))):
        ours, exact = statistic(draws), weights @ statistic(points)
        ess = offstat.Posterior({"x": ours}).diagnostics()["ess_bulk"].to_numpy()
        variance = ours.var(axis=(0, 1)) / ess + weights**2 @ (statistic(points) - exact) ** 2
        assert (np.abs(ours.mean(axis=(0, 1)) - exact) < 4 * np.sqrt(variance)).all()


def test_the_gradient_holds_for_four_probits_and_a_zero_that_binds():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(150, 7)), columns=list("zabcdef"))
    fit = offstat.simultaneous(
        data.assign(**{x: (data[x] > 0) * 1 for x in "acdf"}),
        equations=[f"{x} ~ z" for x in "abcdef"],
        linear=list("acdf"),
        uncorrelated=[["d", "c"], ["e", "f"]],
        seed=1,
    ).fits[""]
    equations = tuple(x._replace(is_probit=x.is_binary) for x in fit.structure.equations)
    target = Target.of(
        fit.system.of(type(fit.structure)(equations, fit.structure.free), fit.rows, {})
    )
    uniforms, position = target.uniforms(rng), rng.normal(0, 0.3, target.size)
    changes = [
        target.density(uniforms, position + x)[0] - target.density(uniforms, position - x)[0]
        for x in 1e-5 * np.eye(target.size)
    ]
    gradient = target.density(uniforms, position)[1]
    assert gradient == pytest.approx(np.array(changes) / 2e-5, rel=1e-4, abs=1e-3)
    assert "corr(c, d)" not in target.named(position[None])


def test_volumes_match_the_closed_form_and_a_count():
    rng, free = np.random.default_rng(1), ~np.eye(7, dtype=bool)
    apart = free & (np.arange(7)[:, None] // 4 == np.arange(7) // 4)
    assert log_volume(apart, rng) - log_volume(free, rng) == pytest.approx(0.7285, abs=1e-4)
    ring = np.roll(np.eye(4, dtype=bool), 1, axis=0)
    halves = rng.uniform(-1, 1, (100_000, 4, 4)) * ring
    share = (np.linalg.eigvalsh(np.eye(4) + halves + halves.transpose(0, 2, 1))[:, 0] > 0).mean()
    assert math.exp(log_volume(ring | ring.T, rng)) == pytest.approx(16 * share, rel=0.03)


def test_a_density_at_zero_follows_a_skew_and_is_bounded_beyond_the_draws():
    draws = np.random.default_rng(1).gamma(4, size=(8000, 2))
    found, is_bound = log_density_at_zero(draws - [2, 3])
    assert found == pytest.approx(stats.gamma.logpdf([2, 3], 4).sum(), abs=0.1)
    assert not is_bound
    found, is_bound = log_density_at_zero(np.log(draws[:, :1]) - 4)
    assert is_bound
    assert stats.loggamma.logpdf(4, 4) < found < -7


def test_bayes_factors_match_ratios_of_marginal_likelihoods():
    def log_evidence(fit, sources, constant):
        pooled = pd.DataFrame({name: x.ravel() for name, x in fit.posterior.draws.items()})
        proposal = stats.multivariate_t(pooled.mean(), pooled.cov(), df=4, seed=1)
        points = proposal.rvs(20_000)
        logs = log_posterior(data, sources, "", {}, dict(zip(pooled, points.T, strict=True)))
        return special.logsumexp(logs - proposal.logpdf(points)) + constant

    data, sources = generated(60, "", seed=3)[["z", "a", "b"]], {"a": "z", "b": "a"}
    fit = offstat.simultaneous(data, equations=["a ~ z", "b ~ a"], seed=1)
    apart = offstat.simultaneous(
        data, equations=["a ~ z", "b ~ a"], uncorrelated=["a", "b"], seed=1
    )
    exact = log_evidence(apart, sources, 0) - log_evidence(fit, sources, math.log(0.5))
    assert math.log(fit.bayes_factor()) == pytest.approx(exact, abs=0.12)


def test_both_arms_of_a_weak_instruments_ridge_get_their_mass():
    """Against exact draws of the reduced form, weighted to our prior."""
    rng, rows, count = np.random.default_rng(4), 300, 100_000
    z, first, own = rng.normal(size=(3, rows))
    data = pd.DataFrame({"z": z, "x": 0.05 * z + first, "y": 0.2 * z + first + own / 2})
    data = (data - data.mean()) / data.std(ddof=0)
    outcomes = data[["x", "y"]].to_numpy()
    slopes = data.z.to_numpy() @ outcomes / rows
    scatter = outcomes.T @ outcomes - rows * np.outer(slopes, slopes)
    omega = stats.invwishart(rows - 2, scatter).rvs(count, rng)
    noise = np.linalg.cholesky(omega / rows) @ rng.normal(size=(count, 2, 1))
    pi, gamma = (slopes + noise[:, :, 0]).T
    beta = gamma / pi
    sds = np.sqrt(
        [omega[:, 0, 0], omega[:, 1, 1] - beta * (2 * omega[:, 0, 1] - beta * omega[:, 0, 0])]
    )
    logs = -(sds + 2 * np.log(sds)).sum(axis=0) - (pi**2 + beta**2) / 12.5 - np.log(np.abs(pi))
    weights = special.softmax(logs + 1.5 * np.log(np.linalg.det(omega)))
    exact = weights @ (pi < 0)
    draws = offstat.simultaneous(data, equations=["x ~ z", "y ~ x"], seed=1).posterior.draws
    is_negative = (draws["x:z"] < 0) * 1.0
    ess = offstat.Posterior({"x": is_negative}).diagnostics()["ess_bulk"].item()
    assert 0.01 < exact < 0.99
    assert abs(is_negative.mean() - exact) < 4 * math.sqrt(exact * (1 - exact) / ess)
