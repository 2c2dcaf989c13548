"""The default: a mixture of autoregressions, in which each series keeps its own level and scale.

Cuts of a merge tree start EM, and a Laplace approximation to the evidence picks among them.
Coefficients have independent standard normal priors.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from offstat.core.arrays import Floats, Ints
from offstat.core.parallel import checkpoint
from offstat.series.clusters.bias import pairs_apart, unbiased
from offstat.series.clusters.fit import Fit, Mixture, weighed
from offstat.series.clusters.likelihoods import conditional, of_squares, stationary
from offstat.series.clusters.moments import Moments, flat, persistence, regressed
from offstat.series.clusters.refining import Curvature, as_stationary
from offstat.series.clusters.tree import Tree, alike, grow

MOST_LEAVES = 128
"""The tree of more series than this starts from groups of similar ones."""
MOST_STEPS = 200
SETTLED = 1e-4
"""EM stops when the log likelihood gains less than this for each series."""
PATIENCE, HOPELESS = 20, 10
"""It gives up if so many more steps like the last would leave it so far below the best."""
NEAR_UNIT_ROOT = 10
"""Of the rows of a series, times what its persistence falls short of 1."""
TWINS = 0.4
"""The most by which similar clusters differ in any coefficient."""
UNIT_ROOT_DISTORTION = 0.06
"""Splitting simulated random walks of any length gains up to 0.05 for each series."""
BIAS_LEFT = 0.1
"""The share of the bias that its correction misses, as a standard deviation. In simulations with
trends, unit roots and odd starts it missed up to a quarter, however many series there were."""


class _Trial(NamedTuple):
    mixture: Mixture
    probabilities: Floats
    weights: Floats
    precisions: Floats
    log_likelihood: float
    is_full: bool


class _Pooled:
    """Ranks a pair by the gain in the marginal likelihood, with each series' variance known."""

    def __init__(self, squares: Floats) -> None:
        self.squares, self.scores = squares, self._score(squares)

    def ranked(self, left: Ints, right: Ints) -> tuple[Floats, Floats]:
        together = self._score(self.squares.take(left, axis=0) + self.squares.take(right, axis=0))
        gain = together - self.scores[left] - self.scores[right]
        return gain, gain

    def merge(self, kept: int, gone: int) -> None:
        self.squares[kept] += self.squares[gone]
        self.scores[kept] = self._score(self.squares[kept : kept + 1])[0]

    @staticmethod
    def _score(squares: Floats) -> Floats:
        log_determinant, residual = regressed(squares, 1.0)
        return (log_determinant + residual) / -2


def fit_mixture(values: Floats, moments: Moments, clusters: int | None) -> Fit:
    """Cluster the series `values`, whose moments are given."""
    precision = moments.trust * (moments.rows - 1 - moments.order) / regressed(moments.squares)[1]
    leaves = MOST_LEAVES // 2 if MOST_LEAVES < len(precision) <= 2000 else MOST_LEAVES
    tree = _tree(moments.squares * precision[:, None, None], max(leaves, clusters or 0))
    evidence, best = dict[int, float](), 0
    for count in [min(clusters, tree.leaves)] if clusters else range(1, tree.leaves + 1):
        members = tree.cut(count) == np.arange(count)[:, None]
        rival = evidence.get(best, -math.inf)
        tried = _converged(moments, members.astype(np.float64), precision, rival)
        evidence[count] = _evidence(moments, tried)
        if not best or (tried.is_full and evidence[count] > rival):
            best, trial = count, tried
        if count == best + 2:
            break
    # The information of a likelihood whose scale is integrated out is less than EM's weights say.
    precisions = trial.precisions * (1 - 2 / (moments.rows.mean() + 1))
    found = as_stationary(moments, trial.mixture, precisions)
    found = found or Curvature.at(moments, trial.mixture, precisions)
    estimates, errors = _corrected(values, moments, trial, found, precisions)
    return Fit(
        mixture=found.mixture,
        # Of more clusters than the data hold, some are no series' likeliest. The cut fills them.
        labels=found.probabilities.argmax(axis=0) if trial.is_full else tree.cut(best),
        probabilities=found.probabilities,
        estimates=estimates,
        errors=errors,
        freedom=found.probabilities @ (moments.rows - 1) - moments.order,
        tree=tree,
        evidence={k: x - evidence[best] for k, x in evidence.items()},
    )


def _tree(squares: Floats, most: int) -> Tree:
    leaf = alike(_solved(squares)[0], most)
    sums = [np.bincount(leaf, column) for column in flat(squares).T]
    return grow(_Pooled(np.stack(sums, axis=1, dtype=float).reshape(-1, *squares.shape[1:])), leaf)


