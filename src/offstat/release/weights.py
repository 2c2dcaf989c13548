"""Survey weights that would act as household numbers, and their rounding."""

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Floats
from offstat.io.categories import Categories
from offstat.release.screening import FEW, LARGEST_HOUSEHOLD, count_holders

MOST_MARKED = 0.05
"""The share of records in groups that a weight may mark out before it is rounded."""
BAND_RATIO, LEAST_IN_BAND = 1.05, 30


def marks_households(weights: Floats, households: Codes | None) -> bool:
    """Whether equal weights show who lives together, as calibrated household weights do."""
    weight = Categories.of(pd.Series(weights))
    if households is None:
        marked = (weight.counts > 1) & (weight.counts <= LARGEST_HOUSEHOLD)
    else:
        holders = count_holders(weight, households)
        marked = (holders < FEW) & (weight.counts > holders)
    return bool(weight.counts[marked].sum() > MOST_MARKED * len(weight.codes))


def rounded(weights: Floats) -> Floats:
    """Each weight as the mean of a band about 5% wide, merged until it holds 30 records."""
    steps = np.floor(np.log(weights / weights.min()) / np.log(BAND_RATIO)).astype(np.int64)
    sizes = np.bincount(steps)
    band_of_step = np.empty(sizes.size, np.int64)
    band, held, left = 0, 0, len(weights)
    for step, size in enumerate(sizes):
        if held >= LEAST_IN_BAND and left >= LEAST_IN_BAND:
            band, held = band + 1, 0
        band_of_step[step], held, left = band, held + size, left - size
    bands = band_of_step[steps]
    means = np.bincount(bands, weights) / np.maximum(np.bincount(bands), 1)
    return np.asarray(means[bands], np.float64)
