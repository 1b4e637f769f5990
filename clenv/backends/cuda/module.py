"""A loaded CUDA program, and its variables."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clenv.backends.cuda.control import Context
from clenv.backends.cuda.driver import Owned, check, cu, current, failure, raw_function
from clenv.backends.cuda.images import Entry, Image, by_source_name
from clenv.backends.cuda.natives import Native
from clenv.backends.protocol import JitReport
from clenv.building import cache
from clenv.building.snapshot import Snapshot
from clenv.errors import BuildError, LaunchError

_LOG_SIZE = 1 << 18
_ADVICE = {
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "Use a cubin, or a driver as new as the PTX.",
    "CUDA_ERROR_NO_BINARY_FOR_GPU": "Build it for this GPU's architecture.",
}


class Module(Native):
    """A loaded program. Reading or writing a variable first waits for the context's work."""

    def __init__(self, owned: Owned, context: Context) -> None:
        super().__init__(owned, context._lifetime)
        self._context = context

    def global_address(self, name: str) -> tuple[int, int]:
        """Return the address and size of a `__device__` or `__constant__` variable."""
        symbol = name
        if "::" in name:
            symbol = "_ZN" + "".join(f"{len(part)}{part}" for part in name.split("::")) + "E"
        with current(self._context.raw):
            result = cu.cuModuleGetGlobal(self.raw, symbol.encode())
        if result[0] == cu.CUresult.CUDA_ERROR_NOT_FOUND:
            raise LaunchError(
                f"the program has no variable {name!r}. It must be __device__ or __constant__ and "
                "not static, and with `lto` a kernel must use it."
            )
        address, size = check(result, f"find the variable {name!r}")
        return int(address), size

    def read_global(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """Return a variable as a one-dimensional array."""
        address, size = self.global_address(name)
        element = np.dtype(dtype)
        if element.hasobject or not element.itemsize or size % element.itemsize:
            raise LaunchError(f"{name!r} has {size} bytes, which are not items of {element}.")
        host = np.empty(size // element.itemsize, element)
        self._copy(cu.cuMemcpyDtoH, host.ctypes.data, address, size)
        return host

    def write_global(self, name: str, values: Any, offset: int | None = None) -> None:
        """Fill a variable with numpy data of its size, or part of it from `offset` bytes on."""
        address, size = self.global_address(name)
        if not isinstance(values, np.ndarray | np.generic) or values.dtype.hasobject:
            raise LaunchError(
                f"the type of {name!r} is not known. Pass numpy data, such as np.float32(x)."
            )
        host = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
        if host.nbytes != size if offset is None else not 0 <= offset <= size - host.nbytes:
            raise LaunchError(
                f"{name!r} has {size} bytes, and was given {host.nbytes} of {host.dtype}. Check "
                "the dtype, or write a part that fits with offset=."
            )
        self._copy(cu.cuMemcpyHtoD, address + (offset or 0), host.ctypes.data, host.nbytes)

    def _copy(self, function: Any, target: int, source: int, size: int) -> None:
        self._context.synchronize()
        with current(self._context.raw):
            check(function(target, source, size), "copy a variable")
        self._context.synchronize()


class CudaProgram:
    """An image loaded into a context."""

    def __init__(
        self,
        snapshot: Snapshot,
        image: Image,
        context: Context,
        own: Callable[[Any, Any], Owned],
        started: float,
    ) -> None:
        self._image = image
        self.cached = image.cached
        with current(context.raw):
            raw, info_log, self._error_log = _load(snapshot, image)
            self.native = Module(own(raw, cu.cuModuleUnload), context)
            self.kernels = _listed_by_driver(raw) if image.kernels is None else image.kernels
            if "global_symbols" in snapshot.jit:
                self._check_bound(snapshot)
        self.log = "\n".join(filter(None, (image.log, info_log)))
        self.kernel_names = tuple(sorted(self.kernels))
        self._milliseconds = (time.perf_counter() - started) * 1000

    def _check_bound(self, snapshot: Snapshot) -> None:
        # The driver loads a module with a symbol missing, and leaves out the kernels that use it.
        for name, entry in self.kernels.items():
            if cu.cuModuleGetFunction(self.native.raw, entry.symbol.encode())[0]:
                given = ", ".join(snapshot.jit["global_symbols"]) or "nothing"
                raise BuildError(
                    f"kernel {name!r} of program {snapshot.name!r} uses an extern variable that "
                    f"global_symbols lacks. It has {given}: add the variable."
                )

    def function(self, name: str) -> Any:
        """Return a kernel's CUfunction. The context must be current."""
        found = cu.cuModuleGetFunction(self.native.raw, self.kernels[name].symbol.encode())
        return check(found, f"load kernel {name!r}")

    def jit_report(self) -> JitReport:
        most = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        with current(self.native._context.raw):
            results = [cu.cuFuncGetAttribute(most, self.function(name)) for name in self.kernels]
        threads = min((check(result, "describe a kernel") for result in results), default=None)
        return JitReport(self.log, self._error_log, self._milliseconds, threads)

    def cache_entry(self) -> cache.Entry | None:
        return self._image.cache_entry


def _load(snapshot: Snapshot, image: Image) -> tuple[Any, str, str]:
    """Load with fresh buffers, through ctypes: cuda.bindings lacks some options."""
    options, kept_alive = dict(image.driver_options), []
    logs = {kind: ctypes.create_string_buffer(_LOG_SIZE) for kind in ("INFO", "ERROR")}
    for kind, buffer in logs.items():
        options[f"{kind}_LOG_BUFFER"] = ctypes.addressof(buffer)
        options[f"{kind}_LOG_BUFFER_SIZE_BYTES"] = _LOG_SIZE
    symbols: Mapping[str, int] = snapshot.jit.get("global_symbols", {})
    if symbols:
        names = (ctypes.c_char_p * len(symbols))(*(name.encode() for name in symbols))
        addresses = (ctypes.c_uint64 * len(symbols))(*symbols.values())
        kept_alive += [names, addresses]
        options["GLOBAL_SYMBOL_NAMES"] = ctypes.addressof(names)
        options["GLOBAL_SYMBOL_ADDRESSES"] = ctypes.addressof(addresses)
        options["GLOBAL_SYMBOL_COUNT"] = len(symbols)
    codes = (int(getattr(cu.CUjit_option, f"CU_JIT_{name}")) for name in options)
    keys, values = (
        (ctypes.c_int * len(options))(*codes),
        (ctypes.c_uint64 * len(options))(*options.values()),
    )
    module = ctypes.c_void_p()
    status = raw_function("cuModuleLoadDataEx")(
        ctypes.byref(module), image.data, len(options), keys, values
    )
    info, error = (buffer.value.decode(errors="replace").strip() for buffer in logs.values())
    if status:
        advice = _ADVICE.get(cu.CUresult(status).name, "Check its binary and its jit options.")
        lines = (str(failure(status, f"load program {snapshot.name!r}")), error, advice)
        raise BuildError("\n".join(filter(None, lines)), error)
    return cu.CUmodule(module.value), info, error


def _listed_by_driver(module: Any) -> dict[str, Entry]:
    action = "list a binary's kernels"
    count = check(cu.cuModuleGetFunctionCount(module), action)
    functions = check(cu.cuModuleEnumerateFunctions(count, module), action) if count else []
    symbols = [check(cu.cuFuncGetName(function), action).decode() for function in functions]
    return {name: Entry(symbol) for name, symbol in by_source_name(symbols).items()}
