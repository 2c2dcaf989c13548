"""Bias and coverage of `interval_mean` in simulation, and its agreement with reference figures."""

import json

import numpy as np
import pandas as pd
from common import shared_folder, show

import offstat

COLUMNS = {"answer": "answer", "lower": "lower", "upper": "upper"}
MEAN, SAMPLES = 50_000, 1000
CARD = np.array([0, 15, 25, 35, 50, 75, 100, np.inf]) * 1000
COARSE = np.array([0, 15, 75, 375, np.inf]) * 1000


def normal(rng, narrow=1, size=300):
    """The paper's model, with 12% of the widths zero."""
    sd = 7000 * np.exp(0.9 * rng.normal(size=size)) * (rng.random(size) > 0.12)
    x = rng.normal(MEAN, 10_000, size) + narrow * sd * rng.normal(size=size)
    return pd.DataFrame({"answer": x, "lower": x - 3 * sd, "upper": x + 3 * sd})


def reported(rng, true, narrow=1):
    """Unbiased answers, with widths in proportion to them."""
    size = len(true)
    part = np.minimum(0.08 * np.exp(0.9 * rng.normal(size=size)), 1) * (rng.random(size) > 0.12)
    error = np.minimum(narrow * part, 1)
    x = true * np.exp(error * rng.normal(size=size) - error**2 / 2)
    lower = x * (1 - 6 * part * rng.uniform(0.4, 0.9, size))
    return pd.DataFrame({"answer": x, "lower": lower, "upper": np.maximum(lower + 6 * part * x, x)})


def lognormal(rng, spread=0.7, size=300):
    return MEAN * np.exp(spread * rng.normal(size=size) - spread**2 / 2)


def pareto(rng, size):
    """A lognormal body times a Pareto factor of index 2.5."""
    return lognormal(rng, 0.5, size) * (1 + rng.pareto(2.5, size)) * 0.6


