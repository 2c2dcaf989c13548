"""Record linkage (Fortini and others): accuracy, calibration, and regression across files."""

import runpy

import numpy as np
import pandas as pd

import offstat
from validation.figures import at_least, at_most, averaged, by_case, holds, near, stored
from validation.study import long_study, study

FIELDS = ["given_name", "surname", "sex", "date_of_birth", "address", "postcode"]
FILES = ("febrl4", "febrl4_hard", "census_cis", "shiw")
TABLE_1 = {
    "sex": 0.02, "day": 0.04, "month": 0.03, "anasc": 0.03,
    "marital": 0.06, "qual": 0.24, "parent": 0.04, "studio": 0.22,
}  # fmt: skip
"""The paper's low rates of error, by shiw's names. The high ones are double."""
TABLE_2 = [(1, 0.6, 0.76, 0.93, 0.03), (2, 0.6, 0.8, 0.56, 0.12), (1, 0.9, 0.96, 0.99, 0.01)]
TABLE_2 += [(2, 0.6, 0.96, 0.98, 0.01)]
"""The multiple of those rates, xi, the share in common, and the printed CMR and FMR."""


def make_people(run, *arguments, **options):
    """The households that Splink's rules were written for."""
    module = runpy.run_path(str(run.shared / "peers" / "make_people.py"))
    return module["make_people"](*arguments, **options)


def link(a, b, fields=FIELDS):
    return offstat.link_records(a, b, id="id", fields=fields, seed=1, workers=1)


def errors(found, truth):
    right = len(found.links.merge(truth))
    return {
        "F1": 2 * right / max(len(found.links) + len(truth), 1),
        "false links": len(found.links) - right,
        "false expected": found.false_links,
        "missed links": len(truth) - right,
        "missed expected": found.missed_links,
    }


def papers_block(people, rng, level, overlap, common, size=90):
    """A pair of blocks with errors completely at random, linked by the posterior mode."""
    shared = round(common * size)
    drawn, files = people.sample(2 * size - shared, random_state=rng), []
    for file in (drawn[:size].copy(), drawn[-size:].copy()):
        for name, rate in TABLE_1.items():
            levels = people[name].max() + 1
            wrong = (file[name] + rng.integers(1, levels, size)) % levels
            file[name] = file[name].mask(rng.random(size) < level * rate, wrong)
        files.append(file)
    options = {"method": "fortini", "decision": "mode", "overlap": overlap, "seed": 1}
    links = offstat.link_records(*files, fields=dict.fromkeys(TABLE_1, "category"), **options).links
    right = (links["id_a"] == links["id_b"]).sum()
    return {"CMR": right / shared, "FMR": 1 - right / max(len(links), 1)}


@study(10, full=40)
def paper(run):
    """The paper's Table 2, on shiw with birthdays and marital status made up."""
    rng, people = np.random.default_rng(1), run.csv("linkage/shiw/a.csv.gz")
    people["day"], people["month"] = rng.integers([30, 12], size=(len(people), 2)).T
    people["marital"] = rng.choice(4, len(people), p=[0.5, 0.38, 0.08, 0.04])
    people = people[list(TABLE_1)].dropna().apply(lambda column: pd.factorize(column)[0])
    for case, (*setting, cmr, fmr) in enumerate(TABLE_2, 1):
        row = averaged([papers_block(people, rng, *setting) for _ in range(run.trials)])
        # The data are a stand-in, and the paper has four blocks.
        yield f"case {case}", {"CMR": near(row["CMR"], cmr, 0.1), "FMR": near(row["FMR"], fmr, 0.1)}


@study(needs="splink")
def splink(run):
    """The peer, with rules written for each case, and its links made one to one greedily."""
    for case in FILES:
        found = run.driver("record-linkage.py", "splink", run.path(f"linkage/{case}"), case)
        yield case, {"F1": found["one_to_one"]["f1"], "Brier": found["brier_one_to_one"]}


@study()
def files(run):
    """Files with known links. Brier is the squared error of the probabilities, per true link."""
    driver = runpy.run_path(str(run.shared / "peers" / "record-linkage.py"))
    for case in FILES:
        a, b, truth = driver["read_case"](run.path(f"linkage/{case}"))
        found, peer = link(a, b, list(driver["PRESETS"][case]["fields"])), stored("linkage.splink")
        row, pairs = errors(found, truth), found.pairs.assign(weight=0).eval("p = probability")
        estimate, _, lower, upper = found.summary().loc["true_links"]
        row |= {
            "F1": at_least(row["F1"], peer[case]["F1"]),
            "Brier": at_most(driver["score"](pairs, truth)["brier"], peer[case]["Brier"]),
            "estimate": estimate,
            "lower": at_most(lower, len(truth)),
            "upper": at_least(upper, len(truth)),
        }
        yield case, row


