import json

import pandas as pd
import pytest

import offstat


@pytest.fixture
def result():
    name = "<script>alert(1)</script>"
    return offstat.tabulate(pd.DataFrame({name: ["<b>$x^$</b>", "=1+1", "=1+1"]}), by=[name])


def test_saving_writes_tables_json_and_a_page(result, tmp_path):
    result.save(tmp_path / "out")
    content = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert [row["estimate"] for row in content["summary"]] == pytest.approx([1 / 3, 2 / 3])
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == content["offstat:files"]
    assert "'=1+1" in (tmp_path / "out" / "table.csv").read_text()


def test_users_text_stays_text(result):
    page = result.page().html()
    assert "<script" not in page
    assert "<b>" not in page
    assert page.count("&lt;b&gt;$x^$&lt;/b&gt;") >= 2  # in the chart and in the table
    assert "<script" not in result._repr_html_()


def test_a_report_replaces_a_report_but_no_other_file(result, tmp_path):
    result.report(tmp_path / "report.html")
    result.report(tmp_path / "report.html")
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(offstat.InputError, match="exists"):
        result.report(tmp_path / "mine.html")
