"""The audit finds planted leaks, passes a sound release, and counts matches as a register would."""

import json

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError, UnsafeError
from offstat.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")


def shuffled(frame):
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def audit(public, original, keys, **options):
    return offstat.audit_release(public, original, keys=keys, seed=1, **options)


def restored(result):
    """By restored column and what gives it away, the number of values."""
    found = result.findings.query("check == 'restored'")
    return found.set_index(["column", "source"])["records"].to_dict()


@pytest.fixture
def safe(survey, keys):
    """The suppressed keys and a harmless column, as another tool might leave them."""
    return offstat.suppress(survey, keys=keys).data[[*keys, "tenure"]]


def test_a_sound_file_passes_in_memory_saved_and_as_a_plain_table(survey, keys, safe, tmp_path):
    release = offstat.suppress(survey, keys=keys)
    release.save(tmp_path / "public", columns=["tenure"])
    results = [audit(x, survey, keys) for x in (release, tmp_path / "public", shuffled(safe))]
    assert [x.verdict for x in results] == ["pass"] * 3
    assert [x.restored for x in results] == [0] * 3
    assert np.ptp([x.matches["right_matches"].iloc[0] for x in results]) < 1


def test_a_weight_that_gives_the_region(survey, keys, safe):
    result = audit(shuffled(safe.assign(weight=survey["weight"])), survey, keys)
    assert result.verdict == "refuse"
    assert restored(result)["region", "weight"] == safe["region"].isna().sum() > 0


def test_a_total_that_gives_a_top_coded_part(survey):
    original = survey[["sex", "income", "housing_benefit"]].eval("total = income + housing_benefit")
    public = original.assign(income=original["income"].clip(upper=60_000))
    result = audit(shuffled(public), original, ["sex"])
    assert result.verdict == "refuse"
    assert [*restored(result).values()] == [(survey["income"] > 60_000).sum()]
    assert "total" in result.refusal
    without = public.drop(columns="total")
    assert audit(shuffled(without), original, ["sex"]).restored == 0


def test_a_weighted_sum_that_gives_noisy_amounts_back():
    rng = np.random.default_rng(0)
    original = pd.DataFrame({"pay": rng.lognormal(9, 1, 600), "rent": rng.lognormal(8, 1, 600)})
    original = original.assign(sex=rng.integers(0, 2, 600)).eval("tax = 0.31 * pay - 0.17 * rent")
    public = original.assign(pay=original["pay"] * rng.lognormal(0, 0.2, 600))
    assert [column for column, _ in restored(audit(shuffled(public), original, ["sex"]))] == ["pay"]


def test_a_unique_roster_among_people_who_are_not_unique():
    couples = [(home, age, sex) for home in range(40) for age, sex in ((30, "f"), (60, "m"))]
    original = pd.DataFrame([*couples, (40, 30, "f"), (40, 30, "f")], columns=["h", "age", "sex"])
    order = np.random.default_rng(0).permutation(41)
    public = original.assign(h=order[original["h"]]).sort_values("h")
    result = audit(public, original, ["age", "sex"], household="h", register=original)
    assert result.verdict == "refuse"
    assert result.matches["singled_out"].iloc[0] == 2
    loose = shuffled(public.drop(columns="h"))
    assert audit(loose, original, ["age", "sex"], register=original).verdict == "pass"


def test_other_members_give_a_blank_away(survey):
    original = survey[["household", "region", "sex"]]
    hidden = original.duplicated("household") & (original.index % 9 == 0)
    public = original.assign(region=original["region"].mask(hidden))
    result = audit(public, original, ["region", "sex"], household="household")
    assert restored(result)["region", "other household members"] == hidden.sum()


def test_a_blank_with_one_possible_value():
    rows = [("North", "f")] * 30 + [("South", "f")] * 30 + [("South", "m")] * 30
    original = pd.DataFrame([*rows, ("North", "m")], columns=["region", "sex"])
    public = original.assign(sex=original["sex"].mask(original.index == 90))
    result = audit(shuffled(public), original, ["region", "sex"])
    assert result.verdict == "refuse"
    assert restored(result) == {("sex", "the mechanism, which leaves only one possible value"): 1}


