"""Time `cluster_series` beside scikit-learn's Gaussian mixture, in CPU seconds on one thread."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1] / "validation")  # for its simulated panels

CASES = [(1000, "mixture"), (10_000, "mixture"), (1000, "paper")]


def ours(path, method):
    import pandas as pd
    from clusters import true_labels

    import offstat
    from offstat.series.clusters.result import adjusted_rand

    data, seconds = pd.read_csv(path, index_col=0), []
    for _ in range(6 if method == "mixture" else 2):
        start = time.process_time()
        found = offstat.cluster_series(data, method=method)
        labels = found.labels
        seconds.append(time.process_time() - start)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**10
    rand = adjusted_rand(labels.to_numpy(), true_labels(found))
    return [f"{rand:.3f} ({labels.max()})", seconds[0], min(seconds[1:]), memory]


def run(*command):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, check=True)
    return json.loads(done.stdout), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    from clusters import simulated

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--peer", help="an interpreter that has scikit-learn and pandas")
    options = parser.parse_args()
    print(
        "| Series of 50 values | Rand (clusters) | First | Warm | Peak MB | Command "
        "| Peer's Rand | Peer | Ratio |"
    )
    print("|---|---|---|---|---|---|---|---|---|")
    for count, method in CASES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "series.csv"
            simulated(count, 2001).to_csv(path, float_format="%.6g")
            rand, first, warm, memory = run(sys.executable, __file__, "--ours", path, method)[0]
            line = [sys.executable, "-m", "offstat", "cluster-series", path, "--method", method]
            command, theirs = run(*line, "--json")[1], ["", "", ""]
            if options.peer and method == "mixture":
                driver = options.shared / "peers" / "series-clustering.py"
                runs = [run(options.peer, driver, path, 3, "gmm")[0] for _ in range(2)]
                peer = min(runs, key=lambda x: x["seconds"])
                theirs = [f"{peer['adjusted_rand']:.3f} ({peer['clusters']})"]
                theirs += [f"{peer['seconds']:.2g}", f"{peer['seconds'] / warm:.1f}"]
        name = f"{count:,}" + ", the paper's method" * (method == "paper")
        cells = [name, rand, f"{first:.2g}", f"{warm:.2g}", memory, f"{command:.2g}", *theirs]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--ours"]:
        print(json.dumps(ours(*sys.argv[2:])))
    else:
        main()
