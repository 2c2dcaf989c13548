"""Getting a candidate through the tests of columns, by locking keys or averaging the weight."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offstat.core.errors import UnsafeError
from offstat.protect.averaging import average_weights
from offstat.release.leaks import Leak, LeakError
from offstat.release.release import Release
from offstat.release.screening import refuse_identifying
from offstat.stats.design import Sample, identity
from offstat.workflow.designs import calibrated
from offstat.workflow.scene import Scene, build

MOST_TRIES = 4


def mended(
    scene: Scene, release: Release, steps: Sequence[Mapping[str, Any]] | None
) -> tuple[Release, list[str]]:
    """The release cleared for the public, and the keys that had to be locked for it."""
    # With rosters a lock costs whole households, so averaging the weight is tried first.
    average = scene.roles.job.publish_households
    try:
        cleared, locked = _cleared_by_locks(scene, release, steps, average=average)
    except UnsafeError as error:
        leaks = error.leaks if isinstance(error, LeakError) else ()
        if not average and all(leak.source != scene.original.design.weight for leak in leaks):
            raise
        cleared, locked = _cleared_by_locks(scene, release, steps, average=not average)
    if scene.roles.job.calibrate:
        cleared = tested(scene, calibrated(scene, cleared))
    return cleared, locked


def _cleared_by_locks(
    scene: Scene, release: Release, steps: Sequence[Mapping[str, Any]] | None, *, average: bool
) -> tuple[Release, list[str]]:
    weight, locked, seen = scene.original.design.weight, list[str](), list[Leak]()
    tries = 0
    while True:
        try:
            return tested(scene, release), locked
        except LeakError as error:
            seen += error.leaks
            rest = [leak for leak in error.leaks if not (average and leak.source == weight)]
            if not rest:
                release = replace(release, passed=tuple(scene.roles.published))
                averaged = average_weights(
                    release, error.leaks, scene.roles.keys, scene.roles.job.design_weight
                )
                _require_unbiased(scene, release, averaged)
                return tested(scene, averaged), locked
            more = list(dict.fromkeys(leak.target for leak in rest if leak.target not in locked))
            if steps is None or not more or any(leak.by != "suppression" for leak in rest):
                raise LeakError(seen, can_lock=steps is None) from None
            if scene.roles.job.publish_households and (tries := tries + 1) <= MOST_TRIES:
                scene = _with_telling(scene, release, rest)
            else:
                locked += more
        try:
            release = build(scene, steps, locked)
        except UnsafeError:
            raise LeakError(seen, can_lock=steps is None) from None


def _with_telling(scene: Scene, release: Release, leaks: Sequence[Leak]) -> Scene:
    """Lock just the values that are given away. A whole key locked would cost many rosters."""
    telling, homes = dict(scene.original.telling), scene.roles.homes(scene.original.table)
    for leak in leaks:
        told = telling.get(leak.target, np.zeros(len(scene.original.table), np.bool_)).copy()
        told[release.input_rows[leak.rows]] = True
        if leak.target in scene.roles.shared and homes is not None:
            told = np.bincount(homes, told)[homes] > 0
        telling[leak.target] = told
    return scene._replace(original=replace(scene.original, telling=telling))


def tested(scene: Scene, release: Release) -> Release:
    """The release once the job's columns have passed their tests."""
    roles, job = scene.roles, scene.roles.job
    # In a job, a step does not excuse a column that is no key from the test for kept ones.
    touched = {name for step in release.mechanism for name in step.names}
    excused = {*roles.keys, *roles.amounts, *roles.derived, *job.exact, *job.numbers}
    suspects = touched - excused - set(release.design.names)
    refuse_identifying(release.table, sorted(suspects), roles.homes(release.table))
    return release.cleared_for_public(
        columns=roles.published, exact=job.exact, cluster=job.cluster, household=job.household
    )


def _require_unbiased(scene: Scene, earlier: Release, release: Release) -> None:
    """Refuse averaged weights that move a kept column's estimates by over a standard error."""
    weight = scene.original.design.weight
    before, after = (
        w / w.sum() for w in (earlier.table.weights(weight), release.table.weights(weight))
    )
    sample = Sample.of(before, None, scene.roles.homes(release.table))
    for name in (*scene.roles.kept, *scene.roles.amounts):
        codes = release.table.categories(name).codes
        if release.table.variable(name).kind == "number":  # in tenths, which amounts can fill
            codes = np.searchsorted(np.quantile(codes, np.arange(1, 10) / 10), codes).astype(
                np.int32
            )
        moved = np.bincount(codes, after - before)
        _, variance = sample.shares(codes.astype(np.int64), identity(moved.size))
        if np.square(moved).sum() > max(variance.sum(), 1e-18):
            raise UnsafeError(
                f"The weight {weight} gives keys away, and averaging it would bias {name}. "
                "Give design_weight, so that only the adjustment to it is averaged."
            )
