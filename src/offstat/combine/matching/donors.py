"""Hot decks: a donor for each recipient, from a pool that it may take any of."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.combine.matching.scales import Scale, distinct
from offstat.core.arrays import Codes, Floats, Ints, for_kernel
from offstat.core.interrupts import interruptibly
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint

TIED = 1e-12
WORK = 100_000_000


@dataclass(frozen=True, eq=False)
class Points:
    """Records for Gower's distance: the mean of mismatches and of differences over their range."""

    kinds: Codes
    numbers: Floats
    ranks: Codes
    """The numbers' codes, which tell equal points."""
    width: int

    @classmethod
    def of(cls, scales: list[Scale], is_number: list[bool], records: int) -> Self:
        """A blank differs from every value, by 1 and more, and from no other blank."""
        kinds, numbers, ranks = [], [], []
        measured = [s for s, flag in zip(scales, is_number, strict=True) if flag]
        for scale in sorted(measured, key=lambda s: -s.column.size):  # the finest leads the search
            values = scale.column.as_numbers()
            low, high = np.nanmin(values), np.nanmax(values)
            numbers.append(np.nan_to_num((values - low) / (high - low or 1), nan=0.5))
            ranks.append(scale.codes)
            kinds += [np.isnan(values)] * bool(scale.column.blanks)
        kinds += [s.codes for s, flag in zip(scales, is_number, strict=True) if not flag]
        return cls(
            np.array(kinds, np.int32).reshape(-1, records).T,
            np.array(numbers or [np.zeros(records)]).T,
            np.array(ranks, np.int32).reshape(-1, records).T,
            max(len(scales), 1),
        )

    def between(self, left: Ints, right: Ints) -> Floats:
        """The distances between records, whose numbers broadcast."""
        total = np.zeros(np.broadcast_shapes(left.shape, right.shape))
        for kind in self.kinds.T:
            total += kind[left] != kind[right]
        for number in self.numbers.T:
            gaps = number[left] - number[right]
            total += np.abs(gaps, out=gaps)
        total /= self.width
        return total


def at_quantiles(weights: Floats, quantiles: Floats) -> Ints:
    """The donors, laid end to end by their weights, that stand at these quantiles."""
    ends = np.cumsum(weights)
    return np.asarray(np.searchsorted(ends[:-1], quantiles * ends[-1], "right"))


def nearest(points: Points, takers: Ints, pool: Ints, weights: Floats, rng: Generator) -> Ints:
    """The nearest donors. Among tied ones, each taker draws in proportion to `weights`."""
    both = np.concatenate([takers, pool])
    group = distinct(points.kinds[both])[0]

    spot = distinct(np.column_stack([group, points.ranks[both]]))[0]
    sides = []
    for part in (slice(takers.size), slice(takers.size, None)):
        order = np.argsort(spot[part], kind="stable")
        starts = np.flatnonzero(np.diff(spot[part][order], prepend=-1, append=-1))
        sides.append(
            (order, starts, both[part][order[starts[:-1]]], group[part][order[starts[:-1]]])
        )
    (order, starts, asking, own), (lined, edges, offered, groups) = sides
    runs = np.flatnonzero(np.diff(groups, prepend=-1, append=-1))
    first = np.minimum(np.searchsorted(groups[runs[:-1]], own), runs.size - 2)
    ends = np.append(0, np.cumsum(weights[pool[lined]]))
    # Each taker's uniform number becomes a place among the donors' weights.
    places, done = rng.random(takers.size), 0
    arrays = (
        for_kernel(points.kinds[asking], np.int32),
        for_kernel(points.numbers[asking], np.float64),
        for_kernel(points.kinds[offered[runs[:-1]]], np.int32),
        for_kernel(points.numbers[offered], np.float64),
    )
    while done < asking.size:
        checkpoint()
        done = _search(*arrays, first, runs, starts, ends[edges], places, done)
    found = np.empty(takers.size, np.int64)
    found[order] = pool[lined[np.searchsorted(ends, places, "right") - 1]]
    return found


def assigned(distances: Floats) -> Ints | None:
    """For each row its own column, at the least total distance; None if there are too few."""
    from scipy.optimize import linear_sum_assignment

    if len(distances) > distances.shape[1]:
        return None
    try:
        return np.asarray(interruptibly(lambda: linear_sum_assignment(distances))[1], np.int64)
    except ValueError:  # every assignment has an infinite distance
        return None


@kernel
def _search(
    kinds: Codes,
    numbers: Floats,
    group_kinds: Codes,
    donor_numbers: Floats,
    first: Ints,
    runs: Ints,
    starts: Ints,
    edges: Floats,
    places: Floats,
    done: int,
) -> int:
    """Serve distinct takers from `done`, for a bounded time; return how far that got.

    Distinct donors lie in `runs` with the same kinds, sorted by their first number. A search starts
    with the run that may match, and spreads from that number while a donor could still be nearest.
    """
    tied, groups, work = np.empty(len(donor_numbers), np.int64), len(group_kinds), 0
    for taker in range(done, len(kinds)):
        best, count, here = np.inf, 0, numbers[taker, 0]
        for turn in range(groups):
            if turn > 0 and best < 1 - TIED:
                break
            group = (first[taker] + turn) % groups
            base = 0.0
            for column in range(kinds.shape[1]):
                base += kinds[taker, column] != group_kinds[group, column]
            work += 1 + kinds.shape[1]
            if base > best + TIED:
                continue
            low, high = runs[group], runs[group + 1]
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if donor_numbers[middle, 0] < here else (low, middle)
            left, right = low - 1, low
            while left >= runs[group] or right < runs[group + 1]:
                below = here - donor_numbers[left, 0] if left >= runs[group] else np.inf
                above = donor_numbers[right, 0] - here if right < runs[group + 1] else np.inf
                distance, donor = base + min(below, above), left if below < above else right
                if distance > best + TIED:
                    break
                left, right = (left - 1, right) if below < above else (left, right + 1)
                for column in range(1, numbers.shape[1]):
                    distance += abs(numbers[taker, column] - donor_numbers[donor, column])
                work += numbers.shape[1]
                if distance < best - TIED:
                    best, count = distance, 0
                if distance <= best + TIED:
                    tied[count] = donor
                    count += 1
        total = 0.0
        for donor in tied[:count]:
            total += edges[donor + 1] - edges[donor]
        for record in range(starts[taker], starts[taker + 1]):
            rest = places[record] * total
            for donor in tied[:count]:
                size = edges[donor + 1] - edges[donor]
                places[record] = edges[donor] + size * min(max(rest / size, 1e-6), 1 - 1e-6)
                rest -= size
                work += 1
                if rest < 0:
                    break
        if work > WORK:
            return taker + 1
    return len(kinds)
