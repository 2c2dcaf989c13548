"""Privacy noise: its two laws, and the one function that adds it to counts.

OpenDP draws the noise exactly, from the system's secure generator. There is no seed and no
secret, so nobody can draw the same noise again.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.checks import require_number, require_whole
from offstat.core.errors import InputError, needs_extra
from offstat.core.parallel import checkpoint

CELLS_A_CALL = 20_000
"""Few enough that Ctrl-C is noticed."""
MOST_SCALE = 1e12
"""Keeps noisy counts among the whole numbers that a float holds exactly."""


@dataclass(frozen=True)
class Laplace:
    """Noise whose chance, or density, at k is proportional to exp(-|k| / scale)."""

    scale: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", _positive("The noise's scale", self.scale))

    def __str__(self) -> str:
        return f"Laplace noise of scale {self.scale:.4g}"

    @property
    def sd(self) -> float:
        """The standard deviation of the continuous law. The discrete one's is a little less."""
        return math.sqrt(2) * self.scale

    def log_density(self, errors: Floats) -> Floats:
        """The log of each error's chance, up to a constant."""
        return -np.abs(errors) / self.scale


@dataclass(frozen=True)
class Gaussian:
    """Noise whose chance, or density, at k is proportional to exp(-k^2 / (2 sd^2))."""

    sd: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "sd", _positive("The noise's sd", self.sd))

    def __str__(self) -> str:
        return f"Gaussian noise of standard deviation {self.sd:.4g}"

    def log_density(self, errors: Floats) -> Floats:
        """The log of each error's chance, up to a constant."""
        return -0.5 * (errors / self.sd) ** 2


PrivacyNoise: TypeAlias = Laplace | Gaussian


def margin(noise: PrivacyNoise) -> int:
    """The least whole distance within which 95% of the discrete noise falls."""
    # For very large noise, a coarser lattice changes the answer by under 0.02%.
    errors = np.arange(0, 14 * noise.sd + 2, math.ceil(noise.sd / 7000), dtype=np.float64)
    within = np.cumsum(np.exp(noise.log_density(errors)) * np.where(errors > 0, 2, 1))
    return int(errors[np.searchsorted(within, 0.95 * within[-1])])


def add_privacy_noise(
    counts: Ints,
    *,
    epsilon: float | None = None,
    rho: float | None = None,
    cells: int = 1,
    by_most: int = 1,
) -> tuple[Ints, PrivacyNoise]:
    """Return the counts with independent discrete noise, and that noise's law.

    Adding or removing one unit of privacy must change at most `cells` counts, each `by_most`.
    Laplace noise then gives `epsilon`-differential privacy, and Gaussian noise `rho`-zero-
    concentrated differential privacy. Pass all the counts that the loss is to cover at once.
    """
    if (epsilon is None) == (rho is None):
        raise InputError("Give either epsilon, for Laplace noise, or rho, for Gaussian noise.")
    if counts.dtype.kind not in "iu":
        raise InputError("Privacy noise is for whole counts, without weights.")
    cells, by_most = require_whole("cells", cells), require_whole("by_most", by_most)
    law: type[PrivacyNoise]
    if epsilon is not None:
        law, name, distance = Laplace, "epsilon", float(cells * by_most)
        loss = _positive(name, epsilon)
        scale = distance / loss
    else:
        law, name, distance = Gaussian, "rho", math.sqrt(cells) * by_most
        loss = _positive(name, rho)
        scale = distance / math.sqrt(2 * loss)
    if not 1 / MOST_SCALE <= scale <= MOST_SCALE:
        raise InputError(f"{name} = {loss:g} is out of range. Values near 1 are usual.")
    # OpenDP rounds its bound upwards, so the textbook scale may be a last digit too small.
    for widened in (scale, scale * (1 + 1e-14)):
        mechanism = _mechanism(law(widened))
        if mechanism.map(distance) <= loss:
            break
    else:
        raise InputError(f"OpenDP does not confirm that {law(scale)} gives {name} = {loss:g}.")
    flat = counts.astype(np.int64).ravel()
    for first in range(0, flat.size, CELLS_A_CALL):
        checkpoint()
        block = flat[first : first + CELLS_A_CALL]
        block[:] = mechanism(block.tolist())
    return flat.reshape(counts.shape), law(widened)


def _mechanism(noise: PrivacyNoise) -> Any:
    # opendp.prelude would also load scikit-learn and polars, which takes seconds.
    with needs_extra("dp", "Noisy counts"):
        from opendp import domains, measurements, metrics, mod
    mod.enable_features("contrib")
    vectors = domains.vector_domain(domains.atom_domain(T="i64"))
    if isinstance(noise, Laplace):
        return measurements.make_laplace(vectors, metrics.l1_distance(T=float), noise.scale)
    return measurements.make_gaussian(vectors, metrics.l2_distance(T=float), noise.sd)


def _positive(name: str, value: object) -> float:
    number = require_number(name, value)
    if number <= 0:
        raise InputError(f"{name} must be above 0, not {value!r}.")
    return number
