"""Usual intake (Daniels and Carriquiry): reference fits, and surveys whose truth is known."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special, stats

import offstat
from validation.figures import at_most, by_case, holds, near
from validation.study import long_study, study

ERRORS, ERROR_SHARES = np.polynomial.hermite_e.hermegauss(15)


@dataclass(frozen=True)
class Scenario:
    name: str
    people: int = 1900
    repeats: float = 0.23
    power: float = 0.3
    between: float = 0.27
    within: float = 0.36
    unequal: float = 0.63
    age: float = 0.0
    """The covariate's effect."""
    shape: str = "normal"
    weights: float = 0.0
    """The spread of the log weights, which are correlated with usual intake."""
    clusters: str = ""
    slope: float = 0.0
    donor: bool = False
    options: dict = field(default_factory=dict)


FOOD = {"shape": "food", "between": 0.65, "within": 0.8, "unequal": 0.0}
SKEWED = {"power": 0.0, "between": 0.45, "within": 0.7, "unequal": 0.0}
SCENARIOS = [
    Scenario("Unweighted"),
    Scenario("Unweighted, 200 people", people=200, repeats=0.5),
    Scenario("Weights, design effect 1.6", weights=0.7),
    Scenario('Weights, the same by "nci"', weights=0.7, options={"method": "nci"}),
    Scenario("Weights, design effect 4", weights=1.2),
    Scenario("Weights, a covariate, 60 clusters in strata", weights=0.7, age=0.2, clusters="named"),
    Scenario("Weights, the same as 60 replicates", weights=0.7, age=0.2, clusters="replicates"),
    Scenario("Weights, log-normal", weights=0.7, **SKEWED),
    Scenario("Weights, gamma intakes and errors", weights=0.7, shape="gamma"),
    Scenario("Weights, beta intakes and errors, leaning left", weights=0.7, shape="beta"),
    Scenario("Weights, 15% high consumers", weights=0.7, shape="two", repeats=0.5, between=0.15),
    Scenario("Weights, little variance between people", weights=0.7, between=0.08, unequal=0.3),
    Scenario("Weights, one recall and a donor", weights=0.7, donor=True),
    Scenario("Weights, half the days zero", weights=0.7, **FOOD),
    Scenario("Weights, a disease", 4000, 0.25, weights=0.7, age=0.2, slope=-0.8, **SKEWED),
    Scenario("Weights, zeros and a disease", 3000, 0.5, weights=0.7, slope=-0.8, **FOOD),
]


def back(values, power):
    return 100 * (np.exp(values) if power == 0 else (1 + power * values).clip(0) ** (1 / power))


def people_of(scenario, own, shared, rng):
    """People, their true usual intakes, and a function that draws one recall of each."""
    count = own.size
    age, keen, error = rng.standard_normal((3, count))
    if scenario.clusters:
        own, age = (np.sqrt(0.9) * x + np.sqrt(0.1) * shared for x in (own, age))
    level = scenario.between * own + scenario.age * age
    level += 0.9 * (keen > stats.norm.isf(0.15)) * (scenario.shape == "two")
    spread = scenario.unequal
    sd = scenario.within * np.exp((spread * error.clip(-3, 3) - spread**2 / 2) / 2)
    odds = 1.4 * (0.6 * own + 0.8 * keen) if scenario.shape == "food" else np.full(count, 50.0)

    def mean_on(weekend):
        days = back(level[:, None] + 0.05 * weekend + sd[:, None] * ERRORS, scenario.power)
        return special.expit(odds + 0.3 * weekend) * (days @ ERROR_SHARES) / ERROR_SHARES.sum()

    def recall(weekend, later):
        if scenario.shape == "gamma":
            return usual * rng.gamma(3, 1 / 3, count)
        if scenario.shape == "beta":
            return 100 * rng.beta(0.15 * usual, 15 - 0.15 * usual)
        day = level + 0.05 * weekend - 0.08 * later + sd * rng.standard_normal(count)
        eats = rng.random(count) < special.expit(odds + 0.3 * weekend)
        return eats * back(day, scenario.power)

    if scenario.shape == "gamma":
        usual = stats.gamma.ppf(special.ndtr(own), 6) * 100 / 6
    elif scenario.shape == "beta":
        usual = 100 * stats.beta.ppf(special.ndtr(own), 7, 3)
    else:
        usual = 4 / 7 * mean_on(0) + 3 / 7 * mean_on(1)
    return pd.DataFrame({"age": age, "usual": usual}), recall


