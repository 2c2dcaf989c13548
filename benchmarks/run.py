"""Time offstat beside each installed peer, and print the ratios.

Each case runs in fresh processes with an empty kernel cache, so "first" includes compiling.
"""

import argparse
import functools
import json
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from cases import CASES


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(call):
    start = time.perf_counter()
    answer = call()
    return time.perf_counter() - start, answer


def measure_call(place, shared, scratch):
    """A call's seconds, peak memory and any loss that it returns; or a command's arguments."""
    work = CASES[place].prepare(shared, scratch)
    if not callable(work):
        return work
    first, loss = timed(work)
    loss = loss if isinstance(loss, float) else None
    warm = min(timed(work)[0] for _ in range(1 if CASES[place].is_large else 3))
    return first, warm, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, loss


def measure_command(arguments, scratch, repeats):
    command = [sys.executable, "-m", "offstat", *arguments]
    run = functools.partial(
        subprocess.run, command, cwd=scratch, check=True, stdout=subprocess.DEVNULL
    )
    first, *warm = (timed(run)[0] for _ in range(1 + repeats))
    return first, min(warm), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, None


def run_peer(peer, shared, scratch):
    """The seconds of the peer's own call, without starting R or reading, and any loss."""
    if not peer or not shutil.which("Rscript"):
        return None, None
    command = ["Rscript", *(word.format(shared=shared) for word in peer)]
    run = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if run.returncode:
        print(f"The peer did not run: {run.stderr.strip()}", file=sys.stderr)
        return None, None
    answer = json.loads(run.stdout)
    answer = answer.get("runs", [answer])[0]
    return answer.get("seconds") or answer["cpu_seconds"], answer.get("loss")


def measure(place, shared):
    case = CASES[place]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = str(Path(folder, "cache"))
        found = in_new_process(measure_call, place, shared, Path(folder))
        if isinstance(found, list):
            found = in_new_process(measure_command, found, folder, 1 if case.is_large else 3)
        peer, peer_loss = run_peer(case.peer, shared, folder)
    first, warm, memory, loss = found
    return {
        "case": case.name,
        "first s": first,
        "warm s": warm,
        "peak MB": round(memory / (2**20 if sys.platform == "darwin" else 2**10)),
        "peer s": peer,
        "ratio": peer and peer / warm,
        "loss": loss,
        "peer loss": peer_loss,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and peers/")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--large", action="store_true", help="add the cases that take minutes")
    options = parser.parse_args()
    rows = []
    for place, case in enumerate(CASES):
        if options.only in case.name and (options.large or not case.is_large):
            print(case.name, file=sys.stderr)
            rows.append(measure(place, options.shared.resolve()))
    print(pd.DataFrame(rows).to_string(index=False, na_rep="", float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
