"""Calibration of record linkage, its intervals, and regression across linked files."""

import runpy

import numpy as np
import pandas as pd
from common import shared_folder, show

import offstat

make_people = runpy.run_path(str(shared_folder() / "peers" / "make_people.py"))["make_people"]
FIELDS = ["given_name", "surname", "sex", "date_of_birth", "address", "postcode"]


def link(a, b, fields=FIELDS):
    return offstat.link_records(a, b, id="id", fields=fields, seed=1, workers=1)


def covers(row, value):
    return row["lower"] <= value <= row["upper"]


def calibration():
    a, b, truth, population = make_people(100_000)
    found = link(a, b)
    right = len(found.links.merge(truth))
    actual = [
        len(found.links),
        len(found.links) - right,
        len(truth) - right,
        len(truth),
        population,
    ]
    show("100,000 people", found.summary().assign(actual=actual).reset_index())
    pairs = found.pairs.merge(truth.assign(true=1), how="left").fillna({"true": 0})
    bands = pairs.groupby(pd.cut(pairs["probability"], [0, 0.1, 0.5, 0.9, 0.99, 1]).rename("band"))
    show("Bands", bands[["probability", "true"]].mean().assign(pairs=bands.size()).reset_index())


def coverage(runs=20):
    rows = []
    for size, overlap, noise in [
        (2000, 0.6, 1),
        (5000, 0.02, 1),
        (20_000, 0.6, 1),
        (20_000, 0.3, 2),
    ]:
        for seed in range(100, 100 + runs):
            a, b, truth, population = make_people(size, overlap=overlap, noise=noise, seed=seed)
            found = link(a, b)
            summary, right = found.summary(), len(found.links.merge(truth))
            rows.append(
                {
                    "case": f"{size:,}, overlap {overlap}, noise {noise}",
                    "links covered": covers(summary.loc["true_links"], len(truth)),
                    "population covered": covers(summary.loc["population"], population),
                    "false expected": found.false_links,
                    "false": len(found.links) - right,
                    "missed expected": found.missed_links,
                    "missed": len(truth) - right,
                }
            )
    show(f"Means of {runs} files", pd.DataFrame(rows).groupby("case").mean().reset_index())


def stored():
    driver, rows = runpy.run_path(str(shared_folder() / "peers" / "record-linkage.py")), []
    for case in ("febrl4", "febrl4_hard", "census_cis", "shiw"):
        a, b, truth = driver["read_case"](shared_folder() / "data" / "linkage" / case)
        summary = link(a, b, list(driver["PRESETS"][case]["fields"])).summary()
        rows.append({"case": case, "actual": len(truth), **summary.loc["true_links"]})
    show("True links", rows)


def slopes(draws=300):
    """y = x + noise. The links do not depend on x or y, so one linkage serves every draw."""
    a, b, truth, _ = make_people(20_000, overlap=0.3, noise=2, seed=3)
    found, rng, rows = link(a, b), np.random.default_rng(1), []
    frames = [table.frame for table in found.files.tables]
    true, made = (
        [pd.Index(x["id"]).get_indexer(pairs[side]) for x, side in ((a, "id_a"), (b, "id_b"))]
        for pairs in (truth, found.links)
    )
    for _ in range(draws):
        x, own = rng.normal(size=len(a)), rng.normal(size=len(b))
        own[true[1]] = x[true[0]]
        y = own + rng.normal(size=len(b))
        frames[0]["x"], frames[1]["y"] = x, y
        slope = found.regress("y ~ x").summary().loc["x"]
        plain, covariance = np.polyfit(x[made[0]], y[made[1]], 1, cov=True)
        rows += [
            ("regress", slope["estimate"], covers(slope, 1)),
            ("links taken as true", plain[0], abs(plain[0] - 1) < 1.96 * covariance[0, 0] ** 0.5),
        ]
    table = pd.DataFrame(rows, columns=["method", "slope", "covered"])
    show(f"A slope of 1, in {draws} draws", table.groupby("method").mean().reset_index())


def coarse_keys():
    """A sample of 1,500 against a register of 20,000, on six related categories."""
    people = offstat.generate_survey(records=30_000, fraction=1, seed=2)
    keys = ["age", "sex", "region", "marital", "education", "occupation"]
    register, rows = people[:20_000], []
    for shared in (1500, 750, 0):
        inside = register.sample(shared, random_state=1)
        sample = pd.concat([inside, people[20_000:].sample(1500 - shared, random_state=1)])
        found = offstat.link_records(sample, register, fields=keys, seed=1)
        false = (found.links["id_a"] != found.links["id_b"]).sum()
        estimate = found.summary().loc["true_links", ["estimate", "lower", "upper"]]
        made = {"links": len(found.links), "false": false, "false expected": found.false_links}
        rows.append({"shared": shared, **estimate, **made})
    show("Coarse keys", rows)


def duplicates():
    rows = []
    for share in (1, 0.03, 0):
        a, b, truth, _ = make_people(20_000, seed=11)
        b = b.sample(frac=share, random_state=1)
        truth = truth[truth["id_b"].isin(b["id"])]
        found = offstat.deduplicate(pd.concat([a, b]), id="id", fields=FIELDS, seed=1)
        right = len(found.links.merge(truth))
        errors = {"false": len(found.links) - right, "false expected": found.false_links}
        errors |= {"missed": len(truth) - right, "missed expected": found.missed_links}
        people = {"people": len(a) + len(b) - len(truth), **found.summary().loc["people"]}
        rows.append({"duplicates": len(truth), **errors, **people})
    show("Deduplication", rows)


if __name__ == "__main__":
    calibration()
    stored()
    slopes()
    coarse_keys()
    duplicates()
    coverage()
