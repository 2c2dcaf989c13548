"""The two surveys, checked and encoded, and any third file that has both variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from offstat.combine.matching.scales import Block, Scale, blaming, shared_scale
from offstat.core.arrays import Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, listing
from offstat.io.categories import Categories
from offstat.io.table import Table
from offstat.release import steps
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.stats.design import Sample
from offstat.stats.variance import Replicates, Scores, Variance

MOST_CELLS = 2500
FEWEST_UNITS = 10
RESERVED = ("lower", "upper", "independent", "third", "fused", "least", "most")


class DesignNames(NamedTuple):
    """The columns that hold the design."""

    weight: str | None
    strata: str | None
    cluster: str | None


@dataclass(frozen=True, eq=False)
class Survey:
    """One file. Its `weights` have mean 1, and `units` numbers its clusters, or its records."""

    release: Release
    weights: Floats
    units: Ints
    design: Variance
    effect: float
    """The most by which clusters that a release withholds can multiply a variance."""

    @classmethod
    def open(cls, data: DataLike, columns: Sequence[str], names: DesignNames) -> Self:
        """Read a file. A release supplies the design that `names` leaves out."""
        release = as_input(data, columns=columns, allows=[steps.Recoding])
        own = release.design
        weight, strata, cluster = (
            given or theirs
            for given, theirs in zip(names, (own.weight, own.strata, own.cluster), strict=True)
        )
        allows = (steps.Recoding, *steps.DESIGN_STEPS)
        release = as_input(release, columns=[weight, strata, cluster], allows=allows)
        table = release.table
        weights = table.weights(weight)
        groups = [None if x is None else table.groups(x).codes for x in (strata, cluster)]
        if len(table) < FEWEST_UNITS:
            raise InputError(f"There are under {FEWEST_UNITS} records, which is too few to match.")
        sample, units = Sample.of(weights, *groups), np.empty(len(table), np.int64)
        sizes = np.diff(sample.cluster_starts)
        if sizes.size < FEWEST_UNITS:
            raise InputError(
                f"Column {cluster!r} has under {FEWEST_UNITS} clusters, which is too few to "
                "measure sampling error. Name smaller ones."
            )
        units[sample.order] = np.repeat(np.arange(sizes.size), sizes)
        replicates = None
        if own.replicates and not names.cluster:
            copies = np.stack([table.numbers(name) for name in own.replicates], axis=1)
            replicates = Replicates.of(copies, weights, own.scale)
        effect = own.effects.size if own.effects and not cluster else 1.0
        return cls(release, weights / weights.mean(), units, Variance(sample, replicates), effect)

    def __len__(self) -> int:
        return self.weights.size

    @property
    def table(self) -> Table:
        """The records."""
        return self.release.table

    def with_columns(self, names: Sequence[str]) -> Table:
        """The records, after checking that these further columns can be used."""
        return as_input(self.release, columns=names, allows=[steps.Recoding]).table

    @cached_property
    def unit_variance(self) -> float:
        """One over the effective sample size that the weights leave."""
        return self.design.sample.unit_variance

    def mean(self, scores: Floats) -> tuple[float, float]:
        """The weighted mean of one score a record, and its variance."""
        shares = self.design.sample.weights
        mean = float(shares @ scores)
        variance = self.design.of(Scores((shares * (scores - mean))[:, None]))[0]
        return mean, self.effect * float(variance)


class Third(NamedTuple):
    """A file with both variables, and each record's cell of the joint table."""

    survey: Survey
    cell: Ints


