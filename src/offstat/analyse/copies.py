"""Completed copies of the columns that an analysis uses, drawn from the release alone."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.analyse.columns import Column, require_followed, synthetic_copies
from offstat.analyse.denoising import denoised
from offstat.analyse.imputation import Imputer
from offstat.analyse.masks import require_separable
from offstat.analyse.predictors import Builder, Predictors
from offstat.analyse.quantities import Quantity
from offstat.analyse.ranges import RangeModel
from offstat.analyse.rebuilding import rebuilt, with_signs
from offstat.analyse.redrawing import redrawn
from offstat.core.arrays import Codes, Flags, Floats
from offstat.core.errors import InputError, listing
from offstat.io.codebook import Blank
from offstat.release.release import Release
from offstat.release.steps import Derived, Microaggregation, Suppression
from offstat.release.steps.microaggregation import Term

RANGE_ERROR, SPIKE_ERROR = 0.1, 0.6
SHAPE_ERROR = 0.7
MOST_MODELLED = 24
FEW_RANGED, CYCLES = 0.02, 3
"""Passes over the numbers of which more than a few are ranged, if several predict each other."""


class Needs(NamedTuple):
    """The columns that an analysis uses, and how.

    `interactions` are the products of columns in its model, and `positive` the numbers whose
    logarithm it takes. `drawn` asks for true levels in place of those that PRAM published.
    `summed` are the numbers that it uses only through their sums.
    """

    levels: Sequence[str] = ()
    numbers: Sequence[str] = ()
    interactions: Sequence[Sequence[str]] = ()
    positive: Collection[str] = ()
    drawn: bool = False
    summed: Collection[str] = ()


class Copy(NamedTuple):
    """Each record's level, in the numbering of its `Column`, and its number, or NaN."""

    codes: dict[str, Codes]
    numbers: dict[str, Floats]


class _Masked(NamedTuple):
    step: Microaggregation
    values: Floats
    flagged: Flags


