"""Describe an OpenCL or CUDA environment in YAML, and hand out small handles to it.

The names exported here are the public API. The subpackages are private.
"""

import importlib
from typing import TYPE_CHECKING

from clenv.backends.kernel import Kernel
from clenv.backends.signature import Parameter
from clenv.errors import (
    BuildError,
    ClenvError,
    ConfigError,
    DriverError,
    LaunchError,
    LockError,
    SelectionError,
    StateError,
)
from clenv.planning.plan import Plan
from clenv.runtime.builder import EnvBuilder, load
from clenv.runtime.env import Env
from clenv.runtime.info import EnvInfo
from clenv.runtime.travel import release

if TYPE_CHECKING:
    from clenv.backends.protocol import JitReport
    from clenv.config.cuda import JitOptions
    from clenv.planning.inventory_models import DeviceFacts
    from clenv.runtime.profiling import Profile, TimeStats

__version__ = "0.1.0"

__all__ = [
    "BuildError",
    "ClenvError",
    "ConfigError",
    "DeviceFacts",
    "DriverError",
    "Env",
    "EnvBuilder",
    "EnvInfo",
    "JitOptions",
    "JitReport",
    "Kernel",
    "LaunchError",
    "LockError",
    "Parameter",
    "Plan",
    "Profile",
    "SelectionError",
    "StateError",
    "TimeStats",
    "load",
    "release",
]

# These are imported only by programs that use them.
_HOMES = {
    "DeviceFacts": "clenv.planning.inventory_models",
    "JitOptions": "clenv.config.cuda",
    "JitReport": "clenv.backends.protocol",
    "Profile": "clenv.runtime.profiling",
    "TimeStats": "clenv.runtime.profiling",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(importlib.import_module(_HOMES[name]), name)
        if name == "registry":
            return importlib.import_module("clenv.registry")
        raise AttributeError(f"module 'clenv' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *_HOMES]
