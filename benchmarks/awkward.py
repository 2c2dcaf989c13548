"""The main path on files of awkward shapes, and `publish` on a census."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from measuring import OFFSTAT, SEED, Case, best, timed_command

import offstat
from offstat.workflow.examples.base import SECRET

RECORDS = 5000
KEYS = ["sex", "region", "marital", "education"]
AMOUNTS = ["income", "household_income"]
CENSUS_KEYS = ["age", *KEYS, "occupation"]
PIECE = 250_000


def ordinary(survey, rng):
    return survey, KEYS


def many_keys(survey, rng):
    known = ["age", "occupation", "birth_country", "household_size", "activity", "health"]
    more = {f"answer_{n}": rng.binomial(n, 0.2, len(survey)) for n in range(1, 6)}
    return survey.assign(**more), [*KEYS, *known, *more]


def many_levels(survey, rng):
    survey = offstat.generate_survey(records=20_000, seed=SEED)
    postcodes = [f"P{n % 10_000:04}" for n in rng.permutation(len(survey))]
    return survey.assign(postcode=postcodes), ["postcode", "sex", "marital"]


def many_columns(survey, rng):
    items = pd.DataFrame(rng.integers(5, size=(len(survey), 500 - survey.shape[1])))
    return pd.concat([survey, items.add_prefix("item_")], axis=1), KEYS


def skewed(survey, rng):
    tails = {name: np.round(survey[name] * rng.pareto(0.7, len(survey)), 2) for name in AMOUNTS}
    regions = [f"R{n}" for n in np.minimum(rng.zipf(2.5, len(survey)), 200)]
    weights = np.round(1 + 20 * rng.lognormal(0, 1.5, len(survey)), -1) + 1
    return survey.assign(**tails, region=regions, weight=weights), KEYS


def blanks(survey, rng):
    holed = {name: survey[name].mask(rng.random(len(survey)) < 0.4) for name in KEYS + AMOUNTS}
    return survey.assign(**holed), KEYS


def long_text(survey, rng):
    words = np.array(["the", "house,", '"rent"', "was", "paid", "for", "naïve", "Jürgen", "\n"])
    remarks = [" ".join(rng.choice(words, 400)) for _ in range(len(survey))]
    labels = {name: survey[name] + " as the register describes it" * 10 for name in KEYS}
    return survey.assign(**labels, remarks=remarks), KEYS


SHAPES = {
    "Ordinary, 4 keys": ordinary,
    "15 keys": many_keys,
    "A key of 10,000 levels, in 20,000 records": many_levels,
    "500 columns": many_columns,
    "Very skewed keys, amounts and weights": skewed,
    "40% blank": blanks,
    "Labels of 300 characters, remarks of 2,000": long_text,
}


def _job(keys, **roles):
    job = {"data": "survey.csv", "keys": keys, "weight": "weight", "limits": {"correct": 0.02}}
    Path("job.toml").write_text(tomli_w.dumps(job | roles))


def _call(function, frame, keys):
    if function == "assess_risk":
        return partial(offstat.assess_risk, frame, keys=keys, weight="weight", seed=SEED)
    if function == "suppress":
        return partial(offstat.suppress, frame, keys=keys)
    if function == "microaggregate":
        return partial(offstat.microaggregate, frame, columns=AMOUNTS, seed=SEED)
    if function == "tabulate":
        release = offstat.suppress(frame, keys=keys, weight="weight")
        return partial(offstat.tabulate, release, by=["sex", "marital"], seed=SEED)
    frame.to_csv("survey.csv", index=False)
    if function == "read_table":
        return partial(offstat.read_table, "survey.csv")
    _job(keys, keep=["tenure", *frame.filter(like="item_")])
    return partial(offstat.publish, "job.toml", out="out", force=True, secret=SECRET)


FUNCTIONS = ("read_table", "assess_risk", "suppress", "microaggregate", "tabulate", "publish")


def measure(function, shape, place):
    survey = offstat.generate_survey(records=RECORDS, seed=SEED)
    call = _call(function, *shape(survey, np.random.default_rng(SEED)))
    start = time.perf_counter()
    try:
        yield {"call": best(call, enough=1.5)[0]}
    except offstat.OffstatError as error:
        yield {"refusal": str(error), "call": {"wall": time.perf_counter() - start}}


def census(records, place):
    """The file is written in pieces, so that making it takes less memory than publishing it."""
    records //= 1000 if place.is_trial else 1
    for number, start in enumerate(range(0, records, PIECE)):
        piece = offstat.generate_survey(records=min(PIECE, records - start), seed=SEED + number)
        piece = piece[[*CENSUS_KEYS, "tenure", "health", "weight"]]
        piece.to_csv("survey.csv", mode="a", header=not number, index=False)
    _job(CENSUS_KEYS, keep=["tenure", "health"])
    used = timed_command(*OFFSTAT, "publish", "job.toml", "--out=out", f"--secret={SECRET}")
    yield {"command": used | {"count": records}}


CASES = [
    Case("shapes", function, title, partial(measure, function, shape), 30)
    for title, shape in SHAPES.items()
    for function in FUNCTIONS
]
CENSUS = [
    Case("census", "publish", f"{records:,} records", partial(census, records), 3600)
    for records in (1_000_000, 10_000_000)
]
