"""Buffers that are kept when their arrays go, for the next array of the same size.

pyopencl's own pool is not used: it hands memory out again while other queues are working on it.
"""

from __future__ import annotations

import inspect
import math
import threading
from collections import deque
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from clenv.backends.opencl.memory.lane import Lane, is_over
from clenv.backends.opencl.memory.order import Usage
from clenv.launch.lifetime import forked_after_use
from clenv.launch.pools import make_room, pools

# Array() spends most of its time on checks that have been made by now.
QUICK_ARRAYS = {"_fast", "_size", "_context", "_queue", "_flags"} <= set(
    inspect.signature(Array).parameters
)
_LEAST_COUNTED = 4096
_MOST_TRIED = 3
_MOST_SHAPES = 1024


# A buffer, an event of its own queue that its next use follows, and others that must be over.
_Freed = tuple[cl.Buffer, list[cl.Event], list[cl.Event]]


class BufferPool:
    """Keeps up to `most` bytes. With None, it only allocates."""

    def __init__(self, most: int | None) -> None:
        self._most = most
        self._kept = 0
        self._lock = threading.RLock()  # the collector may drop an array at any moment
        self._bins: dict[tuple[Lane, int], deque[_Freed]] = {}
        self._flags: dict[tuple[int, ...], Any] = {}  # by shape, as they are slow to work out
        pools.add(self)

    def array(self, lane: Lane, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Return an array whose contents are undefined."""
        strides, step, count = [], dtype.itemsize, math.prod(shape)
        for length in reversed(shape):
            strides.append(step)
            step *= length or 1
        buffer, events = self._lend(lane, count * dtype.itemsize) if count else (None, [])
        if not QUICK_ARRAYS:
            return Array(lane.queue, shape, dtype, data=buffer, events=events)
        flags = self._flags.get(shape)
        array = Array(
            None, shape, dtype, data=buffer, strides=tuple(reversed(strides)), events=events,
            _fast=True, _size=count, _context=lane.context, _queue=lane.queue, _flags=flags,
        )  # fmt: skip
        if flags is None and len(self._flags) < _MOST_SHAPES:
            self._flags[shape] = array.flags
        return array

    def _lend(self, lane: Lane, size: int) -> tuple[Any, list[cl.Event]]:
        buffer, events, _ = self._reusable((lane, size)) or (_new_buffer(lane, size), [], None)
        # Users get a second handle on the buffer, so that its end can be noticed.
        handle: Any = cl.Buffer.from_int_ptr(buffer.int_ptr)
        handle.clenv_usage = usage = Usage(lane.context, events)
        if events:
            usage.written = usage.last[lane.key] = events[0]
        handle.get_sub_region = _Loan(self, lane, buffer, usage).get_sub_region
        return handle, events

    def _reusable(self, key: tuple[Lane, int]) -> _Freed | None:
        with self._lock:
            for _ in range(min(len(self._bins.get(key, ())), _MOST_TRIED)):
                if (freed := self._take(key)) is None:
                    break
                buffer, _, others = freed
                if buffer.reference_count == 1 and (not others or all(map(is_over, others))):
                    return freed
                self._put(key, freed)
        return None

    def take_back(self, lane: Lane, buffer: cl.Buffer, usage: Usage) -> None:
        """Keep a buffer that no array shows any more."""
        if forked_after_use() or lane.released or (size := buffer.size) > (self._most or 0):
            return
        own: list[cl.Event] = []
        others: list[cl.Event] = []
        if not lane.quirks.counts_queued_work:
            ours = usage.last.get(lane.key)
            others = [e for e in (*usage.events, *usage.last.values()) if e is not ours]
            own = [ours] if ours else []
            for queue in lane.queues if len(lane.queues) > 1 or not lane.in_order else ():
                ordered = queue is lane.queue and lane.in_order
                if ordered:
                    own = [cl.enqueue_marker(queue)]
                else:
                    others.append(cl.enqueue_marker(queue))
                queue.flush()
        with self._lock:
            self._put((lane, size), (buffer, own, others))
            while self._kept > (self._most or 0) and self._bins:
                self._take(next(iter(self._bins)))

    def _put(self, key: tuple[Lane, int], freed: _Freed) -> None:
        self._bins.setdefault(key, deque()).append(freed)
        self._kept += max(key[1], _LEAST_COUNTED)

    def _take(self, key: tuple[Lane, int]) -> _Freed | None:
        waiting = self._bins.get(key)
        freed = waiting.popleft() if waiting else None
        if freed is not None:
            self._kept -= max(key[1], _LEAST_COUNTED)
        if not waiting:
            self._bins.pop(key, None)
        return freed

    def forget(self, lane: Lane) -> None:
        """Keep nothing more for a queue that its context has released."""
        lane.released = True
        with self._lock:
            for key in [key for key in list(self._bins) if key[0] is lane]:
                while self._take(key):
                    pass

    def give_back(self) -> None:
        with self._lock:
            self._bins, self._kept = {}, 0

    def close(self) -> None:
        self._most = None
        self.give_back()


class _Loan:
    """Lives as long as the users' handle on a buffer, or any sub-buffer that they make of it."""

    __slots__ = ("_buffer", "_lane", "_pool", "_usage")

    def __init__(self, pool: BufferPool, lane: Lane, buffer: cl.Buffer, usage: Usage) -> None:
        self._pool, self._lane, self._buffer, self._usage = pool, lane, buffer, usage

    def get_sub_region(self, *arguments: Any, **keywords: Any) -> cl.Buffer:
        part: Any = self._buffer.get_sub_region(*arguments, **keywords)
        part.clenv_loan, part.clenv_usage = self, self._usage
        return part  # type: ignore[no-any-return]

    def __del__(self) -> None:
        try:
            self._pool.take_back(self._lane, self._buffer, self._usage)
        except Exception:  # a failed queue, or the interpreter's end: the driver gets it back
            return


def _new_buffer(lane: Lane, size: int) -> cl.Buffer:
    flags = cl.mem_flags.READ_WRITE | (
        cl.mem_flags.ALLOC_HOST_PTR if lane.quirks.allocates_late else 0
    )
    try:
        return cl.Buffer(lane.context, flags, size)
    except cl.Error:
        make_room()
        return cl.Buffer(lane.context, flags, size)
