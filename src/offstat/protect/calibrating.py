"""Calibration of the weight on the published columns, so that it adds nothing to them."""

from dataclasses import replace

import msgspec
import numpy as np
from scipy import sparse

from offstat.core.arrays import Floats
from offstat.core.cells import find_cells
from offstat.core.errors import InputError, advise
from offstat.io.codebook import Blank
from offstat.protect.holders import Holders
from offstat.protect.margins import Margins, read_margins
from offstat.release import weights
from offstat.release.inputs import DataLike, as_input
from offstat.release.known import household_sizes, structure_of
from offstat.release.leaks import weight_leaks
from offstat.release.release import Release
from offstat.release.steps import (
    LEAST_HOLDERS,
    Calibration,
    MeanWeights,
    RoundedWeights,
    StandIn,
    Suppression,
)
from offstat.release.steps.calibration import SLACK
from offstat.stats.raking import rake

WIDE_FACTORS = 10


def calibrate(
    data: DataLike,
    *,
    margins: Margins | None = None,
    household_margins: Margins | None = None,
    weight: str | None = None,
    household: str | None = None,
) -> Release:
    """Rake the weight to known totals of the published columns. Do it after protecting them.

    Parameters
    ----------
    data
        The records, or a release.
    margins
        For each column, the number of people in each level: as it was, as it is published, or in
        bands such as "[16, 65)". For a cross-table, name the columns as "region:sex" and nest the
        totals.
    household_margins
        The same for numbers of households.
    weight
        The survey weight. A release supplies its own.
    household
        Give each household one weight. That shows who lives together, so saving needs the column
        under `exact`, and publishes it under new numbers.
    """
    release = as_input(data, columns=[weight, household], allows=[MeanWeights, RoundedWeights])
    release = release.with_design(weight=weight)
    if (weight := release.design.weight) is None:
        raise InputError("There is no weight to calibrate. Give weight.")
    if any(isinstance(step, Calibration | StandIn) for step in release.mechanism):
        raise InputError("Calibrate once, to all the margins, and before the design is replaced.")
    if household_margins and household is None:
        raise InputError("household_margins needs household.")
    of_homes = read_margins(release, household_margins, of_households=True)
    read = (*read_margins(release, margins, of_households=False), *of_homes)
    if not read:
        raise InputError("Give margins, such as {'sex': {'female': 510, 'male': 490}}.")
    table = release.table
    holders = Holders.of(table, household, [s.column for margin in of_homes for s in margin.sides])
    release = release if household else with_settled_weight(release)
    sizes = holders.sums(np.ones(len(table)))
    start = (holders.sums(release.table.positives(weight)) / sizes)[holders.of_record]

    step = Calibration(column=weight, margins=read, household=household)
    leaks = weight_leaks(
        weight,
        release.table.quantities(weight),
        release.hidden,
        table,
        holders.of_record.astype(np.int32),
        household_sizes(table, structure_of(release.mechanism)),
    )
    telling = [side.column for margin in read for side in margin.sides] + [x.target for x in leaks]
    blanked = [n for n in dict.fromkeys(telling) if Blank.SUPPRESSED in table.categories(n).blanks]
    step = msgspec.structs.replace(step, averaged=tuple(blanked))
    start = _averaged(release, step, start, holders)
    parts = step.parts(table)
    exponents = raked(step, start, parts)
    factors = np.exp(parts @ exponents)
    if factors.max() > WIDE_FACTORS * factors.min():
        advise(
            f"Calibration raises some weights over {WIDE_FACTORS} times as much as others, which "
            "widens every interval. Check the totals, or merge small classes."
        )
    design = msgspec.structs.replace(release.design, cluster=release.design.cluster or household)
    step = msgspec.structs.replace(step, exponents=tuple(exponents.tolist()))
    return replace(release, design=design).then(step, table.with_numbers(weight, start * factors))


def with_settled_weight(release: Release) -> Release:
    """Round now a weight that saving would round, which would undo what is built on it."""
    weight, table = release.design.weight, release.table
    if weight is None or weight in release.cleared:
        return release
    values, averaged = weights.as_tested(table, release.mechanism, weight)
    if not weights.marks_households(values[~averaged], None):
        return release
    rounded = table.with_numbers(weight, weights.rounded(values))
    return release.then(RoundedWeights(column=weight), rounded)


def raked(step: Calibration, start: Floats, parts: sparse.csr_array) -> Floats:
    """The exponents that take these weights to the step's totals."""
    totals = step.totals
    names = np.repeat([m.name for m in step.margins], [len(m.totals) for m in step.margins])
    is_held = start @ parts > 0
    if (faulty := is_held != (totals > 0)).any():
        raise InputError(
            f"A class of the margin {names[faulty][0]} has a total but no records, or records but "
            "no total. Merge it with another."
        )
    exponents = np.zeros(totals.size)
    exponents[is_held] = rake(start, parts[:, is_held], totals[is_held])
    gaps = np.abs((start * np.exp(parts @ exponents)) @ parts - totals)[is_held] / totals[is_held]
    if not gaps.max() <= SLACK:
        raise InputError(
            f"No weights meet all the margins: {names[is_held][gaps.argmax()]} is missed by "
            f"{gaps.max():.2%}. Check that they add up to the same population, and that those who "
            "belong in no class are marked as not applicable; or merge small classes."
        )
    return exponents


def _averaged(release: Release, step: Calibration, start: Floats, holders: Holders) -> Floats:
    """Give holders with a blank the mean weight of ten or more like them.

    Otherwise a margin, less the visible records' weights, would say which blanks hide each level.
    The most alike are tried first, which keeps what it can of any oversampling.
    """
    table, first = release.table, holders.first
    left, own = step.rows(table)[first], start[first]
    if not left.any():
        return start
    suppressions = [s for s in release.mechanism if isinstance(s, Suppression)]
    strata = [*filter(None, [release.design.strata])]
    keys = [*strata, *(key for s in suppressions for key in s.keys)]
    shared = {
        name: codes[first]
        for name in dict.fromkeys([*keys, *step.averaged])
        if ((codes := table.categories(name).codes) == codes[first][holders.of_record]).all()
    }
    sizes = holders.sums(np.ones(len(table)))
    means = np.where(left, np.average(own, weights=sizes), own)
    hidden = [h for h in release.hidden if h.by == "suppression" and h.column in step.averaged]
    for names in (keys, [*strata, *step.averaged], []):
        columns = [left.astype(np.int32), *(shared[name] for name in names if name in shared)]
        cells = find_cells(columns)
        is_mixed = cells.size >= LEAST_HOLDERS
        for h in hidden:  # the mean of a cell whose blanks all hide one level would tell it
            pairs = np.unique(
                [cells.of_record[holders.of_record][h.where], h.truth.codes[h.where]], axis=1
            )
            is_mixed &= np.bincount(pairs[0], minlength=is_mixed.size) != 1
        done = left & is_mixed[cells.of_record]
        found = [float(f"{x:.3g}") for x in cells.total(own * sizes) / cells.total(sizes)]
        means[done], left = np.array(found)[cells.of_record[done]], left & ~done
    return np.asarray(means[holders.of_record], np.float64)
