"""Excel, SPSS, Stata, SAS, Parquet and Arrow."""

import datetime
import decimal
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import offstat
from offstat import Blank, InputError

FORMATS = ["csv", "xlsx", "sav", "dta", "parquet"]
RECORDS = {
    "area": ["01001", "01002", "01001"],
    "country": ["NA", "DE", "FR"],
    "id": ["123456789012345678", "123456789012345679", "123456789012345670"],
    "age": [34, None, 71],
    "weight": [1200.5, 0.1 + 0.2, 1.234],
    "born": [datetime.date(2020, 1, 31), datetime.date(1999, 12, 1), None],
}


def levels(table, name):
    column = table.categories(name)
    return [column.levels[code] for code in column.codes]


def meanings(table, name):
    return table.labelled(name, levels(table, name))


@pytest.fixture
def clean(tmp_path):
    pd.DataFrame(RECORDS).to_csv(tmp_path / "clean.csv", index=False)
    return offstat.read_table(tmp_path / "clean.csv").frame


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("sav", pyreadstat.write_sav),
        ("zsav", lambda frame, path: pyreadstat.write_sav(frame, path, compress=True)),
        ("dta", pyreadstat.write_dta),
        ("xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1)),
        ("parquet", lambda frame, path: frame.set_axis([5, 3, 4]).to_parquet(path)),
    ],
)
def test_other_programs_files_read_like_the_csv(clean, tmp_path, suffix, write):
    write(pd.DataFrame(RECORDS), tmp_path / f"data.{suffix}")
    frame = offstat.read_table(tmp_path / f"data.{suffix}").frame
    pd.testing.assert_frame_equal(frame, clean, rtol=1e-15)


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_arrow_frames_read_like_the_csv(clean, make):
    frame = make({**RECORDS, "id": [int(x) for x in RECORDS["id"]]})
    pd.testing.assert_frame_equal(offstat.read_table(frame).frame, clean)
    assert offstat.key_frequencies(frame, keys=["area"])["fk"].tolist() == [2, 1, 2]


def test_arrow_types():
    frame = pl.DataFrame(
        {
            "single": pl.Series([0.7, float("nan")], dtype=pl.Float32),
            "money": [decimal.Decimal("1.50"), None],
            "rank": pl.Series(["low", "high"], dtype=pl.Enum(["low", "unused", "high"])),
            "kind": pl.Series(["b", None], dtype=pl.Categorical),
            "flag": [True, None],
            "long": [10**17 + 1, None],
            "empty": [None, None],
        }
    )
    table = offstat.read_table(frame)
    assert [levels(table, name)[0] for name in frame.columns] == [
        *("0.7", "1.5", "low", "b", "True", "100000000000000001", "")
    ]
    assert table.frame.iloc[1].drop("rank").isna().all()
    assert table.categories("rank").levels == ["low", "high"]
    with pytest.raises(InputError, match="lists"):
        offstat.read_table(pl.DataFrame({"a": [[1], [2]]}))


def test_a_sas_file(clean):
    table = offstat.read_table(Path(__file__).with_name("stored") / "survey.sas7bdat")
    shared = ["area", "country", "age", "born"]
    pd.testing.assert_frame_equal(table.frame[shared], clean[shared])
    assert table.variable("age").label == "Age in years"
    assert meanings(table, "age") == ["34", "missing .r", "71"]


@pytest.fixture(params=["sav", "dta"])
def labelled(request, tmp_path):
    """One column with two declared missing codes, a third for not applicable, and an empty cell."""
    codes = [97, 98, 99] if request.param == "sav" else ["a", "b", "c"]
    frame = pd.DataFrame({"job": pd.Series([1, 2, *codes, None], dtype=object), "n": 1})
    words = ["Working", "Retired", "Not applicable", "Don't know", "Refused"]
    options = {
        "column_labels": {"job": "Main activity"},
        "variable_value_labels": {"job": dict(zip([1, 2, *codes], words, strict=True))},
    }
    path = tmp_path / f"in.{request.param}"
    if request.param == "sav":
        pyreadstat.write_sav(frame, path, missing_ranges={"job": [{"lo": 90, "hi": 99}]}, **options)
    else:
        pyreadstat.write_dta(frame, path, missing_user_values={"job": codes}, **options)
    return offstat.read_table(path)


