import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError, UnsafeError

PAPER = pd.DataFrame(
    [("agency", 4.9, 0.001, -6.9, 0.001), ("D1", -5, 1, -7, 2), ("D2", 5, 1, 7, 2)],
    columns=["candidate", "intruder_mean", "intruder_variance", "society_mean", "society_variance"],
)
BANDS = {"step": "recode", "column": "age", "width": 5}


def choose(data, keys, limits=None, **options):
    options = {"population": None if "weight" in options else 100_000, "seed": 1, **options}
    return offstat.choose_release(data, keys=keys, limits=limits or {"k": 3}, **options)


def test_trottinis_example():
    limits = {"iek": -40, "rdh": -0.8, "sek": -10, "pdu": -1}
    result = offstat.choose_release(PAPER, method="normal", limits=limits)
    expected = [[-51.9604, -1, -3.3042, -2], [-2.9604, -1, -51.6042, -2]]
    assert result.candidates[["iek", "rdh", "sek", "pdu"]].to_numpy() == pytest.approx(
        np.array(expected), abs=1e-4
    )
    assert result.candidates["risk_region"].tolist() == ["D", "C"]
    assert result.candidates["utility_region"].tolist() == ["G", "H"]
    assert "<svg" in result.page().html()
    ready = result.candidates.rename_axis("candidate").reset_index()
    assert offstat.choose_release(ready, method="normal", limits=limits).chosen == "D1"


@pytest.mark.parametrize(
    ("iek", "rdh", "chosen"),
    [(-40, -0.8, "D1"), (-2, -0.8, "D1"), (-60, -0.8, None), (-2, -1.5, None)],
)
def test_trottinis_choices(iek, rdh, chosen):
    result = offstat.choose_release(PAPER, method="normal", limits={"iek": iek, "rdh": rdh})
    assert result.chosen == chosen
    assert (result.refusal is None) == (chosen is not None)


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
def test_each_candidates_risk_is_near_the_truth(people, sample, keys, secret):
    keys = [*keys, "education"]
    candidates = {
        "original": [],
        "pram": [{"step": "pram", "column": "region"}],
        "k": [{"step": "suppress"}],
    }
    table = choose(
        sample, keys, {"k": 1}, candidates=candidates, estimands=[{"by": ["region"]}], secret=secret
    ).candidates
    risk = 1 / people.groupby(keys)["age"].transform("size")[sample.index]
    intact = offstat.pram(sample, column="region", secret=secret).data["region"] == sample["region"]
    released = offstat.suppress(sample, keys=keys).data[keys]
    cells = people.groupby(keys).size().rename("F").reset_index()
    others = cells[
        cells.merge(released.dropna().drop_duplicates(), how="left", indicator=True)["_merge"]
        == "left_only"
    ]
    suppressed = risk[released.notna().all(axis=1)].sum()
    for row, count in released[released.isna().any(axis=1)].value_counts(dropna=False).items():
        shown = pd.Series(row, keys).dropna()
        suppressed += count / others["F"][(others[shown.index] == shown).all(axis=1)].sum()
    assert table["correct"].tolist() == pytest.approx(
        [risk.sum(), risk[intact].sum(), suppressed], rel=0.1
    )
    assert (table["bound"] >= 1.1 * table["correct"]).all()
    assert table.loc["pram", "claims"] < table.loc["original", "claims"]
    assert table.loc["original", "distance"] == pytest.approx(np.sqrt(2))
    assert table.loc["pram", "distance"] > 1.8


def test_k_applies_to_every_candidate_unless_waived(sample, keys):
    candidates = {"bands": [BANDS], "bands, k": [BANDS, {"step": "suppress", "k": 3}]}
    strict = choose(sample, keys, {"correct": 0.5}, candidates=candidates)
    assert strict.chosen == "bands, k"
    assert "k: " in strict.candidates.loc["bands", "reason"]
    waived = choose(
        sample, keys, {"correct": 0.5, "k": 1}, candidates=candidates, estimands=[{"by": ["sex"]}]
    )
    assert waived.chosen == "bands"


def test_estimands_decide_between_safe_candidates(sample, keys):
    other = {
        "step": "recode",
        "column": "region",
        "groups": {"Capital": ["Capital"]},
        "other": "rest",
    }
    candidates = {
        "age": [BANDS | {"width": 20}],
        "region": offstat.recode(sample, **{k: v for k, v in other.items() if k != "step"}),
    }
    for wanted, lost in (("age", "region"), ("region", "age")):
        assert (
            choose(
                sample, keys, {"k": 1}, candidates=candidates, estimands=[{"by": [wanted]}]
            ).chosen
            == lost
        )


