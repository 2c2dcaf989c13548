"""Drawing the true levels behind PRAM, for completed copies.

Estimates do not need this: they invert the matrix. A copy needs one true level a record, which is
drawn under the latent class mixture of the categories and the numbers' regression on them,
given the level that was published.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator

from offstat.analyse.columns import Column
from offstat.analyse.outcomes import Outcomes, scores_of
from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.cells import side_by_side
from offstat.core.kernel import kernel
from offstat.stats.mixture import Mixture, weight_bands

SWEEPS = 150


def redrawn(
    columns: Mapping[str, Column],
    codes: Mapping[str, Codes],
    numbers: Sequence[Floats],
    weights: Floats,
    rng: Generator,
) -> dict[str, Codes]:
    """The codes with each randomised column's replaced by a draw of its true levels."""
    extras = [weight_bands(weights)]
    sizes = [len(columns[name].levels) for name in codes] + [int(x.max()) + 1 for x in extras]
    start = [_first_guess(columns[name], shown, rng) for name, shown in codes.items()]
    mixture = Mixture(side_by_side([*start, *extras]), sizes, rng)
    randomised = {j: name for j, name in enumerate(codes) if columns[name].is_randomised}
    chances = {j: _likelihoods(columns[name]) for j, name in randomised.items()}
    # Only the normal scores: with no level known for sure, one could turn into a class of outliers.
    scores = [scores_of(x)[0] for x in numbers]
    outcomes = Outcomes(scores, [columns[name] for name in codes], mixture.starts)
    for _ in range(SWEEPS):
        mixture.sweep()
        tilt = outcomes.update(mixture.levels, rng)
        for j, name in randomised.items():
            shown = codes[name].astype(np.int64) + columns[name].offsets
            state = (mixture.levels, mixture.member, mixture.counts, mixture.prior, *tilt)
            _redraw(*state, j, mixture.starts[j], shown, chances[j], rng.random(shown.size))
    return {**codes, **{name: mixture.codes(j) for j, name in randomised.items()}}


def _first_guess(column: Column, codes: Codes, rng: Generator) -> Codes:
    """Levels with the right shares: from the published ones, a chain would be slow to find them."""
    if not column.is_randomised:
        return codes
    shown = codes + column.offsets
    shares = np.maximum(np.bincount(shown, minlength=column.unmix.shape[0]) @ column.unmix, 0.5)
    reach = np.cumsum(_likelihoods(column) * shares, axis=1)
    guess, uniforms = np.empty_like(codes), rng.random(codes.size)
    for row in np.unique(shown):
        guess[shown == row] = np.searchsorted(
            reach[row] / reach[row, -1], uniforms[shown == row], "right"
        )
    return guess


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
    residuals: Floats,
    effects: Floats,
    j: int,
    first: int,
    shown: Ints,
    chances: Floats,
    uniforms: Floats,
) -> None:
    reach = np.empty(chances.shape[1])
    for row in range(len(levels)):
        c, old, total = member[row], levels[row, j], 0.0
        counts[old, c] -= 1
        for level in range(reach.size):
            new, gain = first + level, 0.0
            for q in range(effects.shape[1]):
                shift = effects[new, q] - effects[old, q]
                gain += shift * (residuals[row, q] - shift / 2)
            total += (
                (counts[new, c] + prior[new])
                * chances[shown[row], level]
                * math.exp(min(gain, 200.0))
            )
            reach[level] = total
        level = 0
        while level < reach.size - 1 and reach[level] <= uniforms[row] * total:
            level += 1
        levels[row, j] = first + level
        counts[first + level, c] += 1
        for q in range(effects.shape[1]):
            residuals[row, q] -= effects[first + level, q] - effects[old, q]
