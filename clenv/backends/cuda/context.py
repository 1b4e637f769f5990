"""A CUDA context with its streams and modules."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clenv.backends.arguments import owner_of
from clenv.backends.cuda import graph
from clenv.backends.cuda.arguments import Arguments
from clenv.backends.cuda.array import Array, Pinned
from clenv.backends.cuda.control import Context, context_flags
from clenv.backends.cuda.draining import wait_for_calls_in_flight
from clenv.backends.cuda.driver import Owned, borrowed, check, cu, current, primary_context
from clenv.backends.cuda.images import build_image, is_ready
from clenv.backends.cuda.kernel import CudaKernel, CudaStep
from clenv.backends.cuda.module import CudaProgram
from clenv.backends.cuda.natives import Device, Stream
from clenv.backends.cuda.nvrtc import BINDINGS_MAJOR
from clenv.backends.cuda.ordering import order
from clenv.backends.cuda.shortcut import kernel_class
from clenv.backends.lifetime import Lifetime
from clenv.backends.protocol import ContextRequest
from clenv.backends.steps import Site, Timer
from clenv.building.snapshot import Snapshot
from clenv.config.layout import QueueEntry
from clenv.errors import ConfigError, DriverError
from clenv.planning.inventory import PlainPlatform


class CudaContext:
    """Makes its context current only for the length of a call."""

    def __init__(self, request: ContextRequest) -> None:
        self.devices: tuple[Device, ...] = tuple(request.devices)
        self._platform: PlainPlatform = request.platform
        self.lifetime = Lifetime()
        self.queues: list[Stream] = []
        self._facts = request.facts[0]
        self._prebuilt = request.prebuilt
        self._made: list[weakref.ref[Owned]] = []
        reference, self._neighbours, set_flags = _open(request)
        self._held = [reference]
        self.native = Context(reference.raw, self.lifetime, self.close)
        adopted = request.adopted.queues if request.adopted else ()
        try:
            self.native._apply(request.entry.cuda, set_flags)
            for index, queue in enumerate(request.entry.queues):
                self.queues.append(self._stream(queue, adopted[index] if adopted else None))
            self._arguments = [Arguments(queue, int(self.devices[0])) for queue in self.queues]
        except BaseException:
            self.close()
            raise

    @cached_property
    def platform(self) -> Any:
        return self._platform.record()

    @property
    def _reference(self) -> Owned:
        held = self._held[:]
        self.lifetime.check()
        return held[0]

    def _own(self, raw: Any, destroy: Any) -> Owned:
        """Return an object that goes with its last reference, or at the latest on close."""
        owned = Owned(raw, destroy, self._reference)
        self._made.append(weakref.ref(owned, partial(_forget, self._made)))
        return owned

    def _stream(self, queue: QueueEntry, adopted: Any) -> Stream:
        lowest, highest = self.native.stream_priority_range
        asked = {"high": highest, "normal": 0, "low": lowest}.get(
            str(queue.priority), queue.priority or 0
        )
        priority = max(highest, min(int(asked), lowest))
        if adopted is None:
            with current(self.native.raw):
                made = cu.cuStreamCreateWithPriority(int(bool(queue.non_blocking)), priority)
            owned = self._own(check(made, f"make queue {queue.name!r}"), cu.cuStreamDestroy)
        else:
            owned = borrowed(adopted)
        stream = Stream(owned, self.lifetime, int(self.native), self._neighbours)
        wanted = {"priority": priority, "non_blocking": queue.non_blocking}
        for key in wanted if adopted is not None else ():
            if getattr(queue, key) is not None and getattr(stream, key) != wanted[key]:
                raise ConfigError(
                    f"queue {queue.name!r} sets {key}, and the adopted stream differs. "
                    "Remove the key, or adopt another stream."
                )
        return stream

    def gains_from_thread(self, snapshot: Snapshot) -> bool:
        return not is_ready(snapshot, self._facts.compute_capability or (0, 0), self._prebuilt)

    def build(self, snapshot: Snapshot) -> CudaProgram:
        started = time.perf_counter()
        capability = self._facts.compute_capability or (0, 0)
        image = build_image(snapshot, capability, self._facts.name, self._prebuilt)
        return CudaProgram(snapshot, image, self.native, self._own, started)

    def kernel(self, program: CudaProgram, name: str, site: Site) -> CudaKernel:
        make = kernel_class(program.kernels[name].signature)
        return make(program, name, site, self.queues[site.queue], int(self.devices[0]), self._facts)

    def empty(self, queue: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        streams = [*self.queues[queue:], *self.queues[:queue]]
        return Array(shape, dtype, self._reference, int(self.devices[0]), streams)

    def pinned(self, queue: int, size: int) -> NDArray[np.uint8]:
        return np.asarray(Pinned(size, self._reference))

    def inspect(self, queue: int, array: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        view = self._arguments[queue].view(array)
        return view.shape, view.dtype

    def copy(self, queue: int, target: Any, source: Any) -> None:
        arguments = self._arguments[queue]
        ends = [
            end if isinstance(end, np.ndarray) else arguments.view(end) for end in (target, source)
        ]
        to, start = (end.ctypes.data if isinstance(end, np.ndarray) else end.ptr for end in ends)
        size = math.prod(ends[0].shape) * ends[0].dtype.itemsize
        views = [end for end in ends if not isinstance(end, np.ndarray)]
        with arguments.in_order_with(views), current(self.native.raw):
            check(cu.cuMemcpyAsync(to, start, size, self.queues[queue].raw), f"copy {size} bytes")
        if any(
            isinstance(end, np.ndarray) and not isinstance(owner_of(end), Pinned) for end in ends
        ):
            self.finish(queue)

    def wait(self, queue: int, other: int) -> None:
        order(self.queues[other]._lane, self.queues[queue]._lane)

    def finish(self, queue: int) -> None:
        self.queues[queue].synchronize()

    def replay(self, queue: int, steps: Sequence[CudaStep]) -> Callable[[], None]:
        return graph.replay(steps, self.queues[queue], self._arguments[queue], self._own)

    def timer(self) -> Timer:
        from clenv.backends.cuda.timing import CudaTimer

        return CudaTimer(self._reference)

    def close(self, *reason: str) -> None:
        if self.lifetime.ended:
            return
        self.lifetime.close(*reason)
        wait_for_calls_in_flight()
        # Statuses are ignored: a fault must not hide the error that led here.
        with suppress(DriverError), current(self._held[0].raw):
            for queue in self.queues:
                cu.cuStreamSynchronize(queue._lane.stream)
        for reference in reversed(list(self._made)):
            if owned := reference():
                owned.release()
        # Arrays hold the same reference, and the last holder gives it back.
        self._held.clear()
        self.devices = (Device(self.devices[0].raw),)


def _forget(made: list[Any], reference: Any) -> None:
    with suppress(ValueError):
        made.remove(reference)


def _open(request: ContextRequest) -> tuple[Owned, int, Callable[[int], Any]]:
    """Return the context, the one that other libraries' arrays are in, and its flags' setter."""
    (device,), entry = request.devices, request.entry
    if not entry.cuda.primary and (request.adopted or device._green_context):
        kind = (
            "adopted" if request.adopted else "on a partition, which rests on the primary context"
        )
        raise ConfigError(f"context {entry.name!r} is {kind}. Remove its `primary: false`.")
    if request.adopted:
        return borrowed(request.adopted.context), int(request.adopted.context), cu.cuCtxSetFlags
    if not entry.cuda.primary:
        parameters = (None,) if BINDINGS_MAJOR > 12 else ()
        made = cu.cuCtxCreate(*parameters, context_flags(entry.cuda), device.raw)
        raw = check(made, f"make context {entry.name!r} on {request.facts[0].name}")
        cu.cuCtxPopCurrent()
        return Owned(raw, cu.cuCtxDestroy), int(raw), cu.cuCtxSetFlags
    primary = primary_context(device.raw)
    set_flags = partial(cu.cuDevicePrimaryCtxSetFlags, device.raw)
    if (green := device._green_context) is None:
        return primary, int(primary.raw), set_flags
    raw = check(cu.cuCtxFromGreenCtx(green.raw), f"open context {entry.name!r}")
    return Owned(raw, lambda _: green), int(primary.raw), set_flags
