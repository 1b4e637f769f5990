"""The methods of `EnvInfo` that allocate, fill and copy arrays, and their checks."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from clenv.backends.protocol import Context
from clenv.devices.facts import DeviceFacts
from clenv.errors import LaunchError
from clenv.launch.arrays import AnyArray, DeviceArray, free_unused_memory
from clenv.launch.commands import CommandInfo
from clenv.launch.config import whole_numbers
from clenv.launch.kernel import Extent
from clenv.launch.lifetime import check_not_recording, is_recording
from clenv.launch.pinned import pinned_block_of, wait_if_pinned
from clenv.launch.torch_compile import not_traced
from clenv.launch.values import ArgumentError, item_packer
from clenv.programs.reflection.dtypes import in_native_order
from clenv.runtime.staged_copies import (
    BETWEEN_CONTEXTS,
    TO_DEVICE,
    TO_HOST,
    WITHIN_DEVICE,
    ArrayType,
    CopyEnd,
    copy_across,
    locate,
    upload,
)

SMALL_UPLOAD = 1 << 20  # up to this size, an upload is staged in pinned memory and does not wait
LARGE_COPY = 16 << 20  # from this size, copying in several threads is faster
_HOST_COPY = "copy() with a host array"
# A cache of the numeric dtypes that passed the checks, keyed by what the caller gave.
_number_types: dict[object, np.dtype[Any]] = {}


@not_traced
class ArrayCalls(ABC):
    """The part of `EnvInfo` that makes and copies arrays."""

    __slots__ = ()
    queue_indices: tuple[int, ...]

    _name: str

    @property
    @abstractmethod
    def _program_name(self) -> str: ...

    @property
    @abstractmethod
    def _context(self) -> Context: ...

    @property
    @abstractmethod
    def facts(self) -> DeviceFacts: ...

    def empty(self, shape: Extent, dtype: DTypeLike) -> DeviceArray:
        """Allocate a device array, leaving its contents undefined."""
        sizes, element = array_type(shape, dtype)
        context, handle = self._context, self._name or self._program_name
        array = context.empty(self.queue_indices[0], sizes, element, handle)
        lifetime = context.lifetime
        # Clear it now and not at its first use, as another library may write a part of it first.
        if lifetime.watchers and lifetime.clears_memory() and array.size and not is_recording():
            info = self._command_info("clear", array.nbytes)._replace(internal=True)
            lifetime.call(context.fill, info, array, b"\0")
        return array

    def zeros(self, shape: Extent, dtype: DTypeLike) -> DeviceArray:
        """Allocate a device array of zeros. The call does not wait for the device."""
        context, array = self._context, self.empty(shape, dtype)
        if size := array.nbytes:
            context.lifetime.call(context.fill, self._command_info("fill", size), array, b"\0")
        return array

    def fill(self, array: AnyArray, value: Any) -> None:
        """Set every item to a value, without waiting. The value is checked like a kernel's."""
        context = self._context
        shape, dtype = self._inspect(context, array, "fill(): the array")
        try:
            if in_native_order(dtype) is not dtype:
                raise ArgumentError(
                    "cannot be written to an array whose bytes are in the other order"
                )
            if dtype.names and isinstance(value, tuple | list):
                if dtype.names[len(value) :] == ("padding0",):  # as in pyopencl's float3
                    value = [*value, 0]
                if len(value) == len(dtype.names):
                    value = dict(zip(dtype.names, value, strict=True))
            item = item_packer(dtype)(value)
        except ArgumentError as error:
            raise LaunchError(f"fill(): the value {error}.") from None
        if size := math.prod(shape) * dtype.itemsize:
            info = self._command_info("fill", size)
            _transfer("fill", context, context.fill, info, array, _fill_pattern(item))

    def pinned(self, shape: Extent, dtype: DTypeLike) -> NDArray[Any]:
        """Allocate a numpy array in page-locked memory, which `copy` can use without waiting."""
        context, queue = self._context, self.queue_indices[0]
        sizes, element = array_type(shape, dtype)
        size = math.prod(sizes) * element.itemsize
        memory = context.lifetime.call(context.pinned, queue, max(size, 1))
        return memory[:size].view(element).reshape(sizes)

    def to_device(self, host: ArrayLike) -> DeviceArray:
        """Copy host data to a new device array, which any queue may then use.

        The host data may be changed at once. Up to 1 MiB, this does not wait for the device.
        """
        check_not_recording("to_device()")
        context, source = self._context, _contiguous(host)
        array = self.empty(source.shape, source.dtype)
        info = self._command_info(TO_DEVICE, source.nbytes)
        if source.nbytes > SMALL_UPLOAD:
            context.lifetime.call(self._copy_and_wait, context, info, array, source, True)
        elif source.size:
            context.lifetime.call(upload, context, info, array, source)
        return array

    def to_host(self, array: AnyArray) -> NDArray[Any]:
        """Wait for the work on this handle's queues, then copy a device array to a numpy array."""
        check_not_recording("to_host()")
        context = self._context
        wanted = self._inspect(context, array, "to_host(): the argument")
        try:
            host = np.empty(*wanted)
        except MemoryError:  # a CPU device's pool holds host memory, so emptying pools may help
            free_unused_memory()
            host = np.empty(*wanted)
        # The copy itself waits for the first queue, but an empty array is not copied.
        for queue in self.queue_indices[1:] if host.size else self.queue_indices:
            context.finish(queue)
        if host.size:
            info = self._command_info(TO_HOST, host.nbytes)
            context.lifetime.call(self._copy_and_wait, context, info, host, array)
        if context.lifetime.watchers:
            context.lifetime.waited(self.queue_indices[0])
        return host

    def copy(self, target: AnyArray, source: AnyArray) -> None:
        """Queue a copy from `source` to `target`, which must have the same shape and dtype.

        One of the two may be a numpy array, and then the call waits for the copy unless that array
        is from `pinned`. Device arrays may belong to any open contexts, on either API. Between two
        contexts the call waits for the source, unless both contexts are CUDA's.
        """
        context, direction = self._context, WITHIN_DEVICE
        if isinstance(target, np.ndarray):
            check_not_recording(_HOST_COPY)
            if not (target.flags.c_contiguous and target.flags.writeable):
                raise LaunchError("copy(): a target on the host must be writable and C-contiguous.")
            wanted: ArrayType = target.shape, target.dtype
            given, direction = self._inspect(context, source, "copy(): the source"), TO_HOST
        elif isinstance(source, np.ndarray):
            check_not_recording(_HOST_COPY)
            wanted, direction = self._inspect(context, target, "copy(): the target"), TO_DEVICE
            source = _contiguous(source)
            given = source.shape, source.dtype
        else:
            queue = self.queue_indices[0]
            try:
                wanted, given = context.lifetime.call(_types_of, context, queue, target, source)
            except ArgumentError:
                direction = BETWEEN_CONTEXTS  # unless `_copy_across` finds something else wrong
        if direction == BETWEEN_CONTEXTS:
            self._copy_across(target, source)
        elif (size := _copied_bytes(wanted, given)) and target is not source:
            info = self._command_info(direction, size)
            host = target if direction == TO_HOST else source
            if direction == WITHIN_DEVICE or pinned_block_of(host):
                _transfer("copy", context, context.copy, info, target, source)
            else:
                _transfer("copy", context, self._copy_and_wait, context, info, target, source)

    def _copy_and_wait(
        self, context: Context, info: CommandInfo, target: Any, source: Any, is_new: bool = False
    ) -> None:
        """Copy between the host and a device array, which nothing else uses if `is_new`."""
        host, array = (target, source) if info.name == TO_HOST else (source, target)
        if host.nbytes >= LARGE_COPY and not pinned_block_of(host):
            from clenv.runtime import large_copies

            if threads := large_copies.thread_count(self.facts):
                return large_copies.copy(context, info, array, host, threads, is_new)
        return context.copy(info, target, source, True)

    def _copy_across(self, target_array: Any, source_array: Any) -> None:
        own, handle = (self._context, self.queue_indices[0]), self._name or self._program_name
        target = _locate("target", target_array, own)
        source = _locate("source", source_array, (target.context, target.queue), own)
        check_not_recording("copy() with an array of another context")
        if not (size := _copied_bytes(target.type, source.type)) or target_array is source_array:
            return
        to, start = target.context, source.context
        if to is start:
            info = CommandInfo(WITHIN_DEVICE, handle, target.queue, copied=size)
            _transfer("copy", own[0], to.lifetime.call, to.copy, info, target_array, source_array)
            in_both_queues = False
        else:
            in_both_queues = _transfer("copy", own[0], copy_across, handle, size, target, source)
        # `finish` and marks must cover the copy, so wait here if it is not in this handle's queue.
        if to is not own[0] and not (in_both_queues and start is own[0]):
            to.finish(target.queue)

    def finish(self) -> None:
        """Block until this handle's queues are empty."""
        context = self._context
        for queue in self.queue_indices:
            context.finish(queue)

    def _command_info(self, name: str, size: int) -> CommandInfo:
        return CommandInfo(name, self._name or self._program_name, self.queue_indices[0], "", size)

    def _inspect(self, context: Context, array: Any, what: str) -> ArrayType:
        try:
            return context.lifetime.call(context.shape_and_dtype, self.queue_indices[0], array)
        except ArgumentError as error:
            raise LaunchError(f"{what} {error}.") from None


