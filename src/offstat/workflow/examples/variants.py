"""Other calls on the examples' data, which reach the kernels that the default methods do not."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

import offstat
from offstat.workflow.examples.base import Example

Variant = Callable[[Example], object]


def _with(**options: Any) -> Variant:
    return lambda made: made.run(**options)


def _binary(made: Example, *columns: str) -> Example:
    """With 1 for the upper half of each column, and 0 for the rest."""
    (frame,) = made.tables
    halves = {name: (frame[name] > frame[name].median()) * 1 for name in columns}
    return replace(made, tables=(frame.assign(**halves),))


def _after_pram(made: Example) -> object:
    survey = made.tables[0][["sex", "marital", "age"]]
    return offstat.complete(offstat.pram(survey, column="marital", keep=0.9), copies=2)


def _rates(made: Example) -> object:
    (farms,) = made.tables
    sprayed = replace(made, tables=(farms.assign(pounds=farms["acres"] * (1 + farms.index % 7)),))
    release = sprayed.run(value=["acres", "pounds"], state_rule=True)
    return offstat.area_estimates(release, column="pounds", denominator="acres", method="paper")


def _with_blanks(made: Example) -> object:
    frame: pd.DataFrame = made.tables[0]
    holed = frame.assign(sex=frame["sex"].mask(frame.index % 9 == 0))
    return replace(made, tables=(holed,)).run()


VARIANTS: Mapping[str, Sequence[Variant]] = {
    "key_frequencies": [_with_blanks],
    "assess_risk": [_with(method="loglinear")],
    "suppress": [
        _with(method="wildcard"),
        _with(household="household", publish_households=True),
    ],
    "microaggregate": [_with(columns=["income"]), _with(method="mdav")],
    "pram": [_after_pram],
    "aggregate_areas": [_rates],
    "change_support": [_with(method="paper", source_covariates=[])],
    "geoadditive": [
        lambda made: _binary(made, "height").run(family="binomial"),
        lambda made: _binary(made, "height").run(family="poisson"),
    ],
    "simultaneous": [
        lambda made: _binary(made, "smoking").run(),
        lambda made: _binary(made, "smoking", "weight").run(),
    ],
    "learn_network": [_with(method="exact"), _with_blanks],
    "match_surveys": [
        lambda made: made.run().fuse("nearest"),
        _with(y=["marital"], constraints=["marital != 'widowed' or health != 'very good'"]),
    ],
}
