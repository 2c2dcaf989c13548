"""The main job on the files that offices keep."""

import json

import frictionless
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import offstat
from offstat import InputError
from offstat.cli.main import main

JOB = """\
data = "{}"
keys = ["age", "sex", "marital"]
weight = "weight"
keep = ["tenure"]
formats = ["xlsx", "sav", "dta", "parquet"]
copies = 0
[limits]
correct = 0.05
[[candidate]]
name = "bands"
steps = [{{ step = "recode", column = "age", width = 5 }}, {{ step = "suppress" }}]
"""
MARITAL = {1: "Single", 2: "Married", 3: "Divorced", 4: "Widowed", 5: "RARE <b>", 6: "UNUSED"}


@pytest.fixture
def coded(survey):
    frame = survey[["age", "sex", "marital", "tenure", "weight"]].head(1500).assign(weight=49.5)
    frame["marital"] = pd.factorize(frame["marital"])[0] % 4 + 1
    frame.loc[frame.index[:2], "marital"] = 5
    return frame


def run(folder, name, secret):
    (folder / "job.toml").write_text(JOB.format(name))
    out = folder / name.replace(".", "_")
    return offstat.publish(folder / "job.toml", out=out, secret=secret), out / "public"


def test_every_format_and_spelling_gives_the_same_release(coded, secret, tmp_path):
    names = [f"survey.{suffix}" for suffix in ("csv", "xlsx", "sav", "dta", "parquet")]
    for name in names:
        offstat.write_table(coded, tmp_path / name)
    local = coded.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "local.csv").write_text(f"Survey;;;;\n\n{local}\n;;;;\n")
    (first, folder), *others = (run(tmp_path, name, secret) for name in [*names, "local.csv"])
    for choice, other in others:
        assert choice.summary().equals(first.summary())
        assert (other / "data.csv").read_bytes() == (folder / "data.csv").read_bytes()


@pytest.fixture
def public(coded, secret, tmp_path):
    coded = coded.astype({"marital": float})
    coded.loc[coded.index[100:200], "marital"] = [97, 98, 99, np.nan] * 25
    pyreadstat.write_sav(
        coded,
        tmp_path / "survey.sav",
        column_labels={"marital": "Marital status"},
        variable_value_labels={"marital": {**MARITAL, 98: "Unsure", 99: "Refused"}},
        missing_ranges={"marital": [97, 98, 99]},
    )
    return run(tmp_path, "survey.sav", secret)[1]


def test_labels_and_missing_codes_reach_every_format(public):
    expected = offstat.load_release(public).table
    assert offstat.load_release(public / "data.sav").data.equals(expected.frame)
    assert frictionless.validate(public / "datapackage.json").valid
    for suffix in ("xlsx", "sav", "dta", "parquet"):
        table = offstat.read_table(public / f"data.{suffix}")
        for name in ("age", "marital", "sex"):
            ours, theirs = expected.categories(name), table.categories(name)
            words = np.array(expected.labelled(name, ours.levels))[ours.codes]
            found = np.array(table.labelled(name, theirs.levels))[theirs.codes]
            assert (found == words).all()
    _, about = pyreadstat.read_sav(public / "data.sav", user_missing=True)
    assert about.column_names_to_labels["marital"] == "Marital status"
    assert {1: "Single", 99: "Refused"}.items() <= about.variable_value_labels["marital"].items()
    assert about.missing_ranges["marital"] == [{"lo": 97, "hi": 100}]
    exports = json.loads((public / "datapackage.json").read_text())["offstat:exports"]
    assert exports[2]["codes"]["marital"]["(suppressed)"] == ".s"


def test_reports_show_labels_but_no_rare_one_is_public(public, capsys):
    for path in public.iterdir():
        content = path.read_bytes()
        if path.suffix in (".xlsx", ".parquet"):
            content = repr(offstat.read_table(path).codebook).encode()
        assert b"RARE" not in content
        assert b"UNUSED" not in content
    assert "1 = Single" in (public / "report.html").read_text()
    assert "RARE &lt;b&gt;" in (public.parent / "confidential" / "report.html").read_text()
    for line in ("tabulate --by marital", "mean --column age --by marital"):
        assert main([*line.split(), str(public)]) == 0
        assert {"Married", "Refused"} <= set(capsys.readouterr().out.split())


def test_a_changed_export_is_refused(public):
    (public / "data.dta").write_bytes(b"other")
    with pytest.raises(InputError, match=r"data\.dta is not the file"):
        offstat.load_release(public)
