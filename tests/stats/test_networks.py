"""Scores and searches, against every graph of four variables."""

import itertools
import math

import numpy as np
import pytest

from offstat.stats.networks import memory
from offstat.stats.networks.exact import exact_search, exhaustive_search
from offstat.stats.networks.graphs import Rules, compelled, distance, find_cycle, topological
from offstat.stats.networks.scores import Sample, bdeu, effective_weights, graph_score
from offstat.stats.networks.search import Search, order_search


def arcs(size, *pairs):
    graph = np.zeros((size, size), bool)
    for parent, child in pairs:
        graph[child, parent] = True
    return graph


def every_graph():
    pairs = list(itertools.combinations(range(4), 2))
    for ways in itertools.product([0, 1, -1], repeat=6):
        graph = arcs(4, *(pair[::way] for pair, way in zip(pairs, ways, strict=True) if way))
        if not find_cycle(graph):
            yield graph


GRAPHS = list(every_graph())


def tangled(seed, levels=(2, 3, 4, 2), size=400, weighted=False):
    rng = np.random.default_rng(seed)
    codes = rng.integers(levels, size=(size, len(levels)))
    for child in range(1, len(levels)):
        sources = codes[:, rng.integers(child, size=2)].max(axis=1) % levels[child]
        codes[:, child] = np.where(rng.random(size) < 0.6, sources, codes[:, child])
    return Sample.of(codes, levels, rng.gamma(1, size=size) if weighted else None)


def test_bdeu_is_the_product_of_one_step_predictions():
    seen, total = np.zeros((2, 3)), 0.0
    for parent, child in np.random.default_rng(0).integers([2, 3], size=(30, 2)):
        total += math.log((seen[parent, child] + 5 / 6) / (seen[parent].sum() + 5 / 2))
        seen[parent, child] += 1
    assert bdeu(seen, 5) == pytest.approx(total, abs=1e-10)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "rules",
    [
        Rules.of(4),
        Rules.of(4, required=arcs(4, (3, 0)), forbidden=arcs(4, (0, 1), (1, 0))),
        Rules.of(4, tiers=np.array([1, 1, 0, 0]), most_parents=1),
        Rules.of(4, most_cells=8),
    ],
)
def test_searches_find_the_best_graph_that_keeps_the_rules(rules, weighted):
    sample = tangled(1, weighted=weighted)
    legal = {
        graph.tobytes(): (graph, graph_score(sample, graph, 2))
        for graph in GRAPHS
        if (rules.required <= graph).all()
        and (graph <= rules.allowed).all()
        and graph.sum(axis=1).max() <= rules.most_parents
        and max(family.size for family in sample.families(graph)) <= rules.most_cells
    }
    best = max(score for _, score in legal.values())
    found = order_search(sample, 2, rules, np.random.default_rng(0))
    assert found.score == pytest.approx(best, abs=1e-7)
    for graph in (found.graph, exact_search(sample, 2, rules)):
        assert legal[graph.tobytes()][1] == pytest.approx(best, abs=1e-7)
    order = np.array([3, 2, 0, 1])
    ordered = [s for g, s in legal.values() if not np.triu(g[np.ix_(order, order)]).any()]
    assert legal[exhaustive_search(sample, 2, rules, order).tobytes()][1] == max(ordered)
    assert legal[Search(sample, rules).k2(2, order).tobytes()][1] in ordered


def test_a_search_of_more_than_64_variables_is_unchanged_by_pauses(monkeypatch):
    sample, rules = tangled(2, levels=(2, 3) * 35, size=300), Rules.of(70, most_parents=2)
    found = order_search(sample, 1, rules, np.random.default_rng(0), rounds=1)
    assert found.score == pytest.approx(graph_score(sample, found.graph, 1), abs=1e-7)
    assert len(topological(found.graph)) == 70
    begin = memory.Session.__init__

    def cramped(self, *arguments):
        begin(self, *arguments)
        old = self.scorer.memory
        small = old._replace(keys=old.keys[:1024], values=old.values[:1024], gains=old.gains[:2])
        self.scorer = self.scorer._replace(memory=small)

    monkeypatch.setattr(memory.Session, "__init__", cramped)
    again = order_search(sample, 1, rules, np.random.default_rng(0), rounds=1)
    assert (again.graph == found.graph).all()


@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 1.5, 1500)])
@pytest.mark.parametrize("room", [500, 100_000])
def test_counts_kept_from_another_alpha_change_nothing(weights, room, monkeypatch):
    monkeypatch.setattr("offstat.stats.networks.search.LEDGER_ROOM", room)
    sample = tangled(4, levels=(2, 3, 4) * 3, size=1500)._replace(weights=weights)
    search = Search(sample, Rules.of(9), several=True)
    for alpha in (1, 50, 5):
        found = search.among_orders(alpha, np.random.default_rng(0), rounds=1)
        afresh = order_search(sample, alpha, search.rules, np.random.default_rng(0), rounds=1)
        assert (found.graph == afresh.graph).all()
        assert found.score == pytest.approx(graph_score(sample, found.graph, alpha), abs=1e-7)
    assert search._ledger.sets[0, 0] > 5


def test_compelled_arcs_are_those_common_to_all_equivalent_graphs():
    sample, classes = tangled(3, levels=(2, 3, 4, 5)), {}
    for graph in GRAPHS:
        classes.setdefault(round(graph_score(sample, graph, 1), 6), []).append(graph)
    assert (len(GRAPHS), len(classes)) == (543, 185)
    for members in classes.values():
        assert distance(members[0], members[-1]) == 0
        for graph in members:
            for fixed in [arcs(4), *(arcs(4, pair[::-1]) for pair in np.argwhere(graph))]:
                common = np.all([other for other in members if (fixed <= other).all()], axis=0)
                assert (compelled(graph, fixed) == common).all()
    assert distance(arcs(3, (0, 1), (2, 1)), arcs(3, (0, 1), (1, 2))) == 2


def test_a_cycle_is_named_without_what_hangs_from_it():
    assert sorted(find_cycle(arcs(5, (1, 2), (2, 3), (3, 1), (3, 0), (4, 1)))) == [1, 2, 3]


def test_weights_sum_to_the_effective_size_in_any_unit():
    assert effective_weights(np.array([1e200, 3e200])).tolist() == pytest.approx([0.4, 1.2])
