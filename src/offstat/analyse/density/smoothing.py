"""Gaussian kernel estimates on a raster, by FFT. Bandwidth matrices are in pixels."""

import math

import numpy as np
from scipy import fft

from offstat.core.arrays import Floats

FLOOR = 1e-12
"""Of a convolution's maximum. Below it, the transform gives only rounding error."""
MANY_STAGES, NARROWER = 10, 1.4
_DETERMINANT = np.array([[0, 0, 0.5], [0, -1, 0], [0.5, 0, 0]])


class Smoother:
    """One bandwidth's kernel. With a boundary, `mask` is each pixel's inhabited part."""

    def __init__(self, bandwidth: Floats, shape: tuple[int, int], mask: Floats | None) -> None:
        # Sampled in space: the Gaussian's own transform would ring where it is narrow.
        x, y = (fft.fftfreq(size, 1 / size) for size in shape)
        (xx, xy), (_, yy) = np.linalg.inv(bandwidth)
        form = xx * x[:, None] ** 2 + 2 * xy * np.outer(x, y) + yy * y**2
        kernel = np.exp(-np.minimum(form / 2, 80))
        self.shape, self.transform = shape, fft.rfft2(kernel / kernel.sum()).real
        self.inside = None if mask is None else self._convolved(mask)

    def plain(self, counts: Floats) -> Floats:
        """The kernel estimate, as a count for each whole pixel."""
        found = self._convolved(counts)
        return found if self.inside is None else np.divide(found, self.inside, out=found)

    def corrected(self, counts: Floats) -> Floats:
        """With the multiplicative correction of Jones, Linton and Nielsen for its bias."""
        pilot = self.plain(counts)
        pilot *= self.plain(counts / pilot)
        return pilot

    def _convolved(self, values: Floats) -> Floats:
        spectrum = fft.rfft2(values)
        spectrum *= self.transform
        # Axis by axis, since irfft2 would copy the spectrum.
        found: Floats = fft.irfft(fft.ifft(spectrum, axis=0, overwrite_x=True), self.shape[1])
        np.maximum(found, FLOOR * found.max(), out=found)
        return found


def plug_in(counts: Floats, records: float, stages: int = 2) -> Floats:
    """Wand and Jones's bandwidth matrix, with one pilot a stage on sphered data."""
    shares, (nx, ny) = counts / counts.sum(), counts.shape
    root = np.linalg.cholesky(_covariance(shares))
    power = np.abs(fft.rfft2(shares)) ** 2 * np.linalg.det(root) / counts.size
    power[:, 1 : (ny + 1) // 2] *= 2  # for the frequencies that the real transform leaves out
    tx, ty = 2 * np.pi * fft.fftfreq(nx)[:, None], 2 * np.pi * fft.rfftfreq(ny)
    u, v = root[0, 0] * tx + root[1, 0] * ty, root[1, 1] * ty
    length, roughness = u * u + v * v, math.factorial(stages + 2) / (4 * np.pi)
    powers = length ** (stages + 2)
    length[0, 0] = 1  # its power stays 0
    for order in range(stages + 1, 1, -1):
        pilot = (2**order * math.factorial(order) / np.pi / records / roughness) ** (
            1 / (order + 2)
        )
        damped = power * np.exp(-np.minimum(pilot * length / 2, 80))
        powers /= length
        roughness = np.vdot(damped, powers)
    moments = []
    for power_of_u in range(5):
        moments.append(damped.sum(axis=0) @ v ** (4 - power_of_u))
        damped *= u
    m04, m13, m22, m31, m40 = moments
    bias = np.array([[m40, 2 * m31, m22], [2 * m31, 4 * m22, 2 * m13], [m22, 2 * m13, m04]])
    # The least squared bias at a given determinant is an eigenproblem, with one positive root.
    values, vectors = np.linalg.eig(np.linalg.solve(bias, _DETERMINANT))
    best = vectors[:, values.real.argmax()].real
    best *= np.sign(best[0]) / np.sqrt(best @ _DETERMINANT @ best)
    xx, xy, yy = best / np.cbrt(2 * np.pi * records * (best @ bias @ best))
    return np.asarray(root @ np.array([[xx, xy], [xy, yy]]) @ root.T)


def clustered_plug_in(counts: Floats, records: float) -> Floats:
    """The same, unless more stages call for a far narrower kernel.

    The first stage assumes one normal hump, which two stages do not shake off on a map of many
    towns. More stages do, but are noisier.
    """
    usual, finer = (plug_in(counts, records, stages) for stages in (2, MANY_STAGES))
    return finer if np.linalg.det(finer) * NARROWER**4 < np.linalg.det(usual) else usual


def at_least(bandwidth: Floats, least: Floats) -> Floats:
    """Raise a bandwidth, in each direction, to a kernel with standard deviations `least`."""
    scale = np.outer(least, least)
    values, vectors = np.linalg.eigh(bandwidth / scale)
    return np.asarray((vectors * np.maximum(values, 1)) @ vectors.T * scale)


def _covariance(shares: Floats) -> Floats:
    """Of points that are spread evenly within their pixels."""
    margins = shares.sum(axis=1), shares.sum(axis=0)
    x, y = (np.arange(m.size) - np.arange(m.size) @ m for m in margins)
    both = x @ shares @ y
    return np.array([[x**2 @ margins[0] + 1 / 12, both], [both, y**2 @ margins[1] + 1 / 12]])
