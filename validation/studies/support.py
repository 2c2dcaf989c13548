"""Noisy counts (Raim and others): errors and coverage on real counts, with simulated noise."""

import geopandas
import numpy as np

import offstat
from offstat.analyse.support.paper import sample_paper
from offstat.core.parallel import Pool
from validation.figures import at_most, averaged, holds
from validation.study import long_study, study

TOTALS = ["count", "prev", "pop", "hom", "hom_prev"]
NOISE, BOTH = offstat.Laplace(48), ["prev", "pop"]


def layer(run, name):
    return geopandas.read_file(run.path(f"spatial/{name}.geojson")).to_crs(5070)


def compared(source, target, column, noise, runs, **options):
    """Root mean squared errors and coverage, over draws of the noise."""
    trials = []
    for seed in range(1, runs + 1):
        added = np.random.default_rng(seed).laplace(0, noise.scale, len(source))
        noisy = source.assign(z=source[column] + added)
        fit = offstat.change_support(noisy, target, value="z", noise=noise, seed=seed, **options)
        row = {"total": holds(fit.summary().loc["total"], source[column].sum())}
        for name, table, truth in ("source", fit.sources, source), ("target", fit.targets, target):
            row[f"{name} error"] = np.sqrt(np.mean((table["estimate"] - truth[column]) ** 2))
            row[f"{name}s"] = holds(table, truth[column]).mean()
        trials.append(row)
    return averaged(trials, [] if "method" in options else ["sources", "targets", "total"])


@study()
def references(run):
    """Area weighting beside tobler's, and the paper's model beside JAGS with the same priors."""
    tobler = run.expected("spatial/expected_tobler.json")["estimate"]
    maps = layer(run, "source"), layer(run, "target")
    ours = offstat.change_support(*maps, value="noisy", method="area").targets["estimate"]
    yield "tobler", {"gap": at_most(np.abs(ours - tobler).max(), 0.01)}
    design, jags = run.csv("spatial/design.csv"), run.expected("spatial/expected_jags.json")
    draws = sample_paper(
        design["z"].to_numpy(),
        design.filter(regex="^x").to_numpy(),
        design.filter(regex="^b").to_numpy(),
        NOISE,
        prior_scale=1e6,
        finish=lambda x: np.dstack(
            [x["sources"], x["beta"], np.log(x["sd_eta"]), np.log(x["sd_xi"])]
        ),
        sampling=offstat.Sampling(),
        rng=np.random.default_rng(1),
        pool=Pool(1),
    )
    means, sds = ([*jags[f"Y_{x}"], *jags[x].values()] for x in ("mean", "sd"))
    yield "JAGS", {"gap": at_most((np.abs(draws.mean(axis=(0, 1)) - means) / sds).max(), 0.2)}


@study(20)
def zones(run):
    """From 77 zones to 40."""
    case = layer(run, "source"), layer(run, "target"), "count", NOISE, run.trials
    area, ours = compared(*case, method="area"), compared(*case, covariates=BOTH)
    yield "default", ours | {x: at_most(ours[x], area[x]) for x in area if "error" in x}
    yield "no covariate", compared(*case)
    yield "area", area
    yield "paper", compared(*case, method="paper", covariates=BOTH)


@long_study(3)
def counties(run):
    """From 3,085 counties, or 1,000 zones, to 400 zones."""
    small = layer(run, "us_counties")
    small = small.set_geometry(small.make_valid(method="structure"))
    many, few = (
        small[[by, *TOTALS, "geometry"]].dissolve(by, aggfunc="sum")
        for by in ("source_id", "target_id")
    )
    for name, source, column, noise, covariates in (
        ("counties", small, "count", NOISE, BOTH),
        ("zones", many, "count", NOISE, BOTH),
        ("homicides", small, "hom", offstat.Laplace(10), ["hom_prev", "pop"]),
    ):
        case = source, few, column, noise, run.trials
        yield name, compared(*case, covariates=covariates)
        yield f"{name}, area", compared(*case, method="area")
