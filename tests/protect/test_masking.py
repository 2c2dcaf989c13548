from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import offstat
from offstat import InputError, UnsafeError
from offstat.analyse.denoising import undoing
from offstat.analyse.figures import figure
from offstat.core.secrecy import Secret

pytestmark = pytest.mark.filterwarnings("ignore:In .* the members' values are equal")


def make(homes=900, seed=1):
    rng = np.random.default_rng(seed)
    home = np.repeat(np.arange(homes), rng.integers(1, 5, homes))
    area, count = rng.choice(["east", "north", "west"], homes)[home], home.size
    wage = np.exp(9 + 0.7 * (area == "west") + 0.6 * rng.normal(size=count)).round(2)
    is_child = rng.random(count) < 0.2
    return pd.DataFrame(
        {
            "person": np.arange(count) + 1,
            "home": home,
            "area": area,
            "wage": np.where(is_child, np.nan, wage * (rng.random(count) < 0.6)),
            "profit": np.where(is_child, np.nan, (900 * rng.normal(1, 2, count)).round(2))
            * (rng.random(count) < 0.3),
            "rent": (np.exp(rng.normal(7, 1, homes)) * (rng.random(homes) < 0.5)).round(2)[home],
            "w": np.where(area == "east", 50.0, 100.0),
        }
    )


@pytest.fixture(scope="module")
def data():
    return make()


def each(**options):
    def mask(data, columns, **more):
        for column in columns:
            data = offstat.recode(data, column=column, **options, **more)
        return data

    return mask


MASKS = {
    "base": lambda data, **x: offstat.round_amounts(data, base=1000, **x),
    "digits": lambda data, **x: offstat.round_amounts(data, digits=1, **x),
    "noise": lambda data, **x: offstat.add_noise(data, sd=0.3, secret="a" * 32, **x),
    "tails": each(top_quantile=0.97, bottom_quantile=0.1, tail="mean"),
    "strata": each(top_quantile=0.95, tail="mean", by="area"),
    "groups": lambda data, **x: offstat.microaggregate(data, k=4, method="mdav", **x),
}


@pytest.mark.parametrize("mask", MASKS)
def test_zeros_signs_and_blanks_stay(data, mask, tmp_path):
    names = ["wage", "profit"]
    table = offstat.read_table(data)
    wage = table.categories("wage").blanked(
        data["wage"].isna().to_numpy(), offstat.Blank.NOT_APPLICABLE
    )
    release = MASKS[mask](table.with_column("wage", wage), columns=names)
    signs = np.sign(data[names])
    assert np.sign(release.data[names].astype(float)).equals(signs)
    assert not release.data[names].astype(float).equals(data[names])
    assert (release.table.categories("wage").reasons() == wage.reasons()).all()
    release.save(tmp_path / "out")
    assert offstat.load_release(tmp_path / "out").mechanism[0].kind == release.mechanism[0].kind
    (copy,) = offstat.complete(
        replace(release, table=release.table.select(release.named)), copies=1, seed=1
    )
    assert np.sign(copy[names].astype(float)).equals(signs)


@pytest.mark.parametrize("mask", MASKS)
def test_a_household_is_masked_once(data, mask):
    release = MASKS[mask](data, columns=["rent"], household="home")
    assert release.mechanism[0].household == "home"
    assert (release.data.groupby("home")["rent"].nunique() == 1).all()
    with pytest.raises(InputError, match=r"differ on 'wage', in [\d,]+ rows"):
        MASKS[mask](data, columns=["wage"], household="home")


def test_least_numbers_count_households(data, secret):
    top = data["rent"].drop_duplicates().nlargest(8).min()
    offstat.recode(data, column="rent", top=top, tail="mean")
    with pytest.raises(InputError, match="under 10 households"):
        offstat.recode(data, column="rent", top=top, tail="mean", household="home")
    rare = data.assign(area=data["area"].mask(data["home"] < 8, "isle"))
    assert "isle" in offstat.pram(rare, column="area").mechanism[0].levels
    release = offstat.pram(rare, column="area", keep=0.5, household="home", secret=secret)
    assert "isle" not in release.mechanism[0].levels
    assert (release.data.groupby("home")["area"].nunique(dropna=False) == 1).all()
    assert (release.data["area"] != data["area"]).mean() == pytest.approx(0.375, abs=0.07)


