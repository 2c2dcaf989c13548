import json
import pickle

import numpy as np
import pandas as pd
import pytest
import shapely

import offstat
from offstat.cli.main import main
from offstat.io.table import Table
from offstat.models.geoadditive.effects import survey_weights

FORMULA = "y ~ school + s(age)"
QUICK = offstat.Sampling(draws=300)


def at_mode(data, **options):
    return offstat.geoadditive(data, **{"formula": FORMULA, "method": "mode", **options})


@pytest.fixture(scope="module")
def fit(children):
    boxes = [shapely.box(i % 4, i // 4, i % 4 + 1, i // 4 + 1) for i in range(16)]
    shapes = offstat.Shapes(Table.of(pd.DataFrame({"area": range(16)})), np.array(boxes), None)
    return offstat.geoadditive(
        children, formula=FORMULA, area="area", neighbours=shapes, sampling=QUICK, seed=1
    )


def test_the_truth_is_recovered_and_an_area_without_rows_is_predicted(fit, children):
    new = children.sample(200, random_state=1)
    predicted = fit.predict(new)
    assert predicted.index.equals(new.index)
    assert new["true"].between(predicted["lower"], predicted["upper"]).mean() > 0.85
    assert (predicted["estimate"] - new["true"]).std() < 0.12
    assert fit.areas.loc[15, "rows"] == 0
    assert fit.areas.loc[15, "estimate"] > 0.25
    assert fit.areas["sd"].idxmax() == 15
    assert "1 area without rows: 15" in fit.finding()


def test_the_parts_are_centred_and_add_up(fit, children):
    structured, own = (fit.area_effects(x)["estimate"] for x in ("structured", "unstructured"))
    assert structured.sum() == pytest.approx(0, abs=1e-5)
    assert (structured + own).to_numpy() == pytest.approx(fit.areas["estimate"], abs=1e-6)
    curve = fit.curve("age", children["age"])["estimate"]
    assert curve.mean() == pytest.approx(0, abs=1e-9)
    assert list(fit.curves["age"]) == ["x", "estimate", "sd", "lower", "upper"]
    row, terms = children.iloc[0], fit.summary()["estimate"]
    expected = terms["Intercept"] + terms.get(f"school[T.{row['school']}]", 0) + curve[0]
    expected += fit.areas.loc[row["area"], "estimate"]
    assert fit.predict(children.head(1))["estimate"].item() == pytest.approx(expected)
    for level in (80, 95):
        table = fit.area_effects(level=level / 100)
        assert table[f"sign_{level}"].equals((table["lower"] > 0) * 1 - (table["upper"] < 0))


def test_the_mode_is_near_the_posterior_and_effect_coding_is_the_same_model(fit, children, lattice):
    plain = at_mode(children, area="area", neighbours=lattice)
    assert plain.posterior is None
    assert ((plain.areas - fit.areas)["estimate"].abs() < 0.5 * fit.areas["sd"]).all()
    coded = at_mode(children, area="area", neighbours=lattice, coding="effect")
    levels = coded.summary()["estimate"].filter(like="school")
    assert list(levels.index) == ["school[none]", "school[primary]", "school[secondary]"]
    assert levels.sum() == pytest.approx(0)
    contrast = plain.summary().loc["school[T.secondary]", "estimate"]
    assert levels.iloc[2] - levels.iloc[0] == pytest.approx(contrast)
    assert coded.predict(children)["estimate"].to_numpy() == pytest.approx(
        plain.predict(children)["estimate"]
    )


def test_areas_are_indexed_as_the_data_name_them(fit, children, lattice):
    numbers = at_mode(children, area="area", neighbours=lattice).areas
    padded = children.assign(area="0" + children["area"].astype(str))
    texts = at_mode(padded, area="area", neighbours="0" + lattice.astype(str)).areas
    assert list(numbers.index) == list(fit.areas.index) == list(range(16))
    assert texts.loc[[f"0{i}" for i in range(16)], "estimate"].to_numpy() == pytest.approx(
        numbers["estimate"], abs=1e-3
    )
    corners = shapely.bounds(fit.layers()["areas"].geometry)[:, :2]
    assert list(corners @ [1, 4]) == list(range(16))


def test_units_names_and_order_do_not_matter(children, lattice):
    options = {"formula": "y ~ x + s(age) + rw2(village)", "area": "area"}
    first = at_mode(children, neighbours=lattice, **options)
    other = children.assign(y=1e6 * children["y"] + 1e9, age=children["age"] * 1e-5 + 7)
    other = other.assign(area=99 - other["area"], x=other["x"] * 1e8).iloc[::-1]
    second = at_mode(other, neighbours=99 - lattice, **options)
    assert (second.predict(other)["estimate"].iloc[::-1].to_numpy() - 1e9) / 1e6 == pytest.approx(
        first.predict(children)["estimate"], abs=1e-4
    )


def test_a_seed_gives_one_result_on_any_number_of_workers(children):
    options = {"formula": "y ~ s(x)", "area": "area", "sampling": QUICK, "seed": 3}
    first, second = (offstat.geoadditive(children, **options, workers=n) for n in (1, 2))
    assert first.areas.equals(pickle.loads(pickle.dumps(second)).areas)


def test_a_new_cluster_widens_a_prediction(children):
    data = children.assign(
        y=children["y"] + np.random.default_rng(0).normal(size=150)[children["village"]]
    )
    fit = at_mode(data, area="area", cluster="village")
    size = fit.summary().loc["sd(cluster)", "estimate"]
    assert size == pytest.approx(1, abs=0.25)
    assert len(fit.clusters) == data["village"].nunique()
    known, new = data.head(20), data.head(20).assign(village=-1)
    assert (fit.predict(known)["sd"] < size / 2).all()
    assert (fit.predict(new)["sd"] > size).all()
    assert fit.predict(new).equals(fit.predict(new.drop(columns="village")))


def test_weights_undo_an_informative_sample_whatever_their_scale():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=20_000), "area": rng.integers(20, size=20_000)})
    data["w"] = np.where(data["y"] > 0, 3, 12)
    data = data[rng.random(20_000) < 1 / data["w"]]
    fits = [
        at_mode(data.assign(w=data["w"] * k), formula="y ~ 1", area="area", weight="w")
        for k in (1, 1000)
    ]
    assert data["y"].mean() > 0.4
    assert abs(fits[0].summary().loc["Intercept", "estimate"]) < 0.07
    assert fits[0].summary().to_numpy() == pytest.approx(fits[1].summary().to_numpy(), rel=1e-4)


