"""Examples with monthly series."""

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.workflow.examples.base import Example, Setting, call


def decompose(given: Setting) -> Example:
    rng, shape = given.generator(), (96, given.scale)
    month = np.arange(96)[:, None]
    trend = rng.normal(0.004, 0.008, shape).cumsum(axis=0) - 0.2 * (month >= 51)
    seasonal = 0.15 * (month % 12 == 11) + 0.05 * np.sin(month * np.pi / 6)
    return call(_monthly(7 + trend + seasonal + rng.normal(0, 0.01, shape), "shop"), time="month")


def cluster_series(given: Setting) -> Example:
    growth = given.generator().normal(0, 0.01, (120, 60 * given.scale))
    persistence = np.resize([0.7, 0.2, -0.4], growth.shape[1])
    for month in range(1, len(growth)):
        growth[month] += persistence * growth[month - 1]
    regions = _monthly(5 + growth.cumsum(axis=0), "region")
    return call(regions, time="month", transform="log_difference")


def _monthly(logs: Floats, name: str) -> pd.DataFrame:
    months = pd.period_range("2015-01", periods=len(logs), freq="M", name="month").astype(str)
    return pd.DataFrame(np.exp(logs).round(3), months).add_prefix(f"{name}_").reset_index()
