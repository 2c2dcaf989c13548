"""What the formulas say: the equations, the order that solves them, and the free correlations."""

import graphlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Flags, Floats
from offstat.core.checks import require_list, require_names
from offstat.core.errors import InputError, listing, unknown
from offstat.io.formula import Factor, Formula
from offstat.io.table import Table
from offstat.io.terms import Piece, Term, lay_out, pieces_of

MOST_COEFFICIENTS, MOST_EQUATIONS = 500, 12


class Equation(NamedTuple):
    """An outcome and its terms by name. A binary outcome is 1 at its higher level."""

    outcome: Piece
    terms: Mapping[str, Term]
    is_binary: bool
    is_probit: bool

    @property
    def name(self) -> str:
        """The outcome as the formula spells it."""
        return self.outcome.factor.text

    def as_piece(self, piece: Piece, outcome: Floats) -> Floats:
        """The value of a piece of a later equation, given this outcome's."""
        if piece.level != self.outcome.level:
            return 1 - outcome
        return outcome if piece.factor == self.outcome.factor else outcome**piece.factor.power


@dataclass(frozen=True, eq=False)
class Structure:
    """Equations in an order that solves them. `free` marks the errors that may be correlated."""

    equations: tuple[Equation, ...]
    free: Flags

    @classmethod
    def of(
        cls,
        formulas: Sequence[Formula],
        table: Table,
        *,
        linear: Sequence[str],
        uncorrelated: Sequence[Sequence[str]],
    ) -> Self:
        """Lay the formulas out on a table that has no blanks."""
        outcomes = {x.outcome: _outcome(x.outcome, table) for x in formulas}
        as_levels = [factor for factor, (piece, _) in outcomes.items() if piece.level is not None]
        equations = []
        for formula in formulas:
            piece, is_binary = outcomes[formula.outcome]
            terms = lay_out(formula, table, most=MOST_COEFFICIENTS, as_levels=as_levels)
            equations.append(Equation(piece, terms, is_binary, is_binary))
        if sum(len(equation.terms) for equation in equations) > MOST_COEFFICIENTS:
            raise InputError(
                f"The model has over {MOST_COEFFICIENTS} coefficients. Merge levels, or drop terms."
            )
        structure = cls(tuple(equations), ~np.eye(len(equations), dtype=np.bool_))
        pairs = require_list("uncorrelated", uncorrelated)
        for group in [pairs] if pairs and isinstance(pairs[0], str) else pairs:
            places = [structure.place(x) for x in require_names("uncorrelated", group, least=2)]
            structure.free[np.ix_(places, places)] = False
        return structure.with_linear(list(map(structure.place, linear)))

    @cached_property
    def names(self) -> list[str]:
        """The outcomes."""
        return [equation.name for equation in self.equations]

    @cached_property
    def coefficients(self) -> list[str]:
        """The names of all the coefficients, equation by equation."""
        return [f"{x.name}:{term}" for x in self.equations for term in x.terms]

    @cached_property
    def starts(self) -> list[int]:
        """Where each equation's coefficients start, and where the last one's end."""
        return [0, *itertools.accumulate(len(equation.terms) for equation in self.equations)]

    @cached_property
    def sds(self) -> dict[str, int]:
        """The name of each free error sd, and its equation."""
        return {f"sd({x.name})": j for j, x in enumerate(self.equations) if not x.is_probit}

    @cached_property
    def correlations(self) -> dict[str, tuple[int, int]]:
        """The name of each free correlation, and its two equations."""
        pairs = itertools.combinations(range(len(self.names)), 2)
        return {
            f"corr({self.names[k]}, {self.names[j]})": (k, j) for k, j in pairs if self.free[k, j]
        }

    @cached_property
    def feeds(self) -> Flags:
        """Whether outcome k is in a term of equation j, as [k, j]."""
        feeds = np.zeros_like(self.free)
        for j, equation in enumerate(self.equations):
            for term in equation.terms.values():
                feeds[self.sources(term), j] = True
        return feeds

    @cached_property
    def reaches(self) -> Flags:
        """Whether outcome k affects outcome j, directly or not, or is the same."""
        reaches = np.eye(len(self.names), dtype=np.bool_)
        for j in range(len(self.names)):
            reaches[:, j] |= reaches[:, self.feeds[:, j]].any(axis=1)
        return reaches

    def place(self, name: str) -> int:
        """The equation of an outcome, which may be named by its column."""
        for j, equation in enumerate(self.equations):
            if name in (equation.name, equation.outcome.factor.column):
                return j
        raise unknown("outcome", name, self.names)

    def source(self, piece: Piece) -> int | None:
        """The equation that determines a piece, if one does."""
        return self._places.get(piece.factor.column)

    def sources(self, term: Term) -> list[int]:
        """The equations whose outcomes are in a term."""
        return [j for piece in term if (j := self.source(piece)) is not None]

    def effects(self) -> Iterator[tuple[str, list[int], int]]:
        """The coefficient of each term that holds outcomes, their equations, and its own."""
        for j, equation in enumerate(self.equations):
            for name, term in equation.terms.items():
                if sources := self.sources(term):
                    yield f"{equation.name}:{name}", sources, j

    def with_linear(self, places: Sequence[int]) -> Self:
        """With these equations fitted as continuous."""
        equations = [
            x._replace(is_probit=x.is_probit and j not in places)
            for j, x in enumerate(self.equations)
        ]
        return replace(self, equations=tuple(equations))

    def with_terms(self, names: Sequence[str]) -> Self:
        """With each `outcome:term` added, where the term is an exogenous one of the system."""
        exogenous = {
            n: x for e in self.equations for n, x in e.terms.items() if not self.sources(x)
        }
        known = [f"{outcome}:{name}" for outcome in self.names for name in exogenous]
        for name in names:
            if name not in known and name not in self.coefficients:
                raise unknown("coefficient", name, [*self.coefficients, *known])
        equations = [
            e._replace(
                terms={
                    **e.terms,
                    **{n: x for n, x in exogenous.items() if f"{e.name}:{n}" in names},
                }
            )
            for e in self.equations
        ]
        return replace(self, equations=tuple(equations))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {x.outcome.factor.column: j for j, x in enumerate(self.equations)}


