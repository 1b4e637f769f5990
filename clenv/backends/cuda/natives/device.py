"""The object that users get for a CUDA device."""

from __future__ import annotations

from typing import Any

from clenv.backends.cuda.driver import Owned


class Device:
    """A GPU, or a part of one. `int()` gives the GPU's ordinal in this process."""

    def __init__(self, raw: Any, green_context: Owned | None = None) -> None:
        self.raw = raw
        self.green_context = green_context

    def __int__(self) -> int:
        return int(self.raw)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Device):
            return NotImplemented
        return int(other) == int(self) and other.green_context is self.green_context

    def __hash__(self) -> int:
        return int(self)

    def __repr__(self) -> str:
        return f"<{'part of ' if self.green_context else ''}CUDA device {int(self)}>"
