"""The other columns of a completed copy, as the predictors of one number."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from offstat.core.arrays import Codes, Floats, Ints
from offstat.stats.censored import BENDS, Matrix, Scale

MOST_FITTED, MOST_PREDICTORS = 100_000, 200
SPARSE = 0.08
"""With a smaller share of entries than this, products are quicker in a sparse matrix."""


class _Block(NamedTuple):
    """`width` predictors. A record has its `value` in the one at its `place`, and 0 in the rest."""

    width: int
    place: Codes
    value: NDArray[Any]


@dataclass(frozen=True)
class Predictors:
    """Every record's predictors. Only the rows that are fitted are ever laid out as a matrix."""

    blocks: Sequence[_Block]

    @property
    def width(self) -> int:
        """The number of predictors."""
        return sum(block.width for block in self.blocks)

    def matrix(self, rows: Ints) -> Matrix:
        """For these records, in the form in which their products are quickest."""
        starts = np.cumsum([0, *(block.width for block in self.blocks)])
        places = np.array([block.place[rows] for block in self.blocks]).T + starts[:-1]
        values = np.array([block.value[rows] for block in self.blocks], np.float64).T
        ends = np.arange(rows.size + 1) * len(self.blocks)
        x = sparse.csr_array((values.ravel(), places.ravel(), ends), (rows.size, self.width))
        return x if len(self.blocks) < SPARSE * self.width else x.toarray()

    def times(self, slopes: Floats, rows: Ints) -> Floats:
        """These records' predictions."""
        total, start = np.zeros(rows.size), 0
        for width, place, value in self.blocks:
            total += value[rows] * (slopes[start] if width == 1 else slopes[start:][place[rows]])
            start += width
        return total


class Builder:
    """Builds one chain's predictors, and keeps each column's until its values are replaced."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._built: dict[tuple[str, str], tuple[object, list[_Block]]] = {}

    def of(
        self,
        codes: Mapping[str, Codes],
        numbers: Mapping[str, Floats],
        interactions: Sequence[Sequence[str]],
    ) -> Predictors:
        """A constant; categories' indicators; each number, straight and bent; their products."""
        levels = {n: self._blocks(n, x)[0] for n, x in codes.items() if n not in numbers}
        own = {name: self._blocks(name, x) for name, x in numbers.items()}
        straight = {name: blocks[0] for name, blocks in own.items()}
        parts = [_single(np.broadcast_to(1.0, self.count)), *straight.values()]
        parts += sorted(levels.values(), key=lambda block: block.width)
        parts += [block for blocks in own.values() for block in blocks[1:]]
        plain = levels | straight
        crossed = ([plain[n] for n in names] for names in interactions if set(names) <= set(plain))
        for factors in crossed:
            if np.prod([factor.width for factor in factors], dtype=float) <= MOST_PREDICTORS:
                parts.append(functools.reduce(_product, factors))
        widths = np.cumsum([block.width for block in parts])
        return Predictors(parts[: np.searchsorted(widths, MOST_PREDICTORS, "right")])

    def _blocks(self, name: str, x: Any) -> list[_Block]:
        key = (name, x.dtype.kind)
        if self._built.get(key, (None,))[0] is not x:
            self._built[key] = x, _of_number(x) if x.dtype.kind == "f" else [_indicators(x)]
        return self._built[key][1]


def _single(value: Floats) -> _Block:
    return _Block(1, np.broadcast_to(np.int32(0), value.size), value)


def _of_number(x: Floats) -> list[_Block]:
    given, blocks = x[~np.isnan(x)], [_standardised(x)]
    if np.unique(given[:1000]).size > 2:
        bent = Scale.of(min(BENDS), given).forward(x)
        blocks += [_standardised(bent), _standardised((x - given.mean()) ** 2)]
    if given.size < x.size:
        blocks.append(_indicators(np.isnan(x).astype(np.int32)))
    return blocks


def _indicators(codes: Codes) -> _Block:
    """Of every level but the commonest."""
    counts = np.bincount(codes)
    return _Block(counts.size, codes, codes != counts.argmax())


def _standardised(x: Floats) -> _Block:
    given = np.isfinite(x)
    count = max(int(np.count_nonzero(given)), 1)
    x = np.where(given, x - np.sum(x, where=given) / count, 0)
    return _single(x / max(float(np.sqrt(x @ x / count)), 1e-300))


def _product(a: _Block, b: _Block) -> _Block:
    return _Block(a.width * b.width, a.place * b.width + b.place, a.value * b.value)
