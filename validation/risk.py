"""Accuracy of the risk estimators on 60 samples of two known populations. About 4 minutes."""

import pandas as pd
from common import population, shared_folder, show
from scipy import stats

import offstat
from offstat.protect.risk.assess import METHODS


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
    found = {"method": method, "samples": 1, "AUC": wins / (alone.sum() * (~alone).sum())}
    for name in ("tau1", "tau2"):
        truth, (estimate, _, lower, upper) = getattr(case, name), summary.loc[name]
        found |= {
            f"{name} error": abs(estimate / truth - 1),
            f"{name} covered": lower <= truth <= upper,
        }
    return found


def main():
    populations = {name: population(name) for name in ("cps", "cces")}
    cases = pd.read_csv(shared_folder() / "data" / "risk" / "expected_uniqueness.csv")
    rows = [
        scores(populations[case.case[:-1]], case, method)
        for method in METHODS
        for case in cases.itertuples()
        if method != "loglinear" or case.case.endswith("5")
    ]
    means = pd.DataFrame(rows).groupby("method", sort=False)
    table = means.mean().assign(samples=means.size(), worst=means["tau1 error"].max())
    show("Mean absolute relative errors, and coverage of 95% intervals", table.reset_index())


if __name__ == "__main__":
    main()
