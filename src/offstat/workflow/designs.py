"""The job's last steps: calibrating the weight, and replacing a confidential design."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from offstat.core.errors import InputError, UnsafeError, quietly
from offstat.protect.calibrating import calibrate
from offstat.protect.designing import pseudo_design, replicate_weights
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Calibration, Recoding
from offstat.workflow.scene import Scene

OF_HOUSEHOLDS, AS_INPUT = "households", "input"


def calibrated(scene: Scene, release: Release) -> Release:
    """With the weight raked to the job's margins."""
    job = scene.roles.job
    given = dict(job.calibrate)
    of_homes = {} if OF_HOUSEHOLDS in release.data else given.pop(OF_HOUSEHOLDS, {})
    if not isinstance(of_homes, Mapping) or (of_homes and not job.publish_households):
        raise InputError("[calibrate.households] is a table of margins, for published households.")
    with quietly():
        return calibrate(
            release,
            margins={key: _totals(scene, release, key, x, False) for key, x in given.items()},
            household_margins={k: _totals(scene, release, k, x, True) for k, x in of_homes.items()},
            household=job.household if job.publish_households else None,
        )


def with_stand_in(scene: Scene, release: Release) -> Release:
    """With replicate weights, or pseudo-strata and pseudo-clusters."""
    job = scene.roles.job
    design: dict[str, Any] = {"strata": job.strata, "cluster": job.cluster}
    design |= {"household": job.household, "secret": scene.secret.text}
    if job.replicates:
        return replicate_weights(release, replicates=job.replicates, **design)
    return pseudo_design(release, **design)


def _totals(scene: Scene, release: Release, key: str, given: Any, of_households: bool) -> Any:
    """A margin as it is given; or the input's own, by the published levels."""
    names = [key] if key in release.data else key.split(":")
    for name in set(names) - set(scene.roles.published):
        raise InputError(f"The margin {name!r} is not a published column. Add it to keys or keep.")
    if given != AS_INPUT:
        return given
    for step in scene.earlier.record.mechanism if scene.earlier else ():
        for margin in step.margins if isinstance(step, Calibration) else ():
            # New totals would tell the class of a record that was withdrawn.
            if [
                side.column for side in margin.sides
            ] == names and margin.of_households == of_households:
                cells = itertools.product(*(side.classes for side in margin.sides))
                return _nested(zip(cells, margin.totals, strict=True))
    table = scene.original.table
    for step in release.mechanism:
        if isinstance(step, Recoding) and step.column in names:
            table = table.with_column(step.column, step.apply(table))
    weights, homes = table.weights(release.design.weight), scene.roles.homes(table)
    if of_households and homes is not None:
        weights = weights / np.bincount(homes)[homes]
    columns = [table.categories(name) for name in names]
    used = np.logical_and.reduce([column.has_value for column in columns])
    groups = pd.Series(weights[used]).groupby([np.array(x.levels)[x.codes[used]] for x in columns])
    if groups.size().min() < LEAST_HOLDERS:
        raise UnsafeError(
            f"A class of the margin {key!r} has under {LEAST_HOLDERS} records, which the input's "
            "total would describe. Give the totals, or merge the class."
        )
    return _nested(groups.sum().items())


def _nested(cells: Iterable[tuple[Any, float]]) -> dict[str, Any]:
    totals: dict[str, Any] = {}
    for cell, total in cells:
        *outer, last = cell if isinstance(cell, tuple) else (cell,)
        part = totals
        for level in outer:
            part = part.setdefault(level, {})
        part[str(last)] = float(total)
    return totals
