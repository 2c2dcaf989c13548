"""Between the user's tables and settings, and the arrays of a prediction."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats, Ints
from offstat.core.draws import generator
from offstat.core.errors import InputError, unknown
from offstat.io.table import Table
from offstat.io.terms import Piece
from offstat.models.simultaneous.fitting import Fit
from offstat.models.simultaneous.prediction import DRAWS, Parameters, densities, predicted
from offstat.models.simultaneous.structure import Structure
from offstat.models.simultaneous.system import Rows
from offstat.release.inputs import as_input
from offstat.release.release import Release
from offstat.results.posterior import estimates


def table_for(structures: Sequence[Structure], release: Release) -> Table:
    """New rows, once they are known to have the columns that a prediction needs."""
    names = [x.factor.column for s in structures for x in _needed(s, _inputs(s, release.table))]
    return as_input(release, columns=dict.fromkeys(names), allows=()).table


def predictions(fit: Fit, table: Table, places: Ints, tails: tuple[float, float]) -> pd.DataFrame:
    """The outcomes of some rows of the table, indexed by their places."""
    structure, inputs = fit.structure, _inputs(fit.structure, table)
    values = {piece: piece.values(table) for piece in _needed(structure, inputs)}
    rows = Rows(values, len(table)).take(places)
    given = _given(structure, inputs, rows.values)
    found = predicted(structure, fit.posterior, rows, given, tails, generator(fit.seed))
    return pd.concat(
        estimates(pd.Index(places), *x.T).assign(outcome=structure.names[j])
        for j, x in found.items()
    )


def density_table(fit: Fit, setting: Mapping[str, object]) -> pd.DataFrame:
    """The densities with some columns set to one value for everyone."""
    columns = {piece.factor.column for piece in fit.rows.values}
    if not isinstance(setting, Mapping):
        raise InputError("given must map columns to values, as in {'smoker': 0}.")
    if strange := setting.keys() - columns:
        raise unknown("column in the equations", strange.pop(), sorted(columns))
    table = Table.of(pd.DataFrame([setting]))
    values = {x: x.values(table) for x in fit.rows.values if x.factor.column in setting}
    inputs = [j for j, x in enumerate(fit.structure.equations) if x.outcome in values]
    values_by_row = {x: np.broadcast_to(value, fit.rows.size) for x, value in values.items()}
    rows = Rows({**fit.rows.values, **values_by_row}, fit.rows.size)
    found = curves(fit, rows, _given(fit.structure, inputs, values))
    index = pd.Index([fit.structure.names[j] for j, x in found.items() for _ in x], name="outcome")
    return pd.DataFrame(
        np.vstack([np.empty((0, 3)), *found.values()]), index, ["x", "posterior", "prior"]
    )


def curves(fit: Fit, rows: Rows, given: Mapping[int, Floats]) -> dict[int, Floats]:
    """For each continuous outcome that is not given: a grid, and the two densities on it."""
    rng = generator(fit.seed)
    posterior = Parameters.from_posterior(fit.structure, fit.posterior, DRAWS)
    prior = Parameters.from_prior(fit.system, DRAWS, rng)
    return densities(fit.structure, posterior, prior, rows, given, rng)


def _inputs(structure: Structure, table: Table) -> list[int]:
    """The outcomes that the table sets: those in it that are in a later equation."""
    names = {name.strip().casefold() for name in table.frame.columns}
    return [
        j
        for j, equation in enumerate(structure.equations)
        if structure.feeds[j].any() and equation.outcome.factor.column.strip().casefold() in names
    ]


def _needed(structure: Structure, inputs: Collection[int]) -> Iterator[Piece]:
    for j, equation in enumerate(structure.equations):
        if j in inputs:
            yield equation.outcome
        else:
            yield from (
                x for t in equation.terms.values() for x in t if structure.source(x) is None
            )


def _given(
    structure: Structure, inputs: Sequence[int], values: Mapping[Piece, Floats]
) -> dict[int, Floats]:
    given = {j: values[structure.equations[j].outcome] for j in inputs}
    for j, value in given.items():
        if structure.equations[j].is_binary and not np.isin(value, (0, 1)).all():
            raise InputError(f"{structure.names[j]} is binary. Set it to 0 or 1.")
    return given
