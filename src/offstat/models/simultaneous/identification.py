"""Whether the data can determine each equation, and the classical estimates that come with that.

All of it is done on the triangular factor of the columns, which keeps their inner products.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.errors import InputError, counted, listing
from offstat.core.parallel import checkpoint
from offstat.io.terms import Term
from offstat.models.simultaneous.structure import Equation, Structure
from offstat.models.simultaneous.system import Rows
from offstat.stats.fits import fit, orthogonalise

ROWS_A_BLOCK = 20_000
COLUMNS = (
    "ols",
    "ols_sd",
    "two_stage",
    "two_stage_sd",
    "first_stage_f",
    "conditional_f",
    "sargan_p",
)


def classical(structure: Structure, rows: Rows, with_priors: Collection[str]) -> pd.DataFrame:
    """Least squares and its two-stage form, by coefficient. Refuses what cannot be fitted."""
    terms = [x for e in structure.equations for x in (*e.terms.values(), (e.outcome,))]
    terms = list(dict.fromkeys(terms))
    if rows.size <= len(terms):
        raise InputError(
            f"The system has {len(terms)} terms and outcomes, but only {counted(rows.size, 'row')}."
            " Drop terms."
        )
    stand_ins = _stand_ins(structure, rows)
    triangle = _triangle([*map(rows.column, terms), *stand_ins.values()]).T
    column = dict(zip(terms, triangle, strict=False))
    stand_in = dict(zip(stand_ins, triangle[len(terms) :], strict=True))
    exogenous = [column[term] for term in terms if not structure.sources(term)]
    for equation in structure.equations:
        if not np.ptp(rows.values[equation.outcome]):
            raise InputError(f"The outcome {equation.name} never varies. Drop its equation.")
        _require_distinct(equation, column)
        if equation.is_probit:
            _require_overlap(equation, rows, with_priors)
    outcomes = [column[(equation.outcome,)] for equation in structure.equations]
    adds = orthogonalise(np.array([*exogenous, *outcomes]).T)[0][len(exogenous) :]
    if not adds.all():
        raise InputError(
            f"The other columns determine the outcome {structure.names[adds.argmin()]} exactly, so "
            "it has no error. Drop its equation, or one of the terms that it is made from."
        )

    tables: list[Floats] = []
    residuals: list[Floats] = []
    for j, equation in enumerate(structure.equations):
        own = list(equation.terms.values())
        is_tied = structure.free[j] @ structure.reaches
        is_endogenous = np.array([is_tied[structure.sources(term)].any() for term in own])
        # What each term would be without the errors that are correlated with this equation's.
        clean = column | {x: stand_in[x] for x in stand_in if is_tied[structure.sources(x)].any()}
        instruments = exogenous.copy()
        for k in np.flatnonzero(structure.reaches[:j, j]):
            earlier = structure.equations[k]
            parts = np.array([clean[term] for term in earlier.terms.values()])
            clean[(earlier.outcome,)] = (
                tables[k][:, 2] @ parts + ~structure.free[k, j] * residuals[k]
            )
            instruments += [*parts, clean[(earlier.outcome,)]]
        implied = [clean[term] for term in own]
        _require_identified(equation, np.array(implied).T, is_endogenous.tolist())
        x, basis = np.array([column[term] for term in own]).T, _basis([*instruments, *implied])
        tables.append(
            _estimates(x, outcomes[j], basis, np.flatnonzero(is_endogenous).tolist(), rows.size)
        )
        residuals.append(outcomes[j] - x @ tables[j][:, 2])
    index = pd.Index(structure.coefficients, name="quantity")
    return pd.DataFrame(np.vstack(tables), index, list(COLUMNS))


def _stand_ins(structure: Structure, rows: Rows) -> dict[Term, Floats]:
    """Interactions and powers of outcomes, at the outcomes' fitted values: their instruments."""
    plain = [(equation.outcome,) for equation in structure.equations]
    terms = [x for equation in structure.equations for x in equation.terms.values()]
    wanted = [term for term in terms if structure.sources(term) and term not in plain]
    fitted = dict(rows.values)
    for k, equation in enumerate(structure.equations if wanted else ()):
        columns = [Rows(fitted, rows.size).column(term) for term in equation.terms.values()]
        triangle = _triangle([*columns, rows.values[equation.outcome]])
        value = _solve(triangle[:, :-1], triangle[:, -1]) @ np.array(columns)
        fitted |= {x: equation.as_piece(x, value) for x in fitted if structure.source(x) == k}
    return {term: Rows(fitted, rows.size).column(term) for term in wanted}


def _triangle(columns: Sequence[Floats]) -> Floats:
    triangle = np.zeros((len(columns), len(columns)))
    for start in range(0, columns[0].size, ROWS_A_BLOCK):
        checkpoint()
        block = np.array([column[start : start + ROWS_A_BLOCK] for column in columns])
        triangle[:] = np.linalg.qr(np.hstack([triangle.T, block]).T, mode="r")
    return triangle


