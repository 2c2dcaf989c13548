"""From a formula's terms to its coefficients, each a product of numbers and indicators."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from offstat.analyse.classes import labels_of
from offstat.analyse.columns import Column
from offstat.analyse.pooling import Rows
from offstat.core.arrays import Flags, Floats
from offstat.core.errors import InputError
from offstat.io.categories import spell
from offstat.io.codebook import BLANKS, Blank
from offstat.io.formula import Factor, Formula
from offstat.release.release import Release
from offstat.release.steps import Bands, Groups

MOST_TERMS = 1000


class Piece(NamedTuple):
    """One factor of one coefficient: a number, or the indicator of a level's code."""

    factor: Factor
    name: str
    code: int | None = None

    def values(self, rows: Rows) -> Floats:
        """Its value in each row."""
        if self.code is None:
            return self.factor.apply(rows.numbers[self.factor.column])
        return np.asarray(rows.codes[self.factor.column] == self.code, np.float64)


def lay_out(
    release: Release, formula: Formula
) -> tuple[dict[str, Column], Piece, list[tuple[Piece, ...]]]:
    """The columns that enter as categories, the outcome, and each coefficient's pieces."""
    categorical = [factor for factor in formula.factors if _is_categorical(release, factor)]
    categories = {factor.column: Column.of(release, factor.column) for factor in categorical}
    present = _present_levels(categories, release, formula)
    options = {
        factor: _pieces(factor, categories[factor.column], present[factor.column])
        if factor in categorical
        else [Piece(factor, factor.text)]
        for factor in formula.factors
    }
    if len(options[formula.outcome]) > 2:
        raise InputError(
            f"The outcome {formula.outcome.text} has over two levels. Name one, as in "
            f"I({formula.outcome.column} == 'level')."
        )
    pieces = list(itertools.islice(_coefficients(formula, options), MOST_TERMS + 1))
    if len(pieces) > MOST_TERMS:
        raise InputError(
            f"The model has over {MOST_TERMS} coefficients. Merge levels, or drop terms."
        )
    return categories, options[formula.outcome][-1], pieces


def _is_categorical(release: Release, factor: Factor) -> bool:
    if factor.function:
        return factor.function in ("C", "is")
    recodings = [
        s for s in release.mechanism if isinstance(s, Bands | Groups) and s.column == factor.column
    ]
    if recodings:
        return isinstance(recodings[-1], Groups)
    table, name = release.table, factor.column
    return table.frame[name].dtype.kind not in "iuf" and not table.categories(name).is_numeric


def is_absent(column: Column) -> Flags:
    """The levels that leave a record out of a fit."""
    return np.array([level in BLANKS and level != Blank.RARE for level in column.levels])


def _present_levels(
    categories: Mapping[str, Column], release: Release, formula: Formula
) -> dict[str, list[int]]:
    """Each category's levels among the records that the fit can use."""
    usable = np.ones(len(release.table), np.bool_)
    for name in {factor.column for factor in formula.factors}:
        values = release.table.frame[name]
        if values.dtype.kind not in "iuf" or values.hasnans:  # coding amounts is slow
            usable &= ~release.table.categories(name).was_blank
    present = {}
    for name, column in categories.items():
        codes = column.codes[usable & (column.codes >= 0)]
        held = np.bincount(codes, minlength=len(column.levels)) + column.pool[:-1]
        held[-1] += column.pool[-1] * (column.levels[-1] == Blank.RARE)
        present[name] = np.flatnonzero((held > 0) & ~is_absent(column)).tolist()
    return present


def _pieces(factor: Factor, column: Column, present: list[int]) -> list[Piece]:
    if factor.function == "is":
        if factor.level not in column.levels:
            raise InputError(
                f"Column {column.name!r} has no level {factor.level!r}. Check its spelling."
            )
        return [Piece(factor, factor.text, column.levels.index(factor.level))]
    if not present:
        raise InputError(f"Column {column.name!r} has no values. Leave it out.")
    labels = labels_of(column)
    return [Piece(factor, f"{factor.text}[{spell(labels[code])}]", code) for code in present]


def _coefficients(
    formula: Formula, options: Mapping[Factor, list[Piece]]
) -> Iterator[tuple[Piece, ...]]:
    categories = [x for x in options if x.function != "is" and options[x][0].code is not None]
    for term in formula.contrasts(categories):
        choices = [
            [p._replace(name=x.contrast(p.name)) for p in options[x][1:]] if less else options[x]
            for x, less in term
        ]
        yield from itertools.product(*choices)
