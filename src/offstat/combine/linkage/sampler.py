"""The posterior of the matching: EM for a start, chains from there, and annealing for a mode."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.combine.linkage import matching
from offstat.combine.linkage.patterns import Vectors
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.parallel import checkpoint

NEGLIGIBLE = 1e-4
"""Pairs less likely than this are left out of the chains."""
_INDEPENDENT_ROUNDS, _LEAST_ROUNDS, _MOST_ROUNDS = 5, 15, 25
_HELD, _WARM_UP = 8, 12
"""A chain's first rounds keep the model that EM found, and a few more are discarded."""
_EDGES_A_ROUND, _MOST_SWEEPS = 50_000, 400
"""A small problem gets more sweeps to a round, which makes its probabilities more precise."""


class Model(Protocol):
    """What gives an edge its weight, and is learnt from the counts of links by vector."""

    def likelihood(self, vectors: Vectors) -> Floats: ...
    def refit(self, vectors: Vectors, counts: Floats, *, fully: bool) -> Self: ...
    def redraw(self, vectors: Vectors, counts: Floats, rng: Generator) -> Self: ...


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Edges between two stacked files. Each weighs its vector's likelihood over its `chance`."""

    sizes: tuple[int, ...]
    left: Codes
    right: Codes
    vectors: Vectors
    vector: Codes
    chance: Floats

    def where(self, edges: Flags | Ints) -> Self:
        """Only some edges."""
        vectors, vector = Vectors.among(self.vectors.packed[self.vector[edges]], self.vectors.width)
        left, right, chance = self.left[edges], self.right[edges], self.chance[edges]
        return replace(self, left=left, right=right, vectors=vectors, vector=vector, chance=chance)

    def weights(self, model: Model) -> Floats:
        """Each edge's likelihood ratio."""
        return np.asarray(model.likelihood(self.vectors)[self.vector] / self.chance)

    def counts(self, links: Floats) -> Floats:
        """Add up the edges' probabilities by vector."""
        return np.bincount(self.vector, links, len(self.vectors)).astype(np.float64)

    def linked(self, held: Codes) -> Codes:
        """The edges of a matching."""
        first = held[: self.sizes[0]]
        return first[first >= 0]

    def counts_in(self, held: Codes) -> Floats:
        """A matching's links by vector."""
        return np.bincount(self.vector[self.linked(held)], minlength=len(self.vectors)).astype(
            np.float64
        )

    def greedy(self, score: Floats, least: float) -> Codes:
        """The matching that takes the edges over `least`, the best first."""
        edges, held = np.flatnonzero(score > least), np.full(sum(self.sizes), -1, np.int32)
        order = edges[np.argsort(-score[edges], kind="stable")]
        matching.take_in_turn(self.left, self._partners, order, held)
        return held

    @cached_property
    def layout(self) -> tuple[Ints, Codes, Codes, Ints]:
        """What `matching.sweep` starts with. The edges must be in the order of `left`."""
        degree = np.bincount(np.append(self.left, self.right), minlength=sum(self.sizes))
        contested = np.flatnonzero(degree[self.left] + degree[self.right] > 2)
        return (
            np.append(0, np.cumsum(degree[: self.sizes[0]])),
            self.left,
            self._partners,
            contested,
        )

    @cached_property
    def _partners(self) -> Codes:
        """The right records' places in a matching: as the edges meet them, to suit the cache."""
        return (self.sizes[0] + pd.factorize(self.right)[0]).astype(np.int32)


@dataclass(frozen=True, eq=False, repr=False)
class Start:
    """A fitted model, the edges that matter, and their approximate probabilities."""

    graph: Graph
    model: Model
    odds: Floats
    belief: Floats
    dropped: float = 0.0
    """The links expected among the edges that were left out."""


class Chain(NamedTuple):
    """Each edge's probability, and the draws of the number of links."""

    probability: Floats
    links: Floats