def test_a_label_that_names_the_hidden_level():
    original = pd.DataFrame({"job": ["clerk", "nurse"] * 30 + ["judge"], "sex": "f"})
    jobs = pd.Categorical(original["job"].mask(original.index == 60), ["clerk", "nurse", "judge"])
    result = audit(shuffled(original.assign(job=jobs)), original, ["job", "sex"])
    assert restored(result)["job", "its labels"] == 1


def test_the_inputs_order_asks_for_review(survey, keys, safe):
    for public in (safe, safe[::-1]):
        result = audit(public, survey, keys)
        assert (result.verdict, [*result.findings["check"]]) == ("review", ["row order"])


def test_rows_sorted_by_a_key_give_its_blanks_back(survey, keys, safe):
    public = shuffled(safe.assign(true=survey["region"])).sort_values("true", kind="stable")
    result = audit(public.drop(columns="true"), survey, keys)
    assert restored(result)["region", "the order of the rows"] > 0.8 * safe["region"].isna().sum()


def test_right_matches_equal_a_plain_count_in_the_register(people, sample, keys):
    sizes = people.groupby(keys, observed=True)["age"].transform("size")[sample.index]
    result = audit(shuffled(sample[keys]), sample, keys, register=people, population=len(people))
    found = result.matches.iloc[0]
    assert found["right_matches"] == pytest.approx((1 / sizes).sum(), rel=0.02)
    assert found["predicted"] == pytest.approx((1 / sizes).sum(), rel=0.15)
    assert (found["singled_out"], result.verdict) == ((sizes == 1).sum(), "refuse")


def test_errors_in_the_register_make_matches_false(people, sample, keys):
    register = people.assign(age=people["age"].mask(people["person"] % 2 == 0, people["age"] ^ 1))
    public = shuffled(sample[keys])
    exact, faulty = (
        audit(public, sample, keys, register=x, id="person").matches.iloc[0]
        for x in (people, register)
    )
    assert faulty["right_matches"] < 0.7 * exact["right_matches"]
    assert faulty["falsely_singled_out"] > exact["falsely_singled_out"] == 0


def test_known_amounts_single_out_what_keys_do_not(sample):
    earners = sample[sample["income"] > 0][:500]
    public = shuffled(earners[["sex", "income"]])
    assert audit(public, earners, ["sex"], register=earners).verdict == "pass"
    for register in (earners, None):
        result = audit(public, earners, ["sex"], amounts=["income"], register=register)
        assert result.matches["singled_out"].iloc[0] > 450


def test_only_a_simulated_registers_excess_may_be_put_down_to_chance():
    rng, known = np.random.default_rng(0), {"amounts": ["pay", "rent", "tax"]}
    earners = pd.DataFrame(rng.lognormal(8, 1.5, (100, 3)), columns=known["amounts"])
    public = (earners * rng.lognormal(0, 0.01, earners.shape)).assign(sex=["f", "m"] * 50)
    earners = earners.assign(sex=public["sex"])
    for register, expected in ((None, ["review", "refuse"]), (earners, ["refuse", "refuse"])):
        first = audit(public, earners, ["sex"], **known, register=register).matches.iloc[0]
        claims = first["singled_out"] + first["falsely_singled_out"]
        verdicts = [
            audit(public, earners, ["sex"], **known, register=register, limits=limits).verdict
            for limits in ({"claims": (claims - 1) / 100, "k": 1}, {"claims": 0, "k": 1})
        ]
        assert verdicts == expected
    limits = {"claims": 0.99, "k": 1}  # exact amounts owe nothing to chance
    assert audit(shuffled(earners), earners, ["sex"], **known, limits=limits).verdict == "refuse"


def test_limits_decide_in_place_of_the_default_rule(survey, keys, safe):
    public = shuffled(safe)
    assert audit(public, survey, keys, limits={"correct": 0.5}).verdict == "pass"
    for limits in ({"correct": 0.01}, {"k": 5}):
        assert [*audit(public, survey, keys, limits=limits).findings["check"]] == [*limits]


@pytest.mark.parametrize("rows", [3000, 4000, 5000])
def test_a_file_of_other_people_is_an_error(survey, keys, rows):
    other = offstat.generate_survey(records=rows, seed=99)
    for public in (other[[*keys, "income"]], offstat.suppress(other, keys=keys)):
        with pytest.raises(InputError, match="cannot be related"):
            audit(public, survey, keys)


