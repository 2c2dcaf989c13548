import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offstat
from offstat import InputError
from offstat.io.joining import with_household_columns
from offstat.io.rules import Rule
from offstat.release.known import Known

PEOPLE = pd.DataFrame(
    {
        "home": [1, 1, 2, 2],
        "age": [40, 12, 16, None],
        "job": ["clerk", "(not applicable)", "nurse", "clerk"],
        "net pay": [100, None, 50, 30],
    }
)


def span(text, table=None, mechanism=(), **options):
    table = offstat.read_table(PEOPLE) if table is None else table
    low, high = Rule.of(text).span(Known.of(table, mechanism, "home", **options))
    return [a if a == b else None for a, b in zip(low.tolist(), high.tolist(), strict=True)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age >= 16", [1, 0, 1, None]),
        ("12 < age <= 16", [0, 0, 1, None]),
        ("not age > 15 or job == 'clerk'", [1, 1, 0, 1]),
        ("job not in ['clerk'] and age != 16", [0, 1, 0, 0]),
        ("count(age < 16)", [1, 1, None, None]),
        ("max(age, 20) / -2", [-20, -10, -10, None]),
    ],
)
def test_conditions_and_formulas(text, expected):
    assert span(text) == expected


def test_a_blank_counts_as_nothing_only_in_a_total():
    assert span("sum(`net pay`)", adds=True) == [100, 100, 80, 80]
    assert span("sum(`net pay`)") == [None, None, 80, 80]


@given(st.integers(1, 30), st.integers(0, 60), st.sampled_from(["<", "<=", "==", "!=", ">", ">="]))
def test_a_rule_on_bands_is_decided_exactly_when_the_whole_band_agrees(width, limit, sign):
    frame = pd.DataFrame({"home": 1, "age": np.arange(2 * 60 // width * width)})
    banded = offstat.recode(frame, column="age", width=width)
    true = frame.eval(f"age {sign} {limit}").groupby(frame["age"] // width).transform("mean")
    expected = [x if x in (0, 1) else None for x in true]
    assert span(f"age {sign} {limit}", banded.table, banded.mechanism) == expected


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", "a.b > 1", "a = 1", "a[0]", "a ** 2", "a & b", "a and b", "", "(" * 900],
)
def test_nothing_else_is_understood(text):
    with pytest.raises(InputError, match="Cannot read the rule"):
        Rule.of(text)


@pytest.mark.parametrize(
    ("homes", "message"),
    [
        ({"home": [1], "area": "x"}, r"'home' names a household that is not.* 2 rows"),
        ({"home": [1, 2, 3], "area": "x"}, r"no members, in 1 row"),
        ({"home": [1, 2, 2], "area": "x"}, r"repeats in 2 rows"),
        ({"home": [1, 2], "age": 40}, r"'age', and they disagree in 3 rows"),
    ],
)
def test_files_that_do_not_fit_together(homes, message):
    with pytest.raises(InputError, match=message):
        with_household_columns(
            offstat.read_table(PEOPLE), offstat.read_table(pd.DataFrame(homes)), "home"
        )
