"""Time `geoadditive` beside mgcv's bam, in CPU seconds on one thread."""

import argparse
import os
import resource
import runpy
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from run import in_new_process

import offstat

MIDWEST = ["17", "18", "19", "20", "26", "27", "29", "31", "38", "39", "46", "55"]


def ours(data, linear, curves, options, repeats):
    """The first call's time, the median of the later ones, the peak memory and the least ESS."""
    formula, times, sizes = " + ".join([linear, *(f"s({name})" for name in curves)]), [], []
    for seed in range(1 + repeats):
        start = time.process_time()
        fit = offstat.geoadditive(data, formula=formula, **options, seed=seed, workers=1)
        times.append(time.process_time() - start)
        if fit.posterior is not None:
            sizes.append(fit.posterior.diagnostics()["ess_bulk"].min())
        del fit
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak //= 2**20 if sys.platform == "darwin" else 2**10
    return times[0], np.median(times[1:]), peak, np.median(sizes[1:]) if sizes else None


def cases(folder, large):
    """Each name, model, number of repeats, and whether bam is timed too."""
    zambia = pd.read_csv(folder / "zambia.csv")
    model = "stunting ~ employment + education + residence + sex", ["child_age", "mother_bmi"]
    options = {"area": "district", "neighbours": pd.read_csv(folder / "zambia_neighbours.csv")}
    yield "Zambia, 4,847 rows, the mode", (zambia, *model, {**options, "method": "mode"}), 9, True
    yield "Zambia, the posterior", (zambia, *model, options), 3, False
    binary = zambia.assign(stunting=(zambia["stunting"] < 0) * 1)
    logit = {**options, "family": "binomial"}
    yield "Zambia, logit, the mode", (binary, *model, {**logit, "method": "mode"}), 5, True
    if large:
        yield "Zambia, logit, the posterior", (binary, *model, logit), 1, False
        many = zambia.sample(10**6, replace=True, random_state=1)
        many["stunting"] += np.random.default_rng(1).normal(0, 3, 10**6)
        yield "1,000,000 rows, the posterior", (many, *model, options), 1, False
    counties = pd.read_csv(folder / "us_counties_1980.csv", dtype={"fips": str})
    pairs = pd.read_csv(folder / "us_counties_1980_neighbours.csv", dtype=str)
    model = "turnout ~ 1", ["college", "homeownership", "income"]
    part = counties[counties["fips"].str[:2].isin(MIDWEST)]
    options = {"area": "fips", "neighbours": pairs[pairs.isin(set(part["fips"])).all(axis=1)]}
    yield "1,055 counties, the posterior", (part, *model, options), 3, True
    options = {"area": "fips", "neighbours": pairs, "add_islands": True}
    yield "3,107 counties, the posterior", (counties, *model, options), 1, False
    if large:
        rng = np.random.default_rng(1)
        rates = np.exp(4 * (counties["turnout"] - 0.57) + rng.normal(0, 0.2, len(counties)))
        counts = counties.assign(turnout=rng.poisson(3 * rates))
        poisson = {**options, "family": "poisson"}
        yield "3,107 Poisson counts, the posterior", (counts, *model, poisson), 1, False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_args()
    bam = runpy.run_path(str(Path(__file__).parents[1] / "validation" / "geoadditive.py"))["bam"]
    print("| Case | First | Warm | Peak MB | ESS a second | bam | Ratio |\n" + "|---" * 7 + "|")
    folder = arguments.shared / "data" / "regression"
    for name, model, repeats, has_peer in cases(folder, arguments.large):
        first, warm, peak, ess = in_new_process(ours, *model, repeats)
        rate, peer = "" if ess is None else f"{ess / warm:,.0f}", " | "
        if has_peer and shutil.which("Rscript"):
            data, linear, curves, options = model
            words = options["area"], linear, curves, options.get("family", "gaussian")
            seconds = bam(arguments.shared, data, options["neighbours"], *words)["seconds"]
            peer = f"{seconds:.2g} | {seconds / warm:.1f}"
        print(f"| {name} | {first:.1f} | {warm:.2g} | {peak:,} | {rate} | {peer} |", flush=True)


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        main()
