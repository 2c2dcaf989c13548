"""Skinner and Shlomo (2008): a Poisson log-linear model, chosen so as not to bias the risk."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.core.parallel import checkpoint
from offstat.protect.risk.poisson import chance_unique, mean_inverse
from offstat.protect.risk.survey import Estimate, Settings, Survey, total_variances

MOST_CELLS = 5_000_000
CRITICAL = 2.0
MOST_CYCLES, TOLERANCE = 200, 1e-3


def loglinear(survey: Survey, settings: Settings) -> Estimate:
    """Add two-way terms to the main effects while the test says that risk is overstated."""
    shape, cells = survey.levels, survey.cells
    if math.prod(shape) > MOST_CELLS:
        raise InputError(
            f"The log-linear method takes at most {MOST_CELLS:,} cells, and these keys make "
            f"{math.prod(shape):,}. Use the default method."
        )
    observed, place = np.zeros(shape), tuple(cells.codes.T)
    observed[place] = cells.size
    mains = [(axis,) for axis in range(len(shape))]
    fitted = _fit(observed, mains, np.ones(shape))
    bias, terms = _bias(observed, fitted, survey.fraction), list[tuple[int, ...]]()
    unused = list(itertools.combinations(range(len(shape)), 2))
    while bias > CRITICAL and unused:
        trials = {
            term: _bias(observed, _fit(observed, [*mains, *terms, term], fitted), survey.fraction)
            for term in unused
        }
        best = min(trials, key=lambda term: (trials[term] <= -CRITICAL, _rank(trials[term])))
        if abs(trials[best]) >= abs(bias):
            break
        terms.append(best)
        unused.remove(best)
        fitted, bias = _fit(observed, [*mains, *terms], fitted), trials[best]
    outside = fitted[place] * (1 / survey.fraction - 1)
    p_unique, risk = chance_unique(cells.size, outside), mean_inverse(cells.size, outside)
    squares = sum((1 / (cells.size + settings.rng.poisson(outside)) - risk) ** 2 for _ in range(50))
    names = list(survey.columns)
    chosen = ", ".join(" by ".join(names[axis] for axis in term) for term in terms)
    return Estimate(
        p_unique,
        risk,
        total_variances(cells.size, p_unique, np.asarray(squares) / 50),
        parameters={"two-way terms": chosen or "none", "test statistic": bias},
    )


def _rank(bias: float) -> float:
    """The least statistic above the critical one is best; failing that, the nearest to it."""
    return bias if bias > -CRITICAL else -bias


def _fit(observed: Floats, terms: Sequence[tuple[int, ...]], start: Floats) -> Floats:
    """Iterative proportional fitting."""
    others = [tuple(set(range(observed.ndim)) - set(term)) for term in terms]
    targets = [observed.sum(axis=axes, keepdims=True) for axes in others]
    fitted = start.copy()
    for _ in range(MOST_CYCLES):
        checkpoint()
        gap = 0.0
        for axes, target in zip(others, targets, strict=True):
            margin = fitted.sum(axis=axes, keepdims=True)
            gap = max(gap, np.abs(margin - target).max())
            fitted *= target / np.where(margin > 0, margin, 1)
        if gap < TOLERANCE:
            break
    return fitted


def _bias(observed: Floats, fitted: Floats, fraction: float) -> float:
    """The standardised estimate of the bias in tau1, over all cells."""
    mean, residual = fitted / fraction, observed - fitted
    a = (1 - fraction) * mean * np.exp(-mean)
    b = a * (1 - fraction) / (2 * fraction)
    variance = float(np.sum(a**2 * fitted + 2 * b**2 * fitted**2))
    bias = float(np.sum(a * residual + b * (residual**2 - observed)))
    return bias / math.sqrt(variance) if variance > 0 else 0.0
