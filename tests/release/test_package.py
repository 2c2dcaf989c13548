import json

import frictionless
import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import Blank, InputError, UnsafeError


@pytest.fixture
def release(sample, keys, secret):
    sample = sample.assign(
        marital=sample["marital"].mask((sample["age"] < 16) | (sample["person"] % 19 == 0))
    )
    sample.loc[sample["age"] < 16, "marital"] = "child"
    table = offstat.read_table(sample, not_applicable={"marital": ["child"]})
    banded = offstat.recode(table, column="age", width=5, top=80)
    return offstat.suppress(
        offstat.pram(banded, column="tenure", secret=secret),
        keys=keys,
        importance=["age", "region"],
    )


@pytest.fixture
def folder(release, tmp_path):
    release.save(tmp_path / "public", columns=["health"])
    return tmp_path / "public"


def rows(table, names):
    columns = [table.categories(name) for name in names]
    return list(
        zip(*([column.levels[code] for code in column.codes] for column in columns), strict=True)
    )


def test_a_saved_release_opens_whole_but_shuffled(release, folder):
    loaded = offstat.load_release(folder)
    names = list(loaded.data.columns)
    assert names == ["region", "age", "sex", "marital", "tenure", "health"]
    assert loaded.mechanism == release.mechanism
    assert sorted(rows(loaded.table, names)) == sorted(rows(release.table, names))
    assert (
        np.mean(
            [
                a == b
                for a, b in zip(rows(loaded.table, names), rows(release.table, names), strict=True)
            ]
        )
        < 0.02
    )
    assert loaded.table.categories("age").levels == release.table.categories("age").levels
    assert loaded.table.categories("marital").blanks == (
        Blank.NOT_ANSWERED,
        Blank.NOT_APPLICABLE,
        Blank.SUPPRESSED,
    )


def test_it_is_a_valid_data_package(folder):
    assert frictionless.validate(folder / "datapackage.json").valid


def test_its_data_file_loads_as_the_release(folder):
    tables = [offstat.tabulate(path, by=["tenure"]).table for path in (folder, folder / "data.csv")]
    assert tables[0].equals(tables[1])
    assert not tables[0].equals(
        offstat.tabulate(offstat.load_release(folder).data, by=["tenure"]).table
    )


@pytest.mark.parametrize("method", ["pooled", "source", "wildcard"])
def test_the_second_check_catches_a_release_that_belies_its_mechanism(
    sample, keys, method, tmp_path
):
    release = offstat.suppress(sample, keys=keys, method=method)
    release.save(tmp_path / "honest")
    release.data.loc[release.data.dropna().index[0], keys] = [200, "other", "nowhere", "other"]
    with pytest.raises(UnsafeError, match="fewer than 3"):
        release.save(tmp_path / "edited")
    assert [path.name for path in tmp_path.iterdir()] == ["honest"]


def test_the_second_check_catches_a_value_above_its_top_code(sample, tmp_path):
    release = offstat.recode(sample, column="age", top=80)
    release.data.loc[sample.index[0], "age"] = 95
    with pytest.raises(UnsafeError, match="cannot give"):
        release.save(tmp_path / "edited")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"offstat:format": 1', '"offstat:format": 2', "format 2"),
        ('"path": "data.csv"', '"path": "../secret.csv"', "descriptor"),
        ("sha256:", "sha256:0", "not the file"),
        ('"step": "pram"', '"step": "shuffle"', "descriptor"),
        ('"column": "tenure"', '"column": "other"', "does not fit"),
        ("0.9", "0.5", "add up to 1"),
        ('"k": 3', '"k": 30', "was edited"),
        ("{", "", "descriptor"),
    ],
)
def test_an_edited_descriptor_is_refused(folder, old, new, message):
    descriptor = folder / "datapackage.json"
    descriptor.write_text(descriptor.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        offstat.load_release(folder)


def test_types_and_awkward_text_survive(tmp_path):
    columns = {
        "code": ["01", "NA"],
        "flag": [True, False],
        "=sum": ["=A1", "-x"],
        "big": [10**17, 10**17 + 1],
        "x": [0.1 + 0.2, None],
    }
    frame = pd.DataFrame({name: values * 10 for name, values in columns.items()})
    offstat.suppress(frame, keys=list(columns)).save(tmp_path / "out")
    loaded = offstat.load_release(tmp_path / "out").data.sort_values("code").drop_duplicates()
    pd.testing.assert_frame_equal(
        loaded.reset_index(drop=True), frame.head(2).astype({"big": "str"})
    )


def test_a_release_of_one_column_keeps_its_blank_rows(tmp_path):
    offstat.suppress(pd.DataFrame({"a": [1, None] * 5}), keys=["a"]).save(tmp_path / "out")
    assert offstat.load_release(tmp_path / "out").data["a"].isna().sum() == 5


def test_a_descriptor_may_be_laid_out_anew_and_given_a_title(folder):
    descriptor = folder / "datapackage.json"
    content = {**json.loads(descriptor.read_text()), "title": "Labour survey"}
    descriptor.write_text(json.dumps(content, sort_keys=True).replace(".0,", ","))
    assert len(offstat.load_release(folder).data) == 4000


@pytest.mark.parametrize("name", ["data.csv", "datapackage.json"])
def test_no_link_is_followed_out_of_a_release(folder, name):
    (folder / name).symlink_to((folder / name).rename(folder.parent / name))
    with pytest.raises(InputError, match=name):
        offstat.load_release(folder)
