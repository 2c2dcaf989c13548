"""Time `simultaneous` beside bayesm's rivGibbs, in CPU seconds and effective draws a second."""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from outputs import ours
from run import in_new_process

import offstat
from offstat.core.errors import quietly

VALIDATION = Path(__file__).parents[1] / "validation"
REFERENCES = {
    "schooling, nearc4": 10_000,
    "catholic, linear": 4000,
    "catholic, probit": None,
    "catholic, two probits": None,
    "seven equations": None,
}
"""With bayesm's iterations, where it can fit the system."""


def generated(rows, controls, *, binary=False):
    rng, names = np.random.default_rng(1), [f"w{k}" for k in range(controls)]
    data = pd.DataFrame(rng.normal(size=(rows, controls + 2)), columns=["z", "v", *names])
    first, own = rng.normal(size=(2, rows))
    x = data["z"] + data["v"] + 0.5 * data["w0"] + first
    data["x"] = (x > 0) * 1 if binary else x
    data["y"] = 0.5 * data["x"] + data["w0"] + 0.3 * first + own
    shared = " + ".join(names)
    return data, {"equations": [f"x ~ z + v + {shared}", f"y ~ x + {shared}"]}


def measured(data, arguments, repeats):
    """The first call's time, the least of the later ones, the peak memory and the least ESS."""
    with quietly():
        row = ours("", lambda: offstat.simultaneous(data, **arguments, seed=1, workers=1), repeats)
    return (
        row["first s"],
        row["warm s"],
        row["peak MB"],
        row["answer"].diagnostics["ess_bulk"].min(),
    )


def bayesm(rscript, shared, data, equations, iterations):
    (chosen, first), (output, second) = (x.replace(" ", "").split("~") for x in equations)
    controls = second.split("+")[1:]
    instruments = [name for name in first.split("+") if name not in controls]
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "data.csv"), index=False)
        script = shared.resolve() / "peers" / "simultaneous-equations.R"
        words = [output, chosen, ",".join(instruments), ",".join(controls), str(iterations)]
        text = subprocess.check_output([rscript, script, "data.csv", *words], cwd=folder)
    found = json.loads(text)
    return found["min_ess"] / found["seconds"]


def cases(large):
    sys.path.append(str(VALIDATION))
    references = runpy.run_path(str(VALIDATION / "simultaneous.py"))["references"]()
    yield "400 rows, strong instruments", *generated(400, 1), 20_000
    for name, iterations in REFERENCES.items():
        yield name, *references[name], iterations
    if large:
        yield "1,000,000 rows x 20 controls, linear", *generated(10**6, 20), None
        yield "200,000 rows x 20 controls, probit", *generated(200_000, 20, binary=True), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--rscript", help="an Rscript that has bayesm, coda and jsonlite")
    parser.add_argument("--large", action="store_true")
    options = parser.parse_args()
    print("| Case | First | Warm | Peak MB | ESS a second | bayesm | Ratio |\n" + "|---" * 7 + "|")
    for name, data, arguments, iterations in cases(options.large):
        first, warm, peak, ess = in_new_process(measured, data, arguments, 3 if iterations else 1)
        peer = " | "
        if iterations and options.rscript:
            rate = bayesm(options.rscript, options.shared, data, arguments["equations"], iterations)
            peer = f"{rate:,.{int(rate < 10)}f} | {ess / warm / rate:,.0f}"
        row = f"| {name} | {first:.1f} | {warm:.2g} | {peak:,} | {ess / warm:,.0f} | {peer} |"
        print(row, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        main()
