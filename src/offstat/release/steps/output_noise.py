"""The record of the clipping and the noise that made a researcher's outputs safe."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.errors import listing
from offstat.release.steps.errors import AddedError, Covariances


class OutputNoise(AddedError, frozen=True, kw_only=True, tag="output_noise"):
    """Outputs clipped to `lower` and `upper`, where given, plus normal noise of `covariance`."""

    columns: tuple[str, ...]
    lower: tuple[float | None, ...]
    upper: tuple[float | None, ...]
    covariance: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        parts = (self.lower, self.upper, self.covariance, *self.covariance)
        if any(len(part) != len(self.columns) for part in parts):
            raise ValueError("the noise's figures do not fit its columns")
        if any(row[place] < 0 for place, row in enumerate(self.covariance)):
            raise ValueError("the noise has a negative variance")

    @property
    def changes(self) -> tuple[str, ...]:
        return self.columns if self._is_clipped or np.any(self.covariance) else ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns

    def covariances(self, published: Mapping[str, Floats]) -> Covariances:
        return {
            (first, second): value
            for first, row in zip(self.columns, self.covariance, strict=True)
            for second, value in zip(self.columns, row, strict=True)
            if first in published and second in published
        }

    def describe(self) -> str:
        names = listing(self.columns)
        done = ["clipped to the limits in the mechanism"] * self._is_clipped
        done += ["given normal noise"] * bool(np.any(self.covariance))
        if not done:
            return f"The values of {names} passed the output check as they are."
        return f"To pass the output check, the values of {names} were {listing(done)}."

    def advice(self) -> str:
        if not np.any(self.covariance):
            return f"No correction is needed for noise in {listing(self.columns)}."
        return (
            f"The noise in {listing(self.columns)} inflates variances and flattens slopes. "
            "regress allows for it in linear models; elsewhere, subtract the noise's covariance "
            "from that of the columns."
            + " Estimates describe the values after clipping."
            * self._is_clipped
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        index, names = pd.Index(self.columns, name="column"), listing(self.columns, 3)
        limits = {"lower": self.lower, "upper": self.upper}
        return {
            f"Limits at which {names} were clipped": pd.DataFrame(limits, index, dtype=float),
            f"Covariance of the noise in {names}": pd.DataFrame(
                self.covariance, index, list(self.columns)
            ),
        }

    @property
    def _is_clipped(self) -> bool:
        return any(limit is not None for limit in (*self.lower, *self.upper))
