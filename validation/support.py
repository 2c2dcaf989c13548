"""Errors and coverage of `change_support` on real counts, with simulated noise."""

import json

import geopandas
import numpy as np
import pandas as pd
from common import shared_folder

import offstat
from offstat.analyse.support.paper import sample_paper
from offstat.core.parallel import Pool

TOTALS = ["count", "prev", "pop", "hom", "hom_prev"]


def layers(folder):
    """The 77 sources, the 40 targets, the counties, and their 1,000 and 400 zones."""
    names = ("source", "target", "us_counties")
    *small, counties = (geopandas.read_file(folder / f"{x}.geojson").to_crs(5070) for x in names)
    counties = counties.set_geometry(counties.make_valid(method="structure"))
    zones = [
        counties[[by, *TOTALS, "geometry"]].dissolve(by, aggfunc="sum")
        for by in ("source_id", "target_id")
    ]
    return *small, counties, *zones


def with_noise(source, column, noise, seed):
    rng = np.random.default_rng(seed)
    if isinstance(noise, offstat.Laplace):
        return source.assign(z=source[column] + rng.laplace(0, noise.scale, len(source)))
    return source.assign(z=source[column] + np.round(rng.normal(0, noise.sd, len(source))))


def papers_draws(folder, seed):
    """The paper's model on the design, and with the priors, that JAGS was given."""
    design = pd.read_csv(folder / "design.csv")
    return sample_paper(
        design["z"].to_numpy(),
        design.filter(regex="^x").to_numpy(),
        design.filter(regex="^b").to_numpy(),
        offstat.Laplace(48),
        prior_scale=1e6,
        finish=lambda x: np.dstack(
            [x["sources"], x["beta"], np.log(x["sd_eta"]), np.log(x["sd_xi"])]
        ),
        sampling=offstat.Sampling(),
        rng=np.random.default_rng(seed),
        pool=Pool(1),
    )


def row(name, source, target, column, noise, runs, **options):
    scores = []
    for seed in range(1, runs + 1):
        noisy = with_noise(source, column, noise, seed)
        fit = offstat.change_support(noisy, target, value="z", noise=noise, seed=seed, **options)
        scores.append([])
        for table, truth in ((fit.sources, source[column]), (fit.targets, target[column])):
            covered = truth.between(table["lower"], table["upper"]).mean()
            scores[-1] += [np.sqrt(np.mean((table["estimate"] - truth) ** 2)), covered]
        lower, upper = fit.summary().loc["total", ["lower", "upper"]]
        scores[-1].append(lower <= source[column].sum() <= upper)
    first, held, second, also, total = np.mean(scores, axis=0)
    last = f"{second:,.{int(second < 100)}f}" + f" ({also:.0%})" * (options.get("method") != "area")
    print(
        f"| {name} | {first:.1f} ({held:.0%}) | {last} | {total * runs:.0f} of {runs} |", flush=True
    )


def main():
    folder = shared_folder() / "data" / "spatial"
    source, target, counties, many, few = layers(folder)
    small, both = (source, target, "count", offstat.Laplace(48), 20), ["prev", "pop"]
    row("77 zones to 40, area weighting", *small, method="area")
    row("The paper's model", *small, method="paper", covariates=both)
    row("The default", *small, covariates=both)
    row("With no covariate", *small)
    homicides = ("hom", offstat.Laplace(10), ["hom_prev", "pop"])
    for name, pair, (column, noise, covariates) in (
        ("3,085 counties to 400 zones", (counties, few), ("count", small[3], both)),
        ("1,000 zones to 400", (many, few), ("count", small[3], both)),
        ("Homicides, counties to 400 zones", (counties, few), homicides),
    ):
        row(f"{name}, area weighting", *pair, column, noise, 3, method="area")
        row("The default", *pair, column, noise, 3, covariates=covariates)

    tobler = json.loads((folder / "expected_tobler.json").read_text())["estimate"]
    ours = offstat.change_support(source, target, value="noisy", method="area").targets["estimate"]
    print(f"Area weighting is within {np.abs(ours - tobler).max():.3f} of tobler's.")
    jags = json.loads((folder / "expected_jags.json").read_text())
    means, sds = ([*jags[f"Y_{x}"], *jags[x].values()] for x in ("mean", "sd"))
    gap = np.abs(papers_draws(folder, 1).mean(axis=(0, 1)) - means) / sds
    print(f"The paper's model: every mean is within {gap.max():.3f} sd of JAGS's.")


if __name__ == "__main__":
    main()
