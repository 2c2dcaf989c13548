"""Time `noisy_counts` and `change_support` beside tobler and JAGS, in CPU seconds."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from outputs import ours
from run import in_new_process

import offstat
from offstat.core.diagnostics import ess_bulk

sys.path.append(str(Path(__file__).parents[1] / "validation"))
from support import layers, papers_draws, with_noise

TOBLER = """
import sys, time, geopandas, tobler
source, target = map(geopandas.read_file, sys.argv[1:])
times = []
for _ in range(4):
    start = time.process_time()
    tobler.area_weighted.area_interpolate(source, target, extensive_variables=["z"])
    times.append(time.process_time() - start)
print(min(times))
"""
NOISE, BOTH = offstat.Laplace(48), {"covariates": ["prev", "pop"]}
CASES = [
    ("Area weighting, 77 zones to 40", 0, 1, {"method": "area"}),
    ("Area weighting, 3,085 counties to 400 zones", 2, 4, {"method": "area"}),
    ("The default, 77 zones to 40", 0, 1, BOTH),
    ("The default, 3,085 counties to 400 zones", 2, 4, BOTH),
]
LARGE = [
    ("Area weighting, 1,000 zones to 400", 3, 4, {"method": "area"}),
    ("The default, 1,000 zones to a grid of 20 km", 3, None, {"grid": 20_000}),
    ("The paper's model, 3,085 counties to 400 zones", 2, 4, {"method": "paper", **BOTH}),
]


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def moving(folder, tobler, name, source, target, options):
    found = layers(folder)
    source, target = with_noise(found[source], "count", NOISE, 1), target and found[target]
    is_area = options.get("method") == "area"
    row = ours(
        name,
        lambda: offstat.change_support(
            source, target, value="z", noise=NOISE, seed=1, workers=1, **options
        ),
        3 if is_area else 1,
    )
    if tobler and is_area:
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, f"{role}.gpkg") for role in ("source", "target")]
            for layer, path in zip((source, target), paths, strict=True):
                layer.to_file(path)
            seconds = float(output(tobler, "-c", TOBLER, *paths))
        row["peer"] = f"tobler {seconds:.2g}, {seconds / row['warm s']:.1f} times as long"
    return row | {"answer": None}


def paper(folder, rscript):
    row = ours("The paper's model, 77 zones", lambda: papers_draws(folder, 1))
    rate = ess_bulk(row.pop("answer")).min() / row["warm s"]
    row["case"] += f": {rate:,.0f} effective draws a second"
    if rscript:
        script = folder.parents[1] / "peers" / "change-of-support.R"
        run = output(rscript, script, folder / "design.csv", "48", "10000", "mixture", "1e6")
        theirs = json.loads(run)["min_ess_per_second"]
        row["peer"] = f"JAGS {theirs:,.0f} a second, {rate / theirs:.0f} times as long"
    return row


def counting(records, areas):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"area": rng.integers(areas, size=records)})
    data["age"] = rng.integers(20, size=records)
    levels = {"area": range(areas), "age": range(20)}
    name = f"`noisy_counts`, {records:,} records in {20 * areas:,} cells"
    row = ours(name, lambda: offstat.noisy_counts(data, by=[*levels], levels=levels, epsilon=1), 1)
    return row | {"answer": None}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/spatial and peers")
    parser.add_argument("--tobler", help="a Python that has tobler")
    parser.add_argument("--rscript", help="an Rscript that has rjags, coda and jsonlite")
    parser.add_argument("--large", action="store_true")
    given = parser.parse_args()
    folder = given.shared / "data" / "spatial"
    jobs = [(counting, 1_000_000, 5_000), (paper, folder, given.rscript)]
    jobs += [(moving, folder, given.tobler, *case) for case in CASES + LARGE * given.large]
    for job in jobs:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["NUMBA_CACHE_DIR"] = cache
            row = in_new_process(*job)
        times = f"{row['first s']:.2g} | {row['warm s']:.2g} | {row['peak MB']:,}"
        print(f"| {row['case']} | {times} | {row.get('peer', '')} |", flush=True)


if __name__ == "__main__":
    main()
