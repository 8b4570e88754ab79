"""Numba decorators and helpers for kernels: compiled functions that release the GIL, and are cached on disk."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from asrpipe import __version__

F = TypeVar("F", bound=Callable[..., Any])

# Widens an integer to int64 inside a kernel, where int() would keep an int32 and so compile callees twice.
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]

# The arguments of llvm.prefetch that follow the address.
_PREFETCH_FOR_READING = 0
_PREFETCH_HIGHEST_LOCALITY = 3
_PREFETCH_DATA_CACHE = 1


def kernel(function: F, **options: Any) -> F:
    """Compile a function with numba on its first call. As in numpy, a division by zero does not raise."""
    # numba names its cache files after this. Those that another release left behind may name classes that are gone.
    function.__qualname__ += "_v" + __version__.replace(".", "_")
    options = {"nogil": True, "error_model": "numpy", "_nrt": True, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package nor the user's cache folder can be written
        return numba.njit(cache=False, **options)(function)


def inner_kernel(function: F) -> F:
    """Compile a kernel that neither allocates nor returns an array.

    Such a kernel can do without numba's runtime, and so skips the atomic reference counts on its arguments.
    """
    return kernel(function, _nrt=False)


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start to load `array[index]` into the CPU's cache, from inside a kernel. The index need not be in range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array_value, index_value = arguments  # LLVM values, whereas `array` and `index` are their numba types
        data = context.make_array(array)(context, builder, array_value).data
        offset = context.cast(builder, index_value, index, numba.int64)
        address = builder.gep(data, [offset])
        byte_pointer = ir.IntType(8).as_pointer()
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [byte_pointer, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], function_type)
        hints = [int32(_PREFETCH_FOR_READING), int32(_PREFETCH_HIGHEST_LOCALITY), int32(_PREFETCH_DATA_CACHE)]
        builder.call(function, [builder.bitcast(address, byte_pointer), *hints])

    return numba.void(array, index), generate


prefetch: Any = _prefetch  # typed as Any because callers do not pass the typing context


@kernel
def ensure_capacity(array: np.ndarray, size: int) -> np.ndarray:
    """The array itself if it has at least `size` items, and otherwise a longer copy whose tail is uninitialised."""
    if size <= len(array):
        return array
    longer = np.empty(2 * size, array.dtype)
    for index in range(len(array)):
        longer[index] = array[index]
    return longer
