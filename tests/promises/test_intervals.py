"""Intervals are well formed and near the truth. validation/ measures their coverage."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import offstat

from .catalogue import every, gives

EXACT = {
    "audit_release": "It counts what an intruder achieved.",
    "special_uniques": "It scores these records.",
    "check_output": "It describes these records.",
    "read_network": "A file of probabilities says nothing of their errors.",
}
NO_TRUTH = {
    "publish": "Its risk is that of choose_release.",
    "choose_release": "The risk needs the population, which the tests of choosing have.",
    "assess_risk": "The same, for the tests of risk.",
}


def earnings(people):
    return people.query("income > 0")["income"]


def by_sex(people, values):
    return values.groupby(people["sex"]).mean()


def gini(values):
    ranks = 2 * np.arange(values.size) + 1 - values.size
    return ranks @ np.sort(values) / (values.size * values.sum())


def regression(people):
    levels = pd.get_dummies(people[["sex", "marital", "tenure"]], prefix_sep="[T.", drop_first=True)
    design = levels.add_suffix("]").assign(Intercept=1).astype(float)
    return pd.Series(np.linalg.lstsq(design, people["income"])[0], design.columns)


def intake():
    """Usual intake is lognormal. A day's noise and the weekends raise its level."""
    median = np.exp(4.3 + 0.6**2 / 2) * (4 + 3 * np.exp(0.1)) / 7
    usual = stats.lognorm(0.4, scale=median)
    points = {f"p{x}": usual.ppf(x / 100) for x in (5, 25, 50, 75, 95)}
    return {"mean": usual.mean(), "below_60": usual.cdf(60), **points}


def loadings(found):
    """Factors come in any order, so each item's is the one that it loads on most."""
    own = found["estimate"].groupby("variable").transform("max") == found["estimate"]
    items = found.index.get_level_values("variable").str.removeprefix("item_").astype(int)
    size = np.array([0.8, 0.7, 0.6, 0.5])[items % 4]
    return own * size / np.hypot(size, 0.6)


def linked(a, b):
    return {"true_links": a["person"].isin(b["person"]).sum(), "population": 1000}


def truth_of(call, found, people):
    """Of the process that made the example's data. `people` stands for the survey's population."""
    income = earnings(people)
    match call.name:
        case "tabulate":
            return people.value_counts(["marital", "sex"], normalize=True)
        case "mean":
            return by_sex(people, income)
        case "total":
            size = call.tables[0].data["weight"].sum()
            return people.groupby("marital")["income"].sum() * size / len(people)
        case "ratio":
            return by_sex(people, income) / by_sex(people, people["household_size"][income.index])
        case "quantile":
            return {"p50": income.median(), "p90": income.quantile(0.9)}
        case "poverty_rate":
            return by_sex(people, income < 0.6 * income.median())
        case "gini":
            return {"gini": gini(income.to_numpy())}
        case "regress":
            return regression(people)
        case "learn_network":
            names = ["sex", "marital", "education", "activity", "tenure", "health"]
            return pd.concat({x: people[x].value_counts(normalize=True) for x in names})
        case "match_surveys":
            return people.value_counts(["tenure", "health"], normalize=True)
        case "interval_mean":
            return {"mean": np.exp(10.5 + 0.7**2 / 2)}
        case "area_estimates":
            return {"mean": np.exp(5.5), "total": 12_500 * np.exp(5.5)}
        case "change_support":
            return {"per unit of last_census": np.exp(0.2**2 / 2), "relative error": 0.2}
        case "density":
            return {"total": len(call.tables[0].data)}
        case "usual_intake":
            return intake()
        case "factor_analysis":
            return loadings(found)
        case "simultaneous":
            slopes = {"smoking:price": -0.8, "smoking:tax": -0.4, "smoking:age": 0}
            return slopes | {"weight:Intercept": 3.4, "weight:smoking": -0.3, "weight:age": 0.1}
        case "geoadditive":
            return {"sex[T.male]": -0.2, "sd(residual)": 0.7}
        case "link_records":
            return linked(*call.tables)
        case "deduplicate":
            return {"people": call.tables[0]["person"].nunique()}
        case "decompose":
            return {"sd_irregular": 0.01, "sd_level": 0.008}
        case "cluster_series":
            first = found["estimate"].xs("lag_1", level="term", drop_level=False).sort_values()
            return pd.Series([-0.4, 0.2, 0.7], first.index).reindex(found.index, fill_value=0)
    pytest.fail("Give this function's truth.")


def has_intervals(name):
    return gives(name, offstat.Result) and name not in EXACT


def tables_of(result):
    """Each table with intervals, as its four columns."""
    for frame in (result.summary(), *result.frames().values()):
        for prefix in [x.removesuffix("sd") for x in map(str, frame) if x.endswith("sd")]:
            centre = prefix.rstrip("_") or "estimate"
            names = [centre, *(prefix + x for x in ("sd", "lower", "upper"))]
            if set(names) <= set(frame):
                yield frame[names].set_axis(["estimate", "sd", "lower", "upper"], axis=1)


@every(has_intervals)
def test_intervals_are_finite_ordered_and_fit_their_sd(name, baseline):
    for table in tables_of(baseline.answer):
        table = table.dropna(subset=["sd"])  # a rival estimator may have none
        assert np.isfinite(table).all(axis=None)
        assert table.query("not 0 <= sd or not lower <= upper").empty
        assert table.query("not lower - sd - 1e-9 <= estimate <= upper + sd + 1e-9").empty
    summary, half = baseline.answer.summary(), baseline.answer.summary(level=0.5)
    assert summary.notna().all(axis=None)
    if name != "match_surveys":  # its intervals are bounds
        assert summary.query("upper - lower > 9 * sd").empty  # by Chebyshev's inequality
    assert (half["lower"] >= summary["lower"]).all() and (half["upper"] <= summary["upper"]).all()
    assert (half["upper"] - half["lower"]).sum() < (summary["upper"] - summary["lower"]).sum()


@every(has_intervals, but=NO_TRUTH)
def test_the_truth_is_in_or_near_the_interval(name, baseline, people):
    summary = baseline.answer.summary()
    truth = pd.Series(truth_of(baseline.call, summary, people))
    found = summary.loc[truth.index]
    outside = np.maximum(found["lower"] - truth, truth - found["upper"])
    assert (outside <= 2 * found["sd"] + 1e-6).all()
    assert (outside > 1e-6).sum() <= stats.binom.isf(0.001, len(truth), 0.05)
