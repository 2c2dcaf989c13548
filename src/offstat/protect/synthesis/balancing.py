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
    """The sums of one column of values, by two variables. `barred` flags impossible cells.

    With `scores` for the levels of `a`, it is the sums of their products, by `b` alone.
    """

    a: int
    b: int
    value: int = 0
    barred: Flags | None = None
    scores: Floats | None = None

    def cells(self, sizes: Ints) -> tuple[Ints, Floats]:
        """For each cell of the two-way table, the sum that it adds to, and by what factor."""
        cells = np.arange(sizes[self.a] * sizes[self.b])
        if self.scores is None:
            return cells, np.ones(cells.size)
        return cells % sizes[self.b], self.scores[cells // sizes[self.b]]


class Balance(NamedTuple):
    """Each margin's variables, width, value and first cell; and each cell's slot and factor."""

    margins: Ints
    slots: Codes
    factors: Floats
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
        factors, cells, used = [np.zeros(0)], 0, 1
        for margin, slot, variance in _ranked(tiers, codes, sizes, values):
            if used + variance.size > max(units / UNITS_A_CELL, LEAST_HOLDERS):
                slot, variance = np.full(slot.size, -1), variance[:0]
            slot = np.where(slot < 0, LOOSE, slot + used)
            if margin.barred is not None:
                slot[margin.barred] = BARRED
            if slot.any():
                margins.append((margin.a, margin.b, sizes[margin.b], margin.value, cells))
                slots.append(slot.astype(np.int32))
                factors.append(margin.cells(sizes)[1])
                precisions.append(1 / (NOISE_KEPT * variance + LEAST_VARIANCE))
                cells, used = cells + slot.size, used + variance.size
        return cls(
            np.array(margins, np.int64).reshape(-1, 5),
            np.concatenate([np.zeros(0, np.int32), *slots]),
            np.concatenate(factors),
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
            part, factor = margin.cells(sizes)
            counts, sums, squares = (
                np.bincount(cell, x, part.size) for x in (None, value, value**2)
            )
            unrelated = np.outer(counts.reshape(shape).sum(axis=1), sums.reshape(shape).sum(axis=0))
            held, gap, square = (
                np.bincount(part, x)
                for x in (
                    counts,
                    (sums - unrelated.ravel() / len(codes)) * factor,
                    squares * factor**2,
                )
            )
            is_large = held >= LEAST_HOLDERS
            rest = is_large.sum() if held[~is_large].sum() >= LEAST_HOLDERS else -1
            slot = np.where(is_large, np.cumsum(is_large) - 1, rest)
            variance = np.bincount(slot + 1, square)[1:].astype(np.float64)
            strength = np.sum(gap[is_large] ** 2 / np.maximum(square[is_large], 1))
            found.append((strength / max(variance.size, 1), margin, slot[part], variance))
        yield from (entry[1:] for entry in sorted(found, key=lambda entry: -entry[0]))


@inlined
def _cell(codes: Codes, row: int, margins: Ints, t: int) -> int:
    return int(
        margins[t, 4] + codes[row, margins[t, 0]] * margins[t, 2] + codes[row, margins[t, 1]]
    )


@kernel
def take_proposals(
    present: Codes,
    proposed: Codes,
    values: Floats,
    starts: Ints,
    allowance: Floats,
    margins: Ints,
    slots: Codes,
    factors: Floats,
    precision: Floats,
    gaps: Floats,
) -> Flags:
    """Which units take their proposal: those that add no more than their `allowance` to the misfit.

    Unit u has the rows `starts[u]:starts[u + 1]`. `gaps` are the slots' errors, and are updated.
    """
    taken = np.zeros(allowance.size, np.bool_)
    most = 0
    for unit in range(allowance.size):
        most = max(most, 2 * len(margins) * (starts[unit + 1] - starts[unit]))
    touched, before = np.empty(most, np.int64), np.empty(most)
    for unit in range(allowance.size):
        if allowance[unit] == -np.inf:
            continue
        count, misfit = 0, 0.0
        for row in range(starts[unit], starts[unit + 1]):
            for t in range(len(margins)):
                old, new = _cell(present, row, margins, t), _cell(proposed, row, margins, t)
                if slots[new] == BARRED:
                    misfit = np.nan
                    break
                for side in range(2 * (new != old)):
                    cell, sign = (new, 1.0) if side else (old, -1.0)
                    slot = max(slots[cell], LOOSE)
                    value = sign * factors[cell] * values[row, margins[t, 3]]
                    touched[count], before[count] = slot, gaps[slot]
                    count += 1
                    misfit += precision[slot] * value * (value / 2 + gaps[slot])
                    gaps[slot] += value
        taken[unit] = misfit <= allowance[unit]
        if not taken[unit]:
            for i in range(count - 1, -1, -1):
                gaps[touched[i]] = before[i]
    return taken
