"""Interruptions, kills, full disks, and runs that meet. Each test starts real processes."""

import os
import signal
import subprocess
import sys
import time

import pytest

import offstat

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")

SAVE = """
import os, sys, offstat
release = offstat.recode("survey.csv", column="age", width=int(sys.argv[1]))
{}
release.save("public", columns=["sex"], formats=["sav"], force=True)
"""
KILL_AT_CALL = """
calls = iter(range(int(sys.argv[2]), -1, -1))
def watch(event, arguments):
    if event in ("os.rename", "os.rmdir") and ".offstat-" in str(arguments) and not next(calls):
        os.kill(os.getpid(), 9)
sys.addaudithook(watch)
"""


def start(*arguments):
    return subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True)


def width(folder):
    return offstat.load_release(folder).mechanism[0].width


def listed(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def here(survey, tmp_path, monkeypatch):
    """A folder with the input and an earlier release."""
    monkeypatch.chdir(tmp_path)
    survey.to_csv("survey.csv", index=False)
    offstat.recode(survey, column="age", width=5).save("public")
    return tmp_path


@pytest.mark.parametrize(("call", "survivor"), [(0, 5), (1, 5), (2, 10), (3, 10)])
def test_a_kill_during_the_swap_leaves_a_whole_release(here, call, survivor):
    killed = start("-c", SAVE.format(KILL_AT_CALL), "10", str(call))
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(offstat.InputError, match="exists"):  # the next run tidies first
        offstat.recode("survey.csv", column="age", width=20).save("public")
    assert width(here / "public") == survivor
    assert listed(here) == ["public", "survey.csv"]


def test_runs_at_once_leave_one_whole_release(here):
    runs = [start("-c", SAVE.format(""), str(size)) for size in (10, 20, 30)]
    assert [run.communicate()[1] for run in runs] == ["", "", ""]
    assert width(here / "public") in (10, 20, 30)
    assert listed(here) == ["public", "survey.csv"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "sav", "dta", "parquet"])
def test_a_full_disk_keeps_the_earlier_file(here, survey, suffix):
    import resource

    path = here / f"copy.{suffix}"
    offstat.write_table(survey.head(), path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(offstat.InputError, match="Cannot write"):
            offstat.write_table(survey, path, force=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert listed(here) == [path.name, "public", "survey.csv"]


def test_ctrl_c_does_not_wait_for_a_call_and_leaves_no_draft(here):
    stuck = (
        "import time, offstat.release.package as package, offstat.cli.program as cli\n"
        "package.list_files = lambda folder: (open('waiting', 'w').close(), time.sleep(3600))\n"
        "cli.run()"
    )
    line = "recode survey.csv --column age --width 10 --out public --force"
    run = start("-c", stuck, *line.split())
    while not (here / "waiting").exists():
        assert run.poll() is None
        time.sleep(0.05)
    run.send_signal(signal.SIGINT)
    assert run.communicate(timeout=60)[1] == "offstat: Interrupted.\n"
    assert run.returncode == 130
    assert width(here / "public") == 5
    assert listed(here) == ["public", "survey.csv", "waiting"]


def test_kernels_run_where_nothing_can_be_cached(here, monkeypatch):
    """A file in place of a folder stops even the superuser from writing there."""
    for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.setenv(name, str(here / "survey.csv"))
    run = start(*["-m", "offstat", "key-frequencies", "survey.csv", "--keys", "age", "--out", "fk"])
    assert run.communicate()[1] == ""
    assert "report.html" in listed(here / "fk")