def uniform_odds(sizes: tuple[int, ...], lost: float = 0.0) -> Floats:
    """The prior odds of each further link, if their number is uniform (Sadinle 2017).

    A share `lost` of all links is out of sight, and those take up records too.
    """
    fewer, more = min(sizes), max(sizes)
    links = np.arange(fewer, dtype=np.float64)
    free = more - np.minimum(links / (1 - lost), (fewer + links) // 2)
    return np.append((links + 1) / ((1 - lost) * (fewer - links) * free), 1.0)


def find_start(
    graph: Graph, model: Model, prior: Callable[[Model, Vectors, Floats], Floats]
) -> Start:
    """Alternate belief propagation and EM.

    `prior` gives the odds, once the model and the counts of links by vector are roughly known.
    """
    odds, links, dropped = uniform_odds(graph.sizes), min(graph.sizes) / 2, 0.0
    free, belief = np.ones(len(graph.left)), np.zeros(len(graph.left))
    for round_ in range(_MOST_ROUNDS):
        edge_odds = graph.weights(model) * odds[min(int(links), len(odds) - 2)]
        for _ in range(2):
            checkpoint()
            matching.propagate(graph.left, graph.right, edge_odds, sum(graph.sizes), free, belief)
        before, links = links, float(belief.sum())
        model = model.refit(
            graph.vectors, graph.counts(belief), fully=round_ >= _INDEPENDENT_ROUNDS
        )
        if round_ == _INDEPENDENT_ROUNDS:
            odds = prior(model, graph.vectors, graph.counts(belief))
            kept = _matters(graph, edge_odds, belief, NEGLIGIBLE / 100)
            dropped = float(belief[~kept].sum())
            graph, free, belief = graph.where(kept), free[kept], belief[kept]
        if round_ >= _LEAST_ROUNDS and abs(links - before) < 0.01 * np.sqrt(links + 1):
            break
    kept = _matters(graph, edge_odds, belief, NEGLIGIBLE)
    edges = np.flatnonzero(kept)[np.argsort(graph.left[kept], kind="stable")]
    dropped += float(belief[~kept].sum())
    return Start(graph.where(edges), model, odds, belief[edges], dropped)


def _matters(graph: Graph, odds: Floats, belief: Floats, least: float) -> Flags:
    """Propagation is too sure between twins, so an edge near its records' best ones stays too."""
    strong = np.flatnonzero(odds > 1)
    left, right, odds = graph.left[strong], graph.right[strong], odds[strong]
    best = np.zeros(sum(graph.sizes))
    np.maximum.at(best, left, odds)
    np.maximum.at(best, right, odds)
    kept = belief > least
    kept[strong] |= odds / best[left] * (odds / best[right]) > least
    return kept


def run_chain(plan: tuple[Start, int], rng: Generator) -> Chain:
    """Draw the matching and the model in turn, and keep the planned number of rounds."""
    start, rounds = plan
    graph, model, sweeps = start.graph, start.model, _sweeps(start.graph)
    held, weight = graph.greedy(start.belief, 0.5), graph.weights(model)
    chance, links = np.zeros(len(weight)), np.empty(rounds)
    for round_ in range(-_WARM_UP, rounds):
        checkpoint()
        if round_ == 0:
            chance[:] = 0
        matching.sweep(*graph.layout, weight, start.odds, held, sweeps, chance, rng)
        if round_ >= _HELD - _WARM_UP:
            counts = graph.counts_in(held)
            model = model.redraw(graph.vectors, counts, rng)
            weight, links[max(round_, 0)] = graph.weights(model), counts.sum()
    return Chain(np.minimum(chance / (rounds * sweeps), 1), links)


def anneal(start: Start, odds: Floats, rng: Generator) -> Codes:
    """A most probable matching, by raising the posterior to ever higher powers."""
    graph, model = start.graph, start.model
    held, unused = graph.greedy(start.belief, 0.5), np.zeros(len(graph.left))
    middle = odds[min(len(graph.linked(held)), len(odds) - 2)]
    for power in np.geomspace(1, 30, 120):
        checkpoint()
        weight = _raised(graph.weights(model) * middle, power)
        prior = _raised(odds / middle, power)
        matching.sweep(*graph.layout, weight, prior, held, _sweeps(graph), unused, rng)
        model = model.refit(graph.vectors, graph.counts_in(held), fully=True)
    return held


def _raised(values: Floats, power: float) -> Floats:
    """The power, with huge values pressed together so that they stay in order and finite."""
    logs = power * np.log(np.maximum(values, 1e-300))
    excess = np.maximum(np.abs(logs) - 150, 0)
    return np.asarray(np.exp(np.clip(logs, -150, 150) + np.sign(logs) * 30 * np.log1p(excess / 30)))


def _sweeps(graph: Graph) -> int:
    return int(
        np.clip(_EDGES_A_ROUND // (len(graph.left) + graph.sizes[0] // 4 + 1), 1, _MOST_SWEEPS)
    )
