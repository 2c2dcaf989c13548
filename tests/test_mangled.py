"""A mangled job file or descriptor works or gets our error. It never crashes."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import offstat

pytestmark = pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")

STORED = Path(__file__).parent / "release" / "format_1"
JOB = {
    "data": "survey.csv",
    "keys": ["age", "sex"],
    "population": 300,
    "keep": ["tenure"],
    "formats": ["csv"],
    "copies": 0,
    "read": {"encoding": "utf-8", "not_answered": {"age": [99]}},
    "limits": {"correct": 0.5, "k": 3},
    "candidate": [
        {
            "name": "a",
            "steps": [
                {"step": "recode", "column": "age", "width": 20, "top": 60},
                {"step": "recode", "column": "sex", "groups": {"f": ["female"]}, "other": "m"},
                {"step": "pram", "column": "tenure", "keep": 0.9},
                {"step": "suppress", "k": 3, "locked": ["sex"], "importance": ["age"]},
            ],
        }
    ],
    "estimand": [{"by": ["tenure", "age"], "cuts": {"age": [40]}, "importance": 1}],
}
ODD = [None, 0, -1, 0.5, 1e300, 10**30, True, "", "sex", "\0", "../x", [], [[]], [1], {}, {"a": 1}]


def places(content, path=()):
    """The path to every part, but only to the first two of a row of figures."""
    keys = content if isinstance(content, dict) else range(len(content))
    for number, key in enumerate(keys):
        if isinstance(content[key], dict | list):
            yield from places(content[key], (*path, key))
        if number < 2 or isinstance(key, str):
            yield (*path, key)


def changed(content, path, value):
    """A copy with `value` at `path`, or without that part if it is None."""
    whole = part = json.loads(json.dumps(content))
    for key in path[:-1]:
        part = part[key]
    if value is None:
        del part[path[-1]]
    else:
        part[path[-1]] = value
    return whole


def manglings(content):
    return st.builds(
        changed, st.just(content), st.sampled_from(list(places(content))), st.sampled_from(ODD)
    )


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(x)}" for key, x in value.items()) + "}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def publish(folder, text):
    offstat.generate_survey(records=300, seed=1).to_csv(folder / "survey.csv", index=False)
    (folder / "job.toml").write_bytes(text)
    return offstat.publish(folder / "job.toml", out=folder / "out", workers=1)


def job_text(job):
    return "\n".join(f"{key} = {as_toml(value)}" for key, value in job.items()).encode()


def test_the_job_works_unmangled(tmp_path):
    assert publish(tmp_path, job_text(JOB)).chosen == "a"


def spliced(text):
    """Texts in which a few bytes are replaced by others."""
    return st.builds(
        lambda place, size, noise: text[:place] + noise + text[place + size :],
        st.integers(0, len(text)),
        st.integers(0, 20),
        st.binary(max_size=3),
    )


@given(manglings(JOB).map(job_text) | spliced(job_text(JOB)))
def test_a_mangled_job(tmp_path_factory, text):
    folder, choice = tmp_path_factory.mktemp("job"), None
    with suppress(offstat.OffstatError):
        choice = publish(folder, text)
    assert (folder / "out" / "public").exists() == (choice is not None)


DESCRIPTOR = (STORED / "datapackage.json").read_bytes()


@settings(max_examples=100)
@given(
    manglings(json.loads(DESCRIPTOR)).map(lambda x: json.dumps(x).encode()) | spliced(DESCRIPTOR)
)
def test_a_mangled_descriptor_that_has_no_checksum(tmp_path_factory, text):
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("release") / "public")
    (folder / "datapackage.json").write_bytes(text)
    with suppress(offstat.OffstatError):
        release = offstat.load_release(folder)
        assert "300 records" in repr(release)
        (copy,) = offstat.complete(release, copies=1, seed=1, workers=1)
        assert len(copy) == 300
