"""Statistical matching (Marella and others): reference bounds, known tables and simulations."""

from contextlib import suppress

import numpy as np
import pandas as pd

import offstat
from validation.figures import at_least, at_most, coverage
from validation.study import long_study, study

X7 = ["age", "sex", "marital_status", "education", "household_size", "area", "home_type"]
SAMP7 = ["c.age", "sex", "edu7", "marital", "hsize5", "area5", "urb"]
RECORDS = 3000


def read(run, name):
    return run.csv(f"networks/{name}.csv.gz", dtype=str, keep_default_na=False, na_values=[""])


def grid(match, column, like):
    """A column of the bounds, laid out like a cross-tabulation. An unseen level is NaN."""
    y, z = match.bounds.columns[:2]
    table = match.bounds.pivot(index=y, columns=z, values=column)
    return table.reindex(index=like.index, columns=like.columns).to_numpy()


@study()
def references(run):
    """The paper's plug-in beside StatMatch's bounds, and under rules a linear programme's."""
    a, b = read(run, "samp_a"), read(run, "samp_b")
    plain, ruled = (
        run.expected(f"networks/expected_{name}.json") for name in ("frechet", "constrained_bounds")
    )
    like = pd.DataFrame(index=plain["y_levels"], columns=plain["z_levels"])

    def zeros(cells):
        return [f"not (c.neti == '{y}' and labour5 == {z})" for y, z in cells]

    less = "P(c.neti == '(10,15]' and labour5 == 2) <= P(c.neti == '(10,15]' and labour5 == 1)"
    cases = {
        "x2": {},
        "x2_weighted": {"weight": "ww"},
        "zeros_only": {"constraints": zeros(ruled["zeros"])},
        "zeros_and_inequality": {"constraints": [*zeros(ruled["zeros"]), less]},
        "binding": {"constraints": zeros(ruled["binding"]["zeros"])},
    }
    for name, options in cases.items():
        match = offstat.match_surveys(
            a, b, y="c.neti", z="labour5", common=ruled["x"], method="plug_in", **options
        )
        expected = (plain | ruled)[name]
        columns = {"lower": "lower", "upper": "upper", "cia": "independent"}
        errors = [grid(match, columns[x], like) - expected[x] for x in columns if x in expected]
        yield name, {"gap": at_most(np.abs(errors).max(), 1e-7), "deviance": match.deviance}
    for name in ("x2", "x5", "x7"):
        yield f"StatMatch, {name}", {"width": plain[name]["mean_width"]}


@study(5, full=20)
def known_tables(run):
    """The fewest true cells that the bounds hold, and their mean width. A trial is a seed."""
    people = read(run, "household_survey").dropna()
    people = people.assign(twin=people["householder"])
    a, b, c = (read(run, f"samp_{name}") for name in "abc")
    cases = [(f"samp, {n} common", a, b, c, "c.neti", "labour5", SAMP7[:n]) for n in (2, 5, 7)]
    for y, z in (("income", "occupation"), ("householder", "twin")):
        cases.append((f"{y} by {z}", people[::2], people[1::2], people, y, z, X7))
    for name, a, b, whole, y, z, common in cases:
        truth = pd.crosstab(whole[y], whole[z], normalize=True)
        for method in ("cross_fitted", "network", "plug_in"):
            held, widths = [], []
            for seed in range(run.trials if method == "cross_fitted" else 1):
                match = offstat.match_surveys(
                    a, b, y=y, z=z, common=common, method=method, seed=seed
                )
                lower, upper = (grid(match, end, truth) for end in ("lower", "upper"))
                held.append(((lower <= truth + 1e-12) & (truth <= upper + 1e-12)).sum(axis=None))
                widths.append((upper - lower).mean())
            fewest = at_least(min(held), truth.size) if method == "cross_fitted" else min(held)
            row = {"cells": truth.size, "held": fewest, "width": np.mean(widths)}
            yield f"{name}, {method}", row | {"widest": max(widths)}


