import json

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError, OffstatWarning
from offstat.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")


@pytest.fixture(scope="module")
def link(files, fields):
    def run(a=files[0], b=files[1], **options):
        return offstat.link_records(a, b, **{"id": "id", "fields": fields, "seed": 1} | options)

    return run


@pytest.fixture(scope="module")
def linkage(link):
    return link()


def test_links_are_right_and_one_to_one(linkage, f1):
    assert f1(linkage.links) > 0.995
    for side in ("id_a", "id_b"):
        assert linkage.links[side].is_unique
        assert linkage.pairs.groupby(side)["probability"].sum().max() < 1 + 1e-9


def test_the_threshold_and_the_cost_of_review(link, linkage):
    strict = link(threshold=0.999, review_cost=0.0001)
    assert strict.links["probability"].min() > 0.999 > linkage.links["probability"].min()
    assert len(strict.review) > len(linkage.review)


def test_intervals_cover(linkage, truth):
    summary = linkage.summary()
    for quantity, value in {"true_links": len(truth), "population": 4000}.items():
        assert abs(summary.loc[quantity, "estimate"] - value) <= 3 * summary.loc[quantity, "sd"]
    assert summary.loc["true_links", "sd"] < 10


def test_noisy_files_are_calibrated_with_the_links_lost_in_blocking(link):
    a, b, truth = sources(people=20_000, noise=4, seed=2)
    found = link(a, b)
    right = len(found.links.merge(truth))
    actual = {
        "false_links": len(found.links) - right,
        "missed_links": len(truth) - right,
        "true_links": len(truth),
    }
    for quantity, count in actual.items():
        assert found.summary().loc[quantity, "lower"] <= count
        assert found.summary().loc[quantity, "upper"] >= count
    assert found.missed_links == pytest.approx(actual["missed_links"], rel=0.15)
    assert found.scored.probability.sum() < 0.95 * len(truth)


def sources(**options):
    people = offstat.generate_people(**options)
    a, b = (part for _, part in people.groupby("source"))
    return a, b, a.merge(b, on="person", suffixes=("_a", "_b"))[["id_a", "id_b"]]


@pytest.mark.parametrize(
    "rewrite",
    [lambda x: x, lambda x: x.str.replace("Street", "St"), lambda x: x.str[::-1]],
    ids=["alike", "abbreviated", "unrecognisable"],
)
def test_housemates_stay_apart_however_a_file_writes_addresses(link, f1, rewrite):
    a, b, truth = sources(people=40_000, coverage=0.1, seed=4)
    found = link(a, b.assign(address=rewrite(b["address"])))
    assert f1(found.links, truth) > 0.98
    true = found.summary().loc["true_links"]
    assert abs(true["estimate"] - len(truth)) < 3 * true["sd"] < 20


def test_the_interval_allows_for_people_who_changed_in_many_fields():
    rng = np.random.default_rng(1)
    people = rng.integers(8, size=(9000, 6))
    redrawn = rng.random(people.shape) < np.where(rng.random((9000, 1)) < 0.2, 0.6, 0.05)
    later = np.where(redrawn, rng.integers(8, size=people.shape), people)
    a, b = pd.DataFrame(people[:6000]), pd.DataFrame(later[3000:])
    found = offstat.link_records(a, b, fields=list("012345"), seed=1)
    assert not found.is_blind
    assert found.scored.probability.sum() < 2700
    assert found.summary().loc["true_links", "lower"] < 3000
    assert found.summary().loc["true_links", "upper"] > 3000


def related_amounts(columns, own, noise):
    rng = np.random.default_rng(1)
    amounts = rng.lognormal(size=(1000, 1)) * rng.lognormal(0, own, (1000, columns))
    return [pd.DataFrame(amounts * rng.lognormal(0, noise, amounts.shape)) for _ in range(2)]


def test_a_few_numbers_may_nearly_repeat_each_other_but_not_many():
    a, b = related_amounts(12, own=0.05, noise=0)
    links = offstat.link_records(a[:700], b[300:], fields=["0", "1"], seed=1).links
    assert links["id_a"].tolist() == links["id_b"].tolist() == list(range(300, 700))
    with pytest.raises(InputError, match="nearly repeat each other"):
        offstat.link_records(a, b, fields=[str(x) for x in a])


