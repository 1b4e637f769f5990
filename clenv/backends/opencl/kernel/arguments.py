"""Checks and sets an OpenCL kernel's arguments: buffers, images, samplers and local memory."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from clenv.backends.opencl.compile.wrappers import Wrapper
from clenv.backends.opencl.kernel import templates
from clenv.backends.opencl.memory.array import (
    OpenCLArray,
    check_context,
    checked_access_log,
    memory_of,
)
from clenv.backends.opencl.memory.order import SVM_POINTER, OpenCLAccessLog, SubBuffers
from clenv.backends.opencl.queue import OpenCLQueueState
from clenv.launch.arrays import ArrayChecker, not_a_device_array, not_contiguous
from clenv.launch.codegen import ArgumentBinder, function_binder, rejecting_binder
from clenv.launch.launcher import NeedsVariant
from clenv.launch.values import ArgumentError, describe, pack_untyped
from clenv.programs.reflection.signature import ParameterInfo

# pyopencl's set_arg tries each kind of argument in turn, and takes microseconds to reach bytes.
# Before 2026.1.3 it takes no None.
PRIVATE_SETTERS = hasattr(cl.Kernel, "_set_arg_buf") and hasattr(cl.Kernel, "_set_arg_null")

_REQUIRED_TYPES: dict[str, type] = {
    "local": cl.LocalMemory,
    "image": cl.Image,
    "sampler": cl.Sampler,
}
_MAX_SUB_BUFFERS = 1024


def value_setter(kernel: Any, index: int, form: str) -> Callable[..., object]:
    """Return the function that sets an argument to values packed in a format of `struct`."""
    set_bytes = kernel._set_arg_buf if PRIVATE_SETTERS else kernel.set_arg  # noqa: SLF001
    if form.endswith("s"):
        return partial(set_bytes, index)
    pack = struct.Struct(f"={form}").pack
    if len(form) == 1:
        return lambda number: set_bytes(index, pack(number))
    return lambda *lanes: set_bytes(index, pack(*lanes))


class LocalMemoryArguments:
    """Sets a launch's `pyopencl.LocalMemory` arguments, which share `available` bytes."""

    def __init__(self, kernel: Any, available: int) -> None:
        self._kernel, self._available, self._sizes = kernel, available, [0] * kernel.num_args

    def read(self, index: int, is_declared_local: bool, memory: cl.LocalMemory) -> None:
        size, sizes = memory.size, self._sizes
        # set_arg is slow for local memory, so it is skipped while the size stays the same.
        if not (is_declared_local and size and size == sizes[index]):
            self._kernel.set_arg(index, memory)
            sizes[index] = size
        # PoCL 3 aborts the process when local memory runs out.
        if (lacking := sum(sizes[: index + 1]) - self._available) > 0:
            raise ArgumentError(f"needs {lacking} more bytes of local memory than there are")


class PointerOffsets:
    """Sets the offsets that a wrapper adds to its pointers. `values` has one for each parameter."""

    def __init__(self, kernel: Any, count: int, wrapper: Wrapper) -> None:
        self.wrapper, self.values = wrapper, [0] * count
        self._setters = {
            index: value_setter(kernel, count + position, "Q")
            for position, index in enumerate(wrapper.pointers)
        }
        for setter in self._setters.values():
            setter(0)

    def set(self, index: int, offset: int) -> None:
        if self.values[index] != offset:
            self._setters[index](offset)
            self.values[index] = offset


