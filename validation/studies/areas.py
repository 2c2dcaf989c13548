"""Merged areas (Lee and others): how many the search keeps, and how well the estimates cover."""

import numpy as np
import pandas as pd

import offstat
from validation.figures import at_least, averaged, by_case, holds, near, stored
from validation.studies.known import secret
from validation.study import long_study, study

MAPS = {"ca_schools": "ca", "nc_farms": "nc", "midwest_farms": "midwest"}
SIZE, RATE = (0.712, 1 / 0.00332), (0.494, 1 / 2.056)
"""Shape and scale, from the paper's Table 2."""
TABLE_1 = {
    (1, 0.9): (0.908, 0.386, 0.397),
    (1, 0.5): (0.920, 0.380, 0.452),
    (0.5, 0.9): (0.920, 0.547, 0.566),
    (0.5, 0.5): (0.916, 0.546, 0.664),
}
"""By shape and p: the design-based coverage and length, and the Bayesian length, in 500 runs."""


def edges(run, name):
    return run.csv(f"masking/{name}_edges.csv")


def records(run, name):
    data = run.csv(f"masking/{name}.csv")
    return data[data.pop("in_srs") == 1] if "in_srs" in data else data


@study(needs="spopt")
def spopt(run):
    """The areas that max-p keeps at its quickest setting, by the count rule alone."""
    for name, where in MAPS.items():
        files = run.path(f"masking/{name}.csv"), run.path(f"masking/{where}_edges.csv")
        size = records(run, name).columns[1]
        found = run.driver("area-aggregation.py", *files, size, 3, 0.6, 99, 1)
        yield name, {"kept": found["regions"], "break p": found["failing_p"]}


@study(2, full=20)
def kept(run):
    """Merged areas at n = 3. A trial is another secret."""
    for name, where in MAPS.items():
        data, pairs = records(run, name), edges(run, where)

        def count(value=data.columns[1], data=data, pairs=pairs, **options):
            given = {"area": "area", "value": value, "neighbours": pairs}
            return len(offstat.aggregate_areas(data, **given, **options).data)

        for p in (0.6, 1):
            row = {method: count(p=p, method=method) for method in ("linear", "greedy", "search")}
            if p == 1:
                row["search"] = at_least(row["search"], stored("areas.spopt")[name]["kept"])
            again = [count(p=p, secret=secret(trial)) for trial in range(run.trials)]
            row |= {"fewest": min(again), "most": max(again)}
            yield f"{name}, p = {p}", row | {"both variables": count(data.columns[1:], p=p)}


def table_1(shape, p, runs):
    rng, line = np.random.default_rng(1), pd.DataFrame({"a": range(99), "b": range(1, 100)})
    trials = []
    for _ in range(runs):
        data = pd.DataFrame({"area": range(100), "x": rng.gamma(shape, 1 / shape, 100)})
        totals = offstat.aggregate_areas(
            data, area="area", value="x", neighbours=line, p=p, method="linear"
        ).data
        design, bayes = (
            offstat.area_estimates(totals, column="x", records="records", method=m, seed=1)
            .summary()
            .loc["mean"]
            for m in ("design", "bayes")
        )
        margin = 1.96 * design["sd"]
        trials.append(
            {
                "covers": abs(design["estimate"] - 1) <= margin,
                "length": 2 * margin,
                "t covers": holds(design, 1),
                "bayes covers": holds(bayes, 1),
                "bayes length": bayes["upper"] - bayes["lower"],
            }
        )
    row, (covers, length, printed) = averaged(trials), TABLE_1[shape, p]
    chance = 3 * np.sqrt(covers * (1 - covers) * (1 / runs + 1 / 500))
    return f"shape {shape}, p = {p}", row | {
        "covers": near(row["covers"], covers, chance),
        "length": near(row["length"], length, 0.05 * length),
        "printed bayes length": printed,
    }


@study(500)
def paper(run):
    """The first row of the paper's Table 1."""
    yield table_1(1, 0.9, run.trials)


@long_study(500)
def paper_corners(run):
    """The other corners of that table."""
    for shape, p in list(TABLE_1)[1:]:
        yield table_1(shape, p, run.trials)


def covered(people, sample, neighbours, seed):
    """`people` has the columns area, x and y."""
    release = offstat.aggregate_areas(
        sample, area="area", value=["x", "y"], neighbours=neighbours, population=len(people)
    )
    sums = people.groupby("area")[["x", "y"]].agg("sum").assign(n=people["area"].value_counts())
    sums = sums.groupby(release.areas.set_index("area")["merged_area"]).sum()
    ways = {
        "": {"data": release},
        ", totals only": {"data": release.data, "records": "records", "population": len(people)},
        ", bayes": {"data": release, "method": "bayes", "seed": seed},
    }
    row = {"variances withheld": any(None in r for r in release.mechanism[0].covariance)}
    for figure, top, bottom in (("mean", "x", None), ("ratio", "y", "x")):
        over = sums[bottom or "n"]
        for way, options in ways.items():
            result = offstat.area_estimates(column=top, denominator=bottom, **options)
            row[figure + way] = holds(result.summary().iloc[0], sums[top].sum() / over.sum())
            if not way:
                row[f"{figure} by area"] = holds(result.areas, (sums[top] / over).to_numpy()).mean()
    return row


def farms(areas, sizes):
    def population(rng, size=6000):
        shares, x = rng.dirichlet(np.full(areas.size, 2)), sizes(rng, size)
        area = pd.Categorical.from_codes(rng.choice(areas.size, size, p=shares), areas)
        return pd.DataFrame({"area": area, "x": x, "y": x * rng.gamma(*RATE, size)})

    return population


@study(100, full=400)
def intervals(run):
    """Coverage after the default merge."""
    schools = run.csv("masking/ca_schools.csv").rename(columns={"enroll": "x", "tested": "y"})
    counties = edges(run, "nc")
    areas = np.unique(counties)
    cases = {
        "schools": (lambda _: schools, edges(run, "ca"), 200),
        "gamma": (farms(areas, lambda rng, n: rng.gamma(*SIZE, n)), counties, 300),
        "log-normal": (farms(areas, lambda rng, n: rng.lognormal(5, 1.3, n)), counties, 300),
    }

    def trials():
        for case, (population, neighbours, size) in cases.items():
            rng = np.random.default_rng(2)
            for seed in range(run.trials):
                people = population(rng)
                yield case, covered(people, people.sample(size, random_state=rng), neighbours, seed)

    yield from by_case(trials(), ["mean", "ratio"])
