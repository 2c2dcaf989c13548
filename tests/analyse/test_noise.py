import numpy as np
import pandas as pd
import pytest

import offstat
from offstat.release.steps import AddedError, OutputNoise

NOISE = np.array([[1.0, 0.3, 0.2], [0.3, 0.5, 0.0], [0.2, 0.0, 0.4]])


def noisy(rng, records):
    """y = 1 + 2 a - b + 0.5 a in group h, with correlated noise in a, b and y."""
    a, group = rng.exponential(size=records) * 1.5, rng.choice(["g", "h"], records)
    b = 0.5 * a + rng.normal(size=records)
    y = 1 + 2 * a - b + 0.5 * a * (group == "h") + rng.normal(size=records)
    values = np.c_[a, b, y] + rng.multivariate_normal(np.zeros(3), NOISE, records)
    frame = pd.DataFrame(values, columns=["a", "b", "y"]).assign(group=group)
    step = OutputNoise(
        columns=("a", "b", "y"),
        lower=(None,) * 3,
        upper=(None,) * 3,
        covariance=tuple(map(tuple, NOISE.tolist())),
    )
    return offstat.Release(offstat.read_table(frame), (step,))


def test_the_fit_is_that_of_the_covariances_less_the_noise():
    release = noisy(np.random.default_rng(0), 500)
    moments = release.data[["a", "b", "y"]].cov(ddof=0).to_numpy() - NOISE
    found = offstat.regress(release, formula="y ~ a + b").summary()["estimate"]
    assert found[["a", "b"]].tolist() == pytest.approx(
        np.linalg.solve(moments[:2, :2], moments[:2, 2])
    )


def test_intervals_cover_with_an_interaction():
    rng, truth = np.random.default_rng(1), pd.Series({"a": 2, "b": -1, "a:group[T.h]": 0.5})
    fits = [
        offstat.regress(noisy(rng, 1500), formula="y ~ a * group + b").summary().loc[truth.index]
        for _ in range(150)
    ]
    errors = np.array([(fit["estimate"] - truth) / fit["sd"] for fit in fits])
    assert np.abs(errors.mean(axis=0)).max() < 4 / np.sqrt(150)
    assert errors.std(axis=0) == pytest.approx(1, abs=4 / np.sqrt(300))


class Multiplied(AddedError, frozen=True, kw_only=True, tag="multiplied"):
    changes = ("a",)

    def covariances(self, published):
        return {("a", "a"): published["a"] ** 2 * 0.25 / 1.25}

    def describe(self):
        return "a was multiplied by noise."


def test_each_record_may_have_its_own_variance():
    rng = np.random.default_rng(2)
    a = rng.uniform(1, 5, 20_000)
    frame = pd.DataFrame(
        {"a": a * rng.normal(1, 0.5, a.size), "y": 3 * a, "g": np.arange(a.size) % 2}
    )
    release = offstat.Release(offstat.read_table(frame), (Multiplied(),))
    slopes = offstat.regress(release, formula="y ~ a", by=["g"]).summary().xs("a", level="term")
    assert (abs(slopes["estimate"] - 3) < 4 * slopes["sd"]).all()
    assert slopes["sd"].max() < 0.15


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ a:b"},
        {"formula": "y ~ I(a**2)"},
        {"formula": "group ~ a", "family": "binomial"},
        {"formula": "y ~ a", "errors": "classical"},
        {"formula": "y ~ a", "by": ["b"], "cuts": {"b": [0]}},
    ],
)
def test_what_cannot_be_corrected_is_refused(options):
    with pytest.raises(offstat.InputError, match="noise"):
        offstat.regress(noisy(np.random.default_rng(3), 200), **options)


def test_noise_that_swamps_a_term_is_refused():
    release = noisy(np.random.default_rng(4), 200)
    shrunk = offstat.read_table(release.data.assign(a=release.data["a"] / 10))
    with pytest.raises(offstat.InputError, match="as large as the spread"):
        offstat.regress(offstat.Release(shrunk, release.mechanism), formula="y ~ a")


def test_only_means_and_regressions_take_a_noisy_column():
    release = noisy(np.random.default_rng(5), 200)
    found = offstat.mean(release, column="a").summary()["estimate"].item()
    assert found == pytest.approx(release.data["a"].mean())
    with pytest.raises(offstat.InputError, match="output_noise"):
        offstat.tabulate(release, by=["a"], cuts={"a": [1]})
    with pytest.raises(offstat.InputError, match="output_noise"):
        offstat.complete(release)
    with pytest.raises(offstat.InputError, match="output_noise"):
        offstat.gini(release, column="a")
    with pytest.raises(offstat.InputError, match="output_noise"):
        offstat.total(release, column="y", by=["a"], cuts={"a": [1]})
