"""The small objects that users get for CUDA's device and stream."""

from __future__ import annotations

from typing import Any

from clenv.backends.cuda.driver import Owned, check, cu, current
from clenv.backends.cuda.ordering import LEGACY_STREAM, Lane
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
    """A GPU, or a part of one. `int()` gives the GPU's ordinal in this process."""

    def __init__(self, raw: Any, green_context: Owned | None = None) -> None:
        self.raw = raw
        self._green_context = green_context

    def __int__(self) -> int:
        return int(self.raw)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Device):
            return NotImplemented
        return int(other) == int(self) and other._green_context is self._green_context

    def __hash__(self) -> int:
        return int(self)

    def __repr__(self) -> str:
        return f"<{'part of ' if self._green_context else ''}CUDA device {int(self)}>"


class Stream(Native):
    """A CUDA stream, which other libraries take through `__cuda_stream__`.

    `neighbours` is the context in which those libraries work: for a green context, the primary.
    """

    def __init__(self, owned: Owned, lifetime: Lifetime, context: int, neighbours: int) -> None:
        super().__init__(owned, lifetime)
        self._lane = Lane(context, int(owned.raw) or LEGACY_STREAM)
        self._neighbours = neighbours

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)

    @property
    def priority(self) -> int:
        """The priority that the driver granted. Lower runs first."""
        return int(self._ask(cu.cuStreamGetPriority, "read a stream's priority"))

    @property
    def non_blocking(self) -> bool:
        """Whether it runs apart from the default stream."""
        return bool(self._ask(cu.cuStreamGetFlags, "read a stream's flags") & 1)

    def synchronize(self) -> None:
        """Block until the stream is empty."""
        self._ask(cu.cuStreamSynchronize, "finish a stream's work")

    def _ask(self, function: Any, action: str) -> Any:
        raw = self.raw
        with current(self._lane.context):
            return check(function(raw), action)
