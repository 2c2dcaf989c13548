"""How well `cluster_series` recovers simulated clusters, and what it finds in real panels."""

import numpy as np
import pandas as pd
from common import shared_folder, show
from scipy import signal

import offstat
from offstat.series.clusters.result import adjusted_rand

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


def study(name, count, panels, models=FIVE, method="mixture", **layout):
    rows = []
    for seed in range(panels):
        found = offstat.cluster_series(
            simulated(count, seed, models=models, **layout), method=method
        )
        truth, labels = true_labels(found), found.labels.to_numpy()
        meant = np.array([np.bincount(truth[labels == k]).argmax() for k in found.clusters.index])
        summary = found.summary().query("term != 'intercept'")
        true = np.array(models)[meant].ravel()
        rows.append(
            {
                "right number": len(meant) == len(models),
                "Rand": adjusted_rand(labels, truth),
                "probability": found.members["probability"].mean(),
                "placed right": np.mean(meant[labels - 1] == truth),
                "covers": np.mean((summary["lower"] < true) & (true < summary["upper"])),
            }
        )
    table = pd.DataFrame(rows)
    return {"panel": name, "panels": panels, **table.mean(), "least Rand": table["Rand"].min()}


def other_shocks(count):
    """The clusters found in one autoregression whose shocks are not normal."""
    rng, shape = np.random.default_rng(0), (160, count)
    log_sd = signal.lfilter([0.25], [1, -0.9], rng.normal(size=shape), axis=0)
    shocks = {
        "heavy tails": rng.standard_t(3, shape),
        "skew": rng.lognormal(size=shape),
        "wandering variance": rng.normal(size=shape) * np.exp(log_sd),
    }
    panels = {x: signal.lfilter([1], [1, -0.5], e, axis=0)[100:] for x, e in shocks.items()}
    found = {x: offstat.cluster_series(pd.DataFrame(y)).labels.max() for x, y in panels.items()}
    return {"series": count, **found}


def real(name, transform):
    found = offstat.cluster_series(shared_folder() / "data/series" / name, transform=transform)
    return {"file": name, "sizes": list(found.clusters["series"]), "stability": found.stability}


if __name__ == "__main__":
    show(
        "Real",
        [
            real("us_births_by_state.csv", "yearly_log_difference"),
            real("fertility.csv", "difference"),
        ],
    )
    show(
        "Five clusters",
        [
            study("1,000 x 50", 1000, 100),
            study("10,000 x 50", 10_000, 20),
            study("1,000 x 50, 5% gaps", 1000, 40, gaps=0.05),
            study("50 x 50", 50, 100),
            study(
                "50 x 50, the paper's method in equal units",
                50,
                40,
                method="paper",
                own_units=False,
            ),
            study("15 x 25", 15, 100, length=25),
        ],
    )
    show(
        "One cluster",
        [
            study(f"{count:,} x {length}, lag {lag}", count, panels, [(lag, 0, 0)], length=length)
            for count, panels in [(100, 40), (10_000, 2)]
            for length in (25, 50)
            for lag in (0, 0.8, 0.95, 1)
        ],
    )
    show(
        "Random walks",
        [study(f"10,000 x {n}", 10_000, 10, [(1, 0, 0)], length=n) for n in (25, 50)],
    )
    show("Other shocks", [other_shocks(100), other_shocks(2000)])
