"""The individual risk of Benedetti and Franconi, as sdcMicro reports it."""

import numpy as np
from scipy import special

from offstat.protect.risk.survey import Estimate, Settings, Survey, total_variances


def individual(survey: Survey, settings: Settings) -> Estimate:
    """F is negative binomial with the cell's own sampling rate r = f / (sum of its weights)."""
    size = survey.cells.size
    rate = np.minimum(size / survey.cells.total(survey.weights), 1)
    whole = rate > 1 - 1e-5  # the formulas are 0 / 0 at r = 1, where F = f
    r = np.where(whole, 0.5, rate)
    odds, log_r = r / (1 - r), np.log(r)
    risk = np.select(
        [size == 1, size == 2], [-odds * log_r, odds + odds**2 * log_r], r / (size - 1 + r)
    )
    variance = risk**2 * (1 - r) / size  # by the delta method; exact below for sample uniques
    unique = size == 1
    variance[unique] = odds[unique] * special.spence(r[unique]) - risk[unique] ** 2
    p_unique = np.where(unique, rate, 0.0)
    variances = total_variances(size, p_unique, np.where(whole, 0, variance))
    return Estimate(p_unique, np.where(whole, 1 / size, risk), variances)
