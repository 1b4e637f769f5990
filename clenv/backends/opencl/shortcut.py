"""The written-out call for OpenCL. It skips numbers that have not changed."""

from __future__ import annotations

import struct
from functools import lru_cache

import pyopencl as cl
from pyopencl.array import Array

from clenv.backends.arguments import STRUCT_CODES
from clenv.backends.kernel import Refusal
from clenv.backends.opencl.kernel import OpenCLKernel
from clenv.backends.shortcut import number_test, plain_dtype, with_call
from clenv.backends.signature import Parameter, Signature

_NAMES = {
    "Array": Array,
    "Error": cl.Error,
    "UNUSUAL": (KeyError, TypeError, OverflowError, struct.error, Refusal, cl.Error),
    "enqueue": cl.enqueue_nd_range_kernel,
    **{f"pack_{dtype}": struct.Struct("=" + code).pack for dtype, code in STRUCT_CODES.items()},
}


@lru_cache(maxsize=512)
def kernel_class(signature: Signature | None) -> type[OpenCLKernel]:
    """Return the class for kernels with these parameters."""
    if signature is None or any(p.kind not in ("value", "pointer") for p in signature):
        return OpenCLKernel
    setting = [line for index, p in enumerate(signature) for line in _set_argument(index, p)]
    body = [
        "with self._lock:",
        "    try:",
        "        items, local = self._geometries[size, group]",
        "        current = self._current",
        *(f"        {line}" for line in setting),
        "        return enqueue(self._queue, self._kernel, items, local)",
        "    except UNUSUAL:",
        "        pass",
    ]
    return with_call(OpenCLKernel, len(signature), body, _NAMES)


def _set_argument(index: int, parameter: Parameter) -> list[str]:
    a, slot = f"given{index}", f"current[{index}]"
    if dtype := plain_dtype(parameter, "value"):
        return [
            f"if {a} is not {slot}:",
            f"    if not {number_test(a, dtype)}: raise TypeError",
            f"    self._set_bytes({index}, pack_{dtype}({a}))",
            f"    {slot} = {a}",
        ]
    if parameter.kind == "value":
        return [f"self._set_bytes({index}, self._converters[{index}]({a}))"]
    memory = f"self._converters[{index}]({a})"
    if dtype := plain_dtype(parameter, "pointer"):
        plain = f"{a}.dtype is {dtype} and {a}.queue is self._queue and not {a}.offset"
        memory = f"{a}.base_data if {plain} and {a}.flags.c_contiguous else {memory}"
    return [
        f"if type({a}) is not Array or {a}.events: raise TypeError",
        f"self._set_memory({index}, {memory})",
    ]
