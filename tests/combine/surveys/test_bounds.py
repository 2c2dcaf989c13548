"""The bounds against linear programmes on the whole table, and by simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import offstat
from offstat.combine.matching.networks import blocking_pair
from offstat.combine.matching.transport import Transport, penalised


def margin_rows(shape):
    cells = np.eye(np.prod(shape)).reshape(*shape, -1)
    return np.vstack([cells.sum(axis=axis).reshape(-1, cells.shape[-1]) for axis in (-2, -3)])


def extremes(table, value, allowed=True, limits=()):
    """The least and greatest mean among the tables with this one's margins."""
    rows = margin_rows(table.shape)
    ranges = [(0, int(x)) for x in np.broadcast_to(allowed, table.shape).ravel()]
    value, *limits = (np.broadcast_to(x, table.shape).ravel() for x in (value, *limits))
    sides = (limits or None, [0] * len(limits) or None, rows, rows @ table.ravel(), ranges)
    return [sign * linprog(sign * value, *sides).fun for sign in (1, -1)]


def sharp(table, **rules):
    return np.array([extremes(table, cell.reshape(3, 4), **rules) for cell in np.eye(12)])


def ends(match):
    return match.bounds[["lower", "upper"]].to_numpy()


@pytest.fixture(scope="module")
def census(draw):
    """One file as both surveys, whose table the plug-in takes as exact."""
    people = draw(3000, np.random.default_rng(2))
    table = people.groupby(["age", "pay", "job"]).size().to_xarray().fillna(0).to_numpy()
    return people, table / table.sum()


@pytest.mark.parametrize("shape", [(1, 4), (5, 2), (2, 5), (3, 3), (6, 4), (5, 8)])
def test_prices_are_feasible_and_give_the_optimum(shape):
    rng = np.random.default_rng(sum(shape))
    for _ in range(4):
        values, allowed = rng.integers(-2, 3, shape) * 1.0, rng.random(shape) < 0.75
        allowed[0, 0] = True
        tables = (
            rng.integers(0, 3, (5, *shape)) + np.eye(1, allowed.size).reshape(shape)
        ) * allowed
        tables /= tables.sum(axis=(1, 2), keepdims=True)
        problem = Transport.of(penalised(values, allowed)[None])
        margins = (np.ones(1), tables.sum(axis=2).T, tables.sum(axis=1).T)
        prices, best = problem.prices(*margins), [extremes(x, values, allowed)[1] for x in tables]
        assert prices.of_rows + prices.of_columns == pytest.approx(best, abs=1e-9)
        assert problem.totals(*margins, np.ones(5)) == pytest.approx([sum(best)], abs=1e-9)
        for found in (prices, problem.prices(*margins, 0.3)):
            sums = found.rows[problem.row_group, None] + found.columns[problem.column_group]
            assert (sums >= values[..., None] - 1e-9)[allowed].all()


def test_the_plug_in_is_sharp_under_each_kind_of_rule(census, names, zeros, joint):
    people, table = census
    cell = np.eye(12).reshape(3, 4, 3, 4)
    old, high = np.eye(3)[2, :, None, None], cell[0].sum(axis=0)
    share = float(
        np.ceil(100 * (table * old * cell[0, 0]).sum() / (table * old * high).sum()) / 100
    )
    ratio = float((table * cell[1, 1]).sum() / (table * cell[1, 2]).sum())
    limits = [
        f"P(job == 'employee' | pay == 'high' and age > 60) <= {share}",
        f"P(pay == 'low' and job == 'idle') / {ratio} == P(pay == 'low' and job == 'owner')",
    ]
    balance = cell[1, 1] - ratio * cell[1, 2]
    values = [old * (cell[0, 0] - share * high), balance, -balance]
    widths = []
    for texts, rules in [
        ([], {}),
        (zeros, {"allowed": joint > 0}),
        (zeros + limits, {"allowed": joint > 0, "limits": values}),
    ]:
        match = offstat.match_surveys(people, people, **names, method="plug_in", constraints=texts)
        assert ends(match) == pytest.approx(sharp(table, **rules), abs=1e-8)
        widths.append(np.ptp(ends(match), axis=1).sum())
        assert match.bounds["independent"].sum() == pytest.approx(1, abs=1e-4)
        both = match.query(
            "P(pay == 'high' and job == 'idle') - P(job == 'owner' and pay == 'low')"
        )
        expected = extremes(table, cell[0, 1] - cell[1, 2], **rules)
        assert [both.lower, both.upper] == pytest.approx(expected, abs=1e-8)
        given = match.query("P(job == 'idle' | pay == 'high' and age > 60)")
        expected = np.array(extremes(table, old * cell[0, 1], **rules)) / (table * old * high).sum()
        assert [given.lower, given.upper] == pytest.approx(expected, abs=1e-6)
    assert widths[0] > widths[1] > widths[2]
    assert match.bounds["independent"].to_numpy() @ balance.ravel() == pytest.approx(0, abs=1e-4)


