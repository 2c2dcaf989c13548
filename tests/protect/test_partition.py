from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import ndtri

from offstat.core.errors import InputError
from offstat.core.parallel import Pool
from offstat.protect.microaggregation import exact, mdav, search
from offstat.protect.microaggregation.geometry import group_means
from offstat.protect.microaggregation.measures import affinity, loss
from offstat.protect.microaggregation.partition import partition


def group(values, weights=None, *, k=3, method="search", criterion="sse", seed=0, workers=1):
    weights = np.ones(len(values)) if weights is None else weights
    rng, pool = np.random.default_rng(seed), Pool(workers)
    return partition(values, weights, k=k, method=method, criterion=criterion, rng=rng, pool=pool)


def score(values, labels, weights=None, measure=loss):
    weights = np.ones(len(values)) if weights is None else weights
    return measure(values, group_means(values, weights, labels)[labels], weights)


def incomes(rows, columns=4, seed=0):
    rng = np.random.default_rng(seed)
    return np.exp(0.5 * rng.normal(size=(rows, columns)) + 0.7 * rng.normal(size=(rows, 1)))


def as_sets(labels):
    return {frozenset(np.flatnonzero(labels == label)) for label in set(labels)}


def every_partition(rows, k):
    if not rows:
        yield []
    for size in range(k, len(rows) + 1):
        for mates in combinations(rows[1:], size - 1):
            for rest in every_partition([row for row in rows[1:] if row not in mates], k):
                yield [[rows[0], *mates], *rest]


def least_loss(values, weights, partitions):
    def sse(rows):
        mean = np.average(values[rows], axis=0, weights=weights[rows])
        return weights[rows] @ (values[rows] - mean) ** 2

    total = sse(list(range(len(values))))
    return min(100 * np.mean(sum(map(sse, groups)) / total) for groups in partitions)


@st.composite
def awkward_files(draw):
    k = draw(st.integers(1, 5))
    rows, columns = draw(st.integers(k, 40)), draw(st.integers(1, 3))
    cell = st.integers(0, 2) | st.integers(-(10**9), 10**9)
    values = draw(arrays(np.int64, (rows, columns), elements=cell)).astype(float)
    return values, draw(arrays(float, rows, elements=st.floats(1e-3, 1e3))), k


@given(awkward_files(), st.sampled_from(["sse", "hellinger"]))
def test_groups_have_k_to_2k_minus_1_rows(file, criterion):
    values, weights, k = file
    for method, columns in ("search", values), ("mdav", values), ("exact", values[:, :1]):
        sizes = np.bincount(group(columns, weights, k=k, method=method, criterion=criterion))
        assert k <= sizes.min() <= sizes.max() < 2 * k


def test_the_hellinger_search_gains_affinity_on_heavy_tails():
    values = incomes(200, 8) ** 3
    found, start = (group(values, method=m, criterion="hellinger") for m in ("search", "mdav"))
    assert score(values, found, measure=affinity) > score(values, start, measure=affinity) + 0.01


@given(awkward_files())
def test_search_is_never_worse_than_mdav(file):
    values, weights, k = file
    found, start = (group(values, weights, k=k, method=method) for method in ("search", "mdav"))
    assert score(values, found, weights) <= score(values, start, weights) + 1e-7


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_one_column_is_solved_exactly(k, seed):
    values = incomes(8, 1, seed)
    best = least_loss(values, np.ones(8), every_partition(list(range(8)), k))
    for method in "exact", "search":
        assert score(values, group(values, k=k, method=method)) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(3))
def test_exact_finds_the_best_weighted_runs(seed):
    values, weights = np.sort(incomes(9, 1, seed), axis=0), incomes(9, 1, seed + 9)[:, 0] ** 3
    runs = (
        groups
        for groups in every_partition(list(range(9)), 2)
        if all(rows[-1] - rows[0] < len(rows) for rows in groups)
    )
    found = group(values, weights, k=2, method="exact")
    assert score(values, found, weights) == pytest.approx(least_loss(values, weights, runs))


def test_search_overlaps_groups_where_the_weights_reward_it():
    values, weights = np.array([[0.0], [1], [2], [3]]), np.array([100.0, 100, 1, 1])
    labels = group(values, weights, k=2)
    assert labels[0] != labels[1]


@pytest.mark.parametrize("weighted", [False, True])
def test_search_mostly_finds_the_optimum_of_a_tiny_file(weighted):
    hits = 0
    for seed in range(10):
        values = incomes(8, 2, seed)
        weights = incomes(8, 1, seed + 10)[:, 0] if weighted else np.ones(8)
        best = least_loss(values, weights, every_partition(list(range(8)), 3))
        hits += score(values, group(values, weights), weights) == pytest.approx(best)
    assert hits >= 8


