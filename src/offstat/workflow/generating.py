"""A made-up household survey of any size, for the demo, the tests and the benchmarks."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.checks import require_number, require_whole
from offstat.core.draws import generator

REGIONS = {
    "Capital": 24, "North": 14, "South": 14, "East": 12, "West": 12,
    "Centre": 10, "Coast": 8, "Highlands": 4, "Islands": 2,
}  # fmt: skip
HOUSEHOLD_SIZES = (33, 31, 15, 13, 5, 2, 0.7, 0.3)
EDUCATION = ("none yet", "primary", "lower secondary", "upper secondary", "college", "degree")
OCCUPATIONS = (
    "labourer", "machine operator", "farmer", "craft worker", "sales and services",
    "clerk", "technician", "professional", "manager",
)  # fmt: skip
HEALTH = ("very good", "good", "fair", "bad")
ABROAD = 24


def generate_survey(
    *, records: int = 10_000, fraction: float = 0.02, seed: int | None = None
) -> pd.DataFrame:
    """Generate a stratified sample of households, with one row a person.

    The strata are the regions' towns and countryside, and small ones are oversampled. Ages,
    marriage, education, work, health and income depend on each other much as they do in life.

    Parameters
    ----------
    records
        The number of people.
    fraction
        Roughly the share of the population that is sampled. At 1 it is a census.
    seed
        Makes the survey repeatable.
    """
    records, rng = require_whole("records", records), generator(seed)
    require_number("fraction", fraction, least=1e-6, most=1)
    size = 1 + _pick(rng, np.array(HOUSEHOLD_SIZES), records)
    homes = int(np.searchsorted(np.cumsum(size), records)) + 1
    home = np.repeat(np.arange(homes), size[:homes])[:records]
    size = np.bincount(home)
    place = np.arange(records) - (np.cumsum(size) - size)[home]

    towns = np.linspace(0.9, 0.3, len(REGIONS))
    people = (np.array(list(REGIONS.values()))[:, None] * np.stack([towns, 1 - towns], 1)).ravel()
    sampled = people ** (0.5 + fraction / 2)
    stratum = _pick(rng, sampled, homes)[home]
    weight = np.maximum(people / people.sum() / (sampled / sampled.sum()) / fraction, 1)
    region, in_town = stratum // 2, stratum % 2 == 0

    standing = rng.normal(size=homes)[home] + 0.3 * in_town
    age, female, marital = _families(rng, size, home, place)
    ability = 0.6 * standing + 0.8 * rng.normal(size=records)
    schooling = np.clip(np.round(3.3 + 1.1 * ability - 0.022 * np.maximum(age - 30, 0)), 1, 5)
    education = np.minimum(schooling, np.digitize(age, [11, 15, 18, 20, 22])).astype(np.int64)
    works = rng.random(records) < np.interp(
        age, [15, 24, 55, 70], [0, 0.82, 0.8, 0]
    ) - 0.08 * female * (age > 15)
    job = np.clip(
        np.round(1.5 * education - 1 + 0.6 * female + 1.6 * rng.normal(size=records)), 0, 8
    )
    activity = np.select(
        [age < 16, works, age >= 62, age < 25],
        ["child", "working", "retired", "studying"],
        "at home or unemployed",
    )
    origin = np.where(
        rng.random(homes)[home] < 0.05 + 0.12 * in_town,
        1 + _pick(rng, 1 / np.arange(1, ABROAD + 1), homes)[home],
        0,
    )
    pay = np.exp(
        9.3 + 0.09 * job + 0.1 * education + 0.2 * standing + 0.45 * rng.normal(size=records)
    )
    frailty = 0.035 * age - 0.3 * standing + rng.normal(size=records)
    owns = (
        standing + 0.02 * age[place == 0][home] - 0.8 * in_town + rng.normal(size=homes)[home] > 0.3
    )
    income = np.round(pay * np.select([works, activity == "retired"], [1, 0.6], 0), 2)
    benefit = (
        np.round(np.exp(rng.normal(7.5, 0.5, homes)) * (rng.random(homes) < 0.4), 2)[home] * ~owns
    )
    columns = {
        "person": np.arange(1, records + 1),
        "household": home + 1,
        "stratum": np.array([f"{r} {kind}" for r in REGIONS for kind in ("towns", "country")])[
            stratum
        ],
        "region": np.array(list(REGIONS))[region],
        "household_size": size[home],
        "age": age,
        "sex": np.where(female, "female", "male"),
        "marital": marital,
        "education": np.array(EDUCATION)[education],
        "occupation": np.where(works, np.array(OCCUPATIONS)[job.astype(np.int64)], "none"),
        "birth_country": np.array(["native", *(f"country {i:02}" for i in range(1, ABROAD + 1))])[
            origin * ((place < 2) | (age > 20))
        ],
        "activity": activity,
        "tenure": np.where(owns, "owner", "tenant"),
        "health": np.array(HEALTH)[np.digitize(frailty, [1.0, 2.3, 3.4])],
        "income": income,
        "housing_benefit": benefit,
        "household_income": np.round(np.bincount(home, income)[home] + benefit, 2),
        "spouse": np.where(marital == "married", np.arange(records) + 2 - 2 * place, 0),
        "weight": np.round(weight, 3)[stratum],
    }
    return pd.DataFrame(columns)


def _pick(rng: Generator, odds: Floats, count: int) -> Ints:
    return rng.choice(odds.size, count, p=odds / odds.sum())


def _families(
    rng: Generator, size: Ints, home: Ints, place: Ints
) -> tuple[Ints, Flags, NDArray[np.str_]]:
    """Each person's age, sex and marital status: a head, often a partner, then children."""
    homes, records = size.size, home.size
    head_age = np.where(size > 2, rng.normal(43, 8, homes), 19 + 76 * rng.beta(1.5, 1.7, homes))
    head_age = np.maximum(head_age, 19)[home]
    couple = ((size > 1) & (rng.random(homes) < 0.85))[home]
    is_child, is_partner = place > couple, couple & (place == 1)
    child_age = np.abs(head_age - np.maximum(rng.normal(31, 5, records), 17))
    partner_age = np.maximum(head_age + rng.normal(0, 4, records), 18)
    age = np.select([is_child, is_partner], [child_age, partner_age], head_age).astype(np.int64)
    head_female = (rng.random(homes) < 0.5)[home]
    luck = rng.random(records)
    female = np.select(
        [is_child, is_partner], [luck < 0.49, head_female == (luck < 0.02)], head_female
    )
    wed = couple & ~is_child & (rng.random(homes)[home] < np.interp(head_age, [20, 45], [0.2, 0.9]))
    luck = np.where(is_child, 1, rng.random(records))
    widowed = np.interp(age, [45, 90], [0, 0.6]) * np.where(female, 1.3, 0.7)
    parted = widowed + np.interp(age, [24, 50, 90], [0, 0.45, 0.1])
    marital = np.select(
        [wed, luck < widowed, luck < parted], ["married", "widowed", "divorced"], "single"
    )
    return age, female.astype(np.bool_), marital
