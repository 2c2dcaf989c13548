"""The spatial terms of Raim and others (2022): bisquares, with a covariance from the neighbours."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint
from offstat.io.neighbours import borders
from offstat.io.shapes import Geometries, geos

SIDE = 16
"""A polygon's average is over a lattice of this many points each way."""


def spatial_terms(
    source: Geometries, target: Geometries, fixed: Floats, most: int
) -> tuple[Floats, Floats]:
    """Up to `most` columns for the sources and for the targets, with independent coefficients."""
    knots, spacing = _knots(source, most)
    root = _covariance_root(source, fixed, len(knots))
    first, second = (_bisquares(x, knots, 1.5 * spacing) @ root for x in (source, target))
    return first, second


def _knots(source: Geometries, most: int) -> tuple[Floats, float]:
    """The finest square lattice that has at most so many points on or beside the sources."""
    shapely = geos()
    tree, (left, bottom, right, top) = shapely.STRtree(source), shapely.total_bounds(source)
    # The second term keeps the lattice small when the sources are far apart.
    spacing = max(np.sqrt(shapely.area(source).sum() / most), max(right - left, top - bottom) / 300)
    while True:
        checkpoint()
        axes = np.arange(left, right + spacing, spacing), np.arange(bottom, top + spacing, spacing)
        points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        near = np.unique(tree.query(shapely.points(points), "dwithin", spacing / 2)[0])
        if 0 < near.size <= most:
            return points[near], spacing
        spacing *= 1.03


def _bisquares(geometry: Geometries, knots: Floats, radius: float) -> Floats:
    shapely, steps = geos(), (np.arange(SIDE) + 0.5) / SIDE
    lattice = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    means = np.empty((len(geometry), len(knots)))
    for row, (polygon, bounds) in enumerate(zip(geometry, shapely.bounds(geometry), strict=True)):
        checkpoint()
        points = bounds[:2] + lattice * (bounds[2:] - bounds[:2])
        points = points[shapely.contains_xy(polygon, points)]
        if not len(points):
            points = shapely.get_coordinates(polygon.representative_point())
        squares = (points[:, :1] - knots[:, 0]) ** 2 + (points[:, 1:] - knots[:, 1]) ** 2
        means[row] = (np.maximum(1 - squares / radius**2, 0) ** 2).mean(axis=0)
    return means


def _covariance_root(source: Geometries, fixed: Floats, rank: int) -> Floats:
    """A root of the inverse of S'QS: S holds the leading Moran vectors, Q is the ICAR precision."""
    graph, size = borders(source), len(source)
    adjacency = sparse.csr_array(
        (np.ones(graph.adjacent.size), graph.adjacent, graph.starts), (size, size)
    )
    span = np.linalg.qr(fixed)[0]

    def moran(vector: Floats) -> Floats:
        checkpoint()
        spread = adjacency @ (vector - span @ (span.T @ vector))
        return np.asarray(spread - span @ (span.T @ spread) + vector)  # shifted, so never all 0

    operator = LinearOperator((size, size), moran, dtype=np.float64)
    vectors = eigsh(operator, rank, which="LA", v0=np.cos(np.arange(size) ** 2))[1][:, ::-1]
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(rank)])
    precision = vectors.T @ (graph.degrees[:, None] * vectors - adjacency @ vectors)
    values, axes = np.linalg.eigh(precision)
    # A vector that is constant on each island has no precision, and is left out.
    return np.asarray(axes * np.where(values > 1e-9, values, np.inf) ** -0.5)
