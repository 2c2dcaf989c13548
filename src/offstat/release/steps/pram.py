"""The record of a post-randomisation."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Floats, Ints
from offstat.io.codebook import Blank
from offstat.io.table import Table
from offstat.release.steps.base import MaskStep


class Transition(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`matrix[i][j]` is the chance that true level i is published as level j, in `stratum`."""

    stratum: str | None = None
    levels: tuple[str, ...]
    matrix: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        size = len(self.levels)
        if len(set(self.levels)) < size or any(len(row) != size for row in self.matrix):
            raise ValueError("a PRAM matrix needs one column for each level")
        if len(self.matrix) != size or any(
            not abs(sum(row) - 1) < 1e-6 or min(row) < 0 for row in self.matrix
        ):
            raise ValueError("a PRAM matrix needs one row a level, of chances that add up to 1")

    def over(self, levels: Sequence[str]) -> Floats:
        """The matrix among `levels`, which include its own. The others never change."""
        place = pd.Index(levels).get_indexer(pd.Index(self.levels))
        matrix = np.eye(len(levels))
        matrix[np.ix_(place, place)] = self.matrix
        return matrix


class Pram(MaskStep, frozen=True, kw_only=True, tag="pram"):
    """Each record's level redrawn by a published matrix: one in all, or one for each stratum."""

    strata: str | None = None
    transitions: tuple[Transition, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return (self.column,) if self.strata is None else (self.column, self.strata)

    @property
    def levels(self) -> list[str]:
        """Every level that a matrix has."""
        return list(dict.fromkeys(level for part in self.transitions for level in part.levels))

    def transition_of(self, table: Table) -> Ints:
        """For each record, its place in `transitions`; -1 where its stratum is not known."""
        if self.strata is None:
            return np.zeros(len(table), np.int64)
        strata = table.categories(self.strata)
        listed = pd.Index([part.stratum for part in self.transitions])
        return listed.get_indexer(pd.Index(strata.levels))[strata.codes]

    def describe(self) -> str:
        stays = [row[i] for part in self.transitions for i, row in enumerate(part.matrix)]
        least, most = f"{min(stays, default=1):.0%}", f"{max(stays, default=1):.0%}"
        within = f" within each {self.strata}" if self.strata else ""
        text = (
            f"{self.column} is randomised (PRAM){within}{self.sharing}: a record keeps its level "
            f"with a chance of {least if least == most else f'{least} to {most}'}."
        )
        if Blank.RARE in self.levels:
            text += f" Levels with under 10 records were first merged as {Blank.RARE}."
        return text

    def advice(self) -> str:
        return (
            f"Plain tables of {self.column} are pulled towards equal shares. tabulate inverts "
            "the matrix, and its intervals include the added noise."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            f"PRAM of {self.column}"
            + (f" in {part.stratum}" if part.stratum else ""): pd.DataFrame(
                part.matrix, pd.Index(part.levels, name="true level"), list(part.levels)
            )
            for part in self.transitions
        }


def is_invertible(matrix: Floats) -> bool:
    """Whether the published shares determine the true ones."""
    return not matrix.size or bool(np.linalg.svd(matrix, compute_uv=False).min() > 1e-6)
