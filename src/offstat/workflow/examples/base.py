"""What an example is, and what it is built from."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import offstat

KEYS = ["age", "sex", "region", "marital"]
SECRET = "0123456789abcdef" * 2
"""Makes the protected inputs repeatable. It protects nothing, since they are made up."""


@dataclass(frozen=True, eq=False)
class Example:
    """A public function's positional arguments and its keywords, bar seed, secret and workers."""

    tables: tuple[Any, ...]
    options: Mapping[str, Any]
    name: str = ""
    obstacle: Path | None = None
    """A folder that the call writes, and would refuse to replace."""

    def run(self, **more: Any) -> Any:
        """Make the call, with `more` added to its options. It can be made again."""
        self.reset()
        return getattr(offstat, self.name)(*self.tables, **{**self.options, **more})

    def reset(self) -> None:
        """Clear the way for another call."""
        if self.obstacle is not None and self.obstacle.exists():
            shutil.rmtree(self.obstacle)


class Setting(NamedTuple):
    """Where an example's files go, how large it is, and which data it gets."""

    folder: Path
    scale: int
    seed: int

    def generator(self) -> np.random.Generator:
        """The source of the example's data."""
        return np.random.default_rng(self.seed)

    def survey(self, records: int = 2000) -> pd.DataFrame:
        """The generated survey, of this many records at scale 1."""
        return offstat.generate_survey(records=records * self.scale, seed=self.seed)

    def written(self, frame: pd.DataFrame, name: str) -> Path:
        """The path of the frame, saved in the example's folder."""
        offstat.write_table(frame, self.folder / name, force=True)
        return self.folder / name


def call(*tables: Any, **options: Any) -> Example:
    """An example, written as the call itself would be."""
    return Example(tables, options)
