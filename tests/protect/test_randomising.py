import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import Blank, InputError

DATA = pd.DataFrame({"x": np.tile([1, 2, 3], 10_000), "y": np.tile([1, 2, 3], 10_000)})


def assert_follows(release, matrix):
    matrix = np.array(matrix)
    found = pd.crosstab(DATA["x"], release.data["x"], normalize="index").to_numpy()
    assert np.array(release.mechanism[0].transitions[0].matrix) == pytest.approx(matrix)
    assert (np.abs(found - matrix) <= 4 * np.sqrt(matrix * (1 - matrix) / 10_000)).all()


def test_draws_follow_the_published_matrix(secret):
    assert_follows(offstat.pram(DATA, column="x", keep=0.7, secret=secret), 0.7 * np.eye(3) + 0.1)
    own = [[0.9, 0.1, 0], [0.2, 0.7, 0.1], [0, 0, 1]]
    frame = pd.DataFrame(own, [1, 2, 3], [1, 2, 3])
    for matrix in (own, frame[[3, 1, 2]], frame.to_dict("index")):
        assert_follows(offstat.pram(DATA, column="x", matrix=matrix, secret=secret), own)
    banned = offstat.pram(DATA, column="x", keep=0.4, zeros=[(1, 3)], secret=secret)
    assert_follows(banned, [[0.7, 0.3, 0], [0.2, 0.6, 0.2], [0.2, 0.2, 0.6]])


def test_one_secret_repeats_but_draws_each_column_apart(secret):
    def run(secret):
        return offstat.pram(
            offstat.pram(DATA, column="x", secret=secret), column="y", secret=secret
        ).data

    assert run(secret).equals(run(secret))
    assert not run(None).equals(run(None))
    assert abs((run(secret) != DATA).corr().iloc[0, 1]) < 0.03


def test_strata_make_no_new_combinations(people):
    release = offstat.pram(people, column="stratum", strata="region")
    assert 0.05 < (release.data["stratum"] != people["stratum"]).mean() < 0.15
    assert (release.data.groupby("stratum")["region"].nunique() == 1).all()


def test_rare_levels_are_merged_unless_declared_and_blanks_stay():
    data = pd.DataFrame({"x": ["a"] * 50 + ["b"] * 50 + ["rare"] * 3 + [None] * 20})
    merged = offstat.pram(data, column="x")
    assert merged.mechanism[0].levels == ["a", "b", Blank.RARE]
    assert (
        merged.table.categories("x").is_blank(Blank.NOT_ANSWERED).tolist()
        == data["x"].isna().tolist()
    )
    declared = offstat.pram(data, column="x", levels=["a", "b", "rare", "unseen"])
    assert declared.mechanism[0].levels == ["a", "b", "rare", "unseen"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": 0}, "singular"),
        ({"keep": 1.2}, "from 0 to 1"),
        ({"matrix": np.eye(3) * 0.9}, "add up to 1"),
        ({"matrix": np.eye(2)}, "each level"),
        ({"levels": [1, 2]}, "undeclared"),
        ({"zeros": [(1, 9)]}, "pairs"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        offstat.pram(DATA, column="x", **options)
