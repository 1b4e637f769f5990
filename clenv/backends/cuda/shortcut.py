"""The written-out call for CUDA. It takes our own arrays and CuPy's."""

from __future__ import annotations

import struct
from functools import lru_cache

from clenv.backends.arguments import STRUCT_CODES
from clenv.backends.cuda.array import Array
from clenv.backends.cuda.kernel import CudaKernel
from clenv.backends.cuda.launch import NULL
from clenv.backends.kernel import Refusal
from clenv.backends.shortcut import GENERAL, number_test, plain_dtype, with_call
from clenv.backends.signature import Parameter, Signature


@lru_cache(maxsize=512)
def kernel_class(signature: Signature | None) -> type[CudaKernel]:
    """Return the class for kernels with these parameters."""
    if signature is None:
        return CudaKernel
    codes, checks = "=", []
    for index, parameter in enumerate(signature):
        code, lines = _argument(index, parameter)
        codes += code
        checks += lines
    values = "".join(f", a{index}" for index in range(len(signature)))
    body = [
        "try:",
        "    packed = self._configurations[size, group]",
        "    foreign = False",
        *(f"    {line}" for line in checks),
        "    if not foreign or self._cupy_stream(self._device).ptr in self._in_step:",
        "        with self._lock:",
        f"            pack_into(self._data, 0{values})",
        "            if not self._launch(packed, self._handle, self._pointers, NULL): return",
        "except UNUSUAL:",
        "    pass",
        GENERAL,
    ]
    names = {
        "Array": Array,
        "NULL": NULL,
        "UNUSUAL": (KeyError, TypeError, OverflowError, struct.error, Refusal),
        "pack_into": struct.Struct(codes).pack_into,
    }
    return with_call(CudaKernel, len(signature), body, names)


def _argument(index: int, parameter: Parameter) -> tuple[str, list[str]]:
    """Return a parameter's struct code, and lines that leave its variable ready to be packed."""
    a = f"a{index}"
    if dtype := plain_dtype(parameter, "value"):
        return STRUCT_CODES[dtype], [f"if not {number_test(a, dtype)}: raise TypeError"]
    if parameter.kind == "value":
        return f"{parameter.size}s", [f"{a} = self._converters[{index}]({a})"]
    ours = f"type({a}) is Array and {a}._home is self._lifetime"
    if not (dtype := plain_dtype(parameter, "pointer")):
        return "Q", [
            f"if not ({ours}): raise TypeError",
            f"{a} = self._converters[{index}]({a}).ptr",
        ]
    return "Q", [
        f"if type({a}) is self._cupy and {a}.dtype is {dtype} and {a}._c_contiguous:",
        f"    {a} = {a}.data",
        f"    if {a}.device_id != self._device: raise TypeError",
        "    foreign = True",
        f"elif not ({ours} and {a}.dtype is {dtype}): raise TypeError",
        f"{a} = {a}.ptr",
    ]
