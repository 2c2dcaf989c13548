"""Clustering series (Sebastiani and Ramoni): simulated clusters, and real panels."""

import numpy as np
import pandas as pd
from scipy import integrate, signal

import offstat
from offstat.series.clusters.paper import log_marginal
from offstat.series.clusters.result import adjusted_rand
from validation.figures import at_least, averaged, holds, near, stored
from validation.study import long_study, study

PANEL = "series/ar_clusters_simulated.csv.gz"
FIVE = [(0.8, 0, 0), (0.2, 0, 0), (-0.5, 0, 0), (1.1, -0.6, 0), (0.2, 0.1, 0.5)]


def simulated(count, seed, length=50, models=FIVE, gaps=0.0, own_units=True):
    """Column `c<k>_<i>` is series i, which follows model k."""
    rng = np.random.default_rng(seed)
    y = rng.standard_normal((count, 200 + length))
    for k, model in enumerate(models):
        y[k :: len(models)] = signal.lfilter([1], [1, *np.negative(model)], y[k :: len(models)])
    y = y[:, 200:]
    if own_units:
        y = (y + 10 * rng.standard_normal((count, 1))) * np.exp(rng.standard_normal((count, 1)))
    y[rng.random(y.shape) < gaps] = np.nan
    names = [f"c{i % len(models)}_{i}" for i in range(count)]
    return pd.DataFrame(y.T, pd.RangeIndex(length, name="t"), names)


def true_labels(found):
    return np.array([int(name[1]) for name in found.labels.index])


def recovered(count, panels, models=FIVE, method="mixture", **layout):
    trials = []
    for seed in range(panels):
        found = offstat.cluster_series(
            simulated(count, seed, models=models, **layout), method=method
        )
        truth, labels = true_labels(found), found.labels.to_numpy()
        meant = np.array([np.bincount(truth[labels == k]).argmax() for k in found.clusters.index])
        summary = found.summary().query("term != 'intercept'")
        trials.append(
            {
                "right number": len(meant) == len(models),
                "Rand": adjusted_rand(labels, truth),
                "probability": found.members["probability"].mean(),
                "placed right": np.mean(meant[labels - 1] == truth),
                "covers": holds(summary, np.array(models)[meant].ravel()).mean(),
            }
        )
    row = averaged(trials, ["covers"] if method == "mixture" else [])
    return row | {"least Rand": min(x["Rand"] for x in trials)}


@study()
def paper(run):
    """The corrected marginal likelihood beside quadrature, and what the units do to the method."""
    y = np.log(run.csv("series/uk_drivers.csv")["drivers"].to_numpy())
    x, y = np.column_stack([y[1:-1], y[:-2], np.ones(y.size - 2)]), y[2:]
    (rows, terms), residual = x.shape, np.linalg.lstsq(x, y)[1][0]

    def log_density(precision):  # the coefficients integrated out, under the prior 1 / precision²
        normal = (rows - terms) * np.log(precision / (2 * np.pi)) - precision * residual
        return (normal - np.linalg.slogdet(x.T @ x)[1]) / 2 - 2 * np.log(precision)

    peak = rows / residual
    area = integrate.quad(lambda t: np.exp(log_density(t) - log_density(peak)), peak / 9, 3 * peak)
    squares = (rows - 1) * np.cov([*x.T[:-1], y])
    ours = log_marginal(np.array([float(rows)]), squares[None])[0]
    yield "UK drivers", {"log f": near(ours, log_density(peak) + np.log(area[0]), 1e-6)}
    changes = np.log(run.csv("series/us_births_by_state.csv", index_col=0)).diff(12).iloc[12:]
    units = {"fractions": 1, "per cent": 100, "per thousand": 1000}
    fits = {unit: offstat.cluster_series(changes * c, method="paper") for unit, c in units.items()}
    yield "clusters of births", {unit: fit.labels.max() for unit, fit in fits.items()}


@study(needs="scikit-learn")
def gaussian_mixture(run):
    """The peer: a Gaussian mixture of least-squares coefficients, chosen by BIC."""
    found = run.driver("series-clustering.py", run.path(PANEL), 3, "gmm")
    yield "1,000 x 50", {"Rand": found["adjusted_rand"], "clusters": found["clusters"]}


@study(100)
def five(run):
    """Five clusters: the peer's panel, and simulated ones."""
    found, peer = offstat.cluster_series(run.path(PANEL)), stored("clusters.gaussian_mixture")
    rand = adjusted_rand(found.labels.to_numpy(), true_labels(found))
    yield "the file", {"Rand": at_least(rand, peer["1,000 x 50"]["Rand"])}
    yield "1,000 x 50", recovered(1000, run.trials)
    yield "50 x 50", recovered(50, run.trials)
    yield "15 x 25", recovered(15, run.trials, length=25)


@long_study(40)
def other_panels(run):
    """Five clusters in other layouts, one cluster, and random walks."""
    yield "10,000 x 50", recovered(10_000, run.trials // 2)
    yield "1,000 x 50, 5% gaps", recovered(1000, run.trials, gaps=0.05)
    yield "50 x 50, equal units, paper", recovered(50, run.trials, method="paper", own_units=False)
    for length in (25, 50):
        for count, panels in (100, run.trials), (10_000, max(run.trials // 20, 1)):
            for lag in (0, 0.8, 0.95, 1):
                row = recovered(count, panels, [(lag, 0, 0)], length=length)
                yield f"one cluster, {count:,} x {length}, lag {lag}", row
        row = recovered(10_000, max(run.trials // 4, 1), [(1, 0, 0)], length=length)
        yield f"random walks, 10,000 x {length}", row


@long_study()
def other_shocks(run):
    """The clusters found in one autoregression whose shocks are not normal."""
    for count in (100, 2000):
        rng, shape = np.random.default_rng(0), (160, count)
        log_sd = signal.lfilter([0.25], [1, -0.9], rng.normal(size=shape), axis=0)
        shocks = {
            "heavy tails": rng.standard_t(3, shape),
            "skew": rng.lognormal(size=shape),
            "wandering variance": rng.normal(size=shape) * np.exp(log_sd),
        }
        panels = {x: signal.lfilter([1], [1, -0.5], e, axis=0)[100:] for x, e in shocks.items()}
        found = {x: offstat.cluster_series(pd.DataFrame(y)).labels.max() for x, y in panels.items()}
        yield f"{count:,} series", found


@long_study()
def real(run):
    """Real panels, and how far the two halves of their series agree."""
    for name, how in ("us_births_by_state", "yearly_log_difference"), ("fertility", "difference"):
        found = offstat.cluster_series(run.path(f"series/{name}.csv"), transform=how)
        yield name, {"sizes": str(found.clusters["series"].tolist()), "stability": found.stability}
