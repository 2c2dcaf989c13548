"""The correlations to analyse, from records or from a printed matrix, and how they might vary."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.errors import InputError, listing, unknown
from offstat.io.table import Table

MOST_VARIABLES = 300
GROUPS = 500
"""Resampling draws this many groups of records, so that its cost does not grow with the file."""


class Correlations(NamedTuple):
    """A correlation matrix, with the standardised records behind it if there are any."""

    names: list[str]
    matrix: Floats
    records: int | None
    standardised: Floats | None = None

    @classmethod
    def of_records(cls, table: Table, names: Sequence[str]) -> Self:
        """Standardise the columns, which must be complete."""
        _require_size(len(names), len(table))
        values = np.empty((len(table), len(names)), order="F")
        for place, name in enumerate(names):
            column = _numbers(table, name)
            if np.ptp(column) == 0:
                raise InputError(f"Column {name!r} is constant. Leave it out.")
            centred = np.subtract(column, column.mean(), out=values[:, place])
            centred /= np.sqrt(centred @ centred / (len(table) - 1))
        return cls(list(names), values.T @ values / (len(table) - 1), len(table), values)

    @classmethod
    def of_matrix(
        cls, table: Table, labels: Sequence[str], names: Sequence[str], records: int | None
    ) -> Self:
        """Read correlations or covariances, whose rows are those of the columns `labels`."""
        _require_size(len(names), records)
        for name in set(names) - set(labels):
            raise unknown("column", name, labels)
        rows = [labels.index(name) for name in names]
        matrix = np.stack([table.amounts(name)[rows] for name in names], axis=1)
        matrix = np.where(np.isnan(matrix), matrix.T, matrix)  # papers print one triangle
        if np.isnan(matrix).any() or (np.diag(matrix) <= 0).any():
            raise InputError("The matrix has a blank, or a diagonal that is not positive. Mend it.")
        matrix = _scaled(matrix)
        if np.abs(matrix - matrix.T).max() > 1e-6:
            pair = np.unravel_index(np.abs(matrix - matrix.T).argmax(), matrix.shape)
            raise InputError(
                f"The matrix has two different entries for {listing(names[int(i)] for i in pair)}. "
                "Make it symmetric."
            )
        return cls(list(names), (matrix + matrix.T) / 2, records)

    def require_rank(self, least: int) -> None:
        """Refuse a matrix that no data have, or that has under `least` dimensions."""
        values, vectors = np.linalg.eigh(self.matrix)
        involved = [n for n, x in zip(self.names, vectors[:, 0], strict=True) if abs(x) > 0.01]
        if values[0] < -1e-8:
            raise InputError(f"No data have these correlations of {listing(involved)}. Check them.")
        if values[-least] < 1e-10:
            raise InputError(
                f"Columns {listing(involved)} determine one another, as a total and its parts do. "
                "Leave one out."
            )

    def resampled(self, count: int, rng: Generator) -> Iterator[Floats]:
        """The matrices of other samples: from the records, or else from normal theory."""
        if self.standardised is not None:
            order = rng.permutation(len(self.standardised))
            groups = np.array_split(order, min(GROUPS, order.size))
            sums = np.array([self.standardised[rows].sum(axis=0) for rows in groups])
            products = np.array([(x := self.standardised[rows]).T @ x for rows in groups])
            sizes = np.array([rows.size for rows in groups])
            # Rubin's Bayesian bootstrap drops no record, so no matrix is singular.
            for shares in rng.exponential(size=(count, len(groups))):
                total = shares @ sums
                yield _scaled(
                    np.tensordot(shares, products, 1) - np.outer(total, total) / (shares @ sizes)
                )
        elif self.records is not None:
            yield from normal_samples(self.matrix, self.records, count, rng)


def normal_samples(matrix: Floats, records: int, count: int, rng: Generator) -> Iterator[Floats]:
    """Correlation matrices of normal samples, by Bartlett's decomposition."""
    values, vectors = np.linalg.eigh(matrix)
    root, size = vectors * np.sqrt(np.maximum(values, 0)), len(matrix)
    for _ in range(count):
        lengths = np.sqrt(rng.chisquare(records - 1 - np.arange(size)))
        sample = root @ (np.tril(rng.normal(size=(size, size)), -1) + np.diag(lengths))
        yield _scaled(sample @ sample.T)


def matrix_labels(table: Table) -> list[str] | None:
    """The rows' names, if the index or the first column names the other columns."""
    frame = table.frame
    if len(frame) > frame.shape[1]:
        return None
    for labels, columns in ((frame.index, frame.columns), (frame.iloc[:, 0], frame.columns[1:])):
        names = [str(label) for label in labels]
        if sorted(names) == sorted(columns):
            return names
    is_square = len(frame) == frame.shape[1] == frame.select_dtypes("number").shape[1]
    return list(frame.columns) if is_square and np.allclose(np.diag(frame), 1) else None


def _numbers(table: Table, name: str) -> Floats:
    """Plain finite numbers need none of the table's slower checks."""
    if (column := table.frame[name]).dtype.kind in "iuf":
        values = np.ascontiguousarray(column.array, np.float64)
        if np.isfinite(values).all():
            return values
    return table.numbers(name)


def _require_size(variables: int, records: int | None) -> None:
    if not 2 <= variables <= MOST_VARIABLES:
        raise InputError(f"Factor analysis takes 2 to {MOST_VARIABLES} columns, not {variables}.")
    if records is not None and records <= variables:
        raise InputError("Factor analysis needs more records than columns. Use fewer columns.")


def _scaled(covariances: Floats) -> Floats:
    scale = np.sqrt(np.diag(covariances))
    return np.asarray(covariances / scale / scale[:, None])
