import numpy as np
import pandas as pd
import pytest
from statsmodels.multivariate.factor_rotation import rotate_factors

import offstat
from offstat import InputError, factor_analysis
from offstat.cli.main import main

NAMES = ["lgturn", "inv", "asp", "vac_w1", "vac_w2", "vac_em", "sub", "sub_50"]
# Bleninger, Drechsler and Ronning (2011): the upper triangle, row by row, in units of 1e-4.
UPPER = """587 82 536 374 1193 984 513  -75 57 83 440 20 111  -3 -4 -11 15 45  9249 925 285 199
    905 222 160  641 853  7901"""
PATTERN = np.array([[0.8, 0], [0.8, 0], [0.7, 0], [0.6, 0], [0, 0.7], [0, 0.6], [0, 0.5]])


@pytest.fixture
def paper():
    upper = np.zeros((8, 8))
    upper[np.triu_indices(8, 1)] = np.array(UPPER.split(), float) / 1e4
    return pd.DataFrame(upper + upper.T + np.eye(8), NAMES, NAMES)


def implied(between=0.4):
    matrix = PATTERN @ [[1, between], [between, 1]] @ PATTERN.T
    np.fill_diagonal(matrix, 1)
    return pd.DataFrame(matrix, list("abcdefg"), list("abcdefg"))


def exactly(matrix, records=500):
    """Records whose correlations are exactly these."""
    draws = np.random.default_rng(0).normal(size=(records, len(matrix)))
    white = np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(records - 1)
    return pd.DataFrame(white @ np.linalg.cholesky(matrix).T, columns=matrix.columns)


def test_the_papers_fit(paper):
    fit = factor_analysis(paper, factors=4)
    assert fit.discrepancy <= 6.583e-5
    assert fit.uniquenesses.tolist() == pytest.approx(
        [0.0527, 0.9635, 0.9996, 0.0232, 0.1235, 0.9322, 0.3657, 0.005], abs=2e-4
    )
    assert fit.loadings.loc["lgturn"].tolist() == pytest.approx(
        [0.02, 0.035, 0.961, 0.151], abs=1e-3
    )


@pytest.mark.parametrize(("factors", "verdict"), [(1, "pass"), (2, "pass"), (4, "refuse")])
def test_the_papers_disclosure(paper, factors, verdict):
    data = exactly(paper)
    fit = factor_analysis(data, factors=factors)
    found = offstat.check_output(data, output=fit, confidential=["lgturn"])
    r2 = found.variables.at["lgturn", "r2_raw"]
    assert found.verdict == verdict
    assert r2 == pytest.approx(fit.variables.at["lgturn", "r2_from_scores"])
    assert r2 >= 0.9999 if factors == 4 else r2 < 0.02


def test_oblimin_recovers_an_exact_model():
    fit = factor_analysis(implied(), records=1000, rotation="oblimin")
    assert fit.discrepancy < 1e-12
    assert fit.loadings.to_numpy() == pytest.approx(PATTERN, abs=1e-5)
    assert fit.factor_correlations.iat[0, 1] == pytest.approx(0.4, abs=1e-5)


def test_oblimin_agrees_with_statsmodels(paper):
    plain = factor_analysis(paper, factors=3, rotation="none").loadings.to_numpy()
    theirs = rotate_factors(plain, "quartimin")[0]
    ours = factor_analysis(paper, factors=3, rotation="oblimin").loadings
    assert np.sort(ours.abs()) == pytest.approx(np.sort(np.abs(theirs)), abs=1e-4)


@pytest.mark.parametrize("rotation", ["varimax", "oblimin"])
def test_each_kind_of_score_meets_its_definition(rotation):
    data = exactly(implied())
    for method in ("bartlett", "least_squares", "regression", "components"):
        fit = factor_analysis(
            data * np.arange(1, 8) + 5, factors=2, method=method, rotation=rotation
        )
        loadings, scores = fit.loadings.to_numpy(), fit.scores.to_numpy()
        left = data.to_numpy() - scores @ loadings.T
        if method == "regression":
            structure = loadings @ fit.factor_correlations.to_numpy()
            assert data.T.to_numpy() @ scores / 499 == pytest.approx(structure)
        else:
            weights = 1 / fit.uniquenesses.to_numpy() if method == "bartlett" else 1
            assert left * weights @ loadings == pytest.approx(0, abs=1e-9)
        if method == "components":
            assert np.sum(left**2) / 499 == pytest.approx(np.linalg.eigvalsh(implied())[:5].sum())


def test_the_number_of_factors_is_found():
    data = pd.DataFrame(np.random.default_rng(1).multivariate_normal(np.zeros(7), implied(), 800))
    for method in ("bartlett", "components"):
        assert factor_analysis(data, method=method).loadings.shape == (7, 2)
    assert factor_analysis(data).choice["p_value"].head(2).gt(0.01).tolist() == [False, True]


def test_errors_match_the_spread_between_samples():
    rng = np.random.default_rng(2)
    samples = [
        pd.DataFrame(rng.multivariate_normal(np.zeros(7), implied(), 500)) for _ in range(60)
    ]
    spread = np.std([factor_analysis(x, factors=2).loadings for x in samples], axis=0).mean()
    for fit in (
        factor_analysis(exactly(implied()), factors=2, seed=1),
        factor_analysis(implied(), factors=2, records=500, seed=1),
    ):
        assert fit.summary()["sd"].mean() == pytest.approx(spread, rel=0.15)


def test_a_triangle_of_covariances_is_read(paper):
    scale = np.arange(1, 9)
    triangle = (paper * scale * scale[:, None]).where(np.tri(8, dtype=bool)).reset_index()
    assert factor_analysis(triangle, factors=2).loadings.to_numpy() == pytest.approx(
        factor_analysis(paper, factors=2).loadings.to_numpy(), abs=1e-6
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (implied(), {"factors": 4}, "at most 3"),
        (implied(), {}, "give records"),
        (implied().assign(b=[0.1, 1, 0, 0, 0, 0, 0]), {"factors": 1}, "symmetric"),
        (implied(3), {"factors": 1}, "No data have"),
        (exactly(implied()).eval("h = a + b"), {}, "a, b and h determine"),
        (exactly(implied()).assign(h=1), {}, "constant"),
        (exactly(implied()).shift(), {}, "blank"),
        (exactly(implied()).head(6), {}, "more records"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(InputError, match=message):
        factor_analysis(data, **options)


def test_the_command_saves_scores_that_can_be_checked(paper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offstat.write_table(exactly(paper).reset_index(names="firm"), "firms.csv")
    assert (
        main(["factor-analysis", "firms.csv", "--factors", "3", "--id", "firm", "--out", "fit"])
        == 0
    )
    command = "check-output firms.csv --output fit/scores.csv --id firm --confidential lgturn"
    assert main(command.split()) == 3
