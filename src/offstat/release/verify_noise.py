"""The part of `verify` that looks at noisy outputs, in plain Python like the rest."""

import math
from collections.abc import Iterator, Mapping, Sequence

from offstat.io.codebook import Blank
from offstat.release.steps import OutputNoise

REACH = 8.5
"""Standard deviations that chance does not reach."""


def noise_faults(step: OutputNoise, columns: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Each output must lie near its limits, and vary at least as much as its noise would."""
    blanks = set(Blank)
    for place, name in enumerate(step.columns):
        variance, lower, upper = step.covariance[place][place], step.lower[place], step.upper[place]
        try:
            values = [float(text) for text in columns[name] if text not in blanks]
        except ValueError:
            yield f"{name} has text"
            continue
        if len(values) < 2:
            yield f"{name} has no values"
            continue
        reach = REACH * math.sqrt(variance)
        if (lower is not None and min(values) < lower - reach) or (
            upper is not None and max(values) > upper + reach
        ):
            yield f"{name} has a value beyond its clipping"
        mean, freedom = math.fsum(values) / len(values), len(values) - 1
        spread = math.fsum((value - mean) ** 2 for value in values) / freedom
        # Wilson and Hilferty: the cube root of a sample variance is nearly normal.
        least = 1 - 2 / (9 * freedom) - REACH * math.sqrt(2 / (9 * freedom))
        if spread < variance * least**3:
            yield f"{name} varies less than its noise would"
