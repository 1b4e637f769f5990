"""One of clenv's queues on CUDA, and the commands that go on it.

A command waits for conflicting work on clenv's other streams, as `memory/order.py` describes. If
other libraries can reach its memory, it also waits for their streams, and they wait for it. While a
library captures a graph, the command joins that graph or is refused.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from clenv.backends.cuda.driver import LEGACY_STREAM, CudaEvent, StreamHandle, failure
from clenv.backends.cuda.interop.libraries import InteropState
from clenv.backends.cuda.interop.tensors import HeldTensor, is_tensor, torch_hooks
from clenv.backends.cuda.memory.order import StreamEpoch, Use
from clenv.backends.cuda.natives import CudaStream
from clenv.errors import ClenvError, LaunchError
from clenv.launch.commands import CommandInfo


class CudaQueueState:
    """A queue's stream, with the epoch that its next command goes in.

    `only_in_env` means that its environment has no other queue in the context. `only_in_process`
    means that no other environment has one there either.
    """

    def __init__(
        self, native: CudaStream, stream: StreamHandle, interop: InteropState, only_in_env: bool
    ) -> None:
        self.native, self.stream, self.interop = native, stream, interop
        self.only_in_env = only_in_env
        self.only_in_process = False
        self.adopted = False  # whether the stream was given to adopt_queue()
        self.epoch = StreamEpoch(stream)
        # Allocations have an epoch to themselves, so that other streams need not wait for the
        # kernels that follow them.
        self.allocation_epoch: StreamEpoch | None = None
        # The streams that the driver itself keeps in order with this one, so they need no events.
        self.implicitly_synced = {stream.value}
        if interop.library_context == stream.context and not native.non_blocking:
            self.implicitly_synced |= {0, LEGACY_STREAM}
        self._lock = threading.RLock()
        self._kept_alive: deque[tuple[CudaEvent, object]] = deque()

    def open_epoch(self) -> StreamEpoch:
        """Return the epoch of the command that is about to be queued."""
        if allocation_epoch := self.allocation_epoch:
            self.allocation_epoch = None
            allocation_epoch.end()
        if not (epoch := self.epoch).open:
            with self._lock:  # with two open epochs, a thread could end only one of them
                if not (epoch := self.epoch).open:
                    epoch = self.epoch = StreamEpoch(self.stream)
        return epoch

    def wait_and_log(self, uses: Iterable[Use]) -> StreamEpoch:
        """Make the stream wait for work that conflicts with a command's uses, and log those uses.

        Returns the command's epoch.
        """
        epoch = self.open_epoch()
        for log, writes in uses:
            log.wait_and_log(epoch, writes)
        return epoch

    def note_allocation(self) -> StreamEpoch:
        """Return the epoch of the allocation that has just been queued."""
        epoch = self.epoch if self.only_in_env else self.allocation_epoch
        if epoch and epoch.open:
            return epoch
        if self.only_in_env:
            return self.open_epoch()
        epoch = self.allocation_epoch = StreamEpoch(self.stream)
        return epoch

    def mark(self) -> CudaEvent:
        """End the current epoch, and return an event that follows all the queued work."""
        return self.open_epoch().end() or self.stream.record_event()

    def finish(self) -> None:
        """Block until all the queued work is done."""
        epoch = self.epoch
        allocation_epoch = self.allocation_epoch or epoch
        epoch.open = allocation_epoch.open = False
        self.stream.synchronize()
        epoch.done = allocation_epoch.done = True
        if self._kept_alive:
            self._drop_finished()

    def keep_alive(self, needed: object) -> None:
        """Hold a reference to an object until the work that is now queued is done."""
        self._drop_finished()
        self._kept_alive.append((self.stream.record_event(), needed))

    def _drop_finished(self) -> None:
        """Drop what was kept alive for work that has finished."""
        with self._lock:
            while self._kept_alive and self._kept_alive[0][0].is_done():
                self._kept_alive.popleft()


class ForeignArray(NamedTuple):
    """An array of a library whose current stream clenv cannot ask for, such as JAX or numba."""

    prepare: Callable[[StreamHandle], int | None]
    """Called before each use. It returns the array's stream, or else does the waiting itself."""
    needs_host_wait: bool
    """Whether the host must wait after each use, because there is no stream to make wait."""
    kept_alive: object
    """What must live until the command is done."""


