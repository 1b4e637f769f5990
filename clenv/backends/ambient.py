"""The environment variables that change what a driver builds."""

from __future__ import annotations

import os
from collections.abc import Iterable

from clenv.config.choices import Api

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
