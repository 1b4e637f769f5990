"""The handle that a subsystem is given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from clenv.backends.kernel import Extent, Kernel
from clenv.backends.steps import Site
from clenv.config.choices import Api
from clenv.config.layout import ContextEntry
from clenv.errors import ConfigError, LaunchError, suggest
from clenv.runtime.placement import Key, index_of
from clenv.runtime.programs import RuntimeProgram, described, specialized
from clenv.runtime.recording import Recording, refuse_while_recording
from clenv.runtime.requirements import Names, shortfalls

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from clenv.backends.protocol import Context, JitReport, Program
    from clenv.planning.inventory_models import DeviceFacts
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
    _program_key: int | RuntimeProgram | None
    _name: str = field(default="", compare=False)

    @property
    def program_index(self) -> int | None:
        """None without a program. Those from run time follow the file's, in order of first use."""
        key = self._program_key
        return self.env._index_of(key) if isinstance(key, RuntimeProgram) else key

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
        return self.env._chosen().facts[self._entry.devices[self.device_index]]._model()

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

    @property
    def jit_report(self) -> JitReport | None:
        """On CUDA, what came of making the program's machine code."""
        program = self._program
        return program.jit_report() if program else None

    def with_queue(self, i: Key) -> EnvInfo:
        """Keep only the i-th of this handle's own queues, or the one so named, and its device."""
        names = [self._entry.queues[index].name for index in self.queue_indices]
        kept = self.queue_indices[index_of(i, names, "queue", " in this handle")]
        return replace(self, queue_indices=(kept,))

    def with_program(self, name: Key) -> EnvInfo:
        """Return the same queues with another program of their context, by name or index."""
        other = self.env.info_at(
            context=self.context_index, queues=self.queue_indices, program=name
        )
        return replace(other, _name=self._name)

    def compile(self, **program_keys: Any) -> EnvInfo:
        """Build a program from the keys that a file would give it, and return a handle to it.

        Paths are relative to the working directory. The same request gives the same program.
        """
        program = described(self.context_index, program_keys)
        return self._with_runtime(program, lazy=bool(program_keys.get("lazy")))

    def specialize(self, defines: Mapping[str, Any]) -> EnvInfo:
        """Build this handle's program with more or other defines, and return a handle to that."""
        key = self._needed_program("specialize")
        snapshots = self.env._recipe.snapshots[key] if isinstance(key, int) else key.snapshots
        return self._with_runtime(
            specialized(self.context_index, self._program_name, snapshots, defines)
        )

    def require(
        self, queues: int = 1, kernels: Names = (), features: Names = (), api: Names | None = None
    ) -> Self:
        """Return this handle, or raise ConfigError with every need that it does not meet."""
        if missing := list(shortfalls(self, queues, kernels, features, api or ())):
            who = f"the user of handle {self._name!r}" if self._name else "the user of this handle"
            raise ConfigError(*(f"{who} {need}" for need in missing))
        return self

    def kernel(self, name: str) -> Kernel:
        """Return a new kernel object, whose arguments no other caller can overwrite."""
        self._needed_program(f"take kernel {name!r} from")
        if (found := self._kernel_name(name)) is None:
            advice = suggest("", self.kernel_names, "kernels")
            if "<" in str(name):
                advice += " A template instance must be listed under 'kernels'."
            raise LaunchError(f"program {self._program_name!r} has no kernel {name!r}. {advice}")
        site = Site(self._name or self._program_name, self.queue_indices[0])
        return self._context.kernel(self._program, found, site)

    def record(self) -> Recording:
        """Return a `with` block that keeps the launches on these queues, to replay when called."""
        return Recording(self._context, self.queue_indices)

    def empty(self, shape: Extent, dtype: DTypeLike) -> Any:
        """Allocate a device array, leaving its contents undefined."""
        from clenv.runtime.transfers import array_type

        return self._context.empty(self.queue_indices[0], *array_type(shape, dtype))

    def pinned(self, shape: Extent, dtype: DTypeLike) -> NDArray[Any]:
        """Allocate a numpy array in page-locked memory, which `copy` can use without waiting."""
        from clenv.runtime import transfers

        return transfers.pinned(self._context, self.queue_indices[0], shape, dtype)

    def to_device(self, host: ArrayLike) -> Any:
        """Copy host data to a new device array. When this returns, any queue may use it."""
        from clenv.runtime import transfers

        return transfers.to_device(self._unrecorded("to_device()"), self.queue_indices[0], host)

    def to_host(self, array: Any) -> NDArray[Any]:
        """Wait for the work on this handle's queues, then copy a device array to a numpy one."""
        from clenv.runtime import transfers

        context = self._unrecorded("to_host()")
        self.finish()
        return transfers.to_host(context, self.queue_indices[0], array)

    def copy(self, target: Any, source: Any) -> None:
        """Queue a copy between arrays of one shape and dtype, of which one may be on the host.

        It waits only for a host array that is not from `pinned`.
        """
        from clenv.runtime import transfers

        transfers.copy(self._unrecorded("copy()"), self.queue_indices[0], target, source)

    def wait_for(self, other_info: EnvInfo) -> None:
        """Hold later work on these queues until what is now on the other handle's is done.

        Within one context the host goes on at once. Across contexts, the host does the waiting.
        """
        if not isinstance(other_info, EnvInfo):
            raise LaunchError(
                f"wait_for() takes another handle, such as with_queue(1), not {other_info!r}."
            )
        context = self._context
        if other_info._context is not context:
            other_info.finish()
            return
        for queue in self.queue_indices:
            for other in other_info.queue_indices:
                context.wait(queue, other)

    def finish(self) -> None:
        """Block until this handle's queues are empty."""
        context = self._context
        for queue in self.queue_indices:
            context.finish(queue)

    def __repr__(self) -> str:
        # The platform is known only once devices are chosen, and looking must not choose them.
        platform = f"platform={self.platform_index}, " if self.env._resources else ""
        return (
            f"EnvInfo({platform}device={self.device_index}, context={self.context_index}, "
            f"queues={self.queue_indices}, program={self.program_index})"
        )

    def _with_runtime(self, program: RuntimeProgram, lazy: bool = False) -> EnvInfo:
        self.env._check()
        if self.env._resources and not lazy:
            self.env._resources.program(program)
        self.env._index_of(program)
        return replace(self, _program_key=program)

    def _needed_program(self, purpose: str) -> int | RuntimeProgram:
        self.env._check()
        if self._program_key is None:
            raise ConfigError(
                f"this handle has no program to {purpose}. Give the handle a 'program' in the "
                "file, or call with_program(name) or compile()."
            )
        return self._program_key

    def _kernel_name(self, name: str) -> str | None:
        # Template arguments may be spaced differently than in the file.
        bare = str(name).replace(" ", "")
        return next((known for known in self.kernel_names if known.replace(" ", "") == bare), None)

    def _unrecorded(self, call: str) -> Context:
        context = self._context
        refuse_while_recording(context, self.queue_indices[0], call)
        return context

    @property
    def _entry(self) -> ContextEntry:
        return self.env._layout.contexts[self.context_index]

    @property
    def _context(self) -> Context:
        context = self.env._open().contexts[self.context_index]
        context.lifetime.check()
        return context

    @property
    def _program(self) -> Program | None:
        self._context.lifetime.check()
        return None if self._program_key is None else self.env._open().program(self._program_key)

    @property
    def _program_name(self) -> str:
        key = self._program_key
        return (
            self.env._layout.programs[key].name if isinstance(key, int) else key.name if key else ""
        )
