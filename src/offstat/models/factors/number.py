"""Evidence on the number of factors."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from offstat.core.errors import ConvergenceError
from offstat.models.factors import likelihood
from offstat.models.factors.correlations import Correlations, normal_samples

SAMPLES = 200
BEYOND = 2
"""Numbers of factors that are tried after the best."""
WIDE = 30

Solutions: TypeAlias = Mapping[int, likelihood.Solution]
"""By number of factors."""


def eigenvalues(correlations: Correlations) -> pd.DataFrame:
    """The scree, beside the 95th percentile for unrelated normal columns (parallel analysis)."""
    size, records = len(correlations.names), correlations.records
    table = pd.DataFrame(
        {"eigenvalue": np.linalg.eigvalsh(correlations.matrix)[::-1]},
        pd.RangeIndex(1, size + 1, name="factors"),
    )
    if records is not None:
        samples = normal_samples(np.eye(size), records, SAMPLES, np.random.default_rng(0))
        table["by_chance"] = np.quantile([*map(np.linalg.eigvalsh, samples)], 0.95, axis=0)[::-1]
    return table


def above_chance(correlations: Correlations) -> int:
    """How many leading eigenvalues exceed what chance gives; at least one."""
    table = eigenvalues(correlations)
    return max(int((table["eigenvalue"] > table["by_chance"]).cumprod().sum()), 1)


def solutions(correlations: Correlations, known: Solutions) -> Solutions:
    """The fits of 1, 2, ... factors: past those `known`, and on until BIC has stopped falling.

    Of a wide matrix, each new one is from a single start.
    """
    matrix, found = correlations.matrix, dict[int, likelihood.Solution]()
    for count in range(1, likelihood.most_factors(len(matrix)) + 1):
        start = likelihood.usual_start(matrix, count) if len(matrix) > WIDE else None
        try:
            found[count] = known.get(count) or likelihood.maximise(matrix, count, start)
        except ConvergenceError:
            break
        if count >= max([*known, least_bic(correlations, found) + BEYOND]):
            break
    return found


def least_bic(correlations: Correlations, fits: Solutions) -> int:
    """The number of factors that BIC prefers; 1 if the records are not known."""
    return int(np.argmin(tests(correlations, fits)["bic"])) + 1


def tests(correlations: Correlations, fits: Solutions) -> dict[str, ArrayLike]:
    """Bartlett's test and BIC for each fit."""
    size, records = len(correlations.names), correlations.records or np.nan
    discrepancy = np.array([fit.discrepancy for fit in fits.values()])
    freedom = np.array([likelihood.freedom(size, count) for count in fits])
    statistic = (records - 1 - (2 * size + 5) / 6 - 2 * np.array(list(fits)) / 3) * discrepancy
    return {
        "discrepancy": discrepancy,
        "chi_square": statistic,
        "freedom": freedom,
        "p_value": np.where(freedom > 0, special.chdtrc(freedom, statistic), np.nan),
        "bic": statistic - freedom * np.log(records),
    }
