"""Comparisons in protecting, estimating, reading and writing."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from measuring import SEED
from peers import Contest, comparison

import offstat
from offstat.workflow.examples import example

CPS, EUSILC = "risk/cps_population.csv.gz", "households/eusilc.csv.gz"
CPS5 = ["age", "sex", "race", "marital", "education"]
CPS8 = [*CPS5, "occupation", "industry", "birth_country"]
POPULATION = 299_285
DESIGN = {"weight": "rb050", "strata": "db040", "cluster": "db030"}
BY_REGION = {"column": "eqIncome", "by": ["db040"], **DESIGN}
ROWS = 200_000
TYPING = "the same parser, and then the columns are typed"
VALIDITY = "the same GDAL call, and a check of every polygon"


def on_cps(place, function, task, options):
    frame = pd.read_csv(place.data(CPS), nrows=100_000)
    call = partial(getattr(offstat, function), frame, keys=CPS8, **options)
    return Contest({"": call}, [partial(peers.sdcmicro, place.data(CPS), task, CPS8, len(frame))])


def suppressing(place):
    frame = pd.read_csv(place.data(CPS), nrows=10_000)
    methods = ("pooled", "source", "wildcard")
    return Contest(
        {x: partial(offstat.suppress, frame, keys=CPS5, method=x) for x in methods},
        [partial(peers.sdcmicro, place.data(CPS), "kanon", CPS5, len(frame))],
        lambda release: f"{release.data[CPS5].isna().sum().sum():,} blanks",
    )


def publishing(place):
    pd.read_csv(place.data(CPS), nrows=14_964).to_csv("cps.csv", index=False)
    job = f"data = 'cps.csv'\nkeys = {CPS5}\npopulation = {POPULATION}\n"
    Path("job.toml").write_text(job + "limits = {correct = 0.01, claims = 0.001}")
    return Contest(
        {"": partial(offstat.publish, "job.toml", out="out", force=True, workers=1)},
        [partial(peers.sdcmicro, "cps.csv", "kanon", CPS5, 14_964)],
    )


def microaggregating(place):
    script = [sys.executable, place.driver("make_incomes.py"), "20000", "incomes.csv", str(SEED)]
    subprocess.run(script, check=True)
    frame = pd.read_csv("incomes.csv")
    return Contest(
        {"": partial(offstat.microaggregate, frame, columns=list(frame), seed=SEED, workers=1)},
        [partial(peers.mdav, "incomes.csv")],
        lambda release: f"loss {release.measures['loss']:.2f}",
    )


def on_eusilc(place, function, task, options):
    frame = pd.read_csv(place.data(EUSILC))
    if function == "calibrate":
        totals = {name: 1.01 * frame.groupby(name)["rb050"].sum() for name in ("db040", "rb090")}
        options = options | {"margins": totals}
    call = partial(getattr(offstat, function), frame, **options)
    return Contest({"": call}, [partial(peers.in_r, place.data(EUSILC), task)])


def checking(place):
    import statsmodels.api as sm

    data = pd.read_csv(place.data("masking/census.csv"))
    design = data[["AFNLWGT", "EMCONTRB"]].assign(const=1.0, one=(data.index == 1069) * 1.0)
    design.assign(y=data["INTVAL"]).to_csv("design.csv", index=False)

    def call():
        fit = sm.OLS(data["INTVAL"], design).fit()
        return offstat.check_output(data, output=fit, confidential=["INTVAL"]).verdict

    return Contest({"": call}, [partial(peers.acro, "design.csv")], str)


def _table(kind):
    rng = np.random.default_rng(SEED)
    if kind == "a survey":
        return offstat.generate_survey(records=ROWS, seed=SEED)
    if kind == "small codes":
        return pd.DataFrame({f"k{i}": rng.integers(0, 10 * i + 2, ROWS) for i in range(7)})
    if kind == "amounts":
        return pd.DataFrame({f"x{i}": rng.lognormal(9, 1, ROWS).round(2) for i in range(5)})
    if kind == "series":
        return pd.DataFrame(rng.lognormal(5, 1, (120, 10_000)).round(2)).add_prefix("s")
    days = pd.date_range("1930-01-01", periods=30_000).strftime("%d.%m.%Y")
    return pd.DataFrame(
        {
            "id": [f"P{x:017}" for x in rng.permutation(ROWS)],
            "name": [f"name {x}" for x in rng.integers(0, 50_000, ROWS)],
            "born": rng.choice(days, ROWS),
        }
    )


def reading_csv(place, kind):
    """pandas reads text, since it would otherwise lose codes such as 007."""
    _table(kind).to_csv("table.csv", index=False)
    theirs = partial(pd.read_csv, "table.csv", dtype=str, keep_default_na=False)
    return _beside(partial(offstat.read_table, "table.csv"), pd, theirs)


def writing_csv(place):
    frame = _table("a survey")
    ours = partial(offstat.write_table, frame, "ours.csv", force=True)
    return _beside(ours, pd, partial(frame.to_csv, "theirs.csv", index=False))


def spss(place, is_reading):
    import pyreadstat

    frame = _table("a survey").head(ROWS // 4)
    ours = partial(offstat.write_table, frame, "ours.sav", force=True)
    if not is_reading:
        return _beside(ours, pyreadstat, partial(pyreadstat.write_sav, frame, "theirs.sav"))
    ours()
    theirs = partial(pyreadstat.read_sav, "ours.sav", apply_value_formats=True)
    return _beside(partial(offstat.read_table, "ours.sav"), pyreadstat, theirs)


def layers(place, function):
    import geopandas

    made = example(function, folder=Path.cwd(), scale=25, seed=SEED)
    if function == "read_shapes":
        return _beside(made.run, geopandas, partial(geopandas.read_file, made.tables[0]))
    return _beside(made.run, geopandas, partial(made.tables[0].to_file, "theirs.gpkg"))


def _beside(ours, library, theirs):
    tool = f"{library.__name__} {library.__version__}"
    return Contest({"": ours}, [partial(peers.here, tool, theirs)])


def _cps(function, task, title="", **options):
    return comparison(function, f"CPS, 100,000 x 8{title}", on_cps, function, task, options)


def _eusilc(function, task, title="", cause="", **options):
    return comparison(function, f"EU-SILC{title}", on_eusilc, function, task, options, cause=cause)


def _csv(kind, cause=TYPING):
    return comparison("read_table", f"CSV, {ROWS:,} rows of {kind}", reading_csv, kind, cause=cause)


def _spss(function, cause):
    title = f"SPSS, {ROWS // 4:,} rows of a survey"
    return comparison(function, title, spss, function == "read_table", cause=cause)


CASES = [
    _cps("key_frequencies", "freq"),
    _cps("assess_risk", "risk", ", individual risk", population=POPULATION, method="individual"),
    _cps("special_uniques", "suda"),
    comparison("suppress", "CPS, 10,000 x 5", suppressing),
    comparison("microaggregate", "Incomes, 20,000 x 10", microaggregating),
    comparison("publish", "CPS, 14,964 x 5; the peer only suppresses", publishing),
    _eusilc("pram", "pram", column="db040", keep=0.8),
    _eusilc(
        "recode",
        "globalRecode",
        cause="also each band's mean, and a release",
        column="age",
        width=5,
    ),
    _eusilc(
        "add_noise",
        "addNoise",
        cause="a keyed hash for each record's draw",
        columns=["eqIncome"],
        id="rb030",
    ),
    _eusilc("calibrate", "calibrate", weight="rb050", household="db030"),
    _eusilc("replicate_weights", "as.svrepdesign", **DESIGN),
    _eusilc("total", "svytotal", **BY_REGION),
    _eusilc("mean", "svymean", **BY_REGION),
    _eusilc("ratio", "svyratio", denominator="hsize", **BY_REGION),
    _eusilc("quantile", "svyquantile", **BY_REGION),
    _eusilc("poverty_rate", "bootstrap_arpr", "; the peer bootstraps 100 times", **BY_REGION),
    _eusilc("gini", "bootstrap_gini", "; the peer bootstraps 100 times", **BY_REGION),
    _eusilc("gini", "gini", "; the peer gives no errors", "the design and its errors", **BY_REGION),
    _eusilc("tabulate", "svytable", "; the peer gives no errors", by=["db040", "rb090"], **DESIGN),
    _eusilc("regress", "svyglm", formula="eqIncome ~ age + rb090 + db040", **DESIGN),
    comparison(
        "check_output",
        "A regression with a dummy for one of 1,080 records",
        checking,
        cause="it tries to rebuild the records; the peer counts degrees of freedom",
    ),
    *map(_csv, ("a survey", "small codes", "amounts")),
    _csv("identifiers and dates", "30,000 dates are checked and respelt"),
    comparison("read_table", "CSV, 120 rows of 10,000 series", reading_csv, "series", cause=TYPING),
    _spss("read_table", "the same parser, and then the values are coded"),
    comparison("write_table", f"CSV, {ROWS:,} rows of a survey", writing_csv),
    _spss("write_table", "the same writer"),
    *(
        comparison(x, "10,000 squares", layers, x, cause=VALIDITY)
        for x in ("read_shapes", "write_shapes")
    ),
]
