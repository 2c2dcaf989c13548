import json
import re

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError, check_output
from offstat.cli.main import main


def squares_left(y, *columns):
    x = np.column_stack([np.ones(len(y)), *columns]).astype(float)
    return np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2)


def fitted(firms, *terms):
    x = np.column_stack([np.ones(len(firms)), firms["debt"], *terms])
    return pd.Series(x @ np.linalg.lstsq(x, firms["sales"])[0], firms.index, name="fitted")


def check(firms, output, **options):
    return check_output(firms, output=output, **{"confidential": ["sales"], **options})


def test_r2_raw_is_the_partial_r2(firms, components):
    known = [firms["wages"], pd.get_dummies(firms["region"])]
    left = [squares_left(firms["sales"], *known, *more) for more in ([], [components])]
    found = check(firms, components, known=["wages", "region"]).variables.loc["sales"]
    assert found["r2_raw"] == pytest.approx(1 - left[1] / left[0], abs=1e-10)
    assert found["r2_known"] == pytest.approx(1 - left[0] / squares_left(firms["sales"]))


def test_blank_confidential_values_are_left_out(firms, components):
    firms.loc[firms.index[::3], "sales"] = np.nan
    given = firms["sales"].dropna()
    expected = 1 - squares_left(given, components.loc[given.index]) / squares_left(given)
    assert check(firms, components).variables.at["sales", "r2_raw"] == pytest.approx(expected)


def test_order_units_and_repeats_change_nothing(firms, components):
    other = (components * [1e-9, 1e9] + [0, 1e12]).assign(again=components["pc1"])
    first = check(firms, components).variables
    second = check(firms.assign(sales=firms["sales"] * 1e3), other.sample(frac=1)).variables
    assert second[["r2", "r2_raw"]].to_numpy() == pytest.approx(first[["r2", "r2_raw"]], abs=1e-3)


def test_fitted_values_and_residuals_leak_together(firms):
    fit = fitted(firms)
    rest = (firms["sales"] - fit).rename("residual")
    assert check(firms, fit).verdict == "pass"
    for both in (check(firms, [fit, rest]), check(firms, fit, received=rest)):
        assert both.verdict == "refuse"
        assert both.variables.loc["sales", ["r2", "within", "largest_within"]].tolist() == (
            pytest.approx([1, 1, 1])
        )


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: -1 / x["sales"] ** 3,
        lambda x: x["sales"].rank(),
        lambda x: np.exp(x["sales"] / 2000),
        lambda x: np.round(np.log(x["sales"]) * 2),
        lambda x: x["sales"].groupby(x["sales"].rank(method="first") // 10).transform("mean"),
        lambda x: pd.qcut(x["sales"], 30, labels=False) * 7 % 30,
        lambda x: pd.qcut(x["sales"], 12).astype(str),
        lambda x: (3 * x["sales"]).where(x["region"] == "a"),
        lambda x: (3 * x["sales"]).where(x["region"] == "a", 0),
        lambda x: x["sales"] + x["debt"] * 1e4,
        lambda x: x["sales"] / x["debt"],
        lambda x: np.cos(x["sales"].rank() * 7 // 601 * 11),
        lambda x: (x["sales"] * 3).where(x.index < 1012, 5.0),
        lambda x: np.sqrt(x["sales"]).where(x.index < 1030, 0),
        lambda x: x["sales"].shift(),
        lambda x: x["sales"].sort_values().set_axis(x.index),
        lambda x: (x["sales"] / 1000 + x["debt"]).mask(x.index % 20 == 0, -999_999),
    ],
)
def test_disguises_are_refused(firms, transform):
    assert check(firms, transform(firms).rename("o"), known=["debt"]).verdict == "refuse"


@pytest.mark.parametrize("known", [[], ["debt"]])
@pytest.mark.parametrize("digits", [3, 12])
def test_a_dummy_for_one_record_is_refused(firms, known, digits):
    found = check(firms, fitted(firms, np.arange(600) == 17).round(digits), known=known)
    assert found.verdict == "refuse"
    assert found.variables.at["sales", "r2"] < 0.1
    assert set(found.records.index) == {firms.index[17]}


def test_a_dummy_is_found_on_the_log_scale(firms):
    output = fitted(firms.assign(sales=np.log(firms["sales"])), np.arange(600) == 17)
    assert check(firms, output).records.query("test == 'copy'").index.tolist() == [firms.index[17]]


