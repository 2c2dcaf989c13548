"""Answers given as ranges (Press and Marquis): reference figures, bias and coverage."""

import numpy as np
import pandas as pd

import offstat
from validation.figures import at_most, by_case, holds, near
from validation.study import long_study, study

TABLE_3 = {
    "sample_mean": 153.16,
    "midpoint": 156.6,
    "bayes_median_prior": 127.06,
    "bayes_midpoint_prior": 139.06,
}
COLUMNS = {"answer": "answer", "lower": "lower", "upper": "upper"}
MEAN = 50_000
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


def simulated(cases, samples, method="design"):
    def trials():
        for seed, (case, (draw, options)) in enumerate(cases.items(), 1):
            rng = np.random.default_rng(seed)
            for _ in range(samples):
                fit = offstat.interval_mean(draw(rng), **COLUMNS, **options, method=method)
                found = fit.summary().iloc[0]
                error = found["estimate"] - MEAN
                row = {"bias": error / MEAN, "error": error**2, "sd": found["sd"]}
                yield case, row | {"covers": holds(found, MEAN)}

    for case, row in by_case(trials(), ["covers"] if method == "design" else []):
        yield case, row | {"error": row["error"] ** 0.5}


def beside_references(run):
    ways = {
        "default": {},
        "plain": {"method": "hierarchical", "kappa": 1},
        "hierarchical": {"method": "hierarchical"},
        "paper_median": {"method": "paper", "delta": 1000, "phi": 1e8},
        "paper_midpoint": {"method": "paper", "delta": 1000, "phi": 1e8, "prior_mean": "midpoint"},
    }
    for name, design in [("simulated", {}), ("income_simulated", {"weight": "weight"})]:
        expected = run.expected(f"survey/expected_intervals_{name}.json")
        data = run.csv(f"survey/intervals_{name}.csv")
        for way in [way for way in ways if way in expected]:
            fit = offstat.interval_mean(data, **COLUMNS, **design, **ways[way])
            keys = ["se", "low", "high"] if way == "default" else ["sd", "q025", "q975"]
            yield name, way, fit.summary().iloc[0], [expected[way][x] for x in ["mean", *keys]]
        if "simple" in expected:
            table = fit.estimators
            ours = [*table.loc[["median", "midpoint"], "estimate"]]
            ours += [*table.loc[["argi", "sample_mean"], ["lower", "upper"]].to_numpy().ravel()]
            yield name, "simple", ours, list(expected["simple"].values())


@study()
def references(run):
    """The largest relative gaps from separate implementations, whose figures have seven digits."""
    gaps = {f"{x}, {y}": np.abs(np.divide(a, b) - 1).max() for x, y, a, b in beside_references(run)}
    for label, gap in (gaps | {"all": np.max([*gaps.values()])}).items():
        yield label, {"gap": at_most(gap, 1e-5)}


@study()
def paper(run):
    """The paper's records are confidential, so its Table 3 is rebuilt from its Table 2."""
    cases = run.csv("survey/press_marquis_table2.csv")
    for name, printed in TABLE_3.items():
        error = 100 * np.sqrt(np.mean((cases[name] / cases["true_mean"] - 1) ** 2))
        yield name, {"error": near(error, printed, 0.005)}
    for name in ("cred", "ci"):
        held = cases["true_mean"].between(cases[f"{name}_low"], cases[f"{name}_high"])
        yield name, {"held": held.sum(), "cases": len(cases)}


@study(400, full=2000)
def default(run):
    """The default, in samples of 300 answers."""
    yield from simulated({case: (draw, {}) for case, draw in MODELS.items()}, run.trials)


@study(100, full=300)
def models(run):
    """The paper's model with flat priors, and the hierarchical one, on the same."""
    cases = {case: (draw, {}) for case, draw in MODELS.items()}
    for method in ("paper", "hierarchical"):
        for case, row in simulated(cases, run.trials, method):
            yield f"{method}: {case}", row


@long_study(1000)
def designs(run):
    """The default, with weights, clusters and cards of brackets."""
    for case, design in DESIGNS.items():
        yield next(simulated({case: design}, run.trials))
