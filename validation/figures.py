"""The office's figures, the masks and the published designs. About 15 minutes.

The first part needs R with `laeken` and `survey` on the path. A second argument picks one part.
"""

import io
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import rscript, shared_folder, show

import offstat
from offstat.analyse.figures import figure
from offstat.io.categories import Categories
from offstat.protect.deriving import with_derived
from offstat.release.leaks import find_leaks

SOURCE = (shared_folder() / "data" / "households" / "eusilc.csv.gz").resolve()
DESIGN = {"weight": "rb050", "strata": "db040", "cluster": "db030"}
STATISTICS = ("mean", "quantile", "poverty_rate", "gini")
PERSONAL = [f"py{n:03}n" for n in (10, 50, 90, 100, 110, 120, 130, 140)]
ADDED, PAID = [f"hy{n:03}n" for n in (40, 50, 70, 80, 90, 110)], ["hy130n", "hy145n"]

PEERS = """
suppressMessages({{library(survey); library(laeken)}})
p <- read.csv("{source}", na.strings = "")
d <- svydesign(~db030, strata = ~db040, weights = ~rb050, data = p)
set.seed(1)
b <- weights(as.svrepdesign(d, type = "subbootstrap", replicates = 1000), "analysis")
own <- function(w) c(gini(p$eqIncome, w)$value / 100, arpr(p$eqIncome, w)$value / 100,
                     weightedMedian(p$eqIncome, w))
both <- function(x) cbind(coef(x), SE(x))
sexes <- data.frame(rb090 = c("female", "male"), Freq = c(4.3e6, 4.0e6))
write.csv(rbind(cbind(own(p$rb050), apply(apply(b, 2, own), 1, sd)),
                both(svyquantile(~eqIncome, d, 0.5)), both(svytotal(~eqIncome, d)),
                both(svyratio(~py010n, ~eqIncome, d, na.rm = TRUE)),
                both(svytotal(~eqIncome, postStratify(d, ~rb090, sexes)))))
"""


def against_r():
    income = {"column": "eqIncome", **DESIGN}
    sexes = {"rb090": {"female": 4.3e6, "male": 4.0e6}}
    ours = {
        "Gini; laeken, bootstrap": offstat.gini(SOURCE, **income),
        "poverty rate; laeken, bootstrap": offstat.poverty_rate(SOURCE, **income),
        "median; laeken, bootstrap": offstat.quantile(SOURCE, **income),
        "median; survey": offstat.quantile(SOURCE, **income),
        "total; survey": offstat.total(SOURCE, **income),
        "ratio; survey": offstat.ratio(SOURCE, column="py010n", denominator="eqIncome", **DESIGN),
        "calibrated total; survey": offstat.total(
            offstat.calibrate(SOURCE, margins=sexes, weight="rb050"), **income
        ),
    }
    text = rscript("-e", PEERS.format(source=SOURCE.as_posix()))
    theirs = pd.read_csv(io.StringIO(text), index_col=0).to_numpy()
    for (name, result), (estimate, sd) in zip(ours.items(), theirs, strict=True):
        found = result.summary().iloc[0]
        gap = f"{abs(found['estimate'] / estimate - 1):.0e}"
        yield {"figure": name, "relative gap": gap, "sd over R's": found["sd"] / sd}


def tails(data, columns, **options):
    for column in columns:
        data = offstat.recode(data, column=column, **options)
    return data


MASKS = {
    "none": None,
    "noise 0.1": (offstat.add_noise, {"sd": 0.1}),
    "noise 0.3": (offstat.add_noise, {"sd": 0.3}),
    "1 digit": (offstat.round_amounts, {"digits": 1}),
    "top 2%, limit": (tails, {"top_quantile": 0.98}),
    "top 2% by region, mean": (tails, {"top_quantile": 0.98, "tail": "mean", "by": "db040"}),
    "microaggregation": (offstat.microaggregate, {"k": 3, "keep_signs": True, "method": "mdav"}),
}


def masked(data, name):
    """Every component masked, and the equivalised income recomputed."""
    if MASKS[name] is None:
        return data
    mask, options = MASKS[name]
    release = mask(data, columns=PERSONAL, weight="rb050", **options)
    release = mask(release, columns=ADDED + PAID, household="db030", **options)
    x = release.data[PERSONAL + ADDED + PAID].astype(float)
    shared = x[ADDED].sum(axis=1, skipna=False) - x[PAID].sum(axis=1, skipna=False)
    income = (x[PERSONAL].sum(axis=1).groupby(data["db030"]).transform("sum") + shared) / data[
        "eqSS"
    ]
    return with_derived(
        release,
        column="eqIncome",
        rule="income",
        sources=list(x),
        values=income.to_numpy(),
        household="db030",
    )


def masked_incomes():
    """The worst gap from the original's figure in five runs, in its standard errors."""
    data = pd.read_csv(SOURCE)
    for name in list(MASKS)[1:]:
        releases, row = (
            [masked(data, name) for _ in range(5 if "noise" in name else 1)],
            {"mask": name},
        )
        for statistic in STATISTICS[1:]:
            true = figure(data, statistic, column="eqIncome", **DESIGN).summary().iloc[0]
            for label, sources in ("", releases), (", naive", [x.data for x in releases]):
                found = [
                    figure(x, statistic, column="eqIncome", **DESIGN).summary() for x in sources
                ]
                row[statistic + label] = (
                    abs(pd.concat(found)["estimate"] - true["estimate"]).max() / true["sd"]
                )
        yield row