def _transfer(call: str, context: Context, function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return context.lifetime.call(function, *arguments)
    except ArgumentError as error:
        raise LaunchError(f"{call}(): the array {error}.") from None


def _types_of(
    context: Context, queue: int, target: Any, source: Any
) -> tuple[ArrayType, ArrayType]:
    return context.shape_and_dtype(queue, target), context.shape_and_dtype(queue, source)


def _locate(role: str, array: Any, *preferred: tuple[Context, int]) -> CopyEnd:
    try:
        return locate(array, *preferred)
    except ArgumentError as error:
        raise LaunchError(f"copy(): the {role} {error}.") from None


def _copied_bytes(target: ArrayType, source: ArrayType) -> int:
    if source != target:
        raise LaunchError(
            f"copy(): the target is {target[1]} of shape {target[0]}, and the source "
            f"{source[1]} of shape {source[0]}. They must be the same: nothing is converted."
        )
    return math.prod(target[0]) * target[1].itemsize


def array_type(shape: Any, dtype: Any) -> ArrayType:
    """Check a shape and a dtype for a device array. A subarray dtype's shape joins the array's."""
    sizes = shape if type(shape) is tuple else (shape,)
    count = 1
    for size in sizes:
        if type(size) is not int or size < 0:
            count = math.prod(sizes := _checked_shape(shape))
            break
        count *= size
    try:
        element = _number_types[dtype]
    except (KeyError, TypeError):
        element = _checked_dtype(dtype)
    if count * element.itemsize >= 2**63:
        raise LaunchError(f"no device can hold an array of shape {sizes}. Check the shape.")
    return (sizes + element.shape, element.base) if element.ndim else (sizes, element)


def _checked_shape(shape: object) -> tuple[int, ...]:
    sizes = whole_numbers(shape)
    if sizes is None or min(sizes, default=0) < 0:
        raise LaunchError(f"a shape is whole numbers from 0, such as (3, 4), not {shape!r}.")
    return sizes


def _checked_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        element: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise LaunchError(f"{dtype!r} is not a dtype. Use one such as np.float32.") from None
    if element.hasobject or not element.itemsize or in_native_order(element) is not element:
        raise LaunchError(f"a device cannot hold {element!r}. Use numbers, or structs of them.")
    if element.kind in "biufc" and isinstance(dtype, str | type | np.dtype):
        return _number_types.setdefault(dtype, np.dtype(element.name))
    return element


def _fill_pattern(item: bytes) -> bytes:
    """Return the shortest pattern whose repeats make `item`. Drivers limit a pattern's size."""
    return item[: (item + item).index(item, 1)]


def _contiguous(host: ArrayLike) -> NDArray[Any]:
    """Return the same values in C order and this machine's byte order."""
    if hasattr(host, "map_to_host"):  # pyopencl's array, which numpy does not refuse
        raise LaunchError("to_device() needs a host array. For a device array, use copy().")
    try:
        array = np.asarray(host)
    except (TypeError, ValueError) as error:
        raise LaunchError(f"to_device() needs a host array: {error}") from None
    dtype = in_native_order(array.dtype)
    if dtype is not array.dtype or not array.flags.c_contiguous:
        wait_if_pinned(array)
    return np.asarray(array, dtype, order="C")