def test_a_scaled_and_blurred_dummy_is_found(firms):
    blur = np.random.default_rng(1).normal(0, 3, 600)
    output = firms["debt"] + (np.arange(600) == 17) * firms["sales"] / 9 + blur
    assert check(firms, output, known=["debt"]).records.index.tolist() == [firms.index[17]]


@pytest.mark.parametrize(
    "transform",
    [lambda x: x["profit"] ** 2, lambda x: x["profit"] * x["z"], lambda x: x["profit"] / x["z"]],
)
def test_signs_do_not_hide_a_square_or_a_product(transform):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["profit", "z"])
    assert check(data, transform(data), confidential=["profit"], known=["z"]).verdict == "refuse"


@pytest.mark.parametrize("records", [3000, 30_000])
def test_a_curve_in_a_mix_of_outputs_is_found(records):
    index, mask, noise = np.random.default_rng(0).normal(size=(3, records))
    data = pd.DataFrame({"a": index + 3 * mask, "b": mask, "sales": (index > 1.3) + noise / 20})
    found = check(data, ["a", "b"])
    assert found.variables.at["sales", "r2_raw"] < 0.4
    assert found.variables.at["sales", "r2"] > 0.75
    assert "along a curve" in found.reasons[0]


def test_a_curve_finds_no_more_in_labels_than_their_means():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"label": rng.integers(4, size=2000) / 3})
    data["sales"] = 2 * data["label"] + rng.normal(size=2000)
    means = 1 - squares_left(data["sales"], pd.get_dummies(data["label"])) / squares_left(
        data["sales"]
    )
    assert check(data, "label").variables.at["sales", "r2"] == pytest.approx(means, abs=0.01)


def test_the_choice_of_records_is_an_output(firms, tmp_path):
    firms["audited"] = np.where(np.arange(600) % 4 == 1, "yes", "no")
    output = firms["debt"][firms["audited"] == "yes"]
    assert check(firms, output).verdict == "pass"
    found = check(firms, output, confidential=["audited"])
    assert found.verdict == found.variables.at["audited", "verdict"] == "refuse"
    with pytest.raises(offstat.UnsafeError):
        found.safer(store=tmp_path)


def test_known_ranks_leave_the_amounts_to_protect(firms):
    firms["place"] = firms["sales"].rank()
    assert check(firms, firms["sales"] * 3, known=["place"]).verdict == "refuse"


def test_a_row_counter_is_no_moved_column(firms):
    firms["sales"] = np.random.default_rng(0).integers(600, size=600)
    assert check(firms, pd.Series(np.arange(600), firms.index)).verdict == "pass"


def test_a_renumbered_frame_is_an_error_if_a_column_shows_it(firms):
    firms = firms.reset_index(drop=True)
    output = firms.assign(o=np.sqrt(firms["sales"])).sort_values("debt", ignore_index=True)
    with pytest.raises(InputError, match="debt in another order"):
        check(firms, output[["debt", "o"]].astype(float))


def test_a_leak_in_a_subgroup_needs_by(firms):
    other = np.random.default_rng(1).permutation(firms["sales"])
    output = (firms["sales"] * 2.5).where(firms["region"] == "a", other * 2.5).rename("o")
    assert check(firms, output).verdict == "pass"
    found = check(firms, output, by=["region"])
    assert found.verdict == "refuse"
    assert found.variables.at["sales", "among"] == "records with region a"


@pytest.mark.parametrize("coding", [lambda x: x, lambda x: x.map("abcde".index)])
def test_each_category_is_tested(firms, coding):
    output = (firms["region"] == "c") + np.random.default_rng(1).normal(0, 0.05, 600)
    data = firms.assign(region=coding(firms["region"]))
    assert check(data, output, confidential=["region"]).verdict == "refuse"


def test_a_column_that_is_known_already_is_reported(firms, components):
    found = check(firms.assign(twice=2 * firms["sales"]), components, known=["twice"])
    assert found.verdict == "review"
    assert "Nothing is left to protect in sales" in found.finding()


@pytest.mark.parametrize(
    ("records", "digits", "zeros"), [(100, 9, 0), (200, 0, 0), (1000, 9, 0), (200, 9, 0.8)]
)
def test_unrelated_skewed_outputs_pass(records, digits, zeros):
    rng, passed = np.random.default_rng(2), 0
    for _ in range(60):
        data = pd.DataFrame(rng.lognormal(5, 2, (records, 11)).round(digits)).add_prefix("x")
        data *= rng.random(data.shape) >= zeros if zeros else 1
        found = check_output(data, output=list(data)[:3], confidential=list(data)[3:])
        passed += found.verdict == "pass"
    assert passed >= 57