def weighted(rng, clusters=None):
    """The rich are oversampled, and are likelier to give only bounds."""
    z = rng.normal(size=1000)
    if clusters:
        z = 0.9 * z + np.sqrt(0.19) * rng.normal(size=clusters).repeat(1000 // clusters)
    data, chance = reported(rng, MEAN * np.exp(0.7 * z), 3), rng.random(1000)
    is_high = data["lower"] + data["upper"] > 120_000
    data.loc[chance < np.where(is_high, 0.45, 0.1), "answer"] = np.nan
    data.loc[chance > 0.85, ["lower", "upper"]] = np.nan
    return data.assign(weight=np.exp(-0.35 * z), cluster=np.arange(1000) * (clusters or 1) // 1000)


def on_card(true, uses_card, card=CARD):
    bracket = np.searchsorted(card, true, "right")
    bounds = np.where(uses_card, [card[bracket - 1], card[bracket]], np.nan)
    answer = np.where(uses_card, np.nan, true)
    return pd.DataFrame({"answer": answer, "lower": bounds[0], "upper": bounds[1]})


def some_on_card(rng):
    true = lognormal(rng, size=1000)
    return on_card(true, rng.random(1000) < np.where(true >= 50_000, 0.5, 0.2))


def ticked(rng):
    """Everyone ticks one of four brackets, and the rich are less likely to add an answer."""
    true = lognormal(rng, 1, 1000)
    answers = rng.random(1000) < np.where(true < 75_000, 0.8, 0.3)
    return on_card(true, True, COARSE).assign(answer=np.where(answers, true, np.nan))


def top_coded(true):
    return on_card(true, true >= CARD[-2])


MODELS = {
    "The paper's model": normal,
    "The same, bounds 3 times too narrow": lambda rng: normal(rng, 3),
    "Incomes, widths in proportion": lambda rng: reported(rng, lognormal(rng)),
    "The same, 3 times too narrow": lambda rng: reported(rng, lognormal(rng), 3),
    "Dividends (log sd 1.5)": lambda rng: reported(rng, lognormal(rng, 1.5)),
}
DESIGNS = {
    "Weighted, a fifth with bounds only": (weighted, {"weight": "weight"}),
    "The same, in 50 clusters": (
        lambda rng: weighted(rng, 50),
        {"weight": "weight", "cluster": "cluster"},
    ),
    "A card for those who give no answer": (some_on_card, {}),
    "A card for all": (lambda rng: on_card(lognormal(rng, size=1000), True), {}),
    "A card of 4 for all": (lambda rng: on_card(lognormal(rng, 1, 1000), True, COARSE), {}),
    "The same, and some add an answer": (ticked, {}),
    "Open from 100,000": (lambda rng: top_coded(lognormal(rng, size=1000)), {}),
    "The same, 10,000 records": (lambda rng: top_coded(lognormal(rng, size=10_000)), {}),
    "The same, 1,000 with a Pareto tail": (lambda rng: top_coded(pareto(rng, 1000)), {}),
    "The same, dividends": (lambda rng: top_coded(lognormal(rng, 1.5, 1000)), {}),
}


def study(draw, samples, **options):
    rng = np.random.default_rng(1)
    fits = [offstat.interval_mean(draw(rng), **COLUMNS, **options) for _ in range(samples)]
    estimate, sd, lower, upper = np.array([fit.summary().iloc[0] for fit in fits]).T
    return {
        "bias %": 100 * (estimate.mean() / MEAN - 1),
        "RMSE": round(np.sqrt(np.mean((estimate - MEAN) ** 2))),
        "mean sd": round(sd.mean()),
        "covers": np.mean((lower < MEAN) & (upper > MEAN)),
    }


def references(folder):
    runs = {
        "default": {},
        "plain": {"method": "hierarchical", "kappa": 1},
        "hierarchical": {"method": "hierarchical"},
        "paper_median": {"method": "paper", "delta": 1000, "phi": 1e8},
        "paper_midpoint": {"method": "paper", "delta": 1000, "phi": 1e8, "prior_mean": "midpoint"},
    }
    for name, design in [("simulated", {}), ("income_simulated", {"weight": "weight"})]:
        expected = json.loads((folder / f"expected_intervals_{name}.json").read_text())
        data = pd.read_csv(folder / f"intervals_{name}.csv")
        for run in [run for run in runs if run in expected]:
            fit = offstat.interval_mean(data, **COLUMNS, **design, **runs[run])
            keys = ["se", "low", "high"] if run == "default" else ["sd", "q025", "q975"]
            yield name, run, fit.summary().iloc[0], [expected[run][x] for x in ["mean", *keys]]
        if "simple" in expected:
            table = fit.estimators
            ours = [*table.loc[["median", "midpoint"], "estimate"]]
            ours += [*table.loc[["argi", "sample_mean"], ["lower", "upper"]].to_numpy().ravel()]
            yield name, "simple", ours, list(expected["simple"].values())


def table_3(folder):
    """The paper's microdata are confidential, so its Table 3 is rebuilt from its Table 2."""
    cases = pd.read_csv(folder / "press_marquis_table2.csv")
    printed = {"sample_mean": 153.16, "midpoint": 156.6}
    for name, figure in (
        printed | {"bayes_median_prior": 127.06, "bayes_midpoint_prior": 139.06}
    ).items():
        error = 100 * np.sqrt(np.mean((cases[name] / cases["true_mean"] - 1) ** 2))
        yield {"estimator": name, "printed": figure, "rebuilt": error}


if __name__ == "__main__":
    folder = shared_folder() / "data" / "survey"
    show(
        "Largest relative difference from the reference figures",
        [
            {"file": name, "run": run, "difference": f"{np.abs(np.divide(a, b) - 1).max():.1e}"}
            for name, run, a, b in references(folder)
        ],
    )
    show("Root mean squared percentage error", list(table_3(folder)))
    for method, samples in [("design", 2 * SAMPLES), ("hierarchical", 300), ("paper", 300)]:
        show(
            method,
            [{"truth": x} | study(draw, samples, method=method) for x, draw in MODELS.items()],
        )
    show(
        "Designs",
        [{"truth": x} | study(draw, SAMPLES, **how) for x, (draw, how) in DESIGNS.items()],
    )
