"""Python values to what `pyopencl.Kernel.set_arg` takes."""

from __future__ import annotations

from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from clenv.launch.arguments import (
    check_elements,
    describe,
    not_a_device_array,
    not_contiguous,
    pack_untyped,
    value_packer,
)
from clenv.launch.launcher import Converter, Refusal
from clenv.launch.signature import Parameter

_REQUIRED: dict[str, type] = {"local": cl.LocalMemory, "image": cl.Image, "sampler": cl.Sampler}
_SVM = getattr(cl, "SVMPointer", ())  # builds against OpenCL 1.2 have none
_NATIVE = (cl.MemoryObjectHolder, cl.LocalMemory, cl.Sampler, cl.CommandQueue, _SVM)


def converter(parameter: Parameter | None, context: cl.Context) -> Converter:
    """Return the function that checks and converts one parameter's arguments."""
    if parameter is None or parameter.kind == "opaque":
        return lambda value: _untyped(value, context)
    if parameter.kind == "value":
        return value_packer(parameter)
    if parameter.kind == "pointer":
        return lambda value: _pointer(value, parameter, context)
    required = _REQUIRED[parameter.kind]

    def native(value: object) -> object:
        if not isinstance(value, required):
            raise Refusal(f"needs a pyopencl.{required.__name__}, not {describe(value)}")
        if isinstance(value, cl.Image):
            check_context(value, context)
        return value

    return native


def check_context(memory: Any, context: cl.Context) -> None:
    """Refuse an array or a buffer that belongs elsewhere."""
    if memory.context != context:
        raise Refusal("belongs to another context. Copy it across with to_host() and to_device()")


def _pointer(value: Any, parameter: Parameter, context: cl.Context) -> Any:
    if isinstance(value, Array):
        check_elements(parameter, value.dtype, value.shape)
        return _memory(value, context)
    if isinstance(value, cl.MemoryObjectHolder) and not isinstance(value, cl.Image):
        check_context(value, context)
    elif not (value is None or isinstance(value, _SVM)):
        raise not_a_device_array(value)
    return value


def _memory(array: Array, context: cl.Context) -> Any:
    check_context(array, context)
    if not array.flags.c_contiguous:
        raise not_contiguous()
    if array.offset and array.size:
        raise Refusal(
            f"is a view with an offset of {array.offset} bytes, which OpenCL cannot pass. "
            "Pass a copy, or the whole array and the offset"
        )
    return array.base_data


def _untyped(value: Any, context: cl.Context) -> Any:
    if isinstance(value, Array):
        return _memory(value, context)
    return value if value is None or isinstance(value, _NATIVE) else pack_untyped(value)