@pytest.mark.parametrize(("own", "noise"), [(0.05, 0.1), (1, 0.2)])
def test_numbers_that_single_nobody_out_leave_the_count_open(own, noise):
    a, b = related_amounts(3, own, noise)
    with pytest.warns(OffstatWarning, match="too coarse or noisy"):
        found = offstat.link_records(a, b, fields=[str(x) for x in a], seed=1)
    assert found.summary().loc["true_links", ["lower", "upper"]].tolist() == [0, 1000]
    assert found.summary().loc["missed_links", "upper"] > 950
    assert np.isnan(found.summary().loc["population", "estimate"])


def test_order_and_sides_change_nothing(link, linkage, files, f1):
    turned = link(files[1][::-1], files[0]).links.rename(columns={"id_a": "id_b", "id_b": "id_a"})
    assert f1(turned, linkage.links) > 0.998


def test_evidence_adds_up_to_the_weight_in_use(linkage):
    graph, edge = linkage.start.graph, np.abs(linkage.scored.probability - 0.5).argmin()
    pair = linkage.files.listed(graph.left[[edge]], graph.right[[edge]], np.zeros(1)).iloc[0]
    evidence = linkage.evidence([pair["id_a"], pair["id_b"]])
    bits = evidence.table["bits"]
    assert bits.iloc[:-1].sum() == pytest.approx(bits["(total)"])
    assert bits["(total)"] == pytest.approx(np.log2(graph.weights(linkage.start.model)[edge]))
    assert evidence.probability == linkage.scored.probability[edge]
    with pytest.raises(InputError, match="two ids"):
        linkage.evidence(["c1", "nobody"])


def test_review_holds_the_doubtful_pairs(linkage):
    doubtful = linkage.pairs.query("0.1 < probability < 0.9")
    assert 0 < len(doubtful) == len(doubtful.merge(linkage.review))
    assert linkage.review["probability"].max() < 0.9
    assert {"surname_a", "surname_b", "linked"} <= set(linkage.review)


def test_clerks_decisions_hold(link, linkage):
    sure = linkage.links.query("probability > 0.999")[["id_a", "id_b"]]
    forced = pd.DataFrame({"id_a": [sure["id_a"].iloc[0]], "id_b": [sure["id_b"].iloc[1]]})
    found = link(links=forced, non_links=sure[2:3])
    assert found.links.merge(forced)["probability"].tolist() == pytest.approx([1])
    assert found.pairs.merge(sure[:3]).empty
    for options, message in [
        ({"links": forced, "non_links": forced}, "both links and non_links"),
        ({"links": pd.concat([forced, sure[:1]])}, "two partners"),
        ({"non_links": forced.assign(id_b="x")}, r"'id_b' of non_links .* \(number 1\)"),
    ]:
        with pytest.raises(InputError, match=message):
            link(**options)


@pytest.mark.parametrize("method", ["lookalike", "fortini"])
def test_the_papers_decisions(link, method, f1):
    found = {x: link(method=method, decision=x) for x in ("mode", "recalibrated", "rates")}
    assert f1(found["mode"].links) > 0.96
    assert found["rates"].links["probability"].min() > 0.99
    assert len(found["recalibrated"].links) > len(found["mode"].links) > len(found["rates"].links)
    assert found["recalibrated"].links["id_b"].is_unique
    assert "Learnt weights" in found["mode"].page().html()


def test_regression_undoes_what_false_links_do(link):
    a, b, _ = sources(people=12_000, noise=3, seed=3)
    x, unlinked = np.random.default_rng(1).normal(size=12_000), ~b["person"].isin(a["person"])
    a = a.assign(x=x[a["person"]])
    b = b.assign(y=x[b["person"]] + 2 * (b["sex"] == "male") + 3 * unlinked)
    found = link(a, b, fields=["given_name", "surname", "postcode"])
    summary = found.regress("y ~ x + sex_b").summary()
    assert summary.index.tolist() == ["Intercept", "x", "sex_b[T.male]"]
    assert (np.abs(summary["estimate"] - [0, 1, 2]) < 4 * summary["sd"]).all()
    plain = found.links.join(a.set_index("id")["x"], on="id_a")
    naive = np.polyfit(plain["x"], b.set_index("id")["y"][plain["id_b"]], 1)[0]
    assert abs(summary.loc["x", "estimate"] - 1) < abs(naive - 1)
    with pytest.raises(InputError, match="sex_a or sex_b"):
        found.regress("y ~ sex")


