"""What the studies share: the reference populations, and exact risks counted in them."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import offstat

CPS5 = ["age", "sex", "race", "marital", "education"]
CPS8 = [*CPS5, "occupation", "industry", "birth_country"]
CCES5 = ["state", "age", "female", "race", "college"]
EUSILC6 = ["db040", "hsize", "age", "rb090", "pl030", "pb220a"]

warnings.simplefilter("ignore", offstat.OffstatWarning)


def shared_folder():
    if len(sys.argv) < 2:
        sys.exit(f"Usage: python {sys.argv[0]} SHARED, the folder that holds data/risk")
    return Path(sys.argv[1])


def population(name):
    return pd.read_csv(shared_folder() / "data" / "risk" / f"{name}_population.csv.gz")


def true_correct(people, released, keys, *, in_order=False):
    """The sum of 1 / F over a release's rows, counted in the whole population.

    A row with a blank matches no cell that is published whole. With `in_order` it also matches
    no cell that an earlier group of the pooled rule would have taken.
    """
    cells = people.groupby(keys, observed=True).size().rename("F").reset_index()
    rows, free, total = released[keys], np.ones(len(cells), bool), 0.0
    levels = people.head(len(rows))[keys].nunique().to_numpy(float)
    patterns = rows.isna().groupby(keys).indices
    for pattern in sorted(patterns, key=lambda p: (sum(p), -levels[list(p)].prod())):
        visible = [key for key, blank in zip(keys, pattern, strict=True) if not blank]
        part = rows.iloc[patterns[pattern]][visible].astype(people[visible].dtypes)
        if not visible:
            total += len(part) / max(cells["F"][free].sum(), len(part))
            continue
        sizes = cells[free].groupby(visible, observed=True)["F"].sum().reset_index()
        total += (1 / part.merge(sizes, how="left")["F"].fillna(3)).sum()
        if in_order or not any(pattern):
            taken = cells.merge(part.drop_duplicates().assign(taken=1), how="left")["taken"]
            free &= taken.isna().to_numpy()
    return total


def show(title, rows):
    print(f"\n{title}\n{pd.DataFrame(rows).round(3).to_string(index=False)}", flush=True)


def rscript(*arguments, folder=None):
    run = subprocess.run(["Rscript", *arguments], cwd=folder, capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(run.stderr)
    return run.stdout
