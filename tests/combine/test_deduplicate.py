import pandas as pd
import pytest

import offstat
from offstat import InputError


@pytest.fixture(scope="module")
def deduplicate(registers, fields):
    def run(data=registers, **options):
        return offstat.deduplicate(data, **{"id": "id", "fields": fields, "seed": 1} | options)

    return run


@pytest.fixture(scope="module")
def found(deduplicate):
    return deduplicate()


def test_duplicates_are_found(found, registers, f1):
    assert f1(found.links) > 0.99
    assert found.records["id"].tolist() == registers["id"].tolist()
    assert len(found.links) == (found.records["records"] - 1).sum() / 2
    people = found.summary().loc["people"]
    assert people["lower"] <= registers["person"].nunique() <= people["upper"]
    assert "Groups by size" in found.page().html()


def test_the_errors_lie_in_their_intervals(found, truth):
    right, summary = len(found.links.merge(truth)), found.summary()
    for row, count in {"false_links": len(found.links), "missed_links": len(truth)}.items():
        assert summary.loc[row, "lower"] <= count - right <= summary.loc[row, "upper"]
        assert summary.loc[row, "upper"] > 3 * summary.loc[row, "estimate"]


def test_housemates_stay_apart_where_there_are_few_duplicates(deduplicate, files):
    assert len(deduplicate(files[0]).links) <= 2
    some = pd.concat([files[0], files[1][:60]])
    truth = len(some) - some["person"].nunique()
    assert len(deduplicate(some).links) == pytest.approx(truth, abs=3)


def test_many_copies_make_one_group(deduplicate, files):
    copies = files[0].dropna()[:1].sample(80, replace=True).assign(id=[f"x{i}" for i in range(80)])
    found = deduplicate(pd.concat([files[0], copies]))
    assert found.records["records"].max() == 81
    assert found.links["probability"].median() > 0.99


def test_clerks_decisions_hold(deduplicate, found):
    sure = found.links.query("probability > 0.99")
    forced = pd.DataFrame({"id_a": ["c7", "c9"], "id_b": ["c8", "c8"]})
    person = deduplicate(links=forced, non_links=sure[-1:]).records.set_index("id")["person"]
    assert person[["c7", "c8", "c9"]].nunique() == 1
    assert person[sure["id_a"].iloc[-1]] != person[sure["id_b"].iloc[-1]]
    with pytest.raises(InputError, match="one person according to links"):
        deduplicate(links=forced, non_links=pd.DataFrame({"id_a": ["c7"], "id_b": ["c9"]}))


def test_tiny_files(deduplicate, files):
    one = files[0].dropna()[:1]
    assert deduplicate(one).summary().loc["people", "estimate"] == 1
    assert deduplicate(pd.concat([one, one.assign(id="copy")])).records["person"].tolist() == [1, 1]


def test_what_cannot_be_deduplicated_is_refused(deduplicate, files):
    with pytest.raises(InputError, match="cannot tell a duplicate"):
        deduplicate(fields=["sex"])
    copies = files[0][:1].sample(500, replace=True).assign(id=[f"x{i}" for i in range(500)])
    with pytest.raises(InputError, match="equal on every field, in 501 rows"):
        deduplicate(pd.concat([files[0], copies]))
