import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offstat
from offstat import Blank, InputError
from offstat.io import blocks
from offstat.io.categories import spell, spelt

CLEAN = "area,country,age,weight\n01001,NA,34,1200.5\n01002,DE,,980.25\n01001,FR,71,15.75\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return offstat.read_table(tmp_path / name, **options)

    return read


def test_codes_stay_as_typed_and_numbers_are_numbers(read):
    frame = read(CLEAN).frame
    assert frame["area"].tolist() == ["01001", "01002", "01001"]
    assert frame["country"].tolist() == ["NA", "DE", "FR"]
    assert frame["age"].tolist() == [34, pd.NA, 71]
    assert frame["weight"].tolist() == [1200.5, 980.25, 15.75]
    codes = read("id,nace\n123456789012345678,10.1\n123456789012345679,10.10\n").frame
    assert codes.nunique().tolist() == [2, 2]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200.5", '"1,200.5"'),
        CLEAN.replace("NA", ' "NA"').replace("980.25", "\u00a0980.25\u00a0"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1\u202f200"),
        "Survey,Wave 3,2020,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , ").replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("\n", ",\n"),
        "\ufeffLabour survey, 2024\n\n" + CLEAN,
        "Labour survey,,,\nYear:,2024,,\n,,,\n" + CLEAN,
    ],
)
def test_files_as_people_save_them_read_like_the_clean_one(read, text):
    pd.testing.assert_frame_equal(read(text).frame, read(CLEAN).frame)


def test_another_encoding_is_named_with_its_line(read):
    text = CLEAN.replace("FR", "Côte")
    with pytest.raises(InputError, match=r"Line 4 of data\.csv.*encoding"):
        read(text.encode("cp1252"))
    for encoding in ("cp1252", "utf-16"):
        assert read(text.encode(encoding), encoding=encoding).frame.equals(read(text).frame)


@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(read, suffix, packer):
    packed = packer.compress(CLEAN.replace(",", "\t").encode())
    assert read(packed, f"data.tsv.{suffix}").frame.equals(read(CLEAN).frame)
    with pytest.raises(InputError, match="damaged"):
        read(packed[:-12], f"data.tsv.{suffix}")


