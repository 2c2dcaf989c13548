"""The known populations' keys, the EU-SILC file's design and job, and exact counts of risk."""

from pathlib import Path

import numpy as np

CPS5 = ["age", "sex", "race", "marital", "education"]
CPS8 = [*CPS5, "occupation", "industry", "birth_country"]
CCES5 = ["state", "age", "female", "race", "college"]

EUSILC = "households/eusilc.csv.gz"
EUSILC6 = ["db040", "hsize", "age", "rb090", "pl030", "pb220a"]
EUSILC_DESIGN = {"weight": "rb050", "strata": "db040", "cluster": "db030"}
EUSILC_JOB = (Path(__file__).parents[1] / "eusilc.toml").read_text("utf-8")


def job_file(run, data, job):
    path = run.folder / "job.toml"
    path.write_text(f"data = '{data}'\n{job}", "utf-8")
    return path


def secret(number):
    return f"{number:032}"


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
