"""Time `learn_network` beside bnlearn and pyAgrum, in CPU seconds."""

import argparse
import json
import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from outputs import ours, timed
from run import in_new_process

import offstat
from offstat.stats.networks.search import order_search


def peer(program, script, data, methods):
    """By method, a peer's seconds and score."""
    run = subprocess.run([program, script, data, methods], capture_output=True, check=True)
    found = json.loads(run.stdout)
    name = found["peer"].split()[0].replace("agrum", "Agrum")
    return {f"{name} {method}": found[method] for method in methods.split(",")}


def show(case, seconds, score=None, peak=None):
    score, peak = "" if score is None else f"{score:,.2f}", "" if peak is None else f"{peak:,}"
    print(f"| {case} | {seconds} | {score} | {peak} |", flush=True)


def searches(name, given):
    path = given.shared / "data" / "networks" / f"{name}.csv.gz"
    frame = pd.read_csv(path, dtype="category", keep_default_na=False, na_values=[""]).dropna()
    for case, options in [
        ("one round", {"alpha": 1, "rounds": 1}),
        ("alpha 1", {"alpha": 1}),
        ("choosing alpha", {}),
    ]:
        row = ours(case, lambda x=options: offstat.learn_network(frame, seed=1, **x))
        network, seconds = row["answer"], f"{row['warm s']:.2g}"
        if row["first s"] > row["warm s"] + 2:
            seconds += f"; first {row['first s']:.2g}"
        if "rounds" in options:
            search = network.survey.sample, 1, network.learner.rules
            _, alone, _ = timed(
                lambda x=search: order_search(*x, np.random.default_rng(1), rounds=1), 5
            )
            seconds += f" ({alone:.2g})"
        show(f"{name}, {case}", seconds, network.score, row["peak MB"])
    peers, script = {}, given.shared / "peers" / "survey-networks"
    if given.rscript:
        methods = "hc,tabu" + ",restart" * given.large
        peers |= peer(given.rscript, script.with_suffix(".R"), path, methods)
    if given.pyagrum:
        peers |= peer(given.pyagrum, script.with_suffix(".py"), path, "greedy,tabu")
    for method, x in peers.items():
        seconds = f"{x['cpu_seconds'] + x.get('load_seconds', 0):.2g} ({x['cpu_seconds']:.2g})"
        show(f"{name}, {method}", seconds, x["bdeu"])


def survey(records, scratch):
    frame = offstat.generate_survey(records=records, seed=1)
    frame = frame.drop(columns=["person", "spouse", "household"])
    learnt = ours("", lambda: offstat.learn_network(frame, weight="weight", seed=1), 1)
    network = learnt["answer"]
    rows = [
        learnt | {"case": f"{records:,} weighted records of 15 variables"},
        ours("Its query", lambda: network.query("health", given={"age": 30, "sex": "male"})),
        ours("Its page", lambda: network.publish(scratch / "x.html", epsilon=1, force=True), 1),
        ours("As many synthetic records", lambda: network.sample(records), 1),
    ]
    for row in rows:
        show(row["case"], f"{row['warm s']:.2g}", peak=row["peak MB"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/networks and peers")
    parser.add_argument("--pyagrum", help="a Python that has pyagrum, pandas and scipy")
    parser.add_argument("--rscript", help="an Rscript that has bnlearn and jsonlite")
    parser.add_argument("--large", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NUMBA_CACHE_DIR"] = scratch
        in_new_process(cases, given, Path(scratch))


def cases(given, scratch):
    warnings.simplefilter("ignore", offstat.OffstatWarning)
    for name in ("alarm", "household_survey"):
        searches(name, given)
    survey(1_000_000 if given.large else 100_000, scratch)


if __name__ == "__main__":
    main()
