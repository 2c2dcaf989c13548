"""EU-SILC published with its households and amounts, and a check of the files."""

import pandas as pd

import offstat
from validation.figures import at_most
from validation.studies.known import EUSILC, EUSILC_DESIGN, EUSILC_JOB, job_file, secret
from validation.study import study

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


@study(1, full=5)
def published(run):
    """Shares blank, risks, faults, and gaps in official standard errors. A trial is a secret."""
    people, public, gaps = run.csv(EUSILC), run.folder / "out" / "public", []
    job = job_file(run, run.path(EUSILC), EUSILC_JOB)
    for trial in range(run.trials):
        choice = offstat.publish(job, out=public.parent, secret=secret(trial + 1), force=True)
        release = offstat.load_release(public)
        found = pd.DataFrame(map(faults, [public / "data.csv", *public.glob("copy_*")])).max()
        margins = [
            offstat.total(release, by=[key], seed=trial).summary()["estimate"]
            / people.groupby(key)["rb050"].sum()
            for key in ("rb090", "db040")
        ]
        row = {
            "chosen": choice.chosen,
            "dropped": len(people) - len(release.data),
            **release.data[["age", "rb090", "db040"]].isna().mean(),
            "correct": at_most(choice.best.exposure.correct / len(people), 0.01),
            "if all known": choice.if_kept_known / len(people),
            "two regions": at_most(found[0], 0),
            "child wages": at_most(found[1], 0),
            "identity": at_most(found[2], 0.05),
            "margins": (pd.concat(margins) - 1).abs().max(),
        }
        yield f"secret {trial + 1}", row
        sources = (people, EUSILC_DESIGN), (release.data, {"weight": "rb050"}), (release, {})
        for title, (function, options) in FIGURES.items():
            official, plain, corrected = (
                function(data, **options, **more, seed=trial).summary().iloc[0]
                for data, more in sources
            )
            apart = [abs(x["estimate"] - official["estimate"]) for x in (plain, corrected)]
            gaps.append((title, *(x / official["sd"] for x in (*apart, corrected["sd"]))))
    table = pd.DataFrame(gaps, columns=["figure", "plain gap", "corrected gap", "error ratio"])
    for title, worst in table.groupby("figure").max().iterrows():
        yield title, {**worst, "corrected gap": at_most(worst["corrected gap"], 1)}
