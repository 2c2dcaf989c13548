import importlib
import os
import subprocess
import sys

import pytest

from offstat.core.kernel import Kernel

LIMITS = """
from typing import NamedTuple
class Pair(NamedTuple):
    {}: int
    {}: int
STEP = {}
"""
KERNELS = """
from limits import STEP, Pair
from offstat.core.kernel import inlined, kernel

@inlined
def _stepped(x: int) -> int:
    return x + STEP

@kernel
def inner(x: int) -> int:
    return _stepped(x)

@kernel
def outer(pair: Pair) -> int:
    return inner(pair.a)
"""
PROGRAM = """
import sys
from kernels import Pair, inner, outer
assert "numba" not in sys.modules
print(outer(Pair(a=1, b=50)), inner(1), "numba.np.linalg" in sys.modules)
"""
READ_ONLY = """
import tempfile
def refuse(**where):
    raise PermissionError
tempfile.TemporaryFile = refuse  # Numba's test of a folder, which the root user always passes
"""


def test_the_cache_is_used_until_a_file_without_kernels_changes_what_they_mean(tmp_path):
    def run(*limits, first=""):
        (tmp_path / "limits.py").write_text(LIMITS.format(*limits))
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", first + PROGRAM]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    (tmp_path / "kernels.py").write_text(KERNELS)
    assert run("a", "b", 1) == ["2", "2", "True"]
    assert run("a", "b", 1) == ["2", "2", "False"]  # with none of the compiler loaded
    assert run("a", "b", 1, first=READ_ONLY) == ["2", "2", "False"]
    assert run("a", "b", 2)[:2] == ["3", "3"]
    assert run("b", "a", 2)[:2] == ["3", "3"]


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Write and import a module with one function, for kernels that share only the disk."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def function(factor):
        (tmp_path / "scaling.py").write_text(f"def scaled(x):\n    return {factor} * x\n")
        importlib.invalidate_caches()
        sys.modules.pop("scaling", None)
        return importlib.import_module("scaling").scaled

    yield function
    del sys.modules["scaling"]


def test_a_program_that_runs_through_an_upgrade_leaves_no_old_kernel(imported):
    old, new = imported(2), imported(3)
    assert [Kernel(old)(1), Kernel(new)(1)] == [2, 3]


def test_a_misfiled_or_damaged_kernel_is_compiled_again(imported, tmp_path):
    function = imported(2)
    assert [Kernel(function)(x) for x in (1, 1.25)] == [2, 2.5]
    for_whole, for_real = sorted(tmp_path.rglob("*.nbc"))
    for_real.write_bytes(for_whole.read_bytes())  # as when two processes take the same number
    assert Kernel(function)(1.25) == 2.5
    for file in for_real, *tmp_path.rglob("*.nbi"):
        file.write_bytes(file.read_bytes()[:40])
        assert Kernel(function)(1.25) == 2.5
    again = Kernel(function)
    assert again(1.25) == 2.5
    assert again.dispatchers[True].stats.cache_hits
