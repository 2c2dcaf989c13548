"""Beside R's `survey`; a release's `analyse.R` with no Python; and its pooling rule's coverage."""

import io

import numpy as np
import pandas as pd
from scipy import stats

import offstat
from validation.figures import at_most, coverage
from validation.studies.estimates import STEPS, make_population
from validation.studies.known import EUSILC, EUSILC_DESIGN
from validation.study import long_study, study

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


@study(needs="survey")
def against_survey(run):
    """The largest relative gaps in domain means and linear and logistic fits, on EU-SILC."""
    source, design = run.path(EUSILC), EUSILC_DESIGN
    results = (
        offstat.mean(source, column="py010n", by=["rb090"], **design),
        offstat.regress(source, formula="py010n ~ age + I(age**2) + rb090", **design),
        offstat.regress(source, formula="I(pl030 == 3) ~ age * rb090", family="binomial", **design),
    )
    ours = np.vstack([result.summary()[["estimate", "sd"]] for result in results])
    theirs = pd.read_csv(
        io.StringIO(run.peer("-e", COMPARISON.format(source=source.as_posix()))), index_col=0
    )
    estimate, sd = np.abs(ours / theirs.to_numpy() - 1).max(axis=0)
    yield "gap", {"estimates": at_most(estimate, 1e-9), "standard errors": at_most(sd, 1e-6)}


@long_study(needs="survey")
def script(run):
    """The demo's analyse.R, run as it is, and the confidential mean age."""
    out = run.folder / "demo"
    offstat.demo(out=out)
    for number, line in enumerate(run.peer("analyse.R", folder=out / "public").splitlines()):
        yield f"line {number + 1}", {"printed": line}
    design = {"weight": "weight", "cluster": "household"}
    age = offstat.mean(out / "confidential" / "survey.csv", column="age", **design)
    yield "confidential", dict(age.summary().iloc[0])


@long_study(40)
def copies(run):
    """A linear regression on five completed copies, pooled as analyse.R does."""
    people, rng = make_population().drop(columns="ill"), np.random.default_rng(3)
    formula = "score ~ age + sex + area + tenure + hours"
    truth = offstat.regress(people, formula=formula).summary()["estimate"]
    for step in ("bands", "top codes", "PRAM", "suppression"):
        hits = []
        for _ in range(run.trials):
            release = STEPS[step][0](people.sample(2000, random_state=rng), rng)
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
        covers = coverage([hit.mean() for hit in hits])
        yield step, {"covers": covers, "worst": by_term.min(), "for": by_term.idxmin()}