def coverage(samples=100):
    """The file is the population, from which 6,000 households are drawn with replacement."""
    people, rng = pd.read_csv(SOURCE), np.random.default_rng(1)
    members = list(people.groupby("db030").indices.values())
    asked = [
        ("eqIncome", []),
        ("eqIncome", ["db040"]),
        ("eqIncome", ["pl030"]),
        ("py010n", ["rb090"]),
    ]
    design = {"weight": "rb050", "cluster": "db030"}
    truth = {
        (statistic, column, *by): figure(
            people, statistic, column=column, by=by, **design
        ).summary()["estimate"]
        for statistic in STATISTICS
        for column, by in asked
    }
    for name in MASKS:
        hits = {key: [] for key in truth}
        for number in range(samples):
            chosen = [members[i] for i in rng.integers(len(members), size=len(members))]
            sample = people.iloc[np.concatenate(chosen)].reset_index(drop=True)
            sample["db030"] = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
            release = masked(sample, name)
            for (statistic, column, *by), true in truth.items():
                is_slow = column == "py010n" and name != "none" and "noise" not in name
                if not is_slow or (number < samples / 5 and name != "microaggregation"):
                    found = figure(release, statistic, column=column, by=by, **design).summary()
                    found = found.reindex(true.index)
                    hits[statistic, column, *by] += list(
                        true.between(found["lower"], found["upper"])
                    )
        for column, by in asked:
            shares = {x: np.mean(hits[x, column, *by] or np.nan) for x in STATISTICS}
            yield {"mask": name, "of": " by ".join([column, *by]), **shares}


def errors(data, **design):
    figures = [
        figure(data, statistic, column="eqIncome", by=by, seed=1, **design)
        for statistic in ("total", *STATISTICS)
        for by in ([], ["rb090"])
    ]
    tables = [offstat.tabulate(data, by=[name], seed=1, **design) for name in ("pl030", "pb220a")]
    regions = offstat.mean(data, column="eqIncome", by=["db040"], seed=1, **design)
    return np.concatenate([result.summary()["sd"] for result in (*figures, *tables, regions)])


def blanked(data):
    banded = offstat.recode(data, column="age", width=10, weight="rb050")
    return offstat.suppress(
        banded, keys=["db040", "hsize", "age", "rb090"], locked=["age", "rb090"]
    )


def leaks(runs=5):
    """Blanks that each column restores, on one row a household. Clearing also tests the weight."""
    homes = pd.read_csv(SOURCE).drop_duplicates("db030").assign(stratum=lambda x: x["db040"])
    margins = {name: homes.groupby(name)["rb050"].sum() for name in ("db040", "rb090")}
    release = offstat.calibrate(blanked(homes), margins=margins)
    columns = {"real stratum": [homes["stratum"]], "pseudo-design": [], "half-samples": []}
    for _ in range(runs):
        mixed = offstat.pseudo_design(release, strata="stratum").cleared_for_public()
        columns["pseudo-design"] += [mixed.data[name] for name in mixed.design.names[1:]]
        halves = offstat.replicate_weights(release, strata="stratum").cleared_for_public()
        columns["half-samples"] += [
            halves.data[n] > halves.data["rb050"] for n in halves.design.replicates
        ]
    for name, tested in columns.items():
        found = [x for c in tested for x in find_leaks(name, Categories.of(c), release.hidden)]
        yield {"columns": name, "tested": len(tested), "restored": sum(x.restored for x in found)}


def designs(runs=5):
    """Standard errors from saved releases with blanked regions, over the confidential design's."""
    data = pd.read_csv(SOURCE).assign(stratum=lambda x: x["db040"])
    margins = {name: data.groupby(name)["rb050"].sum() for name in ("db040", "rb090")}
    confidential = offstat.calibrate(data, margins=margins, weight="rb050", household="db030")
    true = errors(confidential, strata="db040")
    calibrated = offstat.calibrate(blanked(data), margins=margins, household="db030")
    real = {"strata": "stratum", "household": "db030"}
    for name, make in {
        "households and regions": lambda: calibrated.with_design(strata="db040"),
        "pseudo_design": lambda: offstat.pseudo_design(calibrated, **real),
        "replicate_weights": lambda: offstat.replicate_weights(calibrated, **real),
    }.items():
        ratios, misses = [], []
        for _ in range(1 if "and" in name else runs):
            release = make()
            with tempfile.TemporaryDirectory() as folder:
                # Households are published only to carry the design, and would fail the tests.
                release = replace(release, hidden=())
                release.save(
                    Path(folder, "out"), columns=["pl030", "pb220a"], exact=["eqIncome", "db030"]
                )
                public = offstat.load_release(Path(folder, "out"))
            ratios += list(errors(public) / true)
            found = offstat.total(public, by=["db040"], seed=1).summary()["estimate"]
            misses.append(abs(found / margins["db040"] - 1).max())
        yield {
            "design": name,
            "least": min(ratios),
            "mean": np.mean(ratios),
            "most": max(ratios),
            "within 15%": np.mean(abs(np.array(ratios) - 1) < 0.15),
            "worst margin, %": 100 * max(misses),
        }


PARTS = {
    "r": ("Against R", against_r),
    "incomes": ("Masked incomes: gaps in standard errors", masked_incomes),
    "designs": ("Standard errors over the confidential design's", designs),
    "leaks": ("Leaks from the design's columns", leaks),
    "coverage": ("Coverage of 95% intervals", coverage),
}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        title, study = PARTS[part]
        show(title, study())
