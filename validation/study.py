"""How a study is declared, and what it is given.

A study is a generator of `(label, {column: value})`, the rows of one table. A value is a number,
text, or a `Figure` that is held to a reference. Its name is `module.function`.
"""

import importlib
import json
import pkgutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from validation import studies


@dataclass(frozen=True)
class Study:
    rows: Callable
    trials: int | None
    full: int | None
    needs: str | None
    is_long: bool = False


def study(trials=None, *, full=None, needs=None):
    """A study of every run, with `trials` a case, or `full` in the full run.

    `needs` is a peer's R or Python package. Without it the study is skipped.
    """
    return lambda rows: Study(rows, trials, full or trials, needs)


def long_study(trials=None, *, needs=None):
    """A study of the full run alone."""
    return lambda rows: Study(rows, trials, trials, needs, is_long=True)


def all_studies():
    """By name, in the order of their declaration."""
    return {
        f"{module.name}.{name}": found
        for module in pkgutil.iter_modules(studies.__path__)
        for name, found in vars(
            importlib.import_module(f"{studies.__name__}.{module.name}")
        ).items()
        if isinstance(found, Study)
    }


@dataclass(frozen=True)
class Run:
    """The reference folder, an empty one to work in, the size, and the peer's interpreter."""

    shared: Path
    folder: Path
    trials: int | None
    interpreter: str | None

    def path(self, name):
        return self.shared / "data" / name

    def csv(self, name, **options):
        return pd.read_csv(self.path(name), **options)

    def expected(self, name):
        return json.loads(self.path(name).read_text("utf-8"))

    def population(self, name):
        return self.csv(f"risk/{name}_population.csv.gz")

    def peer(self, *arguments, folder=None):
        """What the peer's interpreter prints, given these arguments."""
        command = [self.interpreter, *map(str, arguments)]
        done = subprocess.run(command, cwd=folder or self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{self.interpreter} failed:\n{done.stderr}")
        return done.stdout

    def driver(self, name, *arguments):
        """The line of JSON that one of the reference folder's peer drivers prints."""
        return json.loads(self.peer(self.shared / "peers" / name, *arguments).splitlines()[-1])