def test_a_sample_is_found_in_a_register_by_coarse_keys_and_an_amount():
    register = offstat.generate_survey(records=20_000, fraction=1, seed=1)
    sample, keys = register.sample(1500, random_state=1), ["age", "sex", "region", "marital"]
    found = offstat.link_records(sample, register, fields=keys, seed=1)
    sizes = register.groupby(keys, dropna=False, observed=True)["age"].transform("size")
    own = found.pairs.query("id_a == id_b").set_index("id_a")["probability"]
    for size in (1, 2, 5):
        rows = sample.index[sizes[sample.index] == size]
        assert own.reindex(rows, fill_value=0).mean() == pytest.approx(1 / size, rel=0.25)
    noise = np.random.default_rng(1).lognormal(0, 0.01, 1500)
    masked = sample.assign(income=sample["income"] * noise)
    links = offstat.link_records(masked, register, fields=[*keys, "income"], seed=1).links
    right = links["id_a"] == links["id_b"]
    assert right.sum() > 500
    assert right.mean() == pytest.approx(links["probability"].mean(), abs=0.05)


@pytest.mark.parametrize("shared", [0, 400])
def test_coarse_keys_give_an_interval_that_covers(shared):
    people = offstat.generate_survey(records=9000, fraction=1, seed=3).sample(
        frac=1, random_state=1
    )
    keys = ["age", "sex", "region", "marital", "education", "occupation"]
    found = offstat.link_records(people[8000 - shared :][:800], people[:8000], fields=keys, seed=1)
    true = found.summary().loc["true_links"]
    assert true["lower"] <= shared <= true["upper"] < shared + 200


def test_amounts_that_are_noisy_and_often_zero():
    rng = np.random.default_rng(1)
    amounts = rng.lognormal(size=(3000, 8)) * (rng.random((3000, 1)) < 0.7)
    a, b = (pd.DataFrame(amounts * rng.lognormal(0, 0.03, amounts.shape)) for _ in range(2))
    links = offstat.link_records(a, b, fields=list("01234567"), seed=1).links
    assert (links["id_a"] == links["id_b"]).mean() > 0.99
    assert len(links) > 0.98 * amounts.any(axis=1).sum()


def test_files_with_nobody_in_common(link, files):
    found = link(b=files[1][~files[1]["person"].isin(files[0]["person"])])
    assert len(found.links) <= 2
    assert found.summary().loc["true_links", "upper"] < 15
    assert np.isnan(found.summary().loc["population", "estimate"])
    assert "Estimates" in found.page().html()


def test_housemates_are_not_learnt_as_links_where_nobody_is_shared(link):
    people = offstat.generate_people(people=30_000, coverage=1, seed=6)
    half = np.random.default_rng(1).random(30_000)[people["person"]] < 0.5
    in_census = people["source"] == "census"
    found = link(people[in_census & half], people[~in_census & ~half])
    assert len(found.links) <= 3
    assert found.summary().loc["true_links", "upper"] < 25


def test_a_blank_field_has_no_effect(link, linkage, files, fields):
    a, b = files[0].assign(title=None), files[1].assign(title="Dr")
    with pytest.warns(OffstatWarning, match="blank throughout a file: title"):
        found = link(a, b, fields=[*fields, "title"])
    pd.testing.assert_frame_equal(found.pairs, linkage.pairs)
    with pytest.raises(InputError, match="Every field"):
        link(a, b, fields=["title"])


def test_one_very_common_value(link, files, f1):
    a, b = (x.assign(surname=x["surname"].mask(x["person"] % 10 > 0, "Kim")) for x in files)
    assert f1(link(a, b).links) > 0.98
    same = pd.DataFrame({"id": range(30_000), "surname": "Kim", "sex": "f"})
    found = link(same, same, fields=["surname", "sex"])
    assert found.pairs.empty
    assert found.summary().loc["true_links", "upper"] > 20_000
    assert "Estimates" in found.page().html()


