"""The written-out call for CUDA. It takes our own arrays and CuPy's."""

from __future__ import annotations

import struct
import threading
from functools import lru_cache

from clenv.backends.cuda.kernel.driver_call import NULL
from clenv.backends.cuda.memory.array import CudaArray
from clenv.launch.arguments import STRUCT_CODES
from clenv.launch.kernel import Kernel
from clenv.launch.launcher import Refusal
from clenv.launch.shortcut import GEOMETRY, borrowing, number_test, plain_dtype, with_call
from clenv.launch.signature import Parameter, Signature


@lru_cache(maxsize=512)
def kernel_class(signature: Signature | None) -> type[Kernel]:
    """Return the class for kernels with these parameters."""
    if signature is None:
        return Kernel
    codes, values, checks = "=", "", []
    for index, parameter in enumerate(signature):
        code, value, lines = _argument(index, parameter)
        codes += code
        values += f", {value}"
        checks += lines
    launch = [
        f"pack_into(data, 0{values})",
        "if not self.lifetime.detour:",
        "    if not self.enqueue(packed, self.handle, pointers, NULL): return",
    ]
    body = [
        "thread, calls = get_ident(), self.lifetime.calls",
        "try:",
        "    calls.append(thread)",
        f"    packed = self.configurations[{GEOMETRY}]",
        "    foreign = False",
        *(f"    {line}" for line in checks),
        "    if not foreign or self.cupy_stream(self.device) is self.cupy_in_step:",
        *(f"        {line}" for line in borrowing("data, pointers, _", launch)),
        "except UNUSUAL:",
        "    pass",
        "finally: calls.remove(thread)",
    ]
    names = {
        "CudaArray": CudaArray,
        "NULL": NULL,
        "get_ident": threading.get_ident,
        "UNUSUAL": (KeyError, TypeError, OverflowError, struct.error, Refusal),
        "pack_into": struct.Struct(codes).pack_into,
    }
    return with_call(len(signature), body, names)


def _argument(index: int, parameter: Parameter) -> tuple[str, str, list[str]]:
    """Return a parameter's struct code, what to pack, and the lines that must pass first."""
    given, a = f"given{index}", f"a{index}"
    if dtype := plain_dtype(parameter, "value"):
        return STRUCT_CODES[dtype], given, [f"if not {number_test(given, dtype)}: raise TypeError"]
    converted = f"{a} = self.converters[{index}]({given})"
    if parameter.kind == "value":
        return f"{parameter.size}s", a, [converted]
    ours = f"type({given}) is CudaArray and {given}._streams[0].lifetime is self.lifetime"
    if not (dtype := plain_dtype(parameter, "pointer")):
        return "Q", f"{a}.ptr", [f"if not ({ours}): raise TypeError", converted]
    lines = [
        f"if type({given}) is self.cupy and {given}.dtype is {dtype} and {given}._c_contiguous:",
        f"    {a} = {given}.data",
        f"    if {a}.device_id != self.device: raise TypeError",
        "    foreign = True",
        f"elif {ours} and {given}.dtype is {dtype}: {a} = {given}",
        "else: raise TypeError",
    ]
    return "Q", f"{a}.ptr", lines
