"""Survey weights and other design columns that would act as household numbers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Flags, Floats
from offstat.core.cells import find_cells, is_shared
from offstat.core.errors import UnsafeError
from offstat.io.categories import Categories
from offstat.io.table import Table
from offstat.release.screening import FEW, MOST_HOUSEMATES, count_holders
from offstat.release.steps import Calibration, MeanWeights, ReplicateWeights, StandIn, Step

MOST_MARKED = 0.05
"""The share of records in groups that a weight may mark out before it is rounded."""
BAND_RATIO, LEAST_IN_BAND = 1.05, 30


def as_tested(table: Table, mechanism: Sequence[Step], weight: str) -> tuple[Floats, Flags]:
    """The weight without its calibration, and the rows in which it is an average.

    Calibration's factors and those averages follow from published values, and so add nothing.
    """
    values, averaged = table.positives(weight), np.zeros(len(table), np.bool_)
    for step in mechanism:
        if isinstance(step, MeanWeights | Calibration):
            averaged |= step.rows(table)
        if isinstance(step, Calibration) and step.column == weight:
            logs = np.log(values) - step.parts(table) @ np.array(step.exponents)
            values = np.exp(np.round(logs, 8))  # so that weights that were equal are so again
    return values, averaged


def require_mixed(table: Table, mechanism: Sequence[Step], names: Sequence[str]) -> None:
    """Refuse a stand-in design that, with the other published columns, shows who lives together."""
    for step in mechanism:
        home = step.household if isinstance(step, StandIn) else None
        if (
            not isinstance(step, StandIn)
            or home is None
            or home in names
            or home not in table.frame
        ):
            continue
        homes = table.groups(home).codes
        if isinstance(step, ReplicateWeights):
            full = table.positives(step.weight)
            clusters = [(table.frame[n].to_numpy() > full).astype(np.int32) for n in step.columns]
        else:
            clusters = [table.categories(step.columns[1]).codes]
        others = [table.categories(name).codes for name in names if name not in step.columns]
        if (share := rebuilt_with(clusters, others, homes)) > MOST_MARKED:
            raise UnsafeError(
                f"With the other columns, {step.columns[-1]} would show who lives together, for "
                f"{share:.0%} more of the records. Publish the households; or give save "
                "the household column and no such design, and it publishes design effects."
            )


def rebuilt_with(clues: Sequence[Codes], others: Sequence[Codes], homes: Codes) -> float:
    """The share of records whose fellow members the clues pick out, and the others alone do not."""
    first, sizes = np.unique(homes, return_index=True)[1], np.bincount(homes)
    shared = [np.zeros_like(homes), *(codes for codes in others if is_shared(codes, homes))]
    alone = []
    for columns in (shared, [*shared, *clues]):
        cells = find_cells([codes[first] for codes in columns])
        alone.append(sizes[(cells.size[cells.of_record] == 1) & (sizes > 1)].sum())
    return float(alone[1] - alone[0]) / homes.size


def marks_households(weights: Floats, households: Codes | None) -> bool:
    """Whether equal weights show who lives together, as calibrated household weights do."""
    weight = Categories.of(pd.Series(weights))
    if households is None:
        marked = (weight.counts > 1) & (weight.counts <= MOST_HOUSEMATES)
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
