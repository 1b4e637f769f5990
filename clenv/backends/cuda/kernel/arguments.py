"""The readers of arrays and addresses as a CUDA kernel's arguments."""

from __future__ import annotations

import ctypes
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from clenv.backends.cuda.driver import cu
from clenv.backends.cuda.memory.array import CudaArray, parts_of
from clenv.backends.cuda.memory.neighbours import PAGE_BITS
from clenv.backends.cuda.memory.order import Memories, OpenStream
from clenv.backends.cuda.memory.views import View, note_use, view_of
from clenv.launch.elements import Elements
from clenv.launch.launcher import Reader
from clenv.launch.signature import Slot
from clenv.launch.values import Refusal

_BY_VALUE = (numbers.Number, np.generic, np.ndarray, bytes, bytearray, ctypes.Structure)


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
    """Makes the readers for one pointer. `put` sets it to an address.

    `read` takes any array. The readers of ours, CuPy's and torch's make the same checks from the
    arrays' own attributes, which is ten times as quick, and leave what fails them to `read`.
    """

    def __init__(
        self, put: Reader, slot: Slot | None, stream: OpenStream, memories: Memories
    ) -> None:
        self._put, self._slot, self._stream, self._memories = put, slot, stream, memories
        self._elements = Elements(slot)
        self._writes = slot is None or not slot.const
        self._note = (memories.written if self._writes else memories.read).append
        # A vector is loaded at once, so it must be aligned, and a fault would end the process.
        self._mask = min(slot.size or 1, 16) - 1 if slot and slot.lanes in (2, 4) else 0

    def reader(self, kind: type) -> Reader:
        put, cupy, torch = self._put, sys.modules.get("cupy"), sys.modules.get("torch")
        if kind is CudaArray:
            return self._ours()
        if cupy and issubclass(kind, cupy.ndarray) and hasattr(kind, "_c_contiguous"):
            return self._cupys()
        if torch and kind in (torch.Tensor, torch.nn.Parameter):
            return self._torchs()
        if kind is type(None) or issubclass(kind, ctypes.c_void_p):
            return lambda value: put((value and value.value) or 0)
        if issubclass(kind, cu.CUdeviceptr):
            return lambda value: put(int(value))
        return self._read_address if kind in (int, np.uint64, np.int64) else self.read

    def read(self, value: Any) -> View:
        view = view_of(value, self._stream)
        self._elements.check(view.dtype, view.shape)
        if self._slot and view.ptr & self._mask:
            raise Refusal(f"is a view that does not start on a whole {self._slot.type_name[:-1]}")
        note_use(value, view, self._writes, self._stream, self._memories)
        self._put(view.ptr)
        return view

    def _read_address(self, value: Any) -> None:
        # A number in an array's place is far more often a slip than an address.
        address, neighbours = int(value), self._stream.neighbours
        if address >> PAGE_BITS not in neighbours.pages:
            neighbours.check_place(address, value)
        self._put(address)

    def _ours(self) -> Reader:
        put, note, mask, elements = self._put, self._note, self._mask, self._elements
        fitting, neighbours = elements.fitting, self._stream.neighbours

        def read(array: CudaArray) -> object:
            memory, address = parts_of(array)
            if memory.stream.neighbours is not neighbours or address & mask:
                return self.read(array)
            if array.dtype not in fitting:
                elements.check(array.dtype, array.shape)
            note(memory)
            return put(address)

        return read

    def _cupys(self) -> Reader:
        put, note, mask, elements = self._put, self._note, self._mask, self._elements
        fitting, neighbours, alone = elements.fitting, self._stream.neighbours, self._stream.alone
        device, pages = neighbours.device, neighbours.pages
        meet, library = self._memories.libraries.add, neighbours.library("cupy")

        def read(array: Any) -> object:
            data = array.data
            address = data.ptr
            here = data.device_id == device and address >> PAGE_BITS in pages
            if not (here and array._c_contiguous) or address & mask:  # noqa: SLF001
                return self.read(array)
            if array.dtype not in fitting:
                elements.check(array.dtype, array.shape)
            if not alone:
                note(neighbours.usage(data.mem.ptr))
            meet(library)
            return put(address)

        return read

    def _torchs(self) -> Reader:
        put, note, mask, elements = self._put, self._note, self._mask, self._elements
        fitting, neighbours, alone = elements.fitting, self._stream.neighbours, self._stream.alone
        device, pages = neighbours.device, neighbours.pages
        meet, library = self._memories.libraries.add, neighbours.library("torch")
        dtypes: dict[object, np.dtype[Any]] = {}

        def read(tensor: Any) -> object:
            try:
                dtype, address = dtypes[tensor.dtype], tensor.data_ptr()
                here = tensor.get_device() == device and address >> PAGE_BITS in pages
                lazy = tensor.is_neg() or (dtype.kind == "c" and tensor.is_conj())
                plain = here and not lazy and tensor.is_contiguous() and not address & mask
            except (KeyError, RuntimeError):  # a new dtype, or a tensor that is not dense
                plain = False
            if not plain:
                return dtypes.setdefault(tensor.dtype, self.read(tensor).dtype)
            if dtype not in fitting:
                elements.check(dtype, tuple(tensor.shape))
            if not alone:
                note(neighbours.usage(address - tensor.storage_offset() * dtype.itemsize))
            meet(library)
            return put(address)

        return read
