"""Streams, ours and other libraries', and the order between them.

The calls that a launch makes go through ctypes, as cuda.bindings converts each argument each time.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from clenv.backends.cuda.driver import (
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    Owned,
    cu,
    failure,
    may_release,
    raw_function,
)
from clenv.launch.lifetime import Lifetime

# ctypes passes what this returns as it is, and converts anything else on every call.
as_pointer: Callable[[int], Any] = ctypes.c_void_p.from_param
_NO_TIMING = 2
_ACTION = "make one stream wait for another"


class Lane:
    """A stream's handle, with its context's: the default streams mean nothing without one.

    `keeper` keeps that context alive, and the stream too if it is ours.
    """

    def __init__(self, context: int, stream: int, keeper: Owned, lifetime: Lifetime) -> None:
        self.context, self.stream = context, stream or LEGACY_STREAM
        self.keeper = keeper
        self.lifetime = lifetime
        self.handle = as_pointer(self.stream)
        self.copy = self.function("cuMemcpyAsync")
        self._record = self.function("cuEventRecord")
        self._wait = self.function("cuStreamWaitEvent")
        self._synchronize = self.function("cuStreamSynchronize")
        self._spare_events: list[Event] = []

    def function(self, name: str) -> Callable[..., int]:
        """Return a driver function, in a form that works on this stream in any thread."""
        function: Callable[..., int] = raw_function(name)
        if self.stream > PER_THREAD_STREAM:  # a real stream knows its context
            return function
        return partial(_in_context, as_pointer(self.context), function)

    def event(self) -> Event:
        """Return an event that comes after all that is now on the stream."""
        event = Event(self)
        if status := self._record(event.handle, self.handle):
            raise failure(status, _ACTION)
        return event

    def wait(self, event: Event) -> None:
        if status := self._wait(self.handle, event.handle, 0):
            raise failure(status, _ACTION)

    def then(self, other: Lane) -> None:
        """Hold later work on the other stream until what is now on this one is done."""
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = Event(self)
        status = self._record(event.handle, self.handle) or other._wait(
            other.handle, event.handle, 0
        )
        self._spare_events.append(event)
        if status:
            raise failure(status, _ACTION)

    def synchronize(self) -> None:
        if status := self._synchronize(self.handle):
            raise failure(status, "finish a stream's work")


def _in_context(context: object, function: Callable[..., int], *arguments: object) -> int:
    if status := raw_function("cuCtxPushCurrent")(context):
        return int(status)
    try:
        return function(*arguments)
    finally:
        cu.cuCtxPopCurrent()


class Event:
    """A point in a stream, once it is recorded. It is what a `Mark` holds."""

    __slots__ = ("_keeper", "handle")

    def __init__(self, lane: Lane) -> None:
        made = ctypes.c_void_p()
        create = raw_function("cuEventCreate")
        if status := _in_context(as_pointer(lane.context), create, ctypes.byref(made), _NO_TIMING):
            raise failure(status, _ACTION)
        self._keeper = lane.keeper
        self.handle = as_pointer(made.value or 0)

    def is_over(self) -> bool:
        return bool(raw_function("cuEventQuery")(self.handle) != cu.CUresult.CUDA_ERROR_NOT_READY)

    def wait(self) -> None:
        if status := raw_function("cuEventSynchronize")(self.handle):
            raise failure(status, "wait for a stream's work")

    def __del__(self) -> None:
        try:
            if may_release():
                raw_function("cuEventDestroy")(self.handle)
        except Exception:  # it was never made, or the interpreter is ending
            return


class Turn:
    """A run of work on one stream. Others wait for the whole run, so a launch needs no event."""

    __slots__ = ("_event", "done", "lane", "open")

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.open = True
        self.done = False
        self._event: Event | None = None

    def end(self) -> Event | None:
        """End the run, and return an event that follows it. None means that it is done."""
        self.open = False  # first, so that a launch which the event may miss takes a new turn
        if self.done or self.lane.lifetime.released:
            return None
        if self._event is None:
            self._event = self.lane.event()
        return self._event

    def before(self, lane: Lane) -> None:
        """Hold a stream's later work until the run is done."""
        if lane is not self.lane and (event := self.end()):
            lane.wait(event)

    def wait(self) -> None:
        if event := self.end():
            event.wait()
            self.done = True
