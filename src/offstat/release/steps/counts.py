"""The record of a table of counts with privacy noise."""

import math

from offstat.core.errors import counted, listing
from offstat.release.privacy import Gaussian, Laplace, PrivacyNoise
from offstat.release.steps.base import Step

DELTA = 1e-6
"""The chance of failure at which rho is also stated as an epsilon."""


class NoisyCounts(Step, frozen=True, kw_only=True, tag="noisy_counts"):
    """`column` counts the records in each of the declared `cells` of `by`, plus discrete noise.

    With `epsilon`, the noise is Laplace's with this `scale`; with `rho`, it is Gaussian with that
    standard deviation. With `members`, the unit of privacy is a household, of which at most so
    many records were counted.
    """

    column: str
    by: tuple[str, ...]
    cells: int
    scale: float
    epsilon: float | None = None
    rho: float | None = None
    members: int | None = None

    def __post_init__(self) -> None:
        losses = [loss for loss in (self.epsilon, self.rho) if loss is not None]
        if len(losses) != 1 or min(*losses, self.scale, self.cells) <= 0 or not self.by:
            raise ValueError("noisy counts need cells, a scale, and one of epsilon and rho")

    @property
    def changes(self) -> tuple[str, ...]:
        # A row is a cell, so no method for records may use the cells' own columns either.
        return (*self.by, self.column)

    @property
    def remedy(self) -> str:
        return "Its rows are cells, not records: use change_support, or add up release.data."

    @property
    def noise(self) -> PrivacyNoise:
        """The law of each count's noise."""
        return Gaussian(self.scale) if self.epsilon is None else Laplace(self.scale)

    @property
    def unit(self) -> str:
        """What the guarantee protects."""
        return "person" if self.members is None else "household"

    def describe(self) -> str:
        limit = ""
        if self.members == 1:
            limit = " One record of each household was counted, so these are counts of households."
        elif self.members is not None:
            limit = f" No more than {self.members} members of a household were counted."
        return (
            f"Each of {counted(self.cells, 'cell')} of {listing(self.by)}, empty or not, was given "
            f"independent discrete {self.noise}.{limit} {self.guarantee()}"
        )

    def guarantee(self) -> str:
        """The privacy loss and its unit, in a sentence."""
        unit = f"for adding or removing one {self.unit}"
        if self.rho is None:
            return f"The table is differentially private with epsilon = {self.epsilon:g}, {unit}."
        # Bun and Steinke (2016), proposition 1.3; rounded upwards.
        epsilon = math.ceil(100 * (self.rho + 2 * math.sqrt(-self.rho * math.log(DELTA)))) / 100
        return (
            f"The table has zero-concentrated differential privacy with rho = {self.rho:g}, "
            f"{unit}. That implies epsilon = {epsilon:g} with delta = {DELTA:g}."
        )

    def advice(self) -> str:
        return (
            "The noise has mean 0, so a count or a sum of counts is right on average. Keep the "
            "negative ones: setting them to 0 makes every sum too high."
        )
