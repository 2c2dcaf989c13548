"""The same seed or secret gives the same answer. Privacy noise never repeats."""

import itertools
from pathlib import Path

import pandas as pd
import pytest

import offstat
from offstat.workflow.examples import example

from .catalogue import SECRET, contents, every, gives, run, takes

FROM_DATA = {"aggregate_areas": "A second map could be differenced, so the values fix the first."}


def is_private(name):
    return takes(name, "epsilon", "rho")


def parts(answer):
    """All of an answer, as frames and as values that compare with ==."""
    match answer:
        case offstat.Result():
            release = getattr(answer, "release", None)
            own = [answer.finding(), answer.summary(), *answer.frames().values()]
            return own + parts(release)
        case offstat.Release():
            return [answer.data, answer.mechanism, answer.design]
        case offstat.Shapes():
            return [answer.to_geopandas()]
        case offstat.Table():
            return [answer.frame, answer.codebook]
        case Path():
            return [answer.read_bytes()]
        case list():
            return list(answer)
    return [answer]


def assert_same(one, other):
    for first, second in zip(parts(one), parts(other), strict=True):
        if isinstance(first, pd.DataFrame):
            pd.testing.assert_frame_equal(first, second, check_exact=True)
        else:
            assert first == second


@every(lambda name: not is_private(name) and not gives(name, type(None)))
def test_three_workers_on_files_give_what_one_gives_on_frames(name, baseline):
    assert_same(baseline.answer, baseline.again)
    if (out := baseline.call.options.get("out")) and out.is_dir():
        assert contents(out / "public") == contents(out.with_stem("again") / "public") != {}


@every(lambda name: takes(name, "secret") and gives(name, offstat.Release), but=FROM_DATA)
def test_the_secret_is_fresh_by_default(name, baseline, monkeypatch):
    """Two runs may agree by chance, so look at where the secret comes from."""
    asked = []
    monkeypatch.setattr("secrets.token_hex", lambda size: asked.append(size) or SECRET)
    assert_same(baseline.answer, run(baseline.call, secret=None))
    assert min(asked) >= 16


@every(is_private)
def test_privacy_noise_never_repeats(name, baseline):
    assert not takes(name, "seed", "secret")
    assert not baseline.answer.data.equals(run(baseline.call).data)


@pytest.mark.parametrize("way", ["publish", "sample"])
def test_a_networks_privacy_noise_never_repeats(way, tmp_path):
    network, pages = run(example("learn_network", folder=tmp_path)), itertools.count()

    def made():
        if way == "sample":
            return network.sample(500, epsilon=1, secret=SECRET).data
        return network.publish(tmp_path / f"{next(pages)}.html", epsilon=1).summary()

    assert not made().equals(made())
