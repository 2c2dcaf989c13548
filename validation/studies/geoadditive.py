"""Geoadditive regression (Kandala and others): Zambia, and simulations beside mgcv's bam."""

import numpy as np
import pandas as pd
from scipy import special

import offstat
from validation.figures import at_most, by_case, holds, stored
from validation.study import long_study, study

PAIRS = "regression/zambia_neighbours.csv"
ZAMBIA = "stunting ~ employment + education + residence + sex + s(child_age) + s(mother_bmi)"
TABLE_2 = {
    "employment[working]": (0.01, -0.01, 0.02),
    "education[none]": (-0.17, -0.21, -0.14),
    "education[primary]": (-0.06, -0.09, -0.03),
    "education[secondary]": (0.24, 0.18, 0.30),
    "residence[urban]": (0.09, 0.06, 0.12),
    "sex[male]": (-0.06, -0.07, -0.04),
}
"""Means, and 10% and 90% points, from Kandala, Lang, Klasen and Fahrmeir (2001)."""
QUICK = offstat.Sampling(draws=300)
PRINTED_CONSTANT = 0.1
FAMILIES = {
    "gaussian": lambda rng, linear: rng.normal(linear),
    "binomial": lambda rng, linear: rng.binomial(1, special.expit(linear - 1)),
    "poisson": lambda rng, linear: rng.poisson(np.exp(linear - 1)),
}


@study()
def zambia(run):
    """The largest gaps from the paper's Table 2, and from a separate sampler's long run."""
    expected = run.csv("regression/expected_zambia.csv", dtype={"at": str})
    for method, prefix in ("bayes", "default"), ("paper", "paper"):
        fit = offstat.geoadditive(
            run.path("regression/zambia.csv"),
            formula=ZAMBIA,
            area="district",
            neighbours=run.path(PAIRS),
            coding="effect",
            method=method,
            seed=1,
        )
        fixed = fit.summary(0.8)
        gaps = fixed.loc[list(TABLE_2), ["estimate", "lower", "upper"]] - np.array(
            [*TABLE_2.values()]
        )
        ours = []
        for term, rows in expected.groupby("term", sort=False):
            if term == "fixed":
                ours += [fixed.filter(regex=rf"(?i)^{x}$|\[{x}\]", axis=0) for x in rows["at"]]
            elif term in fit.curves:
                ours.append(fit.curve(term, rows["at"].astype(float)))
            elif term != "variance":
                ours.append(fit.area_effects(term).loc[rows["at"].astype(int)])
        ours, wanted = pd.concat(ours), expected[expected["term"] != "variance"]
        means, sds = (wanted[f"{prefix}_{name}"].to_numpy() for name in ("mean", "sd"))
        variances = expected[expected["term"] == "variance"].set_index("at")[f"{prefix}_q50"]
        medians = fit.variances["median"].rename(lambda x: x.removeprefix("s(").strip(")"))
        signs = fit.area_effects("structured")[["sign_80", "sign_95"]]
        row = {
            "Table 2": at_most(gaps.abs().to_numpy().max(), 0.01),
            "constant": fixed["estimate"].iloc[0],
            "printed constant": PRINTED_CONSTANT,
            "effects": len(ours),
            "means, in sds": at_most((abs(ours["estimate"] - means) / sds).max(), 0.2),
            "sds": at_most(abs(ours["sd"] / sds - 1).max(), 0.15),
            "variances": abs(medians / variances - 1).max(),
            "DIC": fit.dic,
            "WAIC": fit.waic,
            "positive": str((signs > 0).sum().tolist()),
            "negative": str((signs < 0).sum().tolist()),
        }
        yield method, row


def truth(pairs, rng, size):
    """Rows on a real map, with a wavy and a gently bent curve; and each area's effect."""
    codes, ends = np.unique(pairs, return_inverse=True)
    steps = np.eye(codes.size)[ends.reshape(-1, 2)]
    smooth = np.linalg.pinv(steps[:, 0] - steps[:, 1]) @ rng.normal(0, 0.35, len(pairs))
    effects = pd.Series(smooth + rng.normal(0, 0.15, codes.size), codes)
    data = pd.DataFrame(rng.uniform(size=(size, 2)), columns=["wavy", "bent"])
    data["area"], data["x"] = rng.choice(codes, size), rng.normal(size=size)
    curves = {"wavy": lambda x: 0.6 * np.sin(7 * x), "bent": lambda x: 0.5 * x - 0.6 * x**2}
    data["linear"] = 0.3 * data["x"] + effects[data["area"]].to_numpy()
    data["linear"] += sum(curve(data[name]) for name, curve in curves.items())
    return data, effects, curves


