"""Time `interval_mean` beside JAGS, in CPU seconds on one thread."""

import argparse
import json
import resource
import subprocess
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import offstat


def row(name, data, repeats, jags=None, **options):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        offstat.interval_mean(
            data, answer="answer", lower="lower", upper="upper", **options
        ).summary()
        seconds.append(time.process_time() - start)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**10
    peer = f"{jags:.2g} | {jags / min(seconds):.0f}" if jags else "|"
    print(f"| {name} | {min(seconds):.2g} | {memory} | {peer} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--rscript", help="an Rscript that has rjags and jsonlite")
    options = parser.parse_args()
    warnings.simplefilter("ignore", offstat.OffstatWarning)
    path, jags = options.shared / "data" / "survey" / "intervals_simulated.csv", None
    if options.rscript:
        driver = options.shared / "peers" / "respondent-intervals.R"
        output = subprocess.check_output([options.rscript, driver, path, "20000", "collapsed"])
        jags = json.loads(output)["seconds"]
    small = pd.read_csv(path)
    print("| Case | Warm | Peak MB | JAGS | Ratio |\n|---|---|---|---|---|")
    row("300 answers, the default", small, 10)
    row(
        "`hierarchical` with `kappa=1`, which is JAGS's model",
        small,
        10,
        jags,
        method="hierarchical",
        kappa=1,
    )
    row("`hierarchical`", small, 10, jags, method="hierarchical")
    row("`paper`", small, 10, jags, method="paper", delta=1000, phi=1e8)
    rng, size = np.random.default_rng(1), 1_000_000
    large = pd.read_csv(path.with_name("intervals_income_simulated.csv")).sample(
        size, replace=True, random_state=1
    )
    large = large.mul(rng.lognormal(0, 0.1, size), axis=0).assign(
        group=rng.integers(100, size=size)
    )
    row("1,000,000, weighted", large, 2, weight="weight")
    row("The same, `hierarchical` with no weights", large, 1, method="hierarchical")
    large.loc[large["true_value"] > 200_000, ["answer", "lower", "upper"]] = [
        np.nan,
        200_000,
        np.nan,
    ]
    row(
        "The same, weighted, with an open bracket and 100 groups",
        large,
        1,
        weight="weight",
        by=["group"],
    )


if __name__ == "__main__":
    main()
