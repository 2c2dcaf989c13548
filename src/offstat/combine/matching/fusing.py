"""Choosing the donors of a fused file: by a hot deck, or from tables across the ridge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.combine.matching import donors
from offstat.combine.matching.decks import Deck, groups
from offstat.combine.matching.donors import Points
from offstat.combine.matching.files import Files
from offstat.combine.matching.margins import Margins
from offstat.combine.matching.models import Folds
from offstat.combine.matching.networks import Graph
from offstat.combine.matching.ridge import Ridge, third_counts
from offstat.combine.matching.rules import Grid, Statement
from offstat.combine.matching.scales import Block
from offstat.core.arrays import Floats, Ints
from offstat.core.checks import (
    require_choice,
    require_list,
    require_names,
    require_number,
    require_whole,
    which_rows,
)
from offstat.core.errors import InputError, listing
from offstat.core.parallel import Pool
from offstat.core.progress import announce

OPTIONS = {
    "nearest": ("by", "on"),
    "once": ("by", "on"),
    "random": ("by",),
    "rank": ("by", "on"),
    "model": ("copies",),
    "range": ("copies", "target", "tilts"),
}
TILTS = (-12.0, -1.5, 0.0, 1.5, 12.0)
COPIES = 5


class Draws(NamedTuple):
    """The donors, as rows of `b`, by tilt, copy and record of `a`."""

    method: str
    tilts: list[float]
    donors: Ints
    distance: Floats | None = None
    target: str | None = None
    """What the tilts move. It is the question of `grid`, and `moved` has it by tilt and copy."""
    grid: Grid | None = None
    moved: Floats | None = None


@dataclass(frozen=True, eq=False)
class Fuser:
    """The matched files and their rules. Records are numbered through `a` and then `b`."""

    files: Files
    rules: Sequence[Statement]
    graph: Graph | None
    rng: Generator
    pool: Pool

    def draw(
        self,
        method: str | None,
        *,
        by: Sequence[str],
        on: Sequence[str] | None,
        target: str | None,
        tilts: Sequence[float] | None,
        copies: int | None,
    ) -> Draws:
        """Check the options, and choose the donors."""
        if method is None:
            method = "nearest" if self.files.third is None else "model"
        require_choice("method of fusing", method, OPTIONS)
        classes = require_names("by", by, least=0)
        given = {
            "by": classes or None,
            "on": on,
            "target": target,
            "tilts": tilts,
            "copies": copies,
        }
        if idle := [
            x for x, value in given.items() if value is not None and x not in OPTIONS[method]
        ]:
            raise InputError(f"{idle[0]} does not apply to fusing by {method!r}. Leave it out.")
        announce("Choosing donors")
        if "by" in OPTIONS[method]:
            return self._hot_deck(method, classes, None if on is None else require_names("on", on))
        copies = COPIES if copies is None else require_whole("copies", copies)
        tilts = [0.0] if method == "model" else TILTS if tilts is None else tilts
        numbers = {
            require_number("A tilt", x, least=-50, most=50) for x in require_list("tilts", tilts)
        }
        if not numbers:
            raise InputError("tilts must hold a number.")
        return self._imputed(method, sorted(numbers), copies, target)

    def _hot_deck(self, method: str, by: list[str], on: list[str] | None) -> Draws:
        files, grid, size = self.files, Grid.of(self.files, self.rules), len(self.files.a)
        classes = Block.of([files.shared(name) for name in by], files.weights.size).of_record
        rest = [name for name in files.x.names if name not in by and method != "random"]
        points = self._points(rest if on is None else on)
        if method == "rank" and (points.width != 1 or points.kinds.size or not points.ranks.size):
            raise InputError("To fuse by rank, on must name one column of numbers with no blanks.")
        found = Deck(files, grid, method, points, self.rng).deal(classes)
        if (found < 0).any():
            raise InputError(
                f"In a, {which_rows(found < 0)} are in a class of {listing(by) or 'records'} with "
                f"no donor in b{' that the constraints allow' * bool(grid.zeros)}. Merge classes, "
                "or move a column from by to on."
            )
        distance = None if method == "random" else points.between(np.arange(size), found)
        return Draws(method, [0.0], (found - size)[None, None], distance)

    def _imputed(self, method: str, tilts: list[float], copies: int, target: str | None) -> Draws:
        files, size = self.files, len(self.files.a)
        question = None if target is None else Statement.of(target, files, is_question=True)
        grid = Grid.of(files, self.rules, question)
        if method == "range" and question is None:
            grid = replace(grid, target=grid.group * _rank_products(files))
            target = "the correlation of ranks"
        values, group = grid.target, grid.group
        seed = values / (1 if question is None else np.ptp(values) or 1)
        points, third = (
            self._points(files.x.names),
            third_counts(files) if method == "model" else None,
        )
        found, moved = (
            np.empty((len(tilts), copies, size), np.int64),
            np.empty((len(tilts), copies)),
        )
        pools = list(groups(files.z.of_record, np.arange(len(files.b))))
        pattern, weights = grid.pattern[files.x.of_record[:size]], files.weights
        for copy in range(copies):
            margins = self._drawn_margins().possible(grid)
            counts = None if third is None else self.rng.standard_gamma(third)
            for i, tilt in enumerate(tilts):
                level = self._levels(Ridge.fit(margins, grid, tilt * seed, counts), margins, grid)
                for takers in groups(level, np.arange(size)):
                    pool = size + pools[level[takers[0]]]
                    found[i, copy, takers] = donors.nearest(points, takers, pool, weights, self.rng)
                sums = [
                    files.a.weights @ x[pattern, files.y.of_record, level] for x in (values, group)
                ]
                moved[i, copy] = sums[0] / sums[1] if sums[1] else np.nan
        if target is None:
            return Draws(method, tilts, found - size)
        return Draws(method, tilts, found - size, None, target, grid, moved)

    def _drawn_margins(self) -> Margins:
        """A draw of the parameters, by a Bayesian bootstrap of each file's clusters."""
        files = self.files
        a, b = (
            self.rng.standard_exponential(survey.units.max() + 1)[survey.units]
            for survey in (files.a, files.b)
        )
        if self.graph is not None:
            return self.graph.margins(files, np.concatenate([a, b]))
        weights = files.a.weights * a, files.b.weights * b
        return Margins.cross_fitted(files, Folds.of(files, self.rng), weights, self.pool)

    def _levels(self, ridge: Ridge, margins: Margins, grid: Grid) -> Ints:
        """Draw z for each record of `a`, given its y and its unit."""
        scales = np.empty_like(margins.q)
        for part in margins.parts(grid):
            scales[:, part.units] = ridge.scales(part)
        unit = self.files.split(margins.of_record)[0]
        odds = ridge.odds[grid.pattern[margins.cell[unit]], self.files.y.of_record]
        ends = np.cumsum(odds * scales.T[unit], axis=1)
        return np.asarray((ends < (1 - self.rng.random((unit.size, 1))) * ends[:, -1:]).sum(axis=1))

    def _points(self, names: Sequence[str]) -> Points:
        scales = [self.files.shared(name) for name in names]
        is_number = [s.column.is_numeric and len(s.column.values) > 0 for s in scales]
        return Points.of(scales, is_number, self.files.weights.size)


def _rank_products(files: Files) -> Floats:
    """The product of the two variables' standardised mid-ranks, in which a blank is 0."""
    scores = []
    for block, survey in ((files.y, files.a), (files.z, files.b)):
        values = block.scales[0].column.values
        is_ordered = isinstance(values, pd.CategoricalIndex) and values.ordered
        if len(block.scales) > 1 or not (
            is_ordered or block.scales[0].ends is not None or len(block) == 2
        ):
            raise InputError(
                f"{listing(map(repr, block.names))} has no order, so name the share to move, as in "
                "target=\"P(y == 'a' and z == 'b')\"."
            )
        shares = np.bincount(block.of_record, survey.weights) * (block.codes[:, 0] < len(values))
        ranks = (np.cumsum(shares) - shares / 2 - shares.sum() / 2) * (shares > 0)
        scores.append(ranks / (np.sqrt(shares @ ranks**2 / len(survey)) or 1))
    return np.asarray(np.outer(*scores))
