"""Comparisons in linkage, in survey models and in time series."""

import json
import runpy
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
from offstat.series.clusters.result import adjusted_rand
from offstat.workflow.examples import example

ONE_THREAD = {"seed": SEED, "workers": 1}
FIVE_MODELS = [(0.8, 0, 0), (0.2, 0, 0), (-0.5, 0, 0), (1.1, -0.6, 0), (0.2, 0.1, 0.5)]


def _linkage_case(place, preset):
    driver, folder = runpy.run_path(place.driver("record-linkage.py")), Path("people")
    if preset == "people":
        script = [sys.executable, place.driver("make_people.py"), folder, "100000"]
        subprocess.run([*script, f"--seed={SEED}"], check=True, stdout=subprocess.DEVNULL)
    else:
        folder = place.data(f"linkage/{preset}")
    options = {"id": "id", "fields": list(driver["PRESETS"][preset]["fields"]), **ONE_THREAD}
    return folder, *driver["read_case"](folder), options


def _f1(links, truth):
    found, true = (set(map(frozenset, x[["id_a", "id_b"]].to_numpy())) for x in (links, truth))
    return 2 * len(found & true) / (len(found) + len(true))


def linking(place, preset):
    folder, a, b, truth, options = _linkage_case(place, preset)
    return Contest(
        {"": lambda: offstat.link_records(a, b, **options).links},
        [partial(peers.splink, folder, preset)],
        lambda links: f"F1 {_f1(links, truth):.4f}",
    )


def deduplicating(place):
    folder, a, b, truth, options = _linkage_case(place, "people")
    people = pd.concat([a, b])

    def at_best(path):
        pairs = pd.read_csv(path)
        found = max(_f1(pairs[pairs["weight"] > bits], truth) for bits in range(0, 24, 2))
        return f"F1 {found:.4f}, at the threshold that the truth favours"

    return Contest(
        {"": lambda: offstat.deduplicate(people, **options).links},
        [partial(peers.splink_duplicates, folder, at_best)],
        lambda links: f"F1 {_f1(links, truth):.4f}",
    )


def learning(place, name):
    path = place.data(f"networks/{name}.csv.gz")
    frame = pd.read_csv(path, dtype="category", keep_default_na=False, na_values=[""]).dropna()
    call = partial(offstat.learn_network, frame, alpha=1, seed=SEED)
    return Contest(
        {"one round": partial(call, rounds=1), "": call},
        [
            partial(peers.networks, "bnlearn", "survey-networks.R", path, ["hc", "tabu"]),
            partial(peers.networks, "pyagrum", "survey-networks.py", path, ["greedy", "tabu"]),
        ],
        lambda network: f"log BDeu {network.score:,.1f}",
    )


def factoring(place, scale):
    from statsmodels.multivariate.factor import Factor

    if scale:
        count, (data,) = 3, example("factor_analysis", folder=Path(), scale=scale, seed=SEED).tables
    else:
        count, data = 4, pd.read_csv(place.data("masking/iab_correlations.csv"), index_col=0)
    data.to_csv("items.csv", index=False)

    def ours():
        fit = offstat.factor_analysis(data, factors=count)
        return fit.discrepancy, fit.scores if scale else None

    def theirs():
        given = {"endog": data} if scale else {"corr": data, "nobs": 12_814}
        fit = Factor(n_factor=count, method="ml", **given).fit()
        fit.rotate("varimax")
        ratio = np.linalg.solve(fit.fitted_cov, fit.model.corr)
        discrepancy = np.trace(ratio) - np.linalg.slogdet(ratio)[1] - len(ratio)
        return discrepancy, fit.factor_scoring() if scale else None

    def judge(answer):
        return f"discrepancy {answer[0]:.4g}"

    drivers = [
        partial(peers.here, "statsmodels", theirs, judge=judge),
        partial(peers.in_r, "items.csv", "factanal", number=count),
    ]
    return Contest({"": ours}, drivers, judge)


def _summarised(function, *tables, **options):
    fit = function(*tables, **options)
    fit.summary()
    return fit


