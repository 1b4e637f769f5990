"""Python values to the parameters of a CUDA kernel."""

from __future__ import annotations

import ctypes
import numbers
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from clenv.backends.cuda.driver import LEGACY_STREAM, Lane, cu, current, order
from clenv.backends.cuda.memory.array import CudaArray, home_of
from clenv.backends.cuda.memory.foreign import View, foreign_view
from clenv.backends.cuda.natives.stream import OpenStream
from clenv.launch.arguments import check_elements, not_a_device_array, pack_untyped, value_packer
from clenv.launch.launcher import Converter, Refusal
from clenv.launch.signature import Parameter

pack_address = struct.Struct("=Q").pack

_ANYTHING = Parameter(None, "void*", "pointer")
_ELSEWHERE = "belongs to another context. Copy it across with to_host() and to_device()"


class Arguments:
    """Checks what is used on one stream. An array becomes a View, and all else bytes."""

    def __init__(self, stream: OpenStream, device: int) -> None:
        self._lane = stream.lane
        self._neighbours = stream.neighbours
        self._device = device
        self._lifetime = stream.lifetime
        # Other libraries' streams that are in order with this one, with no help from us.
        self.in_step = {self._lane.stream}
        if self._neighbours == self._lane.context and not stream.native.non_blocking:
            self.in_step |= {0, LEGACY_STREAM}

    def converter(self, parameter: Parameter | None, size: int | None) -> Converter:
        """Return the function for one parameter, of `size` bytes if that is known."""
        if parameter is None:
            return lambda value: self._untyped(value, size)
        if parameter.kind == "pointer":
            return lambda value: self._pointer(value, parameter)
        pack = value_packer(parameter)
        handles = (cu.CUtexObject, cu.CUsurfObject, cu.CUdeviceptr)
        return lambda value: pack(int(value) if isinstance(value, handles) else value)

    def view(self, value: object) -> View:
        """Describe an array that this stream may use, or raise Refusal."""
        if isinstance(value, CudaArray) and home_of(value).lifetime is self._lifetime:
            return View(value.ptr, value.shape, value.dtype, value)
        if isinstance(value, CudaArray) and home_of(value).neighbours != self._neighbours:
            raise Refusal(_ELSEWHERE)
        view = foreign_view(value, self._lane.stream)
        if view.ptr and not isinstance(value, CudaArray):
            self._check_place(view.ptr, value)
        return view

    @contextmanager
    def in_order_with(self, views: Iterable[View]) -> Iterator[None]:
        """Put the work queued inside between what the arrays' own streams did and will do."""
        streams = {view.stream() for view in views if view.stream} - self.in_step
        lanes = [Lane(self._neighbours, s or LEGACY_STREAM) for s in streams if s is not None]
        for lane in lanes:
            order(lane, self._lane)
        yield
        for lane in lanes:
            order(self._lane, lane)

    def _pointer(self, value: Any, parameter: Parameter) -> View | bytes:
        if value is None or isinstance(value, ctypes.c_void_p):
            return pack_address((value and value.value) or 0)
        if isinstance(value, cu.CUdeviceptr):
            return pack_address(int(value))
        if type(value) is int or isinstance(value, np.uint64 | np.int64):
            # A number in an array's place is far more often a slip than an address.
            self._check_place(int(value), value)
            return pack_address(int(value))
        view = self.view(value)
        check_elements(parameter, view.dtype, view.shape)
        # A vector is loaded at once, so it must be aligned, and a fault would end the process.
        if parameter.lanes in (2, 4) and view.ptr % min(parameter.size or 1, 16):
            raise Refusal(f"is a view that does not start on a whole {parameter.type_name[:-1]}")
        return view

    def _check_place(self, address: int, value: object) -> None:
        names = cu.CUpointer_attribute
        with current(self._lane.context):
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
        if device != self._device:
            raise Refusal(
                f"is on GPU {device}, and this handle is on GPU {self._device}. Copy it over"
            )
        if int(context or 0) not in (0, self._lane.context, self._neighbours):
            raise Refusal(_ELSEWHERE)

    def _untyped(self, value: Any, size: int | None) -> View | bytes:
        by_value = numbers.Number | np.generic | np.ndarray | bytes | bytearray | ctypes.Structure
        if isinstance(value, by_value):
            return pack_untyped(value, size)
        pointer = self._pointer(value, _ANYTHING)
        if size != 8:
            raise Refusal(f"needs a value of {size} bytes, not a pointer")
        return pointer
