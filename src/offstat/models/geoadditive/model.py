"""The model on arrays, and the priors of its variances.

A vector of coefficients has those of the `Basis`, and then those of each `Effect`. The variances
are held as h = log(tau / sigma), the effects' first and then the curves'. Counts have sigma = 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from offstat.core.arrays import Floats
from offstat.models.geoadditive.effects import Effect
from offstat.models.geoadditive.families import Outcome
from offstat.models.geoadditive.layout import Basis

VAGUE = 0.001
"""Both constants of the paper's inverse gamma priors."""


@dataclass(frozen=True, eq=False)
class Model:
    """An outcome, and all that its linear predictor is made of."""

    outcome: Outcome
    rows: sparse.csr_array
    basis: Basis
    effects: list[Effect]
    has_paper_priors: bool

    @property
    def is_gaussian(self) -> bool:
        """Whether the coefficients are exactly normal, given the variances."""
        return self.outcome.family == "gaussian"

    @property
    def dense(self) -> int:
        """The number of coefficients before the effects'."""
        return int(self.basis.matrix.shape[1])

    @cached_property
    def places(self) -> dict[str, slice]:
        """Where each effect's coefficients are."""
        ends = np.cumsum([self.dense, *(effect.size for effect in self.effects)])
        return {x.name: slice(ends[i], ends[i + 1]) for i, x in enumerate(self.effects)}

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.dense + sum(effect.size for effect in self.effects)

    @cached_property
    def members(self) -> sparse.csr_array:
        """For each row, the indicators of its effects' coefficients."""
        count, width = self.rows.shape[0], len(self.effects)
        columns = [x.places + self.places[x.name].start - self.dense for x in self.effects]
        indices = np.array(columns, np.int64).T.ravel()
        entries = (np.ones(indices.size), indices, np.arange(count + 1) * width)
        return sparse.csr_array(entries, (count, self.size - self.dense))

    @cached_property
    def ranks(self) -> Floats:
        """The number of free coefficients under each variance."""
        ranks = [x.rank for x in self.effects] + [
            x.stop - x.start for x in self.basis.wiggles.values()
        ]
        return np.array(ranks, np.float64)

    @cached_property
    def scales(self) -> Floats:
        """Each variance over the paper's."""
        return np.array([x.scale for x in self.effects] + self.basis.scales)

    @cached_property
    def sigma_shape(self) -> float:
        """The shape of sigma's inverse gamma posterior, given h."""
        shape = float(self.outcome.weights.sum() - len(self.basis.flat)) / 2
        return shape + VAGUE * (1 + self.ranks.size) * self.has_paper_priors

    def sigma_rate(self, h: Floats, squares: Floats | float) -> Floats:
        """Its rate, from the penalised sum of squares."""
        if not self.has_paper_priors:
            return np.divide(squares, 2)
        return np.asarray(squares / 2 + VAGUE * (1 + np.exp(-2 * h) @ self.scales))

    def height(self, h: Floats, log_determinant: Floats | float, squares: Floats | float) -> Floats:
        """The log posterior of h, or of each row of it, with all else integrated out."""
        if not self.has_paper_priors:  # half-t with 3 degrees of freedom on exp(h)
            prior = (h - 2 * np.log1p(np.exp(2 * h) / 3)).sum(axis=-1)
        else:
            prior = -2 * VAGUE * h.sum(axis=-1)
            prior -= 0 if self.is_gaussian else VAGUE * np.exp(-2 * h) @ self.scales
        fit = squares / 2
        if self.is_gaussian:
            fit = self.sigma_shape * np.log(self.sigma_rate(h, squares))
        return np.asarray(prior - h @ self.ranks - log_determinant / 2 - fit)

    def precisions(self, h: Floats) -> Floats:
        """The prior precision of each of the dense coefficients."""
        return self._owners @ np.exp(-2 * h)

    def penalty(self, h: Floats, coefficients: Floats) -> float:
        """Minus the log prior of the coefficients, up to a constant."""
        total = self.precisions(h) @ coefficients[: self.dense] ** 2
        for effect, place, log in zip(self.effects, self.places.values(), h, strict=False):
            total += (
                coefficients[place] @ (effect.precision @ coefficients[place]) * np.exp(-2 * log)
            )
        return float(total / 2)

    def linear(self, coefficients: Floats) -> Floats:
        """Each row's linear predictor."""
        values = self.basis.matrix @ coefficients[: self.dense]
        return np.asarray(self._whole @ np.concatenate([values, coefficients[self.dense :]]))

    def gathered(self, by_row: Floats) -> Floats:
        """The transpose of `linear`: it turns a gradient by row into one by coefficient."""
        sums, width = self._transposed @ by_row, self.rows.shape[1]
        return np.concatenate([sums[:width] @ self.basis.matrix, sums[width:]])

    @cached_property
    def _owners(self) -> Floats:
        owners = np.zeros((self.dense, self.ranks.size))
        for owner, place in enumerate(self.basis.wiggles.values(), len(self.effects)):
            owners[place, owner] = 1
        return owners

    @cached_property
    def _whole(self) -> sparse.csr_array:
        return sparse.hstack([self.rows, self.members], format="csr")

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self._whole.T
