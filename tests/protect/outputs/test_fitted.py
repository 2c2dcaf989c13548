import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.cluster import DBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from offstat import InputError, check_output
from offstat.protect.outputs import leverages

AMOUNTS = ["sales", "wages", "assets", "debt"]


@pytest.fixture
def firms(firms):
    return firms.assign(one=(np.arange(600) == 17) * 1.0, big=(firms["sales"] > 9000) * 1)


def check(firms, model, **options):
    return check_output(firms, output=model, **{"confidential": ["sales"], **options})


@pytest.mark.parametrize(
    "fit",
    [
        lambda data, terms: smf.ols(f"sales ~ {'+'.join(terms)}", data).fit(),
        lambda data, terms: smf.ols(f"np.log(sales) ~ {'+'.join(terms)}", data[5:]).fit(),
        lambda data, terms: sm.OLS(data["sales"].to_numpy(), data[terms].to_numpy()).fit(),
        lambda data, terms: smf.glm(
            f"sales ~ {'+'.join(terms)}",
            data.assign(debt=np.log(data["debt"])),
            family=sm.families.Poisson(),
        ).fit(),
        lambda data, terms: LinearRegression().fit(data[terms], data["sales"]),
        lambda data, terms: make_pipeline(StandardScaler(), LinearRegression()).fit(
            data[terms], np.sqrt(data["sales"])
        ),
    ],
)
def test_a_model_passes_until_it_has_a_dummy(firms, fit):
    assert check(firms, fit(firms, ["debt"])).verdict == "pass"
    found = check(firms, fit(firms, ["debt", "one"]))
    assert found.verdict == "refuse"
    assert found.records.query("test == 'model'").index.tolist() == [firms.index[17]]


@pytest.mark.parametrize(("size", "verdict"), [(1, "refuse"), (2, "review"), (3, "pass")])
def test_leverage_is_that_of_a_group(firms, size, verdict):
    fit = smf.ols("sales ~ few", firms.assign(few=np.arange(600) < size)).fit()
    assert check(firms, fit).verdict == verdict


def test_leverage_counts_only_if_the_outcome_may_be_confidential(firms):
    firms["root"] = np.sqrt(firms["sales"])
    assert check(firms, smf.ols("debt ~ assets + one", firms).fit()).verdict == "pass"
    assert check(firms, smf.ols("root ~ assets + one", firms).fit()).verdict == "refuse"


def test_weights_count_towards_leverage(firms):
    weights = 1 + 1e4 * firms["one"]
    fit = smf.glm(
        "sales ~ np.log(debt)", firms, family=sm.families.Poisson(), var_weights=weights
    ).fit()
    assert leverages.of_statsmodels(fit, 600) == pytest.approx(fit.get_hat_matrix_diag(), abs=1e-6)
    assert check(firms, fit).verdict == "refuse"


def test_a_random_intercept_for_one_record_is_refused(firms):
    groups = np.where(firms["one"], 12, np.arange(600) % 12)
    firms["level"] = np.log(firms["sales"]) + 3 * groups
    found = check(
        firms, smf.mixedlm("level ~ 1", firms, groups=groups).fit(), confidential=["level"]
    )
    assert found.records.query("test == 'model'").index.tolist() == [firms.index[17]]


@pytest.mark.parametrize(
    ("model", "verdict"),
    [
        (DecisionTreeRegressor(max_depth=6), "refuse"),
        (DecisionTreeRegressor(min_samples_leaf=30), "pass"),
        (RandomForestRegressor(10, random_state=0), "refuse"),
        (RandomForestRegressor(10, min_samples_leaf=30, random_state=0), "pass"),
        (GradientBoostingRegressor(max_depth=4), "refuse"),
        (GradientBoostingRegressor(n_estimators=20, min_samples_leaf=30), "pass"),
        (KNeighborsRegressor(20, weights="distance"), "refuse"),
        (KNeighborsRegressor(20), "pass"),
    ],
)
def test_a_leaf_or_neighbourhood_of_one_is_refused(firms, model, verdict):
    found = check(firms, model.fit(firms[["debt"]], np.sqrt(firms["sales"])))
    assert found.verdict == verdict
    assert ("model" in set(found.records["test"])) == (verdict == "refuse")


def test_other_models(firms):
    scaled = make_pipeline(StandardScaler(), PCA(4)).fit(firms[AMOUNTS])
    clusters = KMeans(12, n_init=1, random_state=0).fit(firms[["sales"]].to_numpy())
    tree = DecisionTreeRegressor().fit(firms[["debt"]], firms["sales"])
    for model in (
        scaled,
        tree,
        sm.PCA(firms[AMOUNTS]),
        (fit := smf.ols("sales ~ debt", firms).fit(), fit.resid),
    ):
        assert check(firms, model).verdict == "refuse"
    assert check(firms, clusters, features=["sales"]).variables.at["sales", "r2_raw"] > 0.95
    assert check(firms, smf.logit("big ~ debt", firms).fit(disp=0)).verdict == "pass"
    assert (
        check(firms, sm.MNLogit(firms["region"], np.log(firms[["debt"]])).fit(disp=0)).verdict
        == "pass"
    )


def test_models_that_cannot_be_matched_are_errors(firms):
    numbered, scaled = firms.reset_index(drop=True), firms[AMOUNTS] / firms[AMOUNTS].std()
    for model in (
        smf.ols("sales ~ debt", numbered.sample(frac=1).reset_index(drop=True)).fit(),
        smf.ols("sales ~ debt", numbered),
        sm.OLS(firms["sales"].to_numpy()[::-1], firms[["debt"]].to_numpy()).fit(),
        PCA(2).fit(firms[AMOUNTS].to_numpy()),
        PCA(2).fit(scaled),
        KMeans(3, n_init=1).fit(scaled),
        DBSCAN().fit(firms[AMOUNTS]),
    ):
        with pytest.raises(InputError):
            check(numbered, model)
