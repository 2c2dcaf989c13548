"""The arrays that kernels take."""

from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Codes: TypeAlias = NDArray[np.int32]
"""Category numbers from 0; a matrix of them has one row a record and one column a variable."""

Scalar = TypeVar("Scalar", bound=np.generic)


def for_kernel(values: ArrayLike, dtype: type[Scalar]) -> NDArray[Scalar]:
    """A writable, C-contiguous array: any other kind would compile a second copy of a kernel."""
    return np.require(values, dtype, ["C", "W"])
