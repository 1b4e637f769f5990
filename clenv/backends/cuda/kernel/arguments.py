"""The readers of arrays and addresses as a CUDA kernel's arguments."""

from __future__ import annotations

import ctypes
import numbers
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from clenv.backends.cuda.driver import cu
from clenv.backends.cuda.lanes import Turn
from clenv.backends.cuda.memory.array import CudaArray
from clenv.backends.cuda.memory.neighbours import PAGE_BITS, private_contexts
from clenv.backends.cuda.memory.order import OpenStream, Stranger
from clenv.backends.cuda.memory.usage import Usage
from clenv.backends.cuda.memory.views import usage_of, view_of
from clenv.launch.elements import Elements
from clenv.launch.signature import Slot
from clenv.launch.values import Refusal
from clenv.launch.writing import Lines, Reading, calling

_BY_VALUE = (numbers.Number, np.generic, np.ndarray, bytes, bytearray, ctypes.Structure)
_numpy_dtypes: dict[object, np.dtype[Any]] = {}  # by torch's

# Our arrays, CuPy's and torch's are checked by their own attributes, which is ten times as quick
# as `Pointer.read`. What fails here is left to that, which says why.
_OURS = """
    $usage = $value._memory
    words[$at] = address = $value._address
    if $usage.stream.neighbours is not neighbours or address & $mask:
        $self.read($value)
    elif $value.dtype is not $self.fitting:
        $self.check($value)
"""
_CUPYS = """
    data = $value.data
    words[$at] = address = data.ptr
    if (
        data.device_id != device
        or not $value._c_contiguous
        or address & $mask
        or (private_contexts and address >> PAGE_BITS not in neighbours.pages)
    ):
        $self.read($value)
    elif $value.dtype is not $self.fitting:
        $self.check($value)
"""
_TORCHS = """
    try:
        words[$at] = address = $value.data_ptr()
    except RuntimeError:  # it is not dense
        address = None
    if (
        address is None
        or $value.get_device() != device
        or not $value.is_contiguous()
        or $value.is_neg()
        or address & $mask
        or (private_contexts and address >> PAGE_BITS not in neighbours.pages)
    ):
        $self.read($value)
    elif $value.dtype is not $self.fitting:
        $self.check_tensor($value)
"""
_OTHERS = """
    $usage = $self.read($value)
"""
_FIND_USAGE = """
    $usage = neighbours.usage(words[$at])
"""
_USE = "($usage, $writes)"
# The other library may have a view of the same memory.
_ASIDE = "{} not in in_step or (len(libraries) > 1 and libraries[{!r}]() not in in_step)"


def is_by_value(kind: type) -> bool:
    """Is this a number or a struct, for a parameter whose type is unknown?"""
    return issubclass(kind, _BY_VALUE)


def handle_of(kind: type) -> Callable[[Any], int] | None:
    """Return what gives the number that stands for a texture, a surface or an address."""
    if issubclass(kind, cu.CUtexObject | cu.CUsurfObject | cu.CUdeviceptr):
        return int
    is_cupys = kind.__module__ == "cupy.cuda.texture" and kind.__name__ in (
        "TextureObject",
        "SurfaceObject",
    )
    return operator.attrgetter("ptr") if is_cupys else None


class Pointer:
    """Reads one pointer's arguments of one type. Its address goes in `words[at]`."""

    def __init__(
        self,
        words: memoryview,
        at: int,
        slot: Slot | None,
        stream: OpenStream,
        strangers: list[Stranger],
    ) -> None:
        self._words, self._at, self._put = words, at, partial(words.__setitem__, at)
        self._slot, self._stream, self._strangers = slot, stream, strangers
        self._elements = Elements(slot)
        self._writes = slot is None or not slot.const
        # A number or a vector is loaded at once, so it must be aligned. A fault ends the process.
        size = (slot.size or 1) // (3 if slot.lanes == 3 else 1) if slot and slot.dtype else 1
        self._mask = min(size, 16) - 1
        self.fitting: object = None  # a dtype that needs no check

    def reading(self, kind: type, lasting: bool) -> Reading:
        """`lasting` means that the launch is kept, and may run when there are more streams."""
        put, cupy, torch = self._put, sys.modules.get("cupy"), sys.modules.get("torch")
        if kind is type(None) or issubclass(kind, ctypes.c_void_p):
            return calling(lambda value: put((value and value.value) or 0))
        if issubclass(kind, cu.CUdeviceptr):
            return calling(lambda value: put(int(value)))
        if kind in (int, np.uint64, np.int64):
            return calling(self._read_address)
        neighbours = self._stream.neighbours
        names = {"$self": self, "$at": self._at, "$mask": self._mask, "$writes": self._writes}
        names |= {"words": self._words, "neighbours": neighbours, "device": neighbours.device}
        names |= {"private_contexts": private_contexts, "PAGE_BITS": PAGE_BITS}
        names |= {"libraries": neighbours.named, "in_step": self._stream.in_step}
        busy = f"$usage.may_{'write' if self._writes else 'read'} is not turn"
        if kind is CudaArray:
            return Reading(Lines(_OURS, _USE, busy, lent="$usage.exported"), names)
        if cupy and issubclass(kind, cupy.ndarray) and hasattr(kind, "_c_contiguous"):
            neighbours.library("cupy")
            names["cupy_stream"] = cupy.cuda.get_current_stream
            read, lent = _CUPYS, _ASIDE.format("cupy_stream(device).ptr", "torch")
        elif torch and kind in (torch.Tensor, torch.nn.Parameter):
            names["torch_stream"] = neighbours.library("torch")
            read, lent = _TORCHS, _ASIDE.format("torch_stream()", "cupy")
        else:
            return Reading(Lines(_OTHERS, _USE, busy, lent="True"), names)
        if lasting or not self._stream.alone:
            return Reading(Lines(read + _FIND_USAGE, _USE, busy, lent), names)
        return Reading(Lines(read, "($self, $writes)", "not stream.alone", lent), names)

    def use_in(self, turn: Turn, writes: bool) -> None:
        """Stand for the array's usage. To find that asks the driver, and a lone stream need not."""
        if not self._stream.alone:
            self._stream.neighbours.usage(self._words[self._at]).use_in(turn, writes)

    def read(self, value: Any) -> Usage:
        """Read any library's array."""
        view = view_of(value, self._stream)
        self._elements.check(view.dtype, view.shape)
        if self._slot and view.ptr & self._mask:
            raise Refusal(f"is a view that does not start on a whole {self._slot.type_name[:-1]}")
        self._put(view.ptr)
        return usage_of(value, view, self._writes, self._stream, self._strangers)

    def check(self, array: Any) -> None:
        self.fitting = self._elements.check(array.dtype, array.shape)

    def check_tensor(self, tensor: Any) -> None:
        dtype = tensor.dtype
        if dtype not in _numpy_dtypes or (dtype.is_complex and tensor.is_conj()):
            _numpy_dtypes[dtype] = view_of(tensor, self._stream).dtype
        fitting = self._elements.check(_numpy_dtypes[dtype], tensor.shape)
        self.fitting = None if fitting is None or dtype.is_complex else dtype

    def _read_address(self, value: Any) -> None:
        # A number in an array's place is far more often a slip than an address.
        address, neighbours = int(value), self._stream.neighbours
        if address >> PAGE_BITS not in neighbours.pages:
            neighbours.check_place(address, value)
        self._put(address)
