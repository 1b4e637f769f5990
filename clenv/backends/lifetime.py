"""When native objects may no longer be used: after close, or in a forked child."""

from __future__ import annotations

import os
import weakref

from clenv.errors import StateError

_FORKED = (
    "this process was forked after its parent had used an OpenCL or CUDA driver, and drivers do "
    "not survive a fork. Start workers with multiprocessing.get_context('spawn'), or build the "
    "environment only after forking."
)
_CLOSED = "this environment is closed. Use it before close(), or inside its `with` block."


class Lifetime:
    """Shared by an environment and its kernels. `ended` is empty while they can be used."""

    __slots__ = ("__weakref__", "ended")

    def __init__(self) -> None:
        self.ended = ""
        _lifetimes.add(self)

    def check(self) -> None:
        """Raise StateError if the environment can no longer be used."""
        if self.ended:
            raise StateError(self.ended)

    def close(self) -> None:
        self.ended = self.ended or _CLOSED


_lifetimes: weakref.WeakSet[Lifetime] = weakref.WeakSet()
_driver_used = False
_forked_after_use = False


def about_to_use_driver() -> None:
    """Record that a fork is no longer safe, or refuse if this process is such a fork."""
    global _driver_used
    if _forked_after_use:
        raise StateError(_FORKED)
    _driver_used = True


def forked_after_use() -> bool:
    """Is any call to a driver unsafe, even one that only releases something?"""
    return _forked_after_use


def _after_fork() -> None:
    global _forked_after_use
    if _driver_used:
        _forked_after_use = True
        for lifetime in _lifetimes:
            lifetime.ended = _FORKED


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
