"""What a backend's kernel provides, and the messages that every API gives for a bad call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from clenv.errors import LaunchError
from clenv.launch.lifetime import Lifetime
from clenv.launch.signature import Signature
from clenv.launch.steps import Site, Step

Converter = Callable[[Any], Any]


class Refusal(Exception):
    """Why one value will not do. The launcher adds its kernel's name and the parameter's."""


class Launcher(ABC):
    """Checks and queues the launches of one kernel on one queue. Users hold it in a `Kernel`."""

    max_group_size: int
    converters: Sequence[Converter]

    def __init__(self, site: Site, signature: Signature | None, lifetime: Lifetime) -> None:
        self.name = site.kernel
        self.site = site
        self.signature = signature
        self.lifetime = lifetime
        self.shared = 0

    @abstractmethod
    def native(self) -> Any:
        """Return the API's own object for the kernel."""

    @abstractmethod
    def step(
        self, args: Sequence[Any], size: object, group: object, options: dict[str, Any]
    ) -> Step:
        """Check a call."""

    def launch(
        self, args: Sequence[Any], size: object, group: object, options: dict[str, Any]
    ) -> Any:
        """Check a call and queue it."""
        return self.lifetime.submit(self.lifetime.call(self.step, args, size, group, options))

    def set_shared(self, count: int) -> None:
        """Change the dynamic shared memory of launches that name none."""
        raise self.bad_launch("`shared` is CUDA's. On OpenCL, pass a pyopencl.LocalMemory argument")

    def attributes(self) -> dict[str, int]:
        """Return the driver's facts about the kernel."""
        raise AttributeError("only a CUDA kernel has `attributes`")

    def declaration(self) -> str:
        parameters = "..." if self.signature is None else ", ".join(map(str, self.signature))
        return f"{self.name}({parameters})"

    def convert(self, args: Sequence[Any]) -> list[Any]:
        if len(args) != len(self.converters):
            count = len(self.converters)
            missing = ", ".join(map(str, (self.signature or ())[len(args) :]))
            raise LaunchError(
                f"kernel {self.declaration()} takes {count} argument{'s' * (count != 1)}, "
                f"and was given {len(args)}. "
                + (f"Add: {missing}." if missing else "The launch's size goes in size=.")
            )
        converted = []
        try:
            for convert, value in zip(self.converters, args, strict=True):
                converted.append(convert(value))
        except Refusal as refusal:
            raise self.bad_argument(len(converted), str(refusal)) from None
        return converted

    def bad_argument(self, index: int, reason: str) -> LaunchError:
        declared = f" ({self.signature[index]})" if self.signature else ""
        return LaunchError(f"kernel {self.name!r}: argument {index + 1}{declared} {reason}.")

    def bad_launch(self, reason: object) -> LaunchError:
        return LaunchError(f"kernel {self.name!r}: {reason}.")

    def unknown_options(self, options: dict[str, Any], api: str, known: str) -> LaunchError:
        given = ", ".join(f"{name}=" for name in options)
        return self.bad_launch(f"{api} does not take {given}. It takes size=, group=, {known}")
