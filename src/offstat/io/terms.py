"""A formula's terms as columns of numbers, laid out once so that new rows can take them too."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io.formula import Factor, Formula
from offstat.io.table import Table


class Piece(NamedTuple):
    """A factor's number, or the indicator of `level` among the `levels` that were fitted."""

    factor: Factor
    level: str | None = None
    levels: tuple[str, ...] = ()

    def values(self, table: Table) -> Floats:
        """Its value in each row. Blanks and levels that were not fitted are refused."""
        name = self.factor.column
        if self.level is None:
            return self.factor.apply(table.numbers(name))
        categories = table.categories(name)
        if categories.blanks:
            rows = which_rows(~categories.has_value)
            raise InputError(f"Column {name!r} is blank in {rows}. Fill them or drop the rows.")
        if (is_new := ~np.isin(categories.levels, self.levels)).any():
            raise InputError(
                f"Column {name!r} has a level that was not fitted, in "
                f"{which_rows(is_new[categories.codes])}. Recode them or drop the rows."
            )
        return np.array([x == self.level for x in categories.levels], np.float64)[categories.codes]


Term: TypeAlias = tuple[Piece, ...]
"""What one coefficient multiplies: a product of pieces, of none for the intercept."""


def pieces_of(factor: Factor, table: Table, *, as_levels: bool = False) -> list[Piece]:
    """One piece for a number or an indicator, and one a level for a category."""
    is_number = (
        table.frame[factor.column].dtype.kind in "iufb"
        or table.categories(factor.column).values.dtype.kind in "iufb"
    )
    if factor.function not in ("C", "is") and not as_levels and (is_number or factor.function):
        return [Piece(factor)]
    levels = tuple(table.key(factor.column).value_levels)
    if factor.function != "is":
        return [Piece(factor, level, levels) for level in levels]
    if factor.level not in levels:
        raise InputError(
            f"Column {factor.column!r} has no level {factor.level!r}. Check its spelling."
        )
    return [Piece(factor, factor.level, levels)]


def lay_out(
    formula: Formula, table: Table, *, most: int, as_levels: Collection[Factor] = ()
) -> dict[str, Term]:
    """Each coefficient's name and term, with categories set against their first level."""
    pieces = {x: pieces_of(x, table, as_levels=x in as_levels) for x in formula.factors}
    categories = [x for x in pieces if x.function != "is" and pieces[x][0].level is not None]
    terms: dict[str, Term] = {}
    for term in formula.contrasts(categories):
        choices = [
            [
                (f"{x.text}[{'T.' * less}{piece.level}]" if x in categories else x.text, piece)
                for piece in pieces[x][less:]
            ]
            for x, less in term
        ]
        for chosen in itertools.product(*choices):
            name = ":".join(name for name, _ in chosen) or "Intercept"
            terms[name] = tuple(piece for _, piece in chosen)
            if len(terms) > most:
                raise InputError(
                    f"The model has over {most} coefficients. Merge levels, or drop terms."
                )
    return terms


def values_of(terms: Iterable[Term], table: Table) -> dict[Piece, Floats]:
    """The values of every piece of these terms."""
    return {piece: piece.values(table) for piece in dict.fromkeys(itertools.chain(*terms))}


def product(term: Term, values: Mapping[Piece, Floats], rows: int) -> Floats:
    """A term's column. That of a single piece is not copied."""
    column = values[term[0]] if term else np.ones(rows)
    for piece in term[1:]:
        column = column * values[piece]
    return column
