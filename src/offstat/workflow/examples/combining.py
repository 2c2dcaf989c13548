"""Examples of linkage and of statistical matching."""

import pandas as pd

import offstat
from offstat.workflow.examples.base import Example, Setting, call

FIELDS = ["given_name", "surname", "sex", "born", "address", "postcode"]


def generate_people(given: Setting) -> Example:
    return call(people=1000 * given.scale)


def link_records(given: Setting) -> Example:
    census, tax = (x.reset_index(drop=True) for _, x in _people(given).groupby("source"))
    return call(census, tax, id="id", fields=FIELDS)


def deduplicate(given: Setting) -> Example:
    return call(_people(given), id="id", fields=FIELDS)


def match_surveys(given: Setting) -> Example:
    a = given.survey().drop(columns="health")
    b = given._replace(seed=given.seed + 1).survey().drop(columns="tenure")
    common = ["age", "sex", "education"]
    return call(a, b, y=["tenure"], z=["health"], common=common, weight="weight")


def _people(given: Setting) -> pd.DataFrame:
    return offstat.generate_people(people=1000 * given.scale, seed=given.seed)