def test_a_file_without_a_key_and_a_register_in_other_codes_are_errors(survey, keys, safe):
    with pytest.raises(InputError, match=r"cannot be related.*marital"):
        audit(safe.drop(columns="marital"), survey, keys)
    with pytest.raises(InputError, match=r"register lacks.*'sex'"):
        audit(safe, survey, keys, register=survey.assign(sex=survey["sex"] == "male"))


def test_other_tools_bands_marks_and_letter_case(survey, keys):
    banded = survey.assign(age=pd.cut(survey["age"], range(0, 130, 10), right=False).astype(str))
    public = shuffled(offstat.suppress(banded, keys=keys).data[keys])
    tens = public["age"].astype(object).str.extract(r"(\d+)")[0].astype(float)
    spelt = public.astype(object).assign(age=[f"{x:.0f}-{x + 9:.0f}" for x in tens])
    spelt = spelt.mask(public.isna(), "*").rename(columns=str.upper)
    clean, other = (audit(x, survey, keys) for x in (public, spelt))
    assert clean.verdict == other.verdict == "pass"
    pd.testing.assert_frame_equal(clean.matches, other.matches)


def test_the_command_exits_with_3_and_keeps_its_report(survey, keys, safe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    survey.to_csv("survey.csv", index=False)
    shuffled(safe.assign(weight=survey["weight"])).to_csv("public.csv", index=False)
    line = ["audit-release", "public.csv", "survey.csv", "--keys", ",".join(keys), "--out", "a"]
    assert main(line) == 3
    assert json.loads((tmp_path / "a" / "summary.json").read_text())["verdict"] == "refuse"
    assert "restored from weight" in (tmp_path / "a" / "report.html").read_text("utf-8")


def test_a_refused_candidate_gives_way_to_the_next(sample, keys, secret, tmp_path):
    sample.to_csv(tmp_path / "survey.csv", index=False)
    job = tmp_path / "job.toml"
    job.write_text(
        f"data = 'survey.csv'\nregister = 'survey.csv'\nkeys = {keys}\npopulation = 9_000_000\n"
        "copies = 0\n[limits]\ncorrect = 0.1\n"
        "[[candidate]]\nname = 'fine'\nsteps = [{ step = 'suppress' }]\n"
        "[[candidate]]\nname = 'coarse'\n"
        "steps = [{ step = 'recode', column = 'age', width = 30 }, { step = 'suppress' }]"
    )
    choice = offstat.publish(job, out=tmp_path / "out", secret=secret)
    assert choice.chosen == "coarse"
    assert "audit refuses" in choice.candidates.at["fine", "reason"]
    assert offstat.load_release(tmp_path / "out/public").data["age"].nunique() <= 4
    assert "coarse" in (tmp_path / "out/confidential/chosen.toml").read_text("utf-8")


def test_a_register_that_breaks_a_limit_stops_publish(sample, keys, tmp_path):
    """The job claims a population of millions, and the register shows that there is none."""
    sample.to_csv(tmp_path / "survey.csv", index=False)
    job = tmp_path / "job.toml"
    job.write_text(
        f"data = 'survey.csv'\nregister = 'survey.csv'\nkeys = {keys}\npopulation = 9_000_000\n"
        "copies = 0\n[limits]\ncorrect = 0.01\n[[candidate]]\nsteps = [{ step = 'suppress' }]"
    )
    with pytest.raises(UnsafeError, match=r"audit refuses.*right matches") as caught:
        offstat.publish(job, out=tmp_path / "out")
    assert caught.value.choice.release is None
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["confidential"]
    assert "audit refuses" in (tmp_path / "out/confidential/report.html").read_text("utf-8")


def test_a_shuffled_file_with_many_blanks_of_two_levels_has_no_telling_order(sample):
    original = sample[["sex", "tenure"]].assign(tenure=np.arange(len(sample)) % 30 == 0)
    public = original.mask(np.random.default_rng(0).random(original.shape) < 0.2)
    assert audit(shuffled(public), original, ["sex", "tenure"]).restored == 0
