"""Labels, blanks, amounts and releases; and faults, each of which names its cause."""

import json

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat.cli.main import main


def labelled(frame, **labels):
    table = offstat.Table.of(frame)
    for name, words in labels.items():
        table = table.with_labels(name, words)
    return table


def test_levels_match_by_label_and_rules_may_use_labels(pair, names, zeros):
    a, b = pair
    words = {20: "young", 45: "middle", 70: "old"}
    jobs = {name: code for code, name in enumerate(sorted(set(b["job"])))}
    coded_a = labelled(a, age={str(code): word for code, word in words.items()})
    coded_b = labelled(
        b.assign(age=90 - b["age"], job=b["job"].map(jobs)),
        age={str(90 - code): word for code, word in words.items()},
        job={str(code): name for name, code in jobs.items()},
    )
    rules = [zeros[0], "age != 'young' or job != 'retired'"]
    plain = offstat.match_surveys(a, b, **names, constraints=zeros, method="plug_in")
    for first in (coded_a, a.assign(age=a["age"].map(words))):
        match = offstat.match_surveys(first, coded_b, **names, constraints=rules, method="plug_in")
        assert match.summary().to_numpy() == pytest.approx(plain.summary().to_numpy())
    assert "retired" in match._repr_html_()


def test_a_blank_is_a_level_that_no_rule_forbids(pair, names, zeros):
    a, b = pair
    a = a.assign(pay=a["pay"].mask(a.index % 10 == 0))
    rules = ["job != 'employee' or pay in ['low', 'high']"]
    summary = offstat.match_surveys(a, b, **names, constraints=rules).summary()
    assert summary.loc[("none", "employee"), "upper"] == 0
    assert summary.loc[("not answered", "employee"), "upper"] > 0.05
    assert summary.loc["not answered", "estimate"].sum() == pytest.approx(0.1, abs=0.005)


def test_amounts_are_banded_and_several_columns_are_crossed(survey):
    a, b = survey[::2].drop(columns=["activity", "tenure"]), survey[1::2].drop(columns="income")
    options = {"y": "income", "z": ["activity", "tenure"], "common": ["age", "sex"], "seed": 1}
    rule = "income > 0 or activity != 'working'"
    match = offstat.match_surveys(a, b, **options, constraints=rule, third=survey[:900])
    assert list(match.bounds.columns[:3]) == ["income", "activity", "tenure"]
    assert match.summary().loc[("(-inf, 0]", "working", "owner"), "upper"] == 0
    with pytest.raises(offstat.InputError, match="cuts through a band"):
        match.query("income > 12345")


def test_a_release_brings_its_weight_and_a_randomised_column_is_refused(survey):
    options = {"y": "tenure", "z": "health", "common": "sex", "seed": 1}
    parts = survey[::2], survey[1::2]
    releases = [offstat.Release(offstat.Table.of(x)).with_design(weight="weight") for x in parts]
    weighted = offstat.match_surveys(*parts, **options, weight="weight")
    pd.testing.assert_frame_equal(
        offstat.match_surveys(*releases, **options).bounds, weighted.bounds
    )
    with pytest.raises(offstat.InputError, match="In a: Column 'tenure' went through"):
        offstat.match_surveys(
            offstat.pram(parts[0], column="tenure", keep=0.8), parts[1], **options
        )


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["job != 'employe'"], "In 'job': There is no level 'employe'. Did you mean 'employee'"),
        (["age != 21"], "no level '21'"),
        (["jobs == 'idle'"], "Did you mean 'job'"),
        (["job > 2"], "'job' has no numbers"),
        (["age + 1"], "not a condition"),
        (["P(job == 'idle'"], "Cannot read"),
        (["P(job == 'idle')"], "Cannot read"),
        (["P(age > 30) * P(age > 50) < 1"], "Cannot read"),
        (["P(age > 30 | pay == 'low') < P(age > 30 | pay == 'high')"], "different groups"),
        (["sum(age) > 1"], "households"),
        ([3], "is a text"),
        (
            ["pay != 'low' or job == 'idle'", "pay != 'low' or job == 'owner'"],
            r"of job .* rows .* of a",
        ),
        (
            ["age > 0", "job != 'idle' or age > 30"],
            r"Under \"job != 'idle' or age > 30\", no .* of b",
        ),
        (
            ["age > 0", "pay == 'none' or job == 'owner'"],
            "obey \"pay == 'none' or job == 'owner'\"\\.",
        ),
        (["P(age > 0) > 0", "P(pay == 'low' and job == 'idle') > 0.6"], r"obey \"P\(pay[^\"]*\"\."),
        (
            [f"P(job == 'idle' and pay == 'low') {end}" for end in ("> 0.08", "< 0.07")],
            r"0\.08\" and .*0\.07\" together",
        ),
    ],
)
def test_a_faulty_rule_is_named(pair, names, rules, message):
    with pytest.raises(offstat.InputError, match=message):
        offstat.match_surveys(*pair, **names, constraints=rules)


