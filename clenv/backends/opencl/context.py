"""An OpenCL context with its queues."""

from __future__ import annotations

import math
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from clenv.backends.arguments import not_a_device_array, not_contiguous
from clenv.backends.opencl.arguments import check_context
from clenv.backends.opencl.compiler import compile_snapshot, kernel_names
from clenv.backends.opencl.kernel import OpenCLKernel
from clenv.backends.opencl.signatures import Signatures
from clenv.backends.protocol import ContextRequest
from clenv.building.snapshot import Snapshot
from clenv.config.layout import QueueEntry
from clenv.errors import DriverError
from clenv.planning.facts import DeviceFacts

_FREE_MEMORY = "Free device memory, or use smaller arrays."


@dataclass(frozen=True, slots=True)
class OpenCLProgram:
    """`signatures` has an item for each device, as a typedef may differ between them."""

    native: cl.Program
    kernel_names: tuple[str, ...]
    log: str
    signatures: tuple[Signatures, ...]


@contextmanager
def _driver(action: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        full = isinstance(error, cl.MemoryError) or error.code == cl.status_code.INVALID_BUFFER_SIZE
        advice = _FREE_MEMORY if full else "Check the driver, and the kernels that ran before."
        raise DriverError(f"OpenCL could not {action} ({error}). {advice}") from None


class OpenCLContext:
    """pyopencl releases an object with its last reference, so closing is letting go."""

    def __init__(self, request: ContextRequest) -> None:
        self._entry = request.entry
        self._facts = request.facts
        self._lifetime = request.lifetime
        self._lock = threading.Lock()
        self.platform = request.platform
        # Not context.devices: on PoCL that gives the parent of a sub-device.
        self.devices = tuple(request.devices)
        _check_linker(request.facts[0])
        properties = [self._queue_properties(queue) for queue in request.entry.queues]
        with _driver(f"open context {request.entry.name!r} on {request.facts[0].name}"):
            self.native = cl.Context(list(dict.fromkeys(self.devices)))
            self.queues = [
                cl.CommandQueue(self.native, self.devices[queue.device], bits)
                for queue, bits in zip(request.entry.queues, properties, strict=True)
            ]

    def _queue_properties(self, queue: QueueEntry) -> Any:
        facts = self._facts[queue.device]
        bits = 0
        for key, wanted, name in (
            ("profiling", queue.settings.profiling, "profiling_enable"),
            ("out_of_order", queue.settings.opencl.out_of_order, "out_of_order_exec_mode_enable"),
        ):
            if wanted and name not in (facts.queue_properties or ()):
                raise DriverError(
                    f"queue {queue.name!r} asks for {key}, which {facts.name} does not offer. "
                    f"Remove {key}, or choose another device."
                )
            bits |= getattr(cl.command_queue_properties, name.upper()) if wanted else 0
        return bits

    def build(self, snapshot: Snapshot) -> OpenCLProgram:
        with _driver(f"build program {snapshot.name!r}"):
            compiled = compile_snapshot(self.native, list(dict.fromkeys(self.devices)), snapshot)
            names = kernel_names(compiled.program)
        signatures = tuple(Signatures(self.native, device, compiled) for device in self.devices)
        return OpenCLProgram(compiled.program, names, compiled.log, signatures)

    def kernel(self, program: OpenCLProgram, name: str, queue: int) -> OpenCLKernel:
        device = self._entry.queues[queue].device
        with self._lock, _driver(f"make kernel {name!r}"):
            signature = program.signatures[device].of(name)
            return OpenCLKernel(
                program.native,
                name,
                signature,
                self.queues[queue],
                self.devices[device],
                self._lifetime,
            )

    def empty(self, queue: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        action = f"allocate {dtype} of shape {shape}"
        # Some drivers allocate on first use, and would fail far from the cause.
        facts = self._facts[self._entry.queues[queue].device]
        if facts.global_mem_size and math.prod(shape) * dtype.itemsize > facts.global_mem_size:
            has = f"{facts.name} has {facts.global_mem_size} bytes"
            raise DriverError(f"OpenCL could not {action}: {has}. {_FREE_MEMORY}")
        with _driver(action):
            return Array(self.queues[queue], shape, dtype)

    def to_device(self, queue: int, host: NDArray[Any]) -> Any:
        array: Any = self.empty(queue, host.shape, host.dtype)
        if host.size:
            with _driver(f"copy {host.nbytes} bytes to the device"):
                cl.enqueue_copy(self.queues[queue], array.base_data, _bytes_of(host))
                # A blocking write may return before other queues can see the data.
                self.queues[queue].finish()
        return array

    def to_host(self, queue: int, array: Any) -> NDArray[Any]:
        if not isinstance(array, Array):
            raise not_a_device_array(array)
        check_context(array, self.native)
        if not array.flags.c_contiguous:
            raise not_contiguous()
        host = np.empty(array.shape, array.dtype)
        with _driver(f"copy {host.nbytes} bytes to the host"):
            self.queues[queue].finish()  # a copy alone would not wait on an out-of-order queue
            if host.size:
                cl.enqueue_copy(
                    self.queues[queue],
                    _bytes_of(host),
                    cast(Any, array.base_data),
                    src_offset=array.offset,
                    wait_for=array.events,
                )
        return host

    def wait(self, queue: int, other: int) -> None:
        with _driver("make one queue wait for another"):
            marker = cl.enqueue_marker(self.queues[other])
            self.queues[other].flush()
            cl.enqueue_barrier(self.queues[queue], wait_for=[marker])

    def finish(self, queue: int) -> None:
        with _driver(f"finish queue {self._entry.queues[queue].name!r}"):
            self.queues[queue].finish()

    def close(self) -> None:
        self.queues = []
        del self.native


def _bytes_of(host: NDArray[Any]) -> NDArray[np.uint8]:
    return host.reshape(-1).view(np.uint8)


def _check_linker(facts: DeviceFacts) -> None:
    # The PoCL in pyopencl's wheel (3.0-rc2) runs `ld` at a kernel's first launch, not its build.
    is_wheel = facts.platform == "Portable Computing Language" and facts.driver_version == "3.0-rc2"
    if is_wheel and shutil.which("ld") is None:
        raise DriverError(
            f"{facts.name} (PoCL) needs the linker `ld`, which is not on the PATH. "
            "Install binutils, as with `apt install binutils` or `dnf install binutils`."
        )
