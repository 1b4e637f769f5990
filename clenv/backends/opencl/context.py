"""An OpenCL context with its queues."""

from __future__ import annotations

import ctypes
import math
import os
import shutil
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from clenv.backends.opencl.compile.compiler import OpenCLCompiler, OpenCLProgram
from clenv.backends.opencl.compile.variants import Variants
from clenv.backends.opencl.driver import FREE_MEMORY, driver
from clenv.backends.opencl.kernel.arguments import check_context
from clenv.backends.opencl.kernel.launcher import OpenCLLauncher, OpenCLStep
from clenv.backends.opencl.kernel.shortcut import kernel_class
from clenv.backends.opencl.quirks import INSTALL_LD, quirks_of
from clenv.backends.opencl.traits import TRAITS
from clenv.backends.protocol import ContextRequest
from clenv.cache.builds import Built
from clenv.config.layout import QueueEntry
from clenv.devices.facts import DeviceFacts
from clenv.errors import ConfigError, DriverError
from clenv.launch.arguments import not_a_device_array, not_contiguous, owner_of
from clenv.launch.kernel import Kernel
from clenv.launch.lifetime import Lifetime
from clenv.launch.steps import Site, Timer
from clenv.sources.snapshot import Snapshot

_OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


class OpenContext:
    """pyopencl releases an object with its last reference, so closing is letting go."""

    def __init__(self, request: ContextRequest) -> None:
        self._entry = request.entry
        self._facts = request.facts
        self._lock = threading.Lock()
        self.in_flight: deque[cl.Event] = deque()
        self.lifetime = Lifetime()
        self.platform = request.platform
        # Not context.devices: on PoCL that gives the parent of a sub-device.
        self.devices = tuple(request.devices)
        _check_linker(request.facts[0])
        adopted, entries = request.adopted, request.entry.queues
        properties = [self._queue_properties(queue) for queue in entries]
        with driver(f"open context {request.entry.name!r} on {request.facts[0].name}"):
            native = adopted.context if adopted else cl.Context(list(dict.fromkeys(self.devices)))
            queues = list(adopted.queues if adopted else ()) or [
                cl.CommandQueue(native, self.devices[entry.device], bits)
                for entry, bits in zip(entries, properties, strict=True)
            ]
        self._held: tuple[Any, list[Any]] = native, queues
        for entry, bits, queue in zip(entries, properties, queues, strict=True):
            if bits & ~queue.properties:
                raise ConfigError(
                    f"queue {entry.name!r} asks for profiling or out_of_order, and the adopted "
                    "queue was made without it. Remove the key, or adopt another queue."
                )

    @property
    def native(self) -> Any:
        return self._while_open()[0]

    @property
    def queues(self) -> list[Any]:
        return self._while_open()[1]

    def _while_open(self) -> tuple[Any, list[Any]]:
        held = self._held  # taken first, since another thread may be closing
        self.lifetime.check()
        return held

    def _queue_properties(self, queue: QueueEntry) -> Any:
        facts = self._facts[queue.device]
        bits = 0
        for key, name in TRAITS.queue_properties.items():
            wanted = queue.keys is not None and queue.keys.asks_for("opencl", key)
            if wanted and name not in (facts.queue_properties or ()):
                raise DriverError(
                    f"queue {queue.name!r} asks for {key}, which {facts.name} does not offer. "
                    f"Remove {key}, or choose another device."
                )
            bits |= getattr(cl.command_queue_properties, name.upper()) if wanted else 0
        return bits

    def compiler(self, snapshot: Snapshot) -> OpenCLCompiler:
        return OpenCLCompiler(
            Variants(self.native, self.devices, self._facts, snapshot), self.devices
        )

    def load(self, snapshot: Snapshot, built: Built) -> OpenCLProgram:
        program: OpenCLProgram = built.code  # the driver loads what it builds
        return program

    def kernel(self, program: OpenCLProgram, site: Site) -> Kernel:
        index = self._entry.queues[site.queue].device
        queue, device = self.queues[site.queue], self.devices[index]
        with self._lock, driver(f"make kernel {site.kernel!r}"):
            signature = program.signatures[index].of(site.kernel)
            launcher = OpenCLLauncher(program.native, signature, site, queue, device, self.lifetime)
        return kernel_class(signature)(launcher)

    def empty(self, queue: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        action = f"allocate {dtype} of shape {shape}"
        size = math.prod(shape) * dtype.itemsize
        self._check_size(queue, size, action)
        with driver(action):
            return Array(self.queues[queue], shape, dtype, data=self._reserved(queue, size))

    def _reserved(self, queue: int, size: int) -> cl.Buffer | None:
        facts = self._facts[self._entry.queues[queue].device]
        if size and quirks_of(facts).allocates_late:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
            return cl.Buffer(self.native, flags, size)
        return None

    def pinned(self, queue: int, size: int) -> Any:
        action = f"allocate {size} bytes of pinned memory"
        self._check_size(queue, size, action)
        with driver(action):
            buffer = cl.Buffer(self.native, cl.mem_flags.ALLOC_HOST_PTR, size)
            access: Any = cl.map_flags.READ | cl.map_flags.WRITE
            mapped = cl.enqueue_map_buffer(
                self.queues[queue], buffer, access, 0, (size,), np.dtype("u1")
            )
        return mapped[0]

    def _check_size(self, queue: int, size: int, action: str) -> None:
        # Some drivers allocate on first use, and would fail far from the cause.
        facts = self._facts[self._entry.queues[queue].device]
        if size > (facts.global_mem_size or size):
            has = f"{facts.name} has {facts.global_mem_size} bytes"
            raise DriverError(f"OpenCL could not {action}: {has}. {FREE_MEMORY}")

    def inspect(self, queue: int, array: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        if not isinstance(array, Array):
            raise not_a_device_array(array)
        check_context(array, self.native)
        if not array.flags.c_contiguous:
            raise not_contiguous()
        return array.shape, array.dtype

    def copy(self, queue: int, target: Any, source: Any) -> None:
        ends: list[Any] = []
        keywords: dict[str, Any] = {}
        events, blocks = [], False
        for array, offset in ((target, "dst_offset"), (source, "src_offset")):
            if isinstance(array, np.ndarray):
                ends.append(array.reshape(-1).view(np.uint8))
                keywords["is_blocking"] = False
                blocks = not isinstance(owner_of(array), cl.MemoryMap)
            else:
                ends.append(array.base_data)
                keywords[offset] = array.offset
                events += array.events
        if "is_blocking" not in keywords:
            keywords["byte_count"] = source.nbytes
        native = self.queues[queue]
        with driver(f"copy {source.nbytes} bytes"):
            self._fence(native)
            event = cl.enqueue_copy(native, *ends, wait_for=events, **keywords)
            self._fence(native)
            if blocks:
                event.wait()
            else:
                native.flush()
                self._keep(event)

    def _fence(self, queue: cl.CommandQueue) -> None:
        if queue.properties & _OUT_OF_ORDER:
            cl.enqueue_barrier(queue)

    def _keep(self, event: cl.Event) -> None:
        # pyopencl waits for a copy when its event is dropped.
        with self._lock:
            _copying.add(self)
            self.in_flight.append(event)
            while self.in_flight and self.in_flight[0].command_execution_status <= 0:
                self.in_flight.popleft()

    def wait(self, queue: int, other: int) -> None:
        with driver("make one queue wait for another"):
            marker = cl.enqueue_marker(self.queues[other])
            self.queues[other].flush()
            cl.enqueue_barrier(self.queues[queue], wait_for=[marker])

    def finish(self, queue: int) -> None:
        with driver(f"finish queue {self._entry.queues[queue].name!r}"):
            self.queues[queue].finish()

    def replay(self, queue: int, steps: Sequence[OpenCLStep]) -> Callable[[], None]:
        calls: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        last = queue

        def move_to(following: int) -> None:
            if following != last or self.queues[last].properties & _OUT_OF_ORDER:
                calls.append((self.wait, (following, last)))

        for step in (step for step in steps if 0 not in step.geometry[0]):
            move_to(step.site.queue)
            last = step.site.queue
            launch = (self.queues[last], step.frozen(), *step.geometry, step.wait_for or None)
            calls.append((cl.enqueue_nd_range_kernel, launch))
        move_to(queue)
        arrays = list({id(array): array for step in steps for array in step.arrays}.values())

        def run() -> None:
            try:
                if events := [event for array in arrays for event in array.events]:
                    cl.enqueue_barrier(self.queues[queue], wait_for=events)
                for call, arguments in calls:
                    call(*arguments)
            except cl.Error:
                with driver("replay recorded launches"):
                    raise

        return run

    def timer(self) -> Timer:
        from clenv.backends.opencl.kernel.timer import OpenCLTimer

        return OpenCLTimer(
            self.queues, [self.devices[queue.device] for queue in self._entry.queues]
        )

    def limits(self) -> None:
        return None

    def close(self) -> None:
        self.lifetime.close()  # first, or another thread could keep the queues busy for ever
        queues, self._held = self._held[1], (None, [])
        for queue in queues:
            with suppress(cl.Error):
                queue.finish()
        self.in_flight.clear()


def _abandon_copies() -> None:
    """In a forked child no copy ever ends, so its event must never be dropped."""
    for context in _copying:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(context.in_flight))


_copying: weakref.WeakSet[OpenContext] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_copies)


def _check_linker(facts: DeviceFacts) -> None:
    if quirks_of(facts).needs_ld and shutil.which("ld") is None:
        raise DriverError(
            f"{facts.name} (PoCL) needs the linker `ld`, which is not on the PATH. {INSTALL_LD}"
        )
