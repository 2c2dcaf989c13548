"""The risk in synthetic values, to an intruder who takes them as guesses at the true ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import find_cells
from offstat.io.categories import Categories
from offstat.io.table import Table
from offstat.protect.risk.intruder import MODEL_MARGIN, Exposure
from offstat.protect.rosters import households_in_group, roster_numbers
from offstat.release.draws import Draws
from offstat.release.release import Release
from offstat.release.steps import Synthesis


def right_guesses(truth: Mapping[str, Categories], draws: Draws, homes: Codes | None) -> Flags:
    """As (guess, record): whether all the keys are right, or with `homes`, the whole roster.

    Each copy is a guess, and the last guess takes each key's commonest draw over all the copies.
    """
    true, guessed = [], []
    for name, column in truth.items():
        if name in draws:
            levels = pd.Index(column.levels).get_indexer(pd.Index(draws[name].levels))
            codes = levels[draws[name].codes].astype(np.int32)
            votes = np.array([(codes == own).sum(axis=0) for own in codes])
            guessed.append(np.vstack([codes, np.take_along_axis(codes, votes.argmax(0)[None], 0)]))
        else:
            guessed.append(column.codes[None])
        true.append(column.codes)
    right = []
    for guess in zip(*np.broadcast_arrays(*guessed), strict=True):
        if homes is None:
            right.append(np.all(np.equal(guess, true), axis=0))
        else:
            both = [np.append(*pair) for pair in zip(true, guess, strict=True)]
            numbers = roster_numbers(np.append(homes, homes + homes.max() + 1), both)
            right.append(np.equal(*numbers.reshape(2, -1)))
    return np.array(right)


def best_guess(right: Flags, if_right: Floats) -> Floats:
    """Each record's chance of a match by a copy at random, or by the vote if that does better."""
    ways = (right[:-1].mean(axis=0) * if_right, right[-1] * if_right)
    return np.asarray(max(ways, key=np.sum))


def unsynthesized(release: Release) -> Release:
    """The release as it would be with every true key shown."""
    table = release.table
    for hidden in release.hidden:
        if hidden.by == "suppression":
            table = table.with_column(hidden.column, hidden.truth)
    mechanism = tuple(step for step in release.mechanism if not isinstance(step, Synthesis))
    return replace(release, table=table, mechanism=mechanism, draws={})


def with_guesses(
    real: Exposure, whole: Exposure, release: Release, keys: Sequence[str], homes: Codes | None
) -> Exposure:
    """Raise the risk from the `real` keys to that of a right guess, where that is higher.

    `whole` is the exposure with every true key shown. The bound is for an intruder who is somehow
    told which guess is right, if any is, and so holds for any use of the copies together.
    """
    table, rows = unsynthesized(release).table, release.input_rows
    right = right_guesses({key: table.categories(key) for key in keys}, release.draws, homes)
    is_redrawn = (whole.risk > real.risk)[rows]
    risk, most = real.risk.copy(), real.risk.copy()
    risk[rows] = np.maximum(risk[rows], best_guess(right, whole.risk[rows] * is_redrawn))
    most[rows] = np.maximum(most[rows], right.any(axis=0) * whole.risk[rows])
    added = (1 + MODEL_MARGIN) * float((most - real.risk).sum())
    in_sample = best_guess(right, 1 / _alike(table, keys, homes))
    gained = float(np.maximum(in_sample - 1 / _alike(release.table, keys, homes), 0).sum())
    return real._replace(
        correct=float(risk.sum()),
        bound=real.bound + added,
        if_known=real.if_known + gained,
        risk=risk,
    )


def _alike(table: Table, keys: Sequence[str], homes: Codes | None) -> Ints:
    """For each record, how many records, or rosters, look the same."""
    codes = [table.categories(key).codes for key in keys]
    if homes is not None:
        return households_in_group(roster_numbers(homes, codes), homes)
    cells = find_cells(codes)
    return cells.size[cells.of_record]
