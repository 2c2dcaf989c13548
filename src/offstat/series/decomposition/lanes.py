"""Eight neighbours in a row of a matrix, as one value that a kernel keeps in vector registers.

Numba vectorises only long loops, and those over a band are short. The matrix must be C-contiguous,
and no bounds are checked. Each lane rounds as a plain number does, on any processor.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_MATRIX = types.Array(types.float64, 2, "C")


class _Lanes(types.Type):  # type: ignore[misc]
    """Numba's name for the value."""


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic  # type: ignore[untyped-decorator]
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]`."""

    def code(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, *given), align=8, typ=_VECTOR)

    return _LANES(_MATRIX, types.intp, types.intp), code


@intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Set `matrix[row, column : column + LANES]`."""

    def code(context: Any, builder: Any, _: Any, given: Any) -> None:
        builder.store(given[3], _address(context, builder, *given[:3]), align=8)

    return types.void(_MATRIX, types.intp, types.intp, _LANES), code


@intrinsic  # type: ignore[untyped-decorator]
def times(typing: Any, weight: Any, lanes: Any) -> Any:
    """`weight * lanes`, for one number `weight`."""

    def code(context: Any, builder: Any, _: Any, given: Any) -> Any:
        weights = _VECTOR(None)
        for lane in range(LANES):
            weights = builder.insert_element(weights, given[0], cgutils.int32_t(lane))
        return builder.fmul(weights, given[1])

    return _LANES(types.float64, _LANES), code


@intrinsic  # type: ignore[untyped-decorator]
def plus(typing: Any, left: Any, right: Any) -> Any:
    """`left + right`."""
    return _LANES(_LANES, _LANES), lambda context, builder, _, given: builder.fadd(*given)


def _address(context: Any, builder: Any, matrix: Any, *place: Any) -> Any:
    array = context.make_array(_MATRIX)(context, builder, matrix)
    first = cgutils.get_item_pointer(context, builder, _MATRIX, array, place)
    return builder.bitcast(first, _VECTOR.as_pointer())
