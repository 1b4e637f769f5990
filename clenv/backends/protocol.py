"""What the runtime needs from an API. The third interface is `kernel.Kernel`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from clenv.backends.kernel import Kernel
from clenv.backends.lifetime import Lifetime
from clenv.building.snapshot import Snapshot
from clenv.config.layout import ContextEntry
from clenv.planning.facts import DeviceFacts
from clenv.planning.inventory import PlatformFacts

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Probed:
    """A platform's facts beside the native objects that they describe."""

    facts: PlatformFacts
    native: Any
    devices: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Probe:
    """What one API found. Each note tells of something missing or broken, with its remedy."""

    platforms: list[Probed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ContextRequest:
    """A context to open, on devices that `probe` returned."""

    entry: ContextEntry
    platform: Any
    devices: Sequence[Any]
    facts: Sequence[DeviceFacts]
    lifetime: Lifetime


class Program(Protocol):
    """A built program. Only the context that built it knows the rest."""

    @property
    def native(self) -> Any: ...
    @property
    def kernel_names(self) -> tuple[str, ...]: ...
    @property
    def log(self) -> str: ...


class Context(Protocol):
    """An open context with its queues, which are given by index."""

    @property
    def platform(self) -> Any: ...
    @property
    def devices(self) -> Sequence[Any]: ...
    @property
    def native(self) -> Any: ...
    @property
    def queues(self) -> Sequence[Any]: ...

    def build(self, snapshot: Snapshot) -> Program:
        """Compile and load a program for every device of the context."""

    def kernel(self, program: Any, name: str, queue: int) -> Kernel:
        """Make a new kernel object for one of `program.kernel_names`."""

    def empty(self, queue: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """Allocate an array."""

    def to_device(self, queue: int, host: NDArray[Any]) -> Any:
        """Copy a C-contiguous array into a new one, and wait for the copy."""

    def to_host(self, queue: int, array: Any) -> NDArray[Any]:
        """Wait for the queue's work, then copy an array to the host."""

    def wait(self, queue: int, other: int) -> None:
        """Hold the queue's later work until what is now in `other` is done."""

    def finish(self, queue: int) -> None:
        """Block until the queue is empty."""

    def close(self) -> None:
        """Release all that the context made. This never raises."""


class Backend(Protocol):
    """An API, implemented by a package."""

    def probe(self) -> Probe:
        """List platforms and devices. A missing driver is a note, not an error."""

    def open_context(self, request: ContextRequest) -> Context:
        """Open a context and its queues, releasing what was made if that fails."""