@dataclass(frozen=True, eq=False)
class Completer:
    """Imputes blanks, rebuilds microaggregated numbers, and draws numbers within their ranges."""

    needs: Needs
    columns: dict[str, Column]
    quantities: dict[str, Quantity]
    weights: Floats
    imputer: Imputer | None
    masked: Sequence[_Masked]
    derived: dict[str, Derived]
    drawn: Mapping[str, Codes] = field(default_factory=dict)
    """The synthetic copy to start from."""

    @classmethod
    def of(cls, release: Release, needs: Needs) -> Self:
        """Prepare; `release` must have its scatters for these columns."""
        table = release.table
        weights = table.weights(release.design.weight)
        quantities = {name: Quantity.of(release, name) for name in dict.fromkeys(needs.numbers)}
        columns = {name: q.column for name, q in quantities.items() if q.column is not None}
        columns |= {name: Column.of(release, name) for name in needs.levels if name not in columns}
        imputer = _imputer(release, columns, quantities, weights)
        masked = []
        for step in release.mechanism:
            if isinstance(step, Microaggregation) and not quantities.keys().isdisjoint(
                step.columns
            ):
                _require_scatter(step, release.design.weight)
                flagged = (
                    np.zeros(len(table), np.bool_)
                    if step.flag is None
                    else table.amounts(step.flag) > 0
                )
                masked.append(
                    _Masked(step, np.stack([table.amounts(n) for n in step.columns], 1), flagged)
                )
        derived = {
            step.column: step
            for step in release.mechanism
            if isinstance(step, Derived) and step.changes and step.column in quantities
        }
        return cls(needs, columns, quantities, weights, imputer, masked, derived)

    @property
    def by_synthetic_copy(self) -> list[Self]:
        """One completer for each, if a column in use has synthetic values."""
        return [replace(self, drawn=x) for x in synthetic_copies(self.columns.values())]

    @property
    def ranged(self) -> list[Quantity]:
        """The numbers to draw within their ranges. Behind PRAM, a range gives only its mean."""
        return [
            q
            for q in self.quantities.values()
            if q.is_coarse and (self.needs.drawn or not (q.column and q.column.is_randomised))
        ]

    @property
    def is_random(self) -> bool:
        """Whether one copy differs from the next."""
        has_gaps = any(q.gaps is not None for q in self.quantities.values())
        return bool(self.imputer or self.masked or self.ranged or has_gaps)

    @property
    def range_error(self) -> float:
        """The ranges' model error, as a share of what it supplies. It is empirical."""
        return SPIKE_ERROR if any(q.zeros.any() for q in self.ranged) else RANGE_ERROR

    def unmodelled(self, copy: Copy) -> Copy:
        """The copy with each ranged number at its range's mean: what their model improves on."""
        numbers = dict(copy.numbers)
        for q in self.ranged:
            typical = q.typical[copy.codes.get(q.name, q.codes)]
            numbers[q.name] = np.where(np.isnan(typical), numbers[q.name], typical)
        return Copy(copy.codes, numbers)

    def reshaped(self, copy: Copy, summed: Collection[str]) -> Copy:
        """The copy with each derived number moved to the distribution that it had at first."""
        moved = {
            name: step.reshaped(copy.numbers[name])
            for name, step in self.derived.items()
            if not (step.is_unbiased and name in summed)
        }
        return Copy(copy.codes, copy.numbers | moved)

    def reshaping_error(self, needs: Needs) -> float:
        """Its error, as a share of the change that it makes; none for a column taken alone."""
        is_alone = len({*needs.levels, *needs.numbers}) == 1
        return 0.0 if is_alone or self.derived.keys().isdisjoint(needs.numbers) else SHAPE_ERROR

    def uninformed(self) -> Self:
        """The same, but dealing the blanks out at random: what the imputation improves on."""
        return replace(self, imputer=self.imputer and self.imputer._replace(learns=False))

    def copies(self, count: int, rng: Generator) -> Iterator[Copy]:
        """Run one chain."""
        imputed = [self.drawn] * count if self.imputer is None else self.imputer.copies(count, rng)
        models = {
            q.name: RangeModel(q, self.weights, is_positive=q.name in self.needs.positive)
            for q in self.ranged
        }
        builder = Builder(len(self.weights))
        coarse = [q.name for q in self.ranged if np.mean((q.lower < q.upper)[q.codes]) > FEW_RANGED]
        passes = [*models, *coarse * (CYCLES - 1) * (len(coarse) > 1)]
        for filled in imputed:
            codes = {name: filled.get(name, column.codes) for name, column in self.columns.items()}
            copy = Copy(
                codes,
                {n: q.numbers(codes.get(n, q.codes), rng) for n, q in self.quantities.items()},
            )
            for part in self.masked:
                self._rebuild(part, copy, rng)
            if self.needs.drawn and any(c.is_randomised for c in self.columns.values()):
                self._redraw(copy, rng)
            for name in passes:
                x = self._predictors(name, copy, builder)
                levels = copy.codes.get(name, self.quantities[name].codes)
                copy.numbers[name] = models[name].draw(levels, x, copy.numbers[name], rng)
            for name, quantity in self.quantities.items() if self.needs.drawn else ():
                if size := quantity.log_variance:
                    x = self._predictors(name, copy, builder)
                    copy.numbers[name] = denoised(copy.numbers[name], size, x, self.weights, rng)
            yield copy

    def _predictors(self, name: str, copy: Copy, builder: Builder) -> Predictors:
        interactions = [names for names in self.needs.interactions if name not in names]
        categories = {n: x for n, x in copy.codes.items() if n != name}
        numbers = {n: x for n, x in copy.numbers.items() if n != name}
        if np.ptp(self.weights) > 0:
            numbers[name] = self.weights  # the design may favour some values
        return builder.of(categories, numbers, interactions)

    def _rebuild(self, part: _Masked, copy: Copy, rng: Generator) -> None:
        def values(term: Term) -> Floats | None:
            name, level = term.column, term.level
            if level is None:
                quantity = self.quantities.get(name)
                if quantity is None or (quantity.column is not None and quantity.is_coarse):
                    return None
                # A coded tail entered the sums as the number that stands for it in the data.
                return copy.numbers[name] if not quantity.is_coarse else quantity.shown
            if name in copy.codes and level in (levels := self.columns[name].levels):
                return np.asarray(copy.codes[name] == levels.index(level), np.float64)
            if name in copy.numbers and level == Blank.NOT_ANSWERED:
                return np.isnan(copy.numbers[name]).astype(np.float64)
            return None

        found = rebuilt(part.step, part.values, part.flagged, values, self.weights, rng)
        if self.needs.drawn and part.step.keeps_signs:
            found = with_signs(found, part.values, self.weights)
        copy.numbers.update(
            {n: x for n, x in zip(part.step.columns, found.T, strict=True) if n in copy.numbers}
        )

    def _redraw(self, copy: Copy, rng: Generator) -> None:
        names = sorted(self.columns, key=lambda name: not self.columns[name].is_randomised)
        guides = [
            n for n in copy.numbers if n not in self.columns or not self.columns[n].is_randomised
        ]
        codes = {name: copy.codes[name] for name in names[:MOST_MODELLED] if name not in guides}
        numbers = [copy.numbers[name] for name in guides[:MOST_MODELLED]]
        copy.codes.update(redrawn(self.columns, codes, numbers, self.weights, rng))
        for name, quantity in self.quantities.items():
            if quantity.column is not None and quantity.column.is_randomised:
                copy.numbers[name] = quantity.numbers(copy.codes[name], rng)


