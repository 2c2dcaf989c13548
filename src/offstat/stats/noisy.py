"""Linear regression on columns that carry errors of known covariance.

The errors add their covariance to the expected products of the columns. Subtracting it gives
estimating equations that are unbiased for the error-free ones, whatever the errors' distribution.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.errors import InputError
from offstat.stats.fits import Fit, orthogonalise


class ErrorModel(NamedTuple):
    """Errors in the terms and the outcome, which is numbered after the last term.

    `sources[j]` is the noisy column in term j, and the term's error is `multipliers[j]` times that
    column's. `covariances` has a value for each row, by ordered pair of noisy columns.
    """

    sources: Mapping[int, str]
    multipliers: Mapping[int, Floats]
    covariances: Mapping[tuple[str, str], Floats]

    def of_rows(self, rows: Ints) -> Self:
        """The same for some of the rows."""
        return self._replace(
            multipliers={term: x[rows] for term, x in self.multipliers.items()},
            covariances={pair: x[rows] for pair, x in self.covariances.items()},
        )

    def between(self, first: int, second: int) -> Floats:
        """Each row's covariance of the errors in two terms."""
        covariance = self.covariances.get((self.sources[first], self.sources[second]), 0.0)
        return self.multipliers[first] * self.multipliers[second] * covariance


def fit(x: Floats, y: Floats, weights: Floats, noise: ErrorModel) -> Fit:
    """Solve the corrected equations. The influences hold the noise's share of the variance too."""
    kept, transform = orthogonalise(x * np.sqrt(np.abs(weights))[:, None])
    size, pairs = x.shape[1], [(j, k) for j in noise.sources for k in noise.sources]
    excess = np.zeros((size + 1, size + 1))
    for pair in pairs:
        excess[pair] = weights @ noise.between(*pair)
    basis, terms = x[:, kept] @ transform, np.flatnonzero(kept)
    information = (basis.T * weights) @ basis
    information -= transform.T @ excess[np.ix_(terms, terms)] @ transform
    if np.linalg.eigvalsh(information).min(initial=1) < 1e-9:
        raise InputError(
            "The noise is as large as the spread of the terms that carry it, so the data do not "
            "determine their coefficients. Drop some noisy terms, or use more records."
        )
    inverse = transform @ np.linalg.solve(information, transform.T)
    totals = basis.T @ (weights * y) - transform.T @ excess[terms, size]
    coefficients = transform @ np.linalg.solve(information, totals)
    residuals = y - x[:, kept] @ coefficients
    contrast = np.append(np.zeros(size), -1.0)  # the combination of columns that is -residual
    contrast[terms] = coefficients
    scores = x * residuals[:, None]
    for first, second in pairs:
        if first < size:
            scores[:, first] += noise.between(first, second) * contrast[second]
    return Fit(kept, coefficients, np.diag(inverse), scores[:, kept] @ inverse, residuals)