def in_order(formulas: Sequence[Formula]) -> list[Formula]:
    """Each formula after those that it depends on, and otherwise as given."""
    if not 1 <= len(formulas) <= MOST_EQUATIONS:
        raise InputError(f"equations must be a list of 1 to {MOST_EQUATIONS} formulas.")
    by_column = {formula.outcome.column: formula for formula in formulas}
    if len(by_column) < len(formulas):
        twice = next(x.outcome.column for x in formulas if by_column[x.outcome.column] is not x)
        raise InputError(f"Column {twice!r} is the outcome of two equations. Give it one.")
    used = {
        name: [x for term in formula.terms for x in term if x.column in by_column]
        for name, formula in by_column.items()
    }
    needs = {name: [factor.column for factor in factors] for name, factors in used.items()}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        raise InputError(
            f"The equations form a cycle: {' -> '.join(error.args[1])}. Only a recursive system "
            "can be fitted, so take one of these outcomes out of the next one's equation."
        ) from None
    for factor in itertools.chain(*used.values()):
        outcome = by_column[factor.column].outcome
        if factor != outcome and (factor.function, outcome.function) != ("power", ""):
            raise InputError(
                f"{factor.text} is made from the outcome {outcome.text}. Spell an outcome in later "
                "equations as on the left of its own. It may be in interactions and powers."
            )
    order: list[str] = []
    while len(order) < len(needs):
        order.append(next(x for x in needs if x not in order and set(needs[x]) <= set(order)))
    return [by_column[name] for name in order]


def _outcome(factor: Factor, table: Table) -> tuple[Piece, bool]:
    """The outcome's piece, and whether it is binary."""
    count = table.categories(factor.column).size
    pieces = pieces_of(factor, table)
    if len(pieces) > 2:
        raise InputError(
            f"The outcome {factor.text} must be a number, or have two levels. Correct any text "
            f"among its numbers, or name a level, as in I({factor.column} == 'level')."
        )
    if pieces[0].level is not None or count != 2 or factor.function:
        return pieces[-1], pieces[0].level is not None
    is_dummy = np.isin(pieces[0].values(table), (0, 1)).all()
    return pieces_of(factor, table, as_levels=not is_dummy)[-1], True


def described(structure: Structure) -> str:
    """The outcomes and their kinds, for a sentence."""
    kinds = [
        "probit" if x.is_probit else "binary, fitted as linear" if x.is_binary else "continuous"
        for x in structure.equations
    ]
    return listing(f"{name} ({kind})" for name, kind in zip(structure.names, kinds, strict=True))
