"""Check `match_surveys` against reference bounds, against known tables, and by simulation."""

import json
from contextlib import suppress

import numpy as np
import pandas as pd
from common import population, shared_folder, show

import offstat

FOLDER = shared_folder() / "data" / "networks"
X7 = ["age", "sex", "marital_status", "education", "household_size", "area", "home_type"]
REPEATS, RECORDS = 100, 3000


def read(name):
    return pd.read_csv(FOLDER / f"{name}.csv.gz", dtype=str, keep_default_na=False, na_values=[""])


def grid(match, column, like):
    """A column of the bounds, laid out like a cross-tabulation. An unseen level is NaN."""
    y, z = match.bounds.columns[:2]
    table = match.bounds.pivot(index=y, columns=z, values=column)
    return table.reindex(index=like.index, columns=like.columns).to_numpy()


def references():
    a, b = read("samp_a"), read("samp_b")
    plain, ruled = (
        json.loads((FOLDER / f"expected_{name}.json").read_text())
        for name in ("frechet", "constrained_bounds")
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
        yield {"case": name, "error": f"{np.abs(errors).max():.0e}", "deviance": match.deviance}


def known_tables():
    people = read("household_survey").dropna()
    people = people.assign(twin=people["householder"])
    a, b, c = (read(f"samp_{name}") for name in "abc")
    common = ["c.age", "sex", "edu7", "marital", "hsize5", "area5", "urb"]
    cases = [(f"samp, {n} common", a, b, c, "c.neti", "labour5", common[:n]) for n in (2, 5, 7)]
    for y, z in (("income", "occupation"), ("householder", "twin")):
        cases.append((f"{y} by {z}", people[::2], people[1::2], people, y, z, X7))
    for name, a, b, whole, y, z, common in cases:
        truth = pd.crosstab(whole[y], whole[z], normalize=True)
        for method in ("cross_fitted", "network", "plug_in"):
            held, widths = [], []
            for seed in range(20 if method == "cross_fitted" else 1):
                match = offstat.match_surveys(
                    a, b, y=y, z=z, common=common, method=method, seed=seed
                )
                lower, upper = (grid(match, end, truth) for end in ("lower", "upper"))
                held.append(((lower <= truth + 1e-12) & (truth <= upper + 1e-12)).sum(axis=None))
                widths.append((upper - lower).mean())
            yield {
                "case": name, "method": method, "cells": truth.size, "fewest held": min(held),
                "width": np.mean(widths), "widest": max(widths),
            }  # fmt: skip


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


def coverage():
    """The sharp bounds of a population are the plug-in's, with the population as both files."""
    homes = read("household_survey").dropna().astype("category")
    homes = homes.assign(twin=homes["householder"])
    cps = population("cps")[["age", "sex", "race", "marital", "education", "occupation"]]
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
        for seed in range(REPEATS):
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
        yield {
            "table": f"{y} by {z}", "common": len(common), "design": design,
            "rule": "".join(rules)[:3], "cover": np.nanmean(held),
            "worst cell": np.nanmean(held, axis=0).min(), "width": np.mean(widths),
            "sharp": (high - low).mean(), "unseen": np.isnan(held).mean(), "query": np.mean(asked),
        }  # fmt: skip


def small_groups():
    """Shares of groups with about 10 to 100 records in a file."""
    homes = read("household_survey").dropna().astype("category")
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
    for seed in range(40):
        a, b = (drawn(homes, rng, "simple") for _ in "ab")
        match = offstat.match_surveys(a, b, **options, seed=seed)
        for question, true in exact.items():
            with suppress(offstat.InputError):
                found = match.query(question)
                held.append(
                    (question, found.lower - 1e-6 <= true.lower <= true.upper <= found.upper + 1e-6)
                )
    rates = pd.DataFrame(held).groupby(0)[1].mean()
    yield {"groups": len(rates), "cover": rates.mean(), "worst group": rates.min()}


def fused():
    a, b, c = (read(f"samp_{name}") for name in "abc")
    common = ["c.age", "sex", "edu7", "marital", "hsize5", "area5", "urb"]
    options = {"y": "c.neti", "z": "labour5", "common": common, "weight": "ww", "seed": 1}
    weights = c["ww"].astype(float)
    truth = pd.crosstab(c["c.neti"], c["labour5"], weights, aggfunc="sum", normalize=True)
    for third, method in ((None, "nearest"), (None, "model"), (c, "model")):
        fusion = offstat.match_surveys(a, b, **options, third=third).fuse(method, seed=1)
        yield {
            "method": method,
            "third": third is not None,
            "distance from samp_c": np.abs(grid(fusion, "fused", truth) - truth).sum(axis=None) / 2,
            "width": (fusion.bounds["upper"] - fusion.bounds["lower"]).mean(),
        }
    a, b = (x.astype({"age": int, "hsize": int}) for x in (a, b))
    match = offstat.match_surveys(a, b, **options)
    for on, unit in (
        (["age"], np.ptp([*a["age"], *b["age"]])),
        (["age", "hsize", "marital", "edu7"], 1),
    ):
        distance = match.fuse(by=["sex", "area5"], on=on).donors["distance"].mean() * unit
        print(f"Mean distance to the nearest donor on {', '.join(on)}: {distance:.6f}")
    target = "c.neti == '(-Inf,0]' and labour5 == 1"
    print(match.fuse("range", target=target, seed=1).finding())


if __name__ == "__main__":
    show("The plug-in against the reference bounds", references())
    show("Known tables", known_tables())
    show("Fused files", fused())
    show("Queries about small groups", small_groups())
    show("Limits that hold both sharp bounds", coverage())
