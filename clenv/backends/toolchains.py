"""What has a say in a build besides its sources and its device. No driver is loaded here."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from clenv.building.manifest import Tools
from clenv.building.snapshot import Snapshot
from clenv.config.values import Api
from clenv.errors import DriverError

# Variables through which drivers take more options, or other code from a fatbin.
AMBIENT: dict[Api, tuple[str, ...]] = {
    "opencl": (
        "POCL_EXTRA_BUILD_FLAGS",
        "AMD_OCL_BUILD_OPTIONS",
        "AMD_OCL_BUILD_OPTIONS_APPEND",
        "OCLGRIND_BUILD_OPTIONS",
        "CLOVER_EXTRA_BUILD_OPTIONS",
    ),
    "cuda": ("CUDA_FORCE_PTX_JIT",),
}


def ambient_variables(apis: Iterable[Api]) -> dict[str, str]:
    """Return those that are set and could change a build on one of `apis`."""
    names = sorted(name for api in apis for name in AMBIENT[api])
    return {name: value for name in names if (value := os.environ.get(name, "").strip())}


def cuda_tools(snapshots: Sequence[Snapshot]) -> Tools:
    """Name the installed tools that these programs need. One that is missing is left out."""
    return Tools(compiler=_compiler(snapshots), linker=_linker(snapshots))


def _compiler(snapshots: Sequence[Snapshot]) -> str | None:
    if all(unit.binary is not None for snapshot in snapshots for unit in snapshot.units):
        return None
    try:
        from clenv.backends.cuda import nvrtc

        version = "{}.{}".format(*nvrtc.toolchain().version)
        _, size, headers = nvrtc.identity()
    except (ImportError, DriverError):
        return None
    # The library's size stands for the patch level, which NVRTC does not report.
    return f"NVRTC {version} ({size} bytes), headers {headers}"


def _linker(snapshots: Sequence[Snapshot]) -> str | None:
    try:
        from clenv.backends.cuda.cubin import image_kind

        if not any(
            s.links
            or s.lto
            or s.device_runtime
            or (s.binary and image_kind(s.binary) in ("ltoir", "object"))
            for s in snapshots
        ):
            return None
        from clenv.backends.cuda import linker

        return "nvJitLink {}.{}".format(*linker.version())
    except (ImportError, DriverError):
        return None
