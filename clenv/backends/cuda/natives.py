"""The small objects that users get for CUDA's device, stream and module."""

from __future__ import annotations

from typing import Any

from clenv.backends.cuda.driver import Owned, check, cu
from clenv.backends.lifetime import Lifetime


class Native:
    """`raw` is the cuda.bindings object, and `int()` gives the driver's handle."""

    def __init__(self, owned: Owned, lifetime: Lifetime) -> None:
        self._owned = owned
        self._lifetime = lifetime

    @property
    def raw(self) -> Any:
        self._lifetime.check()
        return self._owned.raw

    def __int__(self) -> int:
        return int(self.raw)

    def __repr__(self) -> str:
        state = "closed" if self._lifetime.ended else hex(int(self))
        return f"<CUDA {type(self).__name__.lower()} {state}>"


class Device:
    """A GPU. `int()` gives its ordinal in this process."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw

    def __int__(self) -> int:
        return int(self.raw)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and int(other) == int(self)

    def __hash__(self) -> int:
        return int(self)

    def __repr__(self) -> str:
        return f"<CUDA device {int(self)}>"


class Context(Native):
    """A CUDA context."""


class Stream(Native):
    """A CUDA stream, which other libraries take through `__cuda_stream__`."""

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)

    @property
    def priority(self) -> int:
        """The priority that the driver granted. Lower runs first."""
        return int(check(cu.cuStreamGetPriority(self.raw), "read a stream's priority"))

    @property
    def non_blocking(self) -> bool:
        """Whether it runs apart from the default stream."""
        return bool(check(cu.cuStreamGetFlags(self.raw), "read a stream's flags") & 1)

    def synchronize(self) -> None:
        """Block until the stream is empty."""
        check(cu.cuStreamSynchronize(self.raw), "finish a stream's work")


class Module(Native):
    """A loaded program."""
