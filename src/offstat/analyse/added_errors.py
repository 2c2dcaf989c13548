"""From the steps that add errors to columns, to the errors in a regression's terms."""

import math
from collections.abc import Sequence

import numpy as np

from offstat.analyse.pooling import Rows
from offstat.analyse.terms import Piece
from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.io.formula import Formula
from offstat.release.known import changed_by
from offstat.release.release import Release
from offstat.release.steps import AddedError
from offstat.stats.noisy import ErrorModel


def noisy_steps(release: Release, formula: Formula, *, logistic: bool) -> Sequence[AddedError]:
    """The steps that put errors in the formula's columns. It must be linear in those."""
    used = {factor.column for factor in formula.factors}
    steps = [s for s in release.mechanism if isinstance(s, AddedError) and used & set(s.changes)]
    noisy = used & changed_by(steps)
    for name in sorted(noisy):
        if sum(name in step.changes for step in release.mechanism) > 1:
            raise InputError(
                f"Column {name!r} has noise and was changed by another step too, and no "
                "correction exists for that. Other columns can be estimated."
            )
        is_bent = any(factor.function for factor in formula.factors if factor.column == name)
        is_squared = any(
            name in columns and len(noisy & columns) > 1
            for columns in ({factor.column for factor in term} for term in formula.terms)
        )
        if logistic or is_bent or is_squared:
            raise InputError(
                f"Column {name!r} has noise, and no correction exists for this model. It can "
                "enter a linear regression as it is, or multiplied by columns that have no noise."
            )
    return steps


def noise_in(
    steps: Sequence[AddedError], terms: Sequence[Sequence[Piece]], rows: Rows
) -> ErrorModel:
    """The errors in `terms`, of which the last is the outcome."""
    used = {piece.factor.column for term in terms for piece in term}
    one, covariances = np.ones(rows.record.size), dict[tuple[str, str], Floats]()
    for step in steps:
        published = {name: rows.numbers[name] for name in step.changes if name in used}
        covariances |= {pair: one * x for pair, x in step.covariances(published).items()}
    noisy = {name for name, _ in covariances}
    sources = {
        place: piece.factor.column
        for place, term in enumerate(terms)
        for piece in term
        if piece.factor.column in noisy
    }
    multipliers = {
        place: math.prod(
            (p.values(rows) for p in terms[place] if p.factor.column != name), start=one
        )
        for place, name in sources.items()
    }
    return ErrorModel(sources, multipliers, covariances)
