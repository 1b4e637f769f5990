"""The native objects of one environment: made together, and released together."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from contextlib import suppress

from clenv.backends.discovery import Machine, backend
from clenv.backends.lifetime import Lifetime
from clenv.backends.protocol import Context, ContextRequest, Program
from clenv.building.recipe import Recipe
from clenv.errors import BuildError, ClenvError, suggest
from clenv.planning.wishes import Wishes
from clenv.runtime.choosing import choose, survey

Progress = Callable[[str], None]


class Resources:
    """Contexts and programs, in the order of their indices."""

    def __init__(self, recipe: Recipe, progress: Progress | None = None) -> None:
        """Open everything, calling `progress` with each program's name before it is built."""
        self._recipe = recipe
        self._layout = recipe.config.layout
        machine = survey(recipe.config)
        self.plan = choose(recipe.config, machine, Wishes())
        self.lifetime = Lifetime()
        self.contexts: list[Context] = []
        self.programs: list[Program] = []
        try:
            for index in range(len(self._layout.contexts)):
                self.contexts.append(self._open_context(index, machine))
            for index, program in enumerate(self._layout.programs):
                if progress:
                    progress(program.name)
                self.programs.append(self._build(index))
        except BaseException as error:
            self.close()
            _forget_locals(error)
            raise

    def _open_context(self, index: int, machine: Machine) -> Context:
        entry = self._layout.contexts[index]
        found = [self.plan._found(index, device) for device in range(len(entry.devices))]
        platform = machine.platforms[found[0].platform_position]
        devices = [platform.devices[one.position] for one in found]
        facts = [one.facts for one in found]
        request = ContextRequest(entry, platform.native, devices, facts, self.lifetime)
        return backend(platform.facts.api).open_context(request)

    def _build(self, index: int) -> Program:
        context = self._layout.programs[index].context
        snapshot = self._recipe.snapshots[index][self.plan._api(context)]
        program = self.contexts[context].build(snapshot)
        for name in snapshot.kernels:
            if name not in program.kernel_names:
                raise BuildError(
                    f"program {snapshot.name!r} lists {name!r} under 'kernels', and its source has "
                    f"no such kernel. {suggest(name, program.kernel_names, 'kernels')}",
                    program.log,
                )
        return program

    def finish(self) -> None:
        """Wait for every queue."""
        for context in self.contexts:
            for queue in range(len(context.queues)):
                context.finish(queue)

    def close(self) -> None:
        """Let queued work end, then release everything. In a forked child, touch nothing."""
        if self.lifetime.ended:
            return
        try:
            with suppress(ClenvError):  # a fault must not hide the error that led here
                self.finish()
        finally:
            self.lifetime.close()
            self.programs.clear()
            while self.contexts:
                self.contexts.pop().close()


def _forget_locals(error: BaseException) -> None:
    """Stop an error's own tracebacks from keeping native objects alive while it is held."""
    seen: BaseException | None = error
    while seen is not None and seen.__traceback__ is not None:
        traceback.clear_frames(seen.__traceback__)
        seen = seen.__context__ if seen.__suppress_context__ else None
