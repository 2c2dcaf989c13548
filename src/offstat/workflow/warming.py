"""`warm_up`: compile the kernels by running the examples, in several processes."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from offstat.core.checks import require_choice
from offstat.core.errors import ConvergenceError, InputError, OffstatError, advise, counted, listing
from offstat.core.parallel import Pool, checkpoint
from offstat.core.progress import announce
from offstat.results.page import Page, Section
from offstat.results.posterior import exact
from offstat.results.result import Result
from offstat.workflow.examples import EXTRAS, example
from offstat.workflow.examples.variants import VARIANTS

GROUPS = {
    "estimates": ("assess_risk", "tabulate", "regress", "gini", "pram", "synthesize", "publish"),
    "equations": ("simultaneous",),
    "areas": ("aggregate_areas", "change_support"),
    "networks": ("learn_network", "match_surveys"),
    "series": ("decompose", "cluster_series"),
    "protection": ("key_frequencies", "special_uniques", "suppress", "microaggregate"),
    "linkage": ("link_records", "deduplicate"),
    "regressions": ("geoadditive", "usual_intake"),
}
"""Examples that between them call every kernel. Those that share kernels share a process, and the
slowest group comes first."""
_PACKAGES = {"geo": "geopandas", "dp": "opendp"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WarmUp(Result):
    """What the cache holds after a warm-up.

    Attributes
    ----------
    folder
        The cache.
    kernels, new
        The number of compiled kernels there, and how many of them this run added.
    """

    folder: Path
    kernels: int
    new: int

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        return exact({"kernels": self.kernels, "new": self.new})

    def overview(self) -> pd.DataFrame:
        return self.summary()[["estimate"]].set_axis(["count"], axis=1)

    def finding(self) -> str:
        return f"Compiled {counted(self.new, 'kernel')} into {self.folder}."

    def page(self) -> Page:
        sections = [Section("The cache", [self.overview()])]
        return Page(title="Warm-up", finding=self.finding(), sections=sections)


def warm_up(*, only: Sequence[str] = (), workers: int | None = None) -> WarmUp:
    """Compile every method now, so that nobody's first run has to.

    It takes a minute or two, and uses only generated data. The compiled code goes to the folder
    that the variable NUMBA_CACHE_DIR names, or else to the user's own cache. Other users need only
    be able to read that folder.

    Parameters
    ----------
    only
        Compile just these groups: protection, estimates, areas, linkage, networks, regressions,
        equations or series.
    workers
        The number of processes; by default, one for each core.
    """
    from offstat.core.compiler import cache_folder

    groups = [only] if isinstance(only, str) else list(only or GROUPS)
    for group in groups:
        require_choice("only", group, GROUPS)
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Set NUMBA_CACHE_DIR to another folder."
        ) from None
    skipped = [name for group in groups for name in GROUPS[group] if not _is_installed(name)]
    if skipped:
        extras = ",".join(sorted({EXTRAS[name] for name in skipped}))
        advise(f"Skipped {listing(skipped)}, for want of an extra: pip install 'offstat[{extras}]'")
    before = set(folder.rglob("*.nbc"))
    Pool(workers).map(_compile, groups, shared=skipped)
    after = set(folder.rglob("*.nbc"))
    return WarmUp(folder=folder, kernels=len(after), new=len(after - before))


def _is_installed(name: str) -> bool:
    return name not in EXTRAS or importlib.util.find_spec(_PACKAGES[EXTRAS[name]]) is not None


def _compile(skipped: Sequence[str], group: str) -> None:
    """In a process of its own, since Numba compiles on one thread at a time."""
    announce(f"Compiling the group {group}")
    names = [name for name in GROUPS[group] if name not in skipped]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        command = [sys.executable, "-P", "-m", __name__, scratch, *names]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as child:
            while child.poll() is None:
                checkpoint()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.2)
        if child.returncode:
            log.seek(0)
            reason = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise OffstatError(f"The warm-up of the group {group} failed. {reason}")


def _run(scratch: str, *names: str) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")
    for name in names:
        made = example(name, folder=Path(scratch, name))
        for call in (type(made).run, *VARIANTS.get(name, ())):
            with suppress(ConvergenceError):  # by then it has compiled
                if isinstance(answer := call(made), Result):
                    answer.page()  # some results put off their work until then


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent closes the pipe, or ends
    os._exit(1)


if __name__ == "__main__":
    _run(*sys.argv[1:])
