"""Run the studies of accuracy and coverage, store their figures, and write the manual's tables.

The exit status is 1 if a study failed. One that fails or is skipped keeps its stored figures.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import offstat
from validation import page
from validation.figures import STORE, decoded, encoded, misses
from validation.study import Run, all_studies

SMOKE_TRIALS = 2


def find_peer(package, interpreters):
    """The first interpreter that has the package, and the package with its version."""
    for program in interpreters:
        ask = ["-c", f"import importlib.metadata as m; print(m.version('{package}'))"]
        if Path(program).stem == "Rscript":
            ask = ["-e", f"cat(format(packageVersion('{package}')))"]
        done = subprocess.run([program, *ask], capture_output=True, text=True)
        if not done.returncode:
            return program, f"{package} {done.stdout.strip()}"
    return None, None


def rows_of(name, shared, trials, interpreter):
    warnings.simplefilter("ignore", offstat.OffstatWarning)
    with tempfile.TemporaryDirectory() as folder:
        return list(all_studies()[name].rows(Run(shared, Path(folder), trials, interpreter)))


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def shown(rows):
    def cell(x):
        return x if isinstance(x, str | None) else f"{x:.8g}".replace("*", "")

    cells = {label: {name: cell(x) for name, x in row.items()} for label, row in rows.items()}
    return pd.DataFrame.from_dict(cells, orient="index").reindex(cells).to_string(na_rep="")


def cpu_seconds():
    return os.times().children_user + os.times().children_system


def parsed(arguments, studies):
    """The options, and the studies that they select."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and peers/")
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help="modules or studies, as risk or risk.samples"
    )
    parser.add_argument("--full", action="store_true", help="add trials, and the long studies")
    parser.add_argument("--smoke", action="store_true", help="two trials a case; store nothing")
    parser.add_argument(
        "--peers", nargs="+", default=[], metavar="PROGRAM", help="Rscripts and Pythons with peers"
    )
    options = parser.parse_args(arguments)
    if not (options.shared / "data").is_dir():
        parser.error(f"{options.shared} has no folder data/.")
    for program in options.peers:
        if not shutil.which(program):
            parser.error(f"{program} is not a program.")
    names = [name for name, study in studies.items() if options.full or not study.is_long]
    known = [{name, name.partition(".")[0]} for name in names]
    for name in set(options.only or ()).difference(*known):
        parser.error(f"{name} is no study, or needs --full. Choose among: {', '.join(names)}.")
    wanted = set(options.only or names)
    return options, [name for name, ways in zip(names, known, strict=True) if ways & wanted]


def main(arguments=None):
    studies = all_studies()
    options, names = parsed(arguments, studies)
    found = filter(None, map(shutil.which, [*options.peers, sys.executable, "Rscript"]))
    interpreters = [str(Path(program).absolute()) for program in found]
    notes = {"Flagged": [], "Skipped": [], "Failed": []}
    for name in names:
        study, start = studies[name], cpu_seconds()
        interpreter, peer = find_peer(study.needs, interpreters) if study.needs else (None, None)
        if study.needs and not peer:
            notes["Skipped"].append(f"{name}: give --peers a program that has {study.needs}")
            continue
        trials = SMOKE_TRIALS if options.smoke else study.full if options.full else study.trials
        print(f"\n{name}: {study.rows.__doc__.splitlines()[0]}", flush=True)
        try:
            rows = in_new_process(rows_of, name, options.shared.resolve(), trials, interpreter)
            text = encoded(rows, peer)
        except Exception as error:
            traceback.print_exception(error.__cause__ or error)
            notes["Failed"].append(f"{name}: {type(error).__name__}")
            continue
        rows = decoded(text)[0]
        print(f"{shown(rows)}\n{cpu_seconds() - start:.0f} CPU seconds", flush=True)
        notes["Flagged"] += [f"{name}: {miss}" for miss in misses(rows)]
        if not options.smoke:
            (STORE / f"{name}.json").write_text(text, "utf-8")
    for heading, lines in notes.items():
        if lines:
            print(f"\n{heading}:", *lines, sep="\n  ")
    if not options.smoke:
        page.PAGE.write_text(page.updated(page.PAGE.read_text("utf-8"), STORE), "utf-8")
    return 1 if notes["Failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
