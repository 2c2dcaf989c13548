"""From probabilities to links, and to a list for clerks."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from offstat.combine.linkage.candidates import pair_keys
from offstat.combine.linkage.sampler import Chain, Graph, Start, anneal
from offstat.core.arrays import Codes, Flags, Floats
from offstat.core.parallel import checkpoint

Decision: TypeAlias = Literal["errors", "rates", "mode", "recalibrated"]
_RECALIBRATIONS = 20


def least_rates(graph: Graph, probability: Floats) -> Codes:
    """The matching with the least expected false match rate plus false unmatched rate."""
    links = graph.linked(graph.greedy(probability, 0))
    links = links[np.argsort(-probability[links], kind="stable")]
    made, right = np.arange(1, links.size + 1), np.cumsum(probability[links])
    unmade = np.maximum(graph.sizes[0] * graph.sizes[1] - made, 1)
    loss = 1 - right / made + (probability.sum() - right) / unmade
    score = np.zeros(len(probability))
    if links.size:  # of equal losses, the one with the most links
        score[links[: np.flatnonzero(loss <= loss.min() + 1e-12)[-1] + 1]] = 1
    return graph.greedy(score, 0)


def recalibrated(whole: Graph, start: Start, chain: Chain, rng: Generator) -> tuple[Codes, Codes]:
    """The records linked by steps 1 to 4 of the paper's section 3.2.

    From the best matching with the likeliest number of links, links are dropped or added while
    the likelihood alone rises. They may come from the `whole` graph, which the prior has not cut.
    """
    likeliest = np.bincount(chain.links.astype(np.int64)).argmax()
    pull = np.exp(np.clip(likeliest - 0.5 - np.arange(start.odds.size), -8, 8))
    edges = start.graph.linked(anneal(start, start.odds * pull, rng))
    wanted = pair_keys(start.graph.left[edges], start.graph.right[edges])
    linked, model = np.isin(pair_keys(whole.left, whole.right), wanted), start.model
    for _ in range(_RECALIBRATIONS):
        checkpoint()
        model = model.refit(whole.vectors, whole.counts(linked.astype(np.float64)), fully=True)
        weight = whole.weights(model)
        edges = whole.linked(whole.greedy(np.where(linked & (weight > 1), np.inf, weight), 1))
        before, linked = linked, np.bincount(edges, minlength=linked.size) > 0
        if (before == linked).all():
            break
    return whole.left[linked], whole.right[linked]


def doubtful(left: Codes, right: Codes, probability: Floats, cost: float) -> Flags:
    """The pairs that a clerk should see, if a review costs `cost` and an error costs 1.

    A left record needs review unless one partner, or having none, is sure enough. Its likeliest
    partner is shown, and any other that is likelier than the cost.
    """
    best = np.zeros(right.max(initial=0) + 1)
    np.maximum.at(best, left, probability)
    unsure = (best[left] < 1 - cost) & (np.bincount(left, probability)[left] > cost)
    return np.asarray(unsure & ((probability > cost) | (probability == best[left])))
