"""The interface of a kernel, and the messages that both APIs give for a bad call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, SupportsIndex

from clenv.backends.lifetime import Lifetime
from clenv.backends.signature import Signature
from clenv.backends.steps import Site, Step, submit
from clenv.errors import LaunchError, StateError

Extent = SupportsIndex | Sequence[SupportsIndex]
Converter = Callable[[Any], Any]


class Refusal(Exception):
    """Why one value will not do. The kernel adds its own name and the parameter's."""


class Kernel(ABC):
    """A kernel on one queue, private to whoever asked for it, and safe to call from any thread."""

    name: str
    signature: Signature | None
    """The parameters, or None if the compiler could not tell them."""
    max_group_size: int
    """The most work-items in a group, for this kernel on this device."""
    _converters: Sequence[Converter]
    _lifetime: Lifetime
    _site: Site

    @property
    @abstractmethod
    def native(self) -> Any:
        """The `pyopencl.Kernel` or the `CUfunction`."""

    def __call__(
        self, *args: Any, size: Extent | None = None, group: Extent | None = None, **options: Any
    ) -> Any:
        """Check the arguments and queue `size` work-items, without waiting for them.

        With `group`, `size` is rounded up to its multiple. CUDA also takes `grid` and `shared`.
        OpenCL also takes `wait_for` and `offset`, and returns the event.
        """
        return self._call(args, size, group, options)

    def bind(
        self, *args: Any, size: Extent | None = None, group: Extent | None = None, **options: Any
    ) -> Callable[..., Any]:
        """Check a call once, and return a function that launches it and keeps its arrays alive."""
        self._lifetime.check()
        return self._step(args, size, group, options).bound()

    def _call(
        self, args: Sequence[Any], size: object, group: object, options: dict[str, Any]
    ) -> Any:
        """Take any call. A subclass's `__call__` has a shortcut for the common ones."""
        self._lifetime.check()
        return submit(self._step(args, size, group, options))

    @abstractmethod
    def _step(
        self, args: Sequence[Any], size: object, group: object, options: dict[str, Any]
    ) -> Step:
        """Check a call."""

    def __repr__(self) -> str:
        return f"<Kernel {self._declaration()}>"

    def __reduce__(self) -> NoReturn:
        raise StateError(f"kernel {self.name!r} cannot be pickled. Send its handle instead.")

    def _declaration(self) -> str:
        parameters = "..." if self.signature is None else ", ".join(map(str, self.signature))
        return f"{self.name}({parameters})"

    def _convert(self, args: Sequence[Any]) -> list[Any]:
        if len(args) != len(self._converters):
            count = len(self._converters)
            missing = ", ".join(map(str, (self.signature or ())[len(args) :]))
            raise LaunchError(
                f"kernel {self._declaration()} takes {count} argument{'s' * (count != 1)}, "
                f"and was given {len(args)}. "
                + (f"Add: {missing}." if missing else "The launch's size goes in size=.")
            )
        converted = []
        try:
            for convert, value in zip(self._converters, args, strict=True):
                converted.append(convert(value))
        except Refusal as refusal:
            raise self._bad_argument(len(converted), str(refusal)) from None
        return converted

    def _bad_argument(self, index: int, reason: str) -> LaunchError:
        declared = f" ({self.signature[index]})" if self.signature else ""
        return LaunchError(f"kernel {self.name!r}: argument {index + 1}{declared} {reason}.")

    def _bad_launch(self, reason: object) -> LaunchError:
        return LaunchError(f"kernel {self.name!r}: {reason}.")

    def _unknown_options(self, options: dict[str, Any], api: str, known: str) -> LaunchError:
        given = ", ".join(f"{name}=" for name in options)
        return self._bad_launch(f"{api} does not take {given}. It takes size=, group=, {known}")
