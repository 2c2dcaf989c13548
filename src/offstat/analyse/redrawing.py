"""Drawing the true levels behind PRAM, for completed copies.

Estimates do not need this: they invert the matrix. A copy needs one true level a record, which is
drawn under the latent class mixture of all the columns, given the level that was published.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator

from offstat.analyse.columns import Column
from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.cells import side_by_side
from offstat.core.kernel import kernel
from offstat.stats.mixture import Mixture

SWEEPS = 150


def redrawn(
    columns: Mapping[str, Column],
    codes: Mapping[str, Codes],
    extras: Sequence[Codes],
    rng: Generator,
) -> dict[str, Codes]:
    """The codes with each randomised column's replaced by a draw of its true levels."""
    sizes = [len(columns[name].levels) for name in codes] + [int(x.max()) + 1 for x in extras]
    mixture = Mixture(side_by_side([*codes.values(), *extras]), sizes, rng)
    randomised = {j: name for j, name in enumerate(codes) if columns[name].is_randomised}
    chances = {j: _likelihoods(columns[name]) for j, name in randomised.items()}
    for _ in range(SWEEPS):
        mixture.sweep()
        for j, name in randomised.items():
            shown = codes[name].astype(np.int64) + columns[name].offsets
            state = (mixture.levels, mixture.member, mixture.counts, mixture.prior)
            _redraw(*state, j, mixture.starts[j], shown, chances[j], rng.random(shown.size))
    return {**codes, **{name: mixture.codes(j) for j, name in randomised.items()}}


def _likelihoods(column: Column) -> Floats:
    """For each stratum and published level, the chance of it under each true level."""
    size = len(column.levels)
    matrices = np.linalg.inv(column.unmix.toarray().reshape(-1, size, size))
    return np.ascontiguousarray(
        np.where(matrices > 1e-12, matrices, 0.0).transpose(0, 2, 1)
    ).reshape(-1, size)


@kernel
def _redraw(
    levels: Codes,
    member: Codes,
    counts: Codes,
    prior: Floats,
    j: int,
    first: int,
    shown: Ints,
    chances: Floats,
    uniforms: Floats,
) -> None:
    reach = np.empty(chances.shape[1])
    for row in range(len(levels)):
        c, total = member[row], 0.0
        counts[levels[row, j], c] -= 1
        for level in range(reach.size):
            total += (counts[first + level, c] + prior[first + level]) * chances[shown[row], level]
            reach[level] = total
        level = 0
        while level < reach.size - 1 and reach[level] <= uniforms[row] * total:
            level += 1
        levels[row, j] = first + level
        counts[first + level, c] += 1
