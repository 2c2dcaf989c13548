"""Evidence on the number of factors."""

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.errors import ConvergenceError
from offstat.models.factors import likelihood
from offstat.models.factors.correlations import Correlations, normal_samples

SAMPLES = 200
BEYOND = 2
"""Numbers of factors that are tried after the best."""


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


def fits(correlations: Correlations, least: int = 1) -> pd.DataFrame:
    """The fit of 1, 2, ... factors: at least `least`, and on until BIC has stopped falling."""
    size, records = len(correlations.names), correlations.records or np.nan
    rows: dict[int, dict[str, float]] = {}
    for factors in range(1, likelihood.most_factors(size) + 1):
        try:
            discrepancy = likelihood.maximise(correlations.matrix, factors).discrepancy
        except ConvergenceError:
            break
        freedom = likelihood.freedom(size, factors)
        statistic = (records - 1 - (2 * size + 5) / 6 - 2 * factors / 3) * discrepancy  # Bartlett's
        rows[factors] = {
            "discrepancy": discrepancy,
            "chi_square": statistic,
            "freedom": freedom,
            "p_value": special.chdtrc(freedom, statistic) if freedom else np.nan,
            "bic": statistic - freedom * np.log(records),
        }
        if factors >= max(least, min(rows, key=lambda count: rows[count]["bic"]) + BEYOND):
            break
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("factors")