def test_em_moves_the_margins_that_the_zeros_contradict():
    """Where y must equal z, both files count towards one share."""
    a, b = pd.DataFrame({"y": [0] * 80 + [1] * 20}), pd.DataFrame({"z": [0] * 120 + [1] * 180})
    options = {"y": "y", "z": "z", "common": [], "constraints": "y == z"}
    with pytest.warns(offstat.OffstatWarning, match="contradict"):
        match = offstat.match_surveys(a, b, **options, method="plug_in")
    assert ends(match) == pytest.approx(np.array([[0.5, 0, 0, 0.5]] * 2).T, abs=1e-10)
    counts, shares = np.array([80, 20, 120, 180]), np.array([0.8, 0.2, 0.4, 0.6])
    assert match.deviance == pytest.approx(2 * counts @ np.log(shares / 0.5))
    with pytest.raises(offstat.InputError, match="can obey 'y == z'"):
        offstat.match_surveys(a, b, **options)


def test_the_plug_in_gives_a_cell_that_one_file_lacks_its_widest_bounds():
    a = pd.DataFrame({"x": [0] * 18 + [1] * 2, "y": [0] * 18 + [1] * 2})
    b = pd.DataFrame({"x": 0, "z": [0, 1] * 10})
    with pytest.warns(offstat.OffstatWarning, match="hold 5%"):
        match = offstat.match_surveys(
            a, b.assign(z=np.arange(20) % 5), y="y", z="z", common="x", method="plug_in"
        )
    assert ends(match) == pytest.approx(np.array([[0.19, 0.19]] * 5 + [[0, 0.05]] * 5))
    assert match.bounds["independent"].sum() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
@pytest.mark.parametrize("case", ["weights", "clusters", "zeros", "older"])
def test_limits_cover_the_sharp_bounds(case, draw, joint, names, zeros):
    rng, options = np.random.default_rng(3), dict(names)
    favour = {"weights": np.array([[4], [1], [1]]), "older": np.array([1, 1, 4])[:, None, None]}
    table = (
        joint + joint * favour[case] / (joint * favour[case]).sum() if case == "older" else joint
    )
    truth = sharp(table / table.sum(), allowed=joint > 0 if case == "zeros" else True)
    options |= {
        "weights": {"weight": "weight"},
        "clusters": {"cluster": "home"},
        "zeros": {"constraints": zeros},
    }.get(case, {})
    found = []
    for _ in range(40):
        files = [draw(1000, rng, favour.get(case, 1.0)), draw(1000, rng)]
        if case == "clusters":
            files = [x.loc[x.index.repeat(4)].reset_index(names="home") for x in files]
        found.append(ends(offstat.match_surveys(*files, **options)))
    excess = (np.array(found) - truth) * [-1, 1]
    assert (excess >= -1e-9).all(axis=2).mean() >= 0.93
    assert excess.mean() < 0.03


def test_large_files_reach_the_sharp_bounds_that_main_effects_miss():
    rng = np.random.default_rng(4)
    x = pd.DataFrame(rng.integers(2, size=(60_000, 2)), columns=["u", "v"])
    odd = x["u"] ^ x["v"]
    people = x.assign(y=odd ^ (rng.random(len(x)) < 0.1), z=odd ^ (rng.random(len(x)) < 0.2))
    match = offstat.match_surveys(people[::2], people[1::2], y="y", z="z", common=["u", "v"])
    same, other = [0.35, 0.45, 0.37], [0.05, 0.15, 0.13]
    expected = np.array([same, other, other, same])
    assert match.bounds.iloc[:, 2:].to_numpy() == pytest.approx(expected, abs=0.015)


def test_many_common_cells_do_not_collapse_the_bounds(people):
    """The same variable twice has a diagonal table, which lies at the end of every range."""
    some = people.sample(6000, random_state=1).assign(twin=lambda x: x["health"])
    common = ["age", "sex", "region", "marital", "education", "income"]
    match = offstat.match_surveys(
        some[::2], some[1::2], y="health", z="twin", common=common, seed=1
    )
    truth = np.diag(people["health"].value_counts(normalize=True).sort_index()).ravel()
    lower, upper = match.summary(0.99)[["lower", "upper"]].to_numpy().T
    assert ((lower <= truth) & (truth <= upper)).all()
    alone = offstat.match_surveys(some[::2], some[1::2], y="health", z="twin", common=[], seed=1)
    assert np.ptp(ends(match), axis=1).mean() < 0.92 * np.ptp(ends(alone), axis=1).mean()


def test_an_inequality_narrows_the_limits_to_its_sharp_bounds(draw, joint, names):
    rng, cell = np.random.default_rng(6), np.eye(12)[1].reshape(3, 4)
    cap = float((joint * cell).sum())
    rule = f"P(pay == 'high' and job == 'idle') <= {cap}"
    match = offstat.match_surveys(draw(40_000, rng), draw(40_000, rng), **names, constraints=rule)
    truth = sharp(joint, limits=[cell - cap])
    assert np.abs(truth - sharp(joint)).max() > 0.04
    assert ends(match) == pytest.approx(truth, abs=0.012)


