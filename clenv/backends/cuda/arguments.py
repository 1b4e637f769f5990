"""Python values to the bytes of a CUDA kernel's parameters."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

import numpy as np

from clenv.backends.arguments import check_elements, not_a_device_array, pack_untyped, value_packer
from clenv.backends.cuda.array import Array
from clenv.backends.cuda.driver import cu, current
from clenv.backends.kernel import Converter, Refusal
from clenv.backends.signature import Parameter

_pack_address = struct.Struct("=Q").pack


class Arguments:
    """Checks arguments for the kernels of one context."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def converter(self, parameter: Parameter | None, size: int | None) -> Converter:
        """Return the function that packs one parameter, of `size` bytes if that is known."""
        if parameter is None:
            return lambda value: self._untyped(value, size)
        if parameter.kind == "pointer":
            return lambda value: _pack_address(self._address(value, parameter))
        pack = value_packer(parameter)
        handles = (cu.CUtexObject, cu.CUsurfObject, cu.CUdeviceptr)
        return lambda value: pack(int(value) if isinstance(value, handles) else value)

    def own(self, value: object) -> Array:
        """Return `value` if it is an array of this context."""
        if not isinstance(value, Array):
            raise not_a_device_array(value)
        if int(value._context.raw) != int(self._context):
            raise Refusal(
                "belongs to another context. Copy it across with to_host() and to_device()"
            )
        return value

    def _address(self, value: Any, parameter: Parameter) -> int:
        if value is None:
            return 0
        if isinstance(value, cu.CUdeviceptr):
            return int(value)
        if isinstance(value, ctypes.c_void_p):
            return value.value or 0
        if type(value) is int or isinstance(value, np.uint64 | np.int64):
            return self._checked_address(int(value))
        array = self.own(value)
        check_elements(parameter, array.dtype, array.shape)
        return array.ptr

    def _checked_address(self, address: int) -> int:
        # A number in an array's place is far more often a slip than an address.
        attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        with current(self._context):
            if not 0 < address < 2**64 or cu.cuPointerGetAttribute(attribute, address)[0]:
                raise not_a_device_array(address)
        return address

    def _untyped(self, value: Any, size: int | None) -> bytes:
        if value is None or isinstance(value, Array | cu.CUdeviceptr | ctypes.c_void_p):
            value = _pack_address(self._address(value, Parameter(None, "void*", "pointer")))
        return pack_untyped(value, size)
