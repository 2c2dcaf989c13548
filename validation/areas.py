"""Merged areas: how many the search keeps, and how well the estimates from them cover."""

import numpy as np
import pandas as pd
from common import shared_folder, show

import offstat

FOLDER = shared_folder() / "data" / "masking"
MAPS = {"ca_schools": "ca", "nc_farms": "nc", "midwest_farms": "midwest"}
SIZE, RATE = (0.712, 1 / 0.00332), (0.494, 1 / 2.056)
"""Shape and scale, from the paper's Table 2."""


def edges(name):
    return pd.read_csv(FOLDER / f"{name}_edges.csv")


def covers(summary, truth):
    return (summary["lower"] <= truth) & (truth <= summary["upper"])


def counts():
    for name, where in MAPS.items():
        data = pd.read_csv(FOLDER / f"{name}.csv")
        data = data[data.pop("in_srs") == 1] if "in_srs" in data else data
        given = {"area": "area", "neighbours": edges(where)}
        size = data.columns[1]

        def kept(value=size, data=data, given=given, **options):
            return len(offstat.aggregate_areas(data, value=value, **given, **options).data)

        for p in (0.6, 1):
            again = [kept(p=p, secret=f"{run:032}") for run in range(20)]
            yield {
                "data": name,
                "p": p,
                **{method: kept(p=p, method=method) for method in ("linear", "greedy", "search")},
                "20 secrets": f"{min(again)} to {max(again)}",
                "both variables": kept(data.columns[1:], p=p),
            }


def table_1(runs=500):
    rng, line = np.random.default_rng(1), pd.DataFrame({"a": range(99), "b": range(1, 100)})
    for shape in (1, 0.5):
        for p in (0.9, 0.5):
            found = []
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
                found.append(
                    {
                        "1.96 covers": abs(design["estimate"] - 1) <= margin,
                        "length": 2 * margin,
                        "t covers": covers(design, 1),
                        "bayes covers": covers(bayes, 1),
                    }
                )
            yield {"shape": shape, "p": p, **pd.DataFrame(found).mean()}


def coverage(name, neighbours, population, size, runs):
    """`population(rng)` has the columns area, x and y."""
    rng, found, by_area = np.random.default_rng(2), [], []
    for run in range(runs):
        people = population(rng)
        sample = people.sample(size, random_state=rng)
        release = offstat.aggregate_areas(
            sample, area="area", value=["x", "y"], neighbours=neighbours, population=len(people)
        )
        sums = people.groupby("area")[["x", "y"]].agg("sum").assign(n=people["area"].value_counts())
        sums = sums.groupby(release.areas.set_index("area")["merged_area"]).sum()
        bare = {"data": release.data, "records": "records", "population": len(people)}
        ways = {
            "design": {"data": release},
            "totals only": bare,
            "bayes": {"data": release, "method": "bayes", "seed": run},
        }
        row = {("", "variances withheld"): any(None in r for r in release.mechanism[0].covariance)}
        for figure, top, bottom in (("mean", "x", None), ("ratio", "y", "x")):
            over = sums[bottom or "n"]
            for way, options in ways.items():
                result = offstat.area_estimates(column=top, denominator=bottom, **options)
                row[figure, way] = covers(result.summary().iloc[0], sums[top].sum() / over.sum())
                if way == "design":
                    truths = (sums[top] / over).to_numpy()
                    by_area.append({figure: covers(result.areas, truths).mean()})
        found.append(row)
    shares = pd.DataFrame(found).mean()
    each = pd.DataFrame(by_area).mean().add_suffix(" by area")
    return {"population": name, **{" ".join(k).strip(): x for k, x in shares.items()}, **each}


def farms(sizes):
    areas = np.unique(edges("nc"))

    def population(rng, size=6000):
        shares, x = rng.dirichlet(np.full(areas.size, 2)), sizes(rng, size)
        area = pd.Categorical.from_codes(rng.choice(areas.size, size, p=shares), areas)
        return pd.DataFrame({"area": area, "x": x, "y": x * rng.gamma(*RATE, size)})

    return population


def coverages(runs=400):
    schools = pd.read_csv(FOLDER / "ca_schools.csv").rename(columns={"enroll": "x", "tested": "y"})
    yield coverage("ca_schools", edges("ca"), lambda _: schools, 200, runs)
    yield coverage("gamma", edges("nc"), farms(lambda rng, n: rng.gamma(*SIZE, n)), 300, runs)
    yield coverage("log-normal", edges("nc"), farms(lambda g, n: g.lognormal(5, 1.3, n)), 300, runs)


if __name__ == "__main__":
    show("Merged areas at n = 3", counts())
    show("Coverage of 95% intervals, after the default merge", coverages())
    show("The paper's Table 1", table_1())