def test_a_low_sampling_rate_gives_an_area_no_more_information():
    areas = np.arange(60) % 3
    assert survey_weights(10.0**areas, areas) == pytest.approx(np.ones(60))
    assert survey_weights(np.array([1.0, 3]), np.arange(2)) == pytest.approx([0.4, 1.2])


def test_a_release_gives_its_weight_and_a_randomised_column_is_refused(children, secret):
    data = children.assign(w=children["x"])
    release = offstat.pram(data, column="school", keep=0.8, secret=secret).with_design(weight="w")
    with pytest.raises(offstat.InputError, match="went through pram"):
        at_mode(release)
    expected = at_mode(data, formula="y ~ s(age)", weight="w").summary()
    assert at_mode(release, formula="y ~ s(age)").summary().equals(expected)


def test_a_releases_unpublished_clusters_widen_the_intervals(children):
    once = children[["y", "age"]].round(1)
    thrice = offstat.read_table(pd.concat([once.assign(home=range(len(once)))] * 3))
    release = offstat.Release(thrice).cleared_for_public(exact=["y", "age"], cluster="home")
    found, expected = (at_mode(x, formula="y ~ age").summary()["sd"] for x in (release, once))
    assert found["age"] == pytest.approx(expected["age"], rel=0.02)


def test_one_row_an_area_leaves_out_the_unstructured_effect(children, lattice):
    fit = at_mode(
        children.drop_duplicates("area"), formula="y ~ 1", area="area", neighbours=lattice
    )
    assert fit.parts == ["structured"]
    assert any("left out" in note for note in fit.notes)


