"""A survey with only the levels that may be named in public."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.errors import UnsafeError, advise, counted, listing
from offstat.core.parallel import checkpoint
from offstat.models.networks.nodes import Node
from offstat.models.networks.survey import Survey
from offstat.release.steps import LEAST_HOLDERS
from offstat.stats.networks.scores import Sample


@dataclass(frozen=True, kw_only=True, eq=False)
class Publishable:
    """In `codes`, a gap or a rare value has the number after its variable's last level."""

    nodes: Sequence[Node]
    levels: Ints
    codes: Codes
    survey: Survey
    kept: Sequence[Ints]
    """Each public level's number in the survey."""

    @classmethod
    def of(cls, nodes: Sequence[Node], survey: Survey) -> Self:
        """Leave out the levels that were not declared and that too few records hold."""
        kept = [np.flatnonzero(node.is_public) for node in nodes]
        if empty := [node.name for node, x in zip(nodes, kept, strict=True) if not x.size]:
            raise UnsafeError(
                f"No level of {listing(empty)} is held by {LEAST_HOLDERS} records, so none can be "
                "named. Leave the column out, merge its levels, or declare them."
            )
        codes = _renumbered(survey.codes, survey.levels, kept)
        levels = np.array([x.size for x in kept], np.int64)
        lost = ((codes == levels) & ~survey.gaps).sum(axis=0)
        losses = [
            f"{x.name} ({counted(n, 'record')})" for x, n in zip(nodes, lost, strict=True) if n
        ]
        if losses:
            advise(
                f"Levels held by fewer than {LEAST_HOLDERS} records are left out of "
                f"{listing(losses)}. To keep them, merge them or declare them in levels."
            )
        public = [node.public() for node in nodes]
        return cls(nodes=public, levels=levels, codes=codes, survey=survey, kept=kept)

    def table(self, variables: Sequence[int], weights: Floats | None = None) -> Floats:
        """Count the records that have all these variables. No record affects another's cell."""
        checkpoint()
        counts = Sample(self.codes, self.levels + 1, weights).table(variables)
        return counts[(slice(-1),) * len(variables)]

    def imputed_table(self, variables: Sequence[int]) -> Floats:
        """The same table with weights and imputations, scaled to the number of records."""
        table = self.survey.table(variables)[np.ix_(*(self.kept[x] for x in variables))]
        return table * (len(self.codes) / self.survey.size)

    def completed(self) -> Codes:
        """The records with their first imputation."""
        return _renumbered(next(self.survey.completed()).codes, self.survey.levels, self.kept)


def _renumbered(codes: Codes, levels: Ints, kept: Sequence[Ints]) -> Codes:
    new = np.empty(codes.shape, np.int32, order="F")
    for variable, places in enumerate(kept):
        number = np.full(levels[variable] + 1, places.size, np.int32)  # the last is for a gap
        number[places] = np.arange(places.size)
        new[:, variable] = number[codes[:, variable]]
    return new
