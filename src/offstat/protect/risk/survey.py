"""What every risk estimator starts from, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.cells import Cells, find_cells
from offstat.core.chains import Sampling
from offstat.core.checks import require_names, require_number
from offstat.core.errors import InputError
from offstat.core.parallel import Pool
from offstat.io.categories import Categories
from offstat.io.table import Table
from offstat.release.inputs import DataLike, as_input
from offstat.release.steps import MeanWeights, Recoding, RoundedWeights
from offstat.results.posterior import Posterior

MOST_KEYS, MOST_LEVELS = 30, 100_000
TOTALS = ("tau1", "tau2", "reidentifications")


@dataclass(frozen=True, eq=False)
class Survey:
    """The keys of a sample, and how many people each record stands for."""

    table: Table
    columns: Mapping[str, Categories]
    weights: Floats
    is_sized: bool = True
    """Whether the user gave the weights or the population; if not, the weights mean nothing."""

    @cached_property
    def cells(self) -> Cells:
        """The distinct rows of keys."""
        codes = [column.codes for column in self.columns.values()]
        return find_cells(codes or [np.zeros(self.records, np.int32)])

    @property
    def levels(self) -> list[int]:
        """The number of levels of each key."""
        return [column.size for column in self.columns.values()]

    @property
    def records(self) -> int:
        """The sample size n."""
        return len(self.weights)

    @cached_property
    def population(self) -> float:
        """The population size N."""
        return float(self.weights.sum())

    @property
    def fraction(self) -> float:
        """The sampling fraction."""
        return min(self.records / self.population, 1.0)

    @property
    def is_census(self) -> bool:
        """Whether nobody is outside the file."""
        return self.population < self.records + 0.5 and np.ptp(self.weights) == 0


class Settings(NamedTuple):
    """The user's choices, of which each estimator takes what it needs."""

    rng: Generator
    sampling: Sampling
    pool: Pool
    prior: Sequence[Sequence[float]] | None = None


@dataclass(frozen=True, eq=False)
class Estimate:
    """By cell, P(F = 1) and E[1 / F]; and the uncertainty of the three `TOTALS`.

    A sampler gives `posterior`, and the others give `variances`.
    """

    p_unique: Floats
    risk: Floats
    variances: Floats | None = None
    posterior: Posterior | None = None
    parameters: Mapping[str, float | str] = field(default_factory=dict)


def totals(size: Ints, p_unique: Floats, inverse: Floats) -> Floats:
    """The three `TOTALS`, from each cell's F = 1 and 1 / F or from their means."""
    unique = size == 1
    return np.array([p_unique[unique].sum(), inverse[unique].sum(), (size * inverse).sum()])


def any_member(risk: Floats, homes: Codes) -> Floats:
    """For each record, the chance that someone in its household is matched, if independently."""
    return np.asarray(-np.expm1(np.bincount(homes, np.log(np.maximum(1 - risk, 1e-300))))[homes])


def total_variances(size: Ints, p_unique: Floats, inverse_variance: Floats) -> Floats:
    """The variances of the three `TOTALS`, if cells are independent."""
    return totals(size, p_unique * (1 - p_unique), size * inverse_variance)


def read_survey(
    data: DataLike,
    *,
    keys: Sequence[str],
    weight: str | None,
    population: float | None,
    others: Sequence[str | None] = (),
    optional: bool = False,
    least_keys: int = 1,
) -> Survey:
    """Check the keys and the size of the population, which only an `optional` use may lack."""
    keys = require_names("keys", keys, least=least_keys)
    if len(keys) > MOST_KEYS:
        raise InputError(f"At most {MOST_KEYS} keys can be used. Keep those an intruder may know.")
    allowed = (Recoding, MeanWeights, RoundedWeights)
    release = as_input(data, columns=[*keys, weight], allows=allowed)
    table = release.table.spelt_as(name for name in others if name is not None)
    weight, count = weight or release.design.weight, len(table)
    weights = table.weights(weight)
    if population is not None:
        if require_number("population", population) < count:
            raise InputError(
                f"The population ({population:,.0f}) is below the sample size ({count:,}). "
                "Give the number of people that the sample was drawn from."
            )
        weights = weights * (population / weights.sum()) if population > count else np.ones(count)
    elif weight is None and not optional:
        raise InputError("Risk depends on the population's size. Give weight or population.")
    elif weights.sum() < 1.05 * count and (weights != 1).any():
        raise InputError(
            f"The weights in {weight!r} add up to about the sample size or less, so they have "
            "been rescaled. Give population as well."
        )
    columns = {key: table.key(key) for key in keys}
    for key, column in columns.items():
        if column.size > MOST_LEVELS and not optional:
            raise InputError(
                f"The key {key!r} is past the limit of {MOST_LEVELS:,} levels. Recode it first."
            )
    return Survey(table, columns, weights, is_sized=weight is not None or population is not None)
