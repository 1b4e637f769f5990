"""The driver's launch call, with all that it reads packed beforehand.

It goes through ctypes, as cuda.bindings would convert each argument on every launch.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

from clenv.backends.cuda.driver import PER_THREAD_STREAM, Lane, current, raw_function

# ctypes passes what from_param and byref return as it is, and converts anything else each time.
NULL = ctypes.c_void_p.from_param(0)
_CONFIG = struct.Struct("7IPPI4x")  # CUlaunchConfig


class Block:
    """Room for arguments of these sizes. `pointers` is what the driver takes."""

    __slots__ = ("data", "pointers")

    def __init__(self, sizes: Sequence[int], content: bytes = b"") -> None:
        self.data = ctypes.create_string_buffer(content, sum(sizes) + 1)
        start = ctypes.addressof(self.data)
        addresses = (start + sum(sizes[:index]) for index in range(len(sizes)))
        self.pointers = ctypes.byref((ctypes.c_void_p * len(sizes))(*addresses)) if sizes else NULL


def configuration(shape: Sequence[int], stream: int) -> object:
    """Pack a grid, a block and the shared bytes with their stream."""
    return ctypes.byref(ctypes.create_string_buffer(_CONFIG.pack(*shape, stream, 0, 0)))


def launcher(lane: Lane) -> Callable[..., int]:
    """Return cuLaunchKernelEx, in a form that needs no context to be current."""
    launch: Callable[..., int] = raw_function("cuLaunchKernelEx")
    if lane.stream > PER_THREAD_STREAM:  # a real stream knows its context
        return launch

    def on_default_stream(*arguments: Any) -> int:
        with current(lane.context):
            return launch(*arguments)

    return on_default_stream
