"""Records, the tables of a variable with its parents, and the scores of those tables."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, xlogy

from offstat.core.arrays import Codes, Flags, Floats, Ints, for_kernel
from offstat.core.cells import find_cells
from offstat.stats.networks.graphs import parents


class Sample(NamedTuple):
    """Complete records. Each counts as its weight, or as one if there are no weights."""

    codes: Codes
    levels: Ints
    weights: Floats | None

    @classmethod
    def of(cls, codes: ArrayLike, levels: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Take codes from 0 to each variable's number of `levels`, less one."""
        counts = None if weights is None else for_kernel(weights, np.float64)
        return cls(for_kernel(codes, np.int32), for_kernel(levels, np.int64), counts)

    def distinct(self) -> "Sample":
        """The same counts, from one row for each distinct record."""
        cells = find_cells(self.codes)
        weights = cells.size if self.weights is None else cells.total(self.weights)
        return Sample.of(cells.codes, self.levels, weights)

    def rows(self, chosen: Flags) -> "Sample":
        """A copy of some records."""
        weights = None if self.weights is None else self.weights[chosen]
        return Sample(self.codes[chosen], self.levels, weights)

    def table(self, variables: Sequence[int]) -> Floats:
        """The table of these variables, with one axis for each."""
        shape = tuple(int(self.levels[variable]) for variable in variables)
        cell = cell_numbers(self.codes, self.levels, variables)
        counts = np.bincount(cell, self.weights, math.prod(shape))
        return counts.astype(np.float64, copy=False).reshape(shape)

    def families(self, graph: Flags) -> list[Floats]:
        """Each variable's table: the axes are its parents, in rising order, and then itself."""
        return [self.table([*parents(graph, child), child]) for child in range(len(graph))]


def cell_numbers(codes: Codes, levels: Ints, variables: Sequence[int]) -> Ints:
    """Each record's place in the flattened table of these variables."""
    cell = np.zeros(len(codes), np.int64)
    for variable in variables:
        cell *= levels[variable]
        cell += codes[:, variable]
    return cell


def effective_weights(weights: Floats) -> Floats:
    """Survey weights, rescaled to sum to Kish's effective sample size."""
    relative = weights / weights.max()
    return np.asarray(relative * (relative.sum() / (relative @ relative)), np.float64)


def log_marginal(family: Floats, prior: float) -> float:
    """The log marginal likelihood of a family's table, with `prior` records in every cell."""
    row_prior, cells, rows = prior * family.shape[-1], family[family > 0], family.sum(axis=-1)
    return float(
        np.sum(gammaln(prior + cells) - gammaln(prior))
        - np.sum(gammaln(row_prior + rows) - gammaln(row_prior))
    )


def bdeu(family: Floats, alpha: float) -> float:
    """The log BDeu score: `alpha` prior records are spread evenly over the table."""
    return log_marginal(family, alpha / family.size)


def log_likelihood(family: Floats) -> float:
    """The log likelihood of a family's table at its maximum."""
    rows = family.sum(axis=-1)
    return float(np.sum(xlogy(family, family)) - np.sum(xlogy(rows, rows)))


def free_parameters(family: Floats) -> int:
    """The number of probabilities in the table that the others do not fix."""
    return family.size - family.size // int(family.shape[-1])


def graph_score(sample: Sample, graph: Flags, alpha: float) -> float:
    """The log BDeu score of a whole graph."""
    return sum(bdeu(family, alpha) for family in sample.families(graph))
