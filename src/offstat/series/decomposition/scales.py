"""The unit of a series' priors, and the least noise that it is taken to have."""

import numpy as np

from offstat.core.arrays import Flags, Floats
from offstat.series.decomposition.structure import Structure

FLOOR, FLOOR_WITH_TIES, FLOOR_WITH_OFF_SEASON = 1e-3, 0.25, 0.5
"""The least sd of the irregular, in that unit. Exact ties or a quiet off-season would drive it to
0 and make an outlier of every other value. At 0.5 it is the noise of the busy seasons."""
OFF_SEASON = 0.05
"""The share of the busiest season's size under which a season is off."""
RARE = 0.1
"""The share of the differences up to which departures from a tie are taken for events."""


def scale_and_floor(
    shape: Structure, values: Floats, bridged: Floats, per_year: int, *, log: bool
) -> tuple[float, float]:
    """Take the unit from the differences, so that outliers hardly move it.

    `values` have NaN in the gaps. `bridged` have none, and are centred.
    """
    differences, extent = shape.differenced(values - np.nanmedian(values)), float(np.ptp(bridged))
    if np.count_nonzero(~np.isnan(differences)) < per_year:
        differences = shape.differenced(bridged)
    is_off = ~np.isnan(shape.differenced(np.where(_off_season(values, per_year), 0, np.nan)))
    off, busy = (differences[x & ~np.isnan(differences)] for x in (is_off, ~is_off))
    if not log and off.size > busy.size / 3 > 0:
        scale = _spread(busy, extent)[0]
        if scale > 3 * _spread(off, extent)[0]:
            return scale / shape.gain, FLOOR_WITH_OFF_SEASON
    scale, has_ties = _spread(np.append(off, busy), extent)
    return scale / shape.gain, FLOOR_WITH_TIES if has_ties else FLOOR


def _off_season(values: Floats, per_year: int) -> Flags:
    """The times of the seasons that are usually 0, or next to it."""
    sizes = np.array([np.nanmedian(np.abs(values[i::per_year])) for i in range(per_year)])
    return np.resize(sizes < OFF_SEASON * sizes.max(), len(values))


def _spread(differences: Floats, extent: float) -> tuple[float, bool]:
    """A robust standard deviation above 0, and whether many of the differences are tied."""
    deviations = np.abs(differences - np.median(differences))
    changes = deviations[deviations > 1e-9 * extent]
    has_ties = changes.size < 0.75 * deviations.size
    usual = 1.25 * deviations.mean() if has_ties else 1.4826 * np.median(deviations)
    if has_ties and changes.size > RARE * deviations.size:  # such as small counts: not outliers
        usual = max(usual, np.median(changes))
    return float(max(usual, deviations.mean() / 5, 1e-6 * extent)), has_ties
