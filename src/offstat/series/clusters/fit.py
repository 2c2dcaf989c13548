"""What either method finds: the clusters' models, and the series' places among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.series.clusters.moments import Moments
from offstat.series.clusters.tree import Tree

Likelihood: TypeAlias = Callable[[Moments, Floats], Floats]
"""The log likelihood by cluster and series, given one row of parameters a cluster."""


class Mixture(NamedTuple):
    """The rule that places a series. Each row of `parameters` starts with the coefficients."""

    likelihood: Likelihood
    parameters: Floats
    shares: Floats

    def probabilities(self, moments: Moments) -> Floats:
        """By cluster and series."""
        return weighed(self.likelihood(moments, self.parameters), self.shares)[0]


def weighed(log_likelihoods: Floats, shares: Floats) -> tuple[Floats, float, bool]:
    """Probabilities by cluster and series; the log likelihood; whether no cluster is empty."""
    joint = log_likelihoods + np.log(shares)[:, None]
    top = joint.max(axis=0)
    joint -= top
    is_full = bool((joint.max(axis=1) == 0).all())
    odds = np.exp(np.maximum(joint, -300, out=joint), out=joint)  # subnormal numbers are slow
    total = odds.sum(axis=0)
    odds *= 1 / total
    return odds, float(top.sum() + np.log(total).sum()), is_full


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """Clusters numbered from 0. Coefficients run from the oldest lag to the newest.

    `estimates` are the coefficients as they are reported, followed by the intercept if the
    clusters have one; `errors` and `freedom` give their Student's t distributions.
    """

    mixture: Mixture
    labels: Ints
    probabilities: Floats
    estimates: Floats
    errors: Floats
    freedom: Floats
    tree: Tree
    evidence: dict[int, float]

    def by_size(self) -> Self:
        """With the largest cluster first, and ties in the order of the first lag's coefficient."""
        sizes = np.bincount(self.labels, minlength=len(self.estimates))
        order = np.lexsort((*-self.estimates.T, -sizes))
        likelihood, parameters, shares = self.mixture
        return replace(
            self,
            mixture=Mixture(likelihood, parameters[order], shares[order]),
            labels=np.argsort(order)[self.labels],
            probabilities=self.probabilities[order],
            estimates=self.estimates[order],
            errors=self.errors[order],
            freedom=self.freedom[order],
        )