def test_exact_duplicates_share_the_probability(link, linkage, files):
    pair = linkage.links.nlargest(1, "probability").iloc[0]
    twin = files[0][files[0]["id"] == pair["id_a"]].assign(id="twin")
    with pytest.warns(OffstatWarning, match="In a, 2 rows"):
        found = link(pd.concat([files[0], twin]))
    shares = found.pairs.loc[found.pairs["id_b"] == pair["id_b"], "probability"]
    assert shares.tolist() == pytest.approx([0.5, 0.5], abs=0.1)


def test_one_record(link, files):
    one = files[0].dropna()[:1]
    for a, b in [(one, files[0]), (files[0], one), (one, one)]:
        found = link(a, b)
        assert found.links[["id_a", "id_b"]].to_numpy().tolist() == [[one["id"].iloc[0]] * 2]
        assert found.summary().loc["true_links", "upper"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: {"b": b.assign(id=b["id"].replace("t3", "t1"))}, r"In b: .* repeats .*number 3"),
        (lambda b: {"b": b.assign(id=b["id"].replace("t2", " "))}, r"'id' is blank .*number 2"),
        (lambda b: {"b": b.drop(columns="born")}, "In b: There is no column 'born'"),
        (lambda b: {"b": b.assign(sex=b["sex"].str[0])}, "'sex' has no category that is in both"),
        (lambda b: {"b": b.assign(born=range(len(b)))}, "'born' holds dates, but those of b"),
        (lambda b: {"fields": {"born": "dat"}}, "Did you mean 'date'"),
        (lambda b: {"fields": {"surname": "number"}}, "must hold numbers"),
        (lambda b: {"fields": ["id"]}, "both the id and a field"),
        (lambda b: {"fields": [f"x{i}" for i in range(21)]}, "best 20"),
        (lambda b: {"breadth": 10_000}, "breadth"),
    ],
)
def test_bad_input(link, files, change, message):
    with pytest.raises(InputError, match=message):
        link(**change(files[1]))


def test_the_command(files, fields, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files[0].assign(surname="<b>" + files[0]["surname"]).to_csv("a.csv", index=False)
    files[1].to_csv("b.csv", index=False)
    command = f"link-records a.csv b.csv --id id --fields {','.join(fields)} --json".split()
    assert main([*command, "--encoding", "utf-8", "--out", "out"]) == 0
    assert "<b>" not in (tmp_path / "out" / "report.html").read_text()
    links = pd.read_csv("out/links.csv")
    assert json.loads(capsys.readouterr().out)["summary"][0]["estimate"] == len(links)
    pair = ",".join(links.iloc[0, :2])
    assert main([*command, "--links", "out/links.csv", "--evidence", pair]) == 0
    assert "probability is 1.000" in capsys.readouterr().out
    assert main([*command, "--regress", "person_a ~ person_b"]) == 0
    slope = json.loads(capsys.readouterr().out)["summary"][1]
    assert slope["estimate"] == pytest.approx(1, abs=0.01)
    assert main([*command, "--regress", "y ~ x", "--evidence", pair]) == 2


def test_the_second_file_may_name_its_columns_otherwise():
    people = offstat.generate_people(people=200, seed=1).drop(columns="source")
    a, b = (people[people["id"].str.startswith(x)] for x in "ct")
    options = {"id": "id", "fields": ["given_name", "surname", "born"], "seed": 1}
    theirs = {"id": "key", "given_name": "surname", "surname": "last"}
    found = offstat.link_records(a, b.rename(columns=theirs), names_in_b=theirs, **options)
    pd.testing.assert_frame_equal(found.review, offstat.link_records(a, b, **options).review)
    for names, message in [
        ({"surname": "address"}, "'surname' as well as 'address'"),
        ({"surname": "born"}, "twice"),
        ({"last": "surname"}, "field.*'last'"),
    ]:
        with pytest.raises(offstat.InputError, match=message):
            offstat.link_records(a, b, names_in_b=names, **options)
