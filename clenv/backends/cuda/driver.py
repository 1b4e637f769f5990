"""A thin layer over the driver API: its errors, the life of its objects, streams and events.

The calls that a launch makes go through ctypes, as cuda.bindings converts each argument each time.
"""

from __future__ import annotations

import ctypes
import importlib
import struct
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from clenv.errors import DriverError
from clenv.launch.ledger import out_of_memory
from clenv.launch.lifetime import Lifetime, forked_after_use
from clenv.launch.marks import Marker
from clenv.log import logged

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
# ctypes passes the result of this on as it is, and converts any other argument on every call.
as_pointer: Callable[[int], Any] = ctypes.c_void_p.from_param
NULL = as_pointer(0)
_NO_TIMING = 2  # CU_EVENT_DISABLE_TIMING
_NOT_READY = 600  # CUDA_ERROR_NOT_READY
_MAX_SPARE_EVENTS = 64
# CU_POINTER_ATTRIBUTE_MEMORY_TYPE, DEVICE_ORDINAL, CONTEXT and IS_MANAGED, and where each one goes.
_POINTER_NAMES, _POINTER_PLACES = struct.pack("4i", 2, 9, 1, 8), struct.Struct("4P")
_ORDER_STREAMS = "make one stream wait for another"
# The functions that came after CUDA 12.0, each with its purpose and the way to do without it.
_NEWER_FUNCTIONS = {
    "cuCtxSetFlags": ("set a context's flags", "leave the flags out"),
    **dict.fromkeys(
        ("cuModuleGetFunctionCount", "cuModuleEnumerateFunctions", "cuFuncGetName"),
        ("list a binary's kernels", "give the program as source"),
    ),
    "cuFuncGetParamInfo": ("find a kernel's parameters", "give the program as source"),
    "cuDeviceGetDevResource": ("partition a GPU", "take the whole GPU"),
}


class _Bindings:
    """cuda.bindings.driver, imported on first use so that `import clenv` does not need it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(importlib.import_module("cuda.bindings.driver"), name)
        setattr(self, name, _if_driver_has(name, found) if name in _NEWER_FUNCTIONS else found)
        return getattr(self, name)


def _if_driver_has(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except RuntimeError:  # the bindings' way to say that the driver lacks it
            purpose, otherwise = _NEWER_FUNCTIONS[name]
            raise DriverError(
                f"CUDA could not {purpose}, as the driver lacks {name}. Update it to release 550 "
                f"(CUDA 12.4) or later, or {otherwise}."
            ) from None

    return call


cu: Any = _Bindings()

# The errors that a kernel causes, after which every call in the process fails.
_FAULTS = {
    "ILLEGAL_ADDRESS",
    "ILLEGAL_INSTRUCTION",
    "MISALIGNED_ADDRESS",
    "INVALID_ADDRESS_SPACE",
    "INVALID_PC",
    "HARDWARE_STACK_ERROR",
    "LAUNCH_FAILED",
    "LAUNCH_TIMEOUT",
    "ASSERT",
}


def failure(status: Any, action: str) -> DriverError:
    """Turn a status into an error that says what to do where that is known."""
    status = cu.CUresult(status)
    name = status.name.removeprefix("CUDA_ERROR_")
    text = (cu.cuGetErrorString(status)[1] or b"unknown error").decode()
    message = f"CUDA could not {action}: {text} ({status.name})."
    if name in _FAULTS:
        message += (
            " A kernel has faulted, and CUDA cannot recover: the process must restart."
            " Run it under compute-sanitizer to find the kernel and the line."
        )
        return logged(DriverError(message))
    return out_of_memory(message) if name == "OUT_OF_MEMORY" else DriverError(message)


def check(result: tuple[Any, ...], action: str) -> Any:
    """Return a call's outputs (one bare, several as a tuple), or raise DriverError."""
    if result[0]:
        raise failure(result[0], action)
    return result[1] if len(result) == 2 else result[1:]


@cache
def raw_function(name: str) -> Any:
    """Return a driver function for ctypes. Its arguments must be ctypes objects or small ints."""
    address = check(cu.cuGetProcAddress(name.encode(), 12000, 0), f"find {name}")[0]
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))


