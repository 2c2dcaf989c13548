"""What is timed. A case is a call from Python or a whole command, with its peer's arguments."""

import functools
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import offstat

CPS = "data/risk/cps_population.csv.gz"
CPS5 = ["age", "sex", "race", "marital", "education"]
CPS8 = [*CPS5, "occupation", "industry", "birth_country"]
POPULATION = 299_285
EUSILC = "data/households/eusilc.csv.gz"
INCOMES = "incomes.csv"
LIMITS = "[limits]\ncorrect = 0.01\nclaims = 0.001\n"


@dataclass(frozen=True)
class Case:
    """`prepare(shared, scratch)` returns a function to call, or the arguments of a command."""

    name: str
    prepare: Callable
    peer: tuple[str, ...] = ()
    is_large: bool = False


def on_cps(function, rows, keys, **options):
    def prepare(shared, scratch):
        frame = pd.read_csv(shared / CPS, nrows=rows)
        return functools.partial(getattr(offstat, function), frame, keys=keys, **options)

    return prepare


def sdcmicro(task, rows, keys):
    return ("{shared}/peers/uniqueness.R", "{shared}/" + CPS, task, ",".join(keys), f"n={rows}")


def tabulate_suppressed(shared, scratch):
    release = on_cps("suppress", 14_964, CPS5)(shared, scratch)()
    return functools.partial(offstat.tabulate, release, by=["age", "marital"])


def audit_suppressed(shared, scratch):
    people = pd.read_csv(shared / CPS)
    sample = people[:14_964]
    public = offstat.suppress(sample, keys=CPS5).data[CPS5].sample(frac=1, random_state=1)
    return functools.partial(offstat.audit_release, public, sample, keys=CPS5, register=people)


def incomes(records):
    """Ten skewed, correlated amounts, from the same script that feeds the peer."""

    def prepare(shared, scratch):
        script = [sys.executable, shared / "peers" / "make_incomes.py", str(records), INCOMES]
        subprocess.run(script, cwd=scratch, check=True)
        frame = pd.read_csv(scratch / INCOMES)
        return lambda: offstat.microaggregate(frame, columns=list(frame), seed=1).measures["loss"]

    return prepare


def regression(*steps):
    def prepare(shared, scratch):
        data = offstat.generate_survey(records=20_000, seed=11)
        for function, options in steps:
            data = getattr(offstat, function)(data, **options)
        formula = "income ~ age + sex + education"
        return functools.partial(offstat.regress, data, formula=formula, weight="weight")

    return prepare


def publish(scratch, frame, job):
    offstat.write_table(frame, scratch / "survey.csv", force=True)
    (scratch / "job.toml").write_text(f"data = 'survey.csv'\n{job}\n{LIMITS}")
    return ["publish", "job.toml", "--out", "out", "--force"]


def publish_cps(shared, scratch):
    frame = pd.read_csv(shared / CPS, nrows=14_964)
    return publish(scratch, frame, f"keys = {CPS5}\npopulation = {POPULATION}")


def publish_eusilc(shared, scratch):
    job = (Path(__file__).parents[1] / "validation" / "eusilc.toml").read_text()
    (scratch / "job.toml").write_text(f"data = '{shared}/data/households/eusilc.csv.gz'\n{job}")
    return ["publish", "job.toml", "--out", "out", "--force"]


def publish_generated(records):
    keys = ["age", "sex", "region", "marital", "education", "occupation", "birth_country"]
    job = (
        f"keys = {[*keys, 'household_size']}\nkeep = ['tenure', 'health']\n"
        "weight = 'weight'\nhousehold = 'household'"
    )
    return lambda _, scratch: publish(
        scratch, offstat.generate_survey(records=records, seed=11), job
    )


def on_eusilc(function, **options):
    def prepare(shared, scratch):
        frame = pd.read_csv(shared / EUSILC)
        return functools.partial(getattr(offstat, function), frame, weight="rb050", **options)

    return prepare


