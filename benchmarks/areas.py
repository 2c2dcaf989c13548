"""Time `aggregate_areas` beside spopt's max-p heuristic, in CPU seconds."""

import argparse
import json
import os
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from outputs import timed
from run import in_new_process

import offstat

FILES = {"ca_schools": "ca", "nc_farms": "nc", "midwest_farms": "midwest"}


def from_files(shared, name):
    folder = shared / "data" / "masking"
    data = pd.read_csv(folder / f"{name}.csv")
    data = data[data.pop("in_srs") == 1] if "in_srs" in data else data
    return name, data, pd.read_csv(folder / f"{FILES[name]}_edges.csv")


def on_grid(_, side, records):
    rng, cell = np.random.default_rng(1), np.arange(side**2).reshape(side, side)
    pairs = {"a": np.append(cell[1:], cell[:, 1:]), "b": np.append(cell[:-1], cell[:, :-1])}
    area = rng.choice(side**2, records, p=rng.dirichlet(np.ones(side**2)))
    data = pd.DataFrame({"area": area, "size": rng.lognormal(5, 1.3, records)})
    return "A grid", data, pd.DataFrame(pairs)


def spopt(options, data, pairs):
    """With one round of annealing, which is its quickest and finds no fewer regions."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "data.csv"), Path(folder, "pairs.csv")]
        for frame, file in zip((data, pairs), files, strict=True):
            frame.to_csv(file, index=False)
        driver = options.shared / "peers" / "area-aggregation.py"
        command = [options.spopt, driver, *files, data.columns[1], "3", "0.6", "99", "1"]
        runs = [subprocess.run(command, capture_output=True, check=True) for _ in range(2)]
    return min(json.loads(run.stdout)["cpu_seconds"] for run in runs)


def row(options, make, *arguments):
    name, data, pairs = make(options.shared, *arguments)
    given = {"area": "area", "value": data.columns[1], "neighbours": pairs}
    first, warm, release = timed(lambda: offstat.aggregate_areas(data, **given), 3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**10
    areas, peer = len(release.areas), ["", ""]
    if options.spopt and areas < 3000:
        seconds = spopt(options, data, pairs)
        peer = [f"{seconds:.2g}", f"{seconds / warm:.1f}"]
    cells = [f"{name}, {len(data):,} in {areas:,}", f"{first:.2g}", f"{warm:.2g}", f"{peak:,}"]
    return f"| {' | '.join(cells + peer)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and peers/")
    parser.add_argument("--spopt", help="a Python interpreter that has spopt")
    parser.add_argument("--large", action="store_true")
    options = parser.parse_args()
    cases = [(from_files, "nc_farms"), (from_files, "midwest_farms")]
    cases += [(from_files, "ca_schools"), (on_grid, 300, 1_000_000)] * options.large
    for case in cases:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["NUMBA_CACHE_DIR"] = cache
            print(in_new_process(row, options, *case), flush=True)


if __name__ == "__main__":
    main()
