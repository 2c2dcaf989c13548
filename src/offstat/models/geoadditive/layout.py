"""From a formula to columns: the fixed effects, then each curve's B-splines."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from offstat.core.arrays import Floats
from offstat.core.errors import InputError, listing
from offstat.core.parallel import checkpoint
from offstat.io.categories import Categories
from offstat.io.formula import Formula
from offstat.io.table import Table
from offstat.io.terms import Piece, Term, lay_out, values_of
from offstat.models.geoadditive.curves import Curve, curve_factor
from offstat.stats.fits import orthogonalise

MOST_FIXED, MOST_COEFFICIENTS = 300, 1000
CELLS = 2**21
"""Rows are taken in blocks of about this many numbers."""


class Encoded(Table):
    """A table that encodes each column once, however many terms ask for it."""

    @classmethod
    def of_columns(cls, table: Table, names: Iterable[str | None]) -> Self:
        """Only these columns of a table."""
        part = table.select(dict.fromkeys(name for name in names if name is not None))
        return cls(part.frame, part.codebook, part.reasons, part.origins)

    def categories(self, name: str) -> Categories:
        if name not in self._known:
            checkpoint()
            self._known[name] = super().categories(name)
        return self._known[name]

    @cached_property
    def _known(self) -> dict[str, Categories]:
        return {}


class Basis(NamedTuple):
    """What the sampler works in: `matrix` turns its coefficients into those of the columns.

    The first have flat priors, and are orthonormal combinations of the `flat` ones, by `mixing`.
    Then come each curve's `wiggles`. `scales` turn a curve's variance into the paper's.
    """

    matrix: Floats
    flat: list[str]
    mixing: Floats
    wiggles: dict[str, slice]
    scales: list[float]


@dataclass(frozen=True, eq=False)
class Layout:
    """The terms of a model, laid out once so that new rows can take them too."""

    terms: Mapping[str, Term]
    curves: Mapping[str, Curve]
    has_effect_coding: bool

    @classmethod
    def of(cls, formula: Formula, table: Table, *, has_effect_coding: bool) -> Self:
        """Separate the curves from the fixed effects."""
        smooth = [term for term in formula.terms if any(curve_factor(x.text) for x in term)]
        if any(len(term) > 1 for term in smooth):
            raise InputError("A curve cannot be in an interaction. Fit each group on its own.")
        curves = {(curve := Curve.of(term[0], table)).name: curve for term in smooth}
        if len(curves) < len(smooth):
            raise InputError("The formula has two curves of one column. Keep one.")
        fixed = formula._replace(terms=tuple(term for term in formula.terms if term not in smooth))
        terms = lay_out(fixed, table, most=MOST_FIXED)
        if not terms:
            raise InputError("Curves and area effects are centred, so keep the intercept.")
        for factor in fixed.factors[1:]:
            if not any(piece.factor == factor for term in terms.values() for piece in term):
                raise InputError(f"Column {factor.column!r} has only one level. Leave it out.")
        if len(terms) + sum(curve.size for curve in curves.values()) > MOST_COEFFICIENTS:
            raise InputError(
                f"The terms have over {MOST_COEFFICIENTS:,} coefficients. Use fewer knots or terms."
            )
        return cls(terms, curves, has_effect_coding)

    @property
    def columns(self) -> list[str]:
        """The columns of the data that the terms use."""
        factors = [piece.factor for term in self.terms.values() for piece in term]
        return list(
            dict.fromkeys(x.column for x in factors + [x.factor for x in self.curves.values()])
        )

    @property
    def places(self) -> dict[str, slice]:
        """Where each curve's B-splines are among the columns."""
        ends = np.cumsum([len(self.terms), *(curve.size for curve in self.curves.values())])
        return {name: slice(ends[i], ends[i + 1]) for i, name in enumerate(self.curves)}

    @property
    def references(self) -> dict[str, list[int]]:
        """The first level of each category that is set against it, and its other levels' places."""
        found: dict[str, list[int]] = {}
        for place, (name, term) in enumerate(self.terms.items()):
            if len(term) == 1 and _is_contrast(term[0], name):
                found.setdefault(f"{term[0].factor.text}[{term[0].levels[0]}]", []).append(place)
        return found

    def reported(self) -> dict[str, Floats]:
        """Each fixed effect to report, as weights on the coefficients."""
        rows = dict(zip(self.terms, np.eye(len(self.terms)), strict=True))
        if not self.has_effect_coding:
            return rows
        firsts = {places[0]: (name, places) for name, places in self.references.items()}
        effects = {}
        for place, (name, row) in enumerate(rows.items()):
            if place in firsts:
                first, others = firsts[place]
                effects[first] = -np.eye(row.size)[others].sum(axis=0)
            for piece in self.terms[name]:
                name = name.replace(f"{piece.factor.text}[T.", f"{piece.factor.text}[")
            effects[name] = row
        return effects

    def rows(self, table: Table) -> sparse.csr_array:
        """One row a record. Blanks, new levels and points off a curve's range are refused."""
        blocks = [sparse.csr_array(np.column_stack(x)) for x in self._fixed_columns(table)]
        blocks += [curve.basis(curve.values(table)) for curve in self.curves.values()]
        return sparse.hstack(blocks, format="csr")

    def basis(self, rows: sparse.csr_array, weights: Floats) -> Basis:
        """Centre the curves over the rows, and refuse collinear terms."""
        whole, means = np.eye(rows.shape[1]), weights @ rows / weights.sum()
        flat, names = [whole[:, : len(self.terms)]], list(self.terms)
        wiggles, scales = [], []
        for curve, place in zip(self.curves.values(), self.places.values(), strict=True):
            slope, wiggle, scale = curve.components()
            flat.append(whole[:, place] @ (slope - means[place] @ slope))
            names += [curve.factor.text] * slope.shape[1]
            wiggles.append(whole[:, place] @ (wiggle - means[place] @ wiggle))
            scales.append(scale)
        plain = np.hstack(flat)
        triangle = np.zeros((0, len(names)))
        for block in row_blocks(*rows.shape):
            weighted = rows[block] @ plain * np.sqrt(weights[block, None])
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, weighted]), mode="r"))
        mixing = _orthonormal(triangle, names)
        ends = np.cumsum([len(names), *(wiggle.shape[1] for wiggle in wiggles)])
        texts = [curve.factor.text for curve in self.curves.values()]
        places = {text: slice(ends[i], ends[i + 1]) for i, text in enumerate(texts)}
        mixed = mixing * np.linalg.norm(triangle, axis=0)[:, None]
        return Basis(np.hstack([plain @ mixing, *wiggles]), names, mixed, places, scales)

    def _fixed_columns(self, table: Table) -> Iterator[list[Floats]]:
        columns: list[Floats] = []
        for name, term in self.terms.items():
            if len(columns) * len(table) > CELLS:
                checkpoint()
                yield columns
                columns = []
            columns.append(np.ones(len(table)))
            for piece, values in values_of([term], table).items():
                if self.has_effect_coding and _is_contrast(piece, name):
                    values = values - piece._replace(level=piece.levels[0]).values(table)
                columns[-1] *= values
        yield columns


def row_blocks(rows: int, width: int) -> Iterator[slice]:
    """Slices of rows that are small enough for memory, and for Ctrl-C."""
    step = max(CELLS // width, 1)
    for start in range(0, rows, step):
        checkpoint()
        yield slice(start, min(start + step, rows))


def _is_contrast(piece: Piece, name: str) -> bool:
    return f":{piece.factor.text}[T.{piece.level}]" in f":{name}"


def _orthonormal(triangle: Floats, names: list[str]) -> Floats:
    kept, mixing = orthogonalise(triangle)
    if kept.all():
        return mixing
    first, lengths = int(np.argmin(kept)), np.linalg.norm(triangle, axis=0)
    shares = np.linalg.lstsq(triangle[:, :first] / lengths[:first], triangle[:, first])[0]
    others = [names[i] for i in np.flatnonzero(np.abs(shares) > 1e-4 * lengths[first])]
    if not others:
        raise InputError(f"{names[first]} is zero in every row. Merge levels, or drop the term.")
    hint = " A curve holds its own straight line." if curve_factor(names[first]) else ""
    raise InputError(f"{names[first]} is collinear with {listing(others)}. Drop a term.{hint}")
