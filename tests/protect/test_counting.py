import json
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest

import offstat
from offstat.cli.main import main
from offstat.io.table import Table
from offstat.release.privacy import margin

LEVELS = {"area": ["01", "02", "03"], "sex": ["m", "f"]}
SILENT = 1e4
"""An epsilon at which the noise is 0, so that the counting can be seen."""
pytestmark = pytest.mark.filterwarnings("ignore:This noise leaves")


@pytest.fixture
def records():
    return pd.DataFrame(
        {
            "area": ["02", "02", "02", "02", "01", "01"],
            "sex": ["f", "f", "f", "m", "m", "f"],
            "home": ["h1", "h1", "h1", "h1", "h2", "h2"],
            "age": [3, 8, 41, 44, 70, 68],
        }
    )


def count(records, **options):
    options = {"by": ["area", "sex"], "levels": LEVELS, "epsilon": SILENT} | options
    return offstat.noisy_counts(records, **options)


def test_every_declared_cell_has_a_row_in_the_declared_order(records):
    assert count(records).data.to_dict("list") == {
        "area": ["01", "01", "02", "02", "03", "03"],
        "sex": ["m", "f"] * 3,
        "count": [1, 1, 1, 3, 0, 0],
    }


def test_a_table_of_cells_is_crossed_with_levels(records):
    cells = pd.DataFrame({"area": ["02", "01", "01"], "home": ["h1", "h2", "h9"], "name": "x"})
    table = count(records, by=["area", "home", "sex"], levels={"sex": ["f", "m"]}, cells=cells).data
    assert list(table) == ["area", "home", "sex", "count"]
    assert table["count"].tolist() == [3, 1, 1, 1, 0, 0]


def test_blanks_bands_and_ready_made_tables_are_counted(records):
    blank = records.assign(age=[1, 1, None, 2, 2, 2])
    assert count(blank, by="age", levels=[2, 1, ""]).data["count"].tolist() == [3, 2, 1]
    banded = offstat.recode(records, column="age", breaks=[0, 50, 100])
    table = count(banded, by="age", levels=["[0, 50)", "[50, 100)"])
    assert table.data["count"].tolist() == [4, 2]
    assert [step.kind for step in table.mechanism] == ["noisy_counts"]
    assert count(records, count="age").data["count"].tolist() == [70, 68, 44, 52, 0, 0]


def test_a_household_adds_no_more_than_its_members(records):
    with pytest.warns(offstat.OffstatWarning, match="1 record of larger"):
        release = count(records, household="home", members=3)
    assert release.data.groupby("area")["count"].sum().tolist() == [2, 3, 0]
    (step,) = release.mechanism
    assert step.scale == pytest.approx(3 / SILENT)
    assert "removing one household" in step.describe()
    assert count(records, household="home", members=1).data["count"].sum() == 2


@pytest.mark.parametrize(
    ("budget", "noise"),
    [({"epsilon": 0.2}, offstat.Laplace(5)), ({"epsilon": None, "rho": 0.02}, offstat.Gaussian(5))],
)
def test_empty_cells_get_the_stated_noise(records, budget, noise):
    release = count(records, by="age", levels=range(4000), **budget)
    assert release.mechanism[0].noise.sd == pytest.approx(noise.sd)
    errors = release.data["count"]
    assert errors.std() == pytest.approx(noise.sd, rel=0.12)  # over 6 standard errors
    assert 0.925 < (errors.abs() <= margin(noise)).mean() < 0.985


def test_the_folder_depends_on_the_records_only_through_the_counts(records, tmp_path, secret):
    labelled = Table.of(records.iloc[::-1].assign(age=records["age"] / 2 * 2))
    others = [records.head(1), labelled.with_labels("age", {"3": "only child"})]
    for number, data in enumerate([records, *others]):
        release = count(data, by="age", levels=range(80), epsilon=0.5)
        table = release.table.with_numbers("count", np.arange(80))
        replace(release, table=table).save(tmp_path / str(number), secret=secret)
    for name in ("data.csv", "datapackage.json", "report.html"):
        assert len({(tmp_path / str(number) / name).read_bytes() for number in range(3)}) == 1
    assert len(list((tmp_path / "0").iterdir())) == 3


