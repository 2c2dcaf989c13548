import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import offstat

WITH_BLANKS = pd.DataFrame(
    [(1, 1), (1, 1), (1, 2), (2, 1), (2, 1), (2, 1), (3, 1), (3, None), (None, 2), (1, 1)],
    columns=["a", "b"],
)


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [
        (None, [3, 3, 1, 3, 3, 3, 1, 1, 1, 3]),
        (1, [3, 3, 2, 3, 3, 3, 2, 3, 3, 3]),
        (0.5, [3, 3, 1.5, 3, 3, 3, 1.5, 2.5, 2.5, 3]),
    ],
)
def test_counts_with_blanks(alpha, expected):
    counts = offstat.key_frequencies(
        WITH_BLANKS.assign(w=10), keys=["A", "b"], weight="w", alpha=alpha
    )
    assert counts["fk"].tolist() == expected
    assert counts["Fk"].tolist() == [10 * count for count in expected]


def test_three_kinds_of_diversity():
    data = pd.DataFrame({"key": [1] * 6 + [2] * 2 + [3], "ill": [*"aaabbc", "a", None, None]})
    found = offstat.key_frequencies(data, keys=["key"], sensitive=["ill"]).loc[[0, 6, 8]]
    shares = np.array([3, 2, 1]) / 6
    assert found["ill_distinct"].tolist() == [3, 1, 0]
    assert found["ill_entropy"].tolist() == pytest.approx([np.exp(-shares @ np.log(shares)), 1, 0])
    assert found["ill_recursive"].tolist() == [2, 1, 0]
    lax = offstat.key_frequencies(data, keys=["key"], sensitive=["ill"], recursive_c=4)
    assert lax["ill_recursive"][0] == 3


def test_diversity_matches_blanks_as_the_counts_do():
    data = WITH_BLANKS.assign(ill=list("abcdefghij"))
    found = offstat.key_frequencies(data, keys=["a", "b"], sensitive=["ill"], alpha=1)
    assert found["ill_distinct"].equals(found["fk"])


def test_suda_on_three_rows():
    data = pd.DataFrame([(2, 0, 0), (1, 3, 6), (1, 0, 0)], columns=list("abc"))
    result = offstat.special_uniques(data, keys=list("abc"))
    assert result.records["score"].tolist() == [2, 4, 2]
    assert result.contributions.tolist() == [50, 37.5, 37.5]


@given(
    arrays(
        np.int64,
        st.tuples(st.integers(2, 30), st.integers(1, 5)),
        elements=st.integers(0, 2),
        fill=st.nothing(),
    ),
    st.integers(1, 5),
)
def test_suda_equals_its_definition(rows, largest):
    data = pd.DataFrame(rows).rename(columns=str)
    sets = [set(s) for size in range(1, largest + 1) for s in itertools.combinations(data, size)]
    unique = [~data.duplicated(sorted(keys), keep=False).to_numpy() for keys in sets]
    expected = np.zeros(len(data))
    for keys, alone in zip(sets, unique, strict=True):
        smaller = sum(other for subset, other in zip(sets, unique, strict=True) if subset < keys)
        expected += (alone & (smaller == 0)) * math.factorial(data.shape[1] - len(keys))
    found = offstat.special_uniques(data, keys=list(data), largest=largest)
    assert found.records["score"].tolist() == expected.tolist()


def test_suda_is_the_same_in_batches(sample, keys, monkeypatch):
    whole = offstat.special_uniques(sample, keys=keys)
    monkeypatch.setattr("offstat.protect.minimal_sets.BITS_AT_ONCE", 1000)
    parts = offstat.special_uniques(sample, keys=keys)
    assert parts.records.equals(whole.records)
    assert parts.contributions.equals(whole.contributions)


def test_dis_suda_averages_to_the_files_chance_of_a_right_match(sample, keys):
    dis = offstat.special_uniques(sample, keys=keys, population=100_000).records["dis_score"]
    sizes = sample.groupby(keys).size()
    right = 0.04 * (sizes == 1).sum()
    assert 1 / np.mean(1 / dis[dis > 0]) == pytest.approx(
        right / (right + 2 * 0.96 * (sizes == 2).sum())
    )
