"""The order of commands that share memory, between queues and with pyopencl's own work.

A command waits for the last one that wrote its memory. If it writes, it waits for readers too. Its
event goes into each array's `events`, which is what pyopencl's operations wait for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from clenv.backends.opencl.driver import FREE_MEMORY, belongs_to
from clenv.backends.opencl.memory.lane import Lane, is_over
from clenv.errors import ClenvError, DriverError
from clenv.launch.pools import make_room
from clenv.launch.steps import Site
from clenv.launch.values import Refusal

SVM_POINTER: Any = getattr(cl, "SVMPointer", ())  # builds against OpenCL 1.2 have none
_MOST_READERS = 8


class Usage:
    """What is known of one buffer. It is kept on the buffer, as `clenv_usage`."""

    __slots__ = ("context", "events", "last", "parts", "written")

    def __init__(self, context: cl.Context, events: list[cl.Event]) -> None:
        self.context = context
        self.events = events
        # The last write, and by queue the last use since then, which may be that write.
        self.written: cl.Event | None = None
        self.last: dict[object, cl.Event] = {}
        self.parts: dict[tuple[int, int], cl.Buffer] = {}


def check_context(memory: Any, context: cl.Context) -> None:
    """Refuse an array or a buffer that belongs elsewhere."""
    if not belongs_to(memory, context):
        raise Refusal("belongs to another context. Copy it across with to_host() and to_device()")


def usage_of(memory: Any, array: Array | None, lane: Lane, extras: list[Any]) -> Usage:
    """Return the usage of a buffer or an SVM pointer, which may have come in an array.

    It adds to a command's `extras`, or raises Refusal.
    """
    usage = getattr(memory, "clenv_usage", None)
    if usage is None or usage.context is not lane.context:
        if array is not None or not isinstance(memory, SVM_POINTER):
            check_context(memory if array is None else array, lane.context)
        if usage is None:
            usage = Usage(lane.context, [] if array is None else array.events)
            with suppress(AttributeError):  # then the array's events alone give the order
                memory.clenv_usage = usage
    queue = None if array is None else array.queue
    ours = queue is lane.queue or (queue is not None and queue == lane.queue)
    if not (ours or queue is None or (lane.quirks.starts_unflushed and queue in lane.queues)):
        extras.append(queue)
    if not isinstance(memory, cl.Buffer) and not (lane.in_order and ours):
        extras.append(memory)
    return usage


# An array's events, its buffer's Usage, whether the command writes, and what must be kept alive.
Use = tuple[list[cl.Event], Usage, bool, object]


class Work:
    """A command, as a `Step`. `enqueue` takes its `operands`, a queue first, then any events."""

    enqueue: Callable[..., cl.Event]

    def __init__(self, site: Site, lane: Lane) -> None:
        self.site, self.lane = site, lane
        self.recorded = False
        self.operands: tuple[Any, ...] = (lane.queue,)
        self.waits: list[cl.Event] | None = None
        self.uses: list[Use] = []
        # What few commands have: the queues of arrays made elsewhere, and memory that the driver
        # does not keep alive by itself.
        self.extras: list[Any] = []

    def run(self) -> cl.Event:
        return self.run_on(self.lane.queue)

    def run_on(self, queue: cl.CommandQueue, after: Sequence[cl.Event] = ()) -> cl.Event:
        """Queue it after some events and all that it depends on, on its queue or a stand-in."""
        lane, operands, waits, alone = self.lane, self.operands[1:], list(after), []
        try:
            for use in self.uses:
                alone.append(self._depend(use, waits))
            if self.extras:
                # An application's own queue may have work on its arrays that left no event.
                queues = {x for x in self.extras if isinstance(x, cl.CommandQueue)}
                visited = queues.difference(lane.queues)
                waits += map(cl.enqueue_marker, visited)
            if waits:
                lane.start(waits)
            try:
                event = self.enqueue(queue, *operands, waits)
            except cl.MemoryError:  # most drivers allocate on first use
                make_room()
                event = self.enqueue(queue, *operands, waits)
            for (events, usage, _, _), first in zip(self.uses, alone, strict=True):
                if first:
                    usage.last.clear()
                    usage.written = event
                usage.last[lane.key or event] = event
                events[:] = usage.last.values()
            if self.extras:
                queue.flush()
                for other in visited:
                    cl.enqueue_barrier(other, wait_for=[event])
                if lent := [x for x in self.extras if not isinstance(x, cl.CommandQueue)]:
                    lane.keep(event, lent)
        except cl.Error as error:
            raise self.failure(error) from None
        return event

    def _depend(self, use: Use, waits: list[cl.Event]) -> bool:
        """Add the events that one use must wait for, and say whether it then follows all others."""
        events, usage, writes, _ = use
        ours, key = usage.last.copy(), self.lane.key
        follows_all = writes or len(ours) > _MOST_READERS
        for event in events[:]:
            if event not in ours.values() and not is_over(event):
                waits.append(event)
                follows_all = True
                if isinstance(event, cl.NannyEvent):
                    self.lane.keep(event)
        if follows_all:
            ours.pop(key, None)
            waits += ours.values()
        elif usage.written is not None and key not in ours:
            waits.append(usage.written)
        return follows_all

    def failure(self, error: cl.Error) -> ClenvError:
        advice = f" {FREE_MEMORY}" if isinstance(error, cl.MemoryError) else ""
        site = self.site
        return DriverError(
            f"OpenCL could not copy {site.copied} bytes ({site.name}): {error}.{advice}"
        )
