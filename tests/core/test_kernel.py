import os
import subprocess
import sys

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
