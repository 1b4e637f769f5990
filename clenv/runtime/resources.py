"""The native objects of one environment: made together, and released together."""

from __future__ import annotations

import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from clenv.backends.ambient import ambient_variables
from clenv.backends.discovery import Machine, backend
from clenv.backends.lifetime import Lifetime
from clenv.backends.protocol import Adopted, Context, ContextRequest, Program
from clenv.building.recipe import Recipe
from clenv.building.snapshot import Snapshot
from clenv.config.choices import Api
from clenv.config.layout import Part
from clenv.errors import BuildError, DriverError, suggest
from clenv.planning.facts import Facts
from clenv.planning.inventory import Found
from clenv.planning.plan import Plan
from clenv.planning.selection import wanted_apis
from clenv.planning.wishes import Wishes
from clenv.runtime.adoption import joined
from clenv.runtime.choosing import choose, survey
from clenv.runtime.programs import RuntimeProgram
from clenv.runtime.threads import started

Progress = Callable[[str], None]
ProgramKey = int | RuntimeProgram


def select(recipe: Recipe, wishes: Wishes, adopted: Mapping[int, Adopted]) -> tuple[Machine, Plan]:
    """Choose devices among this machine's and the adopted ones."""
    machine, wishes = joined(survey(recipe.config), recipe.config.layout, adopted, wishes)
    return machine, choose(recipe.config, machine, wishes)


