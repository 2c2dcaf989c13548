"""Time statistical matching on one thread, and print the rows of the table in performance.md.

Each case runs in its own process: once with nothing compiled, and then warm.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd

X7 = ["c.age", "sex", "edu7", "marital", "hsize5", "area5", "urb"]
ZEROS = [
    "c.neti != '(-Inf,0]' or labour5 not in [1, 4]",
    "labour5 != 3 or c.neti not in ['(25,35]', '(35, Inf]']",
]
LESS = "P(c.neti == '(10,15]' and labour5 == 2) <= P(c.neti == '(10,15]' and labour5 == 1)"
CLASSES, GOWER = ["sex", "area5"], ["age", "hsize", "marital", "edu7"]
TARGET = "labour5 == 1 and c.neti == '(-Inf,0]'"

# By name: the records of a generated file (or the samp files), and the options to match and fuse.
CASES = {
    "Bounds, 2 common variables": (None, {"common": X7[:2]}, None),
    "The same by the plug-in": (None, {"common": X7[:2], "method": "plug_in"}, None),
    "Bounds, 5 common variables": (None, {"common": X7[:5]}, None),
    "Bounds, 7 common variables": (None, {}, None),
    "The same by the plug-in, with 7": (None, {"method": "plug_in"}, None),
    "The same by networks": (None, {"method": "network"}, None),
    "The same with 4 zeros and an inequality": (None, {"constraints": [*ZEROS, LESS]}, None),
    "Nearest donor on age, within classes": (None, {}, {"by": CLASSES, "on": "age"}),
    "Nearest donor on 4 variables": (None, {}, {"by": CLASSES, "on": GOWER}),
    "Each donor once": (None, {}, {"method": "once", "by": CLASSES, "on": GOWER}),
    "25 copies across the range": (None, {}, {"method": "range", "target": TARGET}),
    "Bounds, 100,000 a file": (100_000, {}, None),
    "Nearest donor, 100,000 a file": (100_000, {}, {}),
}
LARGE = {
    "Bounds, 1,000,000 a file": (1_000_000, {}, None),
    "Nearest donor, 1,000,000 a file": (1_000_000, {}, {}),
}


def measure(shared, name):
    import offstat

    warnings.simplefilter("ignore", offstat.OffstatWarning)
    records, matching, fusing = (CASES | LARGE)[name]
    if records:
        a, b = (offstat.generate_survey(records=records, seed=seed) for seed in (1, 2))
        common = ["age", "sex", "region", "marital", "education", "household_size"]
        names = {"y": "occupation", "z": "health", "common": common}
        names |= {"weight": "weight", "cluster": "household"}
    else:
        files = (shared / "data" / "networks" / f"samp_{x}.csv.gz" for x in "ab")
        a, b = (pd.read_csv(path, dtype={"marital": str, "edu7": str}) for path in files)
        names = {"y": "c.neti", "z": "labour5", "common": X7}
    match = None if fusing is None else offstat.match_surveys(a, b, **names)
    seconds = []
    for seed in range(2 if records else 4):
        start = time.process_time()
        if match is None:
            _ = offstat.match_surveys(a, b, **names | matching, seed=seed).bounds
        else:
            _ = match.fuse(**fusing, seed=seed).data
        seconds.append(time.process_time() - start)
    return [
        seconds[0],
        min(seconds[1:]),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--large", action="store_true", help="Add a million records a file.")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(json.dumps(measure(options.shared, options.case)))
        return
    print("| Case | First | Warm | Peak MB |\n|---|---|---|---|")
    for name in CASES | (LARGE if options.large else {}):
        with tempfile.TemporaryDirectory() as cache:
            settings = {
                "NUMBA_CACHE_DIR": cache,
                "OMP_NUM_THREADS": "1",
                "OPENBLAS_NUM_THREADS": "1",
            }
            command = [sys.executable, __file__, str(options.shared), "--case", name]
            first, warm, memory = json.loads(
                subprocess.check_output(command, env=os.environ | settings)
            )
        print(f"| {name} | {first:.2g} | {warm:.2g} | {memory:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
