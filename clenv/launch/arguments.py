"""Checks and conversions of arguments that are the same on both APIs."""

from __future__ import annotations

import ctypes
import math
import numbers
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from clenv.launch.launcher import Refusal
from clenv.launch.signature import Parameter

Packer = Callable[[Any], bytes]

STRUCT_CODES = {
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
    "bool": "?",
}


def describe(value: object) -> str:
    """Name a value briefly, for a message."""
    if isinstance(value, np.ndarray):
        return f"a host array of {value.dtype} with shape {value.shape}"
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    if value is None or isinstance(value, numbers.Number | np.generic):
        return repr(value)
    return f"a value of type {type(value).__name__}"


def not_a_device_array(value: object) -> Refusal:
    """Explain why `value` cannot stand for device memory."""
    if isinstance(value, np.ndarray | list | tuple):
        return Refusal(f"needs a device array, not {describe(value)}. Use info.to_device()")
    return Refusal(f"needs a device array of this context, not {describe(value)}")


def not_contiguous() -> Refusal:
    return Refusal(
        "needs a C-contiguous array, and this view is strided or transposed. Pass a contiguous copy"
    )


def owner_of(array: Any) -> object:
    """Return the object whose memory a numpy array, or a view of one, shows."""
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array


def value_packer(parameter: Parameter) -> Packer:
    """Return the function that makes a by-value argument's bytes, or raises Refusal."""
    if parameter.dtype is None:
        return lambda value: _pack_struct(value, parameter.size)
    scalar = _scalar_packer(parameter.dtype)
    if parameter.lanes == 1:
        return scalar
    return lambda value: _pack_vector(value, parameter, scalar)


def pack_untyped(value: object, size: int | None = None) -> bytes:
    """Pack an argument whose parameter's type is unknown, so that it must carry its own."""
    if isinstance(value, np.number | np.bool_):
        value = value.tobytes()
    elif isinstance(value, numbers.Number):
        raise Refusal(
            f"has no known type, so {describe(value)} cannot be converted. "
            "Pass a numpy scalar, such as np.int32(n) or np.float32(x)"
        )
    elif isinstance(value, np.ndarray) and value.dtype.kind != "V":
        raise not_a_device_array(value)
    return _pack_struct(value, size)


def check_elements(parameter: Parameter, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    """Raise Refusal unless an array of `dtype` is what a pointer points at."""
    if parameter.size is None:
        return
    if parameter.dtype is None:
        fits = dtype.itemsize == parameter.size
        wanted = f"{parameter.size}-byte structs"
    elif parameter.lanes == 1:
        fits = dtype == parameter.dtype or (dtype.kind == "b" and parameter.size == 1)
        wanted = parameter.dtype
    else:
        stored = parameter.size // np.dtype(parameter.dtype).itemsize
        wanted = f"{parameter.dtype}, {stored} to each vector"
        if dtype == parameter.dtype:
            # OpenCL pads three lanes to four, so rows of three would be read askew.
            padded_rows = stored != parameter.lanes and shape[-1:] == (parameter.lanes,)
            fits = math.prod(shape) % stored == 0 and not padded_rows
        else:
            fits = _is_vector(dtype, parameter)
    if not fits:
        raise Refusal(
            f"needs an array of {wanted}, not of {dtype} with shape {shape}. "
            "Convert it, or reinterpret it with array.view(dtype)"
        )


def _is_vector(dtype: np.dtype[Any], parameter: Parameter) -> bool:
    if dtype.itemsize != parameter.size:
        return False
    if dtype.kind == "c":
        return parameter.lanes == 2 and np.finfo(dtype).dtype == parameter.dtype
    return dtype.names is not None and all(dtype[n].base == parameter.dtype for n in dtype.names)


def _scalar_packer(dtype: str) -> Packer:
    pack = struct.Struct("=" + STRUCT_CODES[dtype]).pack
    if dtype.startswith("float"):

        def pack_real(value: Any) -> bytes:
            number = value if type(value) is float else _number(value)
            try:
                return pack(float(number))
            except OverflowError:
                raise Refusal(f"is a {dtype}, which cannot hold {describe(value)}") from None

        return pack_real

    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def pack_integer(value: Any) -> bytes:
        number = value if type(value) is int else _whole(_number(value))
        if not low <= number <= high:
            raise Refusal(f"takes {low} to {high}, not {describe(value)}")
        return pack(number)

    return pack_integer


def _number(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64):
        return value
    if isinstance(value, ctypes._SimpleCData):  # noqa: SLF001 (documented)
        return _number(value.value)
    raise Refusal(f"needs a real number, not {describe(value)}")


def _whole(number: Any) -> int:
    if isinstance(number, numbers.Integral) or (math.isfinite(number) and number == int(number)):
        return int(number)
    raise Refusal(f"needs a whole number, not {number!r}. Round it first")


def _pack_vector(value: Any, parameter: Parameter, scalar: Packer) -> bytes:
    if isinstance(value, np.void | np.ndarray) and value.dtype.names and value.size == 1:
        if _is_vector(value.dtype, parameter):
            return value.tobytes()
        raise Refusal(f"needs {parameter.lanes} lanes of {parameter.dtype}, not {value.dtype}")
    if isinstance(value, complex | np.complexfloating):
        value = (value.real, value.imag)
    elif isinstance(value, np.ndarray) and value.ndim == 1:
        value = tuple(value[: parameter.lanes + 1])
    if not isinstance(value, tuple | list) or len(value) != parameter.lanes:
        raise Refusal(f"needs a sequence of {parameter.lanes} numbers, not {describe(value)}")
    return b"".join(map(scalar, value)).ljust(parameter.size or 0, b"\0")


def _pack_struct(value: object, size: int | None) -> bytes:
    if isinstance(value, np.void | np.complexfloating) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "V" and value.size == 1
    ):
        data = value.tobytes()
    elif isinstance(value, bytes | bytearray | ctypes.Structure | ctypes.Union):
        data = bytes(value)
    else:
        raise Refusal(
            f"needs a numpy structured scalar, a ctypes structure or bytes, not {describe(value)}"
        )
    if size is not None and len(data) != size:
        raise Refusal(
            f"needs {size} bytes, not {len(data)}. Check the value's type and, for a struct, "
            "its padding: np.dtype(..., align=True)"
        )
    return data
