"""The written-out call for CUDA. It takes our own arrays and CuPy's."""

from __future__ import annotations

import struct
from functools import lru_cache

from clenv.backends.arguments import STRUCT_CODES
from clenv.backends.cuda.array import Array
from clenv.backends.cuda.kernel import CudaKernel
from clenv.backends.cuda.launch import NULL
from clenv.backends.kernel import Refusal
from clenv.backends.shortcut import GEOMETRY, borrowing, number_test, plain_dtype, with_call
from clenv.backends.signature import Parameter, Signature


@lru_cache(maxsize=512)
def kernel_class(signature: Signature | None) -> type[CudaKernel]:
    """Return the class for kernels with these parameters."""
    if signature is None:
        return CudaKernel
    codes, values, checks = "=", "", []
    for index, parameter in enumerate(signature):
        code, value, lines = _argument(index, parameter)
        codes += code
        values += f", {value}"
        checks += lines
    launch = [
        f"pack_into(data, 0{values})",
        "if not self._launch(packed, self._handle, pointers, NULL): return",
    ]
    body = [
        "try:",
        f"    packed = self._configurations[{GEOMETRY}]",
        "    foreign = False",
        *(f"    {line}" for line in checks),
        "    if not foreign or self._cupy_stream(self._device) is self._cupy_in_step:",
        *(f"        {line}" for line in borrowing("data, pointers, _", launch)),
        "except UNUSUAL:",
        "    pass",
    ]
    names = {
        "Array": Array,
        "NULL": NULL,
        "UNUSUAL": (KeyError, TypeError, OverflowError, struct.error, Refusal),
        "pack_into": struct.Struct(codes).pack_into,
    }
    return with_call(CudaKernel, len(signature), body, names)


def _argument(index: int, parameter: Parameter) -> tuple[str, str, list[str]]:
    """Return a parameter's struct code, what to pack, and the lines that must pass first."""
    given, a = f"given{index}", f"a{index}"
    if dtype := plain_dtype(parameter, "value"):
        return STRUCT_CODES[dtype], given, [f"if not {number_test(given, dtype)}: raise TypeError"]
    converted = f"{a} = self._converters[{index}]({given})"
    if parameter.kind == "value":
        return f"{parameter.size}s", a, [converted]
    ours = f"type({given}) is Array and {given}._home is self._lifetime"
    if not (dtype := plain_dtype(parameter, "pointer")):
        return "Q", f"{a}.ptr", [f"if not ({ours}): raise TypeError", converted]
    lines = [
        f"if type({given}) is self._cupy and {given}.dtype is {dtype} and {given}._c_contiguous:",
        f"    {a} = {given}.data",
        f"    if {a}.device_id != self._device: raise TypeError",
        "    foreign = True",
        f"elif {ours} and {given}.dtype is {dtype}: {a} = {given}",
        "else: raise TypeError",
    ]
    return "Q", f"{a}.ptr", lines