def test_a_zip_archive_of_one_file(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("survey.csv", CLEAN)
    assert offstat.read_table(tmp_path / "data.zip").frame.equals(read(CLEAN).frame)


def test_what_comes_late_in_a_file_counts_as_much_as_its_first_rows(read, monkeypatch):
    monkeypatch.setattr("offstat.io.delimited.CELLS_AT_ONCE", 1)
    early, long = "a,b,c\n" + "1,x,2\n" * 4000, "y" * 300
    frame = read(f"{early}01001,{long},123456789.125\n").frame
    assert frame.iloc[-1].tolist() == ["01001", long, 123456789.125]
    with pytest.raises(InputError, match="Line 4002"):  # the first of a piece
        read(early + "1,x,2,3\n1,x,2\n")
    with pytest.raises(InputError, match="Line 4002"):
        read(early + "1,x,2,3\n1,x\n")


@pytest.mark.parametrize("times", [1, 100])
@given(
    numbers=st.lists(st.floats(-1e14, 1e14), min_size=1),
    form=st.sampled_from([",.2f", ".6f", ".3e", ""]),
)
def test_numbers_are_read_to_the_last_bit(tmp_path_factory, numbers, form, times):
    path = tmp_path_factory.mktemp("numbers") / "data.csv"
    texts = [format(x, form) for x in [*numbers, 0.5]] * times
    cells = [text.replace("-", "\u2212", text[0] == "-" and len(text) % 2) for text in texts]
    path.write_text("x;y\n" + "".join(f"{cell};a\n" for cell in cells), encoding="utf-8")
    assert offstat.read_table(path).numbers("x").tolist() == [
        float(text.replace(",", "")) for text in texts
    ]


@pytest.mark.parametrize(
    ("spellings", "clean"),
    [
        (
            "31.01.2020|31.1.2020|31/01/2020|1/31/2020|2020/1/31|31JAN2020|31 January 2020"
            "|Jan 31, 2020|2020-01-31 00:00:00|31-Jan-2020",
            "2020-01-31",
        ),
        ("2020M01|2020m1|2020-M01|2020/01|01/2020|01.2020|Jan 2020|2020 JAN", "2020-01"),
        ("10.2020", "2020-10"),
        ("2020q1|2020-Q1|2020 Q1|Q1 2020|Q1/2020", "2020Q1"),
    ],
)
def test_dates_and_periods_get_one_spelling(read, spellings, clean):
    for text in spellings.split("|"):
        assert read(f"when;x\n{text};1\n;2\n").frame["when"].dropna().tolist() == [clean], text


@pytest.mark.parametrize("codes", [["2010/11", "2011/12"], ["2020-13", "2020-1"], ["1234-5"]])
def test_codes_that_resemble_dates_stay_as_typed(read, codes):
    assert read("a;b\n" + "".join(f"{code};1\n" for code in codes)).frame["a"].tolist() == codes


def test_an_ambiguous_date_asks_for_the_option_once_it_is_used(read):
    text = "born,sex\n01/02/2020,f\n03/04/2020,m\n"
    assert offstat.key_frequencies(read(text), keys=["sex"])["fk"].tolist() == [1, 1]
    with pytest.raises(InputError, match="dates='dmy'"):
        offstat.key_frequencies(read(text), keys=["born"])
    assert read(text, dates="dmy").frame["born"][0] == "2020-02-01"
    assert read(text, dates="mdy").frame["born"][0] == "2020-01-02"
    assert read("born,died\n01/02/2020,31/12/2021\n").frame["born"][0] == "2020-02-01"


@pytest.mark.parametrize(
    ("text", "code"),
    [("99.0", "99.0"), ("99,0", "99,0"), ("99.0", 99), ("N/A", "N/A"), ("no", "no")],
)
def test_a_missing_code_is_known_as_the_file_spells_it(read, text, code):
    mark = "," if "," in text else "."
    table = read(f"x;y\n1{mark}5;a\n{text};b\n;c\n", not_applicable={"X": [code]})
    assert table.categories("x").levels == ["1.5", "", Blank.NOT_APPLICABLE]


def test_codes_do_not_settle_another_columns_decimal_mark(read):
    assert read('w,languages\n1.234,"1,3"\n2.345,2\n').numbers("w").tolist() == [1.234, 2.345]
    with pytest.raises(InputError, match="decimal="):
        read("nace;pay\n10.1;1.234\n47.2;950\n").numbers("pay")
    assert read("x;w\n310,5;1,234\n").numbers("w").tolist() == [1.234]


def test_commas_that_separate_nothing(read):
    assert list(read("age;pay, EUR\n31;1,5\n42;2,25\n").frame) == ["age", "pay, EUR"]
    assert read("pay\n1,5\n2,25\n").numbers("pay").tolist() == [1.5, 2.25]


def test_long_codes_that_a_spreadsheet_has_rounded_are_refused(read):
    with pytest.raises(InputError, match="last digits"):
        read("home,x\n1.23457E+17,1\n1.23457E+17,2\n").groups("home")


@pytest.mark.parametrize("limit", ["MOST_ROWS", "MOST_COLUMNS", "MOST_VALUES"])
@pytest.mark.parametrize("suffix", ["csv", "sav", "dta", "parquet"])
def test_a_file_past_a_limit_is_refused(read, tmp_path, monkeypatch, limit, suffix):
    offstat.write_table(read(CLEAN), tmp_path / f"large.{suffix}")
    monkeypatch.setattr(f"offstat.io.limits.{limit}", 2)
    with pytest.raises(InputError, match="past the limit of 2"):
        offstat.read_table(tmp_path / f"large.{suffix}")


def test_an_ambiguous_number_asks_for_the_option(read):
    text = "sex;w\nm;1.234\nf;2.500\n"
    with pytest.raises(InputError, match="decimal="):
        read(text).numbers("w")
    assert read(text, decimal=",").numbers("w").tolist() == [1234, 2500]
    assert read(text, decimal=".").numbers("w").tolist() == [1.234, 2.5]


def test_a_key_in_two_letter_cases_asks_for_the_option(read):
    text = "sex,n\nMale,1\nmale,2\nmale,3\n"
    with pytest.raises(InputError, match=r"number 1\).*case="):
        read(text).key("sex")
    assert read(text, case="fold").key("sex").levels == ["male"]
    assert read(text, case="keep").key("sex").levels == ["Male", "male"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no records"),
        ("a,b\n", "no records"),
        ("a,b\n,\n", "no records"),
        ("a,,,d\n1,2,3,4\n5,6,7,8\n", "unnamed"),
        ("a,b\nr1,2,3\nr2,6,7\n", "unnamed"),
        ("a,a\n1,2\n", "Two columns"),
        (CLEAN + "Total,,105,2196.5\n", "a total or a note"),
        (CLEAN + "Source: labour survey,,,\n", "a total or a note"),
        (CLEAN.replace("weight\n", "weight\n,,years,kg\n"), "units or labels"),
        (CLEAN + ",,,2196.5\n", "a total or a note"),
        (CLEAN + "Insgesamt,,,2196.5\n", "a total or a note"),
        (CLEAN + "Source ONS,,,\n", "a total or a note"),
        ("sex,pay\nSex,Monthly pay\n" + "f,1\n" * 30, "units or labels"),
        (CLEAN + CLEAN, "Row 4 .* repeats the header"),
        (CLEAN + "01003,DE\n", "Line 5"),
        (CLEAN + "01003,DE,1,2,3\n", "Line 5"),
        (CLEAN + '"01003,DE,1,2\n', "quote"),
        (b"PK\x03\x04\x00\x00", "not utf-8"),
    ],
)
def test_a_broken_file_gets_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_kinds_of_blank_stay_apart_through_a_file(read, tmp_path):
    table = read(
        "pay,x\n10,a\n99,a\n,a\nnone,a\n",
        not_answered={"pay": [99, "none"]},
        not_applicable={"pay": [""]},
    )
    offstat.write_table(table, tmp_path / "out.csv")
    pay = offstat.read_table(tmp_path / "out.csv").categories("pay")
    assert [pay.levels[code] for code in pay.codes] == ["10", "", Blank.NOT_APPLICABLE, ""]
    assert table.variable("pay").kind == "number"


