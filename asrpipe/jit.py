"""How kernels are compiled: free of the GIL, and once per install."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

# Widens an integer inside a kernel, where int() would leave an int32 as it is and so compile callees twice.
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def kernel(function: F, **options: Any) -> F:
    options = {"nogil": True, "error_model": "numpy", "_nrt": True} | options
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package nor the user's cache folder can be written
        return numba.njit(cache=False, **options)(function)


def inner_kernel(function: F) -> F:
    """One that neither makes nor returns an array, and so can skip the atomic reference counts on its arguments."""
    return kernel(function, _nrt=False)


@kernel
def with_room(array: np.ndarray, size: int) -> np.ndarray:
    """The array, or a longer one that begins with it."""
    if size <= len(array):
        return array
    longer = np.empty(2 * size, array.dtype)
    for index in range(len(array)):
        longer[index] = array[index]
    return longer