class CudaCommand:
    """A launch, a copy or a fill. `enqueue(*operands)` queues it, and returns a driver status."""

    enqueue: Callable[..., int]
    own_types: tuple[type, ...] = ()
    """The types of argument whose memory neither torch nor CuPy owns."""

    def __init__(
        self, info: CommandInfo, queue: CudaQueueState, arguments: Sequence[Any] = ()
    ) -> None:
        self.info, self.queue = info, queue
        self.recorded = False
        self.operands: tuple[object, ...] = ()
        self.uses: list[Use] = []
        self.arguments = arguments  # as the caller gave them, which keeps them alive
        self.foreign_arrays: list[ForeignArray] = []
        self.tensors: list[HeldTensor] = []

    def enqueue_on(self, stream: int) -> None:
        """Queue the command on another stream, without waiting for any other work."""
        raise NotImplementedError

    def joins_graph(self) -> bool:
        return bool(self.queue.interop.current_streams.capturing())

    def join_graph(self, stream: int) -> None:
        """Add the command to the graph that another library is capturing on a stream."""
        # clenv does not see the graph's replays, so it could not order other work on its arrays.
        if self.foreign_arrays or any(isinstance(arg, self.own_types) for arg in self.arguments):
            raise not_capturable(repr(self.info.name))
        self.enqueue_on(stream)

    def run(self) -> None:
        self.run_with(self.enqueue)

    def run_with(self, enqueue: Callable[..., int]) -> None:
        """Queue the command after all that it depends on. A timer passes its own `enqueue`."""
        queue = self.queue
        for tensor in self.tensors:
            tensor.notify_torch()
        if capturing := queue.interop.current_streams.capturing():
            self.join_graph(capturing)
            return
        epoch, library_streams = queue.wait_and_log(self.uses), None
        for log, _ in self.uses:
            if log.shared:
                library_streams = self._wait_for_libraries()
                break
        try:
            if status := enqueue(*self.operands):
                raise self.failure(status)
        finally:  # an interrupt may come just after the command is queued
            if not epoch.open:  # another thread ended it, so its event may miss the command
                queue.wait_and_log(self.uses)
            if library_streams is not None:
                self._make_libraries_wait(library_streams)

    def _wait_for_libraries(self) -> list[StreamHandle]:
        """Wait for the streams on which other libraries may use the memory, and return them."""
        queue, interop = self.queue, self.queue.interop
        handles = interop.library_streams()
        for array in self.foreign_arrays:
            if (handle := array.prepare(queue.stream)) is not None:
                handles.add(handle)
        streams = list(map(interop.stream, handles - queue.implicitly_synced))
        for stream in streams:
            queue.stream.wait_stream(stream)
        return streams

    def _make_libraries_wait(self, streams: list[StreamHandle]) -> None:
        """Make the libraries' later work, and their reuse of the memory, wait for this command."""
        queue, current = self.queue, self.queue.interop.current_streams
        for stream in streams:
            stream.wait_stream(queue.stream)
        needed = []
        for array in self.foreign_arrays:
            if array.needs_host_wait:
                queue.finish()
                break
            if array.kept_alive is not None:
                needed.append(array.kept_alive)
        else:
            if needed:
                queue.keep_alive(needed)
        # `TorchHooks.notify` cannot tell torch's allocator of an external stream.
        on_external = current.torch() and torch_hooks(current).own_stream() is None
        if on_external and (tensors := [arg.detach() for arg in self.arguments if is_tensor(arg)]):
            queue.keep_alive(tensors)

    def failure(self, status: int) -> ClenvError:
        size = self.info.copied
        return failure(
            status, self.info.name if size is None else f"copy {size} bytes ({self.info.name})"
        )


def not_capturable(work: str) -> LaunchError:
    return LaunchError(
        f"{work} cannot go into the CUDA graph that torch or CuPy is capturing. A graph takes "
        "launches, fills and device copies on that library's own arrays. For an array of clenv's, "
        "make a view before the capture, as with torch.from_dlpack(array), and keep the view."
    )
