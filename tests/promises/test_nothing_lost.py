"""Inputs and earlier outputs survive whatever a function does."""

import errno
import os
import socket
from pathlib import Path

import pandas as pd
import pytest

import offstat

from .catalogue import (
    aimed,
    contents,
    every,
    frames_of,
    has_input,
    kinds,
    ready,
    run,
    takes,
    target_of,
)


def can_be_saved(name):
    return hasattr(kinds(name)[0], "save")


def writes(name):
    return takes(name, "force")


def inputs_of(call):
    """The files that a call reads. Of a release, its data."""
    found = []
    for given in (*call.tables, *call.options.values()):
        if isinstance(given, offstat.Release):
            found += given.table.origins
        elif isinstance(given, Path) and not (writes(call.name) and given == target_of(call)):
            found += filter(Path.is_file, [given, given / "data.csv", given / "public/data.csv"])
    return found


@pytest.fixture
def full_disk(monkeypatch):
    """Once called, writing fails: a result's after its tables, and the rest at the very end."""

    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill():
        monkeypatch.setattr(offstat.Result, "_labelled_page", fail)
        monkeypatch.setattr(os, "fsync", fail)

    return fill


@every(has_input)
def test_inputs_are_unchanged(name, baseline):
    _ = baseline.answer
    for before, after in zip(baseline.frames, frames_of(baseline.call), strict=True):
        pd.testing.assert_frame_equal(before, after, check_exact=True)
    assert repr(baseline.call.options) == baseline.options
    assert baseline.files.items() <= contents(baseline.folder).items()


@every(can_be_saved)
def test_saving_replaces_only_its_own_folder_and_only_by_force(name, baseline, tmp_path, full_disk):
    answer, ours, theirs = ready(baseline.answer), tmp_path / "ours", tmp_path / "theirs"
    answer.save(ours)
    theirs.mkdir()
    (theirs / "summary.json").write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(offstat.InputError, match="force"):
        answer.save(ours)
    with pytest.raises(offstat.InputError, match="did not write"):
        answer.save(theirs, force=True)
    full_disk()
    with pytest.raises(offstat.InputError, match="No space"):
        answer.save(ours, force=True)
    assert contents(tmp_path) == before


@every(lambda name: can_be_saved(name) and has_input(name))
def test_an_answer_is_never_saved_over_its_input(name, baseline):
    answer, before = ready(baseline.again), contents(baseline.folder)
    for path in inputs_of(baseline.on_files):
        with pytest.raises(offstat.InputError, match="holds an input"):
            answer.save(path.parent, force=True)
        if hasattr(answer, "report"):
            with pytest.raises(offstat.InputError, match="is an input"):
                answer.report(path, force=True)
    assert contents(baseline.folder) == before


@every(writes)
def test_writing_replaces_only_by_force_and_never_an_input(name, baseline):
    _, call = baseline.answer, baseline.on_files
    before = contents(baseline.folder)
    with pytest.raises(offstat.InputError, match="force"):
        run(call, force=False)
    for path in inputs_of(call):
        with pytest.raises(offstat.InputError, match=r"an input|must end in \.toml"):
            run(aimed(call, path.parent if target_of(call).is_dir() else path), force=True)
    assert contents(baseline.folder) == before


@every(writes)
def test_a_failed_write_keeps_the_earlier_output(name, baseline, full_disk):
    _, before = baseline.answer, contents(baseline.folder)
    full_disk()
    with pytest.raises(offstat.InputError, match="No space"):
        run(baseline.call, force=True)
    assert contents(baseline.folder) == before


def test_a_report_replaces_only_a_report_for_the_same_readers(baseline_of, survey, tmp_path):
    network = baseline_of("learn_network").answer
    release = offstat.recode(survey, column="age", width=10)
    network.publish(tmp_path / "page.html", epsilon=1)
    release.save(tmp_path / "public")
    for _ in range(2):
        network.report(tmp_path / "confidential.html")
        release.report(tmp_path / "guide.html")
    for answer, names in (
        (network, ["page.html", "guide.html"]),
        (release, ["page.html", "confidential.html", "public/report.html"]),
    ):
        for name in names:
            with pytest.raises(offstat.InputError, match="force"):
                answer.report(tmp_path / name)


def test_a_socket_would_be_noticed():
    with pytest.raises(pytest.fail.Exception, match="network"):
        socket.socket()