@given(st.lists(st.text("ab=+-@'\",;\n é", min_size=1).map(lambda t: t.strip() + "z"), min_size=1))
def test_text_survives_a_file_and_no_spreadsheet_runs_it(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("text") / "out.csv"
    offstat.write_table(pd.DataFrame({"n": -1.5, "=text": texts}), path)
    assert offstat.read_table(path).frame.to_dict("list") == {
        "n": [-1.5] * len(texts),
        "=text": texts,
    }
    assert not pd.read_csv(path)["'=text"].str.match("[=+@-]").any()


@pytest.mark.parametrize("pair", [("250.0", "250.00"), ("47.2", "47.200"), ("4.20", "4.2000")])
def test_codes_that_differ_only_in_last_zeros_stay_apart(read, pair):
    assert read("code,x\n{},a\n{},b\n".format(*pair)).frame["code"].tolist() == list(pair)


def test_codes_that_look_like_amounts_can_be_kept(read):
    text = "nace,pay\n47.20,0.0\n47.11,0.00\n47.11,3\n47.11,3.0\n"
    frame = read(text, as_text=["NACE"]).frame
    assert frame.to_dict("list") == {"nace": ["47.20", *["47.11"] * 3], "pay": [0, 0, 3, 3]}
    with pytest.raises(InputError, match="nice"):
        read(text, as_text=["nice"])


@given(st.text('a",\n ', max_size=40), st.booleans(), st.integers(1, 9))
def test_blocks_end_where_records_do(text, is_spaced, letters):
    def records(text):
        return list(csv.reader(io.StringIO(text), skipinitialspace=is_spaced))

    parts = blocks.whole_records(io.StringIO(text), blocks.Layout(",", 0, 1, is_spaced), letters)
    assert [row for part in parts for row in records(part.decode())[1:]] == records(text)


def test_a_file_of_many_pieces_comes_back_as_it_was_written(tmp_path, monkeypatch):
    for name in ("delimited.CELLS_AT_ONCE", "delimited._MOST_SPELT_ONCE", "texts.CELLS_AT_ONCE"):
        monkeypatch.setattr(f"offstat.io.{name}", 1000)
    rng, rows = np.random.default_rng(1), np.arange(12_000)
    frame = pd.DataFrame(
        {
            "id": rows**2,
            "pay": np.where(rows % 7, rng.lognormal(0, 5, rows.size), np.nan),
            "place": [f'"{x // 40}",\n{"y" * (x // 120)}z' for x in rows],
            "sex": rng.choice(["m", "f", None], rows.size),
        }
    ).astype({"sex": "str"})
    offstat.write_table(frame, path := tmp_path / "out.csv")
    pd.testing.assert_frame_equal(offstat.read_table(path).frame, frame, check_exact=True)
    compact = frame.astype({"place": "category", "sex": "category"})
    pd.testing.assert_frame_equal(offstat.read_table(path, compact=True).frame, compact)


@given(st.lists(st.floats() | st.integers(-(10**16), 10**16).map(float), min_size=1))
def test_many_numbers_are_spelt_as_each_one_is(numbers):
    numbers = [*numbers, *(x * 10.0**power for x in (1, -1.5) for power in range(-12, 18)), -0.0]
    assert spelt(np.array(numbers)) == list(map(spell, numbers))


def test_declaring_a_blank_merges_no_codes(read):
    table = read("nace,x\n10.1,a\n10.10,a\n99,a\n", not_answered={"nace": 99})
    assert table.frame["nace"].nunique() == 2


def test_an_input_is_never_replaced(read, tmp_path):
    with pytest.raises(InputError, match="input"):
        offstat.write_table(read(CLEAN), tmp_path / "data.csv", force=True)
    assert (tmp_path / "data.csv").read_text() == CLEAN


def test_short_and_long_columns_are_typed_alike(tmp_path):
    rows = "1,0.5,007,a,01/13/2020,10.1\n,-1.2345678e-05,12, b ,,10.10\n3,NA,12,a,02/01/2020,9\n"
    for name, times in (("short", 1), ("long", 500)):
        (tmp_path / name).write_text("whole,real,code,word,day,section\n" + rows * times)
    short, long = (offstat.read_table(tmp_path / name).frame for name in ("short", "long"))
    assert [dtype.kind for dtype in short.dtypes] == list("ifOOOO")
    pd.testing.assert_frame_equal(short, long[:3])


def test_columns_of_several_levels_get_one_name_each():
    frame = pd.DataFrame([[1, 2]], columns=pd.MultiIndex.from_product([["pay"], [2020, 2021]]))
    table = offstat.read_table(frame)
    assert table.numbers("('pay', 2021)") == [2]
    assert frame.columns.nlevels == 2
