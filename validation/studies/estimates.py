"""Coverage of `mean` and `regress` from saved releases, for each kind of step and for chains."""

import numpy as np
import pandas as pd

import offstat
from validation.figures import averaged, by_case, holds
from validation.studies.known import CPS5
from validation.study import long_study, study

RECORDS = 2000
KEYS = ["age", "sex", "area"]
TRUTHS = {}
"""By analysis, its estimates from the whole of the study's population."""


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
STEPS = {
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


def sampled(run, people, protect, analyses, *, weighted, records=RECORDS, seed=7):
    """For each sample, by analysis: whether each term is covered, and the same unprotected."""
    rng, weight = np.random.default_rng(seed), "w" if weighted else None
    quick = {"sampling": offstat.Sampling(chains=2), "seed": 1, "workers": 1}
    for analyse in set(analyses.values()) - set(TRUTHS):
        TRUTHS[analyse] = analyse(people).summary()["estimate"]
    truths = {label: TRUTHS[analyse] for label, analyse in analyses.items()}
    odds = 1 + 2.0 * (people.iloc[:, -1] > 0) if weighted else pd.Series(1.0, people.index)
    odds = (odds / odds.sum()).to_numpy()
    for _ in range(run.trials):
        rows = rng.choice(len(people), records, p=odds)
        sample = people.iloc[rows].assign(w=1 / odds[rows])
        protect(sample, rng).save(run.folder / "out", exact=list(people), weight=weight, force=True)
        loaded = offstat.load_release(run.folder / "out")
        yield {
            label: [
                holds(result.summary().reindex(truths[label].index), truths[label])
                for result in (analyse(loaded, **quick), analyse(sample, weight=weight))
            ]
            for label, analyse in analyses.items()
        }


def pooled(trial):
    ours, plain = (pd.concat(hits).mean() for hits in zip(*trial.values(), strict=True))
    return {"covers": ours, "unprotected": plain}


def by_analysis(case, trials):
    trials = list(trials)
    for label in trials[0]:
        by_term = pd.concat([trial[label][0] for trial in trials], axis=1).mean(axis=1)
        row = averaged([pooled({label: trial[label]}) for trial in trials], ["covers"])
        yield f"{case}: {label}", row | {"worst": by_term.min(), "for": str(by_term.idxmin())}


@study(8)
def steps(run):
    """Every step, pooled over terms and analyses. Every other step's samples are weighted."""
    people = make_population()
    trials = (
        (name, pooled(trial))
        for place, (name, step) in enumerate(STEPS.items())
        for trial in sampled(run, people, *step, weighted=place % 2, seed=place)
    )
    yield from by_case(trials, ["covers"])


@study(100)
def microaggregation(run):
    """A linear regression after microaggregation at k = 3."""
    trials = sampled(run, make_population(), grouped(3), {"linear": SCORE}, weighted=False)
    yield from by_analysis("k = 3", trials)


@long_study(80)
def each_step(run):
    """Every step and analysis, unweighted and weighted, with the worst term."""
    people = make_population()
    for name, step in STEPS.items():
        for weighted in (False, True):
            trials = sampled(run, people, *step, weighted=weighted)
            yield from by_analysis(name + ", weighted" * weighted, trials)


@long_study(20)
def cps(run):
    """High earners in samples of 14,964 from cps, after suppression."""
    rich = "income_over_50k"
    analyses = {
        "by education": mean_of(rich, ["education"]),
        "by race": mean_of(rich, ["race"]),
        "logistic": model(f"{rich} ~ age + I(age**2) + C(sex) + C(race)", "binomial"),
    }

    def protect(data, rng):
        return offstat.suppress(data, keys=CPS5)

    people = run.population("cps")[[*CPS5, rich]]
    trials = sampled(run, people, protect, analyses, weighted=False, records=14_964)
    yield from by_analysis("cps5", trials)
