"""The outcome, and its likelihood as a function of the linear predictor."""

import math
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io.formula import Factor
from offstat.io.table import Table
from offstat.io.terms import Piece, pieces_of

Family: TypeAlias = Literal["gaussian", "binomial", "poisson"]

SCALES = {"binomial": "log odds", "poisson": "log rate"}


def unit_mean(family: Family, linear: Floats) -> Floats:
    """The expected outcome for an exposure of 1."""
    if family == "gaussian":
        return linear
    return np.asarray(special.expit(linear) if family == "binomial" else np.exp(linear))


@dataclass(frozen=True, eq=False)
class Outcome:
    """Each row's value, exposure (or number of trials) and scaled weight."""

    name: str
    family: Family
    values: Floats
    exposures: Floats
    weights: Floats

    @classmethod
    def of(
        cls, factor: Factor, table: Table, family: Family, exposure: str | None, weights: Floats
    ) -> Self:
        """Check the outcome. Of two categories, the later is the event."""
        pieces, name = pieces_of(factor, table), factor.text
        if len(pieces) > 2 and not factor.function:
            pieces = [Piece(factor)]  # numbers with stray text, whose rows the error will name
        if len(pieces) > 1 and (len(pieces) > 2 or family != "binomial" or exposure):
            raise InputError(
                f"The outcome {name} has categories. With two, use family='binomial'; with more, "
                f"also name one, as in I({factor.column} == 'level')."
            )
        y, exposures = pieces[-1].values(table), table.weights(exposure)
        name = f"{name} = {pieces[-1].level}" if len(pieces) == 2 else name
        if family != "gaussian" and (faulty := (y < 0) | (y != np.round(y))).any():
            raise InputError(
                f"A {family} outcome is a count, but {name} is negative or fractional in "
                f"{which_rows(faulty)}. For a rate, give the count and its exposure."
            )
        if family == "binomial" and (faulty := y > exposures).any():
            raise InputError(
                f"{name} is above {exposure or 1} in {which_rows(faulty)}. Code it as 0 and 1, or "
                "give the number of trials as exposure."
            )
        if not np.ptp(y / exposures) and (exposure is None or not y.any()):
            raise InputError(f"The outcome {name} never varies, so there is nothing to fit.")
        return cls(name, family, y, exposures, weights)

    def start(self) -> Floats:
        """A linear predictor near each row's own value."""
        if self.family == "binomial":
            return np.log((self.values + 0.5) / (self.exposures - self.values + 0.5))
        pooled = self.values.sum() / self.exposures.sum()
        return np.asarray(np.log((self.values + 0.5) / (self.exposures + 0.5 / pooled)))

    def slope(self, linear: Floats) -> tuple[float, Floats]:
        """The log likelihood of counts, up to a constant, and its derivative in each row."""
        total, mean = self._cumulant(linear)
        return (
            float(self.weights @ (self.values * linear - self.exposures * total)),
            self.weights * (self.values - self.exposures * mean),
        )

    def information(self, linear: Floats) -> Floats:
        """Minus the second derivative in each row."""
        variance = unit_mean(self.family, linear)
        if self.family == "binomial":
            variance = variance * special.expit(-linear)
        return self.weights * self.exposures * variance

    def log_densities(self, rows: slice, linear: Floats, sigma: Floats | None) -> Floats:
        """The whole, unweighted log likelihood of these rows, for each column of `linear`."""
        y, size = self.values[rows, None], self.exposures[rows, None]
        if sigma is not None:
            return -np.square((y - linear) / sigma) / 2 - np.log(sigma * math.sqrt(2 * math.pi))
        if self.family == "binomial":
            constant = special.gammaln(size + 1) - special.gammaln(size - y + 1)
        else:
            constant = y * np.log(size)
        constant -= special.gammaln(y + 1)
        return np.asarray(y * linear - size * self._cumulant(linear)[0] + constant)

    def _cumulant(self, linear: Floats) -> tuple[Floats, Floats]:
        """The log normaliser of one trial or unit of exposure, and its derivative."""
        odds = np.exp(np.minimum(linear, 300))
        if self.family == "poisson":
            return odds, odds
        return np.log(1 + odds) + np.maximum(linear - 300, 0), odds / (1 + odds)
