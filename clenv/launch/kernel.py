"""The kernel that users hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, SupportsIndex, TypedDict, Unpack

from clenv.errors import StateError
from clenv.launch.launcher import Launcher
from clenv.launch.signature import Signature

Extent = SupportsIndex | Sequence[SupportsIndex]


class LaunchOptions(TypedDict, total=False):
    """The keywords of a launch that only one API takes."""

    grid: Extent | None
    shared: SupportsIndex | None
    wait_for: Any
    offset: Extent | None


class Kernel:
    """A kernel on one queue, private to whoever asked for it, and safe to call from any thread."""

    name: str
    signature: Signature | None
    """The parameters, or None if the compiler could not tell them."""
    max_group_size: int
    """The most work-items in a group, for this kernel on this device."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self.name = launcher.name
        self.signature = launcher.signature
        self.max_group_size = launcher.max_group_size

    @property
    def native(self) -> Any:
        """The `pyopencl.Kernel` or the `CUfunction`."""
        return self._launcher.lifetime.call(self._launcher.native)

    @property
    def shared(self) -> int:
        """On CUDA, the dynamic shared memory of launches with no `shared=`. It can be assigned."""
        return self._launcher.shared

    @shared.setter
    def shared(self, count: int) -> None:
        self._launcher.lifetime.call(self._launcher.set_shared, count)

    @property
    def attributes(self) -> dict[str, int]:
        """On CUDA, the driver's facts about the kernel, such as `num_regs`."""
        return self._launcher.lifetime.call(self._launcher.attributes)

    def __call__(
        self,
        *args: Any,
        size: Extent | None = None,
        group: Extent | None = None,
        **options: Unpack[LaunchOptions],
    ) -> Any:
        """Check the arguments and queue `size` work-items, without waiting for them.

        With `group`, `size` is rounded up to its multiple. CUDA also takes `grid` and `shared`.
        OpenCL also takes `wait_for` and `offset`, and returns the event.
        """
        return self._launcher.launch(args, size, group, dict(options))

    def bind(
        self,
        *args: Any,
        size: Extent | None = None,
        group: Extent | None = None,
        **options: Unpack[LaunchOptions],
    ) -> Callable[..., Any]:
        """Check a call once, and return a function that launches it and keeps its arrays alive."""
        launcher = self._launcher
        return launcher.lifetime.call(launcher.step, args, size, group, dict(options)).bound()

    def __repr__(self) -> str:
        return f"<Kernel {self._launcher.declaration()}>"

    def __reduce__(self) -> NoReturn:
        raise StateError(f"kernel {self.name!r} cannot be pickled. Send its handle instead.")
