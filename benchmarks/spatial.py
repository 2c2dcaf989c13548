"""Comparisons on points and areas."""

from functools import partial

import numpy as np
import pandas as pd
import peers
from measuring import SEED
from peers import Contest, comparison

import offstat
from offstat.analyse.support.paper import sample_paper
from offstat.core.diagnostics import ess_bulk
from offstat.core.parallel import Pool

MIDWEST = ["17", "18", "19", "20", "26", "27", "29", "31", "38", "39", "46", "55"]
NOISE = offstat.Laplace(48)


def merging(place, name):
    records, edges = (place.data(f"masking/{name}_{x}.csv") for x in ("farms", "edges"))
    data, pairs = pd.read_csv(records), pd.read_csv(edges)
    data = data[data.pop("in_srs") == 1] if "in_srs" in data else data
    column = data.columns[1]
    return Contest(
        {"": partial(offstat.aggregate_areas, data, area="area", value=column, neighbours=pairs)},
        [partial(peers.spopt, records, edges, column)],
        lambda release: f"{len(release.data)} areas",
    )


def weighting(place, is_large):
    import geopandas

    def layer(name):
        return geopandas.read_file(place.data(f"spatial/{name}.geojson")).to_crs(5070)

    if is_large:
        source = layer("us_counties").rename(columns={"count": "noisy"})
        source = source.set_geometry(source.make_valid(method="structure"))
        target = source[["target_id", "geometry"]].dissolve("target_id")
    else:
        source, target = layer("source"), layer("target")
    source.to_file("source.gpkg")
    target.to_file("target.gpkg")
    options = {"value": "noisy", "noise": NOISE, "method": "area", "workers": 1}
    return Contest(
        {"area": partial(offstat.change_support, source, target, **options)},
        [partial(peers.tobler, "source.gpkg", "target.gpkg")],
    )


def papers_model(place):
    """On the design, and with the priors, that JAGS is given."""
    path = place.data("spatial/design.csv")
    design = pd.read_csv(path)

    def call():
        return sample_paper(
            design["z"].to_numpy(),
            design.filter(regex="^x").to_numpy(),
            design.filter(regex="^b").to_numpy(),
            NOISE,
            prior_scale=1e6,
            finish=lambda x: np.dstack(
                [x["sources"], x["beta"], np.log(x["sd_eta"]), np.log(x["sd_xi"])]
            ),
            sampling=offstat.Sampling(),
            rng=np.random.default_rng(SEED),
            pool=Pool(1),
        )

    return Contest(
        {"paper": call}, [partial(peers.jags_counts, path)], draws=lambda x: ess_bulk(x).min()
    )


def houses(place):
    path = place.data("spatial/lucas_houses.csv.gz")
    cells = (pd.read_csv(path)[["x", "y"]] / 2000).round() * 2000
    call = partial(offstat.density, cells, x="x", y="y", rounding=2000, seed=SEED)
    return Contest(
        {method: partial(call, method=method) for method in ("em", "sem")},
        [partial(peers.kernelheaping, path, 2000)],
    )


def zones(place):
    path = place.data("spatial/lucas_zones.geojson")
    call = partial(offstat.density, path, count="count")
    return Contest({"": call}, [partial(peers.kernelheaping, path, 1)])


def zambia(place, family):
    data = pd.read_csv(place.data("regression/zambia.csv"))
    if family == "binomial":
        data["stunting"] = (data["stunting"] < 0) * 1
    pairs = pd.read_csv(place.data("regression/zambia_neighbours.csv"))
    linear = "stunting ~ employment + education + residence + sex"
    return _beside_bam(data, pairs, "district", linear, ["child_age", "mother_bmi"], family, "mode")


def midwest(place):
    data = pd.read_csv(place.data("regression/us_counties_1980.csv"), dtype={"fips": str})
    pairs = pd.read_csv(place.data("regression/us_counties_1980_neighbours.csv"), dtype=str)
    data = data[data["fips"].str[:2].isin(MIDWEST)]
    pairs = pairs[pairs.isin(set(data["fips"])).all(axis=1)]
    curves = ["college", "homeownership", "income"]
    return _beside_bam(data, pairs, "fips", "turnout ~ 1", curves, "gaussian", "bayes")


def poisson_counts(place):
    data = pd.read_csv(place.data("regression/us_counties_1980.csv"), dtype={"fips": str})
    pairs = pd.read_csv(place.data("regression/us_counties_1980_neighbours.csv"), dtype=str)
    rng = np.random.default_rng(SEED)
    rates = 3 * np.exp(4 * (data["turnout"] - 0.57) + rng.normal(0, 0.2, len(data)))
    data["events"] = rng.poisson(rates)
    formula = "events ~ s(college) + s(homeownership) + s(income)"
    options = {"area": "fips", "neighbours": pairs, "add_islands": True, "family": "poisson"}

    def judge(fit):
        found = fit.predict(data)
        return f"95% intervals hold {rates.between(found['lower'], found['upper']).mean():.0%}"

    call = partial(offstat.geoadditive, data, formula=formula, **options, seed=SEED, workers=1)
    return Contest({"": call}, judge=judge)


def _beside_bam(data, pairs, area, linear, curves, family, method):
    data.to_csv("data.csv", index=False)
    pairs.to_csv("pairs.csv", index=False)
    formula = " + ".join([linear, *(f"s({name})" for name in curves)])
    options = {"area": area, "neighbours": pairs, "family": family, "method": method}
    call = partial(offstat.geoadditive, data, formula=formula, **options, seed=SEED, workers=1)
    words = ["data.csv", "pairs.csv", area, linear, ",".join(curves), family]
    return Contest({method: call}, [partial(peers.bam, words)])


CASES = [
    comparison("aggregate_areas", "256 farms in 100 counties", merging, "nc"),
    comparison("aggregate_areas", "3,103 farms in 1,055 counties", merging, "midwest"),
    comparison("change_support", "77 zones to 40", weighting, False),
    comparison("change_support", "3,085 counties to 400 zones", weighting, True),
    comparison("change_support", "77 zones, the sampler alone", papers_model),
    comparison("density", "25,357 houses in cells of 2 km", houses),
    comparison("density", "The same in 100 zones", zones),
    comparison("geoadditive", "Zambia, 4,847 rows", zambia, "gaussian"),
    comparison("geoadditive", "Zambia, logit", zambia, "binomial"),
    comparison("geoadditive", "1,055 counties", midwest),
    comparison(
        "geoadditive", "Simulated counts of about 3, in 3,107 counties", poisson_counts
    )._replace(seconds=400),
]