def by_region(function):
    return on_eusilc(function, column="eqIncome", by=["db040"], strata="db040", cluster="db030")


def calibration(shared, scratch):
    frame = pd.read_csv(shared / EUSILC)
    margins = {name: 1.01 * frame.groupby(name)["rb050"].sum() for name in ("db040", "rb090")}
    return on_eusilc("calibrate", margins=margins, household="db030")(shared, scratch)


def in_r(task):
    return (str(Path(__file__).with_name("figures.R").resolve()), "{shared}/" + EUSILC, task)


def on_million(function, **options):
    def prepare(shared, scratch):
        frame = offstat.generate_survey(records=1_000_000, seed=11)
        return functools.partial(getattr(offstat, function), frame, weight="weight", **options)

    return prepare


CASES = [
    Case(
        "key_frequencies, 100,000 x 8",
        on_cps("key_frequencies", 100_000, CPS8),
        sdcmicro("freq", 100_000, CPS8),
    ),
    Case(
        "individual risk, 100,000 x 8",
        on_cps("assess_risk", 100_000, CPS8, population=POPULATION, method="individual"),
        sdcmicro("risk", 100_000, CPS8),
    ),
    Case(
        "special_uniques, 100,000 x 8",
        on_cps("special_uniques", 100_000, CPS8),
        sdcmicro("suda", 100_000, CPS8),
    ),
    *(
        Case(
            f"suppress {method}, 10,000 x 5",
            on_cps("suppress", 10_000, CPS5, method=method),
            sdcmicro("kanon", 10_000, CPS5),
        )
        for method in ("pooled", "source", "wildcard")
    ),
    Case("assess_risk, 14,964 x 5", on_cps("assess_risk", 14_964, CPS5, population=POPULATION)),
    Case("tabulate after suppression, 14,964", tabulate_suppressed),
    Case("synthesize, 14,964 x 5", on_cps("synthesize", 14_964, CPS5)),
    Case("audit_release, 14,964 x 5, in a register of 299,285", audit_suppressed),
    *(
        Case(
            f"microaggregate, {rows:,} x 10",
            incomes(rows),
            ("{shared}/peers/microaggregation.R", INCOMES, "3", "mdav"),
        )
        for rows in (20_000, 50_000)
    ),
    Case("microaggregate, 1,000,000 x 10", incomes(1_000_000), is_large=True),
    Case("regress, 20,000", regression()),
    Case(
        "regress after a top code, 20,000",
        regression(("recode", {"column": "income", "top": 50_000})),
    ),
    Case(
        "regress after suppression, 20,000",
        regression(("suppress", {"keys": ["age", "sex", "region", "education"]})),
    ),
    *(
        Case(f"figures: {name} by region", by_region(name), in_r(name))
        for name in ("total", "quantile", "poverty_rate", "gini")
    ),
    Case("figures: gini, the peer without errors", by_region("gini"), in_r("gini_alone")),
    Case("figures: calibrate", calibration, in_r("calibrate")),
    Case(
        "figures: 256 replicates", on_eusilc("replicate_weights", strata="db040", household="db030")
    ),
    Case(
        "figures: gini, 1,000,000",
        on_million("gini", column="income", by=["region"], cluster="household"),
    ),
    Case("figures: add_noise, 1,000,000", on_million("add_noise", columns=["income"], id="person")),
    Case("offstat --help", lambda *_: ["--help"]),
    Case("offstat demo", lambda *_: ["demo", "--out", "out", "--force"]),
    Case("offstat publish, 14,964 x 5", publish_cps, sdcmicro("kanon", 14_964, CPS5)),
    Case("offstat publish, eusilc with households", publish_eusilc),
    Case("offstat publish, 100,000 x 8", publish_generated(100_000), is_large=True),
    Case("offstat publish, 1,000,000 x 8", publish_generated(1_000_000), is_large=True),
]