def _on_recalls(place, **options):
    recalls = pd.read_csv(place.data("survey/cchs2015_recalls.csv"))
    days = {"person": "person", "recall": "recall", "weekend": "weekend", **ONE_THREAD}
    return partial(_summarised, offstat.usual_intake, recalls, **days, **options)


def intake_variances(place):
    def judge(fit):
        between, within = fit.parameters["estimate"][["between_variance", "within_variance"]]
        return f"variances {between:.5f} and {within:.5f}"

    call = _on_recalls(place, intake="energy", method="nci", power=0.3)
    path = place.data("survey/cchs2015_recalls.csv")
    return Contest({"nci": call}, [partial(peers.nlme, path)], judge)


def energy(place, reference, weight):
    expected = json.loads(place.data("survey/expected_cchs2015_energy.json").read_text())[reference]
    values, errors = (np.array([*expected[key].values()]) for key in ("estimate", "se"))

    def judge(fit):
        found = fit.summary().drop(["p10", "p90"])
        gap, ratio = abs(found["estimate"] - values) / errors, abs(found["sd"] / errors - 1)
        return f"within {gap.max():.2f} se of the reference; sd within {ratio.max():.0%}"

    call = _on_recalls(place, intake="energy", below=[1800], weight=weight)
    return Contest({"": call}, judge=judge)


def milk(place):
    first = pd.read_csv(place.data("survey/cchs2015_recalls.csv")).query("recall == 1")["milk"]
    return Contest(
        {"": _on_recalls(place, intake="milk")},
        judge=lambda fit: f"{fit.summary().iloc[0, 0] / first.mean() - 1:+.1%} on day one's mean",
    )


def disease(place):
    people = pd.read_csv(place.data("survey/intake_disease_simulated.csv.gz"))
    people["person"] = np.arange(len(people))
    days = pd.concat(people.assign(intake=people[day]) for day in ("day1", "day2"))
    options = {"person": "person", "intake": "intake", "covariates": ["age"], "outcome": "disease"}
    call = partial(_summarised, offstat.usual_intake, days, **options, **ONE_THREAD)
    return Contest(
        {"": call, "paper": partial(call, method="paper")},
        judge=lambda x: "slope {estimate:.3f} ({sd:.3f})".format(**100 * x.summary().loc["slope"]),
    )


def instrumenting(place, name, columns, first_control, iterations):
    path, (output, chosen, instrument) = place.data(f"regression/{name}.csv"), columns
    data = pd.read_csv(path, na_values=".")
    controls = list(data.columns[first_control:])
    equations = [
        f"{left} ~ {' + '.join([first, *controls])}"
        for left, first in ((chosen, instrument), (output, chosen))
    ]
    call = partial(offstat.simultaneous, data, equations=equations, linear=[chosen], **ONE_THREAD)
    return Contest(
        {"": call},
        [partial(peers.bayesm, path, [*columns, ",".join(controls)], iterations)],
        draws=lambda fit: fit.diagnostics["ess_bulk"].min(),
    )


def ranges(place):
    path, columns = place.data("survey/intervals_simulated.csv"), ("answer", "lower", "upper")
    options = {name: name for name in columns} | {"method": "hierarchical", "kappa": 1}
    return Contest(
        {"hierarchical": partial(_summarised, offstat.interval_mean, pd.read_csv(path), **options)},
        [partial(peers.jags_intervals, path)],
        lambda fit: f"mean {fit.summary().loc['mean', 'estimate']:.5g}",
    )


def adjusting(place, name, columns):
    path = place.data(f"series/{name}.csv")
    data = pd.read_csv(path, index_col=0)
    data = data[columns] if columns else data.iloc[:, ::10]
    call = partial(offstat.decompose, data, **ONE_THREAD)
    return Contest({"": call}, [partial(peers.x13, path, list(data))])


