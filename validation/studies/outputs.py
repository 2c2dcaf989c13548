"""Output checking and factor analysis (Bleninger and others): references, alarms, the remedy."""

import tempfile

import numpy as np
import pandas as pd
from scipy.spatial import distance

import offstat
from validation.figures import at_least, at_most, by_case, holds, near
from validation.study import long_study, study

EXPECTED = "masking/expected_outputs.json"
PRINTED = np.array(
    [
        [0.0202, -0.0046, 0.0002, 0.9879, 0.9325, 0.0796, 0.0166, 0.0041],
        [0.0360, 0.0019, 0.0051, 0.0134, 0.0090, 0.0742, 0.7933, 0.9958],
        [0.9867, 0.0326, 0.0105, 0.0267, 0.0089, 0.0853, 0.0719, 0.0088],
        [0.1406, 0.1888, -0.0167, 0.0487, 0.0673, 0.2194, -0.0100, 0.0471],
    ]
).T
"""The paper's loadings. The first variable is log turnover."""
rng = np.random.default_rng(20)


def files(run):
    for name in ("census", "tarragona"):
        yield name, run.csv(f"masking/{name}.csv"), run.expected(EXPECTED)[name]


def fitted(data, target, regressors, *more):
    x = np.column_stack([np.ones(len(data)), data[regressors], *more])
    return pd.Series(x @ np.linalg.lstsq(x, data[target])[0], name="fitted")


def components(data, count=3):
    return offstat.factor_analysis(data, factors=count, method="components").scores


def safer(check, **options):
    with tempfile.TemporaryDirectory() as store:
        return check.safer(store=store, **options)


@study()
def paper(run):
    """The paper's fit, and what its scores give away, on normal records with its correlations."""
    matrix = run.csv("masking/iab_correlations.csv", index_col=0)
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
    ours, best = fits[4].loadings.to_numpy(), run.expected(EXPECTED)["iab_ml_4_factors"]
    ours = ours[:, distance.cdist(PRINTED.T, ours.T).argmin(axis=1)]
    row = {
        "discrepancy": near(fits[4].discrepancy, best["discrepancy"], 1e-9),
        "other loadings": at_most(np.abs(ours - PRINTED)[1:].max(), 0.005),
    }
    yield "fit", row | {"turnover": ours[0].max(), "printed": PRINTED[0].max()}
    for name, output in outputs.items():
        check = offstat.check_output(firms, output=output, confidential=["turnover"])
        row = dict(check.variables.iloc[0][["r2", "verdict", "within", "within_known"]])
        yield name, row | ({"r2": at_least(row["r2"], 0.999)} if output is scores else {})


@study(needs="acro")
def acro(run):
    """The peer's verdict on a regression whose dummy returns one record's value."""
    found = run.driver("factor-scores.py", run.path("masking/census.csv"))
    yield "census", {"dummy": found["regression_status"]}


@study()
def references(run):
    """The gaps from the reference values of r2_raw, which have six decimals."""
    gaps = []
    for name, data, expected in files(run):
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
            gaps.append(gap)
            yield f"{name}, {key}", {"gap": gap, "verdict": check.verdict}
        check = offstat.check_output(data, output=components(data), confidential=list(data))
        gap = (check.variables["r2_raw"] - pd.Series(expected["r2_from_components"])).abs().max()
        gaps.append(gap)
        yield f"{name}, components", {"gap": gap, "verdict": check.verdict}
    yield "all", {"gap": at_most(np.max(gaps), 1e-6)}


@long_study(200)
def false_alarms(run):
    """Unrelated outputs that pass, in %, by records x outputs x columns."""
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
        for data, output in (draw(*arguments) for _ in range(run.trials)):
            data = data.add_prefix("c")
            verdicts.append(
                offstat.check_output(data, output=output, confidential=list(data)).verdict
            )
        return 100 * verdicts.count("pass") / run.trials

    sizes = ((50, 2, 5), (200, 5, 20), (1000, 5, 20))
    for name, shape in shapes.items():
        yield name, {" x ".join(map(str, x)): passed(simulated, shape, *x) for x in sizes}
    for levels in (8, 70):
        found = {" x ".join(map(str, x)): passed(labelled, levels, *x) for x in sizes}
        yield f"{levels} labels, of lognormal 2", found
    for name, data, _ in files(run):
        yield f"{name}, shuffled", {"whole file": passed(shuffled, data)}


@long_study(5)
def remedies(run):
    """R² after the remedy, by cap."""
    for name, data, expected in files(run):
        target, regressors = expected["target"], expected["regressors"]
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
                answers = [safer(check, cap=cap) for _ in range(run.trials)]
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
            yield f"{name}, {label}", {**row, "passed": passed, "largest": largest}


@long_study(10)
def beyond_linear(run):
    """A curved rebuild: the mean of the 10 records with the nearest noisy outputs."""
    for name, data, expected in files(run):
        target = expected["target"]
        check = offstat.check_output(data, output=data[target].rename("o"), confidential=[target])
        found = []
        for _ in range(run.trials):
            values = data[target].iloc[safer(check).data["o"].argsort()]
            window = values.rolling(11, center=True, min_periods=1)
            guess = (window.sum() - values) / (window.count() - 1)
            found.append(
                [
                    1 - np.var(guess - values) / np.var(values),
                    np.mean(abs(guess / values - 1) < 0.1),
                ]
            )
        yield f"{name}, {target}", dict(zip(["r2", "within"], np.mean(found, axis=0), strict=True))


def noisy_slope(shape):
    x = shape(size=2000)
    data = pd.DataFrame({"x": x, "y": x + 2 * x.std() * rng.normal(size=x.size)})
    output = data["x"].rename("o")
    safe = safer(offstat.check_output(data, output=output, confidential=["x"], known=["y"]))
    ours, naive = (
        offstat.regress(x, formula="y ~ o").summary().loc["o"] for x in (safe, safe.data)
    )
    return {"slope": ours["estimate"], "covers": holds(ours, 1), "naive": holds(naive, 1)}


@study(50, full=300)
def slopes(run):
    """y = x + noise, where the output x is released by `safer`."""
    shapes = {"normal": rng.normal, "uniform": rng.uniform, "exponential": rng.exponential}
    trials = ((name, noisy_slope(x)) for name, x in shapes.items() for _ in range(run.trials))
    yield from by_case(trials, ["covers"])


def three_factors(shape):
    pattern = np.kron(np.eye(3), [[0.8], [0.7], [0.6], [0.5]]) * np.sqrt([1, 0.8, 0.6])
    unique = np.sqrt(1 - np.sum(pattern**2, axis=1))
    data = pd.DataFrame(shape(size=(600, 3)) @ pattern.T + shape(size=(600, 12)) * unique)
    chosen, fit = offstat.factor_analysis(data), offstat.factor_analysis(data, factors=3)
    truth = pattern[:, np.abs(pattern.T @ fit.loadings.to_numpy()).argmax(axis=0)].ravel()
    return {"three": chosen.loadings.shape[1] == 3, "covers": holds(fit.summary(), truth).mean()}


@study(25, full=100)
def loadings(run):
    """Whether three factors are chosen, and their loadings covered, in samples of 600."""
    shapes = {"normal": rng.normal, "exponential": rng.exponential}
    trials = ((name, three_factors(x)) for name, x in shapes.items() for _ in range(run.trials))
    yield from by_case(trials, ["covers"])
