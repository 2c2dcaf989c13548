"""Post-randomisation (PRAM): redraw a category by a matrix that is published with the data."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.checks import require_list, require_number, which_rows
from offstat.core.errors import InputError
from offstat.core.secrecy import Secret, SecretLike
from offstat.io.categories import Categories, spell
from offstat.io.codebook import BLANKS, Blank
from offstat.protect.holders import Holders, as_bytes, identities
from offstat.release.inputs import DataLike, as_input
from offstat.release.leaks import Hidden
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Pram, Step, Transition
from offstat.release.steps.pram import is_invertible

Matrix: TypeAlias = pd.DataFrame | Mapping[Any, Mapping[Any, float]] | Sequence[Sequence[float]]

MOST_LEVELS = 500


def pram(
    data: DataLike,
    *,
    column: str,
    keep: float | None = None,
    matrix: Matrix | None = None,
    levels: Sequence[str] | None = None,
    zeros: Sequence[Sequence[str]] = (),
    strata: str | None = None,
    household: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    secret: SecretLike | None = None,
) -> Release:
    """Randomise a category (PRAM), so that no published value of it is certain.

    Parameters
    ----------
    data
        The records, or a release to protect further.
    column
        The column to randomise. Its blanks stay as they are.
    keep
        The chance of leaving a value alone, 0.8 by default. Otherwise it is drawn uniformly from
        all the levels, its own included.
    matrix
        In place of `keep`: the chance of each published level (columns) for each true one (rows).
        Give a frame, a mapping of mappings, or rows in the order of `levels`.
    levels
        The column's possible levels, which are public. Without them or a labelled matrix, levels
        with under 10 records are merged into one, so that the matrix does not name them.
    zeros
        Pairs of true and published level that must never happen.
    strata
        Draw only among the levels found in each record's stratum. The column is published.
    household
        For a column that a household's members share: it is drawn once for them all, and the least
        numbers of holders count households.
    id
        A column that identifies the record. With the same secret, an unchanged value then gets the
        same draw in a corrected edition, and a changed one a fresh draw.
    weight
        The survey weight, which the release then carries.
    secret
        At least 128 bits, to repeat the draws. By default it is fresh, and it is never stored.
    """
    release = as_input(data, columns=[column, strata, household, id, weight], allows=[Step])
    release = release.with_design(weight=weight)
    before = release.table.key(column)
    holders = Holders.of(release.table, household, [column, strata]).first
    held = np.bincount(before.codes[holders], minlength=before.size)
    if keep is not None and matrix is not None:
        raise InputError("Give keep or matrix, not both.")
    declared, chances = _declared(before, held, column, matrix, levels)
    stay = require_number("keep", 0.8 if keep is None else keep, least=0, most=1)
    banned = _pairs(zeros, declared or before.value_levels)
    names, stratum = _strata(release, column, strata, holders)
    named = declared or before.value_levels
    values = _values_of(before, named)
    place = pd.Index(named).get_indexer(pd.Index(before.levels))[before.codes]

    earlier = sum(isinstance(step, Pram) and step.column == column for step in release.mechanism)
    key, purpose = Secret.of(secret), f"pram {earlier} {column}"
    if household is None and id is None:
        uniforms = key.uniforms(purpose, len(place))
    else:
        ids = identities(release.table, household, id)
        uniforms = key.record_uniforms(purpose, ids, as_bytes(before))
    codes = np.where(before.has_value, place, -1 - before.reasons())
    rare_code = -1 - BLANKS.index(Blank.RARE)
    if declared is None:
        codes[before.has_value & (held < LEAST_HOLDERS)[before.codes]] = rare_code
    transitions = []
    for number, name in enumerate(names):
        rows = np.flatnonzero((stratum == number) & ((codes >= 0) | (codes == rare_code)))
        listed = np.unique(codes[rows])
        if chances is not None or (declared is not None and strata is None):
            listed = np.union1d(listed, np.arange(len(named)))
        listed = np.roll(listed, -int(rare_code in listed))  # the rare level goes last
        labels = [named[code] if code >= 0 else Blank.RARE.value for code in listed]
        transition = _transition(column, name, labels, chances, stay, banned)
        source = pd.Index(listed).get_indexer(pd.Index(codes[rows]))
        codes[rows] = listed[_draw(np.array(transition.matrix), source, uniforms[rows])]
        transitions.append(transition)
    if stay < 1 and all(len(part.levels) < 2 for part in transitions):
        raise InputError(
            f"Column {column!r} has no two common levels to exchange. "
            "Declare its levels, or use wider strata."
        )
    after = Categories.with_blanks(codes, values)
    changed = before.has_value & (codes != place)
    step = Pram(column=column, strata=strata, transitions=tuple(transitions), household=household)
    table = release.table.with_column(column, after)
    return release.then(step, table, Hidden(column, "PRAM", before, changed))


def _declared(
    before: Categories, held: Ints, column: str, matrix: Matrix | None, levels: Sequence[str] | None
) -> tuple[list[str] | None, Floats | None]:
    """The levels that the user made public, and their own matrix among them."""
    declared = None if levels is None else list(map(spell, require_list("levels", levels)))
    chances = None
    try:
        if isinstance(matrix, pd.DataFrame | Mapping):
            frame = matrix if isinstance(matrix, pd.DataFrame) else pd.DataFrame(dict(matrix)).T
            frame = frame.rename(index=spell, columns=spell).fillna(0)
            declared = list(frame.index)
            chances = frame.reindex(columns=declared, fill_value=0).to_numpy(np.float64)
        elif matrix is not None:
            chances = np.array(matrix, np.float64, ndmin=2)
    except (TypeError, ValueError):
        raise InputError("matrix must be a square table of chances, one row a level.") from None
    if declared is None:
        if chances is not None and (held[: len(before.values)] < LEAST_HOLDERS).any():
            raise InputError(f"Column {column!r} has rare levels. Declare the matrix's levels.")
        return (None if chances is None else before.value_levels), chances
    missing = [code for code, level in enumerate(before.value_levels) if level not in declared]
    if missing:
        rows = which_rows(np.isin(before.codes, missing))
        raise InputError(f"Column {column!r} has undeclared levels in {rows}. Declare every level.")
    return declared, chances


def _values_of(column: Categories, levels: list[str]) -> "pd.Index[Any]":
    """The levels in the column's own type."""
    place = pd.Index(column.value_levels).get_indexer(pd.Index(levels))
    if (place >= 0).all():
        return column.values[place]
    if column.is_numeric:
        numbers = pd.Index(pd.to_numeric(levels, errors="coerce"))
        if [spell(number) for number in numbers.tolist()] == levels:
            return numbers
    return pd.Index(levels, dtype="str")


