import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError

XS = ["x", "y", "z"]


@pytest.fixture
def firms():
    rng = np.random.default_rng(1)
    values = rng.lognormal(size=(20_000, 1)) * rng.lognormal(sigma=0.5, size=(20_000, 3))
    return pd.DataFrame(values, columns=XS).assign(kind=rng.choice(list("ab"), 20_000))


def grouped(k, **options):
    return [{"step": "microaggregate", "k": k, **options}]


@pytest.mark.parametrize(("records", "population"), [(2000, 2000), (2000, 20_000)])
def test_the_link_risk_is_near_that_of_a_real_attack(firms, records, population):
    data, people = firms[:records], firms[XS][:population].to_numpy()
    choice = offstat.choose_release(
        data,
        amounts=XS,
        population=population,
        limits={"k": 3},
        candidates={"3": grouped(3)},
        seed=1,
    )
    rows, scale = choice.release.data[XS], data[XS].std().to_numpy()
    right = 0
    for centre, members in rows.groupby(XS).groups.items():
        right += np.argmin(np.square((people - centre) / scale).sum(axis=1)) in members
    found = choice.candidates.iloc[0]
    assert (
        right * (0.9 if records < population else 1)
        <= found["linked"] + 1e-6
        <= right * (1.6 if records < population else 1.001)
    )
    assert found["close"] == pytest.approx(np.mean(np.abs(rows / data[XS] - 1) <= 0.1) * records)
    assert choice.summary().loc["correct_before", "estimate"] == pytest.approx(records)


def test_the_ladder_groups_amounts_within_the_keys(firms, tmp_path):
    offstat.write_table(firms[:2000], tmp_path / "firms.csv")
    job = f"data = 'firms.csv'\nkeys = ['kind']\namounts = {XS}\npopulation = 2000\n"
    job += "[limits]\ncorrect = 0.06\n"
    (tmp_path / "job.toml").write_text(job)
    choice = offstat.publish(tmp_path / "job.toml", out=tmp_path / "out")
    assert choice.chosen == "no recoding, k = 20"
    data = pd.read_csv(tmp_path / "out" / "public" / "data.csv")
    assert data.groupby([*XS, "kind"]).size().min() >= 20
    found, truth = (
        offstat.mean(x, column="x", by=["kind"]).summary()
        for x in (tmp_path / "out" / "public", firms[:2000])
    )
    assert found["estimate"].tolist() == pytest.approx(truth["estimate"].tolist(), rel=0.01)
    assert "within 10%" in (tmp_path / "out" / "confidential" / "report.html").read_text("utf-8")


def test_limits_and_estimands_decide(firms):
    def choose(limits, estimand):
        candidates = {
            "10": grouped(10, scatter="all"),
            "3": grouped(3, scatter="all"),
            "bare": grouped(3, scatter="none"),
            "top": [{"step": "recode", "column": name, "top": 5} for name in XS],
        }
        return offstat.choose_release(
            firms[:1000],
            amounts=XS,
            population=1000,
            limits=limits,
            candidates=candidates,
            estimands=[estimand],
            seed=1,
        )

    model = {"statistic": "regression", "formula": "y ~ x + z"}
    choice = choose({"k": 3}, model)
    table = choice.candidates
    assert choice.chosen == "3"
    assert table.loc["10", "distance"] == pytest.approx(np.sqrt(2))
    assert table.loc["bare", "distance"] > 100
    assert "k: " in table.loc["top", "reason"]
    between = table.loc[["3", "10"], "close"].mean() / 1000
    assert choose({"close": between}, {"statistic": "mean", "column": "x"}).chosen == "10"
    with pytest.raises(InputError, match="otherwise a column"):
        choose({"k": 3}, {"statistic": "mean"})


def test_a_households_amount_is_grouped_by_household(survey):
    survey["rent"] = np.random.default_rng(1).lognormal(6, 1, len(survey))[survey["household"]]
    choice = offstat.choose_release(
        survey, amounts=["rent"], weight="weight", household="household", limits={"k": 3}
    )
    assert choice.release.data.groupby("rent")["household"].nunique().min() >= 3
