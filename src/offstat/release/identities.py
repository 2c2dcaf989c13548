"""The test for a total that gives its masked parts away.

It looks in the true data for a column that the others add up to, over a record or a household and
perhaps divided by a size. Then it works that sum backwards on the published values.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offstat.core.arrays import Codes, Flags, Floats
from offstat.core.cells import is_shared
from offstat.release.leaks import Leak

MOST_ROWS, MOST_COLUMNS, MOST_SIZES, SIZE_LEVELS = 20_000, 60, 5, 60
EXPLAINED = 0.9
NEARER, RESTORED, LEAST_RESTORED = 0.2, 0.4, 5
"""A value is restored if the sum leaves a fifth of its mask's error. Chance does that seldom."""
LARGEST = 100
BY_CHANCE, EXACT = 0.2, 1e-5
"""At most how often an unrelated gap halves an error; and what is left of one that is gone."""


def find_identities(
    true: Mapping[str, Floats],
    shown: Mapping[str, Floats],
    tails: Mapping[str, Flags],
    homes: Codes | None,
) -> list[Leak]:
    """The published numeric columns that restore a masked one. `tails` flags coded values.

    Blanks count as 0.
    """
    true, shown = ({n: np.nan_to_num(x) for n, x in part.items()} for part in (true, shown))
    masked = [name for name in true if (true[name] != shown[name]).any()]
    if not masked:
        return []
    levels = {name: np.unique(x[:MOST_ROWS]).size for name, x in true.items()}
    sizes = [n for n in true if 1 < levels[n] <= SIZE_LEVELS and true[n].min() > 0][:MOST_SIZES]
    amounts = [*masked, *(n for n in true if n not in masked and levels[n] > SIZE_LEVELS)]
    amounts, leaks = amounts[:MOST_COLUMNS], list[Leak]()
    step = len(true[masked[0]]) // MOST_ROWS + 1
    for units in [None] if homes is None else [None, homes]:
        x, published = (_by_unit(part, amounts, units, homes) for part in (true, shown))
        gram = x[::step].T @ x[::step]
        for place, name in enumerate(amounts):
            if units is not None and not is_shared(true[name], units):
                continue
            others = np.delete(np.arange(x.shape[1]), place)
            for size in (None, *sizes):
                totals = [p[name] * (p[size] if size else 1) for p in (true, shown)]
                y, inner = totals[0][::step], gram[np.ix_(others, others)]
                scale = np.sqrt(np.diag(inner)) + 1e-300
                moments = (y @ x[::step])[others] / scale
                slopes = np.linalg.lstsq(inner / np.outer(scale, scale), moments, 1e-10)[0]
                if y @ y - slopes @ moments < (1 - EXPLAINED) * y.size * y.var():
                    beta = np.insert(slopes / scale, place, 0)
                    gap = totals[1] - published @ beta
                    for part, error in zip(amounts, ((x - published) * beta).T, strict=False):
                        if count := _restored(gap, error) or _restored_tail(
                            gap, error, tails.get(part)
                        ):
                            leaks.append(Leak(name, part, "masking", count))
    # Any term of a sum gives the others. The one to name is the total, which is the largest.
    leaks.sort(key=lambda leak: np.abs(true[leak.source]).sum())
    return list({leak.target: leak for leak in leaks}.values())


def _by_unit(
    columns: Mapping[str, Floats], names: Sequence[str], units: Codes | None, homes: Codes | None
) -> Floats:
    """The columns and a constant; with `units`, each personal one as its household's total."""
    parts: list[Any] = [columns[name] for name in names]
    if units is not None and homes is not None:
        parts = [x if is_shared(x, homes) else np.bincount(homes, x)[homes] for x in parts]
    return np.column_stack([*parts, np.ones(parts[0].size)])


def _restored(gap: Floats, error: Floats) -> int:
    """How many of a part's errors the gap in the sum gives, if it gives many of the largest."""
    rows = np.unique(-np.abs(error), return_index=True)[1][:LARGEST]
    rows = rows[error[rows] != 0]
    is_near = np.abs(gap - error) < NEARER * np.abs(error)
    is_many = is_near[rows].sum() >= max(min(LEAST_RESTORED, rows.size), RESTORED * rows.size, 1)
    return int(is_near.sum()) * bool(is_many)


def _restored_tail(gap: Floats, error: Floats, is_coded: Flags | None) -> int:
    """The same for its coded values, which noise in the sum only blurs."""
    if is_coded is None:
        return 0
    rows = np.flatnonzero(is_coded & (error != 0))
    rows = rows[np.unique(error[rows], return_index=True)[1]]
    left = np.abs(gap[rows] / error[rows] - 1)
    halved, expected = np.count_nonzero(left < 0.5), BY_CHANCE * rows.size
    if halved > expected + 3 * math.sqrt(expected * (1 - BY_CHANCE)) + 1:
        return int(halved)
    return int(np.count_nonzero(left < EXACT))
