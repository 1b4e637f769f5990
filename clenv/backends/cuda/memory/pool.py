"""Allocates device memory from a stream-ordered pool of the driver's."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from clenv.backends.cuda.driver import (
    PER_THREAD_STREAM,
    DriverObject,
    StreamHandle,
    check,
    cu,
    current,
    failure,
    may_release,
    primary_context,
    synchronize,
)
from clenv.backends.cuda.interop.graphs import after_captures, run_postponed, when_idle
from clenv.backends.cuda.memory.array import Allocation, CudaArray
from clenv.backends.cuda.memory.order import StreamEpoch
from clenv.backends.cuda.queue import CudaQueueState, not_capturable
from clenv.errors import DriverError
from clenv.launch.arrays import free_unused_memory, pools
from clenv.launch.ledger import MemoryLedger
from clenv.launch.lifetime import is_recording

_ACTION = "make a memory pool"
_MAX_SPARES = 64
_MIN_BLOCK = 512  # the driver's own smallest step
_MAX_ROUNDED = 1 << 20
_creating = threading.Lock()


class CudaMemoryPool:
    """Keeps about `limit` freed bytes for reuse. With None, every array comes from `cuMemAlloc`.

    The driver's release threshold counts the bytes in use too, so this class trims the pool itself.
    """

    def __init__(
        self,
        limit: int | None,
        context: DriverObject,
        queues: Sequence[CudaQueueState],
        ledger: MemoryLedger,
    ) -> None:
        self._ledger = ledger
        self.queues = queues
        self._context = context
        self._interop = queues[0].interop
        self._after_captures = partial(after_captures, self._interop.current_streams)
        # A default stream's handle means different streams in different threads or contexts, so no
        # free can be ordered on it.
        has_no_default_stream = all(queue.stream.value > PER_THREAD_STREAM for queue in queues)
        self._limit = (limit or 0) if has_no_default_stream else 0
        self._raw_streams = WeakKeyDictionary({queue.stream: queue.native.raw for queue in queues})
        self._pool: DriverObject | None = None
        self._kept_bytes = 0
        # The last block of each size that a stream freed. Reusing it saves two driver calls.
        self._spares: dict[tuple[StreamHandle, int], Any] = {}
        pools.add(self)

    def add_queue(self, queue: CudaQueueState) -> None:
        """Serve a queue that was added at run time, while it or any of its arrays lives."""
        self._raw_streams[queue.stream] = queue.native.raw
        if queue.stream.value <= PER_THREAD_STREAM and self._limit:
            self.close()

    def allocate(
        self, queue: CudaQueueState, shape: tuple[int, ...], dtype: np.dtype[Any], handle: str
    ) -> CudaArray:
        """Return an array whose contents are undefined."""
        size = math.prod(shape) * dtype.itemsize
        block = size
        if size < _MAX_ROUNDED < self._limit:
            # Round up by at most an eighth, so that arrays of similar sizes can share a spare.
            block += -size % (1 << size.bit_length() - 4 if size > 8 * _MIN_BLOCK else _MIN_BLOCK)
        if (raw := self._spares.pop((queue.stream, block), None)) is not None:
            epoch: StreamEpoch | None = queue.note_allocation()
            self._kept_bytes -= block
        else:
            if self._interop.current_streams.capturing() and not is_recording():
                raise not_capturable("a new array")  # allocating would break the capture
            status, raw, epoch = self._allocate(queue, block)
            if status and status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                free_unused_memory()
                status, raw, epoch = self._allocate(queue, size, pooled=False)
            if status:
                raise failure(status, f"allocate {dtype} of shape {shape}")
        allocation = Allocation(epoch)
        allocation.raw, allocation.size, allocation.allocated_in = raw, size, epoch
        allocation.queue, allocation.pool = queue, self
        allocation.block, allocation.handle, allocation.upload = block, handle, None
        self._ledger.add(handle, size)
        return CudaArray(shape, dtype, allocation, int(raw))

    def _allocate(
        self, queue: CudaQueueState, size: int, pooled: bool = True
    ) -> tuple[Any, Any, StreamEpoch | None]:
        if pooled and 0 < size <= self._limit and (pool := self._pool or self._create()):
            status, raw = cu.cuMemAllocFromPoolAsync(
                size, pool.raw, self._raw_streams[queue.stream]
            )
            self._kept_bytes = self._kept_bytes - size if self._kept_bytes > size else 0
            return status, raw, queue.note_allocation()
        with current(self._context.raw):
            status, raw = cu.cuMemAlloc(size) if size else (0, 0)
        return status, raw, None

    def _create(self) -> DriverObject | None:
        supported = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
        if not check(cu.cuDeviceGetAttribute(supported, self._interop.device), _ACTION):
            self._limit = 0
            return None
        wanted, names = cu.CUmemPoolProps(), cu.CUmemPool_attribute
        wanted.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        wanted.location.id = self._interop.device
        with _creating, current(self._context.raw):
            if self._pool is None:
                pool = DriverObject(
                    check(cu.cuMemPoolCreate(wanted), _ACTION), cu.cuMemPoolDestroy, self._context
                )
                # With internal dependencies, reuse could make one stream wait for another.
                for name, value in (
                    (names.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, cu.cuuint64_t(2**64 - 1)),
                    (names.CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 0),
                ):
                    check(cu.cuMemPoolSetAttribute(pool.raw, name, value), _ACTION)
                self._pool = pool
        return self._pool

    def free(self, allocation: Allocation) -> None:
        """Free memory after the work on it, in stream order if it is private and pooled."""
        if not may_release() or not allocation.size:
            return
        self._ledger.add(allocation.handle, -allocation.size)
        last = allocation.last_write
        if allocation.shared or not (allocation.allocated_in and self._limit) or last is None:
            self._after_captures(partial(self._wait_and_free, allocation))
            return
        stream = allocation.queue.stream
        if last.stream is not stream and last.stream in self._raw_streams:
            stream = last.stream
        if allocation.last_reads or stream is not last.stream:
            allocation.order_before(stream)
        self._keep(allocation, stream)

    def _keep(self, allocation: Allocation, stream: StreamHandle) -> None:
        """Keep freed memory for a stream's later work. The stream must follow all work on it."""
        raw, block = allocation.raw, allocation.block
        if len(self._spares) >= _MAX_SPARES:
            self._after_captures(self._free_spares)
        if self._spares.setdefault((stream, block), raw) is not raw:
            self._after_captures(partial(self._free_async, raw, stream))
        self._kept_bytes += block
        if self._kept_bytes > self._limit:
            self._after_captures(partial(self._shrink, stream))

    def _free_async(self, raw: Any, stream: StreamHandle) -> None:
        cu.cuMemFreeAsync(raw, self._raw_streams[stream])

    def _shrink(self, stream: StreamHandle) -> None:
        self._free_spares()
        stream.synchronize()
        self._trim_to(self._limit // 2)

    def _free_spares(self) -> None:
        with suppress(KeyError):
            while True:
                (stream, _), raw = self._spares.popitem()
                self._free_async(raw, stream)

    def _wait_and_free(self, allocation: Allocation) -> None:
        """Wait for all the work on an allocation, and then pool it or free it."""
        interop = self._interop
        if self._context.is_lost():
            if allocation.allocated_in:  # only a pool's memory outlives its context
                primary = primary_context(interop.device)
                with current(primary.raw):
                    cu.cuMemFree(allocation.raw)
            return
        contexts = (interop.own_context, interop.library_context) if allocation.shared else ()
        with suppress(DriverError):
            for epoch in allocation.epochs():
                if epoch.stream.context not in contexts:
                    epoch.wait()
            synchronize(*contexts)
            if allocation.allocated_in and self._limit:
                self._keep(allocation, allocation.queue.stream)
                return
        with current(self._context.raw):
            cu.cuMemFree(allocation.raw)
        self._kept_bytes += allocation.block if allocation.allocated_in else 0
        if self._kept_bytes > self._limit:
            self._trim_to(self._limit // 2)

    def _trim_to(self, kept_bytes: int) -> None:
        if pool := self._pool:
            in_use = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
            cu.cuMemPoolTrimTo(
                pool.raw,
                kept_bytes and kept_bytes + int(cu.cuMemPoolGetAttribute(pool.raw, in_use)[1] or 0),
            )
        self._kept_bytes = kept_bytes

    def pooled_bytes(self) -> int:
        """Return what the driver's pool has reserved and no array is using."""
        if (pool := self._pool) is None:
            return 0
        names = cu.CUmemPool_attribute
        reserved, used = (
            int(check(cu.cuMemPoolGetAttribute(pool.raw, name), "read a memory pool's size"))
            for name in (
                names.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                names.CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            )
        )
        return reserved - used + sum(size for _, size in list(self._spares))

    def trim(self) -> None:
        """Return all the memory that is kept to the driver."""
        run_postponed()
        self._free_spares()
        if self._pool and self._limit:
            with suppress(DriverError):
                for queue in self.queues:
                    queue.stream.synchronize()
        self._trim_to(0)

    def close(self) -> None:
        """From now on, keep nothing and use no stream, as the streams' owner may destroy them."""
        self.trim()
        self._limit = 0

    def __del__(self) -> None:
        self._limit = 0  # in a reference cycle, arrays may be freed after their pool
        try:
            free = when_idle(self._interop.current_streams, self._context, cu.cuMemFree)
            while self._spares and may_release():  # the pool was never closed
                free(self._spares.popitem()[1])
            if self._pool and may_release() and self._context.is_lost():
                cu.cuMemPoolDestroy(self._pool.raw)  # its finalizer needs the context
        except Exception:  # after a fault or at exit, there is nothing more to do
            return
