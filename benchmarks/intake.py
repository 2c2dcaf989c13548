"""Time `usual_intake` beside nlme and JAGS, in CPU seconds, and compare its answers."""

import argparse
import json
import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from outputs import ours
from run import in_new_process

import offstat

DAYS = {"recall": "recall", "weekend": "weekend"}
DISEASE = {"intake": "intake", "covariates": ["age"], "outcome": "disease"}
CASES = [
    ('CCHS energy, "nci" at power 0.3', 0, {"intake": "energy", "method": "nci", "power": 0.3}),
    ("CCHS energy", 0, {"intake": "energy", "below": [1800]}),
    ("CCHS energy, weighted", 0, {"intake": "energy", "below": [1800], "weight": "weight"}),
    ("CCHS milk, in two parts", 0, {"intake": "milk"}),
    ("A disease, 20,000 people", 1, DISEASE),
    ('The same by "paper"', 1, {**DISEASE, "method": "paper"}),
]
LARGE = [
    ("CCHS egg", 0, {"intake": "egg"}),
    ("CCHS soft drinks", 0, {"intake": "soft_drink"}),
    ("A disease, 200,000 people", 10, DISEASE),
]


def recalls(folder, copies):
    if not copies:
        return pd.read_csv(folder / "cchs2015_recalls.csv")
    people = pd.concat([pd.read_csv(folder / "intake_disease_simulated.csv.gz")] * copies)
    people = people.assign(person=np.arange(len(people)))
    return pd.concat(people.assign(intake=people[day]) for day in ("day1", "day2"))


def peer(rscript, folder, *arguments):
    script, data = folder.parents[1] / "peers" / "usual-intake.R", folder / "cchs2015_recalls.csv"
    command = [rscript, script, data, "energy", "0.3", *arguments]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def agreement(fit, folder, name):
    """The largest gaps from the reference values at the mode, and from their standard errors."""
    expected = json.loads((folder / "expected_cchs2015_energy.json").read_text())[name]
    found = fit.summary().drop(["p10", "p90"])
    values, errors = (np.array(list(expected[key].values())) for key in ("estimate", "se"))
    gap, ratio = (found["estimate"] - values) / errors, found["sd"] / errors - 1
    return f"within {gap.abs().max():.2f} se of the reference; sd within {ratio.abs().max():.0%}"


def timed(folder, given, name, copies, options):
    warnings.simplefilter("ignore", offstat.OffstatWarning)
    data, days = recalls(folder, copies), {} if copies else DAYS

    def call():
        fit = offstat.usual_intake(data, person="person", **days, **options, seed=1, workers=1)
        fit.summary()
        return fit

    row = ours(name, call, 1 if copies else 3)
    fit, notes = row.pop("answer"), []
    if copies:
        slope = 100 * fit.summary().loc["slope"]
        notes.append(f"slope {slope['estimate']:.3f} ({slope['sd']:.3f}) per 100")
    elif options["intake"] != "energy":
        first = data.loc[data["recall"] == 1, options["intake"]].mean()
        notes.append(f"mean {fit.summary().iloc[0, 0] / first - 1:+.1%} on the first recalls'")
    elif "power" in options and given.rscript:
        theirs, found = peer(given.rscript, folder, "nlme"), fit.parameters["estimate"]
        gap = max(abs(found[f"{x}_variance"] - theirs[f"var_{x}"]) for x in ("between", "within"))
        notes.append(f"nlme {theirs['seconds']:.2g} s; variances within {gap:.0e}")
    elif "weight" in options:
        notes.append(agreement(fit, folder, "default_weighted"))
    elif "power" not in options:
        rate = fit.diagnostics()["ess_bulk"].min() / row["warm s"]
        notes += [agreement(fit, folder, "default"), f"{rate:,.0f} effective draws a second"]
        if given.rscript and given.jags:
            theirs = peer(given.rscript, folder, "jags", "3000")
            notes.append(f"JAGS {min(theirs['ess']) / theirs['seconds']:.1f}")
    return row | {"notes": "; ".join(notes)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/survey and peers")
    parser.add_argument("--rscript", help="an Rscript that has nlme and jsonlite")
    parser.add_argument("--jags", action="store_true", help="it has rjags too")
    parser.add_argument("--large", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache  # so the first case compiles, and the others do not
        for case in CASES + LARGE * given.large:
            row = in_new_process(timed, given.shared / "data" / "survey", given, *case)
            times = f"{row['first s']:.2g} | {row['warm s']:.2g} | {row['peak MB']:,}"
            print(f"| {row['case']} | {times} | {row['notes']} |", flush=True)


if __name__ == "__main__":
    main()
