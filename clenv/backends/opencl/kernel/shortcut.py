"""The written-out call for OpenCL. It skips numbers that have not changed."""

from __future__ import annotations

import struct
from functools import lru_cache

import pyopencl as cl
from pyopencl.array import Array

from clenv.launch.arguments import STRUCT_CODES
from clenv.launch.kernel import Kernel
from clenv.launch.launcher import Refusal
from clenv.launch.shortcut import GEOMETRY, borrowing, number_test, plain_dtype, with_call
from clenv.launch.signature import Parameter, Signature

_NAMES = {
    "Array": Array,
    "Error": cl.Error,
    "UNUSUAL": (
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        struct.error,
        Refusal,
        cl.Error,
    ),
    "enqueue": cl.enqueue_nd_range_kernel,
    **{f"pack_{dtype}": struct.Struct("=" + code).pack for dtype, code in STRUCT_CODES.items()},
}


@lru_cache(maxsize=512)
def kernel_class(signature: Signature | None) -> type[Kernel]:
    """Return the class for kernels with these parameters."""
    if signature is None or any(p.kind not in ("value", "pointer") for p in signature):
        return Kernel
    setting = [line for index, p in enumerate(signature) for line in _set_argument(index, p)]
    launch = [*setting, "return enqueue(queue, kernel, items, local)"]
    body = [
        "try:",
        f"    items, local = self.geometries[{GEOMETRY}]",
        "    queue = self.queue",
        *(f"    {line}" for line in borrowing("kernel, set_memory, set_bytes, current", launch)),
        "except UNUSUAL:",
        "    pass",
    ]
    return with_call(len(signature), body, _NAMES)


def _set_argument(index: int, parameter: Parameter) -> list[str]:
    a, slot = f"given{index}", f"current[{index}]"
    if dtype := plain_dtype(parameter, "value"):
        return [
            f"if {a} is not {slot}:",
            f"    if not {number_test(a, dtype)}: raise TypeError",
            f"    set_bytes({index}, pack_{dtype}({a}))",
            f"    {slot} = {a}",
        ]
    if parameter.kind == "value":
        return [f"set_bytes({index}, self.converters[{index}]({a}))"]
    memory = f"self.converters[{index}]({a})"
    if dtype := plain_dtype(parameter, "pointer"):
        plain = f"{a}.dtype is {dtype} and {a}.queue is queue and not {a}.offset"
        flags = f"({a}._flags or {a}.flags)"  # the property alone costs as much as all other tests
        memory = f"{a}.base_data if {plain} and {flags}.c_contiguous else {memory}"
    return [
        f"if type({a}) is not Array or {a}.events: raise TypeError",
        f"set_memory({index}, {memory})",
    ]