def structural_model(place):
    path = place.data("series/uk_drivers.csv")
    series = pd.read_csv(path, index_col=0)["drivers"]
    base = (0.01 * np.log(series).std()) ** 2
    priors = {"irregular": [0.01, 1.01 * base], "level": [0.01, 1.01 * base]}
    priors |= {"slope": [0.5, 1.5 / 16 * base], "seasonal": [0.01, 1.01 / 11 * base]}
    model = {"method": "basic", "log": True, "calendar": False, "outliers": False, "priors": priors}
    sampling = offstat.Sampling(draws=5000)
    return Contest(
        {"basic": partial(offstat.decompose, series, **model, sampling=sampling, **ONE_THREAD)},
        [partial(peers.metropolis, path, "drivers")],
        draws=lambda fit: fit.posterior.diagnostics()["ess_bulk"].min(),
    )


def clustering(place, count):
    rng, truth = np.random.default_rng(SEED), np.arange(count) % len(FIVE_MODELS)
    y, coefficients = rng.standard_normal((250, count)), np.array(FIVE_MODELS)[truth].T[::-1]
    for t in range(3, len(y)):
        y[t] += (coefficients * y[t - 3 : t]).sum(axis=0)
    y = (y[-50:] + 10 * rng.standard_normal(count)) * rng.lognormal(size=count)
    names = [f"c{label}_{number}" for number, label in enumerate(truth)]
    data = pd.DataFrame(y, pd.RangeIndex(50, name="t"), names)
    data.to_csv("series.csv")
    return Contest(
        {"": lambda: offstat.cluster_series(data).labels.to_numpy()},
        [partial(peers.gaussian_mixture, "series.csv")],
        lambda labels: f"Rand {adjusted_rand(labels, truth):.3f}, {labels.max()} clusters",
    )


SCHOOLING, CATHOLIC = ("lwage", "educ", "nearc4"), ("math12", "cathhs", "parcath")
ACCIDENTS = "us_accident_deaths", ["deaths"]
SAMPLED = "a sampler's draws, however short the series"
EXACT = "several rounds, then an exact search if the network is small"
STARTS = "several starts, against local optima"
CASES = [
    comparison("link_records", "febrl4, 5,000 a file x 8", linking, "febrl4"),
    comparison("link_records", "febrl4, 3,332 x 4", linking, "febrl4_hard"),
    comparison("link_records", "census_cis, 25,000 x 8", linking, "census_cis"),
    comparison("link_records", "shiw, 13,700 x 11", linking, "shiw"),
    comparison("link_records", "Generated households, 100,000 x 6", linking, "people"),
    comparison("deduplicate", "Generated households, 200,000 x 6", deduplicating),
    comparison(
        "decompose", "uk_drivers, 192 months", adjusting, "uk_drivers", ["drivers"], cause=SAMPLED
    ),
    comparison("decompose", "us_births, 240 months", adjusting, "us_births", ["births"]),
    comparison("decompose", "Accidents, 72 months", adjusting, *ACCIDENTS, cause=SAMPLED),
    comparison("decompose", "Every tenth state's births", adjusting, "us_births_by_state", []),
    comparison("decompose", "uk_drivers, with inverse gamma priors", structural_model),
    *(comparison("cluster_series", f"{n:,} series of 50", clustering, n) for n in (1000, 10_000)),
    *(
        comparison("learn_network", x, learning, x, cause=EXACT)
        for x in ("alarm", "household_survey")
    ),
    comparison("factor_analysis", "The paper's matrix", factoring, 0, cause=STARTS),
    *(
        comparison("factor_analysis", f"{n},000 x 12, scored", factoring, n, cause=STARTS)
        for n in (2, 200)
    ),
    comparison("simultaneous", "schooling", instrumenting, "schooling", SCHOOLING, 4, 4000),
    comparison("simultaneous", "catholic, linear", instrumenting, "catholic", CATHOLIC, 5, 2000),
    comparison("interval_mean", "300 answers", ranges),
    comparison("usual_intake", "CCHS energy, at power 0.3", intake_variances),
    comparison("usual_intake", "CCHS energy, unweighted", energy, "default", None),
    comparison("usual_intake", "CCHS energy, weighted", energy, "default_weighted", "weight"),
    comparison("usual_intake", "CCHS milk, in two parts", milk),
    comparison("usual_intake", "A simulated disease, slope -0.8; 20,000 people", disease),
]
