"""The per-process table through which a pickled environment finds itself again."""

from __future__ import annotations

import os
import pickle
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from clenv.errors import StateError
from clenv.launch.lifetime import CLOSED
from clenv.runtime.state import EnvState


class _Open(Protocol):
    def close(self) -> None: ...


_known: weakref.WeakValueDictionary[str, _Open] = weakref.WeakValueDictionary()
# A worker holds no handle between tasks, so what it has received is kept until it is released.
_received: dict[str, _Open] = {}
_lock = threading.RLock()


def depart(env: _Open, state: EnvState) -> tuple[Any, ...]:
    """Reduce an environment, and let handles that come back find it."""
    if state.closed:
        raise StateError(CLOSED)
    if state.description is None:
        state.recipe.check_portable()
        state.description = pickle.dumps((state.recipe, state.constraints))
        with _lock:
            _known[state.token] = env
    return arrive, (type(env), state.token, state.description)


def arrive(make: Callable[[EnvState], _Open], token: str, description: bytes) -> _Open:
    """Return the environment with this token, or an unopened one if it is new here."""
    with _lock:
        env = _known.get(token)
        if env is None:
            state = EnvState(*_unpickled(description))
            # It goes on as it came, so that its hash is the same.
            state.token, state.description = token, description
            env = _known[token] = _received[token] = make(state)
        return env


def _unpickled(description: bytes) -> tuple[Any, ...]:
    try:
        return tuple(pickle.loads(description))
    except (AttributeError, ImportError, TypeError) as error:
        raise StateError(
            f"this environment was pickled by another release of clenv or Python ({error}). "
            "Install the same in both processes. To store an environment, use `clenv pack`."
        ) from None


def forget(env: _Open, token: str) -> None:
    """Let the next handle for a received environment open it anew."""
    with _lock:
        if _received.get(token) is env:
            del _received[token], _known[token]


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
