import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import Blank
from offstat.analyse.redrawing import _redraw


@pytest.fixture
def folder(sample, keys, secret, tmp_path):
    release = offstat.recode(
        offstat.read_table(sample, not_applicable={"occupation": ["none"]}),
        column="age",
        width=10,
        top=80,
    )
    release = offstat.recode(release, column="income", top=45_000)
    release = offstat.suppress(
        offstat.pram(release, column="activity", keep=0.7, secret=secret), keys=keys
    )
    release.save(tmp_path / "public", columns=["occupation", "health"])
    return tmp_path / "public"


def test_copies_agree_with_all_that_was_published(folder):
    shown = offstat.load_release(folder).data
    first, second = offstat.complete(folder, copies=2, seed=1)
    assert first.drop(columns="occupation").notna().all(axis=None)
    assert first[["occupation", "health"]].equals(shown[["occupation", "health"]])
    assert (first["region"] == shown["region"])[shown["region"].notna()].all()
    assert first["age"][shown["age"] == "[20, 30)"].between(20, 29).all()
    assert first["age"].dtype == np.int64
    coded = shown["income"] == 45_000
    assert (first["income"] >= 45_000).equals(coded)
    assert first["income"][~coded].equals(shown["income"][~coded])
    assert not first["income"].equals(second["income"])


def test_copies_restore_what_pram_blurred(folder, sample):
    def working_children(data):
        return np.mean((data["activity"] == "working")[data["occupation"].isna()])

    copies = offstat.complete(folder, copies=2, seed=1)
    assert working_children(offstat.load_release(folder).data) > 0.04
    assert max(map(working_children, copies)) < 0.01
    assert np.mean([copy["income"].mean() for copy in copies]) == pytest.approx(
        sample["income"].mean(), rel=1e-3
    )


def test_a_true_level_is_drawn_from_its_exact_posterior():
    rng, chances, prior = (
        np.random.default_rng(1),
        np.array([[0.7, 0.2, 0.1]]),
        np.array([0.5, 1, 2]),
    )
    levels, counts, drawn = np.zeros((1, 1), np.int32), np.array([[4], [0], [5]], np.int32), []
    residuals, effects = np.array([[0.8]]), np.array([[0.0], [1], [-1]])
    for _ in range(10_000):
        _redraw(
            levels,
            np.zeros(1, np.int32),
            counts,
            prior,
            residuals,
            effects,
            0,
            0,
            np.zeros(1, np.int64),
            chances,
            rng.random(1),
        )
        drawn.append(levels[0, 0])
    exact = (np.array([3, 0, 5]) + prior) * chances[0] * np.exp(-np.square(0.8 - effects[:, 0]) / 2)
    assert np.bincount(drawn) / 10_000 == pytest.approx(exact / exact.sum(), abs=4 * 0.005)


def test_saved_copies_keep_their_kinds_of_blank(folder, tmp_path):
    offstat.complete(folder, copies=2).save(tmp_path / "kit")
    assert offstat.read_table(tmp_path / "kit" / "copy_2.csv").categories("occupation").blanks == (
        Blank.NOT_APPLICABLE,
    )
    assert "svyglm(age ~ income" in (tmp_path / "kit" / "analyse.R").read_text()


def test_no_text_of_the_data_reaches_the_scripts(tmp_path):
    name = '"); system("x") `$y\' é'
    offstat.complete(
        offstat.recode(
            pd.DataFrame({name: np.arange(90), "if": ["a", "b"] * 45}), column=name, top=70
        )
    ).save(tmp_path / "kit")
    assert pd.read_csv(tmp_path / "kit" / "codebook.csv")["script_name"].tolist() == [
        "v____system__x_____y__e",
        "vif",
    ]
    assert not [
        path for path in (tmp_path / "kit").glob("analyse.*") if "system(" in path.read_text()
    ]
