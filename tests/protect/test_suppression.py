import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import offstat
from offstat import InputError, OffstatWarning, UnsafeError

pytestmark = pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")

files = arrays(
    np.int64,
    st.tuples(st.integers(4, 40), st.just(4)),
    elements=st.integers(0, 3),
    fill=st.nothing(),
).map(lambda rows: pd.DataFrame(rows, columns=list("abcd")))


def smallest_group(data, keys):
    return data.groupby(keys, dropna=False).size().min()


@given(files, st.integers(2, 4))
def test_pooled_rows_occur_k_times_and_each_blank_hides_two_levels(data, k):
    released = offstat.suppress(data, keys=list("abcd"), k=k).data
    assert smallest_group(released, list("abcd")) >= k
    assert ((released == data) | released.isna()).all(axis=None)
    for _, group in released.groupby(list("abcd"), dropna=False):
        assert (data.loc[group.index].nunique()[group.isna().all()] >= 2).all()


@given(files, st.integers(2, 4))
def test_source_blanks_the_least_that_k_originals_share(data, k):
    released = offstat.suppress(data, keys=list("abcd"), k=k, method="source").data
    rows = data.to_numpy()
    for row, shown in zip(rows, released.notna().to_numpy(), strict=True):
        enough = [
            s
            for s in itertools.product([False, True], repeat=4)
            if (rows == row)[:, list(s)].all(1).sum() >= k
        ]
        assert tuple(shown) in enough
        assert shown.sum() == max(map(sum, enough))


@given(files, st.integers(2, 4))
def test_wildcard_rows_match_k_and_no_violator_is_left_whole(data, k):
    release = offstat.suppress(data, keys=list("abcd"), k=k, method="wildcard")
    rows = release.data.to_numpy(float, na_value=np.nan)
    assert (~(np.abs(rows[:, None] - rows) > 0)).all(axis=2).sum(axis=1).min() >= k
    rare = offstat.key_frequencies(data, keys=list("abcd"))["fk"] < k
    assert release.data[rare].isna().any(axis=1).all()


@given(files)
def test_every_key_set_holds_at_the_end(data):
    sets = [["a", "b"], ["b", "c"], ["c", "d", "a"]]
    released = offstat.suppress(data, keys=sets).data
    assert min(smallest_group(released, keys) for keys in sets) >= 3


def test_the_input_is_unchanged_and_its_order_kept(sample, keys):
    before = sample.copy()
    release = offstat.suppress(sample, keys=keys)
    assert sample.equals(before)
    assert release.data.index.equals(sample.index)
    assert release.mechanism[0].blanks == release.data[keys].isna().sum().to_dict()


def test_options_change_what_is_blanked(sample, keys):
    def blanks(**options):
        return offstat.suppress(sample, keys=keys, **options).data.isna().sum()

    assert blanks().idxmax() == "age"
    assert blanks(importance=["age"])["age"] < blanks()["age"] / 2
    assert blanks(importance={"age": 5}).equals(blanks(importance=["age"]))
    assert blanks(locked=["region", "sex"])[["region", "sex"]].sum() == 0
    assert blanks(k=5).sum() > blanks().sum()
    linked = offstat.suppress(sample, keys=keys, linked={"age": ["activity"]}).data
    assert linked["activity"].isna().equals(linked["age"].isna())
    assert (
        smallest_group(offstat.suppress(sample, keys=keys, strata="tenure").data, [*keys, "tenure"])
        >= 3
    )


def test_counts_are_withheld_if_they_would_restore_the_blanks():
    data = pd.DataFrame({"sex": ["m"] * 30 + ["f"] * 11, "area": [1] * 15 + [2] * 25 + [1]})
    step = offstat.suppress(data, keys=["sex", "area"], locked=["area"], method="source").mechanism[
        0
    ]
    assert step.blanks["sex"] == 1
    assert step.counts == {}


def test_impossible_requests_are_refused(sample, keys):
    with pytest.raises(UnsafeError, match=r"With age and region locked, \d+ rows"):
        offstat.suppress(sample, keys=keys, locked=["age", "region"])
    with pytest.raises(InputError, match="fewer than k"):
        offstat.suppress(sample[:2], keys=keys)
    with pytest.raises(InputError, match="Did you mean 'region'"):
        offstat.suppress(sample, keys=keys, locked=["regoin"])


def test_losing_most_of_a_key_brings_advice(sample):
    with pytest.warns(OffstatWarning, match="of household. Recode"):
        offstat.suppress(sample, keys=["household", "sex"])
