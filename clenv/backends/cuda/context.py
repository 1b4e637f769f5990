"""A CUDA context with its streams and modules."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clenv.backends.cuda.compile.compiler import CudaCompiler
from clenv.backends.cuda.compile.nvrtc import BINDINGS_MAJOR
from clenv.backends.cuda.driver import (
    LEGACY_STREAM,
    Lane,
    Owned,
    borrowed,
    check,
    cu,
    current,
    order,
    primary_context,
)
from clenv.backends.cuda.kernel import graph
from clenv.backends.cuda.kernel.arguments import Arguments
from clenv.backends.cuda.kernel.launcher import CudaLauncher, CudaStep
from clenv.backends.cuda.kernel.shortcut import kernel_class
from clenv.backends.cuda.memory.array import CudaArray, Pinned
from clenv.backends.cuda.natives.context import CudaContext, apply_settings, context_flags
from clenv.backends.cuda.natives.device import Device
from clenv.backends.cuda.natives.stream import CudaStream, OpenStream
from clenv.backends.cuda.program import CudaProgram
from clenv.backends.protocol import ContextRequest
from clenv.cache.builds import Built
from clenv.config.layout import QueueEntry
from clenv.config.models.cuda import CudaQueue
from clenv.devices.inventory import PlatformFacts
from clenv.errors import ConfigError, DriverError
from clenv.launch.arguments import owner_of
from clenv.launch.kernel import Kernel
from clenv.launch.lifetime import Lifetime
from clenv.launch.steps import Site, Timer
from clenv.sources.snapshot import Snapshot


class OpenContext:
    """Makes its context current only for the length of a call."""

    def __init__(self, request: ContextRequest) -> None:
        self.devices: tuple[Device, ...] = tuple(request.devices)
        self.platform: PlatformFacts = request.platform
        self.lifetime = Lifetime()
        self._streams: list[OpenStream] = []
        self._facts = request.facts[0]
        self._made: list[weakref.ref[Owned]] = []
        reference, self._neighbours, set_flags = _open(request)
        self._held = [reference]
        self.native = CudaContext(reference.raw, self.lifetime, self.close)
        adopted = request.adopted.queues if request.adopted else ()
        try:
            apply_settings(self.native, request.entry.keys.cuda, set_flags)
            for index, queue in enumerate(request.entry.queues):
                self._streams.append(self._stream(queue, adopted[index] if adopted else None))
            self._arguments = [Arguments(queue, int(self.devices[0])) for queue in self._streams]
        except BaseException:
            self.close()
            raise

    @property
    def queues(self) -> list[CudaStream]:
        return [stream.native for stream in self._streams]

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

    def _stream(self, queue: QueueEntry, adopted: Any) -> OpenStream:
        lowest, highest = self.native.stream_priority_range
        keys = queue.keys.cuda if queue.keys else CudaQueue.model_construct()
        asked = {"high": highest, "normal": 0, "low": lowest}.get(str(keys.priority), keys.priority)
        priority = max(highest, min(int(asked), lowest))
        if adopted is None:
            with current(self.native.raw):
                made = cu.cuStreamCreateWithPriority(int(keys.non_blocking), priority)
            owned = self._own(check(made, f"make queue {queue.name!r}"), cu.cuStreamDestroy)
        else:
            owned = borrowed(adopted)
        stream = CudaStream(owned, self.lifetime, int(self.native))
        wanted = {"priority": priority, "non_blocking": keys.non_blocking}
        for key in wanted if adopted is not None else ():
            if key in keys.model_fields_set and getattr(stream, key) != wanted[key]:
                raise ConfigError(
                    f"queue {queue.name!r} sets {key}, and the adopted stream differs. "
                    "Remove the key, or adopt another stream."
                )
        lane = Lane(int(self.native), int(owned.raw) or LEGACY_STREAM)
        return OpenStream(stream, lane, self.lifetime, self._neighbours)

    def compiler(self, snapshot: Snapshot) -> CudaCompiler:
        return CudaCompiler(snapshot, self._facts.compute_capability or (0, 0), self._facts.name)

    def load(self, snapshot: Snapshot, built: Built) -> CudaProgram:
        return CudaProgram(snapshot, built, self.native, self.lifetime, self._own)

    def kernel(self, program: CudaProgram, site: Site) -> Kernel:
        stream, device = self._streams[site.queue], int(self.devices[0])
        launcher = self.lifetime.call(CudaLauncher, program, site, stream, device, self._facts)
        return kernel_class(launcher.signature)(launcher)

    def empty(self, queue: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> CudaArray:
        streams = [*self._streams[queue:], *self._streams[:queue]]
        return CudaArray(shape, dtype, self._reference, int(self.devices[0]), streams)

    def pinned(self, queue: int, size: int) -> NDArray[np.uint8]:
        return np.asarray(Pinned(size, self._reference))

    def inspect(self, queue: int, array: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        view = self._arguments[queue].view(array)
        return view.shape, view.dtype

    def copy(self, queue: int, target: Any, source: Any) -> None:
        self.lifetime.call(self._copy, queue, target, source)

    def _copy(self, queue: int, target: Any, source: Any) -> None:
        arguments = self._arguments[queue]
        ends = [
            end if isinstance(end, np.ndarray) else arguments.view(end) for end in (target, source)
        ]
        to, start = (end.ctypes.data if isinstance(end, np.ndarray) else end.ptr for end in ends)
        size = math.prod(ends[0].shape) * ends[0].dtype.itemsize
        views = [end for end in ends if not isinstance(end, np.ndarray)]
        with arguments.in_order_with(views), current(self.native.raw):
            check(
                cu.cuMemcpyAsync(to, start, size, self._streams[queue].lane.stream),
                f"copy {size} bytes",
            )
        if any(
            isinstance(end, np.ndarray) and not isinstance(owner_of(end), Pinned) for end in ends
        ):
            self.finish(queue)

    def wait(self, queue: int, other: int) -> None:
        self.lifetime.call(order, self._streams[other].lane, self._streams[queue].lane)

    def finish(self, queue: int) -> None:
        self._streams[queue].native.synchronize()

    def replay(self, queue: int, steps: Sequence[CudaStep]) -> Callable[[], None]:
        stream, arguments = self._streams[queue], self._arguments[queue]
        return self.lifetime.call(graph.replay, steps, stream, arguments, self._own)

    def timer(self) -> Timer:
        from clenv.backends.cuda.kernel.timer import CudaTimer

        return CudaTimer(self._reference)

    def limits(self) -> dict[str, int]:
        limits = self.native.limits.items()
        return {name: int(limit.granted) for name, limit in limits if limit.granted is not None}

    def close(self, *reason: str) -> None:
        if self.lifetime.ended:
            return
        self.lifetime.close(*reason)
        if not self.lifetime.wait_for_calls():
            return  # each object still goes with its last reference
        # Statuses are ignored: a fault must not hide the error that led here.
        with suppress(DriverError), current(self._held[0].raw):
            for queue in self._streams:
                cu.cuStreamSynchronize(queue.lane.stream)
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
    if not entry.keys.cuda.primary and (request.adopted or device.green_context):
        kind = (
            "adopted" if request.adopted else "on a partition, which rests on the primary context"
        )
        raise ConfigError(f"context {entry.name!r} is {kind}. Remove its `primary: false`.")
    if request.adopted:
        return borrowed(request.adopted.context), int(request.adopted.context), cu.cuCtxSetFlags
    if not entry.keys.cuda.primary:
        parameters = (None,) if BINDINGS_MAJOR > 12 else ()
        made = cu.cuCtxCreate(*parameters, context_flags(entry.keys.cuda), device.raw)
        raw = check(made, f"make context {entry.name!r} on {request.facts[0].name}")
        cu.cuCtxPopCurrent()
        return Owned(raw, cu.cuCtxDestroy), int(raw), cu.cuCtxSetFlags
    primary = primary_context(device.raw)
    set_flags = partial(cu.cuDevicePrimaryCtxSetFlags, device.raw)
    if (green := device.green_context) is None:
        return primary, int(primary.raw), set_flags
    raw = check(cu.cuCtxFromGreenCtx(green.raw), f"open context {entry.name!r}")
    return Owned(raw, lambda _: green), int(primary.raw), set_flags
