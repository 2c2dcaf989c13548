"""Raftery and Lewis's (1992) length of run for estimating a quantile."""

import math

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Floats, Ints
from offstat.core.chains import Draws

TOLERANCE = 0.001
"""How near to its limit the chain must be after the burn-in."""


def run_lengths(draws: Draws, quantile: float, accuracy: float, probability: float) -> pd.DataFrame:
    """Each quantity's quantile, and the run that puts the chance below it within `accuracy`."""
    needed = (special.ndtri((1 + probability) / 2) / accuracy) ** 2
    frame = pd.DataFrame(
        [_run_length(values, quantile, needed) for values in draws.values()],
        pd.Index(list(draws), name="quantity"),
        ["thinning", "burn_in", "draws"],
    )
    frame.insert(0, "estimate", [np.quantile(values, quantile) for values in draws.values()])
    independent = math.ceil(quantile * (1 - quantile) * needed)
    return frame.assign(independent=independent, dependence=frame["draws"] / independent)


def _run_length(draws: Floats, quantile: float, needed: float) -> tuple[float, float, float]:
    """Thin the record of being below the quantile until it passes for a two-state Markov chain."""
    below = (draws <= np.quantile(draws, quantile)).astype(np.int64)
    steps = range(1, draws.shape[1] // 3 + 1)
    thinning = next((k for k in steps if _is_first_order(below[:, ::k])), len(steps))
    moves = _counts(below[:, ::thinning], 2)
    if not (moves[0, 1] and moves[1, 0]):
        return math.nan, math.nan, math.nan
    up, down = moves[0, 1] / moves[0].sum(), moves[1, 0] / moves[1].sum()
    memory = np.clip(abs(1 - up - down), 1e-12, 1 - 1e-12)
    burn_in = math.log(TOLERANCE * (up + down) / max(up, down)) / math.log(memory)
    length = (2 - up - down) * up * down / (up + down) ** 3 * needed
    return thinning, thinning * math.ceil(burn_in), thinning * math.ceil(length)


def _is_first_order(chains: Ints) -> bool:
    """Whether BIC prefers a memory of one step to one of two."""
    counts = _counts(chains, 3)
    fitted = counts.sum(axis=2)[:, :, None] * counts.sum(axis=0)
    seen = counts > 0
    ratios = (counts * counts.sum(axis=(0, 2))[:, None])[seen] / fitted[seen]
    return bool(counts[seen] @ np.log(ratios) < math.log(counts.sum()))


def _counts(chains: Ints, length: int) -> Ints:
    runs = np.lib.stride_tricks.sliding_window_view(chains, length, axis=1)
    codes = runs @ 2 ** np.arange(length)[::-1]
    return np.bincount(codes.ravel(), minlength=2**length).reshape((2,) * length)
