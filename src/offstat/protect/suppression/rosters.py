"""Which keys to blank so that every household's roster occurs k times."""

import numpy as np

from offstat.core.arrays import Codes, Flags, Floats, Ints, for_kernel
from offstat.core.cells import ANY, find_cells
from offstat.core.errors import UnsafeError, listing
from offstat.core.kernel import inlined, kernel
from offstat.core.parallel import checkpoint
from offstat.protect.rosters import Rosters, sorting_order
from offstat.protect.suppression.records import Task

BLOCK = 2500
"""Rare rosters are grouped among this many neighbours in dictionary order."""
LARGEST_ROSTER = 100
"""The most members for which a household is grouped with others."""


class TooRare(UnsafeError):
    """The households of these `rows` cannot reach k, whatever is blanked."""

    def __init__(self, message: str, rows: Flags | None = None) -> None:
        super().__init__(message)
        self.rows = rows


def too_rare(task: Task, homes: Codes, stuck: Flags) -> TooRare:
    """The error for these records' households."""
    return TooRare(
        f"{np.unique(homes[stuck]).size:,} of the households have too few others of the same "
        f"{listing(['size', *task.held(list(task.columns))])} to reach k = {task.k}. "
        "Drop them, or lock less.",
        stuck,
    )


def roster_blanks(task: Task) -> dict[str, Flags]:
    """For each key, the records in which it ends up blank."""
    columns, earlier, fixed, k, locked, cost, homes = task
    assert homes is not None
    shared = sorting_order(columns, homes)
    earlier = {n: np.bincount(homes, x)[homes] > 0 if shared[n] else x for n, x in earlier.items()}
    # Sorting by what is locked comes first, so that households which agree on it are aligned.
    names = sorted(shared, key=lambda name: name not in locked)
    true = [*fixed, *(columns[name].codes for name in names)]
    rosters = Rosters.of(homes, true, [False] * len(fixed) + [shared[name] for name in names])
    codes = [*fixed, *(np.where(earlier[n], ANY, columns[n].codes) for n in names)]
    is_free = np.array([False] * len(fixed) + [name not in locked for name in names])
    prices = [0.0] * len(fixed) + [1 + 4 * cost.get(name, 0.0) for name in names]
    blank, stuck = [np.zeros(homes.size, np.bool_) for _ in codes], np.zeros(homes.size, np.bool_)
    for rows in rosters.by_size:
        places, size = rosters.places(rows), rows.shape[1]
        if size > LARGEST_ROSTER:
            stuck[rows] = True
            continue
        column = np.array([place for place, _ in places])
        price = np.array([prices[j] * (size if rosters.shared[j] else 1) for j in column])
        flags, is_stuck = _grouped(rosters.wide(rows, codes), is_free[column], price, k)
        stuck[rows[is_stuck]] = True
        for (j, where), own in zip(places, flags.T, strict=True):
            blank[j][rows[own] if rosters.shared[j] else where[own]] = True
    if stuck.any():
        raise too_rare(task, homes, stuck)
    return {n: flags | earlier[n] for n, flags in zip(names, blank[len(fixed) :], strict=True)}


def _grouped(wide: Codes, is_free: Flags, price: Floats, k: int) -> tuple[Flags, Flags]:
    """For households of one size: the entries to blank, and those that cannot reach k."""
    cells = find_cells(wide)
    shapes = find_cells(cells.codes[:, ~is_free])
    is_stuck = (shapes.total(cells.size.astype(np.float64)) < k)[shapes.of_record]
    shown = cells.codes.copy()
    # The entries with the fewest levels come first, so that neighbours agree on the most.
    levels = [np.unique(entry).size for entry in shown.T]
    order = np.lexsort([*shown.T[np.argsort(levels)[::-1]], shapes.of_record])
    order = order[~is_stuck[order]]
    for shape in np.split(order, np.flatnonzero(np.diff(shapes.of_record[order])) + 1):
        rare = np.flatnonzero(cells.size[shape] < k)
        cuts = [part[0] for part in np.array_split(rare, -(-rare.size // BLOCK) or 1)[1:]]
        for block in np.split(shape, cuts) if rare.size else ():
            checkpoint()
            codes = for_kernel(shown[block], np.int32)
            shown[block] = _merge(codes, cells.size[block], price, k)
    return (shown == ANY)[cells.of_record], is_stuck[cells.of_record]


@inlined
def _joining(a: Codes, held: int, b: Codes, added: int, price: Floats) -> float:
    """The price of the new blanks if two groups of these sizes were to show the same."""
    total = 0.0
    for j in range(price.size):
        total += price[j] * (a[j] != b[j]) * (held * (a[j] != ANY) + added * (b[j] != ANY))
    return total


@kernel
def _merge(codes: Codes, size: Ints, price: Floats, k: int) -> Codes:
    """Form the cheapest groups of k first. A rare roster may also join a group that is complete.

    `codes` and `size` become those of the groups, each of which lives in one of its rows.
    """
    count = len(codes)
    size, home = size.copy(), np.arange(count)
    cheapest = np.where(size < k, 0.0, np.inf)
    trial, members, taken = np.empty(price.size, np.int32), np.empty(count, np.int64), size == 0
    while True:
        seed = np.argmin(cheapest)
        if cheapest[seed] == np.inf:
            break
        trial[:], held, paid, found, helped = codes[seed], size[seed], 0.0, 0, size[seed]
        taken[seed] = True
        while held < k:
            best, least = -1, np.inf
            for other in range(count):
                if size[other] and not taken[other]:
                    each = _joining(trial, held, codes[other], size[other], price)
                    # A roster that is rare itself needs blanks in any case.
                    each /= held + size[other] * (size[other] < k)
                    if each < least:
                        best, least = other, each
            paid += _joining(trial, held, codes[best], size[best], price)
            for j in range(price.size):
                trial[j] = trial[j] if trial[j] == codes[best, j] else ANY
            helped += size[best] * (size[best] < k)
            held += size[best]
            members[found], taken[best] = best, True
            found += 1
        taken[seed], taken[members[:found]] = False, False
        # What a seed costs only rises as others are taken, so it waits if it has lost its turn.
        cheapest[seed] = paid / helped
        if cheapest[seed] <= cheapest.min():
            codes[seed], size[seed], cheapest[seed] = trial, held, np.inf
            for other in members[:found]:
                size[other], home[other], cheapest[other] = 0, seed, np.inf
    for row in range(count):
        group = row
        while home[group] != group:
            group = home[group]
        codes[row] = codes[group]
    return codes