def test_missing_codes_are_blanks_that_stay_apart(labelled):
    assert labelled.frame["job"].dropna().tolist() == [1, 2]
    assert labelled.categories("job").is_blank(Blank.NOT_APPLICABLE).argmax() == 2
    assert meanings(labelled, "job")[3:] == ["Don't know", "Refused", "not answered"]
    code = labelled.variable("job").missing[levels(labelled, "job")[4]]
    merged = offstat.read_table(labelled, not_answered={"job": [code]})
    assert meanings(merged, "job")[3:] == ["Don't know", "not answered", "not answered"]


@pytest.mark.parametrize("suffix", FORMATS[1:])
def test_labels_and_blanks_survive_every_format(labelled, suffix, tmp_path):
    job = labelled.categories("job")
    table = labelled.with_column("job", job.blanked(job.codes == 0, Blank.SUPPRESSED))
    offstat.write_table(table, tmp_path / f"out.{suffix}")
    back = offstat.read_table(tmp_path / f"out.{suffix}")
    assert meanings(back, "job") == meanings(table, "job")
    assert back.frame.equals(table.frame)
    assert back.variable("job").label == "Main activity"
    if table.origins[0].suffix == f".{suffix}":
        assert table.variable("job").missing.items() <= back.variable("job").missing.items()


def test_periods_and_single_precision(tmp_path):
    frame = pd.DataFrame({"month": [720], "quarter": [243], "x": pd.Series([0.7], dtype="float32")})
    dates = pd.to_datetime(["2020-01-01"]), pd.to_datetime(["2020-10-01"])
    frame.assign(month=dates[0], quarter=dates[1]).to_stata(
        tmp_path / "a.dta", convert_dates={"month": "tm", "quarter": "tq"}, write_index=False
    )
    pyreadstat.write_sav(
        frame.assign(month=dates[0], quarter=dates[1], x=0.7),
        tmp_path / "a.sav",
        variable_format={"month": "MOYR8", "quarter": "QYR8"},
    )
    for name in ("a.dta", "a.sav"):
        row = offstat.read_table(tmp_path / name).frame.iloc[0]
        assert row.tolist() == ["2020-01", "2020Q4", 0.7]


def test_a_rare_number_in_a_missing_range_is_no_code(tmp_path):
    frame = pd.DataFrame({"pay": [100, -48213, *[-9] * 10]})
    pyreadstat.write_sav(
        frame, tmp_path / "a.sav", missing_ranges={"pay": [{"lo": -1e9, "hi": -1}]}
    )
    table = offstat.read_table(tmp_path / "a.sav")
    assert meanings(table, "pay")[:3] == ["100", "not answered", "missing -9"]
    assert "48213" not in repr(table.codebook)


def test_spss_dates_with_missing_codes_and_durations(tmp_path):
    seconds = (datetime.date(2020, 1, 31) - datetime.date(1582, 10, 14)).total_seconds()
    pyreadstat.write_sav(
        pd.DataFrame({"day": [seconds, -9], "hours": [21600, 108000], "month": ["2020M01", ""]}),
        tmp_path / "a.sav",
        variable_format={"day": "DATE11", "hours": "TIME8"},
        variable_value_labels={"day": {-9: "Refused"}, "month": {"2020M01": "First wave"}},
        missing_ranges={"day": [{"lo": -9, "hi": -1}]},
    )
    table = offstat.read_table(tmp_path / "a.sav")
    assert meanings(table, "day") == ["2020-01-31", "Refused"]
    assert meanings(table, "month")[0] == "First wave"
    assert table.frame["hours"].tolist() == [21600, 108000]


def test_the_periods_of_pandas():
    periods = pa.table(pd.DataFrame({"month": pd.PeriodIndex(["2020-01", None], freq="M")}))
    marks = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    counts = pa.table([[600, None]], pa.schema([pa.field("month", pa.int64(), metadata=marks)]))
    for frame in (periods, counts):
        assert levels(offstat.read_table(frame), "month") == ["2020-01", ""]