def _solved(squares: Floats) -> tuple[Floats, Floats]:
    """The coefficients' posterior means and precisions."""
    precisions = squares[:, :-1, :-1] + np.eye(squares.shape[1] - 1)
    return np.asarray(np.linalg.solve(precisions, squares[:, :-1, -1:])[:, :, 0]), precisions


def _fitted(moments: Moments, weights: Floats) -> tuple[Floats, Floats]:
    return _solved((weights @ flat(moments.squares)).reshape(-1, *moments.squares.shape[1:]))


def _step(moments: Moments, weights: Floats, shares: Floats) -> _Trial:
    """Fit to the weighted series and weigh them again."""
    coefficients, precisions = _fitted(moments, weights)
    squares = moments.residual_squares(coefficients)
    probabilities, height, is_full = weighed(of_squares(moments, squares), shares)
    # A series counts in a cluster by its probability, over its variance there.
    weights = np.divide(probabilities, squares, out=squares)
    weights *= (moments.rows - 1) * moments.trust
    mixture = Mixture(conditional, coefficients, shares)
    return _Trial(mixture, probabilities, weights, precisions, height, is_full)


def _converged(moments: Moments, members: Floats, precision: Floats, rival: float) -> _Trial:
    """EM from a partition, for as long as its evidence might still reach `rival`.

    It stops short of a step that would leave a cluster with no series.
    """
    trial = _step(moments, members * precision, members.mean(axis=1))
    if not trial.is_full:
        return trial
    needed = rival - HOPELESS - _evidence(moments, trial) + trial.log_likelihood
    for _ in range(MOST_STEPS):
        checkpoint()
        last, trial = trial, _step(moments, trial.weights, trial.probabilities.mean(1))
        if not trial.is_full:
            return last
        gain = trial.log_likelihood - last.log_likelihood
        if gain < SETTLED * len(precision) or trial.log_likelihood + PATIENCE * gain < needed:
            break
    return trial


def _evidence(moments: Moments, trial: _Trial) -> float:
    _, coefficients, shares = trial.mixture
    count, sizes = len(shares), shares * len(moments.rows)
    of_coefficients = np.linalg.slogdet(trial.precisions)[1].sum() + np.square(coefficients).sum()
    of_shares = math.lgamma(count) + special.gammaln(1 + sizes).sum() - sizes @ np.log(shares)
    of_shares -= math.lgamma(count + len(moments.rows))
    return float(trial.log_likelihood - of_coefficients / 2 + of_shares - _guard(moments, trial))


def _guard(moments: Moments, trial: _Trial) -> float:
    """What needless clusters could gain from the distortion that a series' own intercept causes.

    That is under 1 / rows for each series, except between similar clusters near a unit root.
    """
    _, coefficients, shares = trial.mixture
    usual = float((1 / (moments.rows - 1)).sum())
    is_near = (1 - persistence(coefficients)) * moments.rows.mean() < NEAR_UNIT_ROOT
    near = coefficients[is_near]
    are_twins = np.abs(near[:, None] - near).max(axis=2) < TWINS
    shared = are_twins @ shares[is_near] * (1 - 1 / are_twins.sum(axis=1))
    beyond = max(UNIT_ROOT_DISTORTION * len(moments.rows) - usual, 0)
    return float(len(shares) * usual + shared.sum() * beyond)


def _corrected(
    values: Floats, moments: Moments, trial: _Trial, found: Curvature, precisions: Floats
) -> tuple[Floats, Floats]:
    """The coefficients without their bias, and their standard errors."""
    biased, weights = trial.mixture.parameters, found.probabilities * moments.trust
    pairs = pairs_apart(values, moments.order, weights / moments.rows)
    roots = [unbiased(moments, *x) for x in zip(weights, pairs, biased, precisions, strict=True)]
    halved = biased if all(roots) else biased - _bias(values, moments, trial)
    same = np.eye(moments.order)
    estimates = np.array([x[0] if x else y for x, y in zip(roots, halved, strict=True)])
    errors = found.errors(np.array([x[1] if x else same for x in roots]))
    is_exact = np.array([bool(x) for x in roots]) & (found.mixture.likelihood is stationary)
    left = BIAS_LEFT * np.abs(estimates - biased).sum(axis=1) * ~is_exact
    return estimates, np.hypot(errors, left[:, None])


def _bias(values: Floats, moments: Moments, trial: _Trial) -> Floats:
    """The bias is twice as large in half a series, so the halves measure it."""
    halves = [Moments.of(values, moments.order, part) for part in ("first", "second")]
    whole, first, second = (_fitted(x, trial.weights)[0] for x in (moments, *halves))
    return (first + second) / 2 - whole
