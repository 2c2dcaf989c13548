"""The risk estimators, on 60 samples of two known populations (Fienberg and Makov)."""

from scipy import optimize, special, stats

import offstat
from offstat.protect.risk.assess import METHODS
from offstat.protect.risk.urns import fitted_theta
from validation.figures import at_most, averaged, holds, near
from validation.study import long_study, study

RECORDS, CELLS = 87_959, 1024
"""The paper's example."""


def scores(people, case, method):
    keys, start = case.keys.split(), case.block * case.n
    result = offstat.assess_risk(
        people.iloc[start : start + case.n],
        keys=keys,
        population=len(people),
        method=method,
        seed=start,
    )
    records, summary = result.records[result.records["fk"] == 1], result.summary()
    alone = (people.groupby(keys)[keys[0]].transform("size") == 1)[records.index]
    wins = stats.mannwhitneyu(records["p_unique"][alone], records["p_unique"][~alone]).statistic
    found = {"AUC": wins / (alone.sum() * (~alone).sum())}
    for name in ("tau1", "tau2"):
        row, truth = summary.loc[name], getattr(case, name)
        found |= {f"{name} error": abs(row["estimate"] / truth - 1), name: holds(row, truth)}
    return found


def on_samples(run, method, covers=()):
    """A trial is one sample for each set of keys and each sampling fraction."""
    populations = {name: run.population(name) for name in ("cps", "cces")}
    trials = [
        scores(populations[case.case[:-1]], case, method)
        for case in run.csv("risk/expected_uniqueness.csv").itertuples()
        if case.block < run.trials and (method != "loglinear" or case.case.endswith("5"))
    ]
    return averaged(trials, covers) | {"worst": max(x["tau1 error"] for x in trials)}


@study()
def example(run):
    """Theta in the paper's example, beside the root of the exact equation."""

    def excess(theta):
        return theta * (special.digamma(theta + RECORDS) - special.digamma(theta)) - CELLS

    exact = optimize.brentq(excess, 1, RECORDS)
    yield "ewens", {"theta": near(fitted_theta(RECORDS, CELLS), exact, 0.005)}


@study(5)
def samples(run):
    """Mean absolute relative errors, and coverage: the default, the paper's, and sdcMicro's."""
    others = {method: on_samples(run, method) for method in ("ewens", "individual")}
    row = on_samples(run, "latent-class", ["tau1", "tau2"])
    errors = {x: at_most(row[x], others["individual"][x]) for x in ("tau1 error", "tau2 error")}
    yield from ({"default": row | errors} | others).items()


@long_study(5)
def methods(run):
    """The same for the other methods."""
    for method in METHODS:
        if method not in ("latent-class", "ewens", "individual"):
            yield method, on_samples(run, method)