def test_islands_and_separate_parts_are_reported(children):
    pairs = pd.DataFrame([(i, i + 1) for i in range(13) if i != 8] + [(20, 21)])
    fit = at_mode(children, area="area", neighbours=pairs, add_islands=True, spatial="structured")
    assert "3 separate parts, of 9, 5 and 2 areas" in fit.finding()
    assert "1 island, with an independent structured effect: 14" in fit.finding()
    effects = fit.area_effects("structured")["estimate"]
    assert effects.loc[:8].sum() == pytest.approx(0, abs=1e-5)
    assert effects[14] == pytest.approx(1.2 - 0.4 * (np.arange(15) // 4).mean(), abs=0.25)


def test_an_island_is_presumed_only_where_it_cannot_be_a_slip():
    listed = 1000 + 2 * np.arange(500)
    pairs = pd.DataFrame({"a": listed[:-1], "b": listed[1:]})

    def fitted(*codes, **more):
        data = pd.DataFrame({"area": np.concatenate(codes)})
        data["y"] = np.random.default_rng(0).normal(size=len(data))
        return at_mode(data, formula="y ~ 1", area="area", neighbours=pairs, **more)

    with pytest.warns(offstat.OffstatWarning, match="taken as islands: 1301"):
        fitted(listed, [1301])
    mistyped, one_of_two_mistyped = (listed[1:], [1301]), (listed, listed[1:], [1301])
    totals, many = [(listed, [code]) for code in (0, 9999, "All")], (listed, listed[:3] + 1)
    subtotal = listed, [1399]
    for codes in mistyped, one_of_two_mistyped, *totals, subtotal, many:
        with pytest.raises(offstat.InputError, match=r"not on the map.*give add_islands"):
            fitted(*codes)
    with pytest.raises(offstat.InputError, match="not on the map"):
        fitted(listed, [1301], add_islands=False)


def test_the_mode_of_small_binary_clusters_comes_with_a_warning(children):
    with pytest.warns(offstat.OffstatWarning, match="so few events"):
        at_mode(children.assign(y=children["y"] > 1), family="binomial", cluster="village")


def test_overdispersed_counts_get_an_effect_for_each_row(children):
    rng = np.random.default_rng(0)
    data = children.assign(y=rng.poisson(np.exp(rng.normal(2, 0.6, 600))), row=np.arange(600))
    found, asked = (at_mode(data, family="poisson", cluster=x) for x in (None, "row"))
    assert "each row is a cluster" in found.finding()
    assert found.summary()["sd"].tolist() == pytest.approx(asked.summary()["sd"].tolist(), rel=0.1)
    assert len(found.predict(data.head())) == 5
    with pytest.warns(offstat.OffstatWarning, match="too narrow"):
        at_mode(data, family="poisson", cluster="village")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"area": lambda d: d["area"].replace(3, 77)}, {}, "not on the map"),
        ({"age": lambda d: d["age"].mask(d.index == 4)}, {}, r"'age' is blank in 1 row \(number 5"),
        ({"y": np.nan}, {"drop_blanks": True}, "no complete row"),
        (
            {"z": lambda d: 2 * d["x"] + 1},
            {"formula": "y ~ x + z"},
            "z is collinear with Intercept",
        ),
        ({}, {"formula": "y ~ age + s(age)"}, r"s\(age\) is collinear with .*age"),
        ({"y": lambda d: d["x"] > 3}, {"formula": "y ~ x + age", "family": "binomial"}, "n: x can"),
        (
            {"y": lambda d: (d["y"] > 0.5) | (d["school"] == "primary")},
            {"family": "binomial"},
            r"separation: school\[T.primary\] can",
        ),
        (
            {"y": lambda d: d["age"] * (d["school"] != "none")},
            {"family": "poisson"},
            "separation: school",
        ),
        (
            {"y": lambda d: d["age"].between(10, 30)},
            {"family": "binomial"},
            r"separation: s\(age\) can",
        ),
        ({}, {"family": "poisson"}, "negative or fractional"),
        ({"y": lambda d: d["age"]}, {"family": "binomial"}, "above 1"),
        ({"y": lambda d: d["school"]}, {}, "must hold numbers"),
        ({"y": lambda d: np.where(d["x"] > 2, "a", "b")}, {}, "family='binomial'"),
        ({"y": 1}, {}, "never varies"),
        ({"y": lambda d: 3 * d["x"]}, {"formula": "y ~ x"}, "exactly"),
        ({"y": lambda d: d["age"] ** 2}, {}, "exactly"),
        ({"y": lambda d: np.sqrt(d["area"])}, {}, "same in all rows of each area"),
        (
            {"y": lambda d: d["village"] % 2},
            {"cluster": "village", "family": "binomial"},
            "same in all rows of each cluster",
        ),
        ({"school": "none"}, {}, "only one level"),
        ({"age": lambda d: d["age"] % 2}, {}, "too few for a curve"),
        ({"w": 0}, {"weight": "w"}, "zero or negative"),
        ({}, {"exposure": "x"}, "is for counts"),
        ({}, {"area": None}, "needs area"),
        ({}, {"neighbours": None, "spatial": "structured"}, "needs area, and neighbours"),
        ({}, {"formula": "y ~ C(area)"}, "two roles"),
        ({}, {"formula": "y ~ s(age):school"}, "interaction"),
        ({}, {"formula": "y ~ s(age) + rw1(age)"}, "two curves"),
        ({}, {"formula": "y ~ s(age, x)"}, "takes one column"),
        ({}, {"formula": "y ~ s(print(1))"}, "takes one column"),
        ({}, {"formula": "y ~ s(age, knot=5)"}, "Did you mean 'knots'"),
        ({}, {"formula": "y ~ s(age, knots=100000)"}, "from 3 to 400"),
        ({}, {"formula": "y ~ s(age, upper=5)"}, "hold all the data"),
    ],
)
def test_bad_input_is_named(children, lattice, change, options, message):
    with pytest.raises(offstat.InputError, match=message):
        at_mode(children.assign(**change), **{"area": "area", "neighbours": lattice, **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "y ~ C(level)"}, "over 300 coefficients"),
        ({"formula": "y ~ s(row, knots=400) + s(x, knots=400) + s(level, knots=200)"}, "1,000 co"),
        ({"cluster": "row", "family": "poisson"}, "over 100,000 effects"),
        ({"area": "area", "neighbours": pd.DataFrame(np.arange(1002).reshape(-1, 2))}, "500 sep"),
    ],
)
def test_a_model_past_a_limit_is_refused(options, message):
    row = np.arange(100_001 if "cluster" in options else 1002)
    data = pd.DataFrame({"row": row, "area": row, "level": row % 301, "x": row**2, "y": row % 7})
    with pytest.raises(offstat.InputError, match=message):
        at_mode(data, **{"formula": "y ~ 1", **options})


