import multiprocessing
import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import offstat
from offstat import InputError, UnsafeError, check_output
from offstat.protect.outputs.store import Store

SECRETS = ["sales", "wages"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and file modes")


def check(firms, output, **options):
    return check_output(firms, output=output, **{"confidential": SECRETS, **options})


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.mark.parametrize("known", [[], ["assets", "region"]])
@pytest.mark.parametrize("cap", [0.2, 0.5])
def test_it_lands_under_the_cap(firms, components, store, secret, cap, known):
    safe = check(firms, components, known=known).safer(store=store, cap=cap, secret=secret)
    again = check(firms, safe.data[["pc1", "pc2"]], known=known)
    assert list(safe.data) == [*known, "pc1", "pc2"]
    assert again.verdict == "pass"
    assert cap - 0.03 <= again.variables["r2"].max() < cap


def test_the_large_firms_of_a_long_tail_are_hidden(store, secret):
    data = pd.DataFrame({"sales": np.random.default_rng(0).lognormal(5, 2, 20_000)})
    request = check(data, data["sales"].rename("o"), confidential=["sales"])
    safe = request.safer(store=store, secret=secret).data
    errors = (safe["o"] / data["sales"] - 1)[data["sales"].nlargest(100).index]
    assert (errors.abs() < 0.1).mean() < 0.1
    assert 0.44 < check(data, safe, confidential=["sales"]).variables.at["sales", "r2"] < 0.5


@pytest.mark.parametrize("zeros", [0, 0.8])
def test_a_curved_rebuild_of_a_skewed_column_stays_under_the_cap(store, secret, zeros):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"sales": rng.lognormal(5, 1.3, 5000) * (rng.random(5000) >= zeros)})
    request = check(data, data["sales"].rename("o"), confidential=["sales"])
    safe = request.safer(store=store, secret=secret).data
    values = data["sales"].iloc[safe["o"].argsort()]
    window = values.rolling(21, center=True, min_periods=1)
    guess = (window.sum() - values) / (window.count() - 1)
    assert 1 - np.var(guess - values) / np.var(values) < 0.5
    assert 0.44 < check(data, safe, confidential=["sales"]).variables.at["sales", "r2"] < 0.5


def test_clipped_records_do_not_mask_a_leak_in_the_rest(firms, store, secret):
    output = (firms["debt"] + firms["sales"] / 1000).rename("o")
    safe = check(firms, output, known=["debt"]).safer(store=store, secret=secret)
    middle = output.rank().between(30, 570)
    assert (safe.data["o"] - firms["debt"])[middle].corr(firms["sales"]) ** 2 < 0.6


def test_the_mechanism_is_what_was_done(firms, components, store, secret):
    safe = check(firms, components).safer(store=store, secret=secret)
    (step,) = safe.mechanism
    clipped = components.clip(list(step.lower), list(step.upper))
    assert ((clipped != components).sum() >= 20).all()
    assert not components.isin([*step.lower, *step.upper]).any(axis=None)
    white = (safe.data - clipped) @ np.linalg.inv(np.linalg.cholesky(step.covariance)).T
    assert white.cov().to_numpy() == pytest.approx(np.eye(2), abs=4 * np.sqrt(2 / 600))


def test_regress_allows_for_the_noise_of_a_saved_answer(store, secret, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"sales": rng.normal(size=5000)})
    data["grade"] = np.round(data["sales"] + 2 * rng.normal(size=5000))
    found = check_output(
        data, output=2 * data["sales"].rename("o"), confidential=["sales"], known=["grade"]
    )
    found.safer(store=store, secret=secret).save(tmp_path / "answer", columns=["grade"])
    slope = offstat.regress(tmp_path / "answer", formula="grade ~ o").summary().loc["o"]
    naive = offstat.regress(offstat.load_release(tmp_path / "answer").data, formula="grade ~ o")
    assert abs(slope["estimate"] - 0.5) < 4 * slope["sd"] < 0.15
    assert naive.summary().at["o", "upper"] < 0.35


def test_an_answer_without_its_noise_is_not_written(firms, components, store, tmp_path):
    safe = check(firms, components).safer(store=store)
    for frame, fault in (
        (components / 3, "varies less"),
        (components * 100, "beyond its clipping"),
    ):
        with pytest.raises(UnsafeError, match=fault):
            replace(safe, table=offstat.read_table(frame)).save(tmp_path / "answer")


def test_a_stored_answer_still_opens():
    folder = Path(__file__).parents[2] / "release" / "format_1_output_noise"
    release = offstat.load_release(folder)
    moments = release.data[["score", "grade"]].cov(ddof=0)
    slope = moments.iat[0, 1] / (moments.iat[0, 0] - release.mechanism[0].covariance[0][0])
    found = offstat.regress(folder, formula="grade ~ score").summary()
    assert found.at["score", "estimate"] == pytest.approx(slope)


def test_harmless_outputs_go_out_as_they_are(firms, store):
    output = firms[["debt", "region"]]
    pd.testing.assert_frame_equal(check(firms, output).safer(store=store).data, output)


def test_a_singled_out_record_gets_noise_as_large_as_the_residuals(firms, store, secret):
    firms["one"] = firms.index == smf.ols("sales ~ debt", firms).fit().resid.abs().idxmin()
    fit = smf.ols("sales ~ debt + one", firms).fit()
    for request in (fit, fit.fittedvalues):
        folder = store / type(request).__name__
        safe = check(firms, request).safer(store=folder, secret=secret)
        assert safe.mechanism[0].covariance[0][0] > fit.resid.var()
        assert check(firms, safe.data).verdict == "pass"
        with pytest.raises(UnsafeError, match="earlier request"):
            check(firms, smf.ols("sales ~ np.log(debt) + one", firms).fit()).safer(store=folder)