def _imputer(
    release: Release,
    columns: Mapping[str, Column],
    quantities: Mapping[str, Quantity],
    weights: Floats,
) -> Imputer | None:
    """Categories join the keys in the mixture. Numbers and yes-or-no columns are its outcomes."""
    if not any(column.has_blanks for column in columns.values()):
        return None
    keys = {
        key for step in release.mechanism if isinstance(step, Suppression) for key in step.names
    }
    numbers = {name: q.typical[q.codes] for name, q in quantities.items() if name not in keys}
    numbers |= {
        n: c.codes.astype(np.float64)
        for n, c in columns.items()
        if n not in keys and len(c.levels) == 2
    }
    modelled = [c for name, c in columns.items() if name not in numbers]
    modelled.sort(key=lambda column: not column.has_blanks)
    count = max(MOST_MODELLED // 2, sum(column.has_blanks for column in modelled))
    imputer = Imputer.of(release, modelled[:count], weights, learns=True)
    return imputer._replace(numbers=list(numbers.values())[:MOST_MODELLED])


def require_correctable(release: Release, needs: Needs) -> None:
    """Refuse an analysis that a scatter does not cover, or that mixes related errors."""
    numbers = {name: Quantity.of(release, name) for name in needs.numbers}
    require_separable(release, needs.levels, needs.numbers, needs.summed)
    require_followed(release, [*needs.levels, *needs.numbers])
    for step in release.mechanism:
        if isinstance(step, Microaggregation) and not numbers.keys().isdisjoint(step.columns):
            _require_scatter(step, release.design.weight)
            if fault := _uncovered(step, needs, numbers):
                raise InputError(
                    f"The scatter of {listing(step.columns, 3)} does not cover {fault}, so no "
                    "correction exists. Means and linear regressions on what it covers "
                    "can be estimated."
                )


def _uncovered(step: Microaggregation, needs: Needs, numbers: Mapping[str, Quantity]) -> str | None:
    others = [name for name in numbers if name not in step.columns]
    banded = [name for name in others if numbers[name].column and numbers[name].is_coarse]
    for crossed in needs.interactions:
        if not set(crossed) <= set(step.strata):
            return f"{listing(crossed)} together"
    for name in numbers.keys() - others:
        cover = step.covers.get(name)
        if cover is None:
            if len(numbers) + len(needs.levels) > 1 or name not in step.rest:
                return f"enough values of {name}, whose blanks are too scattered"
        elif missing := ({*needs.levels, *banded} - {*cover.levels}) | (
            {*others} - {*cover.numbers}
        ):
            return f"{name} against {listing(sorted(missing))}"
    return None


def _require_scatter(step: Microaggregation, weight: str | None) -> None:
    if not (step.scatters or step.rest):
        raise InputError(
            f"The release has no scatter for {listing(step.columns, 3)}, so no variance can be "
            "corrected. The plain mean of release.data is right if the groups' centres are means."
        )
    if step.weight != weight:
        raise InputError(
            f"The scatter of {listing(step.columns, 3)} was taken with "
            f"{'no weight' if step.weight is None else f'the weight {step.weight}'}, "
            "and only estimates weighted in the same way can be corrected."
        )
