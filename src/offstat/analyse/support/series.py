"""The log gamma function and the exponential by plain arithmetic, a whole array at a time.

The likelihood spends nearly all its time in these two. A call to the C library in a loop keeps
the compiler from working on several numbers at once.
"""

import math

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.kernel import inlined, kernel

_HALF_LOG_TAU, _LOG_2 = math.log(math.tau) / 2, math.log(2)
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@kernel
def log_gammas(values: Floats, out: Floats) -> None:
    """Write the log gammas of positive numbers to another array, with an error below 4e-8."""
    for i in range(values.size):
        out[i] = _stirling(values[i])
    for i in range(values.size):
        x, product = values[i], 1.0
        if x < 4:
            while x < 4:  # a plain formula would be vectorised, and so worked out for every value
                x, product = x + 1, product * x
            out[i] = _stirling(x) - math.log(product)


@kernel
def to_exponentials(values: Floats, top: float) -> None:
    """Replace each x, which is at most `top`, by exp(x - top), with an error below 1e-12."""
    for i in range(values.size):
        x, total = max(values[i] - top, -40.0) / 64, 1.0
        for order in range(7, 0, -1):
            total = 1 + total * (x * (1 / order))
        values[i] = total**64


@inlined
def _stirling(x: float) -> float:
    # x is 2^power times a number between the roots of 1/2 and 2, whose log is 2 artanh(ratio).
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    near_one = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (near_one - 1) / (near_one + 1)
    second = ratio * ratio
    fourth = second * second
    even = 1 + fourth * (1 / 5 + fourth * (1 / 9 + fourth * (1 / 13 + fourth * (1 / 17))))
    odd = 1 / 3 + fourth * (1 / 7 + fourth * (1 / 11 + fourth * (1 / 15 + fourth * (1 / 19))))
    log = np.int32(power) * _LOG_2 + 2 * ratio * (even + odd * second)
    inverse = 1 / x
    series = inverse * (1 / 12 - inverse * inverse * (1 / 360 - inverse * inverse * (1 / 1260)))
    return float((x - 0.5) * log - x + _HALF_LOG_TAU + series)
