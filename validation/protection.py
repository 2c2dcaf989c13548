"""Suppression, the choice of release and the weight test, against exact counts. About a minute."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import CCES5, CPS5, CPS8, population, shared_folder, show, true_correct

import offstat

SECRET = "0" * 32
LIMITS = [(0.01, 0.001), (0.004, 0.001), (0.03, None), (0.002, 0.001)]


def banded(people, width):
    return people.assign(age=np.minimum(people["age"], 80) // width)


def suppression(cps, cces):
    cases = [
        ("cps5", cps, CPS5, 10_000),
        ("cps5", cps, CPS5, 14_964),
        ("cps5, 5-year ages", banded(cps, 5), CPS5, 14_964),
        ("cces5", cces, CCES5, 6_460),
        ("cps8", cps, CPS8, 10_000),
        ("cps5", cps, CPS5, 100_000),
    ]
    for name, people, keys, records in cases:
        sample, row = people.head(records), {"case": name, "records": records}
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
        yield row | {
            "estimated": choice.candidates["correct"].item(),
            "informed": informed,
            "bound": choice.candidates["bound"].item(),
        }


def eight_candidates(cps):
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
    choices = [
        offstat.choose_release(
            cps.head(14_964),
            keys=CPS5,
            population=len(cps),
            limits={"correct": correct, "claims": claims, "k": 1},
            candidates={name: steps for name, (_, steps) in candidates.items()},
            estimands=estimands,
            secret=SECRET,
        )
        for correct, claims in LIMITS
    ]
    table = choices[0].candidates[["blanks", "correct", "claims", "sek", "pdu", "distance"]].copy()
    for name, (width, steps) in candidates.items():
        people = cps if width is None else banded(cps, width)
        data = sample = people.head(14_964)
        if steps and steps[-1]["step"] == "suppress":
            data = offstat.suppress(sample, keys=CPS5, k=steps[-1]["k"], method="source").data
        elif steps and steps[-1]["step"] == "pram":
            for column in others:
                data = offstat.pram(data, column=column, secret=SECRET).data
            data = sample[(data[others] == sample[others]).all(axis=1)]
        table.loc[name, "truth"] = true_correct(people, data, CPS5)
    show(
        "Eight candidates", table.assign(error=table["correct"] / table["truth"] - 1).reset_index()
    )
    show(
        "Choices",
        [{"limits": limits, "chosen": c.chosen} for limits, c in zip(LIMITS, choices, strict=True)],
    )


def restored_by_weight(data):
    """Blanks of region whose weight goes with just one visible region."""
    regions = data.dropna(subset="db040").groupby("rb050")["db040"].nunique()
    blank = data[data["db040"].isna()]
    return {
        "blanks of region": len(blank),
        "restored": int((blank["rb050"].map(regions) == 1).sum()),
    }


def eusilc():
    source = (shared_folder() / "data" / "households" / "eusilc.csv.gz").resolve()
    keys = ["db040", "hsize", "age", "rb090", "pb220a", "pl030"]
    yield {"release": "suppress alone"} | restored_by_weight(
        offstat.suppress(source, keys=keys).data
    )
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.toml")
        job.write_text(
            f"data = {source.as_posix()!r}\nkeys = {keys}\nweight = 'rb050'\nhousehold = 'db030'\n"
            "[limits]\ncorrect = 0.01\nclaims = 0.001\n"
        )
        offstat.publish(job, out=Path(folder, "out"))
        data = pd.read_csv(Path(folder, "out", "public", "data.csv"), na_values="(suppressed)")
    yield {"release": "publish"} | restored_by_weight(data)


def main():
    cps, cces = population("cps"), population("cces")
    show(
        "Blanks and true right matches at k = 3; the last columns are for pooled",
        suppression(cps, cces),
    )
    eight_candidates(cps)
    show("eusilc", eusilc())


if __name__ == "__main__":
    main()
