"""Publish eusilc with its households several times, and check the files. About 4 minutes."""

import tempfile
from pathlib import Path

import pandas as pd
from common import shared_folder, show

import offstat

RUNS = 5
FIGURES = {
    "Gini": (offstat.gini, {"column": "eqIncome"}),
    "poverty rate": (offstat.poverty_rate, {"column": "eqIncome"}),
    "median": (offstat.quantile, {"column": "eqIncome"}),
    "mean wage": (offstat.mean, {"column": "py010n"}),
}


def faults(path):
    """Households in two regions, children with a wage, and the largest gap in the identity."""
    data = pd.read_csv(path, na_values=["(not applicable)"])
    parts = data.filter(regex="^hy") * [1, 1, 1, 1, 1, 1, -1, -1]
    total = data.filter(regex="^py").sum(axis=1).groupby(data["db030"]).transform("sum")
    age = pd.to_numeric(data["age"].astype(str).str.extract(r"(\d+)\)?$")[0])
    is_child = age <= 16 if path.name == "data.csv" else age < 16  # a band is read by its open end
    return (
        int((data.groupby("db030")["db040"].nunique() > 1).sum()),
        int((is_child & data["py010n"].notna()).sum()),
        float(((total + parts.sum(axis=1)) / data["eqSS"] - data["eqIncome"]).abs().max()),
    )


def main():
    source = (shared_folder() / "data" / "households" / "eusilc.csv.gz").resolve()
    people, runs, figures = pd.read_csv(source), [], []
    design = {"weight": "rb050", "strata": "db040", "cluster": "db030"}
    for run in range(RUNS):
        with tempfile.TemporaryDirectory() as name:
            job, public = Path(name, "job.toml"), Path(name, "out", "public")
            job.write_text(
                f"data = '{source}'\n{Path(__file__).with_name('eusilc.toml').read_text()}"
            )
            choice = offstat.publish(job, out=public.parent, secret=f"{run + 1:032}")
            release = offstat.load_release(public)
            found = pd.DataFrame(map(faults, [public / "data.csv", *public.glob("copy_*")])).max()
        margins = [
            offstat.total(release, by=[key], seed=run).summary()["estimate"]
            / people.groupby(key)["rb050"].sum()
            for key in ("rb090", "db040")
        ]
        runs.append(
            {
                "chosen": choice.chosen[:28],
                "dropped": len(people) - len(release.data),
                **release.data[["age", "rb090", "db040"]].isna().mean(),
                "correct": choice.best.exposure.correct / len(people),
                "if all known": choice.if_kept_known / len(people),
                **dict(zip(("two regions", "child wages", "identity"), found, strict=True)),
                "margins": (pd.concat(margins) - 1).abs().max(),
            }
        )
        for title, (function, options) in FIGURES.items():
            official, plain, corrected = (
                function(data, **options, **more, seed=run).summary().iloc[0]
                for data, more in (
                    (people, design),
                    (release.data, {"weight": "rb050"}),
                    (release, {}),
                )
            )
            gaps = [
                abs(x["estimate"] - official["estimate"]) / official["sd"]
                for x in (plain, corrected)
            ]
            figures.append((title, *gaps, corrected["sd"] / official["sd"]))
    show("Each run: shares blank, risks and faults", runs)
    table = pd.DataFrame(figures, columns=["figure", "plain gap", "corrected gap", "error ratio"])
    show("Gaps in standard errors", table.groupby("figure").agg(["min", "max"]).reset_index())


if __name__ == "__main__":
    main()