def _pairs(zeros: Sequence[Sequence[str]], levels: Sequence[str]) -> set[tuple[str, ...]]:
    pairs = {
        tuple(map(spell, require_list("zeros", pair))) for pair in require_list("zeros", zeros)
    }
    if any(len(pair) != 2 or pair[0] == pair[1] or not set(pair) <= set(levels) for pair in pairs):
        raise InputError("zeros must be pairs of two different levels of the column.")
    return pairs


def _strata(
    release: Release, column: str, strata: str | None, holders: Ints
) -> tuple[list[str | None], Codes]:
    if strata is None:
        return [None], np.zeros(len(release.table), np.int32)
    groups = release.table.groups(strata)
    if strata == column or (np.bincount(groups.codes[holders]) < LEAST_HOLDERS).any():
        raise InputError(
            f"strata must be another column, with at least {LEAST_HOLDERS} records in each "
            f"stratum. Merge the small strata of {strata!r}."
        )
    return list(groups.levels), groups.codes


def _transition(
    column: str,
    stratum: str | None,
    labels: list[str],
    chances: Floats | None,
    stay: float,
    banned: set[tuple[str, ...]],
) -> Transition:
    if len(labels) > MOST_LEVELS:
        raise InputError(f"PRAM takes at most {MOST_LEVELS} levels. Recode {column!r} first.")
    size = len(labels)
    allowed = np.array([(a, b) not in banned for a in labels for b in labels]).reshape(size, size)
    if chances is None:
        chances = stay * np.eye(size) + (1 - stay) * allowed / allowed.sum(axis=1, keepdims=True)
    elif chances.shape == allowed.shape and chances[allowed == 0].any():
        raise InputError("The matrix allows a change that zeros forbids. Set that chance to 0.")
    try:
        rows = tuple(map(tuple, chances.tolist()))
        transition = Transition(stratum=stratum, levels=tuple(labels), matrix=rows)
    except (TypeError, ValueError) as error:
        raise InputError(f"For column {column!r}, {error}.") from None
    if not is_invertible(chances):
        raise InputError("No analysis can undo this matrix, which is singular. Keep more values.")
    return transition


def _draw(matrix: Floats, source: Ints, uniforms: Floats) -> Ints:
    drawn = np.empty_like(source)
    for level, chances in enumerate(matrix):
        rows = source == level
        reach = np.cumsum(chances)
        drawn[rows] = np.searchsorted(reach / reach[-1], uniforms[rows], side="right")
    return drawn
