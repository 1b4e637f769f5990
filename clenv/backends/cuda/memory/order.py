"""The order of commands that share memory, between our streams and with other libraries'.

A command waits for the last one that wrote its memory. If it writes, it waits for readers too.
Another library's stream is waited for before the command, and waits for it afterwards.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from clenv.backends.cuda.driver import LEGACY_STREAM, failure
from clenv.backends.cuda.lanes import Event, Lane, Turn
from clenv.backends.cuda.memory.neighbours import Neighbours
from clenv.backends.cuda.memory.usage import Usage
from clenv.backends.cuda.natives.stream import CudaStream
from clenv.errors import ClenvError
from clenv.launch.steps import Site

Use = tuple[Usage, bool]  # with whether it is written


class OpenStream:
    """One of our streams, with its turns. `alone` means that its context has no other."""

    def __init__(self, native: CudaStream, lane: Lane, neighbours: Neighbours, alone: bool) -> None:
        self.native, self.lane, self.neighbours, self.alone = native, lane, neighbours, alone
        self.turn = Turn(lane)
        # Allocations have a turn to themselves, so that other streams need not wait for the
        # kernels that follow them.
        self.allocations: Turn | None = None
        # Other libraries' streams that are in order with this one, with no help from us.
        self.in_step = {lane.stream}
        if neighbours.context == lane.context and not native.non_blocking:
            self.in_step |= {0, LEGACY_STREAM}
        self._lock = threading.RLock()
        self._loans: deque[tuple[Event, object]] = deque()

    def open_turn(self) -> Turn:
        """Return the turn of the command that is about to be queued."""
        if allocations := self.allocations:
            self.allocations = None
            allocations.end()
        if not (turn := self.turn).open:
            turn = self.turn = Turn(self.lane)
        return turn

    def take_turn(self, uses: Iterable[Use]) -> Turn:
        """Open a command's turn, after our other streams' work on the memory that it uses."""
        turn = self.open_turn()
        for usage, writes in uses:
            usage.use_in(turn, writes)
        return turn

    def allocation_turn(self) -> Turn:
        """Return the turn of the allocation that has just been queued."""
        turn = self.turn if self.alone else self.allocations
        if turn and turn.open:
            return turn
        if self.alone:
            return self.open_turn()
        turn = self.allocations = Turn(self.lane)
        return turn

    def mark(self) -> Event:
        return self.open_turn().end() or self.lane.event()

    def finish(self) -> None:
        turn = self.turn
        allocations = self.allocations or turn
        turn.open = allocations.open = False
        self.lane.synchronize()
        turn.done = allocations.done = True
        if self._loans:
            self._let_go()

    def keep(self, needed: object) -> None:
        """Keep something alive until the work that is now queued is done."""
        self._let_go()
        self._loans.append((self.lane.event(), needed))

    def _let_go(self) -> None:
        with self._lock:
            while self._loans and self._loans[0][0].is_over():
                self._loans.popleft()


class Stranger(NamedTuple):
    """An array of a library that has no current stream."""

    prepare: Callable[[Lane], int | None]
    """Called before each use. It returns the array's stream, or else does the waiting itself."""
    waited_for: bool
    """Whether the host must wait after each use, as there is no stream to make wait."""
    kept_alive: object


class Work:
    """A command, as a `Step`. `enqueue` takes its `operands`, and returns the driver's status."""

    enqueue: Callable[..., int]

    def __init__(self, site: Site, stream: OpenStream) -> None:
        self.site, self.stream = site, stream
        self.recorded = False
        self.lasting = False  # whether it may run again
        self.operands: tuple[object, ...] = ()
        self.uses: list[Use] = []
        self.strangers: list[Stranger] = []

    def run(self) -> None:
        self.run_with(self.enqueue)

    def run_with(self, enqueue: Callable[..., int]) -> None:
        """Queue it after all that it depends on. `enqueue` may stand in for its own."""
        turn, theirs = self.stream.take_turn(self.uses), None
        for usage, _ in self.uses:
            if usage.exported:
                theirs = self.borrow()
                break
        try:
            if status := enqueue(*self.operands):
                raise self.failure(status)
        finally:  # an interrupt may come just after it is queued
            if not turn.open:  # another thread ended it meanwhile
                self.stream.take_turn(self.uses)
            if theirs is not None:
                self.give_back(theirs)

    def borrow(self) -> list[Lane]:
        """Wait for the streams on which other libraries may use its memory, and return them."""
        stream, theirs = self.stream, []
        for current_stream in stream.neighbours.libraries:
            if (handle := current_stream()) not in stream.in_step:
                theirs.append(stream.neighbours.lane(handle))
        if self.strangers:
            handles = {one.prepare(stream.lane) for one in self.strangers} - stream.in_step
            theirs += [stream.neighbours.lane(one) for one in handles if one is not None]
        for lane in theirs:
            lane.then(stream.lane)
        return theirs

    def give_back(self, theirs: list[Lane]) -> None:
        """Hold the other libraries' later work until this is done."""
        for lane in theirs:
            self.stream.lane.then(lane)
        if strangers := self.strangers:
            if any(stranger.waited_for for stranger in strangers):
                self.stream.finish()
            else:
                self.stream.keep(strangers[:])
            if not self.lasting:
                strangers.clear()

    def failure(self, status: int) -> ClenvError:
        size = self.site.copied
        return failure(
            status, self.site.name if size is None else f"copy {size} bytes ({self.site.name})"
        )
