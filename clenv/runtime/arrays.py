"""A handle's calls on arrays, with the checks that both APIs share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from clenv.backends.protocol import Context
from clenv.errors import LaunchError
from clenv.launch.array_types import AnyArray, DeviceArray
from clenv.launch.geometry import whole_numbers
from clenv.launch.kernel import Extent
from clenv.launch.launcher import Refusal
from clenv.runtime.recording import is_recording

ArrayType = tuple[tuple[int, ...], np.dtype[Any]]


class ArrayCalls(ABC):
    """The part of `EnvInfo` that makes and copies arrays."""

    __slots__ = ()
    queue_indices: tuple[int, ...]

    @property
    @abstractmethod
    def _context(self) -> Context: ...

    def empty(self, shape: Extent, dtype: DTypeLike) -> DeviceArray:
        """Allocate a device array, leaving its contents undefined."""
        return self._context.empty(self.queue_indices[0], *array_type(shape, dtype))

    def pinned(self, shape: Extent, dtype: DTypeLike) -> NDArray[Any]:
        """Allocate a numpy array in page-locked memory, which `copy` can use without waiting."""
        context, queue = self._context, self.queue_indices[0]
        sizes, element = array_type(shape, dtype)
        size = math.prod(sizes) * element.itemsize
        return context.pinned(queue, max(size, 1))[:size].view(element).reshape(sizes)

    def to_device(self, host: ArrayLike) -> DeviceArray:
        """Copy host data to a new device array. When this returns, any queue may use it."""
        context, queue = self._unrecorded("to_device()"), self.queue_indices[0]
        source = _contiguous(host)
        array = context.empty(queue, *array_type(source.shape, source.dtype))
        if source.size:
            context.copy(queue, array, source)
            context.finish(queue)
        return array

    def to_host(self, array: AnyArray) -> NDArray[Any]:
        """Wait for the work on this handle's queues, then copy a device array to a numpy one."""
        context, queue = self._unrecorded("to_host()"), self.queue_indices[0]
        self.finish()
        host = np.empty(*_inspect(context, queue, array, "to_host(): the argument"))
        if host.size:
            context.copy(queue, host, array)
        return host

    def copy(self, target: AnyArray, source: AnyArray) -> None:
        """Queue a copy between arrays of one shape and dtype, of which one may be on the host.

        It waits only for a host array that is not from `pinned`.
        """
        context, queue = self._unrecorded("copy()"), self.queue_indices[0]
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
                f"copy(): the target is {wanted[1]} of shape {wanted[0]}, and the source "
                f"{given[1]} of shape {given[0]}. They must be the same: nothing is converted."
            )
        if math.prod(wanted[0]) and target is not source:
            context.copy(queue, target, source)

    def finish(self) -> None:
        """Block until this handle's queues are empty."""
        context = self._context
        for queue in self.queue_indices:
            context.finish(queue)

    def _unrecorded(self, call: str) -> Context:
        """Stop a call that would run now, ahead of the launches that were written before it."""
        context = self._context
        if context.lifetime.detour and is_recording(context, self.queue_indices[0]):
            raise LaunchError(f"{call} cannot be recorded. Move it out of the record() block.")
        return context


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
