"""A CUDA context with its streams and modules."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clenv.backends.cuda.arguments import Arguments
from clenv.backends.cuda.array import Array
from clenv.backends.cuda.compiler import Entry, compile_snapshot
from clenv.backends.cuda.driver import Owned, check, cu, current, failure
from clenv.backends.cuda.kernel import CudaKernel
from clenv.backends.cuda.natives import Context, Module, Stream
from clenv.backends.cuda.ordering import order
from clenv.backends.protocol import ContextRequest
from clenv.building.snapshot import Snapshot
from clenv.config.layout import QueueEntry
from clenv.errors import BuildError


@dataclass(frozen=True, slots=True)
class CudaProgram:
    """A loaded module and its kernels."""

    native: Module
    kernels: dict[str, Entry]
    log: str

    @property
    def kernel_names(self) -> tuple[str, ...]:
        return tuple(sorted(self.kernels))


class CudaContext:
    """Makes its context current only for the length of a call."""

    def __init__(self, request: ContextRequest) -> None:
        (device,) = self.devices = tuple(request.devices)
        self.platform = request.platform
        self._facts = request.facts[0]
        self._lifetime = request.lifetime
        self._made: list[Owned] = []
        action = f"open context {request.entry.name!r} on {self._facts.name}"
        raw = check(cu.cuDevicePrimaryCtxRetain(device.raw), action)
        self._reference = Owned(raw, lambda _: cu.cuDevicePrimaryCtxRelease(device.raw))
        # Users keep this object, so it must not be what keeps the context alive.
        self.native = Context(Owned(raw, lambda _: None), self._lifetime)
        try:
            with current(raw):
                self.queues = [self._stream(queue) for queue in request.entry.queues]
        except BaseException:
            self.close()
            raise

    def _own(self, raw: Any, destroy: Any) -> Owned:
        self._made.append(Owned(raw, destroy, self._reference))
        return self._made[-1]

    def _stream(self, queue: QueueEntry) -> Stream:
        action = f"make queue {queue.name!r}"
        lowest, highest = check(cu.cuCtxGetStreamPriorityRange(), action)
        asked = queue.settings.cuda.priority
        named = {"high": highest, "normal": 0, "low": lowest}
        priority = named[asked] if isinstance(asked, str) else min(asked, lowest)
        raw = check(
            cu.cuStreamCreateWithPriority(int(queue.settings.cuda.non_blocking), priority), action
        )
        return Stream(self._own(raw, cu.cuStreamDestroy), self._lifetime)

    def build(self, snapshot: Snapshot) -> CudaProgram:
        assert self._facts.compute_capability is not None
        compiled = compile_snapshot(snapshot, self._facts.compute_capability, self._facts.name)
        with current(self.native.raw):
            status, raw = cu.cuModuleLoadData(compiled.image)
        if status:
            error = failure(status, f"load program {snapshot.name!r} on {self._facts.name}")
            raise BuildError(f"{error} Check that its options target this GPU.", compiled.log)
        module = Module(self._own(raw, cu.cuModuleUnload), self._lifetime)
        return CudaProgram(module, compiled.kernels, compiled.log)

    def kernel(self, program: CudaProgram, name: str, queue: int) -> CudaKernel:
        entry = program.kernels[name]
        return CudaKernel(name, entry, program.native, self.queues[queue], self.native, self._facts)

    def empty(self, queue: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return Array(shape, dtype, self._reference, int(self.devices[0]), self.queues[queue])

    def to_device(self, queue: int, host: NDArray[Any]) -> Array:
        array = self.empty(queue, host.shape, host.dtype)
        self._transfer(queue, cu.cuMemcpyHtoDAsync, array.ptr, host.ctypes.data, host.nbytes)
        return array

    def to_host(self, queue: int, array: Any) -> NDArray[Any]:
        source = Arguments(self.native.raw).own(array)
        host = np.empty(source.shape, source.dtype)
        self._transfer(queue, cu.cuMemcpyDtoHAsync, host.ctypes.data, source.ptr, host.nbytes)
        return host

    def _transfer(self, queue: int, copy: Any, target: int, source: int, count: int) -> None:
        if count:
            with current(self.native.raw):
                check(copy(target, source, count, self.queues[queue].raw), f"copy {count} bytes")
        self.finish(queue)

    def wait(self, queue: int, other: int) -> None:
        order(self.native.raw, first=int(self.queues[other]), then=int(self.queues[queue]))

    def finish(self, queue: int) -> None:
        self.queues[queue].synchronize()

    def close(self) -> None:
        while self._made:
            self._made.pop().release()
        # Arrays hold the same reference, and the last holder gives it back.
        del self._reference
