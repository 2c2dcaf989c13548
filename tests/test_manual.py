"""The manual's examples run, in order, in a folder that starts with the demo's output."""

import re
import shlex
from pathlib import Path

import pytest

import offstat
from offstat.cli.main import main

PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
EXAMPLE = re.compile(r"^```(python|console|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.stem
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    survey = offstat.generate_survey(records=5000, seed=1)
    offstat.write_table(survey, "survey.csv")
    names = {"offstat": offstat, "survey": survey}
    for language, text in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(text, names)
        elif language == "toml":
            Path("job.toml").write_text(text, encoding="utf-8")
        else:
            for line in re.findall(r"^\$ offstat (.*)", text.replace("\\\n", ""), re.MULTILINE):
                assert main(shlex.split(line)) == 0, line
