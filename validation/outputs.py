"""Output checking and factor analysis: reference values, false alarms, the remedy, coverage."""

import json
import sys
import tempfile

import numpy as np
import pandas as pd
from common import shared_folder, show

import offstat

DATA = shared_folder() / "data" / "masking"
EXPECTED = json.loads((DATA / "expected_outputs.json").read_text())
FILES = {name: pd.read_csv(DATA / f"{name}.csv") for name in ("census", "tarragona")}
rng = np.random.default_rng(20)


def fitted(data, target, regressors, *more):
    x = np.column_stack([np.ones(len(data)), data[regressors], *more])
    return pd.Series(x @ np.linalg.lstsq(x, data[target])[0], name="fitted")


def components(data, count=3):
    return offstat.factor_analysis(data, factors=count, method="components").scores


def safer(check, **options):
    with tempfile.TemporaryDirectory() as store:
        return check.safer(store=store, **options)


def paper():
    matrix = pd.read_csv(DATA / "iab_correlations.csv", index_col=0)
    draws = rng.normal(size=(12_814, 8))
    white = np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(len(draws))
    data = pd.DataFrame(white @ np.linalg.cholesky(matrix).T, columns=matrix.columns)
    data["lgturn"] = 14 + 2 * data["lgturn"]
    firms = data.assign(turnover=np.expm1(data["lgturn"]))
    fits = {count: offstat.factor_analysis(data, factors=count) for count in (1, 2, 3, 4)}
    outputs = {f"{count} factors": fit.scores for count, fit in fits.items()}
    scores = fits[4].scores
    outputs["4, rounded to whole numbers"] = scores.round()
    for k in (3, 10):
        grouped = offstat.microaggregate(scores, columns=list(scores), k=k, seed=1)
        outputs[f"4, microaggregated at k = {k}"] = grouped.data[list(scores)]
    outputs["4, safer"] = safer(
        offstat.check_output(firms, output=scores, confidential=["turnover"])
    )
    print(f"Discrepancy with 4 factors: {fits[4].discrepancy:.6g}")
    for name, output in outputs.items():
        row = offstat.check_output(firms, output=output, confidential=["turnover"]).variables.iloc[
            0
        ]
        yield {"scores": name, "r2": f"{row.r2:.5f}", **row[["verdict", "within", "within_known"]]}


def references():
    for name, data in FILES.items():
        expected = EXPECTED[name]
        target, regressors = expected["target"], expected["regressors"]
        fit = fitted(data, target, regressors)
        rest = (data[target] - fit).rename("residual")
        dummy = fitted(data, target, regressors, data.index == expected["dummy_row"])
        for key, output, known in (
            ("fitted", fit, []),
            ("residuals", rest, []),
            ("fitted_and_residuals", [fit, rest], []),
            ("residuals_with_regressors_known", rest, regressors),
            ("fitted_with_dummy", dummy, []),
        ):
            check = offstat.check_output(data, output=output, confidential=[target], known=known)
            gap = abs(check.variables.at[target, "r2_raw"] - expected[f"r2_{key}"])
            yield {"file": name, "output": key, "gap": f"{gap:.1e}", "verdict": check.verdict}
        check = offstat.check_output(data, output=components(data), confidential=list(data))
        gap = (check.variables["r2_raw"] - pd.Series(expected["r2_from_components"])).abs().max()
        yield {"file": name, "output": "components", "gap": f"{gap:.1e}", "verdict": check.verdict}


def false_alarms(requests=200):
    shapes = {
        "normal": lambda size: rng.normal(size=size),
        "lognormal 1": lambda size: rng.lognormal(5, 1, size),
        "lognormal 2": lambda size: rng.lognormal(5, 2, size),
        "whole lognormal 2": lambda size: rng.lognormal(5, 2, size).round(),
        "Pareto 1": lambda size: 100 * rng.pareto(1, size),
        "80% zeros": lambda size: rng.lognormal(5, 1.5, size) * (rng.random(size) < 0.2),
        "counts": lambda size: rng.poisson(2, size),
    }

    def simulated(shape, records, outputs, columns):
        return pd.DataFrame(shape((records, columns))), pd.DataFrame(shape((records, outputs)))

    def labelled(levels, records, outputs, columns):
        amounts = rng.lognormal(5, 2, (records, columns))
        return pd.DataFrame(amounts), pd.DataFrame(rng.integers(levels, size=(records, outputs)))

    def shuffled(data):
        return data, pd.DataFrame(rng.permutation(data.sample(5, axis=1, random_state=rng)))

    def passed(draw, *arguments):
        verdicts = []
        for data, output in (draw(*arguments) for _ in range(requests)):
            data = data.add_prefix("c")
            verdicts.append(
                offstat.check_output(data, output=output, confidential=list(data)).verdict
            )
        return 100 * verdicts.count("pass") / requests

    sizes = ((50, 2, 5), (200, 5, 20), (1000, 5, 20))
    for name, shape in shapes.items():
        yield {"shape": name} | {
            " x ".join(map(str, x)): passed(simulated, shape, *x) for x in sizes
        }
    for levels in (8, 70):
        found = {" x ".join(map(str, x)): passed(labelled, levels, *x) for x in sizes}
        yield {"shape": f"{levels} labels, of lognormal 2", **found}
    for name, data in FILES.items():
        yield {"shape": f"{name}, shuffled", "whole file": passed(shuffled, data)}


