"""Time density maps beside Kernelheaping, on one thread, and print the table's rows.

Usage: python benchmarks/density.py SHARED [--large]. The peer needs Rscript with its package.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

HOUSES, ZONES = "lucas_houses.csv.gz", "lucas_zones.geojson"
CASES = {
    "houses": "25,357 houses in cells of 2 km",
    "zones": "100 zones, read from GeoJSON",
    "sem": 'The houses, with `method="sem"`',
    "totals": "The houses, and totals with intervals for the zones",
    "counties": "3,085 counties in degrees, read from GeoJSON",
    "rounding": "`round_coordinates`, 1,000,000 points",
    "million": "That release: 300 towns in cells of 1 km",
    "command": "`offstat density --out` on the zones, with bands and maps",
    "saving": "The million, saved with bands and maps",
}
PEER = {"houses": (HOUSES, "2000"), "zones": (ZONES, "1")}


def towns():
    rng = np.random.default_rng(1)
    centres = rng.uniform(0, 3e5, (300, 2))[rng.zipf(1.3, 10**6) % 300]
    return pd.DataFrame(
        centres + 2500 * rng.standard_t(3, (10**6, 2)).clip(-20, 20), columns=["x", "y"]
    )


def prepared(case, data, out):
    import offstat

    if case == "command":
        command = [sys.executable, "-m", "offstat", "density", data / ZONES, "--count", "count"]
        return lambda: subprocess.run(
            [*command, "--out", out, "--force"], capture_output=True, check=True
        )
    if case in ("zones", "counties"):
        return lambda: offstat.density(
            data / (ZONES if case == "zones" else "us_counties.geojson"), count="count"
        )
    if case in ("houses", "sem", "totals"):
        cells = (pd.read_csv(data / HOUSES)[["x", "y"]] / 2000).round() * 2000
        options = {"x": "x", "y": "y", "rounding": 2000, "method": "sem" if case == "sem" else "em"}
        if case == "totals":
            return lambda: offstat.density(cells, **options).totals(data / ZONES)
        return lambda: offstat.density(cells, **options)
    points = towns()
    if case == "rounding":
        return lambda: offstat.round_coordinates(points, x="x", y="y", grid=1000)
    release = offstat.round_coordinates(points, x="x", y="y", grid=1000)
    if case == "saving":
        return lambda: offstat.density(release).save(out, force=True)
    return lambda: offstat.density(release)


def timed(case, data):
    """In a process of its own, so that the first call loads its libraries."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        call, seconds = prepared(case, data, Path(folder) / "map"), []
        for _ in range(2 if case in ("command", "saving") else 4):
            start = time.process_time() + sum(os.times()[2:4])
            call()
            seconds.append(time.process_time() + sum(os.times()[2:4]) - start)
    whose = resource.RUSAGE_CHILDREN if case == "command" else resource.RUSAGE_SELF
    return seconds[0], min(seconds[1:]), resource.getrusage(whose).ru_maxrss / 2**10


def output_of(*command):
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run(command, capture_output=True, text=True, env=one_thread)
    if run.returncode:
        raise SystemExit(run.stderr)
    return json.loads(run.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--case", choices=CASES)
    arguments = parser.parse_args()
    data = arguments.shared / "data" / "spatial"
    if arguments.case:
        print(json.dumps(timed(arguments.case, data)))
        return
    print("| Case | First | Warm | Peak MB | Kernelheaping | Ratio |\n|---|---|---|---|---|---|")
    for case, title in CASES.items():
        if case == "saving" and not arguments.large:
            continue
        first, warm, peak = output_of(sys.executable, __file__, arguments.shared, "--case", case)
        peer = "| |"
        if case in PEER and shutil.which("Rscript"):
            driver, (name, option) = arguments.shared / "peers" / "rounded-density.R", PEER[case]
            seconds = output_of("Rscript", driver, data / name, option)["cpu_seconds"]
            peer = f"{seconds:.1f} | {seconds / warm:.0f} |"
        print(f"| {title} | {first:.2g} | {warm:.2g} | {peak:.0f} | {peer}", flush=True)


if __name__ == "__main__":
    main()