class ObjectParameter:
    """Binds a parameter that takes an OpenCL object, or whose type the compiler did not report.

    The templates call it, as `$parameter`, for whatever they do not check inline. `offsets` is None
    unless `kernel` is a wrapper. `find_wrapper` returns a wrapper, or the reason why there is none.
    `svm` has the indices of the parameters for which this kernel object takes SVM pointers.
    """

    def __init__(
        self,
        kernel: Any,
        index: int,
        parameter: ParameterInfo | None,
        queue_state: OpenCLQueueState,
        retained: list[Any],
        offsets: PointerOffsets | None,
        find_wrapper: Callable[[], Wrapper | str],
        svm: frozenset[int],
    ) -> None:
        self._offsets, self._find_wrapper, self._svm = offsets, find_wrapper, svm
        # A device loads a number or a vector whole, and a misaligned load may end the process.
        self._alignment = 1
        if parameter and parameter.dtype:
            self._alignment = parameter.size or 1
        self._kernel, self._index = kernel, index
        self._queue_state, self._retained = queue_state, retained
        self._declared = "opaque" if parameter is None else parameter.kind
        self._writes = parameter is None or not parameter.const
        self._checker = ArrayChecker(None if self._declared == "opaque" else parameter)
        self._buffer_alignment = queue_state.device.mem_base_addr_align // 8
        self._set_arg = partial(kernel.set_arg, index)
        self.checked_dtype: object = None  # the last dtype that passed, and needs no new check

    def binder(self, kind: type, local: LocalMemoryArguments) -> ArgumentBinder:
        declared, queue_state = self._declared, self._queue_state
        if (required := _REQUIRED_TYPES.get(declared)) and not issubclass(kind, required):
            wanted = f"needs a pyopencl.{required.__name__}"
            return rejecting_binder(lambda value: ArgumentError(f"{wanted}, not {describe(value)}"))
        if issubclass(kind, cl.Image | cl.LocalMemory | cl.Sampler | cl.CommandQueue):
            if declared == "pointer":
                return rejecting_binder(not_a_device_array)
            if issubclass(kind, cl.LocalMemory):
                return function_binder(partial(local.read, self._index, declared == "local"))
            if not issubclass(kind, cl.Image):
                return function_binder(self._set_arg)
        if issubclass(kind, (Array, cl.MemoryObjectHolder, SVM_POINTER)):
            names = {
                "$parameter": self,
                "set_arg": self._kernel.set_arg,
                "context": queue_state.context,
            }
            # These two are set inline, which is right only where the kernel takes a buffer.
            is_buffer = issubclass(kind, cl.MemoryObject) and self._index not in self._svm
            is_ours = issubclass(kind, OpenCLArray) and self._index not in self._svm
            names["$is_plain_buffer"] = is_buffer and not self._offsets
            if is_ours and self._offsets:
                read, names["offsets"] = templates.CLENV_ARRAY_IN_WRAPPER, self._offsets.values
            elif is_ours:
                read = templates.CLENV_ARRAY
            elif issubclass(kind, Array):
                read = templates.FOREIGN_ARRAY
            else:
                read = templates.MEMORY_OBJECT
            return ArgumentBinder(templates.memory_template(read, self._writes), names)
        if kind is type(None):
            return function_binder(self._read_null)
        if declared != "opaque":
            return rejecting_binder(not_a_device_array)
        put = value_setter(self._kernel, self._index, "s")
        return function_binder(lambda value: put(pack_untyped(value)))

    def _check_svm(self, is_svm: bool) -> None:
        """Change to a new kernel object if this parameter goes from SVM to a buffer, or back.

        NVIDIA's driver (580) refused a launch on a buffer that followed a launch on an SVM pointer.
        """
        if is_svm != (self._index in self._svm):
            raise NeedsVariant(self._offsets and self._offsets.wrapper, self._svm ^ {self._index})

    def _set(self, memory: Any, offset: int = 0) -> Any:
        self._check_svm(isinstance(memory, SVM_POINTER))
        self._set_arg(memory)
        if self._offsets:
            self._offsets.set(self._index, offset)
        return memory

    def _read_null(self, _: object) -> None:
        self._check_svm(False)
        if self._offsets:
            self._offsets.set(self._index, 0)
        if PRIVATE_SETTERS:
            self._kernel._set_arg_null(self._index)  # noqa: SLF001
        else:
            self._set_arg(None)

    def read_memory(self, memory: Any) -> OpenCLAccessLog:
        """Check and set a buffer, an image or an SVM pointer, and return its log."""
        log = checked_access_log(memory, self._queue_state, self._retained)
        self._set(memory)
        return log

    def read_array(self, array: Any) -> tuple[OpenCLAccessLog, Any, list[cl.Event]]:
        """Check and set an array. Return its log, the memory that is passed, and its events."""
        if array.dtype is not self.checked_dtype:
            self.checked_dtype = self._checker.check(array.dtype, array.shape)
        if not array.flags.c_contiguous:
            raise not_contiguous(array.flags.f_contiguous)
        memory, events = memory_of(array)
        if memory is None:  # an empty array has no memory to order work by
            check_context(array, self._queue_state.context)
            self._read_null(array)
            return OpenCLAccessLog(self._queue_state.context), None, []
        log = checked_access_log(array, self._queue_state, self._retained)
        if isinstance(array, OpenCLArray) and isinstance(memory, cl.Buffer):
            array.clenv_log = log
        return log, self.set_slice(array, log), events

    def set_slice(self, array: Any, log: OpenCLAccessLog) -> Any:
        """Set an array that may start inside its buffer, and return the memory that is passed."""
        memory = memory_of(array)[0]
        if not (array.offset and array.size):
            return self._set(memory)
        if array.offset % self._alignment:
            raise ArgumentError(
                f"starts {array.offset} bytes into its buffer, and its type needs an alignment of "
                f"{self._alignment} bytes. Slice at a multiple of that, or pass a copy"
            )
        if isinstance(memory, SVM_POINTER):
            return self._set(cl.SVM(np.asarray(memory.buf)[array.offset :]))
        # Constant buffers have a size limit, so a constant parameter gets a sub-buffer instead.
        if self._offsets and self._index not in self._offsets.wrapper.constant:
            return self._set(memory, array.offset)
        start, alignment = array.offset + memory.offset, self._buffer_alignment
        if (excess := start % alignment) and not self._offsets:
            if isinstance(wrapper := self._find_wrapper(), str):
                raise ArgumentError(
                    f"is a view with an offset of {start} bytes. This device needs an alignment of "
                    f"{alignment} bytes, and clenv cannot add the offset in the kernel, because "
                    f"{wrapper}. Slice at a multiple of that alignment, or pass a copy"
                )
            raise NeedsVariant(wrapper)
        return self._set(_sub_buffer(memory, log, start - excess, array.nbytes + excess), excess)


def _sub_buffer(memory: Any, log: OpenCLAccessLog, start: int, size: int) -> cl.Buffer:
    # Sub-buffers are cached, since releasing one makes NVIDIA's driver wait for the device.
    if log.sub_buffers is None:
        log.sub_buffers = SubBuffers()
    if (part := log.sub_buffers.get((start, size))) is None:
        whole: Any = cl.Buffer.from_int_ptr((memory.associated_memobject or memory).int_ptr)
        if len(log.sub_buffers) >= _MAX_SUB_BUFFERS:
            log.sub_buffers.popitem()  # the newest, as in `SubBuffers`
        part = log.sub_buffers[start, size] = whole.get_sub_region(start, size)
    return part
