"""A checked launch on its way to the driver, past whatever is recording or timing it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True, slots=True)
class Site:
    """A kernel's name, that of the handle that it came from, and the index of its queue."""

    kernel: str
    handle: str
    queue: int


class Step(Protocol):
    """One launch, with its arguments checked and kept alive."""

    @property
    def site(self) -> Site: ...

    def run(self) -> Any:
        """Queue it on its kernel's queue."""

    def bound(self) -> Callable[..., Any]:
        """Return the fastest function that submits it."""


class Watcher(Protocol):
    """A recording or a profile."""

    def wants(self, step: Step) -> bool:
        """Is this launch, from this thread, for this watcher?"""

    def take(self, step: Step) -> Any:
        """Keep a step for later or run it, and return what the call should."""

    def close(self) -> None:
        """Let go of the driver's objects, as the context is ending."""


class Timing(Protocol):
    """The device's times for one launch."""

    def done(self) -> bool:
        """Would `read` return at once?"""

    def read(self) -> tuple[float, float]:
        """Wait for the launch, and return its start and end as `time.perf_counter` counts."""


# Runs a step in place of `Step.run`, and returns its result with its timing.
Timer = Callable[[Any], tuple[Any, Timing]]