def drawn(people, rng, design):
    """A sample of the people. It may favour the young and correct that by its weights."""
    chances = np.ones(len(people))
    if design in ("weights", "unweighted bias"):
        chances += (
            2 * (people["age"].astype(str) < "35").to_numpy() + (people["sex"] == "M").to_numpy()
        )
    if design == "weights":
        chances *= 1 + (people["householder"] == "Own").to_numpy()
    size = 3 if design == "clusters" else 1  # all of a cluster's members are alike
    rows = rng.choice(len(people), RECORDS // size, p=chances / chances.sum()).repeat(size)
    weight = 1 / chances[rows] if design == "weights" else 1.0
    return people.iloc[rows].assign(weight=weight, cluster=np.arange(rows.size) // size)


@study(20, full=100)
def limits(run):
    """Limits that hold both sharp bounds: the plug-in's, with the population as both files."""
    homes = read(run, "household_survey").dropna().astype("category")
    homes = homes.assign(twin=homes["householder"])
    cps = run.population("cps")[["age", "sex", "race", "marital", "education", "occupation"]]
    few, rng = ["age", "sex"], np.random.default_rng(1)
    zeros = ["not (marital_status == 'Single' and dual_incomes != 'Not Married')"]
    homes = homes[(homes["marital_status"] != "Single") | (homes["dual_incomes"] == "Not Married")]
    share = ((homes["householder"] == "Own") & (homes["dual_incomes"] == "Yes")).mean()
    floor = [f"P(householder == 'Own' and dual_incomes == 'Yes') >= {share}"]
    cases = [
        (homes, "householder", "dual_incomes", few, [], "simple"),
        (homes, "householder", "dual_incomes", few, [], "weights"),
        (homes, "householder", "dual_incomes", few, [], "clusters"),
        (homes, "householder", "dual_incomes", few, [], "unweighted bias"),
        (homes, "householder", "dual_incomes", few, floor, "simple"),
        (homes, "marital_status", "dual_incomes", few, zeros, "simple"),
        (homes, "income", "occupation", few, [], "simple"),
        (homes, "householder", "twin", few, [], "simple"),
        (homes, "householder", "twin", X7, [], "simple"),
        (cps, "marital", "occupation", ["age", "sex", "race"], [], "simple"),
    ]
    every = []
    for people, y, z, common, rules, design in cases:
        options = {"y": y, "z": z, "common": common, "constraints": rules}
        pooled = people.assign(weight=1.0)
        if design == "unweighted bias":  # the table is then that of the two files pooled
            favour = 1 + 2 * (people["age"].astype(str) < "35") + (people["sex"] == "M")
            pooled["weight"] += favour / favour.mean()
        truth = pd.crosstab(people[y], people[z])
        sharp = offstat.match_surveys(pooled, pooled, **options, weight="weight", method="plug_in")
        low, high = (grid(sharp, end, truth) for end in ("lower", "upper"))
        question = (
            f"P({z} == {people[z].mode().tolist()[0]!r} | {y} == {people[y].mode().tolist()[0]!r})"
        )
        exact = sharp.query(question)
        held, widths, asked = [], [], []
        for seed in range(run.trials):
            a = drawn(people, rng, design)
            b = drawn(people, rng, "simple" if design == "unweighted bias" else design)
            match = offstat.match_surveys(
                a, b, **options, weight="weight", cluster="cluster", seed=seed
            )
            lower, upper = (grid(match, end, truth) for end in ("lower", "upper"))
            held.append(
                np.where(np.isnan(lower), np.nan, (lower <= low + 1e-9) & (high <= upper + 1e-9))
            )
            widths.append(np.nanmean(upper - lower))
            if seed % 4 == 0:
                found = match.query(question)
                asked.append(
                    found.lower <= exact.lower + 1e-6 and exact.upper <= found.upper + 1e-6
                )
        every += (shares := np.nanmean(held, axis=(1, 2)).tolist())
        row = {
            "covers": coverage(shares),
            "worst cell": np.nanmin(np.nanmean(held, axis=0)),
            "width": np.mean(widths),
            "sharp": (high - low).mean(),
            "unseen": np.isnan(held).mean(),
            "query": coverage(asked),
        }
        yield f"{y} by {z}, {len(common)} common, {design}" + ", a rule" * len(rules), row
    yield "all", {"covers": coverage(every)}


@long_study(40)
def small_groups(run):
    """Shares of groups with about 10 to 100 records in a file."""
    homes = read(run, "household_survey").dropna().astype("category")
    options = {"y": "householder", "z": "dual_incomes", "common": ["age", "sex", "home_type"]}
    sharp, rng = (
        offstat.match_surveys(homes, homes, **options, method="plug_in"),
        np.random.default_rng(2),
    )
    sizes = homes.groupby(["age", "home_type"], observed=True).size() * RECORDS / len(homes)
    questions = [
        "P(dual_incomes == 'Yes' | householder == 'Own' "
        f"and age == {age!r} and home_type == {home!r})"
        for age, home in sizes[sizes.between(10, 100)].index
    ]
    exact, held = {}, []
    for question in questions:
        with suppress(offstat.InputError):  # nobody there owns a home
            exact[question] = sharp.query(question)
    for seed in range(run.trials):
        a, b = (drawn(homes, rng, "simple") for _ in "ab")
        match = offstat.match_surveys(a, b, **options, seed=seed)
        for question, true in exact.items():
            with suppress(offstat.InputError):
                found = match.query(question)
                held.append(
                    (question, found.lower - 1e-6 <= true.lower <= true.upper <= found.upper + 1e-6)
                )
    rates = pd.DataFrame(held).groupby(0)[1].mean()
    yield "queries", {"groups": len(rates), "covers": rates.mean(), "worst group": rates.min()}


@long_study()
def fused(run):
    """Fused files beside the third sample, and the mean distance to the nearest donor."""
    a, b, c = (read(run, f"samp_{name}") for name in "abc")
    options = {"y": "c.neti", "z": "labour5", "common": SAMP7, "weight": "ww", "seed": 1}
    weights = c["ww"].astype(float)
    truth = pd.crosstab(c["c.neti"], c["labour5"], weights, aggfunc="sum", normalize=True)
    for third, method in ((None, "nearest"), (None, "model"), (c, "model")):
        fusion = offstat.match_surveys(a, b, **options, third=third).fuse(method, seed=1)
        yield (
            method + ", with samp_c" * (third is not None),
            {
                "distance from samp_c": np.abs(grid(fusion, "fused", truth) - truth).sum(axis=None)
                / 2,
                "width": (fusion.bounds["upper"] - fusion.bounds["lower"]).mean(),
            },
        )
    a, b = (x.astype({"age": int, "hsize": int}) for x in (a, b))
    match = offstat.match_surveys(a, b, **options)
    for on, unit in (
        (["age"], np.ptp([*a["age"], *b["age"]])),
        (["age", "hsize", "marital", "edu7"], 1),
    ):
        distance = match.fuse(by=["sex", "area5"], on=on).donors["distance"].mean() * unit
        yield f"nearest on {', '.join(on)}", {"distance": distance}
    target = "c.neti == '(-Inf,0]' and labour5 == 1"
    yield "range", {"finding": match.fuse("range", target=target, seed=1).finding()}