@given(st.floats(-1e9, 1e9).filter(lambda x: abs(x) > 1e-3), st.sampled_from([0.1, 5, 1000, None]))
def test_a_rounded_number_lies_in_its_range(x, base):
    frame = pd.DataFrame({"x": [x]})
    release = offstat.round_amounts(frame, columns=["x"], base=base, digits=None if base else 2)
    lower, upper = release.mechanism[0].edges(release.data["x"].to_numpy(float))
    assert lower[0] - 1e-9 * abs(x) <= x <= upper[0] + 1e-9 * abs(x)
    assert release.data["x"][0] * x > 0


def test_rounding_by_hand():
    frame = pd.DataFrame({"x": [0, 3, -3, 149, 150, -251, 99_960]})
    assert offstat.round_amounts(frame, columns=["x"], base=100).data["x"].tolist() == [
        0,
        100,
        -100,
        100,
        200,
        -300,
        100_000,
    ]
    assert offstat.round_amounts(frame, columns=["x"], digits=2).data["x"].tolist() == [
        0,
        3,
        -3,
        150,
        150,
        -250,
        100_000,
    ]


def test_each_stratum_gets_its_limit_and_keeps_its_total(data):
    limits = {"east": 15_000, "north": 16_000, "west": 30_000}
    coded = offstat.recode(data, column="wage", top=limits, by="area")
    assert coded.data.groupby("area")["wage"].max().to_dict() == limits
    coded = offstat.recode(data, column="wage", top=limits, by="area", tail="mean", weight="w")
    totals = (x.groupby("area")["wage"].sum().to_numpy() for x in (coded.data, data))
    assert next(totals) == pytest.approx(next(totals))
    with pytest.raises(InputError, match="no limit for the area"):
        offstat.recode(data, column="wage", top={"east": 15_000}, by="area")


def test_limits_by_stratum_cannot_give_the_stratum_away(data, tmp_path):
    coded = offstat.recode(data, column="wage", top_quantile=0.9, by="area")
    with pytest.raises(UnsafeError):
        offstat.pram(coded, column="area").save(tmp_path / "out")


def test_a_limit_that_changes_signs_is_refused(data):
    with pytest.raises(InputError, match="change the sign"):
        offstat.recode(data, column="profit", bottom=0)
    assert (
        offstat.recode(data, column="profit", bottom=0, keep_signs=False).data["profit"].min() == 0
    )


@pytest.mark.parametrize("mask", ["base", "digits", "noise", "strata"])
def test_an_edited_release_is_not_written(data, mask, tmp_path):
    release = MASKS[mask](data, columns=["wage"]).cleared_for_public()
    edited = replace(release, table=release.table.with_numbers("wage", data["wage"].to_numpy()))
    with pytest.raises(UnsafeError, match="do not match their mechanism"):
        edited.write(tmp_path / "out", Secret.of(None), force=False)


def test_record_draws_are_uniform_and_depend_on_every_part(secret):
    ids, values = np.arange(20_000).astype("S"), np.ones(20_000)
    draws = np.array(
        [
            Secret(secret).record_uniforms("a", ids, values),
            Secret(secret).record_uniforms("b", ids, values),
            Secret(secret).record_uniforms("a", ids, values + 0.01),
            Secret(secret + "0").record_uniforms("a", ids, values),
        ]
    )
    assert stats.kstest(draws[0], "uniform").pvalue > 0.001
    assert np.corrcoef(draws) == pytest.approx(np.eye(4), abs=0.03)


def test_a_corrected_edition_keeps_the_draws_of_unchanged_records(data, secret):
    def edition(frame):
        frame = offstat.add_noise(frame, columns=["wage"], id="person", secret=secret)
        frame = offstat.add_noise(frame, columns=["rent"], household="home", secret=secret)
        return offstat.pram(frame, column="area", id="person", secret=secret).data

    second = data.sample(frac=0.9, random_state=1)
    changed = second.index[second["wage"] > 0][:200]
    second.loc[changed, "wage"] += 1
    second["person"] = second["person"].astype(str).mask(second.index == changed[0], "a longer id")
    before, after = edition(data), edition(second)
    same = second.index.difference(changed)
    names = ["wage", "rent", "area"]
    assert after.loc[same, names].equals(before.loc[same, names])
    factors = (x["wage"][changed] / data["wage"][changed] for x in (before, after))
    assert abs(np.corrcoef(*factors)[0, 1]) < 0.25
    with pytest.raises(InputError, match="repeats an id"):
        offstat.add_noise(data, columns=["wage"], id="home")


def test_the_weights_that_undo_noise():
    factors, weights = undoing(0.09)
    z, chances = np.polynomial.hermite_e.hermegauss(40)
    noisy = 7 * np.exp(0.3 * z - 0.045)[:, None] * factors
    for g, tolerance in (np.square, 1e-9), (np.log, 1e-9), (np.sqrt, 1e-5), (np.reciprocal, 2e-3):
        assert chances @ g(noisy) @ weights / chances.sum() == pytest.approx(g(7.0), rel=tolerance)


