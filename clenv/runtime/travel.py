"""The per-process table through which a pickled environment finds itself again."""

from __future__ import annotations

import os
import pickle
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from clenv.errors import StateError
from clenv.planning.wishes import Wishes

if TYPE_CHECKING:
    from clenv.runtime.env import Env

_known: weakref.WeakValueDictionary[str, Env] = weakref.WeakValueDictionary()
# A worker holds no handle between tasks, so what it has received is kept until it is released.
_received: dict[str, Env] = {}
_lock = threading.RLock()
_worker_slot: Callable[[], int | None] | None = None


def register(env: Env) -> None:
    """Let handles that come back find the environment that they left."""
    with _lock:
        _known[env._token] = env


def arrive(make: Callable[..., Env], token: str, description: bytes) -> Env:
    """Return the environment with this token, or an unopened one if it is new here."""
    with _lock:
        env = _known.get(token)
        if env is None:
            env = _known[token] = _received[token] = make(*_unpickled(description), token=token)
            env._description = description  # it goes on as it came, so that its hash is the same
        return env


def _unpickled(description: bytes) -> tuple[Any, ...]:
    try:
        return tuple(pickle.loads(description))
    except (AttributeError, ImportError, TypeError) as error:
        raise StateError(
            f"this environment was pickled by another release of clenv or Python ({error}). "
            "Install the same in both processes. To store an environment, use `clenv pack`."
        ) from None


def forget(env: Env) -> None:
    """Let the next handle for a received environment open it anew."""
    with _lock:
        if _received.get(env._token) is env:
            del _received[env._token], _known[env._token]


def set_worker_slot(slot: Callable[[], int | None] | None) -> None:
    """Have environments that open in this process ask which of its host's workers they are in."""
    global _worker_slot
    _worker_slot = slot


def with_worker_slot(wishes: Wishes) -> Wishes:
    """Give the worker's slot to an environment that does not carry its own."""
    slot = _worker_slot() if _worker_slot and wishes.local_rank is None else None
    return wishes if slot is None else replace(wishes, local_rank=slot, spread=True)


def release() -> None:
    """Close every environment that reached this process in a pickle."""
    with _lock:
        received = list(_received.values())
    for env in received:
        env.close()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()  # its holder may not have come along


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