@contextmanager
def current(context: Any) -> Iterator[None]:
    """Make a CUcontext current for a block, and then restore the thread's own."""
    check(cu.cuCtxPushCurrent(context), "make its context current")
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


class DriverObject:
    """A driver object, destroyed on `release()` or with its last reference.

    The object keeps its context alive until then. It cannot do that for an adopted context, so
    `is_lost()` tells whether the application has destroyed the context.
    """

    __slots__ = ("__weakref__", "_token", "is_lost", "raw", "release")

    def __init__(
        self, raw: Any, destroy: Callable[[Any], object], context: DriverObject | None = None
    ) -> None:
        self.raw = raw
        self.is_lost: Callable[[], bool] = context.is_lost if context else _never
        # In a reference cycle, the garbage collector would run a finalizer on `self` before the
        # `__del__` of objects that still need it. It does not track numpy's arrays, so a finalizer
        # on an array runs after all of those.
        self._token = np.empty(0)
        self.release = weakref.finalize(self._token, _destroy, destroy, raw, context)
        self.release.atexit = False  # the driver cleans up after a process by itself


def _destroy(destroy: Callable[[Any], object], raw: Any, context: DriverObject | None) -> None:
    # Statuses are ignored: after a fault every call fails, and there is nothing more to do.
    if forked_after_use():
        return
    if context is None:
        destroy(raw)
    elif not context.is_lost() and not cu.cuCtxPushCurrent(context.raw)[0]:
        destroy(raw)
        cu.cuCtxPopCurrent()


def borrowed(raw: Any) -> DriverObject:
    """Wrap an object that someone else destroys."""
    return DriverObject(raw, lambda _: None)


def _never() -> bool:
    return False


def adopted_context(raw: Any, owner: object, lifetime: Lifetime) -> DriverObject:
    """Wrap an application's context, which it may destroy once the environment is closed.

    Arrays can outlive both, and any use of a destroyed context's handle is undefined. To notice
    that, this allocates one byte in the context and checks its buffer id, which is never reused.
    """
    with current(raw):
        byte = check(cu.cuMemAlloc(1), "allocate memory in the adopted context")
    first_id = _buffer_id(byte)
    find_lifetime = weakref.ref(lifetime)  # finalizers hold `is_lost`, and must not hold the rest

    def is_lost() -> bool:
        is_open = (found := find_lifetime()) and not found.released
        return not is_open and _buffer_id(byte) != first_id

    def free(_: object, _owner: object = owner) -> None:  # keeps the application's objects alive
        if not is_lost() and not cu.cuCtxPushCurrent(raw)[0]:
            cu.cuMemFree(byte)
            cu.cuCtxPopCurrent()

    context = DriverObject(raw, free)
    context.is_lost = is_lost
    return context


def _buffer_id(address: Any) -> int | None:
    status, found = cu.cuPointerGetAttribute(
        cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID, address
    )
    return None if status else int(found)


def primary_context(device: Any) -> DriverObject:
    """Take a reference to a device's primary context."""
    raw = check(cu.cuDevicePrimaryCtxRetain(device), f"open the context of GPU {int(device)}")
    return DriverObject(raw, lambda _: cu.cuDevicePrimaryCtxRelease(device))


def may_release(finalizing: Callable[[], bool] = sys.is_finalizing) -> bool:
    """May a `__del__` call the driver? At exit, the driver cleans up by itself."""
    return not finalizing() and not forked_after_use()


def synchronize(*contexts: int) -> None:
    """Block until all work in some contexts is done, whoever queued it."""
    for context in set(contexts):
        if status := _in_context(as_pointer(context), raw_function("cuCtxSynchronize")):
            raise failure(status, "finish a context's work")


def pointer_attributes(context: int, address: int) -> tuple[int, int, int, int]:
    """Return an address's memory type, device, context and whether it is managed.

    The memory type is 0 if the driver does not know the address. A pool's memory has no context.
    """
    kind, device, managed = ctypes.c_uint(), ctypes.c_int(), ctypes.c_uint()
    owner, at = ctypes.c_void_p(), ctypes.addressof
    places = _POINTER_PLACES.pack(at(kind), at(device), at(owner), at(managed))
    query = raw_function("cuPointerGetAttributes")
    if _in_context(as_pointer(context), query, 4, _POINTER_NAMES, places, as_pointer(address)):
        return 0, 0, 0, 0
    return kind.value, device.value, owner.value or 0, managed.value