def remedies(repeats=5):
    for name, data in FILES.items():
        target, regressors = EXPECTED[name]["target"], EXPECTED[name]["regressors"]
        fit = fitted(data, target, regressors)
        for label, output, secrets, known in (
            ("components", components(data), list(data), []),
            (
                "components, known",
                components(data),
                data.columns.difference(regressors),
                regressors,
            ),
            ("fitted, residuals", [fit, data[target] - fit], [target], []),
            ("the column", data[target].rename("o"), [target], []),
            ("its ranks", data[target].rank().rename("o"), [target], []),
        ):
            options = {"confidential": secrets, "known": known}
            check, row = offstat.check_output(data, output=output, **options), {}
            for cap in (0.2, 0.5):
                answers = [safer(check, cap=cap) for _ in range(repeats)]
                again = [
                    offstat.check_output(
                        data, output=x.data[list(x.mechanism[0].columns)], **options
                    )
                    for x in answers
                ]
                r2 = [x.variables["r2"].max() for x in again]
                row |= {f"least, {cap}": min(r2), f"most, {cap}": max(r2)}
            passed = sum(x.verdict == "pass" for x in again)
            largest = np.mean([x.variables["largest_within"].mean() for x in again])
            row["raw"] = np.mean([x.variables["r2_raw"].max() for x in again])
            yield {"file": name, "output": label, **row, "passed": passed, "largest": largest}


def beyond_linear(repeats=10):
    """A curved rebuild: the mean of the 10 records with the nearest noisy outputs."""
    for name, data in FILES.items():
        target = EXPECTED[name]["target"]
        check = offstat.check_output(data, output=data[target].rename("o"), confidential=[target])
        found = []
        for _ in range(repeats):
            values = data[target].iloc[safer(check).data["o"].argsort()]
            window = values.rolling(11, center=True, min_periods=1)
            guess = (window.sum() - values) / (window.count() - 1)
            found.append(
                [
                    1 - np.var(guess - values) / np.var(values),
                    np.mean(abs(guess / values - 1) < 0.1),
                ]
            )
        yield {"column": target, **dict(zip(["r2", "within"], np.mean(found, axis=0), strict=True))}


def coverage(samples=300):
    """y = x + noise, where the output x is released with noise."""
    for name, shape in {
        "normal": rng.normal,
        "uniform": rng.uniform,
        "exponential": rng.exponential,
    }.items():
        covered, slopes = [], []
        for _ in range(samples):
            x = shape(size=2000)
            data = pd.DataFrame({"x": x, "y": x + 2 * x.std() * rng.normal(size=x.size)})
            output = data["x"].rename("o")
            safe = safer(offstat.check_output(data, output=output, confidential=["x"], known=["y"]))
            fits = [
                offstat.regress(x, formula="y ~ o").summary().loc["o"] for x in (safe, safe.data)
            ]
            covered.append([fit["lower"] < 1 < fit["upper"] for fit in fits])
            slopes.append(fits[0]["estimate"])
        corrected, naive = 100 * np.mean(covered, axis=0)
        yield {"output": name, "slope": np.mean(slopes), "corrected": corrected, "naive": naive}


def loadings(samples=100):
    pattern = np.kron(np.eye(3), [[0.8], [0.7], [0.6], [0.5]]) * np.sqrt([1, 0.8, 0.6])
    unique = np.sqrt(1 - np.sum(pattern**2, axis=1))
    for name, shape in {"normal": rng.normal, "exponential": rng.exponential}.items():
        covered, right = [], 0
        for _ in range(samples):
            data = pd.DataFrame(shape(size=(600, 3)) @ pattern.T + shape(size=(600, 12)) * unique)
            right += offstat.factor_analysis(data).loadings.shape[1] == 3
            fit = offstat.factor_analysis(data, factors=3)
            truth = pattern[:, np.abs(pattern.T @ fit.loadings.to_numpy()).argmax(axis=0)].ravel()
            covered.append(
                fit.summary().eval("lower < @truth < upper", local_dict={"truth": truth}).mean()
            )
        yield {"data": name, "3 chosen": 100 * right / samples, "covered": 100 * np.mean(covered)}


STUDIES = {
    "The paper's case": paper,
    "Gaps from the reference values of r2_raw": references,
    "Unrelated outputs that pass, in % (records x outputs x columns)": false_alarms,
    "R² after the remedy, by cap": remedies,
    "A column after the remedy, rebuilt by its neighbours": beyond_linear,
    "Slopes covered after the remedy, in %": coverage,
    "Three factors": loadings,
}

if __name__ == "__main__":
    for title, study in STUDIES.items():
        if study.__name__ in sys.argv[2:] or not sys.argv[2:]:
            show(title, list(study()))