def test_search_finds_clusters_of_unequal_size():
    rng = np.random.default_rng(0)
    truth = np.repeat(np.arange(30), rng.integers(3, 6, 30))
    values = rng.normal(size=(30, 3))[truth] + 1e-3 * rng.normal(size=(truth.size, 3))
    assert as_sets(group(values)) == as_sets(truth)


def test_mdav_works_from_the_edge_inwards():
    values = np.array([[0.0], [1], [2], [4], [5], [6], [20]])
    assert as_sets(group(values, k=2, method="mdav")) == as_sets(np.array([0, 0, 1, 1, 1, 2, 2]))


def test_mdav_in_blocks_leaves_one_odd_group():
    sizes = np.bincount(mdav.blocked_mdav(incomes(1001), 3, 100, Pool(2)))
    assert sorted(sizes) == [3] * 332 + [5]


@pytest.mark.parametrize(
    ("module", "method", "columns"), [(mdav, "mdav", 3), (exact, "exact", 1), (search, "search", 3)]
)
def test_pausing_for_ctrl_c_changes_nothing(monkeypatch, module, method, columns):
    values = incomes(100, columns)
    whole = group(values, method=method)
    monkeypatch.setattr(module, "WORK_A_CALL", 50)
    assert (group(values, method=method) == whole).all()


def test_blocks_beat_mdav_and_do_not_depend_on_the_workers():
    values = incomes(5000)
    labels = group(values)
    assert (labels == group(values, workers=3)).all()
    assert set(np.bincount(labels)) <= {3, 4, 5}
    assert score(values, labels) < 0.95 * score(values, group(values, method="mdav"))


def test_large_groups_improve_too():
    values = incomes(400)
    found, start = (group(values, k=40, method=method) for method in ("search", "mdav"))
    assert score(values, found) < 0.95 * score(values, start)


def test_weights_and_criterion_steer_the_search():
    values, weights = incomes(300), incomes(300, 1, seed=1)[:, 0] ** 2
    plain, hellinger = group(values), group(values, criterion="hellinger")
    assert score(values, group(values, weights), weights) < 0.9 * score(values, plain, weights)
    assert score(values, plain) < score(values, hellinger)
    assert score(values, plain, measure=affinity) < score(values, hellinger, measure=affinity)


@pytest.mark.parametrize("method", ["search", "mdav", "hypercube"])
def test_units_and_constant_columns_do_not_matter(method):
    values = incomes(200, 3)
    changed = np.column_stack([values * [1e200, 1e-200, 7] + [0, 0, 1e3], np.full(200, 0.1)])
    expected = score(values, group(values, method=method))
    assert score(changed, group(changed, method=method)) == pytest.approx(expected, rel=0.03)


def test_a_collinear_column_does_not_matter_once_whitened():
    values = incomes(200, 3)
    with_total = np.column_stack([values, values.sum(axis=1)])
    labels = group(values, method="mdav", criterion="hellinger")
    assert (labels == group(with_total, method="mdav", criterion="hellinger")).all()
    expected = score(values, labels, measure=affinity)
    assert score(with_total, labels, measure=affinity) == pytest.approx(expected)


def test_hypercubes_have_equal_normal_probability():
    values = ndtri((np.arange(40) + 0.5) / 40)[:, None]
    assert as_sets(group(values, k=10, method="hypercube")) == as_sets(np.arange(40) // 10)


@pytest.mark.parametrize("columns", [1, 2, 6])
def test_hypercubes_hold_at_least_k(columns):
    sizes = np.bincount(group(incomes(500, columns), method="hypercube"))
    assert sizes.min() >= 3
    assert sizes.size > 1


def test_methods_refuse_what_they_cannot_do():
    with pytest.raises(InputError, match="needs 48 rows"):
        group(incomes(47), method="hypercube")
    with pytest.raises(InputError, match="one column, not 4"):
        group(incomes(47), method="exact")


def test_measures_match_their_definitions():
    values, counts = incomes(60), np.random.default_rng(0).integers(1, 4, 60)
    masked = group_means(values, counts, np.arange(60) // 3).repeat(3, axis=0)
    x, y = values.repeat(counts, axis=0), masked.repeat(counts, axis=0)
    assert loss(values, masked, counts) == pytest.approx(
        100 * np.mean((x - y) ** 2 / x.var(axis=0))
    )
    total, between, det = np.cov(x.T), np.cov(y.T), np.linalg.det
    equation_16 = (det(total) * det(between)) ** 0.25 / det((total + between) / 2) ** 0.5
    assert affinity(values, masked, counts) == pytest.approx(equation_16)


def test_measures_at_their_limits():
    values, constant, weights = incomes(9), np.full((9, 2), 0.1), np.ones(9)
    one_group = np.tile(values.mean(axis=0), (9, 1))
    assert loss(values, one_group, weights) == pytest.approx(100)
    assert affinity(values, one_group, weights) == 0
    assert (loss(constant, constant, weights), affinity(constant, constant, weights)) == (0, 1)
