"""Suppression, the choice of release (Trottini) and the weight test, against exact counts."""

import numpy as np
import pandas as pd

import offstat
from validation.figures import at_least, at_most, near
from validation.studies.known import CCES5, CPS5, CPS8, EUSILC, job_file, secret, true_correct
from validation.study import long_study, study

SECRET = secret(0)
LIMITS = [(0.01, 0.001), (0.004, 0.001), (0.03, None), (0.002, 0.001)]
EXAMPLE = pd.DataFrame(
    [("agency", 4.9, 0.001, -6.9, 0.001), ("D1", -5, 1, -7, 2), ("D2", 5, 1, 7, 2)],
    columns=["candidate", "intruder_mean", "intruder_variance", "society_mean", "society_variance"],
)
PRINTED = {"D1": {"iek": -51.96, "sek": -3.30}, "D2": {"iek": -2.96, "sek": -51.60}}


def banded(people, width):
    return people.assign(age=np.minimum(people["age"], 80) // width)


@study()
def paper(run):
    """The paper's example: risk, utility and the choice."""
    choice = offstat.choose_release(EXAMPLE, method="normal", limits={"iek": -40, "rdh": -0.8})
    for name, printed in PRINTED.items():
        row = {x: near(choice.candidates.at[name, x], y, 0.005) for x, y in printed.items()}
        yield name, row | {"chosen": near(choice.chosen == name, name == "D1", 0)}


@long_study()
def suppression(run):
    """Blanks and true right matches at k = 3. The last columns are for `pooled`."""
    cps, cces = run.population("cps"), run.population("cces")
    cases = [
        ("cps5", cps, CPS5, 10_000),
        ("cps5", cps, CPS5, 14_964),
        ("cps5, 5-year ages", banded(cps, 5), CPS5, 14_964),
        ("cces5", cces, CCES5, 6_460),
        ("cps8", cps, CPS8, 10_000),
        ("cps5", cps, CPS5, 100_000),
    ]
    for name, people, keys, records in cases:
        sample, row = people.head(records), {}
        for method in ("pooled", "source", "wildcard"):
            data = offstat.suppress(sample, keys=keys, method=method).data
            row |= {
                method: data[keys].isna().sum().sum(),
                f"{method} risk": true_correct(people, data, keys),
            }
        release = offstat.suppress(sample, keys=keys)
        choice = offstat.choose_release(
            sample,
            keys=keys,
            population=len(people),
            limits={"k": 3},
            candidates={"k": release},
            estimands=[{"by": keys[1]}],
            seed=1,
        )
        informed = true_correct(people, release.data, keys, in_order=True)
        estimated, bound = choice.candidates[["correct", "bound"]].iloc[0]
        row |= {"estimated": estimated, "informed": informed, "bound": at_least(bound, informed)}
        yield f"{name}, {records:,}", row


def eight_candidates(cps, limits):
    """The candidates, each with its age bands' width, and the choice among them."""

    def age(width):
        return {"step": "recode", "column": "age", "width": width, "top": 80}

    def suppress(k):
        return {"step": "suppress", "k": k, "method": "source"}

    others = CPS5[2:]
    pram = [{"step": "pram", "column": column} for column in others]
    candidates = {
        "original": (None, []),
        "age 5": (5, [age(5)]),
        "age 10": (10, [age(10)]),
        "age 1, k=3": (1, [age(1), suppress(3)]),
        "age 5, k=3": (5, [age(5), suppress(3)]),
        "age 5, k=5": (5, [age(5), suppress(5)]),
        "age 1, PRAM": (1, [age(1), *pram]),
        "age 5, PRAM": (5, [age(5), *pram]),
    }
    estimands = [{"by": [key]} for key in others] + [
        {"by": ["age"], "cuts": {"age": [15, 25, 45, 65]}}
    ]
    return candidates, offstat.choose_release(
        cps.head(14_964),
        keys=CPS5,
        population=len(cps),
        limits={"correct": limits[0], "claims": limits[1], "k": 1},
        candidates={name: steps for name, (_, steps) in candidates.items()},
        estimands=estimands,
        secret=SECRET,
    )


@study()
def candidates(run):
    """Estimated right matches over the true ones. The limit allows for a tenth either way."""
    cps, others, ratios = run.population("cps"), CPS5[2:], []
    tried, choice = eight_candidates(cps, LIMITS[0])
    for name, (width, steps) in tried.items():
        people = cps if width is None else banded(cps, width)
        data = sample = people.head(14_964)
        if steps and steps[-1]["step"] == "suppress":
            data = offstat.suppress(sample, keys=CPS5, k=steps[-1]["k"], method="source").data
        elif steps and steps[-1]["step"] == "pram":
            for column in others:
                data = offstat.pram(data, column=column, secret=SECRET).data
            data = sample[(data[others] == sample[others]).all(axis=1)]
        row = choice.candidates.loc[name, ["blanks", "correct", "claims", "sek", "pdu", "distance"]]
        ratios.append(row["correct"] / true_correct(people, data, CPS5))
        yield name, {**row, "ratio": ratios[-1]}
    yield "all", {"least": near(np.min(ratios), 1, 0.1), "most": near(np.max(ratios), 1, 0.1)}


@long_study()
def choices(run):
    """The choice among those candidates, by the limits on right matches and on claims."""
    for limits in LIMITS:
        yield (
            str(limits),
            {"chosen": str(eight_candidates(run.population("cps"), limits)[1].chosen)},
        )


def restored_by_weight(data):
    """Blanks of region whose weight goes with just one visible region."""
    regions = data.dropna(subset="db040").groupby("rb050")["db040"].nunique()
    blank = data[data["db040"].isna()]
    return {
        "blanks of region": len(blank),
        "restored": int((blank["rb050"].map(regions) == 1).sum()),
    }


@long_study()
def weights(run):
    """EU-SILC's blanks of region, and those that the weight restores."""
    source, keys = run.path(EUSILC), ["db040", "hsize", "age", "rb090", "pb220a", "pl030"]
    yield "suppress alone", restored_by_weight(offstat.suppress(source, keys=keys).data)
    job = f"keys = {keys}\nweight = 'rb050'\nhousehold = 'db030'\n"
    job += "[limits]\ncorrect = 0.01\nclaims = 0.001\n"
    offstat.publish(job_file(run, source, job), out=run.folder / "out")
    data = pd.read_csv(run.folder / "out" / "public" / "data.csv", na_values="(suppressed)")
    row = restored_by_weight(data)
    yield "publish", row | {"restored": at_most(row["restored"], 0)}
