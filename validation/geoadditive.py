"""`geoadditive` against the Zambian references, and in simulations beside mgcv's bam."""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import offstat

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


def bam(shared, data, pairs, area, linear, curves, family="gaussian"):
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "data.csv"), index=False)
        pairs.to_csv(Path(folder, "pairs.csv"), index=False)
        script = shared.resolve() / "peers" / "geoadditive.R"
        words = ["bam", "data.csv", "pairs.csv", area, linear, ",".join(curves), family]
        return json.loads(subprocess.check_output(["Rscript", script, *words], cwd=folder))


def zambia(folder):
    expected = pd.read_csv(folder / "expected_zambia.csv", dtype={"at": str})
    for method, prefix in ("bayes", "default"), ("paper", "paper"):
        fit = offstat.geoadditive(
            folder / "zambia.csv",
            formula=ZAMBIA,
            area="district",
            neighbours=folder / "zambia_neighbours.csv",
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
        print(
            f"{method}: constant {fixed['estimate'].iloc[0]:.3f}; "
            f"Table 2 within {gaps.abs().to_numpy().max():.4f}; "
            f"{len(ours)} means within {(abs(ours['estimate'] - means) / sds).max():.3f} sd, "
            f"sds within {abs(ours['sd'] / sds - 1).max():.1%}, "
            f"variances' medians within {abs(medians / variances - 1).max():.1%}; "
            f"DIC {fit.dic:,.1f}, WAIC {fit.waic:,.1f}; "
            f"positive {(signs > 0).sum().tolist()}, negative {(signs < 0).sum().tolist()}",
            flush=True,
        )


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


def families(shared, pairs, repeats):
    draw = {
        "gaussian": lambda rng, linear: rng.normal(linear),
        "binomial": lambda rng, linear: rng.binomial(1, special.expit(linear - 1)),
        "poisson": lambda rng, linear: rng.poisson(np.exp(linear - 1)),
    }
    found = []
    for family, seed in ((family, seed) for family in draw for seed in range(repeats)):
        data, effects, curves = truth(pairs, rng := np.random.default_rng(seed), 1000)
        data["y"] = draw[family](rng, data["linear"])
        options = {"area": "area", "neighbours": pairs, "family": family, "sampling": QUICK}
        fit = offstat.geoadditive(data, formula="y ~ x + s(wavy) + s(bent)", **options, seed=seed)
        peer = shutil.which("Rscript") and bam(shared, data, pairs, "area", "y ~ x", curves, family)
        parts = {"areas": (effects.to_numpy(), fit.areas.loc[effects.index])}
        for name, curve in curves.items():
            x = np.linspace(data[name].min(), data[name].max(), 13)
            parts[name] = curve(x) - curve(data[name]).mean(), fit.curve(name, x)
        for name, (true, ours) in parts.items():
            covered = (ours["lower"] < true) & (true < ours["upper"])
            row = {"mse": np.mean((ours["estimate"] - true) ** 2), "covers": covered.mean()}
            if peer:
                theirs = peer["total"] if name == "areas" else peer["curves"][name]
                errors = np.abs(theirs["mean"] - true)
                row["bam mse"] = np.mean(errors**2)
                row["bam covers"] = np.mean(errors < 1.96 * np.array(theirs["sd"]))
            found.append({"family": family, "part": name, **row})
    table = pd.DataFrame(found).groupby(["family", "part"], sort=False).mean()
    for name in table.filter(like="mse"):
        table[name] **= 0.5
    print(table.rename(columns=lambda x: x.replace("mse", "rmse")).round(3), flush=True)


def designs(pairs, repeats):
    """Coverage when the chance of selection depends on the outcome, the area or the cluster."""
    found = []
    for seed, design in ((s, d) for s in range(repeats) for d in ("outcome", "area", "cluster")):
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
        true = np.append([0, 0.3], effects)
        covered = ((table["lower"] < true) & (true < table["upper"])).to_numpy()
        found.append((design, *covered[:2], covered[2:].mean()))
    table = pd.DataFrame(found, columns=["selected by", "constant", "slope", "areas"])
    print(table.groupby("selected by", sort=False).mean().round(3), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--only", choices=["zambia", "families", "designs"])
    options = parser.parse_args()
    folder = options.shared / "data" / "regression"
    pairs = pd.read_csv(folder / "zambia_neighbours.csv")
    studies = {
        "zambia": lambda: zambia(folder),
        "designs": lambda: designs(pairs, 25),
        "families": lambda: families(options.shared, pairs, 10),
    }
    for name in [options.only] if options.only else studies:
        studies[name]()


if __name__ == "__main__":
    main()
