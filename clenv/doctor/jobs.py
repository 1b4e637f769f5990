"""The probes that run in a child process, where a driver may crash or hang."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from clenv.backends.discovery import discover
from clenv.config.choices import Api
from clenv.errors import ClenvError
from clenv.runtime.builder import EnvBuilder

_SOURCES = {
    "opencl": "__kernel void twice(__global int *x) { x[get_global_id(0)] *= 2; }",
    "cuda": "__global__ void twice(int *x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }",
}


def load_driver(library: str) -> dict[str, Any]:
    """Do to one OpenCL driver what the loader does, which keeps quiet about what goes wrong."""
    try:
        driver = ctypes.CDLL(library)
    except OSError as error:
        return {"unloadable": str(error)}
    lookup = getattr(driver, "clGetExtensionFunctionAddress", None)
    if lookup is not None:
        lookup.restype = ctypes.c_void_p
    if lookup is None or not (address := lookup(b"clIcdGetPlatformIDsKHR")):
        return {"unloadable": "it is not an OpenCL driver"}
    count = ctypes.c_uint()
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    status = signature(address)(0, None, ctypes.byref(count))
    return {"platforms": 0 if status else count.value}


def list_devices(api: Api) -> dict[str, Any]:
    """Return one API's inventory, as an application would see it."""
    machine = discover([api])
    return {
        "inventory": machine.inventory.data(),
        "notes": machine.notes,
        "loader_order": machine.loader_order or (),
    }


def cuda_parts() -> dict[str, Any] | None:
    """Return what is installed of CUDA, or None without its bindings."""
    try:
        from clenv.backends.cuda.health import installed
    except ImportError:
        return None
    return installed()


def run_kernel(platform: dict[str, Any], selector: dict[str, Any]) -> None:
    """Build and run a kernel as an application would, and check its result."""
    import numpy as np

    api = platform["api"]
    config = {
        "platforms": {"probed": platform},
        "devices": {"probed": selector},
        "programs": {"probe": {api: {"source": _SOURCES[api]}}},
    }
    with EnvBuilder.from_dict(config).build() as env:
        info = env.info()
        host = np.arange(256, dtype=np.int32)
        data = info.to_device(host)
        info.kernel("twice")(data, size=host.size)
        if wrong := np.count_nonzero(info.to_host(data) != 2 * host):
            raise ClenvError(f"{wrong} of {host.size} results were wrong.")


_JOBS: dict[str, Callable[..., Any]] = {
    job.__name__: job for job in (load_driver, list_devices, cuda_parts, run_kernel)
}


def main(name: str, arguments: str, answer_file: str) -> None:
    """Run one job. The answer goes to a file, since drivers print to standard output."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        answer = {"value": _JOBS[name](*json.loads(arguments))}
    except Exception as error:
        kind = "" if isinstance(error, ClenvError) else f"{type(error).__name__}: "
        answer = {"error": f"{kind}{error}"}
    Path(answer_file).write_text(json.dumps(answer))
    os._exit(0)  # a driver's threads can keep a process from ending
