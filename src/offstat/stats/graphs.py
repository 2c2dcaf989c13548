"""Which areas border on which, as arrays that kernels can take."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from offstat.core.arrays import Flags, Ints


class Graph(NamedTuple):
    """Area i borders on `adjacent[starts[i] : starts[i + 1]]`, in increasing order."""

    starts: Ints
    adjacent: Ints

    @classmethod
    def from_pairs(cls, size: int, first: ArrayLike, second: ArrayLike) -> Self:
        """Build from pairs in any order and direction. Repeats and loops count for nothing."""
        a, b = np.asarray(first, np.int64), np.asarray(second, np.int64)
        a, b = a[a != b], b[a != b]
        keys = np.sort(np.append(a * size + b, b * size + a))
        source, adjacent = np.divmod(keys[np.diff(keys, prepend=-1) > 0], size)
        return cls(np.searchsorted(source, np.arange(size + 1)).astype(np.int64), adjacent)

    @property
    def size(self) -> int:
        """The number of areas."""
        return self.starts.size - 1

    @property
    def degrees(self) -> Ints:
        """Each area's number of neighbours."""
        return np.diff(self.starts)

    @property
    def islands(self) -> Flags:
        """Which areas have no neighbour."""
        alone: Flags = self.degrees == 0
        return alone

    def pairs(self) -> tuple[Ints, Ints]:
        """Each border once, with the lower number first."""
        source = np.repeat(np.arange(self.size), self.degrees)
        return source[source < self.adjacent], self.adjacent[source < self.adjacent]

    def components(self) -> Ints:
        """For each area, the number from 0 of the connected part that it lies in."""
        from scipy.sparse.csgraph import connected_components

        return np.asarray(connected_components(self._matrix(), directed=False)[1], np.int64)

    def walk(self) -> Ints:
        """Every area in depth-first order, so that each follows a neighbour where it can."""
        from scipy.sparse.csgraph import depth_first_order

        # A row of signposts, each to an area and to the next, reaches every connected part. With
        # one post for all the areas, the search would read it afresh for each part.
        areas = np.arange(self.size)
        starts = np.append(self.starts, self.adjacent.size + 2 * (areas + 1))
        posts = np.column_stack([areas, self.size + (areas + 1) % self.size])
        order = depth_first_order(
            Graph(starts, np.append(self.adjacent, posts))._matrix(), self.size
        )
        return np.asarray(order[0][order[0] < self.size], np.int64)

    def _matrix(self) -> Any:
        from scipy.sparse import csr_array

        entries = (np.ones(self.adjacent.size), self.adjacent, self.starts)
        return csr_array(entries, shape=(self.size, self.size))
