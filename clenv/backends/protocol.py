"""What the runtime needs from an API. The third interface is `kernel.Kernel`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from clenv.backends.kernel import Kernel
from clenv.backends.lifetime import Lifetime
from clenv.backends.steps import Site, Timer
from clenv.building.cache import Entry
from clenv.building.snapshot import Snapshot
from clenv.config.layout import ContextEntry, Part
from clenv.planning.facts import Facts
from clenv.planning.inventory import PlainPlatform

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Probed(NamedTuple):
    """A platform's facts beside the native objects that they describe."""

    facts: PlainPlatform
    native: Any
    devices: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Probe:
    """What one API found. Each note tells of something missing or broken, with its remedy."""

    platforms: list[Probed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Adopted(NamedTuple):
    """An application's own context and queues, with a platform that has only its devices."""

    platform: Probed
    context: Any
    queues: tuple[Any, ...]
    queue_devices: tuple[int, ...]
    kept_alive: object = None


@dataclass(frozen=True, slots=True)
class ContextRequest:
    """A context to open, on devices that the backend returned.

    `prebuilt` has cache entries that came with the config, by key.
    """

    entry: ContextEntry
    platform: Any
    devices: Sequence[Any]
    facts: Sequence[Facts]
    adopted: Adopted | None = None
    prebuilt: Mapping[str, Entry] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class JitReport:
    """What came of making a CUDA program's machine code."""

    info_log: str
    error_log: str
    wall_time_ms: float
    """The time to compile, link and load. Little of it is left when a cache has the program."""
    threads_per_block: int | None
    """The largest block that all of its kernels can run. None if it has no kernel."""


class Program(Protocol):
    """A built program. Only the context that built it knows the rest."""

    @property
    def native(self) -> Any: ...
    @property
    def kernel_names(self) -> tuple[str, ...]: ...
    @property
    def log(self) -> str: ...
    @property
    def cached(self) -> bool: ...

    def jit_report(self) -> JitReport | None:
        """Return CUDA's report."""

    def cache_entry(self) -> Entry | None:
        """Return the program as the cache holds it, however long that takes. None for a binary."""


class Context(Protocol):
    """An open context with its queues, which are given by index."""

    lifetime: Lifetime

    @property
    def platform(self) -> Any: ...
    @property
    def devices(self) -> Sequence[Any]: ...
    @property
    def native(self) -> Any: ...
    @property
    def queues(self) -> Sequence[Any]: ...

    def gains_from_thread(self, snapshot: Snapshot) -> bool:
        """Would building this beside other programs save time?"""

    def build(self, snapshot: Snapshot) -> Program:
        """Compile and load a program for every device of the context."""

    def kernel(self, program: Any, name: str, site: Site) -> Kernel:
        """Make a new kernel object for one of `program.kernel_names`."""

    def empty(self, queue: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """Allocate an array."""

    def pinned(self, queue: int, size: int) -> NDArray[np.uint8]:
        """Allocate at least one byte of page-locked host memory."""

    def inspect(self, queue: int, array: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """Return the shape and dtype of a device array that can be copied, or raise Refusal."""

    def copy(self, queue: int, target: Any, source: Any) -> None:
        """Queue a copy, after all that is in the queue, between equal contiguous arrays.

        One may be a numpy array. Unless that is from `pinned`, wait for the copy.
        """

    def wait(self, queue: int, other: int) -> None:
        """Hold the queue's later work until what is now in `other` is done."""

    def finish(self, queue: int) -> None:
        """Block until the queue is empty."""

    def replay(self, queue: int, steps: Sequence[Any]) -> Callable[[], None]:
        """Return a function that runs the steps on one queue, each after the one before."""

    def timer(self) -> Timer:
        """Set the device's clock against the host's, and return a function that times a step."""

    def close(self) -> None:
        """End its lifetime and release all that the context made. This never raises."""


class Backend(Protocol):
    """An API, implemented by a package."""

    def probe(self) -> Probe:
        """List platforms and devices. A missing driver is a note, not an error."""

    def split(
        self, device: Any, facts: Facts, parts: Mapping[str, Part]
    ) -> list[tuple[Any, Facts]]:
        """Make disjoint parts of a device, one for each entry of `parts`."""

    def adopt(self, context: Any, queues: Sequence[Any]) -> Adopted:
        """Describe an application's objects, or raise ConfigError if they do not go together."""

    def open_context(self, request: ContextRequest) -> Context:
        """Open a context and its queues, releasing what was made if that fails."""