class StreamHandle:
    """A stream of clenv's or of another library's, with the context that a default stream needs.

    `value` is the driver's handle as a number, and `pointer` is the same for ctypes. `owner` keeps
    the context alive, and the stream too if clenv made it.
    """

    def __init__(self, context: int, value: int, owner: DriverObject, lifetime: Lifetime) -> None:
        self.context, self.value = context, value or LEGACY_STREAM
        self.owner = owner
        self.lifetime = lifetime
        self.pointer = as_pointer(self.value)
        self.memcpy = self.function("cuMemcpyAsync")
        self._record = self.function("cuEventRecord")
        self._wait = self.function("cuStreamWaitEvent")
        self._synchronize = self.function("cuStreamSynchronize")
        # Events that nothing refers to any more. A new one would cost four driver calls.
        self._spare_events: list[DriverObject] = []

    def function(self, name: str) -> Callable[..., int]:
        """Return a driver function, in a form that works on this stream in any thread."""
        function: Callable[..., int] = raw_function(name)
        if self.value > PER_THREAD_STREAM:  # only the default streams depend on the current context
            return function
        return partial(_in_context, as_pointer(self.context), function)

    def record_event(self) -> CudaEvent:
        """Return an event that follows all the work that is now on the stream."""
        return CudaEvent(self._record_spare(), self._spare_events)

    def _record_spare(self) -> DriverObject:
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = _new_event(self)
        if status := self._record(event.raw, self.pointer):
            raise failure(status, _ORDER_STREAMS)
        return event

    def wait_event(self, event: CudaEvent) -> None:
        """Make this stream's later work wait for an event."""
        if status := self._wait(self.pointer, event.pointer, 0):
            raise failure(status, _ORDER_STREAMS)

    def wait_stream(self, other: StreamHandle) -> None:
        """Make this stream's later work wait for the work that is now on another stream."""
        event = other._record_spare()
        status = self._wait(self.pointer, event.raw, 0)
        other._spare_events.append(event)
        if status:
            raise failure(status, _ORDER_STREAMS)

    def synchronize(self) -> None:
        if status := self._synchronize(self.pointer):
            raise failure(status, "finish a stream's work")


def _in_context(context: object, function: Callable[..., int], *arguments: object) -> int:
    if status := raw_function("cuCtxPushCurrent")(context):
        return int(status)
    try:
        return function(*arguments)
    finally:
        raw_function("cuCtxPopCurrent")(NULL)


def _new_event(stream: StreamHandle) -> DriverObject:
    """Make a CUevent without timing. Its `raw` is a pointer for ctypes."""
    made, create = ctypes.c_void_p(), raw_function("cuEventCreate")
    if status := _in_context(as_pointer(stream.context), create, ctypes.byref(made), _NO_TIMING):
        raise failure(status, _ORDER_STREAMS)
    return DriverObject(as_pointer(made.value or 0), partial(_destroy_event, stream.owner))


def _destroy_event(owner: DriverObject, pointer: object) -> None:
    if not owner.is_lost():
        raw_function("cuEventDestroy")(pointer)


class CudaEvent:
    """A point in a stream's work. Once this is dropped, its stream may record the CUevent again."""

    __slots__ = ("_event", "_spares", "pointer")

    def __init__(self, event: DriverObject, spares: list[DriverObject]) -> None:
        self._event, self._spares, self.pointer = event, spares, event.raw

    def is_done(self) -> bool:
        return bool(raw_function("cuEventQuery")(self.pointer) != _NOT_READY)

    def wait(self) -> None:
        if status := raw_function("cuEventSynchronize")(self.pointer):
            raise failure(status, "wait for a stream's work")

    def __del__(self, most: int = _MAX_SPARE_EVENTS) -> None:  # at exit, globals may be gone
        if len(self._spares) < most:
            self._spares.append(self._event)


class CudaMarker(Marker):
    """An event on a stream. After a kernel's fault, the driver reports it for every event."""

    def done(self) -> bool:
        status = raw_function("cuEventQuery")(self.event.pointer)
        if status and status != _NOT_READY:
            raise failure(status, "finish the work before a mark")
        return not status

    def wait(self) -> None:
        self.event.wait()
