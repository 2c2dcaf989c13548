"""Checks that need R with `survey` on the path. About 3 minutes.

Design-based estimates are compared with `survey`'s. A release's `analyse.R` is run as it is, with
no Python. Then the coverage of its pooling rule is measured over repeated samples.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import rscript, shared_folder, show
from estimates import STUDIES, make_population
from scipy import stats

import offstat

COMPARISON = """
suppressMessages(library(survey))
people <- read.csv("{source}", na.strings = "")
d <- svydesign(~db030, strata = ~db040, weights = ~rb050, data = people)
means <- svyby(~py010n, ~rb090, d, svymean, na.rm = TRUE)
linear <- svyglm(py010n ~ age + I(age^2) + rb090, d)
logistic <- svyglm(I(pl030 == 3) ~ age * rb090, d, family = quasibinomial(),
                   control = list(epsilon = 1e-14))
both <- function(x) cbind(coef(x), SE(x))
write.csv(rbind(both(means), both(linear), both(logistic)))
"""


def against_survey():
    source = (shared_folder() / "data" / "households" / "eusilc.csv.gz").resolve()
    design = {"weight": "rb050", "strata": "db040", "cluster": "db030"}
    results = (
        offstat.mean(source, column="py010n", by=["rb090"], **design),
        offstat.regress(source, formula="py010n ~ age + I(age**2) + rb090", **design),
        offstat.regress(source, formula="I(pl030 == 3) ~ age * rb090", family="binomial", **design),
    )
    ours = np.vstack([result.summary()[["estimate", "sd"]] for result in results])
    theirs = pd.read_csv(
        io.StringIO(rscript("-e", COMPARISON.format(source=source.as_posix()))), index_col=0
    )
    estimate, sd = np.abs(ours / theirs.to_numpy() - 1).max(axis=0)
    print(f"Largest relative gap from survey: estimates {estimate:.1e}, standard errors {sd:.1e}")


def the_script():
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "demo")
        offstat.demo(out=out)
        print("\nanalyse.R on the demo's release:\n" + rscript("analyse.R", folder=out / "public"))
        print("The confidential mean age:")
        print(
            offstat.mean(
                out / "confidential" / "survey.csv",
                column="age",
                weight="weight",
                cluster="household",
            ).summary()
        )


def pooled_coverage(samples=40):
    people, rng = (
        make_population()[["age", "sex", "area", "tenure", "hours", "score", "pay"]],
        np.random.default_rng(3),
    )
    formula = "score ~ age + sex + area + tenure + hours"
    truth = offstat.regress(people, formula=formula).summary()["estimate"]
    for step in ("bands", "top codes", "PRAM", "suppression"):
        hits = []
        for _ in range(samples):
            release = STUDIES[step][0](people.sample(2000, random_state=rng), rng)
            fits = [
                offstat.regress(copy, formula=formula).summary().reindex(truth.index)
                for copy in offstat.complete(release, seed=1)
            ]
            estimates = np.array([fit["estimate"] for fit in fits])
            between = 1.2 * estimates.var(axis=0, ddof=1)
            variance = np.mean([fit["sd"] ** 2 for fit in fits], axis=0) + between
            margin = stats.t.ppf(0.975, 4 * (variance / np.maximum(between, 1e-30)) ** 2) * np.sqrt(
                variance
            )
            hits.append(np.abs(estimates.mean(axis=0) - truth) <= margin)
        by_term = pd.concat(hits, axis=1).mean(axis=1)
        yield {
            "step": step,
            "covered": by_term.mean(),
            "worst": by_term.min(),
            "for": by_term.idxmin(),
        }


if __name__ == "__main__":
    against_survey()
    the_script()
    show("Five copies, pooled as analyse.R does", pooled_coverage())
