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
from offstat.workflow.scene import Scene, build


def mended(
    scene: Scene, release: Release, steps: Sequence[Mapping[str, Any]] | None
) -> tuple[Release, list[str]]:
    """The release cleared for the public, and the keys that had to be locked for it."""
    # With rosters a lock costs whole households, so it is the last thing tried.
    ways = [(False, False), (False, True), (True, False), (True, True)]
    first, weight = None, scene.original.design.weight
    for by_level, average in ways[::-1] if scene.roles.job.publish_households else ways:
        if (
            average
            and isinstance(first, LeakError)
            and all(x.source != weight for x in first.leaks)
        ):
            continue
        try:
            return _cleared(scene, release, steps, by_level=by_level, average=average)
        except UnsafeError as error:
            if first is None and not isinstance(error, LeakError) and not average:
                raise
            first = error if first is None or not isinstance(error, LeakError) else first
    assert first is not None
    raise first


def _cleared(
    scene: Scene,
    release: Release,
    steps: Sequence[Mapping[str, Any]] | None,
    *,
    by_level: bool,
    average: bool,
) -> tuple[Release, list[str]]:
    """Lock the keys that are given away, or just their levels; and perhaps average the weight."""
    weight, locked, seen = scene.original.design.weight, list[str](), list[Leak]()
    while True:
        try:
            return cleared_for_job(scene, release), locked
        except LeakError as error:
            seen += error.leaks
            rest = [leak for leak in error.leaks if not (average and leak.source == weight)]
            if not rest:
                release = replace(release, passed=tuple(scene.roles.published))
                averaged = average_weights(
                    release, error.leaks, scene.roles.keys, scene.roles.job.design_weight
                )
                _require_unbiased(scene, release, averaged)
                return cleared_for_job(scene, averaged), locked
        if totals := [leak for leak in rest if leak.by == "masking"]:
            raise UnsafeError(str(LeakError(totals)))
        more = list(dict.fromkeys(leak.target for leak in rest if leak.target not in locked))
        if steps is None or not more or any(leak.by != "suppression" for leak in rest):
            raise LeakError(seen, can_lock=steps is None)
        if by_level:
            scene = _with_telling(scene, release, rest)
        else:
            locked += more
        try:
            release = build(scene, steps, locked)
        except UnsafeError:
            raise LeakError(seen, can_lock=False) from None


def _with_telling(scene: Scene, release: Release, leaks: Sequence[Leak]) -> Scene:
    """With the levels that are given away marked, so that suppression leaves them."""
    telling, truths = (
        dict(scene.original.telling),
        {h.column: h.truth for h in release.hidden if h.by == "suppression"},
    )
    for leak in leaks:
        truth = truths[leak.target]
        told = {*telling.get(leak.target, ()), *np.array(truth.levels)[truth.codes[leak.rows]]}
        if told == scene.original.telling.get(leak.target):
            raise LeakError(leaks, can_lock=False)
        telling[leak.target] = told
    return scene._replace(original=replace(scene.original, telling=telling))


def cleared_for_job(scene: Scene, release: Release) -> Release:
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
