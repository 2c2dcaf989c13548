"""The coefficients to report, without the bias that each series' own intercept gives them.

The score's expectation is known whatever the first values are (Dhaene and Jochmans 2016), so the
score less that has an unbiased root. Near a unit root it is flat, and half-samples stand in.
"""

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint
from offstat.series.clusters.moments import Moments, filters, flat

MOST_STEPS, NUDGE = 20, 1e-6
VALUES_A_BLOCK = 1_000_000
FIRM = 1.0
"""The score must still be falling this many standard errors past its root."""


def pairs_apart(values: Floats, order: int, weights: Floats) -> Floats:
    """By row of `weights` and by distance: the pairs of complete rows that lie so far apart."""
    length = values.shape[1] - order
    pairs, block = np.zeros((len(weights), length)), max(VALUES_A_BLOCK // length, 1)
    for first in range(0, len(values), block):
        checkpoint()
        gaps, shares = np.isnan(values[first : first + block]), weights[:, first : first + block]
        is_broken = gaps.any(axis=1)
        pairs += np.outer(shares @ ~is_broken, length - np.arange(length))
        rows = ~np.lib.stride_tricks.sliding_window_view(gaps[is_broken], order + 1, 1).any(axis=2)
        power = np.abs(np.fft.rfft(rows, 2 * length)) ** 2
        pairs += np.fft.irfft(shares[:, is_broken] @ power)[:, :length]
    return pairs


def unbiased(
    moments: Moments, weights: Floats, pairs: Floats, start: Floats, precision: Floats
) -> tuple[Floats, Floats] | None:
    """One cluster's root, and the matrix by which it magnifies the errors of the biased fit.

    `pairs` are weighted by each series' `weights` over its rows. There may be no firm root.
    """
    order, squares, freedom = moments.order, flat(moments.squares), weights * (moments.rows - 1)

    def score_and_slope(point: Floats) -> tuple[Floats, Floats]:
        checkpoint()
        near = point + NUDGE * np.eye(order + 1, order)
        sums = (freedom / moments.residual_squares(near) @ squares).reshape(-1, *[order + 1] * 2)
        scores = (sums @ filters(near)[:, :, None])[:, :-1, 0] + _shortfalls(near, pairs)
        slope = (scores[-1] - scores[:-1]) / NUDGE
        return scores[-1], (slope + slope.T) / 2

    point = start
    for _ in range(MOST_STEPS):
        score, slope = score_and_slope(point)
        if not _is_falling(slope):
            return None
        step = np.linalg.solve(slope, score)
        point = point + step
        if step @ score < 1e-3:
            magnified = np.asarray(np.linalg.solve(slope, precision), np.float64)
            towards = (magnified @ np.linalg.inv(slope)).sum(axis=1)  # more persistence
            beyond = point + FIRM * towards / np.sqrt(towards.sum())
            return (point, magnified) if _is_falling(score_and_slope(beyond)[1]) else None
    return None


def _is_falling(slope: Floats) -> bool:
    return bool(np.isfinite(slope).all() and np.linalg.eigvalsh(slope)[0] > 0)


@kernel
def _shortfalls(coefficients: Floats, pairs: Floats) -> Floats:
    """Minus the score's expectation: a shock meets its own echoes in the series' mean."""
    count, order = coefficients.shape
    found, echoes = np.zeros((count, order)), np.zeros(order + len(pairs))
    for row in range(count):
        for age in range(len(pairs)):
            echo = 0.0 if age else 1.0
            for a in range(order):
                echo += coefficients[row, a] * echoes[age + a]
            echoes[age + order] = echo
            for a in range(max(age + order + 1 - len(pairs), 0), order):
                found[row, a] += pairs[age + order - a] * echo
    return found
