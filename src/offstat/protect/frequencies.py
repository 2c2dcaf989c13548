"""How many records share each record's keys, and how varied their sensitive values are."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.cells import ANY, Cells, find_cells, sum_matches
from offstat.core.checks import require_names, require_number
from offstat.core.errors import InputError
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.release.inputs import DataLike, as_input
from offstat.release.steps import Step

MOST_DIVERSITY_ENTRIES = 100_000_000


def key_frequencies(
    data: DataLike,
    *,
    keys: Sequence[str],
    weight: str | None = None,
    sensitive: Sequence[str] = (),
    alpha: float | None = None,
    recursive_c: float = 2.0,
) -> pd.DataFrame:
    """Count the records that match each record on the keys.

    Returns a frame on the input's index with `fk`, and with `Fk`, their total weight, if there are
    weights. For each sensitive column it has the three kinds of l-diversity among the matches:
    `NAME_distinct`, `NAME_entropy` and `NAME_recursive`.

    Parameters
    ----------
    data
        The records, or a release.
    keys
        The columns that an intruder may know.
    weight
        The survey weight.
    sensitive
        Columns whose diversity to measure. A blank in them is no value.
    alpha
        By default a missing value is a level of its own, and a suppressed one matches anything.
        With `alpha` every blank matches anything, as in sdcMicro, and another record with a blank
        counts as `alpha` of a match.
    recursive_c
        The c of recursive (c, l)-diversity.
    """
    keys, sensitive = require_names("keys", keys), require_names("sensitive", sensitive, least=0)
    release = as_input(data, columns=[*keys, *sensitive, weight], allows=[Step])
    table, weight = release.table, weight or release.design.weight
    columns = [table.key(key) for key in keys]
    part = 1.0 if alpha is None else require_number("alpha", alpha, least=0, most=1)
    wild = [c.is_blank(Blank.SUPPRESSED) if alpha is None else ~c.has_value for c in columns]
    codes = [
        np.where(w, ANY, c.codes) if w.any() else c.codes
        for w, c in zip(wild, columns, strict=True)
    ]
    cells = find_cells(codes)
    own = [cells.size.astype(np.float64)]
    own += [] if weight is None else [cells.total(table.positives(weight))]
    totals = _among_matches(cells, np.stack(own, axis=1), part)[cells.of_record]
    frame = pd.DataFrame(totals, table.frame.index, ["fk", "Fk"][: len(own)])
    if part in (0, 1):
        frame["fk"] = frame["fk"].astype(np.int64)
    for name in sensitive:
        for kind, values in diversity(cells, name, table.categories(name), recursive_c).items():
            frame[kind] = values
    return frame


def diversity(cells: Cells, name: str, column: Categories, c: float = 2.0) -> dict[str, Floats]:
    """For each record: distinct, entropy and recursive (c, l) diversity among its matches."""
    require_number("recursive_c", c, least=0)
    given, count = column.has_value, len(cells.size)
    pairs = find_cells([cells.of_record[given], column.codes[given]])
    (cell, level), held = pairs.codes.T, pairs.size.astype(np.float64)
    if (cells.codes == ANY).any():
        if count * column.size > MOST_DIVERSITY_ENTRIES:
            raise InputError(f"Column {name!r} has too many levels for this file. Recode it first.")
        dense = np.zeros((count, column.size))
        dense[cell, level] = held
        dense = _among_matches(cells, dense, 1.0)
        cell, held = np.nonzero(dense)[0], dense[dense > 0]
    order = np.lexsort((-held, cell))
    cell, held = cell[order], held[order]
    distinct, total = np.bincount(cell, minlength=count), np.bincount(cell, held, count)
    entropy = np.exp(-np.bincount(cell, held / total[cell] * np.log(held / total[cell]), count))
    # A cell is (c, l)-diverse if its commonest value has under c times the l-th and later ones.
    first = (np.cumsum(distinct) - distinct)[cell]
    before = np.cumsum(held) - held
    holds = held[first] < c * (total[cell] - (before - before[first]))
    recursive = np.maximum(np.bincount(cell, holds, count), distinct > 0).astype(np.int64)
    kinds = {"distinct": distinct, "entropy": entropy * (distinct > 0), "recursive": recursive}
    return {f"{name}_{kind}": values[cells.of_record] for kind, values in kinds.items()}


def _among_matches(cells: Cells, values: Floats, alpha: float) -> Floats:
    """Sum the cells' values over each cell's matches; another cell with a blank counts `alpha`."""
    incomplete = (cells.codes == ANY).any(axis=1)
    if not incomplete.any():
        return values
    counted = values * np.where(incomplete, alpha, 1.0)[:, None]
    totals: Floats = sum_matches(cells.codes, cells.codes, counted) + values - counted
    return totals
