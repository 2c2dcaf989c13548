"""The records behind a network, and what they say directly about a query."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.parallel import checkpoint
from offstat.models.networks.nodes import GAP
from offstat.stats.networks.inference import Evidence
from offstat.stats.networks.scores import Sample, cell_numbers, effective_weights


@dataclass(frozen=True, kw_only=True, eq=False)
class Survey:
    """Records with `GAP` for a missing value.

    `effects` is each variable's design effect from clusters. Each of `fills` is one imputation of
    all the gaps, variable by variable.
    """

    codes: Codes
    levels: Ints
    weights: Floats | None
    effects: Floats
    fills: Sequence[Codes] = ()

    @cached_property
    def gaps(self) -> Flags:
        """By record and variable."""
        return np.asarray(self.codes == GAP)

    @cached_property
    def sample(self) -> Sample:
        """The records as they are, with weights that add up to their effective number."""
        effect = float(self.effects.mean())
        if self.weights is None and effect == 1:
            return Sample.of(self.codes, self.levels)
        weights = np.ones(len(self.codes)) if self.weights is None else self.weights
        return Sample.of(self.codes, self.levels, effective_weights(weights) / effect)

    @property
    def size(self) -> float:
        """The effective number of records."""
        return len(self.codes) if self.sample.weights is None else float(self.sample.weights.sum())

    def completed(self, variables: Sequence[int] | None = None) -> Iterator[Sample]:
        """Each imputation of these variables, or of all. If they have no gap, there is one."""
        sample, chosen = self.sample, list(range(len(self.levels)))
        if variables is not None:
            chosen = list(variables)
            sample = Sample(self.codes[:, chosen], self.levels[chosen], sample.weights)
        if not self.fills or not any(self._gap_rows[x].size for x in chosen):
            yield sample
            return
        starts = np.cumsum([0, *map(len, self._gap_rows)])
        for fill in self.fills:
            checkpoint()
            codes = sample.codes.copy()
            for place, x in enumerate(chosen):
                codes[self._gap_rows[x], place] = fill[starts[x] : starts[x + 1]]
            yield sample._replace(codes=codes)

    def table(self, variables: Sequence[int]) -> Floats:
        """The table of these variables, averaged over the imputations."""
        tables = [sample.table(range(len(variables))) for sample in self.completed(variables)]
        return np.asarray(np.mean(tables, axis=0))

    def shares(self, targets: Sequence[int], evidence: Evidence) -> tuple[Floats, Floats, float]:
        """Among the records that meet the evidence, the share in each cell of the targets.

        Also returns how many independent records each share is worth, and how many there are.
        """
        cells = int(np.prod(self.levels[list(targets)]))
        shares, sizes, records = [], [], []
        for codes, levels, weights in self.completed([*targets, *evidence]):
            meets = np.ones(len(codes), np.bool_)
            for place, wanted in enumerate(evidence.values(), len(targets)):
                meets &= np.isin(np.arange(levels[place]), wanted)[codes[:, place]]
            records.append(int(meets.sum()))
            if records[-1]:
                cell = cell_numbers(codes[meets], levels, range(len(targets)))
                share, size = _weighed(cell, cells, None if weights is None else weights[meets])
                shares.append(share)
                sizes.append(size)
        if not shares:
            return np.zeros(cells), np.zeros(cells), 0.0
        share = np.mean(shares, axis=0)
        size = np.sum(sizes, axis=0) / len(records) / self.effects[list(targets)].max()
        if len(shares) > 1:  # Rubin's rule, as a smaller number of records
            between = (1 + 1 / len(shares)) * np.var(shares, axis=0, ddof=1)
            size = 1 / (1 / size + between / np.maximum(share * (1 - share), 1e-12))
        return share, size, float(np.mean(records))

    @cached_property
    def _gap_rows(self) -> list[Ints]:
        return [np.flatnonzero(column) for column in self.gaps.T]


def _weighed(cell: Ints, cells: int, weights: Floats | None) -> tuple[Floats, Floats]:
    """Shares, and the lesser of Kish's size and the size that each one's variance implies."""
    if weights is None:
        return np.bincount(cell, minlength=cells) / cell.size, np.full(cells, float(cell.size))
    weights = weights / weights.sum()
    share = np.minimum(np.bincount(cell, weights, cells), 1)
    squares = np.bincount(cell, weights**2, cells)
    variance = squares * (1 - share) ** 2 + (squares.sum() - squares) * share**2
    implied = variance / np.maximum(share * (1 - share), 1e-12)
    return share, 1 / np.maximum(implied, squares.sum())
