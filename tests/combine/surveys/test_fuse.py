"""Hot decks against a search of all pairs, and imputations against the bounds."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import offstat


@pytest.fixture(scope="module")
def match(pair, names, zeros):
    return offstat.match_surveys(*pair, **names, constraints=zeros)


def small(a, b, **options):
    return offstat.match_surveys(a.assign(y=0), b.assign(z=0), y="y", z="z", common=[], **options)


@pytest.mark.parametrize("on", [["u"], ["kind"], ["u", "v", "w"], ["kind", "sort", "u", "w"]])
def test_the_nearest_donor_is_nearest_of_all(on):
    rng = np.random.default_rng(1)
    columns = {
        "u": rng.integers(200, size=500),
        "v": rng.normal(size=500),
        "w": rng.integers(3, size=500),
    }
    columns |= {name: rng.integers(12, size=500).astype(str) for name in ("kind", "sort")}
    both = pd.DataFrame(columns, rng.permutation(500))
    a, b = both[:300], both[300:]
    gaps = [
        np.abs(np.subtract.outer(a[x].to_numpy(), b[x].to_numpy())) / np.ptp(both[x])
        if x in "uvw"
        else np.not_equal.outer(a[x].to_numpy(), b[x].to_numpy())
        for x in on
    ]
    distances, found = np.mean(gaps, axis=0), small(a, b).fuse(on=on, seed=1).donors
    assert found.index.equals(a.index)
    chosen = distances[np.arange(300), b.index.get_indexer(found["donor"])]
    assert chosen == pytest.approx(distances.min(axis=1))
    assert found["distance"].to_numpy() == pytest.approx(chosen)


@pytest.mark.parametrize("method", ["nearest", "random", "rank"])
def test_tied_donors_are_drawn_in_proportion_to_their_weights(method):
    a = pd.DataFrame({"age": [30] * 6000, "w": 1})
    b = pd.DataFrame({"age": [29] * 6 + [31] * 6, "w": np.arange(1, 13)})
    a.loc[:1, "age"] = [29, 31]
    b = pd.concat([b, pd.DataFrame({"age": np.arange(100, 160), "w": 1e-6})], ignore_index=True)
    options = {} if method == "random" else {"on": "age"}
    donors = small(a, b, weight="w").fuse(method, **options, seed=1).donors["donor"]
    expected = 6000 * np.arange(1, 13) / 78
    for part in (donors[:3000], donors[3000:]):  # the order of the rows decides nothing
        assert (np.abs(2 * np.bincount(part) - expected) < 4 * np.sqrt(2 * expected)).all()


def test_each_donor_once_has_the_least_total_distance():
    rng = np.random.default_rng(2)
    a = pd.DataFrame({"u": rng.random(12), "class": np.arange(12) % 3})
    b = pd.DataFrame({"u": rng.random(18), "class": np.arange(18) % 3})
    found = small(a, b).fuse("once", by="class", on="u").donors
    assert found["donor"].is_unique
    least = sum(
        min(np.abs(a["u"].to_numpy()[i::3] - x).sum() for x in permutations(b["u"][i::3], 4))
        for i in range(3)
    )
    assert found["distance"].sum() * np.ptp([*a["u"], *b["u"]]) == pytest.approx(least)
    with pytest.raises(offstat.InputError, match=r"6 rows .* too few donors"):
        small(b, a).fuse("once", by="class", on="u")


def test_ranks_match_across_scales_and_amounts_are_donated():
    rng = np.random.default_rng(3)
    a, b = pd.DataFrame({"u": rng.random(80)}), pd.DataFrame({"u": rng.lognormal(size=80)})
    data = small(a, b).fuse("rank", on="u", columns="u").data
    assert data["u"].equals(a["u"])
    assert data["u_donor"].rank().equals(a["u"].rank())


@pytest.mark.parametrize("method", ["nearest", "once", "random", "rank", "model"])
def test_a_fused_file_obeys_the_zeros_and_comes_with_its_bounds(match, method, pair):
    options = {"by": "age"} if method in ("once", "random") else {}
    fusion = match.fuse(method, **options, seed=1)
    data = fusion.data
    assert data.drop(columns="job").equals(pair[0])
    assert data["job"].tolist() == pair[1]["job"][fusion.donors["donor"]].tolist()
    assert data.query("job == 'employee' and pay == 'none' or job == 'retired' and age < 30").empty
    assert fusion.bounds.drop(columns="fused").equals(match.bounds)
    assert match.fuse(method, **options, seed=1).data.equals(data)
    shares = data["job"].value_counts(normalize=True) - pair[1]["job"].value_counts(normalize=True)
    assert shares.abs().max() < 0.03


def test_copies_reach_both_bounds_and_keep_the_donors_margins(match, pair, tmp_path):
    target = "P(pay == 'low' and job == 'idle')"
    fusion, bounds = match.fuse("range", target=target, seed=1), match.query(target)
    means = fusion.range["mean"]
    assert means.is_monotonic_increasing
    assert bounds.lower <= means.min() < bounds.lower + 0.03
    assert bounds.upper >= means.max() > bounds.upper - 0.03
    assert means[0] == pytest.approx(bounds.estimate, abs=0.01)
    donors = pd.crosstab(pair[1]["age"], pair[1]["job"], normalize="index")
    for copies in fusion.copies.values():
        both = pd.concat(copies, ignore_index=True)
        assert (pd.crosstab(both["age"], both["job"], normalize="index") - donors).abs().max(
            axis=None
        ) < 0.05
    fusion.save(tmp_path / "out")
    assert len(list((tmp_path / "out").glob("tilt_*_copy_*.csv"))) == 25
    assert "across tilts" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_tilts_stop_at_an_inequality(pair, names):
    target = "P(pay == 'low' and job == 'idle')"
    match = offstat.match_surveys(*pair, **names, constraints=f"{target} <= 0.1")
    fusion = match.fuse("range", target=target, tilts=[12], seed=1)
    assert fusion.range["mean"].item() == pytest.approx(0.1, abs=0.012)


def test_ordered_variables_range_over_their_rank_correlation():
    a, b = pd.DataFrame({"y": np.arange(2000) % 5}), pd.DataFrame({"z": np.arange(2000) % 5})
    fusion = offstat.match_surveys(a, b, y="y", z="z", common=[], seed=1).fuse(
        "range", copies=1, seed=1
    )
    found = [copy["y"].corr(copy["z"]) for (copy,) in fusion.copies.values()]
    assert fusion.range["mean"].to_numpy() == pytest.approx(found, abs=0.06)
    assert found[0] < -0.95 and abs(found[2]) < 0.08 and found[4] > 0.95


def test_a_class_with_no_donor_is_named(pair, names):
    a, b = (x.assign(town=x.index % 2, sex=x.index // 2 % 2) for x in pair)
    match = offstat.match_surveys(a, b[(b["town"] == 0) | (b["sex"] == 0)], **names)
    with pytest.raises(
        offstat.InputError, match=r"375 rows \(number 4, .* town and sex with no donor"
    ):
        match.fuse(by=["town", "sex"])


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("range", {}, "'pay' has no order"),
        ("nearest", {"copies": 2}, "copies does not apply"),
        ("rank", {"on": ["age", "weight"]}, "one column of numbers"),
        ("nearest", {"on": "pay"}, "In b: There is no column 'pay'"),
        ("near", {}, "Did you mean 'nearest'"),
    ],
)
def test_faulty_options(match, method, options, message):
    with pytest.raises(offstat.InputError, match=message):
        match.fuse(method, **options)


@pytest.mark.parametrize("method", ["nearest", "once", "random", "rank"])
def test_a_forbidden_donor_that_nobody_can_trade_for_is_replaced(method):
    a = pd.DataFrame({"u": np.arange(20), "y": np.arange(20) // 17})
    b = pd.DataFrame({"u": np.arange(60), "z": 1 * (np.arange(60) < 20)})
    match = offstat.match_surveys(a, b, y="y", z="z", common=[], constraints="y >= z", seed=1)
    fusion = match.fuse(method, **({} if method == "random" else {"on": "u"}), seed=1)
    assert (fusion.data["y"] >= fusion.data["z"]).all()
    assert fusion.donors["donor"].is_unique or method != "once"
