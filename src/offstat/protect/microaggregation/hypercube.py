"""The grid of Kokolakis and Nanopoulos (2001, section 5), on whitened points."""

import numpy as np
from scipy.special import ndtr

from offstat.core.arrays import Floats, Ints, for_kernel
from offstat.core.cells import Cells, find_cells
from offstat.core.errors import InputError, counted
from offstat.core.parallel import checkpoint
from offstat.protect.microaggregation.geometry import group_means, measure_from

COARSER = 0.98
"""The share of the classes kept at each restart, for the paper's "small positive amount"."""


def hypercubes(points: Floats, weights: Floats, k: int) -> Ints:
    """Cut every axis into classes of equal normal probability, as finely as k allows."""
    rows, axes = points.shape
    classes, quantiles = _most_classes(rows // k, axes), ndtr(points)
    if classes == 1:
        raise InputError(
            f"The hypercube method needs {counted(k * 2**axes, 'row')} to cut each of {axes} "
            f"axes in two with k = {k}, and there are {rows:,}. Use the search, or fewer columns."
        )
    while True:
        checkpoint()
        cells = find_cells(np.minimum(quantiles * classes, classes - 1).astype(np.int32))
        interior = ((cells.codes > 0) & (cells.codes < classes - 1)).all(axis=1)
        if (cells.size[interior] >= k).all():
            return _collapse(cells, group_means(points, weights, cells.of_record), k)
        classes = int(COARSER * classes)


def _most_classes(groups: int, axes: int) -> int:
    """The whole part of a root, which floating point alone can miss by one."""
    classes: int = round(groups ** (1 / axes))
    return classes - 1 if classes**axes > groups else classes


def _collapse(cells: Cells, means: Floats, k: int) -> Ints:
    """Join each cell of under k to the full one with the nearest mean: the paper gives no rule."""
    full = cells.size >= k
    group = np.cumsum(full, dtype=np.int64) - 1
    hosts, distances = for_kernel(means[full].T, np.float64), np.empty(full.sum())
    for cell in np.flatnonzero(~full):
        checkpoint()
        measure_from(means[cell], hosts, distances)
        group[cell] = distances.argmin()
    return group[cells.of_record]
