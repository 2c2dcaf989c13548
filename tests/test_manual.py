"""The manual's examples run, and its references are complete."""

import inspect
import re
import shlex
from pathlib import Path
from typing import get_args

import msgspec
import pytest

import offstat
from offstat._catalogue import COMMANDS
from offstat.cli.main import main
from offstat.release.descriptor import Descriptor
from offstat.release.steps import AnyStep, Step
from offstat.workflow import job

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))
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


def test_every_command_has_an_example_that_runs():
    examples = [x for page in PAGES for x in EXAMPLE.findall(page.read_text("utf-8"))]
    shown = "".join(text for language, text in examples if language == "console")
    run = {name.replace("-", "_") for name in re.findall(r"^\$ offstat (\S+)", shown, re.MULTILINE)}
    assert {*COMMANDS} - run == set()


def text_of(page):
    return (ROOT / "docs" / page).read_text("utf-8")


def names_in(text):
    """The words that are set as code, with a table's brackets and parents left off."""
    spans = re.findall(r"`([^`\n]+)`", EXAMPLE.sub("", text))
    return {span.strip("[]").rpartition(".")[2] for span in spans}


def fields_of(kind):
    """The keys of a structure and of those within it, as a file spells them; but not a step's."""
    if not (inspect.isclass(kind) and issubclass(kind, msgspec.Struct)):
        inner = [x for x in get_args(kind) if not (inspect.isclass(x) and issubclass(x, Step))]
        return set().union(*map(fields_of, inner))
    fields = msgspec.structs.fields(kind)
    return {field.encode_name for field in fields}.union(*(fields_of(x.type) for x in fields))


@pytest.mark.parametrize("part", [job.Job, job.Limits, job.Scenario, job.Candidate, job.Estimand])
def test_every_key_of_a_job_is_documented(part):
    assert fields_of(part) - names_in(text_of("job.md")) == set()


@pytest.mark.parametrize("step", job.STEPS)
def test_a_steps_arguments_are_listed_exactly(step):
    listed = re.search(rf"^\| \[`{step}`\]\S* \|(.*)", text_of("job.md"), re.MULTILINE)[1]
    assert names_in(listed) == {*inspect.signature(job.STEPS[step]).parameters} - {*job.SUPPLIED}


def test_every_property_of_a_descriptor_is_documented():
    assert fields_of(Descriptor) - names_in(text_of("format.md")) == set()


@pytest.mark.parametrize("step", get_args(AnyStep), ids=lambda step: step.__name__)
def test_every_field_of_a_mechanism_is_documented(step):
    opening, *sections = text_of("format.md").partition("## The mechanism")[2].split("### ")
    (section,) = (x for x in sections if f"\n| `{step.__struct_config__.tag}` |" in x)
    assert fields_of(step) - names_in(opening + section) == set()


def test_the_readmes_links_lead_somewhere():
    links = re.findall(r'(?:\]\(|src=")([^)"#]+)', (ROOT / "README.md").read_text("utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []
