"""Tests for seasonality in a series' changes. They use ranks, so outliers do not hide it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Floats

RECENT_YEARS = 5
SIGNIFICANT = 0.01


def seasonality_tests(series: Mapping[str, Floats], per_year: int) -> pd.DataFrame:
    """The p-value of each test for each series, in which NaN is a gap."""
    columns = {}
    # Ranks would find a pattern in the rounding errors of a series that has no noise.
    precision = 1e-7 * max(np.nanmax(x) - np.nanmin(x) for x in series.values())
    for name, values in series.items():
        changes = np.diff(values)
        changes = np.round((changes - np.nanmedian(changes)) / precision)
        recent = changes[-RECENT_YEARS * per_year :]
        columns[name] = [
            _autocorrelation(changes, per_year),
            _kruskal_wallis(changes, per_year),
            _kruskal_wallis(recent, per_year),
        ]
    tests = pd.Index(["qs", "kruskal_wallis", "kruskal_wallis_recent"], name="test")
    return pd.DataFrame(columns, tests)


def _centred_ranks(values: Floats) -> Floats:
    ranks = pd.Series(values).rank()
    return np.asarray(ranks.fillna(ranks.mean()) - ranks.mean())


def _autocorrelation(changes: Floats, per_year: int) -> float:
    """Maravall's QS: Ljung and Box's test of positive correlation at one and two years."""
    ranks = _centred_ranks(changes)
    # The changes of a smooth series, such as a population, are alike at every lag.
    if all(ranks[lag:] @ ranks[:-lag] > 0 for lag in range(1, per_year + 1)):
        changes = np.diff(changes)
    ranks, is_known = _centred_ranks(changes), ~np.isnan(changes)
    if not (total := ranks @ ranks) > 0:
        return np.nan
    count, statistic = is_known.sum(), 0.0
    for lag in (per_year, 2 * per_year):
        correlation = ranks[lag:] @ ranks[:-lag] / total
        if correlation <= 0:
            break
        statistic += count * (count + 2) * correlation**2 / (is_known[lag:] & is_known[:-lag]).sum()
    return float(special.chdtrc(2, statistic))


def _kruskal_wallis(changes: Floats, per_year: int) -> float:
    """Whether the changes differ by season."""
    times = np.flatnonzero(~np.isnan(changes))
    ranks, seasons = (
        _centred_ranks(changes)[times],
        np.unique(times % per_year, return_inverse=True)[1],
    )
    if not ranks @ ranks > 0:
        return np.nan
    between = (np.bincount(seasons, ranks) ** 2 / np.bincount(seasons)).sum()
    return float(special.chdtrc(seasons.max(), (len(times) - 1) * between / (ranks @ ranks)))
