"""Hot decks, class by class, under the structural zeros."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from offstat.combine.matching import donors
from offstat.combine.matching.donors import Points
from offstat.combine.matching.files import Files
from offstat.combine.matching.rules import Grid
from offstat.core.arrays import Flags, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.core.parallel import checkpoint

MOST_PAIRS = 50_000_000
MOST_ROUNDS = 30


@dataclass(frozen=True, eq=False)
class Deck:
    """One way to choose donors. Records are numbered through `a` and then `b`."""

    files: Files
    grid: Grid
    method: str
    points: Points
    rng: Generator

    def deal(self, classes: Ints) -> Ints:
        """Each recipient's donor from its class, or -1 if the class has none that it may take."""
        size = len(self.files.a)
        found = np.full(size, -1)
        # A random order breaks the ties of ranks and of assignments.
        for members in groups(classes, self.rng.permutation(classes.size)):
            checkpoint()
            if self.method == "rank":
                members = members[np.argsort(self.points.numbers[members, 0], kind="stable")]
            takers, pool = members[members < size], members[members >= size]
            masks, mask = self._masks
            is_served = masks[:, np.unique(self._level(pool))].sum(axis=1)[mask[takers]] > 0
            if takers.size and is_served.all():
                found[takers] = self._within(takers, pool)
            else:
                found[takers[is_served]] = size  # only the others are at fault
        return found

    def _within(self, takers: Ints, pool: Ints) -> Ints:
        """Passing over the donors that a rule forbids would make their levels too rare.

        So they are dealt like the rest and then traded. Only those that nobody takes are replaced.
        """
        masks, mask = self._masks[0], self._masks[1][takers]
        weights = self.files.weights[takers]
        ranks = (np.cumsum(weights) - weights / 2) / weights.sum()
        places = ranks if self.method == "rank" else self.rng.random(takers.size)

        def choose(some: Ints, offered: Ints) -> Ints:
            if self.method == "once":
                return self._once(takers[some], offered)
            if self.method == "nearest":
                return donors.nearest(
                    self.points, takers[some], offered, self.files.weights, self.rng
                )
            return offered[donors.at_quantiles(self.files.weights[offered], places[some])]

        found = choose(np.arange(takers.size), pool)
        wrong = self._trade(takers, found)
        if wrong.size and self.method == "once":
            return self._once(takers, pool, masks[mask][:, self._level(pool)])
        for some in groups(mask, wrong):
            found[some] = choose(some, pool[masks[mask[some[0]], self._level(pool)]])
        return found

    def _trade(self, takers: Ints, found: Ints) -> Ints:
        """Swap forbidden donors with those of near recipients. Return who still has one."""
        masks, mask = self._masks[0], self._masks[1][takers]
        wrong = np.flatnonzero(~masks[mask, self._level(found)])
        for _ in range(MOST_ROUNDS):
            for some in groups(mask * masks.shape[1] + self._level(found), wrong):
                some = some[~masks[mask[some], self._level(found[some])]]
                if not some.size:
                    continue
                fits = (
                    masks[mask, self._level(found[some[0]])]
                    & masks[mask[some[0]], self._level(found)]
                )
                if fits.any():
                    near = donors.nearest(
                        self.points, takers[some], takers[fits], self.files.weights, self.rng
                    )
                    partners, first = np.unique(near, return_index=True)
                    order = np.argsort(takers)
                    one, other = some[first], order[np.searchsorted(takers, partners, sorter=order)]
                    found[one], found[other] = found[other], found[one]
            before, wrong = wrong, np.flatnonzero(~masks[mask, self._level(found)])
            if wrong.size == before.size:
                break
        return wrong

    def _once(self, takers: Ints, pool: Ints, fits: Flags | None = None) -> Ints:
        if takers.size * pool.size > MOST_PAIRS:
            raise InputError(
                f"To use each donor once, a class may have {MOST_PAIRS:,} pairs of records, and "
                f"that of {self._rows(takers)} of a has more. Name more classes in by."
            )
        distances = self.points.between(takers[:, None], pool[None, :])
        if fits is not None:
            distances[~fits] = np.inf
        if (found := donors.assigned(distances)) is None:
            raise InputError(
                f"In a, {self._rows(takers)} are in a class with too few donors for each to be "
                "used once. Merge classes, or fuse by 'nearest'."
            )
        return pool[found]

    def _rows(self, takers: Ints) -> str:
        return which_rows(np.bincount(takers) > 0)

    def _level(self, records: Ints) -> Ints:
        return self.files.z.of_record[records - len(self.files.a)]

    @cached_property
    def _masks(self) -> tuple[Flags, Ints]:
        """The distinct sets of allowed levels of z, and each recipient's set."""
        files, allowed = self.files, self.grid.allowed
        masks, mask = np.unique(allowed.reshape(-1, len(files.z)), axis=0, return_inverse=True)
        pattern = self.grid.pattern[files.split(files.x.of_record)[0]]
        return masks, mask.reshape(allowed.shape[:2])[pattern, files.y.of_record]


def groups(labels: Ints, places: Ints) -> Iterator[Ints]:
    """These places by their label, in their order within it."""
    lined = places[np.argsort(labels[places], kind="stable")]
    if lined.size:
        yield from np.split(lined, np.flatnonzero(np.diff(labels[lined])) + 1)