def test_a_saved_table_opens_with_its_codes_and_noise(records, tmp_path):
    release = count(records, levels=LEVELS | {"sex": ["m", "f", "=x", None]}, epsilon=0.01)
    release.save(tmp_path / "out")
    loaded = offstat.load_release(tmp_path / "out")
    assert loaded.mechanism == release.mechanism
    ordered = [x.data.sort_values(["area", "sex"], ignore_index=True) for x in (loaded, release)]
    pd.testing.assert_frame_equal(*ordered)
    assert "epsilon = 0.01, for adding or removing one person" in (
        tmp_path / "out" / "report.html"
    ).read_text("utf-8")


def test_the_stored_table_keeps_its_noise():
    release = offstat.load_release(Path(__file__).parents[1] / "release" / "format_1_noisy_counts")
    assert release.mechanism[0].noise == offstat.Laplace(12)
    assert release.mechanism[0].unit == "household"


def test_an_edited_table_is_not_written(records, tmp_path):
    release = count(records)
    (step,), table = release.mechanism, release.table
    weaker = msgspec.structs.replace(step, epsilon=1.0)
    for edited, columns, message in [
        (replace(release, table=table.rows(np.arange(4))), [], "cell is missing"),
        (replace(release, table=table.with_numbers("true", np.ones(6))), ["true"], "not cover"),
        (replace(release, table=table.with_numbers("count", np.full(6, 0.5))), [], "whole"),
        (replace(release, mechanism=(weaker,)), [], "stated privacy loss"),
        (offstat.recode(release, column="count", width=5), [], "no other step"),
    ]:
        with pytest.raises(offstat.UnsafeError, match=message):
            edited.save(tmp_path / "out", columns=columns)
    assert not list(tmp_path.iterdir())


def test_methods_for_records_refuse_cells(records):
    with pytest.raises(offstat.InputError, match="cells, not records"):
        offstat.tabulate(count(records), by=["sex"])
    with pytest.raises(offstat.InputError, match="cells, not records"):
        offstat.total(count(records))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": None}, "Declare every possible level of area and sex"),
        ({"levels": LEVELS | {"area": ["01"]}}, r"area has no place for 4 rows \(number 1, 2"),
        ({"levels": LEVELS | {"sex": ["m", "f", "m"]}}, "repeats itself"),
        ({"levels": LEVELS | {"sex": []}}, "No level of sex"),
        ({"levels": LEVELS | {"age": [1]}}, "no column of by 'age'"),
        ({"levels": ["01"]}, "map each one"),
        ({"levels": dict.fromkeys(LEVELS, range(4000))}, "past the limit"),
        ({"household": "home"}, "together with members"),
        ({"rho": 1}, "either epsilon"),
        ({"count": "weight"}, "does not hold for weights"),
    ],
)
def test_bad_input_names_its_cause(records, options, message):
    with pytest.raises(offstat.InputError, match=message) as caught:
        count(records.assign(weight=1.5), **options)
    assert "02" not in str(caught.value)


def test_cells_and_steps_that_depend_on_the_data_are_refused(records, survey):
    with pytest.raises(offstat.InputError, match="cannot come from the data"):
        count(records, levels=None, cells=records)
    with pytest.warns(offstat.OffstatWarning, match="taken from the data"):
        count(records, by="age", levels=records["age"].unique(), epsilon=1)
    with pytest.warns(offstat.OffstatWarning, match="leaves nearly every count"):
        count(records, epsilon=5)
    with pytest.raises(offstat.InputError, match="went through suppression"):
        count(offstat.suppress(survey, keys=["age", "sex"], k=3), by="age", levels=["x"])


def test_the_command_writes_a_release(records, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    records.to_csv("records.csv", index=False)
    Path("areas.csv").write_text("area\n01\n02\n03\n")
    words = "noisy-counts records.csv --by area,sex --cells areas.csv --rho 0.5 --out out --json"
    options = ["--levels", 'sex = ["m", "f"]', "--household", "home", "--members", "4"]
    assert main([*words.split(), *options]) == 0
    assert json.loads(capsys.readouterr().out)["mechanism"][0]["scale"] == pytest.approx(4)
    assert sorted(set(offstat.load_release("out").data["area"])) == LEVELS["area"]
