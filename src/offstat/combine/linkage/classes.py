"""How often strangers agree on related categories, such as age, education and occupation.

Under independence a common mix of rare values looks like strong evidence. A latent class model
gives the chance of agreeing on any subset of the fields. One fit by EM is enough for that.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from offstat.combine.linkage.fields import Fields
from offstat.core.arrays import Codes, Floats, Ints, for_kernel
from offstat.core.cells import find_cells
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint

_MOST_CLASSES, _RECORDS_A_CLASS = 32, 200
_MOST_RECORDS, _MOST_LEVELS = 20_000, 500
_ROUNDS = 30
_SMOOTHING = 1.0
"""Pseudo-records in each class, spread over a field's levels as the whole file is."""


class Classes(NamedTuple):
    """The modelled `fields`, the classes' `sizes`, and each value's `shares` of each class.

    A value's row of `shares` is its code plus its field's `shifts`.
    """

    fields: Ints
    shifts: Ints
    sizes: NDArray[np.float32]
    shares: NDArray[np.float32]

    @classmethod
    def fit(cls, fields: Fields, rng: Generator) -> Self | None:
        """Fit the categories, if there are several and enough records."""
        records, ends = len(fields.codes), fields.codes.max(axis=0) + 1
        starts = np.append(0, np.maximum.accumulate(ends)[:-1])
        widths = ends - starts
        chosen = np.flatnonzero((np.array(fields.kinds) == "category") & (widths <= _MOST_LEVELS))
        classes = min(_MOST_CLASSES, records // _RECORDS_A_CLASS)
        if chosen.size < 2 or classes < 2:
            return None
        from scipy import sparse

        widths = widths[chosen]
        first = np.cumsum(widths) - widths
        shifts = first - starts[chosen]
        cells = find_cells(fields.codes[rng.permutation(records)[:_MOST_RECORDS, None], chosen])
        rows, columns = np.nonzero(cells.codes >= 0)
        marks = sparse.csr_array(
            (np.ones(rows.size, np.float32), (rows, cells.codes[rows, columns] + shifts[columns])),
            shape=(len(cells.size), widths.sum()),
        )
        overall = np.concatenate([fields.values.share[starts[f] : ends[f]] for f in chosen])
        weight = cells.size.astype(np.float32)[:, None]
        members = (
            np.eye(classes, dtype=np.float32)[rng.integers(classes, size=len(weight))] * weight
        )
        across, ones = marks.T.tocsr(), np.ones(classes, np.float32)
        for _ in range(_ROUNDS):
            checkpoint()
            counts = across @ members + _SMOOTHING * overall[:, None]
            shares = (counts / np.repeat(np.add.reduceat(counts, first), widths, 0)).astype("f4")
            sizes = (np.ones(len(members), np.float32) @ members + 1) / (weight.sum() + classes)
            # Against the mean class, a cell's likeliest one has odds of 1 or more.
            logs = np.log(shares)
            members = marks @ (logs - (logs @ sizes)[:, None])
            np.exp(members.clip(-30, 80, out=members), out=members)
            members *= sizes
            members *= weight / (members @ ones)[:, None]
        return cls(chosen, shifts, for_kernel(sizes, np.float32), for_kernel(shares, np.float32))


@kernel
def multiply_by_joint(
    fields: Ints,
    shifts: Ints,
    sizes: NDArray[np.float32],
    shares: NDArray[np.float32],
    codes: Codes,
    left: Codes,
    right: Codes,
    chance: Floats,
) -> None:
    """Multiply each pair's `chance` by that of agreeing and differing as it does on `fields`."""
    joint, one, half = sizes.copy(), np.float32(1), np.float32(0.5)
    for pair in range(left.size):
        for k in range(sizes.size):
            joint[k] = sizes[k]
        for place in range(fields.size):
            x, y = codes[left[pair], fields[place]], codes[right[pair], fields[place]]
            if x < 0 or y < 0:
                continue
            i, j = x + shifts[place], y + shifts[place]
            if i == j:
                for k in range(sizes.size):
                    joint[k] *= shares[i, k]
            else:
                for k in range(sizes.size):
                    joint[k] *= one - half * (shares[i, k] + shares[j, k])
        total = 1e-37
        for k in range(sizes.size):
            total += joint[k]
        chance[pair] *= total
