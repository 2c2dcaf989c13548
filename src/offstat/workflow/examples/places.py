"""Examples with points and areas. The areas are the squares of a grid."""

import math

import numpy as np
import pandas as pd

import offstat
from offstat.core.errors import needs_extra
from offstat.workflow.examples.base import SECRET, Example, Setting, call


def round_coordinates(given: Setting) -> Example:
    rng, size = given.generator(), 3000 * given.scale
    towns = rng.uniform(0, 10_000 * given.scale**0.5, (3 * given.scale, 2))
    homes = rng.normal(towns[rng.integers(len(towns), size=size)], 1200) + 400_000
    return call(pd.DataFrame(homes.round(), columns=["x", "y"]), x="x", y="y", grid=1000)


def density(given: Setting) -> Example:
    rounding = round_coordinates(given)
    return call(offstat.round_coordinates(*rounding.tables, **rounding.options))


def aggregate_areas(given: Setting) -> Example:
    rng, side = given.generator(), _side(given, 10)
    size = 5 * side**2
    county = rng.choice(side**2, size, p=rng.dirichlet(np.ones(side**2)))
    farms = pd.DataFrame({"county": county, "acres": rng.lognormal(5, 1, size).round(1)})
    return call(
        farms, area="county", value=["acres"], neighbours=_neighbours(side), population=25 * size
    )


def area_estimates(given: Setting) -> Example:
    merging = aggregate_areas(given)
    release = offstat.aggregate_areas(*merging.tables, **merging.options, secret=SECRET)
    return call(release, column="acres")


def geoadditive(given: Setting) -> Example:
    rng, side = given.generator(), _side(given, 5)
    size = 40 * side**2
    age, district, is_girl = (rng.integers(n, size=size) for n in (60, side**2, 2))
    effect = 0.4 * np.sin(district // side / 2) + 0.4 * np.cos(district % side / 2)
    children = pd.DataFrame(
        {
            "age": age,
            "district": district,
            "sex": np.where(is_girl, "female", "male"),
            "height": np.exp(-age / 10) + 0.2 * is_girl + effect + rng.normal(0, 0.7, size),
        }
    )
    formula = "height ~ sex + s(age)"
    return call(children, formula=formula, area="district", neighbours=_neighbours(side))


def noisy_counts(given: Setting) -> Example:
    rng, wards = given.generator(), 50 * given.scale
    size = 100 * wards
    people = pd.DataFrame(
        {"ward": rng.integers(wards, size=size), "sex": rng.choice(["female", "male"], size)}
    )
    levels = {"ward": list(range(wards)), "sex": ["female", "male"]}
    return call(people, by=["ward", "sex"], levels=levels, epsilon=0.5)


def change_support(given: Setting) -> Example:
    rng, side = given.generator(), _side(given, 6)
    wards = _squares(side, 1000)
    wards["last_census"] = np.ceil(rng.lognormal(4, 1, side**2))
    noise = rng.geometric(-math.expm1(-1 / 10), (2, side**2))
    now = rng.poisson(wards["last_census"] * rng.lognormal(0, 0.2, side**2))
    wards["count"] = now + noise[0] - noise[1]
    districts = _squares(side * 2 // 3, 1000 * side / (side * 2 // 3))
    return call(
        wards,
        districts,
        value="count",
        noise=offstat.Laplace(10),
        source_covariates=["last_census"],
    )


def read_shapes(given: Setting) -> Example:
    path = given.folder / "wards.gpkg"
    offstat.write_shapes(_squares(_side(given, 20), 1000), path, force=True)
    return call(path)


def write_shapes(given: Setting) -> Example:
    return call(_squares(_side(given, 20), 1000), given.folder / "wards.gpkg", force=True)


def _side(given: Setting, least: int) -> int:
    return math.ceil(least * math.sqrt(given.scale))


def _neighbours(side: int) -> pd.DataFrame:
    cell = np.arange(side**2).reshape(side, side)
    return pd.DataFrame(
        {"a": np.append(cell[1:], cell[:, 1:]), "b": np.append(cell[:-1], cell[:, :-1])}
    )


def _squares(side: int, width: float) -> pd.DataFrame:
    with needs_extra("geo", "Shapes"):
        import geopandas
        import shapely
    x, y = np.indices((side, side)).reshape(2, -1)
    east, north = (origin + width * np.arange(side + 1) for origin in (4e6, 3e6))
    boxes = shapely.box(east[x], north[y], east[x + 1], north[y + 1])
    codes = {"code": [f"A{n:06}" for n in range(side**2)]}
    frame: pd.DataFrame = geopandas.GeoDataFrame(codes, geometry=boxes, crs="EPSG:3035")
    return frame
