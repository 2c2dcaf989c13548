"""What a case is, and the clocks and the memory gauge that it is measured with."""

import gc
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

SEED = 27_182
"""Used for nothing else, so that no method was tuned to these inputs."""
OFFSTAT = (sys.executable, "-m", "offstat")


class Place(NamedTuple):
    """Where a case runs. It starts in a scratch folder of its own."""

    shared: Path
    interpreters: dict[str, str]
    is_trial: bool

    def data(self, name):
        return self.shared / "data" / name

    def driver(self, name):
        return self.shared / "peers" / name


class Case(NamedTuple):
    """`measure(place)` yields its figures one by one, so that a failure loses only the rest."""

    table: str
    function: str
    title: str
    measure: Callable[[Place], Iterator[dict]]
    seconds: float = 180
    cause: str = ""
    """What is shown beside a ratio under 2."""

    @property
    def label(self):
        return " ".join(filter(None, [f"{self.table}:", self.function, self.title]))


def timed(call):
    """The wall and CPU seconds of one call, the process's peak megabytes in it, and its answer."""
    _reset_peak()
    wall, cpu = time.perf_counter(), time.process_time()
    answer = call()
    used = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return used | {"mb": int(kilobytes) / 2**10}, answer


def best(call, *, by="wall", enough=3.0):
    """The quickest of up to five calls. One is enough if it takes so long and compiles nothing."""
    runs = []
    while len(runs) < 5:
        answer, kernels = None, compiled()
        used, answer = timed(call)
        runs.append(used)
        spent = sum(run[by] for run in runs)
        if compiled() == kernels and spent > (enough if len(runs) == 1 else 0.5):
            break
    return min(runs, key=lambda run: run[by]), answer


def timed_command(*words, cache=None):
    """As `timed`, for a program, whose kernels go to `cache` if one is given."""
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {})
    _reset_peak()  # a child's peak starts from its parent's
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, words)), env=environment, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"The command ended with status {child.returncode}.")
    wall = time.perf_counter() - start
    return {"wall": wall, "cpu": used.ru_utime + used.ru_stime, "mb": used.ru_maxrss / 2**10}


def first_run(*words):
    """A program's time with an empty kernel cache."""
    with tempfile.TemporaryDirectory() as cache:
        return timed_command(*words, cache=cache)


def kernel_cache():
    return Path(os.environ["NUMBA_CACHE_DIR"])


def compiled():
    return sum(1 for _ in kernel_cache().rglob("*.nbc"))


def _reset_peak():
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