def test_levels_spelt_differently_are_named_unless_rare(pair, names):
    a, b = (x.assign(sex=np.where(x.index % 2, "male", "female")) for x in pair)
    names = names | {"common": ["sex"]}
    with pytest.raises(offstat.InputError, match=r"'sex'.*only a has 'male'.*only b has 'M'"):
        offstat.match_surveys(a, b.replace("male", "M"), **names)
    with pytest.raises(offstat.InputError, match="only a has blanks"):
        offstat.match_surveys(a.assign(sex=a["sex"].mask(a.index < 99)), b, **names)
    a.loc[0, "sex"] = "Non-binary"
    offstat.match_surveys(a, b, **names)
    b.loc[4, "sex"] = "non binary"
    with pytest.raises(offstat.InputError, match=r"rare levels, in 1 row \(number 5\)") as error:
        offstat.match_surveys(a, b, **names)
    assert "binary" not in str(error.value)


def test_files_of_different_populations_are_noticed(survey):
    a, b = survey[::2], survey[1::2]
    options = {"y": "tenure", "z": "health", "common": ["sex", "age"], "seed": 1}
    with pytest.warns(offstat.OffstatWarning, match="differ in age"):
        offstat.match_surveys(a[(a["age"] > 40) | (a["person"] % 4 == 1)], b, **options)
    with pytest.raises(offstat.InputError, match=r"one population.*'age'"):
        offstat.match_surveys(a.assign(age=12 * a["age"]), b, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"z": "pay"}, "more than one of y, z and common"),
        ({"y": "job", "z": "pay"}, "In a: There is no column 'job'"),
        ({"cluster": "age"}, "under 10 clusters"),
        ({"method": "plugin"}, "Did you mean 'plug_in'"),
        ({"graph": "arcs.csv"}, "only with method='network'"),
        ({"third": pd.DataFrame({"pay": ["Low"] * 20, "job": "idle"})}, "third: 'pay' has a level"),
    ],
)
def test_faulty_options(pair, names, options, message):
    with pytest.raises(offstat.InputError, match=message):
        offstat.match_surveys(*pair, **names | options)


def test_an_oversized_table_is_refused(pair, names):
    a = pair[0].assign(pay=pair[0].index.astype(str))
    with pytest.raises(offstat.InputError, match="6,000 cells"):
        offstat.match_surveys(a, pair[1], **names)


def test_the_command_asks_and_fuses(pair, names, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, frame in zip("ab", pair, strict=True):
        frame.rename(columns={"pay": "net.pay"}).to_csv(f"{name}.csv", index=False)
    line = ["match-surveys", "a.csv", "b.csv", "--y", "net.pay", "--z", "job", "--common", "age"]
    rule = "job not in ['employee'] or net.pay in ['low', 'high']; age > 0"
    line += ["--seed", "1", "--constraints", rule]
    assert main([*line, "--query", "P(job == 'employee' | net.pay == 'none')", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["summary"][0]["upper"] == 0
    assert main([*line, "--fuse", "random", "--by", "age", "--out", "fused"]) == 0
    fused, donors = (pd.read_csv(f"fused/{name}.csv") for name in ("fused", "donors"))
    assert fused[["age", "job"]].equals(
        pair[1].iloc[donors["row_b"] - 1][["age", "job"]].reset_index(drop=True)
    )
    assert main([*line, "--by", "age"]) == 2
    assert "--by applies only with --fuse" in capsys.readouterr().err
