"""Coverage of `tabulate`'s intervals, over the cells that expect 10 records or more."""

import itertools
from collections import defaultdict

import numpy as np
import pandas as pd

import offstat
from validation.figures import averaged, holds
from validation.studies.known import CCES5, CPS5, CPS8
from validation.study import long_study, study

KEPT = {"cps": "income_over_50k", "cces": "party"}


def covered(release, people, by, records, **options):
    """For each large enough cell, whether its interval holds the population's share."""
    table = offstat.tabulate(release, by=by, seed=1, **options).table.set_index(by)
    truth = people.groupby(by, observed=True).size() / len(people)
    truth = truth[truth * records >= 10]
    return list(holds(table.reindex(truth.index), truth))


def repeated(trial, samples):
    """`trial(rng)` yields (kind of table, hits) for one sample. "covers" pools the kinds."""
    rng, trials = np.random.default_rng(2024), []
    for _ in range(samples):
        hits = defaultdict(list)
        for kind, found in trial(rng):
            hits[kind] += found
        shares = {kind: np.mean(found) for kind, found in hits.items()}
        trials.append({"covers": np.mean([*shares.values()])} | shares)
    return averaged(trials, trials[0])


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


def randomised(people, rng, records):
    sample = people.sample(records, random_state=rng)
    release = offstat.pram(sample, column="race", secret=rng.bytes(16))
    return offstat.pram(release, column="education", secret=rng.bytes(16))


def randomisation(people, records=5000):
    def trial(rng):
        release = randomised(people, rng, records)
        yield "one-way", covered(release, people, ["race"], records)
        yield "key by kept", covered(release, people, ["race", KEPT["cps"]], records)
        yield "key by key", covered(release, people, ["race", "education"], records)

    return trial


def then_suppressed(people, records=5000):
    def trial(rng):
        release = offstat.suppress(randomised(people, rng, records), keys=CPS5)
        yield "key by key", covered(release, people, ["education", "sex"], records)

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


@study(6, full=12)
def cps(run):
    """Samples of cps after suppression, and five times as many after PRAM."""
    people, rng = run.population("cps"), np.random.default_rng(1)
    yield "suppression", repeated(suppression(people, CPS5, KEPT["cps"], 14_964), run.trials)
    yield "PRAM", repeated(randomisation(people), 5 * run.trials)
    naive = [covered(randomised(people, rng, 5000).data, people, ["race"], 5000) for _ in range(10)]
    yield "PRAM, uncorrected", {"one-way": np.mean(naive)}


@long_study(12)
def others(run):
    """Other keys, populations, steps and designs."""
    cps, cces = run.population("cps"), run.population("cces")
    for case, trial in {
        "PRAM, then suppression": then_suppressed(cps),
        "ten-year bands, cut at 15, 25, 45 and 65": divided_bands(cps),
        "suppression, cces5, 6,460": suppression(cces, CCES5, KEPT["cces"], 6_460),
        "suppression, cps8, 10,000": suppression(cps, CPS8, KEPT["cps"], 10_000),
        "suppression, weighted households, 8,000": household_survey(),
    }.items():
        yield case, repeated(trial, run.trials)