@dataclass(frozen=True, eq=False)
class Files:
    """`a` has `y`, and `b` has `z`. The records of `x` are those of `a`, then those of `b`."""

    a: Survey
    b: Survey
    x: Block
    y: Block
    z: Block
    third: Third | None

    @classmethod
    def open(
        cls,
        data: tuple[DataLike, DataLike, DataLike | None],
        variables: tuple[list[str], list[str], list[str]],
        names: DesignNames,
    ) -> Self:
        """Read the files. `variables` names the common ones, those of a, and those of b."""
        common, *own = variables
        every = [name for part in variables for name in part]
        if twice := sorted({name for name in every if every.count(name) > 1}):
            raise InputError(
                f"Column {twice[0]!r} is in more than one of y, z and common. Use it once, or "
                "rename it in one file."
            )
        if taken := [name for part in own for name in part if name in RESERVED]:
            raise InputError(
                f"Column {taken[0]!r} is named like a column of the result. Rename it."
            )
        surveys, blocks = [], []
        for label, source, columns in zip("ab", data[:2], own, strict=True):
            with blaming(label):
                survey = Survey.open(source, [*common, *columns], names)
                scales = [Scale.of(survey.table, name).banded() for name in columns]
            surveys.append(survey)
            blocks.append(Block.of(scales, len(survey)))
        (a, b), (y, z) = surveys, blocks
        if len(y) * len(z) > MOST_CELLS:
            raise InputError(
                f"The table of {listing(y.names)} by {listing(z.names)} has {len(y) * len(z):,} "
                f"cells, and the limit is {MOST_CELLS:,}. Merge levels, or take fewer columns."
            )
        tables = {"a": a.table, "b": b.table}
        x = Block.of([shared_scale(tables, name) for name in common], len(a) + len(b))
        with blaming("third"):
            third = None if data[2] is None else _third(data[2], y, z, names)
        return cls(a, b, x, y, z, third)

    @property
    def origins(self) -> tuple[Path, ...]:
        """The paths that were read."""
        surveys = [self.a, self.b, *([self.third.survey] if self.third else [])]
        return tuple(path for survey in surveys for path in survey.table.origins)

    @property
    def shape(self) -> tuple[int, int]:
        """The joint table's rows and columns."""
        return len(self.y), len(self.z)

    @property
    def share_of_a(self) -> float:
        """The part that `a` has in the distribution of the common variables."""
        return len(self.a) / (len(self.a) + len(self.b))

    @cached_property
    def weights(self) -> Floats:
        """Those of both files."""
        return np.concatenate([self.a.weights, self.b.weights])

    def shared(self, name: str) -> Scale:
        """Any column that both files have."""
        if name in self.x.names:
            return self.x.scales[self.x.names.index(name)]
        tables = {}
        for label, survey in (("a", self.a), ("b", self.b)):
            with blaming(label):
                tables[label] = survey.with_columns([name])
        return shared_scale(tables, name)

    def cells(self) -> pd.DataFrame:
        """The levels of y and z in each cell of the joint table, as the files hold them."""
        return pd.DataFrame({name: x.column() for name, x in self._cell_columns().items()})

    def index(self) -> pd.MultiIndex:
        """The same as text, in which each kind of blank has its words."""
        columns = self._cell_columns()
        texts = [
            np.array([*x.value_levels, *(blank.label for blank in x.blanks)])[x.codes]
            for x in columns.values()
        ]
        return pd.MultiIndex.from_arrays(texts, names=list(columns))

    def indexed(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table that starts with the `cells`, with those as its index."""
        return table.drop(columns=[*self.y.names, *self.z.names]).set_axis(self.index())

    def _cell_columns(self) -> dict[str, Categories]:
        rows, columns = np.indices(self.shape).reshape(2, -1)
        return self.y.columns(rows) | self.z.columns(columns)

    def split(self, values: Ints) -> tuple[Ints, Ints]:
        """Something that each record of both files has, for `a` and for `b`."""
        return values[: len(self.a)], values[len(self.a) :]


def _third(data: DataLike, y: Block, z: Block, names: DesignNames) -> Third:
    survey, levels = Survey.open(data, [*y.names, *z.names], names), []
    for block, file in ((y, "a"), (z, "b")):
        codes = [scale.recode(survey.table) for scale in block.scales]
        known = pd.MultiIndex.from_arrays(list(block.codes.T))
        levels.append(known.get_indexer(pd.MultiIndex.from_arrays(codes)))
        if (levels[-1] < 0).any():
            raise InputError(
                f"{listing(map(repr, block.names))} has a level that {file} lacks, in "
                f"{which_rows(levels[-1] < 0)}. Spell or group the levels alike."
            )
    return Third(survey, (levels[0] * len(z) + levels[1]).astype(np.int64))
