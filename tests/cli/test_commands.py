import functools
import json
import shlex

import pandas as pd
import pytest

import offstat
from offstat._catalogue import COMMANDS
from offstat.cli.main import main


@pytest.fixture
def run(survey, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    survey.to_csv("survey.csv", index=False)

    def run(line, status=0):
        assert main(shlex.split(line)) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(run, name):
    assert "--json" in run(f"{name.replace('_', '-')} --help")


def test_a_command_gives_what_its_function_does(run, survey):
    printed = run(
        "assess-risk survey.csv --keys age,sex --weight weight --seed 1 --chains 2 --json --out r"
    )
    sampling = offstat.Sampling(chains=2)
    expected = offstat.assess_risk(
        survey, keys=["age", "sex"], weight="weight", seed=1, sampling=sampling
    )
    assert [row["estimate"] for row in printed["summary"]] == pytest.approx(
        expected.summary()["estimate"].tolist()
    )
    assert pd.read_csv("r/records.csv")["fk"].equals(expected.records["fk"])


def test_steps_chain_through_folders(run, tmp_path):
    (tmp_path / "groups.toml").write_text('fine = ["very good", "good"]\npoor = ["fair", "bad"]\n')
    run(
        "recode survey.csv --column health --groups groups.toml "
        "--columns age,sex,region --weight weight --out a"
    )
    run("recode a --column age --breaks 0,18,65,inf --out b")
    run("pram b --column sex --matrix '0.9,0.1;0.2,0.8' --out c")
    run("suppress c --keys 'age,sex,region;health,region' --locked region --k 10 --out d")
    steps = run("load-release d --json")["mechanism"]
    assert [step["step"] for step in steps] == ["groups", "bands", "pram", "suppression"]
    assert steps[-1]["key_sets"] == [["age", "sex", "region"], ["health", "region"]]
    table = run("tabulate d --by age --cuts 'age = [18]' --json")["summary"]
    assert [row["age"] for row in table] == ["(-inf, 18)", "[18, inf)"]


def test_frames_are_saved_as_a_file_or_a_folder(run):
    run("key-frequencies survey.csv --keys age --out counts.csv")
    run("key-frequencies survey.csv --keys age --out counts")
    assert pd.read_csv("counts.csv").equals(pd.read_csv("counts/records.csv"))
    assert "input" in run("key-frequencies survey.csv --keys age --out survey.csv --force", 2)


def test_reading_options_reach_the_reader(run, tmp_path):
    (tmp_path / "latin.csv").write_bytes("sex;pay\nf\xe9m;99\nm;5\n".encode("cp1252"))
    assert "encoding" in run("tabulate latin.csv --by pay", 2)
    assert "not answered" in run(
        "tabulate latin.csv --by pay --encoding cp1252 --not-answered 'pay = [99]'"
    )


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("tabulate survey.csv --by agee", 2, "Did you mean 'age'"),
        ("tabulate absent.csv --by age", 2, "Cannot read"),
        ("tabulate survey.csv", 2, "--by"),
        ("tabulat survey.csv", 2, "tabulate"),
        ("suppress survey.csv --keys age --k three", 2, "--k"),
        ("recode survey.csv --column age --breaks 0,x", 2, "numbers"),
        ("recode survey.csv --column age --groups '{'", 2, "TOML"),
        ("suppress survey.csv --keys age --columns person --out x", 3, "identifier"),
        (
            "choose-release survey.csv --keys sex --population 4000 --limits correct=0",
            3,
            "Breaks correct",
        ),
    ],
)
def test_a_failure_is_one_line_with_its_status(run, line, status, words):
    error = run(line, status)
    assert words in error
    assert error.count("\n") == 1


def test_amounts_from_protection_to_estimates(run, survey):
    assert (
        run(
            "microaggregate survey.csv --columns income,age --keep sex --scatter all --out m --json"
        )["loss"]
        < 1
    )
    found = run("regress m --formula 'income ~ age + sex' --json")["summary"]
    expected = offstat.regress(survey, formula="income ~ age + sex").summary()
    assert [row["sd"] for row in found] == pytest.approx(expected["sd"].tolist())
    assert "female" in run("mean m --column income --by sex --out means")
    run("complete m --copies 2 --out kit")
    assert len(pd.read_csv("kit/copy_2.csv")) == len(survey)


def test_a_switch_that_is_on_by_default_can_be_turned_off(run, monkeypatch):
    given = []

    def spy(**arguments):
        given.append(arguments.get("remainders"))
        raise offstat.InputError("Enough.")

    monkeypatch.setattr(offstat, "aggregate_areas", functools.wraps(offstat.aggregate_areas)(spy))
    line = "aggregate-areas survey.csv --area region --value income --neighbours survey.csv"
    for switch in "", "--remainders", "--no-remainders", "--remainders=false":
        assert "Enough" in run(f"{line} {switch}", 2)
    assert given == [None, True, False, False]