def _basis(columns: Sequence[Floats]) -> Floats:
    x = np.array(columns).T
    kept, transform = orthogonalise(x)
    return x[:, kept] @ transform


def _solve(x: Floats, y: Floats) -> Floats:
    """Least squares, whatever the units of the columns."""
    lengths = np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    return np.asarray(np.linalg.lstsq(x / lengths, y)[0] / lengths)


def _require_distinct(equation: Equation, column: Mapping[Term, Floats]) -> None:
    x, names = np.array([column[t] for t in equation.terms.values()]).T, list(equation.terms)
    kept = orthogonalise(x)[0]
    if kept.all():
        return
    place = int(kept.argmin())
    parts = np.abs(_solve(x[:, :place], x[:, place])) * np.linalg.norm(x[:, :place], axis=0)
    others = [names[p] for p in np.flatnonzero(parts > 1e-6 * np.linalg.norm(x[:, place]))]
    fault = (
        f"is collinear with {listing(others)}" if set(others) - {"Intercept"} else "never varies"
    )
    raise InputError(f"In the equation for {equation.name}, {names[place]} {fault}. Drop it.")


def _require_overlap(equation: Equation, rows: Rows, with_priors: Collection[str]) -> None:
    """Refuse terms that separate a probit's outcomes, unless the user's prior holds them."""
    names = [name for name in equation.terms if f"{equation.name}:{name}" not in with_priors]
    if not set(names) - {"Intercept"}:
        return
    x, y = np.array([rows.column(equation.terms[n]) for n in names]), rows.values[equation.outcome]
    # Overlap in some of the rows is overlap in all, so a large file seldom needs a whole pass.
    for stride in dict.fromkeys([rows.size // ROWS_A_BLOCK + 1, 1]):
        try:
            part = x[:, ::stride].T
            is_infinite = ~fit(part, y[::stride], np.ones(len(part)), logistic=True).kept
        except InputError:
            ones, zeros = x[:, y == 1], x[:, y == 0]
            is_apart = (ones.min(axis=1) > zeros.max(axis=1)) | (
                zeros.min(axis=1) > ones.max(axis=1)
            )
            is_infinite = is_apart | ~is_apart.any()
        if not is_infinite.any():
            return
    faulty = [name for name, x in zip(names, is_infinite, strict=True) if x and name != "Intercept"]
    raise InputError(
        f"There is perfect separation in the equation for {equation.name}: some or all of its "
        f"outcomes follow without error from {listing(faulty)}. Drop or merge those terms, give "
        f"them priors, or name {equation.name} in linear."
    )


def _require_identified(equation: Equation, implied: Floats, is_endogenous: list[bool]) -> None:
    if orthogonalise(implied)[0].all():
        return
    inputs = [name for name, x in zip(equation.terms, is_endogenous, strict=True) if x]
    found = int(orthogonalise(implied)[0].sum()) - is_endogenous.count(False)
    raise InputError(
        f"The equation for {equation.name} is not identified: {listing(inputs)} "
        f"{'needs an instrument' if len(inputs) == 1 else f'need {len(inputs)} instruments'}, and "
        f"it has {found or 'none'}. An instrument is a term in an input's equation that is left "
        f"out of this one. Add one, or name the errors that are uncorrelated."
    )


def _estimates(x: Floats, y: Floats, basis: Floats, endogenous: list[int], rows: int) -> Floats:
    """One row a term, with `COLUMNS`. `basis` is orthonormal, and spans the instruments."""
    size, rank = x.shape[1], basis.shape[1]
    table, projected = np.full((size, len(COLUMNS)), np.nan), basis @ (basis.T @ x)
    for place, design in ((0, x), (2, projected)):
        table[:, place] = _solve(design, y)
        residual = y - x @ table[:, place]
        root = np.linalg.inv(np.linalg.qr(design, mode="r"))
        table[:, place + 1] = np.sqrt((root**2).sum(axis=1) * (residual @ residual) / (rows - size))
    if endogenous and rank > size:
        explained = np.sum((residual @ basis) ** 2) / (residual @ residual)
        table[endogenous, 6] = special.chdtrc(rank - size, rows * explained)
    for p in endogenous:
        # The second F also allows for the other inputs (Sanderson and Windmeijer 2016).
        for place, left_out in ((4, endogenous), (5, [p])):
            others = np.delete(np.arange(size), left_out)
            rest = x[:, p] - x[:, others] @ _solve(projected[:, others], x[:, p])
            explained = np.sum((rest @ basis) ** 2)
            left = max(rest @ rest - explained, 1e-12 * explained)
            table[p, place] = explained / (rank - others.size) / (left / (rows - rank))
    return table
