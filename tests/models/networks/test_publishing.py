"""What a network makes public: synthetic records, and tables with privacy noise."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError, OffstatWarning, UnsafeError, learn_network
from offstat.models.networks import privacy

STORED = Path(__file__).parents[2] / "release" / "format_1_network_synthesis"


@pytest.fixture(scope="module")
def network(garden):
    return learn_network(garden(4000), seed=1)


@pytest.mark.parametrize("epsilon", [None, 1000])
def test_synthetic_records_keep_the_relations(network, garden, secret, epsilon):
    drawn = network.sample(40_000, epsilon=epsilon, secret=secret).data.astype(str)
    gaps = drawn.value_counts(normalize=True).sub(
        garden(200_000, 1).value_counts(normalize=True), fill_value=0
    )
    assert gaps.abs().sum() / 2 < 0.07


def test_copies_are_counted_and_published(garden, secret, tmp_path):
    real = garden(150)
    release = learn_network(real, seed=1).sample(150, secret=secret)
    holders = release.data.astype(str).merge(real.value_counts().reset_index(), how="left")["count"]
    assert release.measures["copies"] == pytest.approx(holders.notna().mean())
    assert release.measures["unique_copies"] == pytest.approx((holders == 1).mean())
    assert release.measures["real_copies"] == pytest.approx(real.duplicated(keep=False).mean())
    release.save(tmp_path / "public")
    page = (tmp_path / "public" / "report.html").read_text("utf-8")
    assert "Every record is synthetic" in page
    assert "equal a real one" in page


def test_exact_tables_cannot_be_read_from_many_records(network, tmp_path):
    with pytest.raises(UnsafeError, match="at most 4,000"):
        network.sample(4001).save(tmp_path / "public")
    with pytest.raises(InputError, match="Give epsilon"):
        network.publish(tmp_path / "page.html")
    assert not list(tmp_path.iterdir())


def test_a_lone_persons_answer_does_not_change_the_draws(secret):
    def draw(answer):
        rows = [("many", "a")] * 50 + [("many", "b")] * 50 + [("lone", answer)]
        options = {"levels": {"x": ["many", "lone"]}, "required": [("x", "y")], "alpha": 1}
        drawn = learn_network(pd.DataFrame(rows, columns=["x", "y"]), **options).sample(
            200_000, secret=secret
        )
        return (drawn.data.query("x == 'lone'")["y"] == "a").mean()

    assert draw("a") == pytest.approx(draw("b"), abs=0.1)  # exact tables give 0.75 and 0.25


def test_a_value_that_the_network_cannot_give_is_not_saved(network, tmp_path):
    release = network.sample(100)
    forged = replace(release, table=offstat.Table.of(release.data.assign(coin="edge")))
    with pytest.raises(UnsafeError, match="coin"):
        forged.save(tmp_path / "public")


def test_nothing_public_holds_a_rare_value(garden, tmp_path):
    records = garden(1000).assign(pay=np.linspace(1, 999, 1000), w=np.linspace(50, 150, 1000))
    records.loc[0, ["season", "pay", "w"]] = ["planted", 7654321.0, 8765432.0]
    network = learn_network(records, weight="w", seed=1)
    with pytest.warns(OffstatWarning, match=r"left out of season \(1 record\)"):
        network.publish(tmp_path / "page.html", epsilon=1).write_bif(tmp_path / "page.bif")
        network.sample(1000).save(tmp_path / "plain")
        network.sample(1000, epsilon=1).save(tmp_path / "private")
    text = "".join(path.read_text("utf-8") for path in tmp_path.rglob("*.*"))
    for planted in ("planted", "7654321.", "8765432.", str(tmp_path)):
        assert planted not in text


@pytest.mark.parametrize("options", [{}, {"weight": "w"}, {"method": "given"}])
def test_one_record_moves_the_noisy_steps_by_at_most_epsilon(
    garden, monkeypatch, tmp_path, options
):
    """Both files get the same noisy answers, so all that differs is what the noise must hide."""
    records = garden(300).assign(w=np.linspace(1, 9, 300))
    records.loc[:40, "wet"] = None
    rng, answers, runs = np.random.default_rng(0), [], []

    def replayed(counts, *, epsilon, by_most):
        if len(runs) == 1:
            answers.append(counts + rng.laplace(0, by_most / epsilon, counts.shape).astype(int))
        runs[-1].append((counts / by_most, epsilon))
        return answers[len(runs[-1]) - 1], None

    def chosen(counter, gains, epsilon):
        choices.add(len(runs[-1]))
        return choose(counter, gains, epsilon)

    choose, choices = privacy._Counter.choose, set()
    monkeypatch.setattr(privacy, "add_privacy_noise", replayed)
    monkeypatch.setattr(privacy._Counter, "choose", chosen)
    limit, pages = 5 if "weight" in options else None, []
    for frame in (records, records[:-1]):
        runs.append([])
        network = learn_network(frame, columns=list(records)[:5], alpha=1, seed=1, **options)
        network.publish(tmp_path / "a.html", epsilon=2, weight_limit=limit, force=True)
        pages.append((tmp_path / "a.html").read_bytes())
    assert 1.9 < sum(epsilon for _, epsilon in runs[0]) <= 2
    for step, ((with_it, _), (without, _)) in enumerate(zip(*runs, strict=True)):
        change = with_it - without
        assert change.min() >= 0
        assert (change.max() if step in choices else change.sum()) <= 1 + 1e-9
    assert pages[0] == pages[1]


def test_a_page_says_what_its_guarantee_leaves_out(garden, tmp_path):
    records, path = garden(500), tmp_path / "page.html"
    levels = {name: sorted(set(records[name])) for name in records}
    learn_network(records, levels=levels).publish(path, epsilon=1)
    assert "outside that guarantee" not in path.read_text("utf-8")
    homes = records.loc[records.index.repeat(4)].reset_index(names="home")
    page = learn_network(homes, cluster="home").publish(
        path, epsilon=1000, graph="learnt", force=True
    )
    for words in ("learnt without noise", "come from the data", "design effect"):
        assert words in path.read_text("utf-8")
    assert page.query("coin")["sd"].iloc[0] == pytest.approx(0.5 / 500**0.5, rel=0.15)


def test_the_stored_release_is_not_taken_for_real_records():
    release = offstat.load_release(STORED)
    assert release.mechanism[0].privacy.epsilon == 5
    with pytest.raises(InputError, match="Synthetic records"):
        offstat.tabulate(release, by=["sex"])
