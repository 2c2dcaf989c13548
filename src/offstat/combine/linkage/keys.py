"""What blocking splits records by: the fields, the names in either order, and bands of numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from offstat.combine.linkage.comparisons import EXACT, LEVELS, RANK_GAPS
from offstat.combine.linkage.fields import Fields
from offstat.core.arrays import Codes, Floats, Ints

_FINE_BANDS, _COARSE_BANDS = (24, 128), 6
_MOST_FINE = 6
"""Keys of fine bands, over all numbers. Each may double the ways to split a block."""


class Key(NamedTuple):
    """Each record's code, or -1; and the chance that the key is shared, by its field's level."""

    codes: Codes | Ints
    field: int
    shared: Floats
    is_fine: bool = False
    """Whether a coarser key stands in for it, so that passing over it costs nothing."""


def ranked_keys(fields: Fields) -> list[tuple[float, Key]]:
    """The keys with their selectivities, the most selective first."""
    return sorted(((_selectivity(k.codes), k) for k in _keys(fields)), key=lambda pair: pair[0])


def _keys(fields: Fields) -> Iterator[Key]:
    if fields.swappable:
        yield Key(fields.swaps, -1, _exactly())
    for field, kind in enumerate(fields.kinds):
        if kind == "number":
            yield from _number_keys(fields, field)
        else:
            yield Key(fields.codes[:, field], field, _exactly())


def _number_keys(fields: Fields, field: int) -> Iterator[Key]:
    """A value that fills a fine band, as zero often does, is keyed by its coarse band alone."""
    codes, gaps = fields.codes[:, field], np.array([0, *RANK_GAPS])
    typical = np.array([0, *(gaps[1:] + gaps[:-1]) / 2, 1, 1])
    is_common = fields.values.share[codes] > 1 / min(_FINE_BANDS)
    yield Key(np.where(is_common, -1, codes), field, _exactly(), is_fine=True)
    fine = _FINE_BANDS[: _MOST_FINE // fields.kinds.count("number")]
    for bands in (*fine, _COARSE_BANDS):
        band, is_fine = (fields.values.rank[codes] * bands).astype(np.int32), bands in _FINE_BANDS
        band[(codes < 0) | is_common & is_fine] = -1
        yield Key(band, field, np.maximum(1 - typical * bands, 0), is_fine)


def _exactly() -> Floats:
    return np.where(np.arange(LEVELS) == EXACT, 1.0, 0.0)


def _selectivity(codes: Codes | Ints) -> float:
    """The chance that two records with a value have the same one."""
    counts = np.bincount(codes + 1)[1:].astype(np.float64)
    return float(counts @ counts / max(counts.sum(), 1) ** 2)
