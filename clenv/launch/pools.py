"""What the pools of freed memory have in common, on every API."""

from __future__ import annotations

import gc
import weakref
from typing import Protocol

_DEFAULT_MOST = 1 << 30


class Pool(Protocol):
    def give_back(self) -> None:
        """Return all the memory that is kept to the driver."""


pools: weakref.WeakSet[Pool] = weakref.WeakSet()


def most_kept(setting: bool | int, device_memory: int | None) -> int | None:
    """Read a context's `memory_pool`. None means that there is no pool."""
    if setting is True:  # little enough to leave other libraries their room
        return min(_DEFAULT_MOST, (device_memory or 0) // 8)
    return None if setting is False else setting


def make_room() -> None:
    """Free what can be, in every context of this process, before trying an allocation again."""
    gc.collect()
    for pool in list(pools):
        pool.give_back()
