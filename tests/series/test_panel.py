import io

import numpy as np
import pandas as pd
import pytest

from offstat import InputError
from offstat.series.panel import read_panel

MONTHS = pd.period_range("2019-11", periods=16, freq="M")
QUARTERS = pd.period_range("2019Q4", periods=16, freq="Q")
Y = np.arange(16.0)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (MONTHS, MONTHS),
        (MONTHS.astype(str), MONTHS),
        (MONTHS.strftime("%b %Y"), MONTHS),
        (MONTHS.to_timestamp().tz_localize("Europe/Rome"), MONTHS),
        (MONTHS.to_timestamp(how="end").strftime("%d/%m/%Y"), MONTHS),
        (pd.date_range("2019-11", periods=16, freq="BME"), MONTHS),
        (pd.date_range("2019-11", periods=16, freq="BMS"), MONTHS),
        (MONTHS.year * 100 + MONTHS.month, MONTHS),
        (np.round(MONTHS.year + (MONTHS.month - 1) / 12, 3), MONTHS),
        (QUARTERS.strftime("%Y-Q%q"), QUARTERS),
        (QUARTERS.to_timestamp(), QUARTERS),
        (QUARTERS.year + (QUARTERS.quarter - 1) / 4, QUARTERS),
        (range(1950, 2030, 5), range(1950, 2030, 5)),
    ],
)
def test_every_spelling_gives_the_same_grid(times, expected):
    frame = pd.DataFrame({"when": times, "y": Y}).drop(index=5).sample(frac=1, random_state=0)
    panel = read_panel(frame, time="when")
    assert list(panel.times) == list(expected)
    np.testing.assert_array_equal(panel.values, [np.where(Y == 5, np.nan, Y)])


@pytest.mark.parametrize(
    ("name", "seasons", "expected"),
    [
        ("Month", MONTHS.month, MONTHS),
        ("month", MONTHS.strftime("%b"), MONTHS),
        ("period", MONTHS.strftime("M%m"), MONTHS),
        ("quarter", QUARTERS.quarter, QUARTERS),
        ("period", QUARTERS.strftime("Q%q"), QUARTERS),
    ],
)
def test_the_year_and_the_season_may_be_apart(name, seasons, expected):
    frame = pd.DataFrame({name: seasons, "year": expected.year, "y": Y})[::-1]
    renamed, time = frame.set_axis(["b", "a", "y"], axis=1), ["a", "b"]
    indexed = frame.set_index(["year", name])
    for panel in (read_panel(frame), read_panel(indexed), read_panel(renamed, time=time)):
        assert list(panel.times) == list(expected)
        np.testing.assert_array_equal(panel.values, [Y])


def test_a_year_and_a_season_that_make_no_time_are_refused():
    frame = pd.DataFrame({"year": MONTHS.year, "month": [*MONTHS.month[:15], 13], "y": Y})
    with pytest.raises(InputError, match=r"months or quarters in 1 row \(number 16\)"):
        read_panel(frame)
    with pytest.raises(InputError, match="Name the year first"):
        read_panel(frame, time=["month", "year"])


def test_long_and_wide_tables_agree(tmp_path):
    wide = pd.DataFrame({"a": Y, "b": np.where(Y < 3, np.nan, -Y)}, MONTHS)
    long = wide.rename_axis("month").reset_index().melt("month").dropna().assign(x=1.0)
    long.to_csv(tmp_path / "long.csv", index=False)
    first = read_panel(wide)
    second = read_panel(tmp_path / "long.csv", by="variable", beside=["x"])
    assert first.names == second.names == ["a", "b"]
    assert first.per_year == second.per_year == 12
    np.testing.assert_array_equal(first.values, second.values)
    np.testing.assert_array_equal(np.isnan(second.beside["x"]), np.isnan(first.values))


def test_without_times_the_rows_are_in_order():
    panel = read_panel(pd.DataFrame({"a": Y, "b": -Y}))
    assert panel.per_year is None
    np.testing.assert_array_equal(panel.values, [Y, -Y])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["month", None])
def test_a_wide_frame_in_many_blocks_is_read_without_a_warning(name):
    text = pd.DataFrame(np.ones((16, 150)), MONTHS.rename(name)).to_csv()
    assert read_panel(pd.read_csv(io.StringIO(text), index_col=0)).values.shape == (150, 16)


def test_a_faulty_series_is_named_and_the_rest_are_read():
    wide = pd.DataFrame({"month": MONTHS, "a": Y, "b": ["1"] * 15 + ["secret"]})
    assert "number 16" in read_panel(wide).faults["b"]
    long = pd.DataFrame({"month": [*MONTHS, *MONTHS[[0, 0]]], "g": [*"a" * 16, *"bb"], "y": 1.0})
    assert list(read_panel(long, by="g").faults) == ["b"]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([*MONTHS[:15], MONTHS[3]], r"repeats a time in 1 row \(number 16\)"),
        ([*MONTHS[:15].to_timestamp(), pd.Timestamp("2021-02-17")], "irregular.*number 16"),
        ([*QUARTERS[:15].to_timestamp(), pd.Timestamp("2023-08-01")], "irregular.*number 16"),
        ([*MONTHS[:15].astype(str), "soon"], r"does not hold times in 1 row \(number 16\)"),
        ([*MONTHS[:15].astype(str), "2021Q1"], "of one kind"),
        ([*MONTHS[:15].astype(str), None], "blank"),
        ([*MONTHS[:15].astype(str), "2121-02"], "mistyped"),
        (MONTHS.strftime("01/%m/%Y"), "day or the month"),
        ((MONTHS - 2640).astype(str), r"outside 1800 to 2199 in 2 rows \(number 1, 2\)"),
        ((MONTHS.year - 300) * 100 + MONTHS.month, "outside 1800 to 2199 in 16 rows"),
    ],
)
def test_bad_times_are_refused(times, message):
    with pytest.raises(InputError, match=message):
        read_panel(pd.DataFrame({"when": times, "y": Y}), time="when")


def test_a_first_column_of_dates_as_numbers_is_the_time_whatever_its_name():
    times = [*range(202001, 202013), *range(202101, 202113)]
    frame = pd.DataFrame({"Monat": times, "a": np.arange(24) ** 2, "b": np.arange(24) % 5})
    assert read_panel(frame).names == ["a", "b"]
    assert read_panel(frame[["a", "b"]]).names == ["a", "b"]
