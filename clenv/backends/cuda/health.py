"""Which parts of CUDA are installed. It starts no device."""

from __future__ import annotations

from typing import Any

from clenv.backends.cuda import nvrtc
from clenv.backends.cuda.driver import cu
from clenv.errors import DriverError


def installed() -> dict[str, Any]:
    """Return the driver's and NVRTC's versions, None for one that is missing, as JSON data."""
    parts: dict[str, Any] = {"extra": nvrtc.EXTRA, "driver": _driver_version()}
    try:
        toolchain = nvrtc.toolchain()
    except DriverError:
        return parts
    folders = [f"--include-path={folder}" for folder in nvrtc.header_folders()]
    output = nvrtc.run("#include <cuda_fp16.h>\n#include <cuda/std/cstdint>\n", {}, folders, ())
    return parts | {
        "nvrtc": toolchain.version,
        "architectures": toolchain.architectures,
        "header_error": output.log.partition("\n")[0] if output.image is None else None,
    }


def _driver_version() -> tuple[int, int] | None:
    try:
        status, version = cu.cuDriverGetVersion()
    except RuntimeError:
        return None
    return None if status or not version else (version // 1000, version % 1000 // 10)
