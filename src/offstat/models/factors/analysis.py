"""`factor_analysis`: loadings and scores, from records or a correlation matrix."""

from collections.abc import Sequence
from typing import get_args

from offstat.core.checks import require_choice, require_names, require_whole
from offstat.core.errors import InputError, counted
from offstat.core.progress import announce
from offstat.models.factors import likelihood, number
from offstat.models.factors.correlations import Correlations, matrix_labels
from offstat.models.factors.result import FactorAnalysis, Method
from offstat.models.factors.rotation import Rotation, rotated
from offstat.release.inputs import DataLike, as_input


def factor_analysis(
    data: DataLike,
    *,
    factors: int | None = None,
    columns: Sequence[str] = (),
    rotation: Rotation = "varimax",
    method: Method = "bartlett",
    records: int | None = None,
    id: str | None = None,
    seed: int | None = None,
) -> FactorAnalysis:
    """Fit common factors by maximum likelihood, rotate them, and score the records.

    Parameters
    ----------
    data
        Records, or a correlation or covariance matrix whose rows are named like its columns.
    factors
        How many. By default BIC chooses, or for principal components, parallel analysis.
    columns
        The variables. By default, every column but `id`.
    rotation
        "varimax" keeps the factors uncorrelated, and "oblimin" lets them correlate.
    method
        The kind of score. "components" puts principal components in the place of factors.
    records
        For a matrix, the number of records behind it. Tests and intervals need it.
    id
        A column that identifies the records, to be saved beside their scores.
    seed
        Makes the loadings' intervals repeatable. Nothing else is random.
    """
    require_choice("rotation", rotation, get_args(Rotation))
    require_choice("method", method, get_args(Method))
    names = require_names("columns", columns, least=0)
    release = as_input(data, columns=[*names, id], allows=())
    labels = matrix_labels(release.table)
    names = names or labels or [name for name in release.data.columns if name != id]
    table = as_input(release, columns=names, allows=()).table
    if labels is not None:
        size = None if records is None else require_whole("records", records)
        correlations = Correlations.of_matrix(table, labels, names, size)
    elif records is None:
        correlations = Correlations.of_records(table, names)
    else:
        raise InputError("records is for a matrix whose rows are named like its columns.")
    announce("Fitting the factors")
    are_components, tried = method == "components", dict[int, likelihood.Solution]()
    count = _require_support(correlations, factors, are_components=are_components)
    if factors is None and are_components:
        count = number.above_chance(correlations)
    elif factors is None:
        tried |= number.solutions(correlations, {})
        count = number.least_bic(correlations, tried) if tried else 1
    extract = likelihood.components if are_components else likelihood.maximise
    solution = tried[count] = extract(correlations.matrix, count)
    if (abs(solution.loadings).max(axis=0) < 1e-4).any():
        raise InputError(f"The correlations do not hold {counted(count, 'factor')}. Ask for fewer.")
    pattern, between = rotated(solution.loadings, rotation)
    return FactorAnalysis(
        origins=table.origins,
        correlations=correlations,
        solution=solution,
        tried=tried,
        pattern=pattern,
        between=between,
        rotation=rotation,
        method=method,
        keys=table.frame[[id] if id else []],
        seed=None if seed is None else require_whole("seed", seed, least=0),
    )


def _require_support(
    correlations: Correlations, factors: int | None, *, are_components: bool
) -> int:
    """Return the least number of factors that is asked for, if the matrix can have it."""
    size = len(correlations.names)
    count = 1 if factors is None else require_whole("factors", factors)
    most = size if are_components else likelihood.most_factors(size)
    if count > most:
        raise InputError(
            f"{size} columns determine at most {counted(most, 'factor')}. Ask for fewer, or add "
            "columns."
        )
    correlations.require_rank(count if are_components else size)
    if factors is None and correlations.records is None:
        raise InputError("Give factors, or give records so that their number can be chosen.")
    return count
