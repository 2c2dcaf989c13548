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
        source, adjacent = np.divmod(np.unique(np.append(a * size + b, b * size + a)), size)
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

        # One more area, which leads to all the others, reaches every connected part.
        starts = np.append(self.starts, self.adjacent.size + self.size)
        hub = Graph(starts, np.append(self.adjacent, np.arange(self.size)))
        return np.asarray(depth_first_order(hub._matrix(), self.size)[0][1:], np.int64)

    def _matrix(self) -> Any:
        from scipy.sparse import csr_array

        entries = (np.ones(self.adjacent.size), self.adjacent, self.starts)
        return csr_array(entries, shape=(self.size, self.size))
