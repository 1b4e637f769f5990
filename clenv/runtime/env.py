"""An environment."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self

from clenv.backends.headstart import head_start
from clenv.backends.kernel import Kernel
from clenv.backends.lifetime import CLOSED, check_not_forked, forked_after_use
from clenv.building.memo import Memo
from clenv.building.recipe import Recipe
from clenv.errors import StateError
from clenv.planning.plan import Plan
from clenv.planning.wishes import Wishes
from clenv.runtime import travel
from clenv.runtime.info import EnvInfo
from clenv.runtime.placement import Key, index_of, place
from clenv.runtime.programs import RuntimeProgram, check_portable

if TYPE_CHECKING:
    from clenv.backends.protocol import Adopted
    from clenv.runtime.profiling import Profile
    from clenv.runtime.resources import Progress, Resources


class Env:
    """The contexts, queues and programs of one file. `EnvBuilder.build()` makes it.

    It opens on first use if it was built lazily, or has come from another process.
    """

    def __init__(
        self,
        recipe: Recipe,
        wishes: Wishes | None = None,
        adopted: Mapping[int, Adopted] | None = None,
        token: str | None = None,
        memo: Memo | None = None,
    ) -> None:
        self._recipe = recipe
        self._layout = recipe.config.layout
        self._wishes = wishes or Wishes()
        self._adopted = adopted or {}
        self._token = token or os.urandom(16).hex()
        self._memo = memo
        self._description: bytes | None = None
        self._lock = threading.RLock()
        self._resources: Resources | None = None
        self._closed = False
        self._runtime_programs: dict[RuntimeProgram, int] = {}

    @property
    def plan(self) -> Plan:
        """Which devices were chosen."""
        return self._chosen().plan

    @property
    def handle_names(self) -> tuple[str, ...]:
        """The handles that the file declares, in order."""
        return tuple(self._layout.handles)

    def info(self, name: Key | None = None) -> EnvInfo:
        """Return a declared handle. With no name it is the first, or the first of everything."""
        self._check()
        handles = self._layout.handles
        if name is None and not handles:
            return self.info_at()
        if not (isinstance(name, str) and name in handles):
            names = self.handle_names
            name = names[index_of(0 if name is None else name, names, "handle")]
        handle = handles[name]
        return EnvInfo(self, handle.context, handle.queues, handle.program, name)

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
        self._check()
        programs: list[Any] = [*self._layout.programs, *self._runtime_programs]
        handle = place(
            self._layout,
            programs,
            lambda index: self.plan._platform_index(index),
            *(platform, device, context, queues, program),
        )
        late = handle.program is not None and handle.program >= len(self._layout.programs)
        key = programs[handle.program or 0] if late else handle.program
        return EnvInfo(self, handle.context, handle.queues, key)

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

    def provenance(self) -> dict[str, Any]:
        """Return plain JSON data on what this environment is made of, to store beside results."""
        from clenv.runtime.provenance import provenance_of

        return provenance_of(self)

    def finish(self) -> None:
        """Block until every queue is empty."""
        self._check()
        if self._resources:
            self._resources.finish()

    def close(self) -> None:
        """Wait for queued work, then release everything. Closing again does nothing."""
        if forked_after_use():  # the lock may be held by a thread that did not come along
            return
        with self._lock:
            self._closed = True
            if self._resources:
                self._resources.close()
            self._adopted = {}
        travel.forget(self)

    def profile(self) -> Profile:
        """Return a `with` block that times every launch in this environment."""
        from clenv.runtime.profiling import Profile

        return Profile(self._open())

    def __enter__(self) -> Self:
        self._check()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._closed:
            raise StateError(CLOSED)
        if self._description is None:
            self._check_portable()
            self._description = pickle.dumps((self._recipe, self._wishes))
            travel.register(self)
        return travel.arrive, (Env, self._token, self._description)

    def __repr__(self) -> str:
        state = "closed " if self._closed else ""
        if self._resources is None:
            return f"<{state or 'unopened '}Env from {self._recipe.config.tree.location.file}>"
        names = ", ".join(choice.found.facts.name for choice in self.plan._choices.values())
        return f"<{state}Env on {names}>"

    def _check_portable(self) -> None:
        if self._adopted:
            names = ", ".join(repr(self._layout.contexts[index].name) for index in self._adopted)
            raise StateError(
                f"this environment cannot be pickled: its context {names} is adopted, and exists "
                "only in this process. Build it without adopt(), or adopt again in each worker."
            )
        for snapshots in self._recipe.snapshots:
            check_portable(snapshots)

    def _check(self) -> None:
        if self._resources:
            self._resources.lifetime.check()
        elif self._closed:
            raise StateError(CLOSED)

    def _open(self, progress: Progress | None = None) -> Resources:
        """Return the native objects, making them if this is the first use."""
        if self._resources is None:
            check_not_forked()
            with self._lock:
                self._check()
                if self._resources is None:
                    self._resources = self._make(progress)
                    if self._memo:
                        self._memo.keep()
                    if path := os.environ.get("CLENV_TRACE"):
                        from clenv.runtime.profiling import trace_to

                        trace_to(path, self._resources)
        self._resources.lifetime.check()
        return self._resources

    def _make(self, progress: Progress | None) -> Resources:
        chosen = self._adopted or (self._wishes.no_file and os.environ.get("PYOPENCL_CTX"))
        with nullcontext() if chosen else head_start(self._layout):
            from clenv.runtime.resources import Resources  # while the driver starts

            wishes = travel.with_worker_slot(self._wishes)
            return Resources(self._recipe, wishes, self._adopted, progress)

    def _chosen(self) -> Resources:
        """Return what was opened, which still tells of its devices after close."""
        return self._resources or self._open()

    def _index_of(self, program: RuntimeProgram) -> int:
        with self._lock:
            count = len(self._layout.programs) + len(self._runtime_programs)
            return self._runtime_programs.setdefault(program, count)