def simulated(run, cases):
    def trials():
        for size, overlap, noise in cases:
            for seed in range(100, 100 + run.trials):
                options = {"overlap": overlap, "noise": noise, "seed": seed}
                a, b, truth, population = make_people(run, size, **options)
                summary = (found := link(a, b)).summary()
                row = {
                    "links": holds(summary.loc["true_links"], len(truth)),
                    "population": holds(summary.loc["population"], population),
                }
                yield f"{size:,}, overlap {overlap}, noise {noise}", row | errors(found, truth)

    return by_case(trials(), ["links", "population"])


@study(20)
def small_files(run):
    """Coverage of the true links and of the population, and errors expected and made."""
    yield from simulated(run, [(2000, 0.6, 1), (5000, 0.02, 1)])


@long_study(20)
def large_files(run):
    """The same with 20,000 a file."""
    yield from simulated(run, [(20_000, 0.6, 1), (20_000, 0.3, 2)])


@long_study()
def calibration(run):
    """100,000 people a file: the summary beside the truth, and bands of probability."""
    a, b, truth, population = make_people(run, 100_000)
    found = link(a, b)
    yield "errors", errors(found, truth)
    for name, actual in ("true_links", len(truth)), ("population", population):
        yield name, {**found.summary().loc[name], "actual": actual}
    pairs = found.pairs.merge(truth.assign(true=1), how="left").fillna({"true": 0})
    for band, part in pairs.groupby(pd.cut(pairs["probability"], [0, 0.1, 0.5, 0.9, 0.99, 1])):
        yield str(band), {**part[["probability", "true"]].mean(), "pairs": len(part)}


@long_study(300)
def slopes(run):
    """y = x + noise. The links do not depend on x or y, so one linkage serves every draw."""
    a, b, truth, _ = make_people(run, 20_000, overlap=0.3, noise=2, seed=3)
    found, rng, rows = link(a, b), np.random.default_rng(1), []
    frames = [table.frame for table in found.files.tables]
    true, made = (
        [pd.Index(x["id"]).get_indexer(pairs[side]) for x, side in ((a, "id_a"), (b, "id_b"))]
        for pairs in (truth, found.links)
    )
    for _ in range(run.trials):
        x, own = rng.normal(size=len(a)), rng.normal(size=len(b))
        own[true[1]] = x[true[0]]
        y = own + rng.normal(size=len(b))
        frames[0]["x"], frames[1]["y"] = x, y
        slope = found.regress("y ~ x").summary().loc["x"]
        plain, covariance = np.polyfit(x[made[0]], y[made[1]], 1, cov=True)
        row = {"slope": slope["estimate"], "covers": holds(slope, 1), "plain slope": plain[0]}
        rows.append(row | {"plain covers": abs(plain[0] - 1) < 1.96 * covariance[0, 0] ** 0.5})
    yield "a slope of 1", averaged(rows, ["covers"])


@long_study()
def coarse_keys(run):
    """A sample of 1,500 against a register of 20,000, on six related categories."""
    people = offstat.generate_survey(records=30_000, fraction=1, seed=2)
    keys = ["age", "sex", "region", "marital", "education", "occupation"]
    register = people[:20_000]
    for shared in (1500, 750, 0):
        inside = register.sample(shared, random_state=1)
        sample = pd.concat([inside, people[20_000:].sample(1500 - shared, random_state=1)])
        found = offstat.link_records(sample, register, fields=keys, seed=1)
        false = (found.links["id_a"] != found.links["id_b"]).sum()
        estimate = found.summary().loc["true_links", ["estimate", "lower", "upper"]]
        made = {"links": len(found.links), "false": false, "false expected": found.false_links}
        yield f"{shared:,} in common", {**estimate, **made}


@long_study()
def duplicates(run):
    """Deduplication, with many duplicates, few and none."""
    for share in (1, 0.03, 0):
        a, b, truth, _ = make_people(run, 20_000, seed=11)
        b = b.sample(frac=share, random_state=1)
        truth = truth[truth["id_b"].isin(b["id"])]
        found = offstat.deduplicate(pd.concat([a, b]), id="id", fields=FIELDS, seed=1)
        people = {"people": len(a) + len(b) - len(truth), **found.summary().loc["people"]}
        yield f"{len(truth):,} duplicates", errors(found, truth) | people
