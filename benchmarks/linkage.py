"""Link and deduplicate beside Splink, on one thread, and print the accuracy and CPU seconds.

Splink runs with the tuned rules of SHARED/peers/record-linkage.py, whose scoring serves both tools.
"""

import argparse
import functools
import json
import os
import resource
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

STORED = ("febrl4", "febrl4_hard", "census_cis", "shiw")


def f1(id_a, id_b, truth):
    found = {frozenset(pair) for pair in zip(id_a, id_b, strict=True)}
    true = {frozenset(pair) for pair in truth.to_numpy(object).tolist()}
    return 2 * len(found & true) / (len(found) + len(true))


def ours(driver, task, a, b, truth, preset, repeats):
    import offstat

    tables, seconds = (a, b) if task == "link_records" else (pd.concat([a, b]),), []
    for _ in range(repeats):
        found = pairs = links = None
        start = time.process_time()
        found = getattr(offstat, task)(
            *tables, id="id", fields=list(preset["fields"]), workers=1, seed=1
        )
        pairs, links = found.pairs, found.links
        seconds.append(time.process_time() - start)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    scores = driver["score"](pairs.assign(p=pairs["probability"], weight=0), truth)
    return {
        "F1": f1(links["id_a"], links["id_b"], truth),
        "Brier": scores["brier"],
        "first s": seconds[0],
        "warm s": min(seconds[1:]),
        "peak MB": round(memory),
    }


def splink(driver, task, a, b, truth, preset, repeats):
    """Links are made one to one greedily. Duplicates get the threshold that the truth favours."""
    import splink

    if task == "deduplicate":
        settings, linker = splink.SettingsCreator, splink.Linker
        splink.SettingsCreator = lambda **x: settings(**x | {"link_type": "dedupe_only"})
        splink.Linker = lambda tables, *rest, **x: linker(tables[0], *rest, **x)
        a, b = pd.concat([a, b], ignore_index=True), b[:1]
    steps = driver["run_splink"](a, b, preset, 1)
    next(steps)
    start = time.process_time()
    pairs = next(steps)
    seconds = time.process_time() - start
    if task == "link_records":
        scores = driver["score"](pairs, truth)
        best = {"F1": scores["one_to_one"]["f1"], "Brier": scores["brier_one_to_one"]}
    else:
        cuts = [pairs[pairs["weight"] > bits] for bits in np.arange(0, 24)]
        each = [f1(cut["id_a"], cut["id_b"], truth) for cut in cuts]
        best = {"F1": each[0], "best F1": max(each)}
    return {f"Splink {name}": value for name, value in {**best, "s": seconds}.items()}


def measure(python, tool, shared, task, folder, preset, scratch):
    """Run one tool in a new process, with an empty kernel cache."""
    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        command = [python, __file__, shared, "--run", tool, task, folder, preset]
        environment = os.environ | threads | {"NUMBA_CACHE_DIR": cache}
        run = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
    return json.loads(run.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and peers/")
    parser.add_argument("--splink", help="a Python that has splink, pandas and pyarrow")
    parser.add_argument("--large", action="store_true", help="add a million people, without Splink")
    parser.add_argument("--run", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        warnings.simplefilter("ignore")
        tool, task, folder, preset = options.run
        driver = runpy.run_path(str(options.shared / "peers" / "record-linkage.py"))
        case = driver["read_case"](folder)
        print(json.dumps(globals()[tool](driver, task, *case, driver["PRESETS"][preset], 2)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        cases = [("link_records", options.shared / "data" / "linkage" / x, x) for x in STORED]
        for size in ["100000", "1000000"][: 1 + options.large]:
            script = [options.shared / "peers" / "make_people.py", Path(scratch, size), size]
            subprocess.run([sys.executable, *script], check=True, stdout=subprocess.DEVNULL)
            cases.append(("link_records", Path(scratch, size), "people"))
        cases.append(("deduplicate", Path(scratch, "100000"), "people"))
        rows = []
        for task, folder, preset in cases:
            print(task, folder.name, file=sys.stderr)
            run = functools.partial(
                measure,
                shared=options.shared,
                task=task,
                folder=folder,
                preset=preset,
                scratch=scratch,
            )
            rows.append({"task": task, "case": folder.name} | run(sys.executable, "ours"))
            if options.splink and folder.name != "1000000":
                rows[-1] |= run(options.splink, "splink")
    print(pd.DataFrame(rows).to_string(index=False, na_rep="", float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
