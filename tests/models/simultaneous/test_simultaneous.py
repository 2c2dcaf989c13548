import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import offstat
from offstat import InputError, OffstatWarning
from offstat.cli.main import main

LINEAR = ["y ~ x + w", "x ~ z + v + w"]
PROBIT = ["d ~ z + w", "u ~ d + w"]


@pytest.fixture(scope="module")
def data():
    """x and d are chosen, and share an unobserved cause with y and u."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(1000, 3)), columns=["z", "v", "w"])
    first, second = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 1000).T
    frame["x"] = 10 + frame.z + 0.5 * frame.v + frame.w + first
    frame["y"] = 3 + 2 * frame.x - frame.w + second
    frame["d"] = (frame.z + first > 0) * 1
    frame["u"] = 5 - 2 * frame.d + frame.w + second
    return frame.assign(g=rng.choice(["north", "south"], 1000))


@pytest.fixture(scope="module")
def linear(data):
    return offstat.simultaneous(data, equations=LINEAR, seed=1)


@pytest.fixture(scope="module")
def probit(data):
    return offstat.simultaneous(data, equations=PROBIT, seed=1, workers=1)


def trap(seed):
    rng = np.random.default_rng(seed)
    z = rng.integers(0, 2, 3000)
    x = 0.3 * z - 0.15 + rng.normal(size=3000) > 0
    y = (rng.random(3000) < 0.65 - 0.15 * x) * rng.normal(40, 10, 3000)
    return pd.DataFrame({"x": x, "y": y, "z": z})


def test_the_effect_is_recovered_where_least_squares_fails(linear, probit):
    for fit, name, truth in ((linear, "y:x", 2), (probit, "u:d", -2)):
        row = fit.effects.loc[name]
        assert abs(row.estimate - truth) < 3 * row.sd < abs(row.ols - truth)
        assert fit.bayes_factor() < 0.01
        assert fit.bayes_factors.loc["exogeneity", "is_upper_bound"]
    assert "sd(d)" not in probit.summary().index
    assert not probit.cautions


def test_classical_estimates_match_their_formulas(data, linear):
    x, z = (np.c_[np.ones(1000), data[names]] for names in (["x", "w"], ["w", "z", "v"]))

    def squares(design, y):
        return np.linalg.lstsq(design, y)[1][0]

    hat = z @ np.linalg.lstsq(z, x)[0]
    b = np.linalg.lstsq(hat, data.y)[0]
    e = data.y - x @ b
    row = linear.classical.loc["y:x"]
    assert row.ols == pytest.approx(np.linalg.lstsq(x, data.y)[0][1])
    assert row.two_stage == pytest.approx(b[1])
    assert row.two_stage_sd**2 == pytest.approx(e @ e / 997 * np.linalg.inv(hat.T @ hat)[1, 1])
    f = (squares(z[:, :2], data.x) / squares(z, data.x) - 1) * 996 / 2
    assert [row.first_stage_f, row.conditional_f] == pytest.approx([f, f])
    assert row.sargan_p == pytest.approx(stats.chi2.sf(1000 * (1 - squares(z, e) / (e @ e)), 1))


def test_the_trap_of_a_probit_input_is_avoided_and_explained():
    with pytest.warns(OffstatWarning, match="treat x as linear"):
        fit = offstat.simultaneous(trap(1), equations=["x ~ z", "y ~ x"], seed=1)
    row = fit.summary().loc["y:x"]
    assert row.lower < -6 < row.upper < 20
    assert fit.modes["y:x"].iloc[0] < -50
    assert fit.modes["y:x"].between(-15, 5).any()
    assert "highest mode" in fit.finding()


@pytest.mark.parametrize("reason", ["are not normal", "variance that depends on d"])
def test_a_probit_that_owes_its_precision_to_a_false_model_does_not_lead(data, reason):
    first, own, more = np.random.default_rng(1).normal(size=(3, 1000))
    d = (0.3 * data.z + first > 0.5) * 1
    errors = np.exp(0.2 * first + own / 2) if "normal" in reason else own + 0.9 * d * more
    with pytest.warns(OffstatWarning, match=f"treat d as linear.*{reason}"):
        fit = offstat.simultaneous(
            data.assign(d=d, u=errors), equations=["d ~ z", "u ~ d"], seed=1, workers=1
        )
    assert fit.effects["sd"].item() > fit.effects["probit_sd"].item()


def test_a_weak_instrument_is_reported(data):
    weak = data.assign(z=np.random.default_rng(0).normal(size=1000))
    with pytest.warns(OffstatWarning, match="weak for y:x"):
        fit = offstat.simultaneous(weak, equations=["x ~ z", "y ~ x"], seed=1)
    assert "weak" in fit.finding()


def test_units_and_workers_change_nothing(data, linear, probit):
    moved = data.assign(y=1e6 * data.y, x=(data.x + 5000) / 1000)
    found = offstat.simultaneous(moved, equations=LINEAR, seed=1).summary()
    assert (found.loc["y:x"] / 1e9).tolist() == pytest.approx(linear.summary().loc["y:x"].tolist())
    worded = data.assign(d=data.d.map({0: "no", 1: "yes"}))
    again = offstat.simultaneous(worded, equations=PROBIT, seed=1, workers=2)
    assert (again.posterior.draws["u:d[T.yes]"] == probit.posterior.draws["u:d"]).all()
    assert again.predict(pd.DataFrame({"d": ["yes"], "w": 0})).estimate.item() == pytest.approx(
        3, abs=0.2
    )


def test_interactions_and_equations_without_an_intercept(data):
    bent = data.assign(y=data.y + 0.5 * data.x * (data.g == "south"))
    fit = offstat.simultaneous(bent, equations=["x ~ 0 + g + z + w", "y ~ x * g + w"], seed=1)
    found = fit.summary().loc[["x:g[north]", "y:x", "y:x:g[T.south]"]]
    assert ((found.estimate - [10, 2, 0.5]).abs() < 3 * found.sd).all()
    assert fit.predict(pd.DataFrame({"g": ["south"], "z": 0, "w": 0})).estimate.tolist() == (
        pytest.approx([10, 28], abs=0.4)
    )


def test_restrictions_are_favoured_only_when_true(data):
    true = offstat.simultaneous(data, equations=LINEAR, restrictions=["y:v"], seed=1)
    assert true.bayes_factor(["y:v"]) == true.bayes_factors["bayes_factor"]["restrictions"] > 10
    assert "favour the restrictions" in true.finding()
    false = offstat.simultaneous(data.assign(y=data.y + 0.3 * data.v), equations=LINEAR, seed=1)
    assert false.bayes_factor(["y:v"]) < 0.1
    with pytest.raises(InputError, match="not identified"):
        true.bayes_factor(["y:v", "y:z"])


def test_a_coefficients_bayes_factor_uses_the_users_prior(data):
    fit = offstat.simultaneous(
        data, equations=["y ~ x + w + z + g"], priors={"y:g[T.south]": [1, 2]}, seed=1
    )
    mean, sd = fit.summary().loc["y:g[T.south]", ["estimate", "sd"]]
    exact = stats.norm.pdf(0, mean, sd) / stats.norm.pdf(0, 1, 2)
    assert fit.bayes_factor(["y:g[T.south]"]) == pytest.approx(exact, rel=0.1)


def test_setting_an_input_keeps_its_error_out(probit):
    draws, new = probit.posterior.draws, pd.DataFrame({"z": [0.5, -1], "w": 1.0}, index=["p", "q"])
    level = (draws["u:Intercept"] + draws["u:w"]).mean()
    chosen = probit.predict(new.assign(d=[0, 1], u=99)).xs("u", level="outcome")
    assert chosen.estimate.tolist() == pytest.approx([level, level + draws["u:d"].mean()], abs=0.01)
    assert chosen["sd"].tolist() == pytest.approx([draws["sd(u)"].mean()] * 2, rel=0.02)
    chance = special.ndtr(draws["d:Intercept"] + draws["d:w"] + 0.5 * draws["d:z"])
    free = probit.predict(new).loc["p"]
    assert free.loc["d", ["estimate", "sd"]].tolist() == pytest.approx(
        [chance.mean(), chance.std()], abs=0.002
    )
    assert free.estimate["u"] == pytest.approx(level + (chance * draws["u:d"]).mean(), abs=0.03)
    with pytest.raises(InputError, match="Set it to 0 or 1"):
        probit.predict(new.assign(d=2))


def test_a_probability_allows_for_an_input_that_is_not_set(data):
    fit = offstat.simultaneous(
        data.assign(b=data.y > 23), equations=["x ~ z", "b ~ x"], seed=1, workers=1
    )
    draws = fit.posterior.draws
    mean = draws["b:Intercept"] + draws["b:x"] * (draws["x:Intercept"] + 0.4 * draws["x:z"])
    part = draws["b:x"] * draws["sd(x)"]
    exact = special.ndtr(mean / np.sqrt(1 + part**2 + 2 * part * draws["corr(x, b)"]))
    found = fit.predict(pd.DataFrame({"z": [0.4]})).loc[0, "b"]
    assert [found.estimate, found.sd] == pytest.approx([exact.mean(), exact.std()], abs=0.005)


def test_densities_move_with_the_input_and_the_prior_is_wide(probit):
    means = []
    for d in (0, 1):
        x, posterior, prior = probit.densities({"d": d, "w": 0}).loc["u"].to_numpy().T
        assert np.trapezoid(posterior, x) == pytest.approx(1, abs=0.002)
        assert 0.2 < np.trapezoid(prior, x) < 0.8
        means.append(np.trapezoid(x * posterior, x))
    assert means[1] - means[0] == pytest.approx(probit.summary().estimate["u:d"], abs=0.03)


def test_groups_are_fitted_apart(data, tmp_path):
    south = data.g == "south"
    split = data.assign(y=data.y + south * data.x, k=south * (data.v > 0))
    fit = offstat.simultaneous(split, equations=[f"{x} + k" for x in LINEAR], by="g", seed=1)
    assert fit.summary().estimate[:, "y:x"].tolist() == pytest.approx([2, 3], abs=0.15)
    assert "Where g is north: No row has k" in fit.finding()
    assert fit.bayes_factor()["south"] == fit.groups["south"].bayes_factor()
    new = pd.DataFrame({"g": ["south", "north"], "x": 10, "w": 0, "k": 0})
    assert fit.predict(new).estimate.tolist() == pytest.approx([33, 23], abs=0.3)
    assert "south, y:x" in fit.posterior.diagnostics().index
    fit.save(tmp_path / "fit")
    assert set(pd.read_csv(tmp_path / "fit" / "densities.csv")["g"]) == {"north", "south"}


def test_blanks_are_dropped_only_on_request_and_counted(data):
    gappy = data.assign(y=data.y.mask(data.index < 7))
    with pytest.raises(InputError, match=r"'y' is blank in 7 rows.*drop_blanks"):
        offstat.simultaneous(gappy, equations=LINEAR)
    finding = offstat.simultaneous(gappy, equations=LINEAR, drop_blanks=True, seed=1).finding()
    assert "993 rows. It leaves out 7 rows" in finding


def test_uncorrelated_errors_can_identify_a_system(data):
    rng = np.random.default_rng(1)
    m = data.x + rng.normal(size=1000)
    door = data.assign(m=m, y=data.y - 2 * data.x + m)
    fit = offstat.simultaneous(
        door,
        equations=["x ~ w", "m ~ x", "y ~ m + w"],
        uncorrelated=[["x", "m"], ["m", "y"]],
        seed=1,
    )
    assert fit.effects.loc["y:m", ["estimate", "two_stage"]].tolist() == pytest.approx(
        [1, 1], abs=0.08
    )


@pytest.mark.parametrize(
    ("equations", "options", "message"),
    [
        (["x ~ y + z", "y ~ x + w"], {}, "cycle: . -> . -> ."),
        (["x ~ x + z"], {}, "cycle"),
        (["x ~ z", "x ~ w"], {}, "two equations"),
        (["x ~ w", "y ~ x + w"], {}, "y is not identified: x needs an instrument, and it has none"),
        (["d ~ w", "u ~ d + w"], {}, "not identified"),
        (
            ["x ~ z + v + w", "u ~ w", "y ~ x + u + w"],
            {},
            "x and u need 2 instruments, and it has 1",
        ),
        (["x ~ z + w + both"], {}, "both is collinear with z and w"),
        (["x ~ z + same"], {}, "same never varies"),
        (["same ~ z"], {}, "never varies"),
        (["both ~ z + w"], {}, "determine the outcome both"),
        (["high ~ z + w"], {}, "perfect separation.* from z\\."),
        (["d ~ w + rare"], {}, "perfect separation.* from rare\\."),
        (["x ~ z", "y ~ log(x)"], {}, "Spell an outcome"),
        (["three ~ z"], {}, "two levels"),
        (["x ~ zz"], {}, "no column 'zz'"),
        ("x ~ z", {}, "must be a list"),
        (LINEAR, {"priors": {"y:z": [0, 1]}}, "no coefficient 'y:z'"),
        (LINEAR, {"priors": {"y:x": [0, 0]}}, "positive sd"),
        (LINEAR, {"uncorrelated": [["x", "w"]]}, "no outcome 'w'"),
        (LINEAR, {"restrictions": ["y:w"]}, "already has"),
        (LINEAR, {"by": "u"}, "over 100 groups"),
        (["d ~ z", "u ~ d"], {"by": "rare"}, "Where rare is 1: .*d never varies"),
        (["y ~ C(x)"], {}, "over 500 coefficients"),
    ],
)
def test_bad_input_names_its_cause(data, equations, options, message):
    data = data.assign(
        both=data.z + data.w,
        same=4,
        high=data.z > 0,
        rare=data.d * (data.v > 1),
        three=pd.cut(data.v, 3).astype(str),
    )
    if "by" in options:
        data["rare"] = 2 - data["rare"]
    with pytest.raises(InputError, match=message):
        offstat.simultaneous(data, equations=equations, **options)


def test_a_prior_may_hold_a_term_that_separates(data):
    rare = data.assign(rare=data.d * (data.v > 1))
    fit = offstat.simultaneous(
        rare, equations=["d ~ rare"], priors={"d:rare": [0, 1]}, seed=1, workers=1
    )
    assert 1.5 < fit.summary().estimate["d:rare"] < 3.5


def test_the_command_prints_the_same_summary(data, linear, tmp_path, capsys):
    data.to_csv(tmp_path / "d.csv", index=False)
    words = [str(tmp_path / "d.csv"), "--equations", ", ".join(LINEAR), "--seed", "1", "--json"]
    assert main(["simultaneous", *words]) == 0
    rows = json.loads(capsys.readouterr().out)["summary"]
    assert [row["estimate"] for row in rows] == pytest.approx(linear.summary().estimate.tolist())
