"""Sebastiani and Ramoni (2001): clusters that also share their intercept and their variance.

The prior is flat in the coefficients and 1 / precision², so the answer depends on the units. The
paper prints the marginal likelihood without the halves in its exponents, and swaps the shape and
the rate of the precision's posterior.
"""

import math

import numpy as np
from scipy import special

from offstat.core.arrays import Floats, Ints
from offstat.series.clusters.fit import Fit, Mixture
from offstat.series.clusters.moments import Moments, filters, regressed
from offstat.series.clusters.tree import grow

MOST_SERIES = 3_000


def log_marginal(rows: Floats, squares: Floats) -> Floats:
    """The log of f(y), for regressions with an intercept and these centred cross-products."""
    terms = squares.shape[1]
    log_determinant, residual = regressed(squares)
    shape = (rows - terms - 2) / 2
    rest = (rows - terms) * math.log(2 * math.pi) + log_determinant + np.log(rows)
    return np.asarray(special.gammaln(shape) - shape * np.log(residual / 2) - rest / 2)


class Search:
    """Of the pairs whose merger raises the posterior, the nearest comes first.

    Once there are none, which ends the paper's search, the least loss does.
    """

    def __init__(self, moments: Moments) -> None:
        count, order = moments.start.shape
        self.rows, self.sizes = moments.rows.copy(), np.ones(count)
        self.means = moments.centre[:, None] + moments.scale[:, None] * moments.means
        self.squares = moments.scale[:, None, None] ** 2 * moments.squares
        self.scores, self.precisions = np.empty(count), np.empty(count)
        self.slopes, self.inverses = np.empty((count, order)), np.empty((count, order, order))
        self._update(np.arange(count))

    def ranked(self, left: Ints, right: Ints) -> tuple[Floats, Floats]:
        rows, _, squares = self._pooled(left, right)
        together = self._score(rows, squares, self.sizes[left] + self.sizes[right])
        # Series of wildly different levels leave only rounding error in their pooled squares.
        gain = np.nan_to_num(together - self.scores[left] - self.scores[right], nan=-1e12)
        priority, helps = gain.copy(), gain > 0
        priority[helps] = 1 / (1 + self.divergence(left[helps], right[helps]))
        return priority, gain

    def merge(self, kept: int, gone: int) -> None:
        place = np.array([kept])
        self.rows[place], self.means[place], self.squares[place] = self._pooled(
            place, np.array([gone])
        )
        self.sizes[kept] += self.sizes[gone]
        self._update(place)

    def divergence(self, left: Ints, right: Ints) -> Floats:
        """Kullback and Leibler's, both ways, between normal posteriors of the coefficients."""
        return (self._one_way(left, right) + self._one_way(right, left)) / 2

    def posterior(self, which: Ints) -> tuple[Floats, Floats]:
        """The coefficients with the intercept last, and the scales of their t distributions."""
        slopes, lags, inverses = self.slopes[which], self.means[which, :-1], self.inverses[which]
        intercept = self.means[which, -1] - (slopes * lags).sum(axis=1)
        leverage = 1 / self.rows[which] + _form(lags, inverses)
        variances = np.column_stack([np.einsum("kaa->ka", inverses), leverage])
        return np.column_stack([slopes, intercept]), np.sqrt(
            variances / self.precisions[which, None]
        )

    def _one_way(self, a: Ints, b: Ints) -> Floats:
        apart, of_a, of_b = (
            self.means[a] - self.means[b],
            self.squares[a, :-1, :-1],
            self.inverses[b],
        )
        trace = self.rows[a] * (1 / self.rows[b] + _form(apart[:, :-1], of_b))
        trace += np.einsum("kab,kab->k", of_a, of_b)
        miss = (filters(self.slopes[b]) * apart).sum(axis=1)
        distance = self.rows[a] * miss**2 + _form(self.slopes[a] - self.slopes[b], of_a)
        return np.asarray(
            self.precisions[a] * (trace / self.precisions[b] + distance) - apart.shape[1]
        )

    def _pooled(self, a: Ints, b: Ints) -> tuple[Floats, Floats, Floats]:
        rows, apart = self.rows[a] + self.rows[b], self.means[b] - self.means[a]
        shift = apart * (self.rows[b] / rows)[:, None]
        between = np.einsum("k,ka,kb->kab", self.rows[a], shift, apart)
        return rows, self.means[a] + shift, self.squares[a] + self.squares[b] + between

    def _score(self, rows: Floats, squares: Floats, sizes: Floats) -> Floats:
        """With the Dirichlet prior of total weight 1, which the series share equally."""
        prior = sizes / len(self.sizes)
        of_share = special.gammaln(prior + sizes) - special.gammaln(prior)
        return np.asarray(log_marginal(rows, squares) + of_share)

    def _update(self, which: Ints) -> None:
        rows, squares = self.rows[which], self.squares[which]
        self.scores[which] = self._score(rows, squares, self.sizes[which])
        self.precisions[which] = (rows - squares.shape[1] - 2) / regressed(squares)[1]
        self.inverses[which] = np.linalg.pinv(squares[:, :-1, :-1], hermitian=True)
        self.slopes[which] = (self.inverses[which] @ squares[:, :-1, -1:])[:, :, 0]


def fit_paper(moments: Moments, clusters: int | None) -> Fit:
    """Search until no merger helps, or until `clusters` are left."""
    count = len(moments.rows)
    tree = grow(Search(moments), np.arange(count))
    clusters = clusters or count - int(np.append(tree.gains > 0, False).argmin())
    labels = tree.cut(clusters)
    search, firsts = Search(moments), np.unique(labels, return_index=True)[1]
    for series in np.setdiff1d(np.arange(count), firsts).tolist():
        search.merge(firsts[labels[series]], series)
    estimates, errors = search.posterior(firsts)
    parameters = np.column_stack([estimates, search.precisions[firsts]])
    mixture = Mixture(shared, parameters, search.sizes[firsts] / count)
    scores = np.append(0, tree.gains.cumsum())[::-1]
    near = range(max(clusters - 5, 1), min(clusters + 5, count) + 1)
    return Fit(
        mixture=mixture,
        labels=labels,
        probabilities=mixture.probabilities(moments),
        estimates=estimates,
        errors=errors,
        freedom=search.rows[firsts] - moments.order - 3,
        tree=tree,
        evidence={k: float(scores[k - 1] - scores[clusters - 1]) for k in near},
    )


def shared(moments: Moments, parameters: Floats) -> Floats:
    """The normal log likelihood at each cluster's coefficients, intercept and precision."""
    coefficients, intercept, precision = np.split(parameters, [-2, -1], axis=1)
    v = filters(coefficients)
    miss = v @ moments.means.T * moments.scale + np.outer(v.sum(axis=1), moments.centre) - intercept
    squares = moments.residual_squares(coefficients) * moments.scale**2 + moments.rows * miss**2
    return np.asarray((moments.rows * np.log(precision) - precision * squares) / 2)


def _form(vectors: Floats, matrices: Floats) -> Floats:
    return np.asarray(np.einsum("ka,kab,kb->k", vectors, matrices, vectors))
