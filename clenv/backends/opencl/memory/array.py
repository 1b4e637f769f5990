"""clenv's arrays on OpenCL: pyopencl arrays that notice when their memory is handed out.

The properties here look at their caller's stack frame to tell who wants the memory. A wrapper or a
helper between the caller and `sys._getframe(1)` would break that.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn, Self

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from clenv.backends.opencl.driver import belongs_to
from clenv.backends.opencl.memory.order import SVM_POINTER, OpenCLAccessLog, access_log_of
from clenv.backends.opencl.queue import OpenCLQueueState
from clenv.launch.arrays import in_another_context, not_picklable
from clenv.launch.lifetime import check_not_recording

# The prefixes of the file names of pyopencl's code, including the kernel callers that it generates.
_PYOPENCL_FILES = (str(Path(cl.__file__).with_name("_"))[:-1], "<pyopencl", "<generated")
_PYOPENCL_WORK = "pyopencl's work on an array, or taking its buffer,"
# pyopencl's functions that read an array's memory only to make an array or a view of it.
_VIEW_FUNCTIONS = {"__init__", "_new_with_changes", "with_queue"}
_VIEW_FUNCTIONS |= {"__getitem__", "reshape", "squeeze", "transpose", "view"}
_HOST_DATA = (np.ndarray, list, tuple)


class OpenCLArray(Array):
    """A `pyopencl.array.Array` that is private to clenv until `base_data` or `events` is read.

    Every pyopencl operation reads `base_data`. Its results are of this class too, and are shared.
    """

    # `base_data` and `events` for clenv's own use. Reading these does not share the array.
    clenv_buffer: Any
    clenv_events: list[cl.Event]
    clenv_log: OpenCLAccessLog | None  # set once the array is known to be contiguous
    clenv_lease: object  # returns the buffer to the pool when its last view is dropped

    @property
    def base_data(self) -> Any:
        caller = sys._getframe(1)  # noqa: SLF001
        if _only_makes_a_view(caller.f_code):
            return self.clenv_buffer
        check_not_recording(_PYOPENCL_WORK)
        if log := self._share():
            if not caller.f_code.co_filename.startswith(_PYOPENCL_FILES):
                log.wait()  # the caller may use the buffer on a queue that clenv cannot see
            elif isinstance(queue := caller.f_locals.get("queue"), cl.CommandQueue):
                log.add_queue(queue)  # as in `x.copy(queue=other)`
        return self.clenv_buffer

    @base_data.setter
    def base_data(self, buffer: Any) -> None:
        find_lease = getattr(buffer, "clenv_lease", None)
        self.clenv_buffer, self.clenv_log = buffer, None
        self.clenv_lease = find_lease and find_lease()

    @property
    def events(self) -> list[cl.Event]:
        if not _only_makes_a_view(sys._getframe(1).f_code):  # noqa: SLF001
            self._share()
        return self.clenv_events

    @events.setter
    def events(self, events: list[cl.Event]) -> None:
        self.clenv_events = events

    @property
    def data(self) -> Any:
        """The buffer, once clenv's queued work on it is done."""
        return super().data if self.offset else self.base_data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Copy the values to the host. Otherwise numpy would make an array of device arrays."""
        if copy is False:
            raise ValueError("numpy cannot use a device array without a copy. Use info.to_host()")
        if self.flags.forc or not self.size:
            return np.asarray(self.get(), dtype)
        # `get` refuses a strided view, so get all the bytes that it spans.
        reach = np.subtract(self.shape, 1) * self.strides
        first, size = int(reach[reach < 0].sum()), int(abs(reach).sum()) + self.dtype.itemsize
        data, offset = self.base_data, self.offset + first
        span = Array(self.queue, size, np.uint8, data=data, offset=offset, events=self.events)
        return np.array(np.ndarray(self.shape, self.dtype, span.get(), -first, self.strides), dtype)

    # pyopencl does not compare with host data, so Python would just say that the two differ.
    def __eq__(self, other: Any) -> Any:
        return np.equal(self, other) if isinstance(other, _HOST_DATA) else super().__eq__(other)

    def __ne__(self, other: Any) -> Any:
        return np.not_equal(self, other) if isinstance(other, _HOST_DATA) else super().__ne__(other)

    __hash__ = Array.__hash__

    def __reduce__(self) -> NoReturn:
        raise not_picklable()

    def __copy__(self) -> Self:
        """Return a view, as for any pyopencl array. By default, `copy.copy` uses `__reduce__`."""
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        return view

    def _share(self) -> OpenCLAccessLog | None:
        if self.clenv_buffer is None or self.context is None:  # it is empty
            return None
        log = access_log_of(self.clenv_buffer, self.context, self.clenv_events)
        log.share(self.clenv_buffer)
        log.add_queue(self.queue)
        return log


def _track(array: Any) -> None:
    """Turn a plain pyopencl array into an `OpenCLArray`, so that its later uses are noticed."""
    fields = vars(array)
    array.clenv_buffer, array.clenv_events = fields["base_data"], fields["events"]
    array.clenv_log = array.clenv_lease = None
    array.__class__ = OpenCLArray


def memory_of(array: Array) -> tuple[Any, list[cl.Event]]:
    """Return any array's `base_data` and `events`, without sharing it."""
    if isinstance(array, OpenCLArray):
        return array.clenv_buffer, array.clenv_events
    return array.base_data, array.events


def check_context(memory: Any, context: cl.Context) -> None:
    """Raise ArgumentError if an array or a buffer belongs to another context."""
    if not belongs_to(memory, context):
        raise in_another_context()


def checked_access_log(
    given: Any, queue_state: OpenCLQueueState, retained: list[Any]
) -> OpenCLAccessLog:
    """Check that a queue may use an array or a memory object, and return its access log.

    Memory that the driver does not keep alive by itself is added to `retained`.
    """
    array = given if isinstance(given, Array) else None
    memory, events = (given, None) if array is None else memory_of(array)
    known = getattr(memory, "clenv_log", None)
    if not (known and known.context is queue_state.context) and not isinstance(given, SVM_POINTER):
        check_context(given, queue_state.context)
    log = access_log_of(memory, queue_state.context, events)
    queue = None if array is None else array.queue
    if log.shared:
        log.add_queue(queue)
    if type(array) is Array:
        _track(array)
    same_order = queue_state.in_order and queue is not None and queue == queue_state.queue
    if not isinstance(memory, cl.MemoryObject) and not same_order:
        retained.append(memory)
    return log


def _only_makes_a_view(caller: CodeType) -> bool:
    return caller.co_name in _VIEW_FUNCTIONS and caller.co_filename.startswith(_PYOPENCL_FILES)


_open_blocks = 0
_lock = threading.Lock()


@contextmanager
def reject_pyopencl_work() -> Iterator[None]:
    """Reject this thread's operations on the arrays that pyopencl itself has made.

    pyopencl has no hook for all of its operations, but each reads its arrays' `base_data`. So
    that attribute is a property for as long as any thread is recording.
    """
    global _open_blocks
    with _lock:
        _open_blocks += 1
        Array.base_data = _CHECKED_BASE_DATA  # type: ignore[assignment]
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                del Array.base_data  # type: ignore[misc]


def _read_base_data(array: Array) -> Any:
    caller = sys._getframe(1).f_code  # noqa: SLF001
    if caller.co_filename.startswith(_PYOPENCL_FILES) and not _only_makes_a_view(caller):
        check_not_recording(_PYOPENCL_WORK)
    return vars(array)["base_data"]


_CHECKED_BASE_DATA = property(
    _read_base_data, lambda array, buffer: vars(array).update(base_data=buffer)
)
