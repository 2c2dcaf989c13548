"""Each person's usual intake, given their own recalls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.core.arrays import Floats, Ints
from offstat.core.parallel import checkpoint
from offstat.models.intake.amounts import Amounts
from offstat.models.intake.fitting import Fit
from offstat.models.intake.likelihood import Evidence, evidence
from offstat.models.intake.model import Laws, normal_nodes
from offstat.models.intake.recalls import Recalls
from offstat.models.intake.sampling import Stage
from offstat.models.intake.splines import Spline

BLOCK = 1000
"""People at a time, whose arrays then fit the processor's cache."""
LEVELS, LEVEL_SHARES = normal_nodes(5)
POINTS, DRAWS_A_POINT = 32, 16


def blocks(count: int) -> Iterator[slice]:
    """Runs of people, with a chance for Ctrl-C between them."""
    for start in range(0, count, BLOCK):
        checkpoint()
        yield slice(start, start + BLOCK)


@dataclass(frozen=True, eq=False)
class Beliefs:
    """The law of everyone's usual intake at one point of the parameters.

    At a node, a person's own effect is normal, and lies between the node's and the recalls' mean.
    """

    recalls: Recalls
    laws: Laws
    amounts: Amounts
    evidence: Evidence
    centres: Floats

    @classmethod
    def at(cls, fit: Fit, point: Floats, spline: Spline | None = None) -> Self:
        """Weigh the recalls."""
        recalls, laws = fit.recalls, fit.model.laws(point[None])
        centres = laws.amount @ recalls.profiles.T
        amounts = Amounts.of(recalls, laws, centres, spline, size=100)
        return cls(recalls, laws, amounts, evidence(recalls, laws), centres[0])

    def quadrature(self, people: slice) -> tuple[Floats, Floats]:
        """Usual intakes and their probabilities, by node and person."""
        nodes = np.arange(self.laws.rows.size)[:, None, None]
        usual = self._usual(people, nodes, LEVELS[:, None])
        shares = self.evidence.nodes[:, None, people] * LEVEL_SHARES[:, None]
        return usual.reshape(-1, usual.shape[-1]), shares.reshape(-1, usual.shape[-1])

    def means(self) -> Floats:
        """Each person's expected usual intake."""
        parts = (self.quadrature(people) for people in blocks(self.centres.size))
        return np.concatenate([(usual * shares).sum(axis=0) for usual, shares in parts])

    def drawn(self, people: slice, for_node: Floats, for_level: Floats) -> Floats:
        """Usual intakes by draw and person, from uniform numbers that broadcast to that shape."""
        cumulative = self.evidence.nodes[:-1, None, people].cumsum(axis=0)
        nodes = (cumulative < for_node).sum(axis=0)
        return self._usual(people, nodes, special.ndtri(for_level))

    def _usual(self, people: slice, nodes: Ints, scores: Floats) -> Floats:
        recalls, laws = self.recalls, self.laws
        variance, shift, between = laws.variances[0, nodes], laws.shifts[0, nodes], laws.spread**2
        kept = variance / (variance + recalls.counts[people] * between)
        own = kept * shift + (1 - kept) * self.evidence.residuals[people]
        levels = self.centres[people] + own + np.sqrt(kept * between) * scores
        usual = recalls.unit * self.amounts.at(laws.rows[nodes], levels[None])[0]
        if not laws.chance.size:
            return np.asarray(usual * recalls.eaten)
        chances = self.amounts.chances(recalls, laws, recalls.profiles[people])[0]
        return np.asarray(usual * chances[nodes, np.arange(chances.shape[1])])


def usual_intakes(stages: Sequence[Stage], tails: tuple[float, float], rng: Generator) -> Floats:
    """By person: the posterior mean, standard deviation and interval.

    The draws lie on a lattice, which is far more exact than as many random ones.
    """
    count, size = POINTS * DRAWS_A_POINT, stages[0].fit.recalls.counts.size
    ranks = np.arange(count).reshape(DRAWS_A_POINT, POINTS).T[rng.permutation(POINTS), :, None]
    for_level, for_node = (ranks + 0.5) / count, (ranks * 199 % count + 0.5) / count
    draws = np.empty((size, POINTS, DRAWS_A_POINT), np.float32)
    for number in range(POINTS):
        stage = stages[number * len(stages) // POINTS]
        fit, point = stage.fit, stage.points[rng.integers(len(stage.points))]
        if fit.model.two_parts:
            fit = replace(fit, model=replace(fit.model, nodes=max(fit.model.nodes, 41)))
        beliefs = Beliefs.at(fit, point, stage.spline)
        for people in blocks(size):
            draws[people, number] = beliefs.drawn(people, for_node[number], for_level[number]).T
    parts = (
        np.sort(draws[people].reshape(-1, count)).astype(np.float64) for people in blocks(size)
    )
    return np.vstack(
        [
            np.column_stack([x.mean(1), x.std(1), *np.quantile(x, tails, axis=1, method="hazen")])
            for x in parts
        ]
    )
