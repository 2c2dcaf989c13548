"""The log gamma function and the exponential by plain arithmetic, a whole array at a time.

The likelihood spends nearly all its time in these two. A call to the C library in a loop keeps
the compiler from working on several numbers at once.
"""

import math

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.kernel import kernel

_HALF_LOG_TAU, _LOG_2 = math.log(math.tau) / 2, math.log(2)
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@kernel
def log_gammas(values: Floats, out: Floats) -> None:
    """Write the log gammas of positive numbers to another array, with an error below 4e-8."""
    for i in range(values.size):
        out[i] = _stirling(values[i])
    for i in range(values.size):
        if (x := values[i]) < 4:
            out[i] = _stirling(x + 4) - math.log(x * (x + 1) * (x + 2) * (x + 3))


@kernel
def to_exponentials(values: Floats, top: float) -> None:
    """Replace each x, which is at most `top`, by exp(x - top), with an error below 1e-12."""
    for i in range(values.size):
        x, total = max(values[i] - top, -40.0) / 64, 1.0
        for order in range(7, 0, -1):
            total = 1 + total * (x * (1 / order))
        values[i] = total**64


@kernel
def _stirling(x: float) -> float:
    # x is 2^power times a number between the roots of 1/2 and 2, whose log is 2 artanh(ratio).
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    near_one = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (near_one - 1) / (near_one + 1)
    even, odd, fourth = 1 / 17, 1 / 19, ratio**4
    for order in range(13, 0, -4):
        even, odd = 1 / order + even * fourth, 1 / (order + 2) + odd * fourth
    log = np.int32(power) * _LOG_2 + 2 * ratio * (even + odd * ratio**2)
    inverse = 1 / x
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 * (1 / 1260)))
    return float((x - 0.5) * log - x + _HALF_LOG_TAU + series)
