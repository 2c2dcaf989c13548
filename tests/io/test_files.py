import gzip

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offstat
from offstat import Blank, InputError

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


def test_other_encodings_and_gzip(read):
    text = CLEAN.replace("FR", "Côte")
    with pytest.raises(InputError, match="encoding"):
        read(text.encode("cp1252"))
    assert read(text.encode("cp1252"), encoding="cp1252").frame.equals(read(text).frame)
    assert read(gzip.compress(text.encode()), "data.csv.gz").frame.equals(read(text).frame)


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


def test_declaring_a_blank_merges_no_codes(read):
    table = read("nace,x\n10.1,a\n10.10,a\n99,a\n", not_answered={"nace": 99})
    assert table.frame["nace"].nunique() == 2


def test_an_input_is_never_replaced(read, tmp_path):
    with pytest.raises(InputError, match="input"):
        offstat.write_table(read(CLEAN), tmp_path / "data.csv", force=True)
    assert (tmp_path / "data.csv").read_text() == CLEAN
