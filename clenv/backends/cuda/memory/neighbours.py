"""The other libraries that work on a context's device: their streams, and where memory lies."""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from clenv.backends.cuda.driver import LEGACY_STREAM, Owned, cu, current, raw_function
from clenv.backends.cuda.lanes import Lane, as_pointer
from clenv.backends.cuda.memory.usage import Usage
from clenv.launch.elements import not_a_device_array
from clenv.launch.lifetime import Lifetime
from clenv.launch.values import Refusal

# Returns the handle of the stream on which a library is now working, in this thread.
Current = Callable[[], int]

ELSEWHERE = "belongs to another context. Copy it across with to_host() and to_device()"
PAGE_BITS = 21  # the driver gives a context its memory in pages of 2 MiB
_MOST_REMEMBERED = 4096
_RANGE_START = 11  # CU_POINTER_ATTRIBUTE_RANGE_START_ADDR

# The contexts opened so far that may not be primary ones. While there is none, an array's
# device tells its context.
private_contexts: set[int] = set()


class Neighbours:
    """`context` is where they work: for a green context, the primary one.

    `libraries` has those that have been met, whose arrays go by their current stream. `named` has
    the same by name, and is not safe to loop over.
    """

    def __init__(
        self, own: int, context: int, device: int, keeper: Owned, lifetime: Lifetime, private: bool
    ) -> None:
        self.own, self.context, self.device = own, context, device
        self.libraries: list[Current] = []
        self.pages: set[int] = set()
        self._keeper, self._lifetime = keeper, lifetime
        self.named: dict[str, Current] = {}
        self._lanes: dict[int, Lane] = {}
        self._usages: weakref.WeakValueDictionary[int, Usage] = weakref.WeakValueDictionary()
        self._kept: list[Usage] = []
        self._private = private

    def library(self, name: str) -> Current:
        """Meet "torch" or "cupy", which has been imported."""
        if name not in self.named:
            made = _CURRENT[name](sys.modules[name], self.device)
            if self.named.setdefault(name, made) is made:
                self.libraries.append(made)
        return self.named[name]

    def lane(self, stream: int) -> Lane:
        if (lane := self._lanes.get(stream)) is None:
            if len(self._lanes) >= _MOST_REMEMBERED:
                self._lanes.clear()
            lane = self._lanes[stream] = Lane(self.context, stream, self._keeper, self._lifetime)
        return lane

    def usage(self, address: int) -> Usage:
        """Return what our streams have done with the allocation that an address lies in.

        That is the driver's allocation, of which a library may have made many arrays.
        """
        start = _start_of(address)
        if (usage := self._usages.get(start)) is None:
            usage = self._usages.setdefault(start, Usage(None, exported=True))
            if len(self._kept) >= _MOST_REMEMBERED:
                self._kept = list(filter(Usage.is_busy, self._kept))
            self._kept.append(usage)
        return usage

    def share(self, address: int, usage: Usage) -> None:
        """Let other libraries' views of one of our allocations stand for it."""
        self._usages[_start_of(address)] = usage
        if not self._private:  # their streams cannot be reached from another context
            for name in _CURRENT:
                if hasattr(sys.modules.get(name), "cuda"):
                    self.library(name)

    def check_place(self, address: int, value: object) -> None:
        """Refuse an address that this context's kernels cannot reach."""
        names = cu.CUpointer_attribute
        with current(self.own):
            kind, device, context, managed = (
                cu.cuPointerGetAttribute(getattr(names, f"CU_POINTER_ATTRIBUTE_{name}"), address)[1]
                if 0 < address < 2**64
                else None
                for name in ("MEMORY_TYPE", "DEVICE_ORDINAL", "CONTEXT", "IS_MANAGED")
            )
        if kind is None:
            raise not_a_device_array(value)
        if managed or kind == cu.CUmemorytype.CU_MEMORYTYPE_HOST:
            return
        if device != self.device:
            raise Refusal(
                f"is on GPU {device}, and this handle is on GPU {self.device}. Copy it over"
            )
        if int(context or 0) not in (0, self.own, self.context):
            raise Refusal(ELSEWHERE)
        if len(self.pages) >= _MOST_REMEMBERED:
            self.pages.clear()
        self.pages.add(address >> PAGE_BITS)


def _start_of(address: int) -> int:
    start = ctypes.c_uint64()
    raw_function("cuPointerGetAttribute")(ctypes.byref(start), _RANGE_START, as_pointer(address))
    return start.value or address


def _cupy_stream(cupy: Any, device: int) -> Current:
    ask = cupy.cuda.get_current_stream
    return lambda: ask(device).ptr


def _torch_stream(torch: Any, device: int) -> Current:
    # The public call makes a Stream object, which takes as long as a launch.
    quick = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # noqa: SLF001
    ask = partial(quick or (lambda at: torch.cuda.current_stream(at).cuda_stream), device)
    started = torch.cuda.is_initialized  # asking sooner would start it
    return ask if started() else lambda: ask() if started() else LEGACY_STREAM


_CURRENT = {"cupy": _cupy_stream, "torch": _torch_stream}
