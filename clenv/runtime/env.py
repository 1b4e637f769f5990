"""An open environment."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, Self

from clenv.backends.kernel import Kernel
from clenv.backends.lifetime import forked_after_use
from clenv.building.recipe import Recipe
from clenv.planning.plan import Plan
from clenv.runtime.info import EnvInfo
from clenv.runtime.placement import Key, index_of, place
from clenv.runtime.resources import Progress, Resources


class Env:
    """The contexts, queues and programs of one file. `EnvBuilder.build()` makes it."""

    def __init__(self, recipe: Recipe, progress: Progress | None = None) -> None:
        self._layout = recipe.config.layout
        self._lock = threading.Lock()
        self._resources = Resources(recipe, progress)

    @property
    def plan(self) -> Plan:
        """Which devices were chosen."""
        return self._resources.plan

    @property
    def handle_names(self) -> tuple[str, ...]:
        """The handles that the file declares, in order."""
        return tuple(self._layout.handles)

    def info(self, name: Key | None = None) -> EnvInfo:
        """Return a declared handle. With no name it is the first, or the first of everything."""
        self._resources.lifetime.check()
        handles = self._layout.handles
        if name is None and not handles:
            return self.info_at()
        if not (isinstance(name, str) and name in handles):
            names = self.handle_names
            name = names[index_of(0 if name is None else name, names, "handle")]
        handle = handles[name]
        return EnvInfo(self, handle.context, handle.queues, handle.program)

    def info_at(
        self,
        platform: Key | None = None,
        device: Key | None = None,
        context: Key | None = None,
        queues: Key | Sequence[Key] | None = None,
        program: Key | None = None,
    ) -> EnvInfo:
        """Make a handle from indices or names.

        One that is left out follows from the others, or else is the first that fits. Devices and
        queues count within their context.
        """
        self._resources.lifetime.check()
        handle = place(self.plan, platform, device, context, queues, program)
        return EnvInfo(self, handle.context, handle.queues, handle.program)

    def context(self, i: Key = 0) -> Any:
        """Return a native context, by index or name."""
        return self.info_at(context=i).context

    def queue(self, context: Key = 0, i: Key = 0) -> Any:
        """Return one of a context's native queues, each by index or name."""
        return self.info_at(context=context, queues=[i]).queue

    def program(self, i: Key = 0) -> Any:
        """Return a native program, by index or name."""
        return self.info_at(program=i).program

    def kernel(self, program: Key, name: str) -> Kernel:
        """Return a new kernel, on the first queue of its program's context."""
        return self.info_at(program=program).kernel(name)

    def finish(self) -> None:
        """Block until every queue is empty."""
        self._open().finish()

    def close(self) -> None:
        """Wait for queued work, then release everything. Closing again does nothing."""
        if not forked_after_use():  # there, the lock may be held by a thread that is gone
            with self._lock:
                self._resources.close()

    def __enter__(self) -> Self:
        self._resources.lifetime.check()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed " if self._resources.lifetime.ended else ""
        return f"<{state}Env on {', '.join(facts.name for facts in self.plan.devices.values())}>"

    def _open(self) -> Resources:
        self._resources.lifetime.check()
        return self._resources
