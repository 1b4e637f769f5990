"""The other libraries in a CUDA context: their current streams, and which memory is reachable.

No library is imported here. clenv takes a library into account once the application imports it.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from clenv.backends.cuda.driver import (
    LEGACY_STREAM,
    DriverObject,
    StreamHandle,
    as_pointer,
    cu,
    pointer_attributes,
    raw_function,
)
from clenv.backends.cuda.memory.order import SharedAllocations
from clenv.launch.arrays import OtherContextError, in_another_context, not_a_device_array
from clenv.launch.lifetime import Lifetime

PAGE_BITS = 21  # the driver gives a context its memory in pages of 2 MiB
_MAX_CACHED = 4096

# The contexts opened so far that may not be primary contexts. While there are none, an array's
# device is enough to tell its context.
private_contexts: set[int] = set()
_by_context: weakref.WeakValueDictionary[int, SharedAllocations] = weakref.WeakValueDictionary()
_opening = threading.Lock()


class CurrentStreams:
    """The libraries' current streams on one GPU, in the calling thread. 0 is the default stream.

    `getters` has torch's getter and then CuPy's. Every launch calls those of the imported
    libraries, so once a library is ready, its getter is replaced with the library's own C function.
    """

    def __init__(self, device: int) -> None:
        self.device = device
        self.getters: list[Callable[[], Any]] = [self._find_torch_getter, self._find_cupy_getter]

    def torch(self) -> int:
        return self.getters[0]()  # type: ignore[no-any-return]

    def cupy(self) -> int:
        return self.getters[1]().ptr  # type: ignore[no-any-return]

    def _find_torch_getter(self) -> int:
        torch: Any = sys.modules.get("torch")
        if torch is None or not is_torch_started(torch):  # asking would make torch initialize CUDA
            return 0
        # The public call makes a Stream object, which takes as long as a launch.
        raw_getter = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        getter = raw_getter or (lambda device: torch.cuda.current_stream(device).cuda_stream)
        self.getters[0] = partial(getter, self.device)
        return self.torch()

    def _find_cupy_getter(self) -> Any:
        try:
            self.getters[1] = partial(sys.modules["cupy"].cuda.get_current_stream, self.device)
        except (KeyError, AttributeError):  # CuPy is not imported, or is being imported
            return _NoStream
        return self.getters[1]()

    def handles(self) -> set[int]:
        """Return the current stream of each library that is in use."""
        found = set()
        if "torch" in sys.modules and is_torch_started(sys.modules["torch"]):
            found.add(self.torch())
        if "cupy" in sys.modules:
            found.add(self.cupy())
        if "numba.cuda" in sys.modules:  # its kernels go on the default stream, unless told not to
            found.add(0)
        return found

    def capturing(self) -> int:
        """Return the current stream that is capturing a graph, or else 0."""
        if "torch" in sys.modules and (stream := self.torch()) and is_capturing(stream):
            return stream
        if "cupy" in sys.modules and (stream := self.cupy()) and is_capturing(stream):
            return stream
        return 0


class _NoStream:
    ptr = 0


current_streams = cache(CurrentStreams)


def is_torch_started(torch: Any) -> bool:
    try:
        return bool(torch.cuda.is_initialized())
    except AttributeError:  # another thread is importing it
        return False


def is_capturing(stream: int) -> bool:
    status = ctypes.c_int()
    if stream > LEGACY_STREAM:
        raw_function("cuStreamIsCapturing")(as_pointer(stream), ctypes.byref(status))
    return bool(status.value)


class InteropState:
    """What one of clenv's contexts shares with other libraries.

    `library_context` is the context in which they work. It is `own_context`, except that for a
    green context it is the primary context. A `private` context cannot reach their streams.
    """

    def __init__(
        self,
        own_context: int,
        library_context: int,
        device: int,
        owner: DriverObject,
        lifetime: Lifetime,
        private: bool,
    ) -> None:
        self.own_context, self.library_context = own_context, library_context
        self.device, self.private = device, private
        self.current_streams = current_streams(device)
        self.reachable_pages: set[int] = set()  # those that `check_reachable` has passed
        self._owner, self._lifetime = owner, lifetime
        self._streams: dict[int, StreamHandle] = {}
        with _opening:
            self.shared_allocations = _by_context.setdefault(library_context, SharedAllocations())

    def library_streams(self) -> set[int]:
        """Return the streams on which this thread's libraries are now working."""
        return set() if self.private else self.current_streams.handles()

    def stream(self, handle: int) -> StreamHandle:
        """Wrap the handle of another library's stream."""
        if (stream := self._streams.get(handle)) is None:
            if len(self._streams) >= _MAX_CACHED:
                self._streams.clear()
            stream = self._streams[handle] = StreamHandle(
                self.library_context, handle, self._owner, self._lifetime
            )
        return stream

    def check_reachable(self, address: int, value: object) -> None:
        """Refuse an address that this context's kernels cannot reach."""
        if not 0 < address < 2**64:
            raise not_a_device_array(value)
        kind, device, context, managed = pointer_attributes(self.own_context, address)
        if not kind:
            raise not_a_device_array(value)
        if managed or kind == cu.CUmemorytype.CU_MEMORYTYPE_HOST:
            return
        if device != self.device:
            raise OtherContextError(
                f"is on GPU {device}, and this handle is on GPU {self.device}. Copy it over"
            )
        if context not in (0, self.own_context, self.library_context):
            raise in_another_context()
        if len(self.reachable_pages) >= _MAX_CACHED:
            self.reachable_pages.clear()
        self.reachable_pages.add(address >> PAGE_BITS)
