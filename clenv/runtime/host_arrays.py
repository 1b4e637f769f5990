"""Shapes, dtypes and host data in the form that backends take.

numpy is imported here, on the first transfer, so that reading a file does not pay for it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from clenv.backends.geometry import whole_numbers
from clenv.errors import LaunchError


def array_type(shape: object, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Check a shape and a dtype for a device array."""
    sizes = whole_numbers(shape)
    if sizes is None or min(sizes, default=0) < 0:
        raise LaunchError(f"a shape is whole numbers from 0, such as (3, 4), not {shape!r}.")
    try:
        element = np.dtype(dtype)
    except TypeError:
        raise LaunchError(f"{dtype!r} is not a dtype. Use one such as np.float32.") from None
    if element.hasobject or not element.itemsize or not element.isnative:
        raise LaunchError(f"a device cannot hold {element!r}. Use numbers, or structs of them.")
    if math.prod(sizes) * element.itemsize >= 2**63:
        raise LaunchError(f"no device can hold an array of shape {sizes}. Check the shape.")
    return sizes + element.shape, element.base


def contiguous(host: ArrayLike) -> NDArray[Any]:
    """Return the same values in C order and this machine's byte order."""
    try:
        array = np.asarray(host)
    except (TypeError, ValueError) as error:
        raise LaunchError(f"to_device() needs a host array: {error}") from None
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    array_type(array.shape, array.dtype)
    return array