def survey_of(scenario, rng):
    """A sample from a population 30 times as large, with unequal chances."""
    own, other = rng.standard_normal((2, 30 * scenario.people))
    chance = np.exp(scenario.weights * (0.3 * own + 0.95 * other))
    chance = (chance * scenario.people / chance.sum()).clip(max=1)
    chosen = rng.random(own.size) < chance
    chance, count = chance[chosen], np.count_nonzero(chosen)
    cluster = rng.integers(60, size=count)
    people, recall = people_of(scenario, own[chosen], rng.standard_normal(60)[cluster], rng)
    risk = special.expit(-0.5 + scenario.slope * people["usual"] / 100 + 0.5 * people["age"])
    people = people.assign(weight=1 / chance, cluster=cluster, stratum=cluster // 6)
    people["disease"] = rng.random(count) < risk
    days = []
    for later in (0, 1):
        weekend = rng.random(count) < 0.4
        day = people.assign(recall=1 + later, weekend=weekend, intake=recall(weekend, later))
        days.append(day[rng.random(count) < (scenario.repeats if later else 1)])
    return pd.concat(days).reset_index(names="person")


def estimated(scenario, seed):
    rng = np.random.default_rng(seed)
    data, options = survey_of(scenario, rng), dict(scenario.options)
    options |= {"weight": "weight"} if scenario.weights else {}
    options |= {"covariates": ["age"]} if scenario.age or scenario.slope else {}
    options |= {"outcome": "disease"} if scenario.slope else {}
    if scenario.clusters == "named":
        options |= {"strata": "stratum", "cluster": "cluster"}
    if scenario.clusters == "replicates":  # the stratified jackknife
        for left in range(60):
            factor = np.where(data["stratum"] == left // 6, 1.2, 1) * (data["cluster"] != left)
            data[f"rep{left}"] = data["weight"] * factor
        options |= {"replicates": ["rep*"], "replicate_scale": 5 / 6}
    if scenario.donor:  # its odds of within to between variance are off by a factor of 1.35
        other = Scenario("", 3000, 0.5, within=scenario.within * np.exp(rng.choice([-0.15, 0.15])))
        data, options["donor"] = data[data["recall"] == 1], survey_of(other, rng)
    columns = {name: name for name in ("person", "intake", "recall", "weekend")}
    is_direct = scenario.weights or "method" in options
    sampling = offstat.Sampling(draws=100 if is_direct else None)
    fit = offstat.usual_intake(data, **columns, **options, sampling=sampling, seed=seed, workers=1)
    return fit.summary().drop(["p10", "p90"])


def simulated(scenarios, samples):
    """Coverage of each summary and of all, and root mean squared relative errors."""

    def trials(scenario):
        rng = np.random.default_rng(0)
        usual = people_of(scenario, *rng.standard_normal((2, 500_000)), rng)[0]["usual"]
        truth = [usual.mean(), *np.percentile(usual, [5, 25, 50, 75, 95])]
        truth = np.array(truth + [scenario.slope / 100] * bool(scenario.slope))
        for seed in range(samples):
            found = estimated(scenario, seed + 1)
            hits, errors = holds(found, truth), (found["estimate"] / truth - 1) ** 2
            row = {"p5 error": errors["p5"], "p95 error": errors["p95"], "covers": hits.mean()}
            row |= {"per 100": 100 * found.at["slope", "estimate"]} if scenario.slope else {}
            yield scenario.name, row | dict(hits)

    covers = ["covers", "mean", "p5", "p25", "p50", "p75", "p95", "slope"]
    for case, row in by_case((x for scenario in scenarios for x in trials(scenario)), covers):
        yield case, {name: x**0.5 if "error" in name else x for name, x in row.items()}


@study()
def references(run):
    """Beside separate fits: the paper's and the default's slope per 100, and real recalls."""
    expected = run.expected("survey/expected_intake_disease_simulated.json")
    people = run.csv("survey/intake_disease_simulated.csv.gz")
    people = people.assign(person=np.arange(len(people)))
    data = pd.concat(people.assign(intake=people[day]) for day in ("day1", "day2"))
    model = {"person": "person", "intake": "intake", "covariates": ["age"], "outcome": "disease"}
    for label, method, key in ("paper", {"method": "paper"}, "two_stage"), ("default", {}, "joint"):
        slope = 100 * offstat.usual_intake(data, **model, **method, seed=1).summary().loc["slope"]
        found = near(slope["estimate"], expected[key], slope["sd"] / 2)
        yield label, {"slope": found, "sd": slope["sd"], "true": expected["true_slope"]}
    days = {"person": "person", "recall": "recall", "weekend": "weekend", "below": [1800]}
    for key, design in ("default", {}), ("default_weighted", {"weight": "weight"}):
        expected = run.expected("survey/expected_cchs2015_energy.json")[key]
        path = run.path("survey/cchs2015_recalls.csv")
        fit = offstat.usual_intake(path, intake="energy", **days, **design, seed=1)
        found = fit.summary().drop(["p10", "p90"])
        values, errors = (np.array([*expected[x].values()]) for x in ("estimate", "se"))
        gap, ratio = abs(found["estimate"] - values) / errors, abs(found["sd"] / errors - 1)
        row = {"means, in sds": at_most(gap.max(), 0.25), "sds": ratio.max()}
        yield "CCHS" + ", weighted" * bool(design), row


@study(100)
def weighted(run):
    """A weighted survey, by the default and by the NCI model."""
    ours, nci = (next(simulated([scenario], run.trials))[1] for scenario in SCENARIOS[2:4])
    yield "default", ours | {x: at_most(ours[x], nci[x]) for x in ("p5 error", "p95 error")}
    yield "nci", {name: getattr(x, "value", x) for name, x in nci.items()}


@long_study(200)
def scenarios(run):
    """The other scenarios."""
    yield from simulated(SCENARIOS[:2] + SCENARIOS[4:], run.trials)
