"""Coverage of `tabulate`'s 95% intervals over repeated samples. About 5 minutes.

Each figure is a mean over the cells that expect 10 records or more.
"""

import itertools
import sys

import numpy as np
import pandas as pd
from common import CCES5, CPS5, CPS8, population, show

import offstat

SAMPLES = int(sys.argv[2]) if len(sys.argv) > 2 else 12
KEPT = {"cps": "income_over_50k", "cces": "party"}


def covered(release, people, by, records, **options):
    """For each large enough cell, whether its interval holds the population's share."""
    table = offstat.tabulate(release, by=by, seed=1, **options).table.set_index(by)
    truth = people.groupby(by, observed=True).size() / len(people)
    truth = truth[truth * records >= 10]
    table = table.reindex(truth.index)
    return list((table["lower"] <= truth) & (truth <= table["upper"]))


def study(name, trial):
    """Run `trial(rng)`, which yields (kind of table, hits), on repeated samples."""
    rng, hits = np.random.default_rng(2024), {}
    for _ in range(SAMPLES):
        for kind, found in trial(rng):
            hits.setdefault(kind, []).extend(found)
    show(name, [{kind: np.mean(found) for kind, found in hits.items()}])


def suppression(people, keys, kept, records):
    def trial(rng):
        release = offstat.suppress(people.sample(records, random_state=rng), keys=keys)
        pairs = list(itertools.combinations(keys, 2))
        for key in keys:
            yield "one-way", covered(release, people, [key], records)
        yield "key by kept", covered(release, people, [rng.choice(keys).item(), kept], records)
        for pair in rng.choice(pairs, 4, replace=False).tolist():
            yield "key by key", covered(release, people, pair, records)

    return trial


def randomisation(people, records=5000):
    def trial(rng):
        for _ in range(10):
            sample = people.sample(records, random_state=rng)
            release = offstat.pram(sample, column="race", secret=rng.bytes(16))
            release = offstat.pram(release, column="education", secret=rng.bytes(16))
            yield "one-way", covered(release, people, ["race"], records)
            yield "uncorrected", covered(release.data, people, ["race"], records)
            yield "by kept", covered(release, people, ["race", KEPT["cps"]], records)
            yield "both randomised", covered(release, people, ["race", "education"], records)
        chained = offstat.suppress(release, keys=CPS5)
        yield "then suppressed", covered(chained, people, ["education", "sex"], records)

    return trial


def divided_bands(people, records=15_000):
    cuts = [15, 25, 45, 65]
    edges = ["(-inf, 15)", "[15, 25)", "[25, 45)", "[45, 65)", "[65, inf)"]
    classes = people.assign(age=np.array(edges)[np.digitize(people["age"], cuts)])

    def trial(rng):
        release = offstat.recode(people.sample(records, random_state=rng), column="age", width=10)
        for by in (["age"], ["age", "sex"], ["age", "marital"], ["age", "education"]):
            yield " by ".join(by), covered(release, classes, by, records, cuts={"age": cuts})

    return trial


def household_survey(records=8000):
    """Whole households, sampled at rates that differ by stratum, with their numbers left out."""
    people = offstat.generate_survey(records=600_000, fraction=1, seed=5).drop(columns="weight")
    homes = people.groupby("household")["stratum"].first()
    rate = homes.map(homes.value_counts() ** -0.5)
    rate *= records / len(people) / rate.mean()
    keys = ["age", "sex", "region", "marital", "education"]

    def trial(rng):
        chosen = rate[rng.random(len(rate)) < rate]
        sample = people.merge(pd.DataFrame({"w": 1 / chosen}), on="household")
        release = offstat.suppress(sample, keys=keys, locked=["region"]).cleared_for_public(
            columns=["tenure"], weight="w", household="household"
        )
        for by in (
            ["region"],
            ["age"],
            ["marital"],
            ["region", "tenure"],
            ["age", "sex"],
            ["region", "education"],
        ):
            yield " by ".join(by), covered(release, people, by, records)

    return trial


def main():
    cps, cces = population("cps"), population("cces")
    study("PRAM, 5,000 of cps", randomisation(cps))
    study("Ten-year bands cut at 15, 25, 45 and 65", divided_bands(cps))
    study("Suppression, cps5, 14,964", suppression(cps, CPS5, KEPT["cps"], 14_964))
    study("Suppression, cces5, 6,460", suppression(cces, CCES5, KEPT["cces"], 6_460))
    study("Suppression, cps8, 10,000", suppression(cps, CPS8, KEPT["cps"], 10_000))
    study("Suppression, weighted households, 8,000", household_survey())


if __name__ == "__main__":
    main()
