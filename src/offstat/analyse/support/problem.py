"""The sources and the targets on one plane, with their pieces and covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from offstat.analyse.support import inputs
from offstat.analyse.support.inputs import Published
from offstat.analyse.support.pieces import Pieces
from offstat.analyse.support.result import MovedCounts
from offstat.core.arrays import Floats
from offstat.core.chains import Draws
from offstat.core.errors import InputError
from offstat.io.projections import moved, on_one_plane
from offstat.io.shapes import Shapes
from offstat.results.posterior import Posterior, estimates


@dataclass(frozen=True, eq=False)
class Problem:
    """Each covariate has its totals in the sources; if it is `shared`, also in the targets; and
    if points have `located` it, in the pieces.
    """

    given: Published
    source: Shapes
    target: Shapes
    target_as_given: Shapes
    pieces: Pieces
    covariates: Mapping[str, Floats]
    shared: Mapping[str, Floats]
    located: Mapping[str, Floats]

    @classmethod
    def of(
        cls,
        given: Published,
        target: Shapes | float,
        points: Shapes | None,
        shared: Sequence[str],
        own: Sequence[str],
    ) -> Self:
        """`target` may be the side of a grid. The `shared` covariates are any `points`' own."""
        (source,) = on_one_plane(given.shapes)
        layer = target if isinstance(target, Shapes) else inputs.squares(source, target)
        inputs.require_few(len(layer), "targets")
        target = moved(layer, source.crs)
        totals = {
            name: (
                inputs.totals(source.table, name, "sources"),
                inputs.totals(target.table, name, "targets"),
            )
            for name in (shared if points is None else ())
        }
        pieces, located = Pieces.of(source.geometry, target.geometry, totals), {}
        if points is not None:
            located = _located(moved(points, source.crs), shared, pieces, source, target)
            totals = {n: (pieces.by_source(x), pieces.by_target(x)) for n, x in located.items()}
        covariates = {name: both[0] for name, both in totals.items()}
        covariates |= {name: inputs.totals(source.table, name, "sources") for name in own}
        if empty := [name for name, values in covariates.items() if not values.any()]:
            raise InputError(f"There is none of {empty[0]!r} in any source. Leave it out.")
        in_targets = {name: both[1] for name, both in totals.items()}
        return cls(given, source, target, layer, pieces, covariates, in_targets, located)

    def in_pieces(self, name: str) -> Floats:
        """A shared covariate's amount in each piece."""
        if name in self.located:
            return self.located[name]
        return self.pieces.raked(name, self.covariates[name], self.shared[name])

    def answer(
        self, method: str, sources: Any, targets: Any, draws: Draws | None = None
    ) -> MovedCounts:
        """The result, from the four columns of each layer's estimates."""
        covered = self.pieces.covered
        if draws is not None and not covered.all():
            draws = {**draws, "targets": np.where(covered > 0, draws["targets"], np.nan)}
        rows = self.target.table.frame.index
        return MovedCounts(
            origins=(*self.given.origins, *self.target.table.origins),
            method=method,
            given=self.given,
            target=self.target_as_given,
            covariates=tuple(self.covariates),
            shared=tuple(self.shared),
            sources=estimates(self.source.table.frame.index, *sources),
            targets=estimates(rows, *np.where(covered > 0, targets, np.nan)),
            covered=pd.Series(covered, rows, name="covered"),
            posterior=None if draws is None else Posterior(draws),
        )


def _located(
    points: Shapes, names: Sequence[str], pieces: Pieces, source: Shapes, target: Shapes
) -> dict[str, Floats]:
    """Each piece's sum of the points' covariates; or without any, its number of points."""
    weights = {name: inputs.totals(points.table, name, "points") for name in names}
    holder = pieces.holding(points.geometry, source.geometry, target.geometry)
    return {
        name: np.asarray(np.bincount(holder + 1, values, pieces.area.size + 1)[1:], np.float64)
        for name, values in (weights or {"points": np.ones(len(points))}).items()
    }