def fitted_families(run, fit):
    """`fit(data, family, seed, grids)` gives the summaries of the areas and of each curve."""
    pairs = run.csv(PAIRS)
    for family, seed in ((family, seed) for family in FAMILIES for seed in range(run.trials)):
        data, effects, curves = truth(pairs, rng := np.random.default_rng(seed), 1000)
        data["y"] = FAMILIES[family](rng, data["linear"])
        grids = {name: np.linspace(data[name].min(), data[name].max(), 13) for name in curves}
        true = {name: f(grids[name]) - f(data[name]).mean() for name, f in curves.items()}
        true["areas"], row = effects.to_numpy(), {}
        for name, found in fit(data, family, seed, grids | {"areas": effects.index}).items():
            row[f"{name} error"] = np.mean((found["estimate"] - true[name]) ** 2)
            row[name] = holds(found, true[name]).mean()
        yield family, row


def root_errors(rows):
    for case, row in rows:
        yield case, {name: x**0.5 if "error" in name else x for name, x in row.items()}


@study(10, needs="mgcv")
def bam(run):
    """The peer's root mean squared errors and coverage, in samples of 1,000 of each family."""

    def fit(data, family, seed, grids):
        data.to_csv(run.folder / "data.csv", index=False)
        model = "area", "y ~ x", "wavy,bent", family
        found = run.driver("geoadditive.R", "bam", "data.csv", run.path(PAIRS), *model)
        return {
            name: pd.DataFrame(part).eval(
                "estimate = mean\nlower = mean - 1.96 * sd\nupper = mean + 1.96 * sd"
            )
            for name, part in ({"areas": found["total"]} | found["curves"]).items()
        }

    yield from root_errors(by_case(fitted_families(run, fit)))


@study(10)
def families(run):
    """Ours, on the same samples."""

    def fit(data, family, seed, grids):
        options = {"area": "area", "neighbours": run.csv(PAIRS), "sampling": QUICK, "seed": seed}
        found = offstat.geoadditive(
            data, formula="y ~ x + s(wavy) + s(bent)", family=family, **options
        )
        curves = {name: found.curve(name, grids[name]) for name in ("wavy", "bent")}
        return {"areas": found.areas.loc[grids["areas"]]} | curves

    for case, row in root_errors(by_case(fitted_families(run, fit), ["areas", "wavy", "bent"])):
        if case == "all":
            peer = stored("geoadditive.bam")[case]
            row |= {name: at_most(x, peer[name]) for name, x in row.items() if "error" in name}
        yield case, row


@long_study(25)
def designs(run):
    """Coverage when the chance of selection depends on the outcome, the area or the cluster."""
    pairs, found, kinds = run.csv(PAIRS), [], ("outcome", "area", "cluster")
    for seed, design in ((seed, design) for seed in range(run.trials) for design in kinds):
        data, effects, _ = truth(pairs, rng := np.random.default_rng(seed), 12_000)
        errors, options = rng.normal(size=len(data)), {"weight": "w"}
        data["y"] = 0.3 * data["x"] + effects[data["area"]].to_numpy() + errors
        if design == "outcome":
            data["w"] = np.where(errors > 0, 3, 12)
        elif design == "area":
            data["w"] = pd.Series(rng.choice([2, 20], len(effects)), effects.index)[
                data["area"]
            ].array
        else:
            data["unit"] = data["area"] * 10 + rng.integers(6, size=len(data))
            data["y"] += rng.normal(0, 0.4, 1000)[data["unit"]]
            data["w"], options["cluster"] = rng.choice([3, 9], 1000)[data["unit"]], "unit"
        sample = data[rng.random(len(data)) < 1 / data["w"]]
        options |= {"area": "area", "neighbours": pairs, "sampling": QUICK, "seed": seed}
        fit = offstat.geoadditive(sample, formula="y ~ x", **options)
        table = pd.concat([fit.summary().iloc[:2], fit.areas.loc[effects.index]])
        constant, slope, *areas = holds(table, np.append([0, 0.3], effects))
        found.append((design, {"constant": constant, "slope": slope, "areas": np.mean(areas)}))
    yield from by_case(found, ["constant", "slope", "areas"])
