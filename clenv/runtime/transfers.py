"""Copies between the host and a device, with the checks that both APIs share.

numpy is imported here, on the first transfer, so that reading a file does not pay for it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from clenv.backends.geometry import whole_numbers
from clenv.backends.kernel import Refusal
from clenv.backends.protocol import Context
from clenv.errors import LaunchError

ArrayType = tuple[tuple[int, ...], np.dtype[Any]]


def array_type(shape: object, dtype: DTypeLike) -> ArrayType:
    """Check a shape and a dtype for a device array."""
    sizes = whole_numbers(shape)
    if sizes is None or min(sizes, default=0) < 0:
        raise LaunchError(f"a shape is whole numbers from 0, such as (3, 4), not {shape!r}.")
    try:
        element = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise LaunchError(f"{dtype!r} is not a dtype. Use one such as np.float32.") from None
    if element.hasobject or not element.itemsize or not element.isnative:
        raise LaunchError(f"a device cannot hold {element!r}. Use numbers, or structs of them.")
    if math.prod(sizes) * element.itemsize >= 2**63:
        raise LaunchError(f"no device can hold an array of shape {sizes}. Check the shape.")
    base = element.base
    # Launches know a number's dtype by its identity.
    return sizes + element.shape, np.dtype(base.name) if base.kind in "biufc" else base


def pinned(context: Context, queue: int, shape: object, dtype: DTypeLike) -> NDArray[Any]:
    """Allocate a numpy array in page-locked memory."""
    sizes, element = array_type(shape, dtype)
    size = math.prod(sizes) * element.itemsize
    return context.pinned(queue, max(size, 1))[:size].view(element).reshape(sizes)


def to_device(context: Context, queue: int, host: ArrayLike) -> Any:
    """Copy to a new device array, and wait."""
    source = _contiguous(host)
    array = context.empty(queue, *array_type(source.shape, source.dtype))
    if source.size:
        context.copy(queue, array, source)
        context.finish(queue)
    return array


def to_host(context: Context, queue: int, array: Any) -> NDArray[Any]:
    """Copy to a new numpy array."""
    host = np.empty(*_inspect(context, queue, array, "to_host(): the argument"))
    if host.size:
        context.copy(queue, host, array)
    return host


def copy(context: Context, queue: int, target: Any, source: Any) -> None:
    """Copy between arrays that exist."""
    if isinstance(target, np.ndarray):
        if not (target.flags.c_contiguous and target.flags.writeable):
            raise LaunchError("copy(): a target on the host must be writable and C-contiguous.")
        wanted: ArrayType = target.shape, target.dtype
    else:
        wanted = _inspect(context, queue, target, "copy(): the target")
    if isinstance(source, np.ndarray) and not isinstance(target, np.ndarray):
        source = _contiguous(source)
        given: ArrayType = source.shape, source.dtype
    else:
        given = _inspect(context, queue, source, "copy(): the source")
    if given != wanted:
        raise LaunchError(
            f"copy(): the target is {wanted[1]} of shape {wanted[0]}, and the source {given[1]} "
            f"of shape {given[0]}. They must be the same: nothing is converted."
        )
    if math.prod(wanted[0]) and target is not source:
        context.copy(queue, target, source)


def _inspect(context: Context, queue: int, array: Any, what: str) -> ArrayType:
    try:
        return context.inspect(queue, array)
    except Refusal as refusal:
        raise LaunchError(f"{what} {refusal}.") from None


def _contiguous(host: ArrayLike) -> NDArray[Any]:
    """Return the same values in C order and this machine's byte order."""
    try:
        array = np.asarray(host)
    except (TypeError, ValueError) as error:
        raise LaunchError(f"to_device() needs a host array: {error}") from None
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.asarray(array, dtype, order="C")
