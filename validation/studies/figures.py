"""The office's figures on EU-SILC: beside R's, after the masks, and from published designs."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd

import offstat
from offstat.analyse.figures import figure
from offstat.io.categories import Categories
from offstat.protect.deriving import with_derived
from offstat.release.leaks import find_leaks
from validation.figures import at_most, by_case, holds, near
from validation.studies.known import EUSILC
from validation.studies.known import EUSILC_DESIGN as DESIGN
from validation.study import long_study, study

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


@study(needs="laeken")
def against_r(run):
    """The relative gap from R's figure, and our standard error over R's."""
    source, income = run.path(EUSILC), {"column": "eqIncome", **DESIGN}
    sexes = {"rb090": {"female": 4.3e6, "male": 4.0e6}}
    ours = {
        "Gini; laeken, bootstrap": offstat.gini(source, **income),
        "poverty rate; laeken, bootstrap": offstat.poverty_rate(source, **income),
        "median; laeken, bootstrap": offstat.quantile(source, **income),
        "median; survey": offstat.quantile(source, **income),
        "total; survey": offstat.total(source, **income),
        "ratio; survey": offstat.ratio(source, column="py010n", denominator="eqIncome", **DESIGN),
        "calibrated total; survey": offstat.total(
            offstat.calibrate(source, margins=sexes, weight="rb050"), **income
        ),
    }
    text = run.peer("-e", PEERS.format(source=source.as_posix()))
    theirs, gaps = pd.read_csv(io.StringIO(text), index_col=0).to_numpy(), []
    for (name, result), (estimate, sd) in zip(ours.items(), theirs, strict=True):
        found = result.summary().iloc[0]
        gaps.append(abs(found["estimate"] / estimate - 1))
        yield name, {"gap": gaps[-1], "sd": near(found["sd"] / sd, 1, 0.1)}
    yield "all", {"gap": at_most(np.max(gaps), 1e-9)}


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


@long_study(5)
def masked_incomes(run):
    """The worst gap from the original's figure, in its standard errors."""
    data = run.csv(EUSILC)
    for name in list(MASKS)[1:]:
        releases = [masked(data, name) for _ in range(run.trials if "noise" in name else 1)]
        row = {}
        for statistic in STATISTICS[1:]:
            true = figure(data, statistic, column="eqIncome", **DESIGN).summary().iloc[0]
            for label, sources in ("", releases), (", naive", [x.data for x in releases]):
                found = [
                    figure(x, statistic, column="eqIncome", **DESIGN).summary() for x in sources
                ]
                row[statistic + label] = (
                    abs(pd.concat(found)["estimate"] - true["estimate"]).max() / true["sd"]
                )
        yield name, row


def resampled(run, column, groupings, masks=MASKS):
    """The share of each statistic's intervals that cover, by mask, sample and grouping.

    The file is the population, from which 6,000 households are drawn with replacement.
    """
    people, rng = run.csv(EUSILC), np.random.default_rng(1)
    members = list(people.groupby("db030").indices.values())

    def summaries(data, by):
        options = {"column": column, "by": by, "weight": "rb050", "cluster": "db030"}
        return {x: figure(data, x, **options).summary() for x in STATISTICS}

    truths = [summaries(people, by) for by in groupings]
    for name in masks:
        for _ in range(run.trials):
            chosen = [members[i] for i in rng.integers(len(members), size=len(members))]
            sample = people.iloc[np.concatenate(chosen)].reset_index(drop=True)
            sample["db030"] = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
            release = masked(sample, name)
            for by, truth in zip(groupings, truths, strict=True):
                hits = {
                    x: holds(found.reindex(truth[x].index), truth[x]["estimate"]).mean()
                    for x, found in summaries(release, by).items()
                }
                yield " by ".join([name, *by]), hits


@study(6)
def masks(run):
    """Coverage of equivalised income's figures by region, pooled over the four statistics."""
    trials = resampled(run, "eqIncome", [["db040"]])
    yield from by_case(((x, {"covers": np.mean([*y.values()])}) for x, y in trials), ["covers"])


@long_study(100)
def each_mask(run):
    """Coverage of each, overall, by region and by activity."""
    rows = by_case(resampled(run, "eqIncome", [[], ["db040"], ["pl030"]]), STATISTICS)
    yield from list(rows)[:-1]  # the groupings share their samples, so they are not pooled


@long_study(20)
def wages(run):
    """Coverage of the masked wage's own figures, by sex."""
    masks = [name for name in MASKS if name != "microaggregation"]
    yield from by_case(resampled(run, "py010n", [["rb090"]], masks), STATISTICS)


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


@long_study(5)
def leaks(run):
    """Blanks that each column restores, on one row a household. Clearing also tests the weight."""
    homes = run.csv(EUSILC).drop_duplicates("db030").assign(stratum=lambda x: x["db040"])
    margins = {name: homes.groupby(name)["rb050"].sum() for name in ("db040", "rb090")}
    release = offstat.calibrate(blanked(homes), margins=margins)
    columns = {"real stratum": [homes["stratum"]], "pseudo-design": [], "half-samples": []}
    for _ in range(run.trials):
        mixed = offstat.pseudo_design(release, strata="stratum").cleared_for_public()
        columns["pseudo-design"] += [mixed.data[name] for name in mixed.design.names[1:]]
        halves = offstat.replicate_weights(release, strata="stratum").cleared_for_public()
        columns["half-samples"] += [
            halves.data[n] > halves.data["rb050"] for n in halves.design.replicates
        ]
    for name, tested in columns.items():
        found = [x for c in tested for x in find_leaks(name, Categories.of(c), release.hidden)]
        yield name, {"tested": len(tested), "restored": sum(x.restored for x in found)}


@long_study(5)
def designs(run):
    """Standard errors from saved releases with blanked regions, over the confidential design's."""
    data = run.csv(EUSILC).assign(stratum=lambda x: x["db040"])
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
        for _ in range(1 if "and" in name else run.trials):
            # Households are published only to carry the design, and would fail the tests.
            release, out = replace(make(), hidden=()), run.folder / "out"
            release.save(out, columns=["pl030", "pb220a"], exact=["eqIncome", "db030"], force=True)
            public = offstat.load_release(out)
            ratios += list(errors(public) / true)
            found = offstat.total(public, by=["db040"], seed=1).summary()["estimate"]
            misses.append(abs(found / margins["db040"] - 1).max())
        yield (
            name,
            {
                "least": min(ratios),
                "mean": np.mean(ratios),
                "most": max(ratios),
                "within 15%": np.mean(abs(np.array(ratios) - 1) < 0.15),
                "worst margin, %": 100 * max(misses),
            },
        )
