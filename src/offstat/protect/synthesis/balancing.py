"""Choosing among draws so that a copy's tables stay near the true ones.

Independent draws add about as much noise to a table as sampling did. So each unit, a record or a
household, gets many proposals from the model, and a Metropolis step prefers those that bring the
weighted one-way and two-way tables closer. Only cells of 10 redrawn records count, and there are
far fewer of them than units: the tables could otherwise steer each record back to its own keys.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.kernel import inlined, kernel
from offstat.release.steps import LEAST_HOLDERS

UNITS_A_CELL = 4
NOISE_KEPT, LEAST_VARIANCE = 0.05, 0.5
"""A cell is held to this share of the variance of independent draws, plus half a record's."""
LOOSE, BARRED = 0, -1
"""The slots of a cell that is not balanced, and of one that no draw may enter."""


class Margin(NamedTuple):
    """The sums of one column of values, by two variables. `barred` flags impossible cells."""

    a: int
    b: int
    value: int = 0
    barred: Flags | None = None


class Balance(NamedTuple):
    """For the kernel: each margin's variables, width, value and first cell; each cell's slot."""

    margins: Ints
    slots: Codes
    precision: Floats

    @classmethod
    def of(
        cls,
        tiers: Iterable[Sequence[Margin]],
        codes: Codes,
        sizes: Ints,
        values: Floats,
        units: int,
    ) -> Self:
        """Take the margins tier by tier, the strongest first, while there is room for their cells.

        `codes` and `values` are the true ones of the redrawn records.
        """
        margins, slots, precisions = [], list[Codes](), [np.zeros(1)]
        cells, used = 0, 1
        for margin, slot, variance in _ranked(tiers, codes, sizes, values):
            if used + variance.size > max(units / UNITS_A_CELL, LEAST_HOLDERS):
                slot, variance = np.full(slot.size, -1), variance[:0]
            slot = np.where(slot < 0, LOOSE, slot + used)
            if margin.barred is not None:
                slot[margin.barred] = BARRED
            if slot.any():
                margins.append((margin.a, margin.b, sizes[margin.b], margin.value, cells))
                slots.append(slot.astype(np.int32))
                precisions.append(1 / (NOISE_KEPT * variance + LEAST_VARIANCE))
                cells, used = cells + slot.size, used + variance.size
        return cls(
            np.array(margins, np.int64).reshape(-1, 5),
            np.concatenate([np.zeros(0, np.int32), *slots]),
            np.concatenate(precisions),
        )

    def about(self, variables: Sequence[int]) -> Self:
        """Just the margins that these variables are in."""
        return self._replace(
            margins=self.margins[np.isin(self.margins[:, :2], variables).any(axis=1)]
        )

    def without_bars(self) -> Self:
        """The same, with no cell impossible."""
        return self._replace(slots=np.maximum(self.slots, LOOSE))


def _ranked(
    tiers: Iterable[Sequence[Margin]], codes: Codes, sizes: Ints, values: Floats
) -> Iterator[tuple[Margin, Ints, Floats]]:
    """Each margin with its cells' numbers, or -1, and their variances. Small cells go together."""
    for tier in tiers:
        found = []
        for margin in tier:
            shape, value = (sizes[margin.a], sizes[margin.b]), values[:, margin.value]
            cell = codes[:, margin.a].astype(np.int64) * shape[1] + codes[:, margin.b]
            held, total, square = (
                np.bincount(cell, x, shape[0] * shape[1]) for x in (None, value, value**2)
            )
            is_large = held >= LEAST_HOLDERS
            rest = is_large.sum() if held[~is_large].sum() >= LEAST_HOLDERS else -1
            slot = np.where(is_large, np.cumsum(is_large) - 1, rest)
            variance = np.bincount(slot + 1, square)[1:].astype(np.float64)
            table = total.reshape(shape)
            unrelated = np.outer(held.reshape(shape).sum(axis=1), table.sum(axis=0)) / len(codes)
            gaps = (total - unrelated.ravel())[is_large] ** 2 / np.maximum(square[is_large], 1)
            found.append((gaps.sum() / max(variance.size, 1), margin, slot, variance))
        yield from (entry[1:] for entry in sorted(found, key=lambda entry: -entry[0]))


@inlined
def _slot(codes: Codes, row: int, margins: Ints, t: int, slots: Codes) -> int:
    cell = codes[row, margins[t, 0]] * margins[t, 2] + codes[row, margins[t, 1]]
    return int(slots[margins[t, 4] + cell])


@kernel
def take_proposals(
    present: Codes,
    proposed: Codes,
    values: Floats,
    starts: Ints,
    allowance: Floats,
    margins: Ints,
    slots: Codes,
    precision: Floats,
    gaps: Floats,
) -> Flags:
    """Which units take their proposal: those that add no more than their `allowance` to the misfit.

    Unit u has the rows `starts[u]:starts[u + 1]`. `gaps` are the slots' errors, and are updated.
    """
    taken = np.zeros(allowance.size, np.bool_)
    most = np.diff(starts).max() * len(margins) * 2
    touched, before = np.empty(most, np.int64), np.empty(most)
    for unit in range(allowance.size):
        if allowance[unit] == -np.inf:
            continue
        count, misfit = 0, 0.0
        for row in range(starts[unit], starts[unit + 1]):
            for t in range(len(margins)):
                new = _slot(proposed, row, margins, t, slots)
                if new == BARRED:
                    misfit = np.nan
                    break
                old = max(_slot(present, row, margins, t, slots), LOOSE)
                if new != old:
                    value = values[row, margins[t, 3]]
                    touched[count], before[count] = old, gaps[old]
                    touched[count + 1], before[count + 1] = new, gaps[new]
                    count += 2
                    misfit += precision[old] * value * (value / 2 - gaps[old])
                    misfit += precision[new] * value * (value / 2 + gaps[new])
                    gaps[old] -= value
                    gaps[new] += value
        taken[unit] = misfit <= allowance[unit]
        if not taken[unit]:
            for i in range(count - 1, -1, -1):
                gaps[touched[i]] = before[i]
    return taken
