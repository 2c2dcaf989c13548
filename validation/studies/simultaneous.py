"""Simultaneous equations (Li and Poirier): the reference files, and coverage in simulation."""

import numpy as np
import pandas as pd

import offstat
from validation.figures import at_most, by_case, holds
from validation.study import long_study, study


def read(run, name):
    return run.csv(f"regression/{name}", na_values=".")


def pair(output, chosen, instrument, controls):
    controls = " + ".join(controls)
    return [f"{chosen} ~ {instrument} + {controls}", f"{output} ~ {chosen} + {controls}"]


def systems(run):
    """By name: the data and the arguments."""
    schooling, catholic = read(run, "schooling.csv"), read(run, "catholic.csv")
    scores = pair("math12", "cathhs", "parcath", catholic.columns[5:])
    graduation = pair("hsgrad", "cathhs", "parcath", catholic.columns[5:])
    births = pair("weight_kg", "smoker", "cigprice", ["male", "white", "parity", "faminc"])
    every, inputs = " + ".join(f"x{k}" for k in range(2, 26)), "S + D + PC + WG + x2 + x3 + x4"
    seven = [f"{name} ~ {every}" for name in ("S", "D", "PC", "WG")]
    seven += [f"G ~ {inputs} + x5 + x6", f"BL ~ {inputs} + G + x5", f"BW ~ {inputs} + G + x6"]
    return {
        **{
            f"schooling, {z}": (
                schooling,
                {"equations": pair("lwage", "educ", z, schooling.columns[4:])},
            )
            for z in ("nearc4", "nearc2")
        },
        "catholic, linear": (catholic, {"equations": scores, "linear": ["cathhs"]}),
        "catholic, probit": (catholic, {"equations": scores}),
        "catholic, two probits": (catholic, {"equations": graduation, "drop_blanks": True}),
        "births": (read(run, "births.csv"), {"equations": births}),
        "seven equations": (read(run, "births_simulated.csv.gz"), {"equations": seven}),
    }


@long_study()
def effects(run):
    """The last effect of each reference system."""
    for name, (data, arguments) in systems(run).items():
        fit = offstat.simultaneous(data, **arguments, seed=1)
        effect = fit.effects.iloc[-1].drop(["lower", "upper", "conditional_f", "sargan_p"])
        yield name, {**effect, "bayes_factor": fit.bayes_factor()}


@study()
def paper(run):
    """A simulated system of the paper's shape, beside a separate sampler and the true values."""
    data, arguments = systems(run)["seven equations"]
    fit = offstat.simultaneous(data, **arguments, seed=1)
    expected = read(run, "expected_births_simulated.csv")
    spelt = {"coefficient": "{}:{}", "error_sd": "sd({})", "correlation": "corr({}, {})"}
    expected.index = [
        spelt[x.kind].format(x.equation, x.term).replace("intercept", "Intercept")
        for x in expected.itertuples()
    ]
    found = fit.summary().loc[expected.index]
    gaps = abs(found["estimate"] - expected["mean"]) / expected["sd"]
    row = {
        "parameters": len(found),
        "means, in sds": at_most(gaps.max(), 0.2),
        "sds": at_most((found["sd"] / expected["sd"] - 1).abs().max(), 0.15),
        "held": holds(found, expected["true"]).sum(),
    }
    yield "seven equations", row


def simulated(rng, rows, strength, rho, *, binary="", shape=lambda e, x: e):
    """An input with one instrument, and an output on which its effect is 0.5."""
    z, first, own = rng.normal(size=(3, rows))
    x = strength * z + first
    x = (x > 0.5) * 1 if "x" in binary else x
    y = 0.5 * x + shape(rho * first + np.sqrt(1 - rho**2) * own, x)
    return pd.DataFrame({"z": z, "x": x, "y": (y > 0) * 1 if "y" in binary else y}), 0.5


def often_zero(rng):
    z = rng.integers(0, 2, 3000)
    x = (0.3 * z - 0.15 + rng.normal(size=3000) > 0) * 1
    y = (rng.random(3000) < 0.65 - 0.15 * x) * rng.normal(40, 10, 3000)
    return pd.DataFrame({"z": z, "x": x, "y": y}), -6


def binary_input(shape):
    return lambda rng: simulated(rng, 1000, 0.3, 0.4, binary="x", shape=shape)


CONTINUOUS = {
    "F near 3": lambda rng: simulated(rng, 500, 0.065, 0.8),
    "F near 13": lambda rng: simulated(rng, 500, 0.155, 0.8),
    "F near 100": lambda rng: simulated(rng, 500, 0.445, 0.8),
}
BINARY = {
    "normal errors": binary_input(lambda e, x: e),
    "skewed errors": binary_input(lambda e, x: np.exp(e / 2)),
    "heavy tails": binary_input(lambda e, x: np.sinh(e)),
    "unequal variances": binary_input(lambda e, x: e + x * np.roll(e, 1)),
    "output often zero": often_zero,
    "binary input and output": lambda rng: simulated(rng, 1000, 0.5, 0.4, binary="xy"),
    "binary output": lambda rng: simulated(rng, 1000, 0.3, 0.4, binary="y"),
}


def fitted(make, seed):
    data, truth = make(np.random.default_rng(seed))
    fit = offstat.simultaneous(data, equations=["x ~ z", "y ~ x"], seed=seed, workers=1)
    row = fit.effects.iloc[0]
    is_replaced = data["x"].nunique() == 2 and "sd(x)" in fit.summary().index
    # A probit that was not sampled has a correlation beyond 0.9, and is far out.
    alone = abs(row.get("probit", np.inf) - truth) < 1.96 * row.get("probit_sd", 0)
    return {
        "covers": holds(row, truth),
        "linear leads": is_replaced,
        "probit alone": alone if is_replaced else holds(row, truth),
        "two-stage": abs(row["two_stage"] - truth) < 1.96 * row["two_stage_sd"],
        "error": abs(row["estimate"] - truth),
        "two-stage error": abs(row["two_stage"] - truth),
    }


def coverages(cases, runs):
    """Each case has seeds of its own, so that the pooled trials are independent."""
    trials = (
        (case, fitted(make, 1000 * place + seed))
        for place, (case, make) in enumerate(cases.items())
        for seed in range(runs)
    )
    return by_case(trials, ["covers"])


@study(70, full=200)
def continuous(run):
    """Coverage and mean absolute errors of an effect, with an error correlation of 0.8."""
    for case, row in coverages(CONTINUOUS, run.trials):
        if case == "all":
            row["error"] = at_most(row["error"], row["two-stage error"])
        yield case, row


@study(4, full=50)
def binary(run):
    """The same with a binary input or output."""
    yield from coverages(BINARY, run.trials)
