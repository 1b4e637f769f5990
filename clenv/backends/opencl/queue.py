"""What clenv tracks for each command queue: its unfinished events, and failed commands."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import pyopencl as cl

from clenv.backends.opencl.driver import driver_errors
from clenv.backends.opencl.quirks import Quirks
from clenv.errors import DriverError
from clenv.launch.marks import Marker
from clenv.log import logged

_OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
_QUEUED = cl.command_execution_status.QUEUED
_MIN_POLL_THRESHOLD = 64

_Watched = tuple[cl.Event, str]


def is_finished(event: cl.Event) -> bool:
    return event.command_execution_status <= 0  # 0 is complete, and less is an error


def flush_queues_of(events: Iterable[cl.Event], but: cl.CommandQueue) -> None:
    """Flush the queues of these events, other than `but`, so that `but` can wait for them.

    An event need not keep its queue alive (Oclgrind 21.10), and asking for a freed queue crashes.
    A queue lives as long as it has commands, so only events that are still queued are asked.
    """
    for event in events:
        if event.command_execution_status == _QUEUED:
            # A queue that its owner has released may refuse. The release has flushed it.
            with suppress(cl.LogicError):
                if (queue := event.command_queue) is not None and queue != but:
                    queue.flush()


class FailureMonitor:
    """Finds the commands that were skipped because an event that they waited for has failed.

    clFinish reports no error then, nor does the command's own event on Intel's runtime (2026.2).
    """

    def __init__(self) -> None:
        # An ordered set of events, each with the name of a command that waits for it. An entry
        # stays until its event has completed, or its failure has been reported.
        self._watched: dict[_Watched, None] = {}
        self._poll_threshold = _MIN_POLL_THRESHOLD

    def watch(self, events: Iterable[cl.Event], command: str) -> None:
        """Remember the events that the named command waits for."""
        for event in events:
            self._watched[event, command] = None
        if len(self._watched) > self._poll_threshold:
            self._failed(self.unchecked())
            self._poll_threshold = _MIN_POLL_THRESHOLD + 2 * len(self._watched)

    def unchecked(self) -> list[_Watched]:
        """Return what `check` must look at to cover the commands so far."""
        return list(self._watched)

    def check(self, entries: list[_Watched] | None = None) -> None:
        """Raise DriverError if one of these commands has failed, or by default any unreported."""
        if entries is None:
            entries = self.unchecked()
        if entries and (failed := self._failed(entries)):
            for entry in failed:
                self._watched.pop(entry, None)
            event, command = failed[0]
            message = (
                f"{command!r} did not run, so its results are missing: an event that it waited "
                f"for ended with status {event.command_execution_status}. Run it again."
            )
            raise logged(DriverError(message))

    def _failed(self, entries: list[_Watched]) -> list[_Watched]:
        """Return the entries whose events have failed, and forget those that have completed."""
        failed = []
        for entry in entries:
            if (status := entry[0].command_execution_status) < 0:
                failed.append(entry)
            elif status == 0:
                self._watched.pop(entry, None)
        return failed


class OpenCLMarker(Marker):
    """A marker event. It reports each earlier failure that was unreported when it was made."""

    def __init__(self, queue_state: OpenCLQueueState) -> None:
        self._failures = queue_state.failures
        self._earlier = self._failures.unchecked()
        super().__init__(queue_state.marker(), queue_state)

    def done(self) -> bool:
        with driver_errors("ask about a mark"):
            if (status := self.event.command_execution_status) > 0:
                return False
            self._failures.check(self._earlier)
        if status:
            message = (
                f"the work before this mark ended with status {status}, so its results are "
                "missing. Check the kernels that ran before it, and run them again."
            )
            raise logged(DriverError(message))
        return True

    def wait(self) -> None:
        try:
            self.event.wait()
        except cl.Error:
            self.done()  # it can say which command failed
            with driver_errors("wait for a mark"):
                raise
        self.done()


class OpenCLQueueState:
    """One command queue, with what it shares with the other queues of its context.

    `queues` is the context's list of all its queues, and `calls` is its `Lifetime.calls`.
    """

    def __init__(
        self,
        context: cl.Context,
        queue: cl.CommandQueue,
        queues: Sequence[cl.CommandQueue],
        device: cl.Device,
        quirks: Quirks,
        failures: FailureMonitor,
        calls: list[int],
    ) -> None:
        self.context = context
        self.queue = queue
        self.queues = queues
        self.device = device
        self.quirks = quirks
        self.failures = failures
        self.calls = calls
        self.in_order = not self.queue.properties & _OUT_OF_ORDER
        # This queue's key in an access log. On an out-of-order queue each event is its own key.
        self.key = self.queue.int_ptr if self.in_order else None
        self.released = False  # whether its context has released it
        # The queue that profiles use in its place. It outlives each profile, because Intel's
        # runtime (2026.2) can hang in an out-of-order queue once another has been released.
        self.profiling_queue: cl.CommandQueue | None = None
        self._lock = threading.RLock()
        self.in_flight: deque[tuple[cl.Event, object]] = deque()
        _queue_states.add(self)

    def log_key(self) -> object:
        """Return the key under which an access log records the next command.

        Two threads could enqueue commands in one order and log them in the other. So while several
        threads are using the context, each has a key of its own.
        """
        if len(self.calls) > 1 and self.in_order and len(set(self.calls)) > 1:
            return self.key, threading.get_ident()
        return self.key

    def marker(self) -> cl.Event:
        """Return an event that comes after all that is now in the queue."""
        event = cl.enqueue_marker(self.queue)
        self.queue.flush()
        return event

    def with_flush(self, enqueue: Callable[..., cl.Event]) -> Callable[..., cl.Event]:
        """Wrap an enqueue function so that it also flushes the queue, if the driver needs that."""
        if not self.quirks.never_starts_unflushed:
            return enqueue

        def flushing(queue: cl.CommandQueue, *operands: object) -> cl.Event:
            event = enqueue(queue, *operands)
            queue.flush()
            return event

        return flushing

    def finish(self) -> None:
        if self.quirks.finish_misses_flushed:
            cl.enqueue_marker(self.queue)
        self.queue.finish()

    def flush_for(self, events: Iterable[cl.Event]) -> None:
        """Flush the queues of events that this queue will wait for, if the driver needs that."""
        if not self.quirks.starts_unflushed:
            flush_queues_of(events, but=self.queue)

    def retain(self, event: cl.Event, needed: object = None) -> None:
        """Keep an event, and whatever its command needs, alive until the event has finished.

        pyopencl blocks when the event of an unfinished copy from or to the host is dropped.
        """
        self.in_flight.append((event, needed))
        self.release_finished()

    def release_finished(self) -> None:
        with self._lock:
            while self.in_flight and is_finished(self.in_flight[0][0]):
                self.in_flight.popleft()


def _abandon_copies() -> None:
    """Leak the events in flight. In a forked child they never finish, so dropping one hangs."""
    for queue_state in _queue_states:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(queue_state.in_flight))


_queue_states: weakref.WeakSet[OpenCLQueueState] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_copies)
