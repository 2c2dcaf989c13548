"""The design that an estimate uses: the release's own, or the one that the analyst names."""

import fnmatch
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from offstat.core.checks import require_names, require_number
from offstat.core.errors import InputError
from offstat.release.design import Clustering
from offstat.release.release import Release
from offstat.release.steps import Calibration
from offstat.stats.design import Sample
from offstat.stats.variance import Replicates, Variance


def require_one_design(replicates: Sequence[str], strata: str | None, cluster: str | None) -> None:
    """Refuse replicate weights together with what they stand in for."""
    if require_names("replicates", replicates, least=0) and (strata or cluster):
        raise InputError("Replicates stand in for strata and clusters. Give one or the other.")


def with_replicates(release: Release, replicates: Sequence[str], scale: float | None) -> Release:
    """Name the columns of replicate weights, each in full or by a pattern."""
    table, names = release.table, list[str]()
    for name in require_names("replicates", replicates, least=0):
        found = [] if name in table.frame else fnmatch.filter(table.frame.columns, name)
        names += [x for x in found if x != release.design.weight] or [table.find(name)]
    if not names and scale is None:
        return release
    if len(set(names)) < max(len(names), 2) or release.design.weight is None:
        raise InputError("replicates must name two or more different columns, and needs weight.")
    if scale is not None and require_number("replicate_scale", scale, least=0) == 0:
        raise InputError("replicate_scale must be above 0.")
    design = msgspec.structs.replace(release.design, replicates=tuple(names), scale=scale)
    return replace(release, design=design)


def design_of(release: Release, cluster: str | None) -> tuple[Variance, Clustering | None]:
    """The sample's design, and the published effects if they stand in for its clusters."""
    table, design = release.table, release.design
    weights = table.weights(design.weight)
    if design.replicates and cluster is None:
        return Variance(Sample.of(weights), replicates_of(release)), None
    clustering = design.effects if cluster is None else None  # its effects cover the strata too
    strata = table.categories(design.strata).codes if design.strata and not clustering else None
    cluster = cluster or design.cluster
    sample = Sample.of(weights, strata, None if cluster is None else table.groups(cluster).codes)
    if cluster is not None and len(sample.cluster_starts) < 3:
        raise InputError(f"Column {cluster!r} has one cluster, which gives no variance.")
    steps = [
        s for s in release.mechanism if isinstance(s, Calibration) and s.column == design.weight
    ]
    return Variance(sample, margins=steps[-1].parts(table) if steps else None), clustering


def replicates_of(release: Release) -> Replicates:
    """The replicate weights, checked, with their scale."""
    table, design = release.table, release.design
    weights, frame = table.weights(design.weight), table.frame[list(design.replicates)]
    is_plain = all(dtype.kind in "iuf" for dtype in frame.dtypes)
    columns = frame.to_numpy(np.float64, na_value=np.nan) if is_plain else None
    if columns is None or not np.isfinite(columns).all():  # the slow way names the faulty rows
        columns = np.stack([table.numbers(name) for name in design.replicates], axis=1)
    if not 0.8 < columns.sum(axis=0).mean() / weights.sum() < 1.25:
        raise InputError(
            f"The replicates, such as {design.replicates[0]!r}, do not add up to about the total "
            "of the weight. If they are factors, multiply them by the weight first."
        )
    if (columns == weights[:, None]).all():
        raise InputError("The replicates all equal the weight, and so give no variance.")
    return Replicates.of(columns, weights, design.scale)