def test_limits_come_from_a_file(firms, components, tmp_path):
    (tmp_path / "limits.toml").write_text("[limits]\nreview_r2 = 0.97\nrefuse_r2 = 0.99\n")
    assert check(firms, components).verdict == "refuse"
    assert check(firms, components, limits=tmp_path / "limits.toml").verdict == "pass"
    for limits in ({"refuse": 0.3}, {"review_r2": 0.95}, {"refuse_r2": 90}, tmp_path / "none"):
        with pytest.raises(InputError):
            check(firms, components, limits=limits)


def test_a_shared_key_is_used_in_place_of_the_index(firms, components):
    shuffled = components.assign(firm=firms["firm"]).sample(frac=1).set_axis(firms.index)
    pd.testing.assert_frame_equal(
        check(firms, shuffled).variables, check(firms, components).variables
    )


def test_an_amount_that_looks_like_a_key_is_still_checked(firms):
    firms["tax"] = firms["sales"].rank(method="first").astype(int)
    assert check(firms, firms[["tax", "debt"]]).verdict == "refuse"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.reset_index(drop=True), "cannot be matched"),
        (lambda x: x.to_numpy(), "no key"),
        (lambda x: x.set_axis(x.index + 1), "not in the data"),
        (lambda x: pd.concat([x, x]), "repeat"),
        (lambda x: x.head(12), "degrees of freedom"),
        (lambda x: x.assign(text=[f"t{i}" for i in range(600)]), "degrees of freedom"),
        (lambda x: x.assign(pc1=x["pc1"].head(5)), "degrees of freedom"),
        (lambda x: x.assign(pc1=np.nan), "blank for every record"),
        (lambda x: x.assign(pc1=np.inf), "infinite"),
        (lambda x: [], "no outputs"),
    ],
)
def test_bad_outputs_are_errors(firms, components, spoil, message):
    with pytest.raises(InputError, match=message):
        check(firms, spoil(components))


def test_the_requesters_report_has_no_figure_or_level(firms, tmp_path):
    firms["region"] = firms["region"].replace({"a": "Secretshire"})
    output = firms["sales"].where(firms["region"] == "Secretshire", firms["debt"]).rename("<b>F17")
    check(firms, output, by=["region"]).save(tmp_path / "out")
    checker, requester = (
        (tmp_path / "out" / f"{x}.html").read_text() for x in ("report", "requester")
    )
    words = re.sub(
        r"<[^>]*>", "", requester[requester.index("<header") : requester.index("<footer")]
    )
    assert "Secretshire" in checker
    assert "Secretshire" not in requester
    assert "<b>" not in checker
    assert "F17" not in requester
    assert "sales" in words
    assert re.findall(r"\d[\d.,]*", words) == ["1", str((firms["region"] == "Secretshire").sum())]


def test_the_command(firms, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    offstat.write_table(firms, "firms.csv")
    scores = firms[["firm"]].assign(score=np.log(firms["sales"]) - 9).sample(frac=1)
    offstat.write_table(scores, "scores.csv")
    offstat.write_table(scores[["score"]], "bare.csv")
    command = ["check-output", "firms.csv", "--confidential", "sales", "--output"]
    assert main([*command, "scores.csv", "--id", "firm", "--json", "--encoding", "utf-8"]) == 3
    assert json.loads(capsys.readouterr().out)["verdict"] == "refuse"
    assert main([*command, "bare.csv"]) == 2
    offstat.write_table(firms.assign(score=np.log(firms["sales"])), "both.csv")
    own = ["check-output", "both.csv", *command[2:]]
    assert main([*own, "score", "--encoding", "utf-8"]) == 3
    assert main([*own, "absent"]) == 2
    assert main([*command, "scores.csv", "--safer", "answer"]) == 2
    assert main([*command, "scores.csv", "--cap", "0.3"]) == 2
    more = ["--safer", "answer", "--store", "store", "--cap", "0.3", "--exact", "firm"]
    assert main([*command, "scores.csv", *more]) == 0
    assert list(offstat.load_release("answer").data) == ["firm", "score"]
    assert 0.24 < check(firms, "answer").variables.at["sales", "r2"] < 0.3