def test_a_third_file_narrows_the_bounds_and_sets_the_association(pair, draw, joint, names):
    third, truth = draw(1500, np.random.default_rng(7)), joint.sum(axis=0).ravel()
    match = offstat.match_surveys(*pair, **names, third=third)
    bounds = match.bounds
    assert ((bounds["lower"] <= truth) & (truth <= bounds["upper"])).all()
    assert np.ptp(ends(match), axis=1).max() < 0.06
    assert np.abs(bounds["independent"] - truth).max() > 0.04
    assert bounds["third"].to_numpy() == pytest.approx(truth, abs=0.02)
    assert match.fuse(seed=1).bounds["fused"].to_numpy() == pytest.approx(truth, abs=0.025)
    share = match.query("P(job == 'idle' | pay == 'low')")
    assert share.upper - 0.15 < share.lower < joint[:, 1, 1].sum() / joint[:, 1].sum() < share.upper
    with pytest.raises(offstat.InputError, match="third file lies outside"):
        offstat.match_surveys(*pair, **names, third=third.assign(job="owner"))


def test_a_network_finds_the_column_that_matters(pair, names):
    rng = np.random.default_rng(8)
    noise = [f"noise_{i}" for i in range(4)]
    a, b = (x.assign(**{name: rng.integers(4, size=len(x)) for name in noise}) for x in pair)
    match = offstat.match_surveys(a, b, **names | {"common": ["age", *noise]}, method="network")
    assert match.arcs.to_numpy().tolist() == [["age", "pay"], ["age", "job"]]
    plain = offstat.match_surveys(a, b, **names, method="plug_in")
    assert ends(match) == pytest.approx(ends(plain), abs=0.002)
    assert "No arc joins" in match.page().html()
    assert len(match.fuse("model", copies=1).data) == len(a)


def test_an_experts_graph_may_lead_into_a_common_column(pair, names):
    def match(*arcs):
        graph = pd.DataFrame(arcs, columns=["parent", "child"])
        return offstat.match_surveys(*pair, **names, method="network", graph=graph)

    plain = offstat.match_surveys(*pair, **names, method="plug_in")
    whole = match(("job", "age"), ("age", "pay"), ("job", "pay"))
    assert ends(whole) == pytest.approx(ends(plain), abs=0.002)
    with pytest.raises(offstat.InputError, match="'pay' is not c-removable: 'pay' and 'job'"):
        match(("job", "age"), ("pay", "age"))
    with pytest.raises(offstat.InputError, match="cycle"):
        match(("job", "age"), ("age", "job"))
    with pytest.raises(offstat.InputError, match="Did you mean 'age'"):
        match(("job", "agee"))


def test_the_papers_graph_is_sequentially_removable():
    x1, y1, y2, z1, z2 = range(5)
    graph = np.zeros((5, 5), bool)
    for child, parents in {x1: [z1], y1: [x1], z2: [x1, z1], y2: [x1, z1, z2]}.items():
        graph[child, parents] = True
    assert blocking_pair(graph, [y1, y2]) is None
    assert blocking_pair(graph, [z1, z2]) is None
    assert blocking_pair(graph, [x1]) is not None
    chain = np.eye(3, k=-1, dtype=bool)  # its middle can go only after its end
    assert blocking_pair(chain, [1]) == (1, 0, 2)
    assert blocking_pair(chain, [1, 2]) is None


def test_a_few_records_with_no_case_do_not_rule_one_out(pair, names):
    a, b = (x.assign(isle=np.arange(len(x)) % (len(x) // 10) == 0) for x in pair)
    b = b[~b["isle"] | (b["job"] != "idle")]
    match = offstat.match_surveys(a, b, **names | {"common": ["age", "isle"]})
    found = match.query("P(job == 'idle' | isle == 'True')")
    assert found.lower == 0
    assert 1 - 0.05 ** (1 / b["isle"].sum()) < found.upper < 0.8


def test_a_share_that_a_rule_fixes_has_no_sampling_error(pair, names):
    share = "P(pay == 'low' and job == 'idle')"
    found = offstat.match_surveys(*pair, **names, constraints=f"{share} == 0.05").query(share)
    assert (found.lower, found.upper) == pytest.approx((0.05, 0.05), abs=1e-3)


def test_an_inequality_that_a_zero_rules_out_is_named_with_it(pair, names, zeros):
    rules = [zeros[0], "P(job == 'employee' and pay == 'none') >= 0.01"]
    with pytest.raises(offstat.InputError, match=r">= 0.01.* and .*job != 'employee'.* together"):
        offstat.match_surveys(*pair, **names, constraints=rules)