class Resources:
    """Contexts in the order of their indices, and the programs that have been built."""

    def __init__(
        self,
        recipe: Recipe,
        wishes: Wishes,
        adopted: Mapping[int, Adopted],
        progress: Progress | None = None,
    ) -> None:
        """Open everything, calling `progress` with each program's name before waiting for it."""
        self._recipe = recipe
        self._layout = recipe.config.layout
        machine, self.plan = select(recipe, wishes, adopted)
        if recipe.demand:
            from clenv.runtime.locking import check

            check(recipe, recipe.demand, self.plan)
        self._prebuilt = recipe.packed.binaries if recipe.packed else {}
        self.variables = ambient_variables(wanted_apis(self._layout))
        self.lifetime = Lifetime()
        self.contexts: list[Context] = []
        self.facts: dict[str, Facts] = {}
        self.programs: dict[ProgramKey, Program] = {}
        self._building: dict[ProgramKey, threading.Lock] = {}
        try:
            self._open_contexts(machine, adopted)
            eager = [i for i, program in enumerate(self._layout.programs) if not program.lazy]
            self.build_all(eager, progress)
        except BaseException as error:
            self.close()
            _forget_locals(error)
            raise

    def _open_contexts(self, machine: Machine, adopted: Mapping[int, Adopted]) -> None:
        devices = self._devices(machine)
        for index, entry in enumerate(self._layout.contexts):
            platform = machine.platforms[self.plan._found(index).platform_position]
            natives = [devices[name] for name in entry.devices]
            facts = [self.facts[name] for name in entry.devices]
            request = ContextRequest(
                entry, platform.native, natives, facts, adopted.get(index), self._prebuilt
            )
            self.contexts.append(backend(platform.facts.api).open_context(request))

    def _devices(self, machine: Machine) -> dict[str, Any]:
        """Return each entry's native device, making the parts of a device in one go."""
        devices = {}
        parts: dict[Found, dict[str, Part]] = {}
        for name, choice in self.plan._choices.items():
            found = choice.found
            devices[name] = machine.platforms[found.platform_position].devices[found.position]
            self.facts[name] = found.facts
            alternative = self._layout.devices[name].alternatives[choice.alternative]
            if alternative.selector.partition:
                parts.setdefault(found, {})[name] = alternative.selector.partition
        for found, wanted in parts.items():
            made = backend(found.platform.api).split(
                devices[next(iter(wanted))], found.facts, wanted
            )
            for name, (device, facts) in zip(wanted, made, strict=True):
                devices[name], self.facts[name] = device, facts
        return devices

    def build_all(self, indices: Sequence[int], progress: Progress | None = None) -> None:
        """Build the file's programs, in threads where the compiler gains from them."""
        programs = self._layout.programs
        with started(self.program, self.worth_threads(indices)) as results:
            for index in indices:
                if progress:
                    progress(programs[index].name)
                results[index].result() if index in results else self.program(index)

    def worth_threads(self, indices: Iterable[int]) -> list[int]:
        """Return those of the file's programs that build sooner side by side."""

        def gains(index: int) -> bool:
            context = self._layout.programs[index].context
            snapshot = self._recipe.snapshots[index][self.plan._api(context)]
            return self.contexts[context].gains_from_thread(snapshot)

        return list(filter(gains, indices))

    def program(self, key: ProgramKey) -> Program:
        """Return a program, building it if this is its first use."""
        if key not in self.programs:
            with self._building.setdefault(key, threading.Lock()):
                if key not in self.programs:
                    self.programs[key] = self._build(key)
        return self.programs[key]

    def _build(self, key: ProgramKey) -> Program:
        snapshots: dict[Api, Snapshot]
        if isinstance(key, int):
            index, snapshots = self._layout.programs[key].context, self._recipe.snapshots[key]
        else:
            index, snapshots = key.context, key.snapshots
        api = self.plan._api(index)
        if api not in snapshots:
            raise BuildError(
                f"context {self._layout.contexts[index].name!r} is on {api}, and this program has "
                f"no {api} code. Add {api}=..., or set the platform's `api` in the file."
            )
        snapshot = snapshots[api]
        self.contexts[index].lifetime.check()
        if (
            self._prebuilt
            and isinstance(key, int)
            and any(u.binary is None for u in snapshot.units)
        ):
            program = self._build_packed(index, snapshot)
        else:
            program = self.contexts[index].build(snapshot)
        for name in (name for unit in snapshot.units for name in unit.kernels):
            if name not in program.kernel_names:
                raise BuildError(
                    f"program {snapshot.name!r} lists {name!r} under 'kernels', and its code has "
                    f"no such kernel. {suggest(name, program.kernel_names, 'kernels')}",
                    program.log,
                )
        return program

    def _build_packed(self, index: int, snapshot: Snapshot) -> Program:
        """Build a program of a bundle with binaries, and tell if none of them served."""
        facts = [self.facts[name] for name in self._layout.contexts[index].devices]
        unfit = (
            f"{self._recipe.config.tree.location.file} has no binary of program {snapshot.name!r} "
            f"that suits {facts[0].name} with driver {facts[0].driver_version}"
        )
        advice = "Add one with `clenv pack --binaries`, on such a machine with a compiler."
        try:
            program = self.contexts[index].build(snapshot)
        except (BuildError, DriverError) as error:
            if all(one.compiler_available is not False for one in facts):
                raise
            raise BuildError(f"{unfit}, and there is no compiler. {advice}", str(error)) from None
        if program.kernel_names and not program.cached:
            warnings.warn(f"{unfit}, so it was compiled. {advice}", RuntimeWarning, stacklevel=2)
        return program

    def finish(self) -> None:
        """Wait for every queue."""
        for context in self.contexts:
            for queue in range(0 if context.lifetime.ended else len(context.queues)):
                context.finish(queue)

    def close(self) -> None:
        """Let queued work end, then release everything. In a forked child, touch nothing."""
        if self.lifetime.ended:
            return
        self.lifetime.close()
        for context in reversed(self.contexts):
            context.close()
        self.programs.clear()


def _forget_locals(error: BaseException) -> None:
    """Stop an error's own tracebacks from keeping native objects alive while it is held."""
    seen: BaseException | None = error
    while seen is not None and seen.__traceback__ is not None:
        traceback.clear_frames(seen.__traceback__)
        seen = seen.__context__ if seen.__suppress_context__ else None
