"""How many people or households of a register fit each public row, if a blank fits anything."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from offstat.core.arrays import Codes, Flags, Ints
from offstat.core.cells import ANY, find_cells, sum_matches
from offstat.core.parallel import checkpoint
from offstat.protect.rosters import households_in_group, roster_numbers


class Keys(NamedTuple):
    """Codes as (record, key), and each record's household if rosters are matched."""

    codes: Codes
    homes: Codes | None = None


class Count(NamedTuple):
    """By public row: those who fit it, the public rows that look the same, and if its own fits."""

    fitting: Ints
    alike: Ints
    is_among: Flags


def count(public: Keys, register: Keys, own: Codes) -> Count:
    """`own` is what the register says of the person behind each row.

    If blanks are only in rare cells, the cells that are shown whole can be ruled out for a row with
    a blank. The intruder does that if it gives more right matches.
    """
    shown, homes = public
    fits = ((shown == own) | (shown == ANY)).all(axis=1)
    if homes is not None and register.homes is not None:
        alike = households_in_group(roster_numbers(homes, list(shown.T)), homes)
        fits = np.bincount(homes, ~fits)[homes] == 0
        return Count(_fitting_rosters(shown, homes, register.codes, register.homes), alike, fits)
    rows, cells = find_cells(shown), find_cells(register.codes)
    is_whole = (rows.codes != ANY).all(axis=1)
    whole = rows.codes[is_whole]
    is_out = among_whole(cells.codes, whole)
    sizes = np.column_stack([cells.size, cells.size * ~is_out]).astype(np.float64)
    every, left = sum_matches(rows.codes, cells.codes, sizes).astype(np.int64)[rows.of_record].T
    is_whole, alike = is_whole[rows.of_record], rows.size[rows.of_record]
    stays = is_whole.copy()
    stays[~is_whole] = ~among_whole(own[~is_whole], whole)
    ways = Count(every, alike, fits), Count(np.where(is_whole, every, left), alike, fits & stays)
    return max(ways, key=lambda way: np.sum(way.is_among / np.maximum(way.fitting, alike)))


def among_whole(rows: Codes, whole: Codes) -> Flags:
    """Which of the rows are also in `whole`."""
    cells = find_cells(np.vstack([whole, rows])).of_record
    return np.asarray(cells[len(whole) :] <= cells[: len(whole)].max(initial=-1))


def _fitting_rosters(shown: Codes, homes: Codes, listed: Codes, listed_homes: Codes) -> Ints:
    """A household fits if it has the size, and enough members who fit each kind of member.

    One member may be taken to fit two kinds, so with blanks the count can be a little high.
    """
    offset = homes.max() + 1
    numbers = roster_numbers(
        np.append(homes, listed_homes + offset), list(np.vstack([shown, listed]).T)
    )
    ours, theirs = np.split(numbers, [len(shown)])
    sizes = np.bincount(homes)[homes]
    fitting = np.bincount(theirs, minlength=numbers.max() + 1)[ours] // sizes
    has_blank = np.bincount(homes, (shown == ANY).any(axis=1))[homes] > 0
    listed_sizes, by_home = (
        np.bincount(listed_homes)[listed_homes],
        np.argsort(listed_homes, kind="stable"),
    )
    for size in np.unique(sizes[has_blank]):
        members = by_home[listed_sizes[by_home] == size]
        kinds = find_cells(listed[members])
        # As (member, household): each one's kind.
        of_member = np.ascontiguousarray(kinds.of_record.reshape(-1, size).T)
        rows = np.flatnonzero(has_blank & (sizes == size))
        rosters = rows[np.argsort(homes[rows], kind="stable")].reshape(-1, size)
        _, first, same = np.unique(ours[rosters[:, 0]], return_index=True, return_inverse=True)
        found = np.zeros(first.size, np.int64)
        enough: dict[bytes, NDArray[np.uint8]] = {}
        for place, roster in enumerate(rosters[first]):
            checkpoint()
            wanted = find_cells(shown[roster])
            bits = []
            for kind, times in zip(wanted.codes, wanted.size, strict=True):
                if (name := kind.tobytes() + times.tobytes()) not in enough:
                    fits = ((kinds.codes == kind) | (kind == ANY)).all(axis=1)
                    enough[name] = np.packbits(fits[of_member].sum(axis=0) >= times)
                bits.append(enough[name])
            found[place] = np.bitwise_count(np.bitwise_and.reduce(bits)).sum()
        fitting[rosters] = found[same, None]
    return np.asarray(fitting)
