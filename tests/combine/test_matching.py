"""The samplers, against enumeration."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat.combine.linkage.counts import draw_population
from offstat.combine.linkage.partitions import sample_partitions
from offstat.combine.linkage.patterns import Vectors
from offstat.combine.linkage.sampler import Graph, anneal, find_start, run_chain, uniform_odds
from offstat.core.parallel import Pool


class Fixed:
    def likelihood(self, vectors):
        return np.ones(len(vectors))

    def refit(self, *_, **__):
        return self

    redraw = refit


def started(weights):
    rows, columns = np.indices(weights.shape, np.int32).reshape(2, -1)
    sizes = weights.shape
    vectors, vector = Vectors.among(np.zeros(rows.size, np.int64), 1)
    graph = Graph(sizes, rows, columns + sizes[0], vectors, vector, 1 / weights.ravel())
    return find_start(graph, Fixed(), lambda *_: uniform_odds(sizes))


def matchings(first, second):
    for size in range(min(first, second) + 1):
        for rows in itertools.combinations(range(first), size):
            for columns in itertools.permutations(range(second), size):
                yield list(rows), list(columns)


def marginals(shape, weigh):
    chance, sizes = np.zeros(shape), np.zeros(min(shape) + 1)
    for rows, columns in matchings(*shape):
        ways = math.comb(shape[0], len(rows)) * math.perm(shape[1], len(rows))
        weight = weigh(rows, columns) / ways
        chance[rows, columns] += weight
        sizes[len(rows)] += weight
    return chance / sizes.sum(), sizes / sizes.sum()


@pytest.mark.parametrize(
    ("weights", "first"),
    [
        ([[20, 5, 0.1], [8, 1, 0.5], [0.2, 0.1, 2]], 0.3902),
        ([[3e6, 1e6], [1e6, 1e6]], 0.75),
        ([[4e5, 2], [1e5, 0.5], [3, 9], [0.2, 4]], None),
    ],
)
def test_the_chain_matches_enumeration(weights, first):
    weights = np.array(weights, float)
    chance, sizes = marginals(weights.shape, lambda rows, columns: weights[rows, columns].prod())
    assert first is None or chance[0, 0] == pytest.approx(first, abs=1e-4)
    start = started(weights)
    chain = run_chain((start, 1500), np.random.default_rng(1))
    found = np.zeros(weights.shape)
    found[start.graph.left, start.graph.right - len(weights)] = chain.probability
    assert found == pytest.approx(chance, abs=0.005)
    drawn = np.bincount(chain.links.astype(int), minlength=sizes.size) / 1500
    assert drawn == pytest.approx(sizes, abs=4 * 0.5 / np.sqrt(1500))


def test_annealing_finds_a_mode_that_a_greedy_choice_misses():
    start = started(np.array([[900.0, 800], [700, 1]]))
    edges = start.graph.linked(anneal(start, start.odds, np.random.default_rng(1)))
    assert start.graph.right[edges].tolist() == [3, 2]


def test_the_papers_method_matches_its_equation_8():
    a = pd.DataFrame({"x": ["p", "q", "r"], "y": ["s", "t", None]})
    b = pd.DataFrame({"x": ["p", "q", "q", "z"], "y": ["s", "t", "s", None]})
    agree = [a[name].to_numpy()[:, None] == b[name].fillna("?").to_numpy() for name in a]
    outcome, alpha = agree[0] + 2 * agree[1], 2.0 ** np.array([-1, 0, 0, 1])

    def weigh(rows, columns):
        links = np.bincount(outcome[rows, columns], minlength=4)
        others = np.bincount(outcome.ravel(), minlength=4) - links
        parts = (links + alpha, others + 1 / alpha)
        log = sum(sum(map(math.lgamma, part)) - math.lgamma(part.sum()) for part in parts)
        return math.exp(log) * math.comb(3, len(rows)) * 1.5 ** len(rows)

    found = offstat.link_records(
        a, b, fields=["x", "y"], method="fortini", sampling=offstat.Sampling(draws=2000), seed=1
    ).pairs.pivot(index="id_a", columns="id_b", values="probability")
    assert found.to_numpy() == pytest.approx(marginals((3, 4), weigh)[0], abs=0.03)


def test_partitions_match_enumeration():
    left, right = (side.astype(np.int32) for side in np.triu_indices(4, 1))
    odds = np.array([30, 2, 0.05, 5, 0.3, 1.5])
    chance, whole, groups = np.zeros(6), 0, 0
    for labels in {tuple(pd.factorize(np.array(x))[0]) for x in np.ndindex(4, 4, 4, 4)}:
        group = np.array(labels)
        together = group[left] == group[right]
        weight = (odds ** (2 / np.bincount(group)[group[left]]))[together].prod()
        weight *= 2 if together.all() else 1
        chance, whole = chance + weight * together, whole + weight
        groups += weight * len(set(labels))
    # Beside those four are a record with no pair, and a pair with no other.
    left, right = np.append(left, np.int32(5)), np.append(right, np.int32(6))
    start, rng = np.array([0, 0, 0, 1, 2, 3, 3]), np.random.default_rng(1)
    runs = [
        sample_partitions(left, right, np.append(odds, 3), start, offstat.Sampling(), rng, Pool(1))
        for _ in "12345"
    ]
    probability, people = np.array([x[0] for x in runs]), np.concatenate([x[1] for x in runs])
    assert probability.mean(axis=0) == pytest.approx([*chance / whole, 0.75], abs=0.01)
    error = people.std() / np.sqrt(people.size)
    assert people.mean() == pytest.approx(groups / whole + 2.25, abs=4 * error)


@pytest.mark.parametrize(("first", "second", "links"), [(30, 40, 12), (500, 300, 300)])
def test_the_population_has_its_exact_mean(first, second, links):
    total = np.arange(first + second - links, 5000)
    gamma = np.vectorize(math.lgamma)
    log = gamma(total - first + 1) + gamma(total - second + 1) - gamma(total + 1)
    log -= gamma(total - first - second + links + 1) + 2 * np.log(total)
    drawn = draw_population(np.full(4000, links), (first, second), np.random.default_rng(1))
    mean = np.average(total, weights=np.exp(log - log.max()))
    assert drawn.mean() == pytest.approx(mean, abs=4 * drawn.std() / np.sqrt(4000))
