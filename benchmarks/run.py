"""Time every function and command, beside the other tools, and write docs/performance.md.

Each case runs in a process of its own, and its result is stored as soon as it ends. Linux only.
"""

import argparse
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
import warnings
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import awkward
import functions
import microdata
import modelling
import platformdirs
import spatial
import tables
from measuring import Place

CASES = [
    *functions.CASES,
    *microdata.CASES,
    *modelling.CASES,
    *spatial.CASES,
    *awkward.CASES,
    *awkward.CENSUS,
]
PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def arguments():
    def path(text):
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("shared", type=path, help="the folder that holds data/ and peers/")
    add("--peers", type=path, help="a TOML file that names each peer's interpreter")
    add("--only", default="", metavar="TEXT", help="run the cases whose label holds this text")
    add("--census", action="store_true", help="add publish at 1 and 10 million records")
    add("--resume", action="store_true", help="skip the cases that have a stored result")
    add("--minutes", type=float, help="start no case after this long; 29 unless --census")
    add("--trial", action="store_true", help="try the small inputs, and store the results apart")
    add("--write", action="store_true", help="rewrite the tables from all the stored results")
    add("--list", action="store_true", help="print the labels, and run nothing")
    store = platformdirs.user_state_path("offstat") / "benchmarks"
    add("--results", type=path, default=store, help="where results are kept: %(default)s")
    add("--case", help=argparse.SUPPRESS)
    return parser.parse_args()


def machine():
    chip = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    libraries = ", ".join(f"{x} {version(x)}" for x in ("numpy", "scipy", "pandas", "numba"))
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores ({chip[1] if chip else 'unnamed'}) with "
        f"{memory:.0f} GB: offstat {version('offstat')}, Python {platform.python_version()}, "
        f"{libraries}."
    )


def stored(case, options):
    folder = options.results / "trial" if options.trial else options.results
    return folder / f"{re.sub(r'[^a-z0-9_]+', '-', case.label.lower())}.json"


def measure_here(case, options):
    """The child's part: a line of JSON for each figure."""
    warnings.simplefilter("ignore")
    if case.table == "peers":  # or else either side may start threads of its own
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    interpreters = tomllib.loads(options.peers.read_text()) if options.peers else {}
    with Path("figures.jsonl").open("w", buffering=1) as lines:
        for figures in case.measure(Place(options.shared, interpreters, options.trial)):
            print(json.dumps(figures), file=lines)


def measure(case, options):
    """A case's figures, with its standard error output, and any failure."""
    words = [sys.executable, Path(__file__).resolve(), options.shared, "--case", case.label]
    words += ["--trial"] * options.trial + [f"--peers={options.peers}"] * bool(options.peers)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(options.results / "kernels")}
    environment |= ONE_THREAD if case.table == "peers" else {}
    found, start = {"machine": machine()}, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        errors, figures = Path(folder, "errors.txt"), Path(folder, "figures.jsonl")
        figures.touch()
        with errors.open("w") as log:
            child = subprocess.Popen(
                words, cwd=folder, env=environment, stderr=log, process_group=0
            )
        try:
            if child.wait(case.seconds):
                found["failure"] = "failed"
        except subprocess.TimeoutExpired:
            found["failure"] = f"stopped after {case.seconds} s"
        finally:
            with suppress(ProcessLookupError):  # the child's own children go with it
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        for line in figures.read_text().splitlines():
            found |= json.loads(line)
        return found | {"errors": errors.read_text(), "took": time.perf_counter() - start}


def run(cases, options):
    """Measure and store each case, and say whether all went well."""
    minutes = options.minutes or (float("inf") if options.census else 29)
    end, is_well = time.perf_counter() + 60 * minutes, True
    for case in cases:
        path = stored(case, options)
        if time.perf_counter() > end:
            print("Time is up. Go on with --resume.", file=sys.stderr)
            break
        if options.resume and path.exists():
            continue
        found = measure(case, options)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(found, indent=1))
        print(f"{found['took']:4.0f} s  {case.label}", found.get("failure", ""), file=sys.stderr)
        if "failure" in found:
            is_well = False
            print(found["errors"][-1000:], file=sys.stderr)
    return is_well


def main():
    options = arguments()
    if options.case:
        return measure_here(next(x for x in CASES if x.label == options.case), options)
    if options.trial and options.write:
        return "A trial's figures are not for the page. Leave out --write."
    wanted = [
        x for x in CASES if options.only in x.label and (options.census or x.table != "census")
    ]
    if options.list:
        return print(*(case.label for case in wanted), sep="\n")
    is_well = False
    with suppress(KeyboardInterrupt):
        is_well = run(wanted, options)
    paths = [(case, stored(case, options)) for case in (CASES if options.write else wanted)]
    texts = tables.tables([(case, json.loads(x.read_text())) for case, x in paths if x.exists()])
    print(*filter(None, texts.values()), sep="\n\n")
    if options.write:
        tables.write(PAGE, texts)
    return int(not is_well)


if __name__ == "__main__":
    sys.exit(main())
