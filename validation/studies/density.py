"""Density maps (Rendtel and others): their errors and coverage, against known truths."""

import numpy as np
import pandas as pd
import shapely
from scipy import interpolate, stats

import offstat
from validation.figures import at_most, by_case, coverage, near, stored
from validation.study import long_study, study

HOUSES, ZONES = "spatial/lucas_houses.csv.gz", "spatial/lucas_zones.geojson"
MEANS = np.array([[0, 0], [5, 3], [-4, 1]])
SCENARIOS = {
    "A": [(1, 0, 1)],
    "B": [(2, 0, 2), (1, 0, 1), (1, 0, 3)],
    "C": [(4, 3, 4), (3, 0.5, 1), (5, 4, 6)],
}
PAPER = {"A": (0.239, 0.242, 0.568), "B": (0.170, 0.183, 0.256), "C": (0.121, 0.131, 0.152)}
STEPS = (0.75, 1.5, 2.25)
LATTICE = np.stack(np.meshgrid(*[np.arange(-14, 14, 0.14)] * 2), axis=-1).reshape(-1, 2)


def covariances(scenario):
    return np.array([[[a, b], [b, c]] for a, b, c in SCENARIOS[scenario]], float)


def sample(scenario, seed, size=500):
    rng, roots = np.random.default_rng(seed), np.linalg.cholesky(covariances(scenario))
    part = rng.integers(len(roots), size=size)
    points = MEANS[part] + np.einsum("nij,nj->ni", roots[part], rng.standard_normal((size, 2)))
    return pd.DataFrame(points, columns=["x", "y"]).assign(first=part == 0)


def components(scenario, points):
    parts = zip(MEANS, covariances(scenario), strict=False)
    return np.array([stats.multivariate_normal(*part).pdf(points) for part in parts])


def rounded(points, step, **options):
    cells = points.assign(**(np.round(points[["x", "y"]] / step) * step))
    return offstat.density(cells, x="x", y="y", rounding=step, **options)


def squares(points, side):
    """Squares over the points, with edges at multiples of `side`, and each one's true count."""
    low, high = points.min(axis=0) // side, points.max(axis=0) // side
    edges = [np.arange(a, b + 2) * side for a, b in zip(low, high, strict=True)]
    corners = np.stack(np.meshgrid(edges[0][:-1], edges[1][:-1], indexing="ij"), -1).reshape(-1, 2)
    return corners, np.histogram2d(*points.T, edges)[0].ravel()


def boxes(corners, side):
    table = offstat.Table.of(pd.DataFrame(index=range(len(corners))))
    return offstat.Shapes(table, shapely.box(*corners.T, *(corners + side).T))


def relative_error(found, true):
    return np.sqrt(np.sum((found - true) ** 2) / np.sum(true**2))


def square_error(pdf, points, side=500):
    """The error of the counts that a density gives to squares, from 5 by 5 points in each."""
    corners, true = squares(points, side)
    offsets = np.stack(np.meshgrid(*[(np.arange(5) + 0.5) / 5] * 2), -1).reshape(-1, 2) * side
    heights = np.mean([pdf(corners + offset) for offset in offsets], axis=0)
    return relative_error(heights * side**2 * len(points), true)


def scenario_errors(method, seeds, size=500):
    """Each cell of the paper's table, our 5 x RMISE, and the paper's."""
    for name in SCENARIOS:
        true = components(name, LATTICE).mean(axis=0)
        for step, printed in zip(STEPS, PAPER[name], strict=True):
            fits = (
                rounded(sample(name, seed, size), step, method=method, seed=seed)
                for seed in range(1, seeds + 1)
            )
            errors = [5 * 0.14 * np.linalg.norm(fit.pdf(LATTICE) - true) for fit in fits]
            yield f"{name}, r = {step}", np.mean(errors), printed


@study(8, full=20)
def paper(run):
    """The paper's method on its table. Its figures for mixture A are higher than ours."""
    gaps = []
    for cell, error, printed in scenario_errors("sem", run.trials):
        gaps += [abs(error / printed - 1)] * (cell[0] != "A")
        held = at_most(error, printed) if cell[0] == "A" else near(error, printed, 0.15 * printed)
        yield cell, {"error": held}
    yield "B and C", {"largest relative gap": max(gaps)}


@study(15, full=100)
def mixtures(run):
    """The default on the same."""
    found = list(scenario_errors("em", run.trials))
    found.append(("all", *np.mean([row[1:] for row in found], axis=0)))
    for cell, error, printed in found:
        yield cell, {"error": at_most(error, printed)}


@long_study()
def million(run):
    """Both methods on one sample of a million."""
    for method in ("em", "sem"):
        yield method, {cell: error for cell, error, _ in scenario_errors(method, 1, 10**6)}


@study(needs="Kernelheaping")
def kernelheaping(run):
    """The peer's error over 500 m squares of Lucas County."""
    points = run.csv(HOUSES)[["x", "y"]].to_numpy()
    for name, source, option in ("2,000 m", HOUSES, 2000), ("zones", ZONES, 1):
        run.driver("rounded-density.R", run.path(source), option, "grid.csv")
        grid = pd.read_csv(run.folder / "grid.csv").pivot(index="x", columns="y", values="density")
        pdf = interpolate.RegularGridInterpolator(
            (grid.index, grid.columns), grid.fillna(0).to_numpy(), bounds_error=False, fill_value=0
        )
        yield name, {"density": square_error(pdf, points)}


