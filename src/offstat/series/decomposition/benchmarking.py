"""Forcing the adjusted series to yearly totals, by Denton's method as Cholette amended it."""

from collections.abc import Mapping

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.series.decomposition.model import Series


def benchmarked(
    adjusted: Floats, values: Floats, series: Series, totals: Mapping[int, float], log: bool
) -> Floats:
    """Draws that sum to `totals`, or without any, to the sum of `values` in each whole year.

    The correction changes as little as it can from one period to the next: as a share of the
    adjusted series for `log`, and otherwise as an amount.
    """
    of_time = np.asarray(series.times.year)
    years, counts = np.unique(of_time, return_counts=True)
    whole = years[counts == series.per_year].tolist()
    if absent := set(totals) - set(whole):
        raise InputError(f"The series does not cover all of {min(absent)}. Leave out its total.")
    if np.isnan(adjusted[0]).any():
        raise InputError("Benchmarking needs the regressors in the gaps too. Fill them in.")
    sums = 1.0 * (np.array(list(totals) or whole)[:, None] == of_time)
    targets = np.array(list(totals.values())) if totals else values @ sums.T
    weights = np.median(adjusted, axis=0) if log else np.ones(len(of_time))
    weights /= weights.mean()
    # The smoothest correction is the mean of a random walk with a free start, given its sums.
    time, weighted = np.arange(len(of_time)), sums * weights
    shared, constant = weighted @ np.minimum.outer(time, time), weighted.sum(axis=1)
    system = np.block([[shared @ weighted.T, constant[:, None]], [constant, 0]])
    spread = np.linalg.solve(system, np.vstack([shared, np.ones(len(time))]))[:-1] * weights
    forced: Floats = adjusted + (targets - adjusted @ sums.T) @ spread
    return forced