def test_noise_is_not_undone_by_rounding(firms, store, secret):
    labels = (pd.qcut(firms["sales"], 8, labels=False) * 3 % 8).rename("label")
    safe = check(firms, labels).safer(store=store, secret=secret)
    assert check(firms, safe.data.round().clip(0, 7)).verdict == "pass"


def test_what_noise_cannot_mend_is_refused(firms, store):
    firms["one"] = (np.arange(600) == 17) * 1.0
    for request in (
        check(firms, pd.qcut(firms["sales"], 10).astype(str)),
        check(firms, firms["debt"] + firms["one"] * firms["sales"] / 9, known=["debt"]),
        check(firms, firms["debt"], received=firms["sales"]),
        check(firms, smf.ols("sales ~ debt + one", firms).fit(), known=["debt", "one"]),
    ):
        with pytest.raises(UnsafeError):
            request.safer(store=store)


def test_the_same_request_gets_the_same_answer(firms, components, store):
    first = check(firms, components).safer(store=store)
    respelt = components.round(8).sample(frac=1).iloc[:, ::-1].set_axis(["b", "a"], axis=1)
    other = check(firms[::-1].assign(new=1), respelt).safer(store=store, requester="B", cap=0.8)
    assert np.array_equal(other.data[["a", "b"]][::-1], first.data)
    assert check(firms, components["pc1"]).safer(store=store).data.equals(first.data[["pc1"]])
    again = check(firms, components, store=store).safer()
    assert again.data.equals(first.data)
    assert again.mechanism == first.mechanism
    with pytest.raises(UnsafeError, match="answered before"):
        check(firms, components).safer(store=store, cap=0.2)


@pytest.mark.filterwarnings("ignore:The noise has")
def test_disguised_repeats_cannot_be_averaged(firms, components, store, secret):
    answers = []
    for scale in (1, 2, -3):
        answers.append(check(firms, components * scale).safer(store=store, secret=secret).data)
    assert check(firms, answers).variables["r2"].max() < 0.5


def test_the_store_counts_as_received_by_each_requester(firms, store):
    mask = firms["debt"] * 10
    check(firms, firms["sales"] + mask).safer(store=store, requester="A")
    assert check(firms, mask, store=store, requester="A").verdict == "refuse"
    assert check(firms[:300], mask[:300], store=store, requester="A").verdict == "refuse"
    assert check(firms, mask, store=store, requester="B").verdict == "pass"


@pytest.mark.parametrize(("first", "second"), [("Ann", " ann"), ("Ann", None), (None, "Ann")])
def test_a_respelt_or_missing_name_is_no_new_requester(firms, store, first, second):
    mask = firms["debt"] * 10
    check(firms, firms["sales"] + mask).safer(store=store, requester=first)
    assert check(firms, mask, store=store, requester=second).verdict == "refuse"


def test_other_units_or_columns_get_no_fresh_noise(firms, components, store):
    first = check(firms, components).safer(store=store).data
    firms["thousands"] = firms["sales"] / 1000.5
    assert (
        check(firms, components, confidential=["thousands"])
        .safer(store=store, cap=0.6)
        .data.equals(first)
    )


@pytest.mark.parametrize("secrets", [SECRETS, ["region"]])
@pytest.mark.parametrize("kept", [600, 599, 200])
def test_records_under_new_keys_are_refused(firms, components, store, kept, secrets):
    check(firms, components, confidential=secrets).safer(store=store)
    renumbered = (x.tail(kept).reset_index(drop=True) for x in (firms, components))
    with pytest.raises(InputError, match="other keys"):
        check(*renumbered, confidential=secrets).safer(store=store)


def test_another_file_may_share_the_store(firms, components, store):
    check(firms, components).safer(store=store)
    other = firms.assign(sales=np.random.default_rng(1).integers(2000, 9000, 600))
    assert check(other, other["debt"], confidential=["sales"], store=store).verdict == "pass"


def test_a_damaged_store_gives_no_fresh_noise(firms, components, store):
    request = check(firms, components)
    request.safer(store=store)
    (store / "answers.sqlite").write_bytes((store / "answers.sqlite").read_bytes()[:6000])
    with pytest.raises(InputError, match="restore it"):
        request.safer(store=store)


def test_runs_at_once_get_one_answer(firms, components, store):
    request = check(firms, components)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: request.safer(store=store).data, range(4))
    assert all(first.equals(other) for other in others)


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_store_is_private_and_survives_a_kill(firms, components, store, tmp_path):
    store.mkdir(mode=0o755)
    first = check(firms, firms["debt"]).safer(store=store).data
    request = check(firms, components)

    def killed():
        Store.give = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        request.safer(store=store)

    def saved(name):
        request.safer(store=store).data.to_pickle(tmp_path / name)

    fork = multiprocessing.get_context("fork").Process
    for runs in ([fork(target=killed)], [fork(target=saved, args=[name]) for name in "ab"]):
        for act in ("start", "join"):
            for run in runs:
                getattr(run, act)()
        assert {run.exitcode for run in runs} == {0 if len(runs) > 1 else -signal.SIGKILL}
        assert not any(stat.S_IMODE(x.stat().st_mode) & 0o077 for x in (store, *store.iterdir()))
    assert pd.read_pickle(tmp_path / "a").equals(pd.read_pickle(tmp_path / "b"))
    assert check(firms, firms["debt"]).safer(store=store).data.equals(first)
