"""`simultaneous` on the reference files, and the coverage of its intervals in simulation."""

import numpy as np
import pandas as pd
from common import shared_folder, show

import offstat


def read(name):
    return pd.read_csv(shared_folder() / "data" / "regression" / name, na_values=".")


def pair(output, chosen, instrument, controls):
    controls = " + ".join(controls)
    return [f"{chosen} ~ {instrument} + {controls}", f"{output} ~ {chosen} + {controls}"]


def references():
    """By name: the data and the arguments."""
    schooling, catholic = read("schooling.csv"), read("catholic.csv")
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
        "births": (read("births.csv"), {"equations": births}),
        "seven equations": (read("births_simulated.csv.gz"), {"equations": seven}),
    }


def on_references():
    rows = []
    for name, (data, arguments) in references().items():
        fit = offstat.simultaneous(data, **arguments, seed=1)
        effect = fit.effects.iloc[-1].drop(["lower", "upper", "conditional_f", "sargan_p"])
        rows.append({"case": name, **effect, "bayes_factor": fit.bayes_factor()})
    show("The last effect of each system", rows)
    expected = read("expected_births_simulated.csv")
    spelt = {"coefficient": "{}:{}", "error_sd": "sd({})", "correlation": "corr({}, {})"}
    expected.index = [
        spelt[x.kind].format(x.equation, x.term).replace("intercept", "Intercept")
        for x in expected.itertuples()
    ]
    found = fit.summary().loc[expected.index]
    row = {
        "worst mean, in sds": ((found["estimate"] - expected["mean"]) / expected["sd"]).abs().max(),
        "worst sd, as a share": (found["sd"] / expected["sd"] - 1).abs().max(),
        "cover": expected["true"].between(found["lower"], found["upper"]).sum(),
    }
    show("The seven equations' 155 parameters", [row])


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


STUDIES = {
    "Continuous, F near 3": (200, lambda rng: simulated(rng, 500, 0.065, 0.8)),
    "Continuous, F near 13": (200, lambda rng: simulated(rng, 500, 0.155, 0.8)),
    "Continuous, F near 100": (200, lambda rng: simulated(rng, 500, 0.445, 0.8)),
    "Output often zero": (100, often_zero),
    "Binary input, normal errors": (50, binary_input(lambda e, x: e)),
    "Binary input, skewed errors": (50, binary_input(lambda e, x: np.exp(e / 2))),
    "Binary input, heavy tails": (50, binary_input(lambda e, x: np.sinh(e))),
    "Binary input, unequal variances": (50, binary_input(lambda e, x: e + x * np.roll(e, 1))),
    "Binary input and output": (50, lambda rng: simulated(rng, 1000, 0.5, 0.4, binary="xy")),
    "Binary output": (50, lambda rng: simulated(rng, 1000, 0.3, 0.4, binary="y")),
}


def coverage():
    for name, (runs, make) in STUDIES.items():
        outcomes = []
        for seed in range(runs):
            data, truth = make(np.random.default_rng(seed))
            fit = offstat.simultaneous(data, equations=["x ~ z", "y ~ x"], seed=seed, workers=1)
            row = fit.effects.iloc[0]
            is_replaced = data["x"].nunique() == 2 and "sd(x)" in fit.summary().index
            covers = row["lower"] < truth < row["upper"]
            # A probit that was not sampled has a correlation beyond 0.9, and is far out.
            alone = abs(row.get("probit", np.inf) - truth) < 1.96 * row.get("probit_sd", 0)
            outcomes.append(
                {
                    "covers": covers,
                    "linear leads": is_replaced,
                    "probit alone": alone if is_replaced else covers,
                    "two-stage": abs(row["two_stage"] - truth) < 1.96 * row["two_stage_sd"],
                    "error": abs(row["estimate"] - truth),
                    "two-stage error": abs(row["two_stage"] - truth),
                }
            )
        row = {"runs": runs, **pd.DataFrame(outcomes).mean()}
        show(f"{name}: 95% intervals, and mean absolute errors", [row])


if __name__ == "__main__":
    on_references()
    coverage()
