"""Priors for the parameters that one recall a person cannot show.

They are free of units, so another survey can lend them. No two surveys are quite alike, and
`drift` is the standard deviation of their difference in each free coordinate.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy import special

from offstat.core.arrays import Floats
from offstat.models.intake.model import Model

Borrowed: TypeAlias = dict[str, tuple[float, float]]

LENT: Sequence[str] = ("within_share", "sd_log_variance", "sd_chance", "correlation")


def from_donor(model: Model, points: Floats, drift: float) -> Borrowed:
    """Normal laws that match the donor's posterior draws, widened."""
    columns = dict(zip(model.names, model.free(points).T, strict=True))
    return {
        name: (float(columns[name].mean()), float(np.hypot(columns[name].std(), drift)))
        for name in LENT
        if name in columns
    }


def from_share(within_share: float, drift: float) -> Borrowed:
    """For a share that was published."""
    return {"within_share": (float(special.logit(within_share)), drift)}
