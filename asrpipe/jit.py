"""How kernels are compiled: free of the GIL, and once per install."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

# Widens an integer inside a kernel, where int() would leave an int32 as it is and so compile callees twice.
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def kernel(function: F, **options: Any) -> F:
    options = {"nogil": True, "error_model": "numpy", "_nrt": True, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package nor the user's cache folder can be written
        return numba.njit(cache=False, **options)(function)


def inner_kernel(function: F) -> F:
    """One that neither makes nor returns an array, and so can skip the atomic reference counts on its arguments."""
    return kernel(function, _nrt=False)


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """In a kernel: start to bring `array[index]` into the cache. The index need not be in range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(data, [context.cast(builder, arguments[1], index, numba.int64)])
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
        builder.call(function, [builder.bitcast(address, pointer), int32(0), int32(3), int32(1)])  # to read; data

    return numba.void(array, index), generate


prefetch: Any = _prefetch


@kernel
def with_room(array: np.ndarray, size: int) -> np.ndarray:
    """The array, or a longer one that begins with it."""
    if size <= len(array):
        return array
    longer = np.empty(2 * size, array.dtype)
    for index in range(len(array)):
        longer[index] = array[index]
    return longer