@pytest.mark.parametrize("mask", ["coarse", "noise", "strata", "all three"])
def test_estimates_allow_for_the_masks(mask, secret):
    data = make(9000, seed=2)
    data = data[data["wage"] > 0]
    release = data
    if mask in ("noise", "all three"):
        release = offstat.add_noise(release, columns=["wage"], sd=0.3, secret=secret)
    if mask in ("coarse", "all three"):
        release = offstat.round_amounts(release, columns=["wage"], base=8000)
    if mask in ("strata", "all three"):
        release = offstat.recode(release, column="wage", top_quantile=0.8, by="area")
    worst = 0
    for statistic in "mean", "quantile", "poverty_rate", "gini":
        true, found, naive = (
            figure(
                x, statistic, column="wage", by=["area"], seed=1, sampling=offstat.Sampling(draws=4)
            ).summary()
            for x in (data, release, release.data)
        )
        assert (abs(found["estimate"] - true["estimate"]) < 2.5 * found["sd"]).all(), statistic
        worst = max(worst, (abs(naive["estimate"] - true["estimate"]) / true["sd"]).max())
    assert worst > 5


def test_masks_out_of_order_are_refused(data):
    rounded = offstat.round_amounts(data, columns=["wage"], base=10)
    with pytest.raises(InputError, match="Add noise first"):
        offstat.add_noise(rounded, columns=["wage"])


def test_a_rounded_flat_rate_gets_a_wide_interval(data):
    flat = data.assign(benefit=1120.0 * (data["home"] % 3 == 0))
    release = offstat.round_amounts(flat, columns=["benefit"], base=1000)
    assert not release.mechanism[0].means
    found = offstat.mean(release, column="benefit", seed=1).summary().iloc[0]
    assert found["lower"] < flat["benefit"].mean() < found["upper"]


def test_design_effects_allow_for_a_households_shared_draw(data, secret):
    release = offstat.pram(data, column="area", keep=0.5, household="home", secret=secret)
    true = offstat.tabulate(release, by=["area"], cluster="home").summary()["sd"]
    found = offstat.tabulate(release.cleared_for_public(household="home"), by=["area"])
    assert found.summary()["sd"].to_numpy() == pytest.approx(true.to_numpy(), rel=0.1)


def test_an_empty_column_can_be_masked_and_saved(data, tmp_path):
    offstat.add_noise(data.assign(wage=np.nan), columns=["wage"]).save(tmp_path / "out")
    assert offstat.load_release(tmp_path / "out").data["wage"].isna().all()


def test_a_stratum_with_few_gains_shares_the_columns_limit(data):
    is_flipped = (data["area"] == "east") & (data["profit"].abs() < 4500)
    losses = data.assign(profit=data["profit"].mask(is_flipped, -data["profit"].abs()))
    assert 0 < ((losses["area"] == "east") & (losses["profit"] > 0)).sum() < 10
    step = offstat.recode(losses, column="profit", top_quantile=0.9, by="area").mechanism[0]
    assert list(step.parts) == ["north", "west"]


@pytest.mark.parametrize(
    ("formula", "family", "truth"),
    [("y ~ x", "linear", 2), ("z ~ log(x)", "linear", 1), ("ill ~ x", "logistic", 1.5)],
)
def test_regressions_take_the_noise_out(formula, family, truth):
    rng, found, naive = np.random.default_rng(5), [], []
    for number in range(40):
        x, error = np.exp(0.5 * rng.normal(size=2000)), rng.normal(size=2000)
        ill = rng.logistic(size=2000) < 1.5 * x - 2
        data = pd.DataFrame({"x": x, "y": 2 * x + error, "z": np.log(x) + error, "ill": ill})
        release = offstat.add_noise(data, columns=["x"], sd=0.2, secret=f"{number:032}")
        for fits, source in (found, release), (naive, release.data):
            fits.append(offstat.regress(source, formula=formula, family=family).summary().iloc[1])
    found, naive = pd.DataFrame(found), pd.DataFrame(naive)
    error = found["estimate"].std() / np.sqrt(40)
    assert (
        abs(found["estimate"].mean() - truth) < 4 * error < (truth - naive["estimate"].mean()) / 2
    )
    assert found["sd"].mean() == pytest.approx(found["estimate"].std(), rel=4 / np.sqrt(2 * 40))
