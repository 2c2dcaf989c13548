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
from offstat.series.clusters.fit import Fit, Mixture
from offstat.series.clusters.likelihoods import conditional, start_surprise, stationary
from offstat.series.clusters.moments import Moments, persistence, regressed
from offstat.series.clusters.tree import Tree, alike, grow

LEAVES = 128
MOST_STEPS = 200
SETTLED = 1e-4
"""EM stops when the log likelihood gains less than this for each series."""
MOST_PERSISTENCE = 0.998


class _Trial(NamedTuple):
    mixture: Mixture
    probabilities: Floats
    precisions: Floats
    log_likelihood: float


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
    precision = (moments.rows - 1 - moments.order) / regressed(moments.squares)[1]
    tree = _tree(moments.squares * precision[:, None, None], max(LEAVES, clusters or 0))
    trials, evidence, best = {}, {}, 0
    for count in [min(clusters, tree.leaves)] if clusters else range(1, tree.leaves + 1):
        members = tree.cut(count) == np.arange(count)[:, None]
        trials[count] = _converged(moments, members.astype(np.float64), precision)
        evidence[count] = _evidence(moments, trials[count])
        if len(trials[count].precisions) == count or not best:
            best = count if evidence[count] > evidence.get(best, -math.inf) else best
        if count == best + 2:
            break
    trial = _as_stationary(moments, trials[best])
    if trial is None:
        trial = trials[best]
        estimates = _less_bias(values, moments, trial)
    else:
        estimates = trial.mixture.parameters
    return Fit(
        mixture=trial.mixture,
        labels=trial.probabilities.argmax(axis=0),
        probabilities=trial.probabilities,
        estimates=estimates,
        errors=_errors(moments, trial),
        freedom=trial.probabilities @ (moments.rows - 1) - moments.order,
        tree=tree,
        evidence={k: x - evidence[best] for k, x in evidence.items()},
    )


def _tree(squares: Floats, most: int) -> Tree:
    leaf = alike(_solved(squares)[0], most)
    sums = [np.bincount(leaf, column) for column in squares.reshape(len(squares), -1).T]
    return grow(_Pooled(np.stack(sums, axis=1).reshape(-1, *squares.shape[1:])), leaf)


def _solved(squares: Floats) -> tuple[Floats, Floats]:
    """The coefficients' posterior means and precisions."""
    precisions = squares[:, :-1, :-1] + np.eye(squares.shape[1] - 1)
    return np.linalg.solve(precisions, squares[:, :-1, -1:])[:, :, 0], precisions


def _fitted(moments: Moments, weights: Floats) -> tuple[Floats, Floats]:
    return _solved(np.tensordot(weights, moments.squares, 1))


def _weights(moments: Moments, probabilities: Floats, coefficients: Floats) -> Floats:
    """A series counts in a cluster by its probability, over its variance there."""
    return probabilities * (moments.rows - 1) / moments.residual_squares(coefficients)


def _converged(moments: Moments, members: Floats, precision: Floats) -> _Trial:
    """EM from a partition. It stops short of a step that would leave a cluster with no series."""
    coefficients, precisions = _fitted(moments, members * precision)
    mixture = Mixture(conditional, coefficients, members.mean(axis=1))
    probabilities, height, is_full = mixture.weigh(moments)
    if not is_full:
        held = np.unique(probabilities.argmax(axis=0))
        return _converged(moments, probabilities[held] / probabilities[held].sum(axis=0), precision)
    trial = _Trial(mixture, probabilities, precisions, height)
    for _ in range(MOST_STEPS):
        checkpoint()
        weights = _weights(moments, trial.probabilities, trial.mixture.parameters)
        coefficients, precisions = _fitted(moments, weights)
        mixture = Mixture(conditional, coefficients, trial.probabilities.mean(axis=1))
        probabilities, height, is_full = mixture.weigh(moments)
        if not is_full:
            break
        gain, trial = height - trial.log_likelihood, _Trial(mixture, probabilities, precisions, height)
        if gain < SETTLED * len(precision):
            break
    return trial


