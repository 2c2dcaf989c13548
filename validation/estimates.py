"""Coverage of `mean` and `regress` for each kind of step, and for chains. About 15 minutes.

Usage: python estimates.py SHARED [SAMPLES] [text that a study's name holds]
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from common import CPS5, population, show

import offstat

SAMPLES = int(sys.argv[2]) if len(sys.argv) > 2 else 80
ONLY = sys.argv[3] if len(sys.argv) > 3 else ""
RECORDS = 2000
KEYS = ["age", "sex", "area"]


def make_population(size=400_000):
    """Pay is log-normal, a score is normal, and one area holds 2% of the people."""
    rng = np.random.default_rng(1)
    age, sex = rng.integers(18, 70, size), rng.integers(0, 2, size)
    area = rng.choice(5, size, p=[0.4, 0.3, 0.18, 0.1, 0.02])
    tenure = rng.random(size) < 0.3 + 0.005 * age
    hours = rng.normal(35 + 3 * sex, 6)
    linear = 0.02 * age + 0.3 * sex + 0.15 * area + 0.4 * tenure + 0.03 * hours
    return pd.DataFrame(
        {
            "age": age,
            "sex": np.array(["f", "m"])[sex],
            "area": np.array(list("abcde"))[area],
            "tenure": np.where(tenure, "own", "rent"),
            "hours": hours,
            "score": linear + rng.normal(size=size),
            "pay": np.exp(9 + 0.5 * linear + 0.5 * rng.normal(size=size)),
            "ill": (rng.logistic(size=size) < linear - 3.5).astype(int),
        }
    )


def mean_of(column, by=()):
    return lambda data, **options: offstat.mean(data, column=column, by=by, **options)


def model(formula, family="gaussian"):
    return lambda data, **options: offstat.regress(data, formula=formula, family=family, **options)


SCORE = model("score ~ age + sex + area + tenure + hours")
LOG_PAY = model("log(pay) ~ age + sex + tenure")
ILL = model("ill ~ age + sex + area + tenure", "binomial")


def top_codes(data, rng):
    return offstat.recode(offstat.recode(data, column="pay", top=60_000), column="score", top=4.5)


def bands(data, rng):
    return offstat.recode(
        offstat.recode(data, column="age", width=10), column="pay", width=15_000, top=75_000
    )


def randomised(data, rng):
    return offstat.pram(
        offstat.pram(data, column="area", secret=rng.bytes(16)), column="sex", secret=rng.bytes(16)
    )


def suppressed(data, rng):
    return offstat.suppress(data, keys=KEYS, k=5)


def synthesized(data, rng):
    weight = "w" if data["w"].nunique() > 1 else None
    return offstat.synthesize(data, keys=KEYS, k=5, weight=weight, secret=rng.bytes(16), workers=1)


def grouped(k, columns=("score", "hours", "pay")):
    return lambda data, rng: offstat.microaggregate(data, columns=columns, k=k, method="mdav")


def chain(first, second):
    return lambda data, rng: second(first(data, rng), rng)


def age_bands(data, rng):
    return offstat.recode(data, column="age", width=5)


USUAL = {"mean by area": mean_of("score", ["area"]), "linear": SCORE, "logistic": ILL}
WITH_PAY = {"mean pay": mean_of("pay"), "pay by area": mean_of("pay", ["area"]), "log pay": LOG_PAY}
EXACT = {"mean by area": USUAL["mean by area"], "linear": SCORE}
STUDIES = {
    "bands": (bands, USUAL | WITH_PAY),
    "top codes": (top_codes, EXACT | WITH_PAY),
    "PRAM": (randomised, USUAL),
    "suppression": (suppressed, USUAL),
    "synthesis": (synthesized, USUAL),
    "microaggregation, k = 3": (grouped(3), EXACT),
    "microaggregation, k = 10": (grouped(10), EXACT),
    "microaggregation of one column": (
        grouped(5, ["pay"]),
        {"pay by area": mean_of("pay", ["area"])},
    ),
    "bands, then suppression": (chain(age_bands, suppressed), USUAL),
    "top codes, then PRAM": (chain(top_codes, randomised), EXACT),
    "PRAM, then microaggregation": (chain(randomised, grouped(5)), EXACT),
    "suppression, then microaggregation": (chain(suppressed, grouped(5)), EXACT),
}


def holds(result, truth):
    found = result.summary().reindex(truth.index)
    return (found["lower"] <= truth) & (truth <= found["upper"])


def study(name, people, protect, analyses, *, weighted, records=RECORDS, samples=SAMPLES):
    """Shares of intervals that hold the population's value: over all terms, and the worst term."""
    rng, quick = (
        np.random.default_rng(7),
        {"sampling": offstat.Sampling(chains=2), "seed": 1, "workers": 1},
    )
    truths = {label: analyse(people).summary()["estimate"] for label, analyse in analyses.items()}
    hits, plain = ({label: [] for label in analyses} for _ in range(2))
    odds = 1 + 2.0 * (people.iloc[:, -1] > 0) if weighted else pd.Series(1.0, people.index)
    odds = (odds / odds.sum()).to_numpy()
    for _ in range(samples):
        rows = rng.choice(len(people), records, p=odds)
        sample = people.iloc[rows].assign(w=1 / odds[rows])
        release = protect(sample, rng)
        with tempfile.TemporaryDirectory() as folder:
            release.save(f"{folder}/out", exact=list(people), weight="w" if weighted else None)
            loaded = offstat.load_release(f"{folder}/out")
        for label, analyse in analyses.items():
            hits[label].append(holds(analyse(loaded, **quick), truths[label]))
            plain[label].append(
                holds(analyse(sample, weight="w" if weighted else None), truths[label])
            )
    for label, found in hits.items():
        by_term = pd.concat(found, axis=1).mean(axis=1)
        yield {
            "step": name,
            "weighted": weighted,
            "estimate": label,
            "covered": by_term.mean(),
            "unprotected": np.mean(plain[label]),
            "worst": by_term.min(),
            "for": by_term.idxmin(),
        }


def run(name):
    if name in STUDIES:
        people = make_population()
        return [x for w in (False, True) for x in study(name, people, *STUDIES[name], weighted=w)]
    rich = "income_over_50k"
    analyses = {
        "by education": mean_of(rich, ["education"]),
        "by race": mean_of(rich, ["race"]),
        "logistic": model(f"{rich} ~ age + I(age**2) + C(sex) + C(race)", "binomial"),
    }

    def protect(data, rng):
        return offstat.suppress(data, keys=CPS5)

    people = population("cps")[[*CPS5, rich]]
    return list(
        study(name, people, protect, analyses, weighted=False, records=14_964, samples=SAMPLES // 4)
    )


def main():
    names = [name for name in (*STUDIES, "CPS, suppression") if ONLY in name]
    with ProcessPoolExecutor() as pool:
        for name, rows in zip(names, pool.map(run, names), strict=True):
            show(name, rows)


if __name__ == "__main__":
    main()
