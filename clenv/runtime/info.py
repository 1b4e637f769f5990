"""The handle that a subsystem is given."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from clenv.backends.kernel import Extent, Kernel, Refusal
from clenv.backends.protocol import Context, Program
from clenv.config.layout import ContextEntry
from clenv.config.values import Api
from clenv.errors import ConfigError, LaunchError, suggest
from clenv.planning.facts import DeviceFacts
from clenv.runtime.placement import Key, index_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from clenv.runtime.env import Env


@dataclass(frozen=True, slots=True, repr=False)
class EnvInfo:
    """Where one subsystem's objects are in an environment. `Env.info` and `Env.info_at` make it.

    Device and queue indices count within the context; the others over the whole environment.
    Whatever needs one queue uses the first.
    """

    env: Env
    context_index: int
    queue_indices: tuple[int, ...]
    program_index: int | None

    @property
    def platform_index(self) -> int:
        return self.env.plan._platform_index(self.context_index)

    @property
    def device_index(self) -> int:
        """The device of the first queue."""
        return self._entry.queues[self.queue_indices[0]].device

    @property
    def api(self) -> Api:
        """Either "opencl" or "cuda"."""
        return self.env.plan._api(self.context_index)

    @property
    def facts(self) -> DeviceFacts:
        """What is known about the device."""
        return self.env.plan._found(self.context_index, self.device_index).facts

    @property
    def platform(self) -> Any:
        """The `pyopencl.Platform`, or a record of the CUDA driver."""
        return self._context.platform

    @property
    def device(self) -> Any:
        """The `pyopencl.Device`, or the CUDA device."""
        return self._context.devices[self.device_index]

    @property
    def context(self) -> Any:
        """The `pyopencl.Context`, or the CUDA context."""
        return self._context.native

    @property
    def queue(self) -> Any:
        """The first `pyopencl.CommandQueue` or CUDA stream."""
        return self._context.queues[self.queue_indices[0]]

    @property
    def queues(self) -> tuple[Any, ...]:
        """All of this handle's native queues."""
        return tuple(self._context.queues[index] for index in self.queue_indices)

    @property
    def program(self) -> Any:
        """The `pyopencl.Program` or CUDA module, or None for a handle without a program."""
        program = self._program
        return program and program.native

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """The program's kernels, sorted."""
        program = self._program
        return program.kernel_names if program else ()

    @property
    def build_log(self) -> str:
        """What the compiler said, warnings included."""
        program = self._program
        return program.log if program else ""

    def with_queue(self, i: Key) -> EnvInfo:
        """Keep only the i-th of this handle's own queues, or the one so named, and its device."""
        names = [self._entry.queues[index].name for index in self.queue_indices]
        kept = self.queue_indices[index_of(i, names, "queue", " in this handle")]
        return replace(self, queue_indices=(kept,))

    def with_program(self, name: Key) -> EnvInfo:
        """Return the same queues with another program of their context, by name or index."""
        return self.env.info_at(context=self.context_index, queues=self.queue_indices, program=name)

    def kernel(self, name: str) -> Kernel:
        """Return a new kernel object, whose arguments no other caller can overwrite."""
        program = self._program
        if program is None or self.program_index is None:
            raise ConfigError(
                f"this handle has no program to take kernel {name!r} from. Give the handle a "
                "'program' in the file, or call with_program(name)."
            )
        # Template arguments may be spaced differently than in the file.
        known = {known.replace(" ", ""): known for known in program.kernel_names}
        if (found := known.get(str(name).replace(" ", ""))) is None:
            owner = self.env._layout.programs[self.program_index].name
            advice = suggest("", program.kernel_names, "kernels")
            if "<" in str(name):
                advice += " A template instance must be listed under 'kernels'."
            raise LaunchError(f"program {owner!r} has no kernel {name!r}. {advice}")
        return self._context.kernel(program, found, self.queue_indices[0])

    def empty(self, shape: Extent, dtype: DTypeLike) -> Any:
        """Allocate a device array, leaving its contents undefined."""
        from clenv.runtime.host_arrays import array_type

        return self._context.empty(self.queue_indices[0], *array_type(shape, dtype))

    def to_device(self, host: ArrayLike) -> Any:
        """Copy host data to a new device array. When this returns, any queue may use it."""
        from clenv.runtime.host_arrays import contiguous

        return self._context.to_device(self.queue_indices[0], contiguous(host))

    def to_host(self, array: Any) -> NDArray[Any]:
        """Wait for the work on this handle's queues, then copy a device array to a numpy one."""
        context = self._context
        for queue in self.queue_indices[1:]:
            context.finish(queue)
        try:
            return context.to_host(self.queue_indices[0], array)
        except Refusal as refusal:
            raise LaunchError(f"to_host(): the argument {refusal}.") from None

    def wait_for(self, other_info: EnvInfo) -> None:
        """Hold later work on these queues until what is now on the other handle's is done.

        Within one context the host goes on at once. Across contexts, the host does the waiting.
        """
        context = self._context
        if other_info._context is not context:
            other_info.finish()
            return
        for queue in self.queue_indices:
            for other in other_info.queue_indices:
                context.wait(queue, other)

    def finish(self) -> None:
        """Block until this handle's queues are empty."""
        for queue in self.queue_indices:
            self._context.finish(queue)

    def __repr__(self) -> str:
        return (
            f"EnvInfo(platform={self.platform_index}, device={self.device_index}, "
            f"context={self.context_index}, queues={self.queue_indices}, "
            f"program={self.program_index})"
        )

    @property
    def _entry(self) -> ContextEntry:
        return self.env._layout.contexts[self.context_index]

    @property
    def _context(self) -> Context:
        return self.env._open().contexts[self.context_index]

    @property
    def _program(self) -> Program | None:
        programs = self.env._open().programs
        return None if self.program_index is None else programs[self.program_index]
