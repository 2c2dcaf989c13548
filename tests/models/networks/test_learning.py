"""`learn_network` and its queries, on records whose true network is known."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError, OffstatWarning, learn_network
from offstat.cli.main import main

TRUE_ARCS = [("season", "rain"), ("rain", "wet"), ("hose", "wet")]
WET = 0.05 + 0.6 * 1.3 / 3 + 0.3 * 0.3


@pytest.fixture(scope="module")
def records(garden):
    return garden(4000)


@pytest.fixture(scope="module")
def network(records):
    return learn_network(records, alpha=1, seed=1)


def joined(network):
    return {frozenset(arc) for arc in network.arcs.to_numpy()}


def given(records, **options):
    return learn_network(records, alpha=1, method="given", required=TRUE_ARCS, seed=1, **options)


def test_the_true_graph_is_found_and_only_compelled_arcs_are_directed(network, records):
    assert joined(network) == set(map(frozenset, TRUE_ARCS))
    assert network.is_optimal
    assert network.score == pytest.approx(given(records).score, abs=1e-8)
    assert set(network.bayes_factors.query("directed")["child"]) == {"wet"}


@pytest.mark.parametrize(
    "options",
    [{"method": "k2"}, {"method": "exhaustive"}, {"rounds": 1}, {"choose_by": "accuracy"}],
)
def test_other_methods_find_it_too(network, records, options):
    assert joined(learn_network(records, seed=1, **options)) == joined(network)


def test_a_bayes_factor_is_a_difference_of_scores(records):
    without = learn_network(records, alpha=1, method="given", required=TRUE_ARCS[:2])
    gap = given(records).score - without.score
    assert given(records).log_bayes_factor("hose", "wet") == pytest.approx(gap)
    assert without.log_bayes_factor("hose", "wet") == pytest.approx(gap)


def test_rules_are_kept(records):
    rules = {"required": [("coin", "hose")], "forbidden": [("hose", "wet"), ("wet", "hose")]}
    found = learn_network(records, tiers=[["wet"], ["rain"], ["season"]], seed=1, **rules)
    arcs = set(map(tuple, found.arcs.to_numpy()))
    assert {("coin", "hose"), ("wet", "rain"), ("rain", "season")} <= arcs
    assert {"hose", "wet"} not in joined(found)


def test_queries_agree_with_the_whole_joint_table(network):
    cells = pd.DataFrame(
        itertools.product(*(node.levels for node in network.nodes)), columns=network.names
    )
    cells["p"] = np.exp(network.log_probability(cells))
    assert cells["p"].sum() == pytest.approx(1)
    part = cells.query("wet == 'yes' and season != 'dry'").groupby(["rain", "hose"])["p"].sum()
    answer = network.query(["rain", "hose"], given={"wet": "yes", "season": ["mild", "damp"]})
    assert answer["network"].to_dict() == pytest.approx((part / part.sum()).to_dict())
    only_wet = cells.head(1).assign(wet="yes", season=None, rain=None, hose=None, coin=None)
    assert np.exp(network.log_probability(only_wet).item()) == pytest.approx(
        cells.query("wet == 'yes'")["p"].sum()
    )


def test_intervals_cover_when_the_graph_is_wrong(garden):
    covers = []
    for seed in range(100):
        empty = learn_network(garden(300, seed), alpha=1, method="given")
        row = empty.query("wet", given={"hose": "yes"}).loc["yes"]
        covers.append(row["lower"] < WET + 0.21 < row["upper"])
    assert np.mean(covers) >= 0.88


def test_weights_undo_selection_in_any_unit(garden):
    records = garden(20_000)
    kept = records[(records["wet"] == "yes") | (records.index % 4 == 0)]
    weights = np.where(kept["wet"] == "yes", 1.0, 4.0)
    one, other = (given(kept.assign(w=weights * unit), weight="w") for unit in (1, 1e6))
    assert one.score == pytest.approx(other.score)
    assert one.query("wet").loc["yes", ["estimate", "network"]].tolist() == pytest.approx(
        [WET, WET], abs=0.015
    )


def test_copies_in_a_cluster_add_no_precision(garden):
    records = garden(500)
    fourfold = records.loc[records.index.repeat(4)].reset_index(names="home")
    sd = given(fourfold, cluster="home").query("wet")["sd"].iloc[0]
    assert sd == pytest.approx(given(records).query("wet")["sd"].iloc[0], rel=0.05)


def test_values_missing_at_random_are_imputed(records):
    gappy = records.assign(
        wet=records["wet"].mask((records["rain"] == "yes") & (records.index % 4 > 0))
    )
    full, imputed, dropped = (
        x.query("wet").loc["yes"]
        for x in (given(records), given(gappy), given(gappy, missing="drop"))
    )
    assert imputed["estimate"] == pytest.approx(full["estimate"], abs=0.03)
    assert imputed["sd"] > full["sd"]
    assert dropped["estimate"] < full["estimate"] - 0.1


def test_numbers_get_round_bands_and_a_heavy_zero_its_own():
    amount = np.r_[np.zeros(300), np.linspace(1.234, 899.876, 700)]
    network = learn_network(pd.DataFrame({"x": amount, "y": amount > 0}))
    assert network.nodes[0].levels == ["0", "(0, 300)", "[300, 600)", "[600, inf)"]
    assert network.query("y", given={"x": 0})["records"].tolist() == [300, 300]


def test_record_numbers_are_not_a_variable(records):
    with pytest.warns(OffstatWarning, match="numbered by id"):
        assert "id" not in learn_network(records.reset_index(names="id"), alpha=1).names


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"required": [("rain", "wet"), ("wet", "rain")]}, "cycle: .*rain -> wet"),
        ({"required": TRUE_ARCS, "forbidden": [("hose", "wet")]}, "hose -> wet is also forbidden"),
        ({"required": TRUE_ARCS, "tiers": [["wet"], ["rain"]]}, "rain -> wet .* earlier tier"),
        ({"required": TRUE_ARCS, "most_parents": 1}, "'wet' has more required parents"),
        ({"method": "k2", "order": ["wet"]}, "Add season"),
        ({"levels": {"season": ["dry", "mild"]}}, "'season' has a value that is not among"),
        ({"alpha": 0}, "alpha"),
    ],
)
def test_bad_settings_are_named(records, options, cause):
    with pytest.raises(InputError, match=cause):
        learn_network(records, **options)


def test_bad_queries_are_named(network, records):
    with pytest.raises(InputError, match="'rain' has no level 'maybe'"):
        network.query("wet", given={"rain": "maybe"})
    with pytest.raises(InputError, match="both the target and a condition"):
        network.query("wet", given={"wet": "yes"})
    with pytest.warns(OffstatWarning, match="No record has rain = yes and copy = no"):
        given(records.assign(copy=records["rain"])).query(
            "wet", given={"rain": "yes", "copy": "no"}
        )
    wide = pd.DataFrame(np.eye(30, dtype=bool)).add_prefix("x")
    with pytest.raises(InputError, match="past the limit"):
        learn_network(wide, alpha=1, method="given").query(list(wide))


BIF = """network "garden" { property "any; text"; }
variable rain { type discrete [ 2 ] { no, yes }; }  // a comment
variable wet { type discrete [ 2 ] { no, yes }; }
variable mud { type discrete [ 2 ] { no, yes }; }
probability ( rain ) { table 0.75, 0.25; }
probability ( wet | rain ) { (no) 0.8, 0.2; (yes) 0, 1; }
probability ( mud | wet ) { table 0.9, 0.5, 0.1, 0.5; }
"""


def test_a_bif_file_is_queried_exactly(tmp_path):
    (tmp_path / "a.bif").write_text(BIF)
    network = offstat.read_network(tmp_path / "a.bif")
    assert network.query("rain", given={"wet": "yes"})["estimate"]["yes"] == pytest.approx(0.625)
    assert network.query("mud")["estimate"]["yes"] == pytest.approx(0.6 * 0.1 + 0.4 * 0.5)
    with pytest.raises(InputError, match="no chance to rain = yes and wet = no"):
        network.query("mud", given={"rain": "yes", "wet": "no"})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.8, 0.2", "0.8, 0.3", "does not add up to 1"),
        ("(yes) 0, 1;", "", "is missing"),
        ("mud | wet", "mud | snow", "'snow' needs both"),
        ("( rain ) { table 0.75, 0.25", "( rain | mud ) { table 1, 1, 0, 0", "cycle"),
        ("0.5; }", "0.5;", "braces"),
    ],
)
def test_a_faulty_bif_file_is_refused(tmp_path, old, new, cause):
    (tmp_path / "a.bif").write_text(BIF.replace(old, new))
    with pytest.raises(InputError, match=cause):
        offstat.read_network(tmp_path / "a.bif")


def test_any_name_survives_a_bif_file(records, tmp_path):
    odd = records.rename(columns={"wet": "våt; {}"}).replace({"yes": 'a "b"', "no": "a, b"})
    network = learn_network(odd, alpha=1)
    network.write_bif(tmp_path / "a.bif")
    back = offstat.read_network(tmp_path / "a.bif")
    assert np.allclose(back.log_probability(odd), network.log_probability(odd), rtol=1e-12)


def test_the_command_queries(network, records, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    records.to_csv("a.csv", index=False)
    start = ["learn-network", "a.csv", "--alpha", "1"]
    assert main([*start, "--query", "wet", "--given", 'rain = "no"', "--json"]) == 0
    printed = [row["estimate"] for row in json.loads(capsys.readouterr().out)["summary"]]
    assert printed == pytest.approx(network.query("wet", given={"rain": "no"})["estimate"].tolist())
    assert main([*start, "--epsilon", "1"]) == 2
    assert main([*start, "--sample", "10", "--out", "b.csv"]) == 2
