"""Partial synthesis: what stays real, what the draws keep, and how analysts pool them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError
from offstat.cli.main import main
from offstat.protect.risk.guessing import unsynthesized, with_guesses
from offstat.protect.risk.intruder import Exposure

pytestmark = pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")

KEYS = ["age", "sex", "region", "marital", "activity"]
SECRET = "0123456789abcdef0123456789abcdef"


@pytest.fixture(scope="module")
def data():
    return offstat.generate_survey(records=3000, seed=5)[[*KEYS, "tenure", "income", "household"]]


@pytest.fixture(scope="module")
def release(data):
    edits = ["age >= 18 or marital != 'married'"]
    return offstat.synthesize(
        data, keys=KEYS, given=["tenure", "income"], edits=edits, copies=4, secret=SECRET
    )


def changed(copy, data, keys=KEYS):
    return (copy[keys].astype(str) != data[keys].astype(str)).any(axis=1)


def test_only_rare_records_change_and_no_blank_is_left(release, data):
    is_rare = data.groupby(KEYS, observed=True)["age"].transform("size") < 3
    copies = offstat.complete(release)
    assert len(copies) == 4
    for copy in copies:
        assert copy[KEYS].notna().all(axis=None)
        assert changed(copy, data)[is_rare].mean() > 0.9
        assert not changed(copy, data)[~is_rare].any()
        assert not copy.eval("age < 18 and marital == 'married'").any()
        assert copy.eval("age > 16 and activity == 'child'").sum() < 3
        assert copy["income"].equals(data["income"])
    assert not changed(release.data, copies[0]).any()
    assert changed(copies[0], copies[1])[is_rare].mean() > 0.9


def test_one_copy_keeps_a_rare_groups_figures_where_blanks_lose_them(release, data):
    def figures(x):
        young = x[x["age"].astype(float).between(16, 29).fillna(False)]
        students = (young["activity"] == "studying").mean()
        return students, np.corrcoef(x["age"].astype(float).fillna(40), x["income"])[0, 1]

    true = np.array(figures(data))
    assert np.abs(figures(release.data) - true).max() < 0.04
    assert np.abs(figures(offstat.suppress(data, keys=KEYS).data) - true).max() > 0.08


def test_estimates_follow_the_rule_for_partial_synthesis(release):
    for analyse in (
        lambda x: offstat.mean(x, column="income", by=["sex"]),
        lambda x: offstat.regress(x, formula="income ~ age + sex"),
        lambda x: offstat.tabulate(x, by=["sex", "tenure"]),
    ):
        fits = pd.concat([analyse(copy).summary() for copy in offstat.complete(release)])
        by_term = fits.groupby(level=list(range(fits.index.nlevels)), sort=False)
        variance = by_term["sd"].agg(lambda x: np.mean(x**2)) + by_term["estimate"].var() / 4
        pooled = analyse(release).summary().reindex(variance.index)
        assert pooled["estimate"].to_numpy() == pytest.approx(by_term["estimate"].mean())
        assert pooled["sd"].to_numpy() == pytest.approx(np.sqrt(variance), rel=0.01)


def test_a_column_that_the_draws_ignored_is_not_related_to_them(data):
    release = offstat.synthesize(data[[*KEYS, "tenure", "income"]], keys=KEYS, given=["tenure"])
    with pytest.raises(InputError, match="income"):
        offstat.mean(release, column="income", by=["sex"])


def test_the_saved_release_has_every_copy_and_no_true_key(release, data, tmp_path):
    release.save(tmp_path / "out", columns=["tenure"])
    loaded = offstat.load_release(tmp_path / "out")
    rows = [
        sorted(map(tuple, pd.concat(offstat.complete(x), axis=1)[KEYS].astype(str).to_numpy()))
        for x in (release, loaded)
    ]
    assert rows[0] == rows[1]
    assert "income" not in (tmp_path / "out" / "datapackage.json").read_text("utf-8")
    assert pd.read_csv(tmp_path / "out" / "data.csv").notna().all(axis=None)


def test_a_level_that_few_hold_is_never_drawn(data):
    marked = data.assign(marital=data["marital"].astype(str).mask(data.index < 2, "MARKER"))
    release = offstat.synthesize(marked, keys=KEYS, given=[], copies=2)
    assert not any((copy["marital"] == "MARKER").any() for copy in offstat.complete(release))


def test_true_risk_over_all_copies_is_below_suppressions(people, sample, keys):
    right = [
        offstat.audit_release(release, sample, keys=keys, register=people, seed=1).matches.iloc[0]
        for release in (
            offstat.synthesize(sample, keys=keys, given=["tenure"], secret=SECRET),
            offstat.suppress(sample, keys=keys),
        )
    ]
    assert 0 < right[0]["right_matches"] < right[1]["right_matches"]


def test_rosters_are_redrawn_whole_and_members_share_a_region(data):
    data = data[data.groupby("household")["age"].transform("size") < 5][:1500]
    data = data[data["household"] < data["household"].max()].assign(age=data["age"] // 20)
    keys = ["region", "age", "sex"]
    options = {"household": "household", "publish_households": True, "given": [], "copies": 2}
    for copy in offstat.complete(offstat.synthesize(data, keys=keys, **options, secret=SECRET)):
        assert copy.groupby("household")["region"].nunique().max() == 1
        assert 0.1 < changed(copy, data, keys).mean() < 0.9


def test_bad_input(data, release):
    for source, options, cause in (
        (data, {"copies": 1}, "copies"),
        (data, {"locked": ["tenure"]}, "tenure"),
        (data, {"keys": ["income", "sex"]}, "'income'.*Recode"),
        (release, {}, "already"),
    ):
        with pytest.raises(InputError, match=cause):
            offstat.synthesize(source, **{"keys": KEYS, **options})


def test_it_wins_the_ladder_if_the_limits_allow_it(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data[:1500].to_csv("survey.csv", index=False)
    (tmp_path / "job.toml").write_text(
        "data = 'survey.csv'\nkeys = ['sex', 'region', 'marital', 'activity']\nkeep = ['tenure']\n"
        "population = 500_000\n[limits]\ncorrect = 0.01\nblanks = 0\nredrawn = 0.5"
    )
    assert main(["publish", "job.toml", "--out", "out"]) == 0
    candidates = pd.read_csv("out/confidential/candidates.csv")
    assert "synthetic" in candidates.query("chosen")["name"].item()
    assert pd.read_csv("out/public/data.csv").notna().all(axis=None)
    assert "partial synthesis" in (tmp_path / "out/public/analyse.R").read_text()
    assert offstat.tabulate("out/public", by=["marital"]).table["imputed"].max() > 0
    with pytest.raises(offstat.UnsafeError, match="cannot be corrected"):
        offstat.publish("job.toml", out="second", corrects="out")


def test_the_copies_together_do_not_number_unpublished_households(data):
    data = data[:900].assign(area=data["household"] * 7919 % 60)
    release = offstat.synthesize(
        data, keys=["area", "tenure"], given=[], household="household", secret=SECRET
    )
    is_redrawn = release.table.frame["area"].isna()
    draws = np.stack([copy["area"] for copy in offstat.complete(release)], axis=1)
    is_later_member = data["household"].duplicated() & is_redrawn
    is_as_before = (draws == np.roll(draws, 1, axis=0)).all(axis=1)
    assert is_later_member.sum() > 30
    assert is_as_before[is_later_member].mean() < 0.1


def test_right_draws_count_for_an_intruder_who_knows_the_sample(release, data):
    truth = unsynthesized(release).table
    columns = {name: truth.categories(name) for name in release.draws}
    draws = {name: replace(x, codes=np.tile(x.codes, (2, 1))) for name, x in columns.items()}
    groups, none = len(release.table.frame[KEYS].drop_duplicates()), np.zeros(len(data))
    real = Exposure(correct=0, bound=0, claims=0, if_known=groups, risk=none)
    found = with_guesses(real, real, replace(release, draws=draws), KEYS, None)
    assert found.if_known == pytest.approx(len(data[KEYS].drop_duplicates()))
