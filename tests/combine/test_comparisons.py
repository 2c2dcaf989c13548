"""Kinds, comparisons and blocking."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offstat
from offstat.combine.linkage.blocking import Blocking
from offstat.combine.linkage.comparisons import edit_distance
from offstat.combine.linkage.fields import encode
from offstat.combine.linkage.patterns import Blanks


def by_table(x, y):
    cost = np.add.outer(np.arange(len(x) + 1), np.arange(len(y) + 1))
    for i, j in np.ndindex(len(x), len(y)):
        best = min(cost[i, j] + (x[i] != y[j]), cost[i, j + 1] + 1, cost[i + 1, j] + 1)
        if i and j and (x[i], x[i - 1]) == (y[j - 1], y[j]):
            best = min(best, cost[i - 1, j - 1] + 1)
        cost[i + 1, j + 1] = best
    return cost[-1, -1]


words = st.lists(st.integers(0, 3), max_size=62)


@given(words, words)
def test_edit_distance(x, y):
    letters, starts = np.array(x + y, np.int32), np.array([0, len(x), len(x + y)])
    assert edit_distance(letters, starts, 0, 1, np.zeros(4, np.int64)) == by_table(x, y)


@pytest.mark.parametrize(
    ("kind", "x", "y", "comparison"),
    [
        ("name", "O'Brien-Müller", "obrien muller", "exact"),
        ("name", "Кузнецова", "Кузенцова", "one edit"),
        ("name", "王秀英", "王秀兰", "one edit"),
        ("name", "Bjørn Łukasz Y\u0131ld\u0131z", "BJORN LUKASZ YILDIZ", "exact"),
        ("name", "王", "李", "different"),
        ("name", "सुनीता", "सुनिता", "one edit"),
        ("text", "x" * 90 + "a" + "y" * 90, "x" * 90 + "b" + "y" * 90, "one edit"),
        ("text", "12 Kensington Road", "12 Kensington Rd", "two edits"),
        ("code", 801, "0801", "exact"),
        ("date", "1984-01-31", 19840131, "exact"),
        ("date", "1984-01-31", "31.01.1984", "exact"),
        ("date", pd.Timestamp("1984-01-31"), "1/31/1984", "exact"),
        ("date", "1984-01-31", "31 Jan 1984", "exact"),
        ("date", "1984-01-31", "January 31, 1984", "exact"),
        ("date", "1984-01-03", "Jan 3, 1984", "exact"),
        ("date", "1984-01-31", "31JAN1984", "exact"),
        ("date", "1984-01-31", "1984年1月31日", "exact"),
        ("date", "1984-01-31", "31/01/84", "exact"),
        ("date", "2007-06-05", "05/06/07", "exact"),
        ("date", "1984-01-03", 3011984, "exact"),
        ("date", "1984-01-31", "31.01.19x4", "one edit"),
        ("date", "1984-03-11", "1984-11-03", "swapped"),
        ("date", "1984-12-23", "1984-04-09", "same year"),
        ("category", "<5", ">5", "different"),
    ],
)
def test_comparisons(kind, x, y, comparison):
    a, b = pd.DataFrame({"x": [x]}), pd.DataFrame({"x": [y]})
    evidence = offstat.link_records(a, b, fields={"x": kind}).evidence([0, 0])
    assert evidence.table.loc["x", "comparison"] == comparison


def test_kinds_are_inferred(files, fields):
    rng = np.random.default_rng(1)
    more = [
        file.assign(town=file["surname"], pay=rng.lognormal(9, 1, len(file)).round(), empty="")
        for file in files
    ]
    encoded = encode([offstat.read_table(x) for x in more], [*fields, "town", "pay", "empty"], {})
    assert encoded.kinds == ("name", "name", "category", "date", "text", "code", "text", "number")
    assert encoded.unused == ("empty",)


def test_blocking_finds_each_pair_with_a_rare_shared_value_once(files, fields):
    encoded = encode([offstat.read_table(x) for x in files], fields, {})
    blocking = Blocking.of(encoded, 8)
    batches = [pairs.copy() for key in blocking.searches for pairs, _ in blocking.search(key)]
    found = pd.MultiIndex.from_arrays(np.concatenate(batches).T)
    assert found.is_unique
    for codes in encoded.codes.T:
        records = pd.DataFrame({"code": codes}).reset_index().query("code >= 0")
        rare = records[records.groupby("code")["code"].transform("size") <= blocking.small]
        pairs = rare.merge(rare, on="code").query("index_x < index_y")
        assert pd.MultiIndex.from_frame(pairs[["index_x", "index_y"]]).isin(found).all()


def test_blanks_that_go_together_are_counted_exactly():
    a = pd.DataFrame({"x": ["p", None, None, "q"], "y": ["p", None, "q", "q"], "z": "p"})
    encoded = encode([offstat.read_table(a), offstat.read_table(a[:2])], ["x", "y", "z"], {})
    states = np.array([[0, 0, 0], [2, 0, 0], [0, 2, 0], [2, 2, 0]])
    assert Blanks.of(encoded, within=False).chance(states) * 8 == pytest.approx([2, 1, 0, 5])
    assert Blanks.of(encoded, within=True).chance(states) * 7 == pytest.approx([1, 2, 0, 4])