def test_rows_with_blanks_can_be_left_out_and_are_counted(children):
    fit = at_mode(children.assign(age=children["age"].mask(children.index < 7)), drop_blanks=True)
    assert "blanks: 7 rows" in fit.finding()
    assert fit.summary().equals(at_mode(children.iloc[7:]).summary())


@pytest.mark.parametrize(
    ("change", "message"),
    [({"age": 45}, "outside the range"), ({"school": "x"}, "not fitted"), ({"area": 16}, "not in")],
)
def test_a_prediction_is_not_extrapolated(fit, children, change, message):
    with pytest.raises(offstat.InputError, match=message):
        fit.predict(children.assign(**change))


def test_a_curve_can_reach_beyond_the_data(children):
    fit = at_mode(
        children.rename(columns={"x": "a b"}), formula="y ~ s(age, upper=60) + s(log(`a b`))"
    )
    assert list(fit.curves) == ["age", "log(a b)"]
    inside, outside = fit.curve("age", [30, 60])["sd"]
    assert outside > 10 * inside


def test_saving_writes_the_tables_the_layer_and_the_papers_figures(fit, tmp_path):
    fit.save(tmp_path / "fit")
    assert list(pd.read_csv(tmp_path / "fit" / "curves.csv"))[:2] == ["curve", "x"]
    layer = offstat.read_shapes(tmp_path / "fit" / "areas.gpkg")
    assert layer.table.numbers("estimate") == pytest.approx(fit.areas["estimate"])
    page = (tmp_path / "fit" / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 7
    assert "Positive at 95%" in page
    assert json.loads((tmp_path / "fit" / "summary.json").read_text())["dic"] == fit.dic


def test_the_command_predicts(children, lattice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offstat.write_table(children, "data.csv")
    offstat.write_table(lattice, "pairs.csv")
    words = "geoadditive data.csv --area area --neighbours pairs.csv --method mode --out new.csv"
    assert main([*words.split(), "--formula", FORMULA, "--predict", "data.csv"]) == 0
    expected = at_mode(children, area="area", neighbours=lattice).predict(children)
    assert pd.read_csv("new.csv")["estimate"].to_numpy() == pytest.approx(expected["estimate"])
