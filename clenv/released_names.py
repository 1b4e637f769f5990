"""Where earlier releases kept the classes whose pickles users may have stored."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from clenv.config.models.cuda import JitOptions
from clenv.devices.facts import DeviceFacts
from clenv.launch.signature import Parameter
from clenv.profiling.spans import TimeStats
from clenv.runtime import pickling
from clenv.runtime.env import EnvInfo

_HOMES: dict[str, tuple[Any, ...]] = {
    "clenv.planning": (),
    "clenv.planning.facts": (DeviceFacts,),
    "clenv.planning.inventory_models": (DeviceFacts,),
    "clenv.config.cuda": (JitOptions,),
    "clenv.backends.signature": (Parameter,),
    "clenv.runtime.profiling": (),
    "clenv.runtime.profiling.spans": (TimeStats,),
    # Handles are for one release. These let an older one be refused with the reason.
    "clenv.runtime.info": (EnvInfo,),
    "clenv.runtime.travel": (pickling.arrive,),
}


def restore_homes() -> None:
    """Let `pickle` find each under its old module's name."""
    for name, members in _HOMES.items():
        module = sys.modules.setdefault(name, ModuleType(name))
        vars(module).update({member.__name__: member for member in members})