def _evidence(moments: Moments, trial: _Trial) -> float:
    _, coefficients, shares = trial.mixture
    count, sizes = len(shares), shares * len(moments.rows)
    of_coefficients = np.linalg.slogdet(trial.precisions)[1].sum() + np.square(coefficients).sum()
    of_shares = math.lgamma(count) + special.gammaln(1 + sizes).sum() - sizes @ np.log(shares)
    of_shares -= math.lgamma(count + len(moments.rows))
    # A series' own intercept distorts its likelihood by order 1 / rows. In a large panel an extra
    # cluster could profit from that, so it is charged as much.
    guard = count * (1 / (moments.rows - 1)).sum()
    return float(trial.log_likelihood - of_coefficients / 2 + of_shares - guard)


def _scores(moments: Moments, mixture: Mixture) -> Floats:
    """The log likelihood's slope, by cluster, coefficient and series."""
    likelihood, coefficients, _ = mixture
    step, here = 1e-7, likelihood(moments, coefficients)
    moved = [likelihood(moments, coefficients + step * lag) for lag in np.eye(moments.order)]
    return np.stack([(there - here) / step for there in moved], axis=1)


def _as_stationary(moments: Moments, trial: _Trial) -> _Trial | None:
    """Refit with the stationary likelihood, unless a cluster or its series' starts belie it."""
    mixture, precisions, last = trial.mixture._replace(likelihood=stationary), trial.precisions, None
    for _ in range(MOST_STEPS):
        checkpoint()
        if persistence(mixture.parameters).max() > MOST_PERSISTENCE:
            return None
        probabilities, height, is_full = mixture.weigh(moments)
        if not is_full:
            return None
        height -= float(np.square(mixture.parameters).sum()) / 2
        if last is not None and height < last.log_likelihood + 0.02:
            break
        last = _Trial(mixture, probabilities, precisions, height)
        slopes = _scores(moments, mixture) @ probabilities[:, :, None]
        moves = np.linalg.solve(precisions, slopes - mixture.parameters[:, :, None])[:, :, 0]
        mixture = Mixture(stationary, mixture.parameters + moves, probabilities.mean(axis=1))
    assert last is not None
    if height > last.log_likelihood:
        last = _Trial(mixture, probabilities, precisions, height)
    sizes = last.probabilities.sum(axis=1)
    surprise = (last.probabilities * start_surprise(moments, last.mixture.parameters)).sum(axis=1)
    allowed = 0.1 + 4 * np.sqrt(2 / moments.order / sizes)
    return last if (np.abs(surprise / sizes - 1) < allowed).all() else None


def _less_bias(values: Floats, moments: Moments, trial: _Trial) -> Floats:
    """The bias is twice as large in half a series, so the halves measure it."""
    weights = _weights(moments, trial.probabilities, trial.mixture.parameters)
    halves = [Moments.of(values, moments.order, part) for part in ("first", "second")]
    biased = (_fitted(halves[0], weights)[0] + _fitted(halves[1], weights)[0]) / 2
    return trial.mixture.parameters + _fitted(moments, weights)[0] - biased


def _errors(moments: Moments, trial: _Trial) -> Floats:
    """Louis's (1982) information: that with the members known, less the variance of the scores."""
    (count, order), r = trial.mixture.parameters.shape, trial.probabilities
    # Taking the clusters' expected sizes as Poisson means gives each one a parameter of its own.
    scores = np.concatenate([_scores(moments, trial.mixture), np.ones_like(r)[:, None]], axis=1)
    weighted = scores * r[:, None]
    known = np.zeros((count, order + 1, order + 1))
    known[:, :order, :order], known[:, order, order] = trial.precisions, r.sum(axis=1)
    whiten = np.linalg.inv(np.linalg.cholesky(known))
    within = whiten @ (weighted @ scores.transpose(0, 2, 1)) @ whiten.transpose(0, 2, 1)
    flat = (whiten @ weighted).reshape(count * (order + 1), -1)
    lost = -flat @ flat.T
    lost.reshape(count, order + 1, count, order + 1)[range(count), :, range(count)] += within
    shares, axes = np.linalg.eigh(lost)
    # Clusters that the data hardly tell apart have no curvature to speak of.
    axes = axes / np.sqrt(np.maximum(1 - shares, 0.02))
    roots = whiten.transpose(0, 2, 1) @ axes.reshape(count, order + 1, -1)
    return np.asarray(np.linalg.norm(roots[:, :order], axis=2))
