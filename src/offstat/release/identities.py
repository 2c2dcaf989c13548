"""The test for a total that gives its masked parts away.

It looks in the true data for a column that the others add up to, over a record or a household and
perhaps divided by a size. Then it works that sum backwards on the published values.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from offstat.core.arrays import Codes, Floats
from offstat.core.cells import is_shared
from offstat.release.leaks import Leak

MOST_ROWS, MOST_COLUMNS, MOST_SIZES, SIZE_LEVELS = 20_000, 60, 5, 60
EXPLAINED = 0.9
NEARER, RESTORED, LEAST_RESTORED = 0.2, 0.4, 5
"""A value is restored if the sum leaves a fifth of its mask's error. Chance does that seldom."""
LARGEST = 100


def find_identities(
    true: Mapping[str, Floats], shown: Mapping[str, Floats], homes: Codes | None
) -> list[Leak]:
    """The published numeric columns that restore a masked one. Blanks count as 0."""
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
                    for part, count in _restored(gap, beta[:-1], (x - published)[:, :-1]):
                        leaks.append(Leak(name, amounts[part], "masking", count))
    return leaks


def _by_unit(
    columns: Mapping[str, Floats], names: Sequence[str], units: Codes | None, homes: Codes | None
) -> Floats:
    """The columns and a constant; with `units`, each personal one as its household's total."""
    parts: list[Any] = [columns[name] for name in names]
    if units is not None and homes is not None:
        parts = [x if is_shared(x, homes) else np.bincount(homes, x)[homes] for x in parts]
    return np.column_stack([*parts, np.ones(parts[0].size)])


def _restored(gap: Floats, beta: Floats, errors: Floats) -> Iterator[tuple[int, int]]:
    """The parts for which the gap in the sum is their mask's error, among their largest errors."""
    for part in np.flatnonzero(np.abs(beta) > 0):
        error = errors[:, part] * beta[part]
        rows = np.unique(-np.abs(error), return_index=True)[1][:LARGEST]
        rows = rows[error[rows] != 0]
        is_near = np.abs(gap - error) < NEARER * np.abs(error)
        if is_near[rows].sum() >= max(min(LEAST_RESTORED, rows.size), RESTORED * rows.size, 1):
            yield int(part), int(is_near.sum())