BLANK = st.sampled_from([*(blank.value for blank in list(Blank)[:6])])
TEXT = st.text("ab=+-@'\",;<&\n é語0", max_size=12).map(lambda text: f"{text}z".strip())
VALUES = st.sampled_from(
    [TEXT, st.integers(-(10**14), 10**14), st.floats(-1e14, 1e14), st.integers(-100, 100)]
)


@st.composite
def tables(draw):
    size = draw(st.integers(1, 6))
    columns = {"row": pd.Series(range(size))}
    reasons = {}
    for name in draw(st.lists(TEXT, min_size=1, max_size=3, unique=True)):
        cells = draw(
            st.lists(st.tuples(draw(VALUES), st.none() | BLANK), min_size=size, max_size=size)
        )
        columns[name] = pd.Series([None if blank is not None else x for x, blank in cells])
        reasons[name] = pd.Series(
            [list(Blank).index(b or "") for _, b in cells], dtype="int8"
        ).values
    return offstat.Table(pd.DataFrame(columns), {}, reasons)


@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=40)
@given(tables())
def test_we_read_what_we_wrote(tmp_path_factory, suffix, table):
    path = tmp_path_factory.mktemp("formats") / f"out.{suffix}"
    offstat.write_table(table, path)
    back = offstat.read_table(path)
    for old, new in zip(table.frame.columns, back.frame.columns, strict=True):
        assert old in (new, back.variable(new).label)
        assert meanings(back, new) == meanings(table, old)
    assert [file.name for file in path.parent.iterdir()] == [path.name]


@pytest.mark.parametrize("suffix", FORMATS[1:])
@settings(max_examples=25)
@given(st.floats(0, 0.9), st.binary(max_size=8), st.booleans())
def test_a_mangled_file_is_read_or_gets_our_error(tmp_path_factory, suffix, where, noise, is_cut):
    path = tmp_path_factory.mktemp("mangled") / f"out.{suffix}"
    offstat.write_table(pd.DataFrame(RECORDS), path)
    whole = path.read_bytes()
    place = int(where * len(whole))
    path.write_bytes(whole[:place] + (b"" if is_cut else noise + whole[place + len(noise) :]))
    try:
        assert len(offstat.read_table(path)) <= 3
    except InputError as error:
        assert path.name in str(error) or "olumn" in str(error)
    else:
        assert not is_cut


def test_no_cell_of_a_workbook_is_a_formula_or_a_link(tmp_path):
    texts = ["=1+1", "{=A1}", "https://example.org", "@x", "01001"]
    offstat.write_table(pd.DataFrame({"=name": texts}), tmp_path / "out.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook(tmp_path / "out.xlsx")["data"]]
    assert [cell.value for cell in cells] == ["=name", *texts]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_a_workbook_as_people_fill_it(tmp_path):
    book = openpyxl.Workbook()
    rows = [["Survey"], [], ["n ", "w", "x"], [1, 1.234, "#DIV/0!"], [], ["2", "1.200,5", 1]]
    for row in rows:
        book.active.append(row)
    book.create_sheet("empty")
    book.save(tmp_path / "a.xlsx")
    table = offstat.read_table(tmp_path / "a.xlsx")
    assert table.frame[["n", "w"]].to_dict("list") == {"n": [1, 2], "w": [1.234, 1200.5]}
    with pytest.raises(InputError, match="must hold numbers"):
        table.amounts("x")

    book["empty"].append(["notes"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="Name one with sheet"):
        offstat.read_table(tmp_path / "a.xlsx")
    assert offstat.read_table(tmp_path / "a.xlsx", sheet="Sheet").frame.equals(table.frame)
    book.active["A4"] = "=1+1"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="formulas without results"):
        offstat.read_table(tmp_path / "a.xlsx", sheet="Sheet")
    book.active["XFD1048576"] = 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="spans over"):
        offstat.read_table(tmp_path / "a.xlsx", sheet="Sheet")


def test_parquet_holds_no_unused_category(tmp_path):
    frame = pd.DataFrame({"a": pd.Categorical(["x", "y"], ["y", "MARKER", "x"], ordered=True)})
    offstat.write_table(frame, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["a"].chunk(0).dictionary.to_pylist() == [
        "y",
        "x",
    ]


def test_parquet_without_its_extra_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match=r"pip install .pyarrow"):
        offstat.write_table(pd.DataFrame({"a": [1]}), tmp_path / "out.parquet")
