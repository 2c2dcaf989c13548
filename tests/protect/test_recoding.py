import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError

AGES = pd.DataFrame({"x": [0, 4, 5, 17, 80, 93, None]})


def recoded(data=AGES, **options):
    return offstat.recode(data, column="x", **options).data["x"].dropna().tolist()


def test_bands_are_closed_on_the_left():
    assert recoded(width=5, top=80) == [
        "[0, 5)",
        "[0, 5)",
        "[5, 10)",
        "[15, 20)",
        "[80, inf)",
        "[80, inf)",
    ]
    assert recoded(breaks=[-np.inf, 5, 80, np.inf])[1:5] == [
        "(-inf, 5)",
        "[5, 80)",
        "[5, 80)",
        "[80, inf)",
    ]
    assert recoded(breaks=[5, 80], bottom=5, top=80) == recoded(breaks=[-np.inf, 5, 80, np.inf])
    assert recoded(pd.DataFrame({"x": [0.3, -0.05]}), width=0.1) == ["[0.3, 0.4)", "[-0.1, 0)"]


@pytest.mark.parametrize("dtype", ["float32", "category"])
def test_other_types_of_number_are_banded_alike(dtype):
    data = pd.DataFrame({"x": [0.9, None, 0.7]})
    assert recoded(data.astype(dtype), width=0.1) == ["[0.9, 1)", "[0.7, 0.8)"]


def test_bands_after_a_top_code_stay_open():
    assert recoded(offstat.recode(AGES, column="x", top=83), width=10)[-2:] == ["[80, inf)"] * 2


def test_groups_in_either_spelling():
    data = pd.DataFrame({"x": [1, 2, 3]})
    assert recoded(data, groups={"low": [1, "2"], "high": [3]}) == ["low", "low", "high"]
    assert recoded(data, groups={1: "low", 2: "low"}, other="high") == ["low", "low", "high"]


def test_tail_codes(survey):
    assert recoded(top=80, bottom=4) == [4, 4, 5, 17, 80, 80]
    release = offstat.recode(
        survey, column="income", top_quantile=0.98, tail="mean", weight="weight"
    )
    top = release.mechanism[0].top
    assert release.data["income"] @ survey["weight"] == pytest.approx(
        survey["income"] @ survey["weight"]
    )
    assert np.average(survey["income"] >= top, weights=survey["weight"]) == pytest.approx(
        0.02, abs=0.003
    )


@pytest.mark.parametrize("column", ["age", "income"])
@pytest.mark.parametrize("quantile", [0.9, 1.0])
def test_a_limit_from_the_data_is_no_records_value(survey, column, quantile):
    top = offstat.recode(survey, column=column, top_quantile=quantile).mechanism[0].top
    assert top not in set(survey[column])
    assert (survey[column] > top).sum() >= 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"breaks": [0, 50, 93]}, r"outside the breaks in 1 row \(number 6\)"),
        ({"breaks": [5, 0]}, "increasing"),
        ({"groups": {"a": [0, 4]}}, "in no group"),
        ({"groups": {"a": [0], "b": [0]}}, "twice"),
        ({"width": 0}, "above 0"),
        ({"width": "5"}, "finite number"),
        ({"width": 5, "breaks": [0, 99]}, "one of"),
        ({}, "one of"),
        ({"top": 80, "tail": "mean"}, "under 10 records"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        recoded(**options)