def test_in_a_census_the_ladder_raises_k_until_the_limit_is_met(sample, keys):
    choice = choose(sample, keys, {"correct": 0.03}, population=len(sample))
    sizes = choice.release.data.groupby(keys, dropna=False, observed=True).size()
    assert sizes.min() > 3
    assert len(sizes) <= 0.03 * len(sample)
    assert choice.candidates["reason"].str.contains("Breaks correct").any()


def test_units_and_order_do_not_change_the_choice(sample, keys):
    options = {"limits": {"correct": 0.01}, "estimands": [{"by": ["region", "marital"]}]}
    months = sample.assign(age=sample["age"] * 10, region="r" + sample["region"].str[::-1])[::-1]
    first, second = (choose(data, keys, **options).candidates for data in (sample, months))
    assert first["chosen"].tolist() == second["chosen"].tolist()
    assert first["correct"].tolist() == pytest.approx(second["correct"].tolist(), rel=0.05)


def test_a_key_that_the_weight_restores_is_locked(survey, keys):
    steps = [{"step": "suppress", "importance": ["age"]}]
    assert offstat.suppress(survey, keys=keys, importance=["age"]).data["region"].isna().any()
    choice = choose(survey, keys, weight="weight", candidates={"k": steps})
    assert choice.release.data["region"].notna().all()
    assert "region locked" in choice.page().html()


@pytest.fixture
def calibrated(sample):
    """Weights that give each record's age and region, which cannot both be locked."""
    cell = sample.groupby(["age", "region"]).ngroup().to_numpy()
    return sample.assign(w=np.random.default_rng(1).uniform(20, 30, cell.max() + 1)[cell])


def test_if_locking_fails_the_weight_is_averaged(calibrated, keys, tmp_path):
    choice = choose(
        calibrated, keys, weight="w", candidates={"k": [{"step": "suppress"}]}, keep=["tenure"]
    )
    choice.release.save(tmp_path / "out")
    data = offstat.load_release(tmp_path / "out").data
    blank = data[data["age"].isna()]
    assert blank.groupby(keys, dropna=False)["w"].nunique().max() == 1
    assert data["w"].sum() == pytest.approx(calibrated["w"].sum())


def test_averaging_must_not_undo_oversampling(calibrated, keys):
    data = calibrated.assign(base=np.where(calibrated["tenure"] == "owner", 1, 8))
    data["w"] *= data["base"]
    options = {"weight": "w", "candidates": {"k": [{"step": "suppress"}]}, "keep": ["tenure"]}
    assert "design_weight" in choose(data, keys, **options).refusal
    released = choose(data, keys, design_weight="base", **options).release.data
    assert released.groupby("tenure")["w"].sum().tolist() == pytest.approx(
        data.groupby("tenure")["w"].sum().tolist(), rel=0.01
    )


def test_a_kept_column_that_undoes_every_candidate_stops_the_release(sample, keys):
    choice = choose(
        sample.assign(born=2020 - sample["age"]),
        keys,
        keep=["born"],
        exact=["born"],
        candidates={"a": [BANDS, {"step": "suppress"}]},
    )
    assert choice.release is None
    assert "born restores" in choice.refusal


def test_a_top_code_does_not_make_amounts_fit_to_keep(sample, keys):
    candidates = {
        name: [{"step": "recode", "column": "income", "top": 50_000, **width}, {"step": "suppress"}]
        for name, width in (("top", {}), ("bands", {"width": 10_000}))
    }
    choice = choose(sample, keys[1:], keep=["income"], candidates=candidates)
    assert choice.candidates["safe"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keep": ["income"]}, UnsafeError, "exact amounts"),
        ({"exact": ["household"], "household": "household"}, UnsafeError, "groups the records"),
        ({"limits": {"corect": 0.1}}, InputError, "Did you mean 'correct'"),
        ({"limits": {"correct": 5}}, InputError, "<= 1.0 for correct"),
        ({"candidates": {"a": [{"step": "supress"}]}}, InputError, "Did you mean 'suppress'"),
        ({"candidates": {"a": [BANDS | {"widht": 5}]}}, InputError, "Did you mean 'width'"),
        ({"estimands": [{"by": ["constant"]}]}, InputError, "no variance"),
    ],
)
def test_bad_requests(sample, keys, options, error, message):
    with pytest.raises(error, match=message):
        choose(sample.assign(constant=1), keys, **options)