@study()
def lucas(run):
    """Lucas County's houses: the error over 500 m squares."""
    houses, zones, peer = run.csv(HOUSES), run.path(ZONES), stored("density.kernelheaping")
    points = houses[["x", "y"]].to_numpy()
    corners, true = squares(points, 500)
    release = offstat.round_coordinates(houses, x="x", y="y", grid=2000)
    for name, fit in {
        "500 m": rounded(houses, 500),
        "500 m, released": offstat.density(
            offstat.round_coordinates(houses, x="x", y="y", grid=500)
        ),
        "2,000 m": rounded(houses, 2000),
        "2,000 m, with old": rounded(houses, 2000, subgroup="old"),
        "2,000 m, sem": rounded(houses, 2000, method="sem", seed=1),
        "2,000 m, released": offstat.density(release),
        "2,000 m, with a boundary": rounded(houses, 2000, boundary=zones),
        "zones": offstat.density(zones, count="count"),
        "zones, with old": offstat.density(zones, count="count", subgroup="old"),
        "zones, sem": offstat.density(zones, count="count", method="sem", seed=1),
    }.items():
        counts = fit.totals(boxes(corners, 500))["estimate"].fillna(0)
        row = {"density": square_error(fit.pdf, points)}
        row |= {
            "counts": relative_error(counts, true),
            "mass": fit.grid.eval("density * area").sum(),
        }
        if "old" in name:
            row["Brier x 10"] = 10 * np.mean((fit.share(points) - houses["old"]) ** 2)
        else:
            raster, spots = fit.ground.zones.raster, fit.patches(fit.extent.of(None, 50e6))
            row["in 50 km2"] = np.mean(spots.of_pixel[raster.places(points)] >= 0)
        if name in peer:
            row["density"] = at_most(row["density"], peer[name]["density"])
        yield name, row


def covered(totals, true):
    """Among the areas whose count is in doubt; and the same for their fuller quarter.

    There is one map, so each area counts as a trial.
    """
    totals = totals.assign(true=np.asarray(true)).query("sd > 0 and estimate > 0.5")
    hit = totals.eval("lower - 1e-6 <= true <= upper + 1e-6")
    z = totals.eval("(estimate - true) / sd")
    is_full = totals["estimate"] > totals["estimate"].quantile(0.75)
    return {"covers": coverage(hit), "fullest": hit[is_full].mean(), "z": z.std()}


@study()
def real_totals(run):
    """Intervals of totals, for real houses and counties."""
    houses = run.csv(HOUSES)
    points = houses[["x", "y"]].to_numpy()
    fits = {f"{step} m": rounded(houses, step) for step in (1000, 2000, 4000)}
    fits["zones"] = offstat.density(run.path(ZONES), count="count")
    release = offstat.round_coordinates(houses, x="x", y="y", grid=300)
    fits["a release of 300 m"] = offstat.density(release)
    for name, fit in fits.items():
        for side in (500, 1000, 3300):
            corners, true = squares(points, side)
            yield f"{name} to {side} m", covered(fit.totals(boxes(corners, side)), true)
    counties = offstat.read_shapes(run.path("spatial/us_counties.geojson")).to_geopandas()
    targets = counties.dissolve("target_id", aggfunc={"pop": "sum", "count": "sum"})
    sources = counties.dissolve("source_id", aggfunc={"pop": "sum", "count": "sum"})
    for count in ("pop", "count"):
        fit = offstat.density(sources, count=count)
        for name, layer in {"counties": counties, "400 areas": targets}.items():
            totals = fit.totals(layer)
            error = relative_error(totals["estimate"], layer[count])
            yield f"US {count} to {name}", covered(totals, layer[count]) | {"error": error}


@long_study(10)
def simulated_totals(run):
    """Intervals of totals, for mixture B and for villages far smaller than a cell."""
    for step in STEPS:
        totals, truths = [], []
        for seed in range(run.trials):
            points = sample("B", seed, 2000)
            corners, true = squares(points[["x", "y"]].to_numpy(), 1.1)
            totals.append(rounded(points, step).totals(boxes(corners, 1.1)))
            truths.append(true)
        yield f"B, r = {step}", covered(pd.concat(totals), np.concatenate(truths))
    rng = np.random.default_rng(1)
    for name, towns in {
        "round": rng.normal(0, 5, (2000, 2)),
        "square": rng.uniform(0, 24, (2000, 2)),
    }.items():
        points = towns.repeat(30, axis=0) + rng.normal(0, 0.03, (60_000, 2))
        corners, true = squares(points, 0.5)
        totals = rounded(pd.DataFrame(points, columns=["x", "y"]), 1).totals(boxes(corners, 0.5))
        yield f"villages, {name}", covered(totals, true)


def held_by_bands(name, size, step, seed):
    subgroup = "first" if name == "C" else None
    found = rounded(sample(name, seed, size), step, subgroup=subgroup, seed=seed).bands()
    parts = components(name, found[["x", "y"]].to_numpy())
    found = found.assign(true=parts.mean(axis=0), part=parts[0] / parts.sum(axis=0))
    found = found[found["true"] > 0.1 * found["true"].max()]
    row = {"covers": found.eval("lower <= true <= upper").mean()}
    row["width"] = found.eval("(upper - lower) / true").median()
    if subgroup:
        row["shares"] = found.eval("share_lower <= part <= share_upper").mean()
    return row


@long_study(10)
def bands(run):
    """The bands, where the density is over a tenth of its peak."""
    trials = (
        (f"{name}, {size:,}, r = {step}", held_by_bands(name, size, step, seed))
        for name, size in (("A", 500), ("B", 500), ("C", 500), ("B", 50_000))
        for step in STEPS
        for seed in range(run.trials)
    )
    yield from by_case(trials, ["covers", "shares"])
