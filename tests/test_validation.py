"""The manual's tables of accuracy agree with the stored figures, and the runner hides nothing."""

import math
import re
import shutil
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from validation import figures, page, run
from validation.study import all_studies

TEXT = page.PAGE.read_text("utf-8")


@pytest.fixture
def store(tmp_path):
    return Path(shutil.copytree(figures.STORE, tmp_path / "stored"))


def test_the_table_has_a_row_for_each_of_16_papers():
    section = TEXT.split("## The papers\n\n")[1].split("\n\n")[0]
    rows = [line.split(" | ") for line in section.splitlines()[2:]]
    assert len({row[0].split(":")[0] for row in rows}) == len(rows) == 16
    assert all(len(row) == 3 and re.search(r"\d", row[1]) for row in rows)


def test_the_page_agrees_with_the_stored_figures():
    assert page.updated(TEXT) == TEXT


def test_the_stored_and_cited_studies_exist():
    studies = all_studies()
    stored = {path.stem for path in figures.STORE.iterdir()}
    assert {name for name, study in studies.items() if not study.is_long} <= stored <= set(studies)
    cited = set(re.findall(r"`([a-z_]+\.(?!py`)[a-z_]+)`", TEXT))
    assert cited and cited <= set(studies)


def test_a_miss_is_marked_in_the_table_and_listed(store):
    rows = [("ewens", {"theta": figures.near(170, 162.58, 0.005)})]
    (store / "risk.example.json").write_text(figures.encoded(rows))
    text = page.updated(TEXT, store)
    assert "**170.00** ⚑" in text
    assert "- `risk.example`: ewens, theta: 170 against 162.6." in text


@pytest.mark.parametrize(
    ("trials", "missed"),
    [
        ([1] * 92 + [0] * 8, False),
        ([1] * 88 + [0] * 12, True),
        ([0.90, 0.92] * 5, True),
        ([0.80, 1.0] * 5, False),
        ([1, math.nan], True),
    ],
)
def test_coverage_is_flagged_when_chance_cannot_explain_it(trials, missed):
    assert figures.coverage(trials).missed == missed


def test_a_failed_study_keeps_its_figures_and_the_others_go_on(store, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    copy = Path(shutil.copy(page.PAGE, tmp_path))
    monkeypatch.setattr(run, "STORE", store)
    monkeypatch.setattr(page, "PAGE", copy)
    monkeypatch.setattr(run, "in_new_process", lambda function, *arguments: function(*arguments))
    before = (store / "intervals.paper.json").read_text()
    (store / "risk.example.json").unlink()
    assert run.main([str(tmp_path), "--only", "intervals.paper", "risk.example"]) == 1
    assert (store / "intervals.paper.json").read_text() == before
    assert copy.read_text("utf-8") == TEXT == page.updated(TEXT, store)
