"""`CudaArray`, and the allocation that it is a view of."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import DTypeLike

from clenv.backends.cuda.driver import LEGACY_STREAM, StreamHandle, as_pointer
from clenv.backends.cuda.interop import dlpack
from clenv.backends.cuda.memory.order import CudaAccessLog, StreamEpoch
from clenv.backends.cuda.queue import CudaCommand, CudaQueueState, not_capturable
from clenv.errors import LaunchError, StateError
from clenv.launch.arrays import not_picklable
from clenv.launch.commands import CommandInfo
from clenv.launch.lifetime import check_not_recording
from clenv.launch.torch_compile import not_traced


class _Allocator(Protocol):
    """What an allocation needs from the pool that it came from."""

    queues: Sequence[CudaQueueState]

    def allocate(
        self, queue: CudaQueueState, shape: tuple[int, ...], dtype: Any, handle: str
    ) -> Any: ...

    def free(self, allocation: Allocation) -> None: ...


class Allocation(CudaAccessLog):
    """Device memory with its access log. It is freed when the last array over it goes."""

    __slots__ = ("allocated_in", "block", "handle", "pool", "queue", "raw", "size", "upload")

    allocated_in: StreamEpoch | None
    """The epoch of its stream-ordered allocation. None if it is not from the driver's pool."""
    block: int
    """The bytes that the pool set aside for it, which may be more than its `size`."""
    handle: str
    """The name under which the ledger counts it."""
    pool: _Allocator
    queue: CudaQueueState
    raw: Any
    size: int
    upload: StreamEpoch | None
    """The epoch of the copy that `to_device` queued and did not wait for."""

    def share(self) -> None:
        """Note that other libraries may use it from now on, on streams that clenv cannot see."""
        if self.upload:  # `to_device` promises its data to every stream
            self.upload.wait()
        if not self.shared:
            self.queue.interop.shared_allocations.add_log(int(self.raw), self)
            self.shared = True

    def join_streams(self) -> StreamHandle:
        """Return its stream, after making it follow clenv's others and precede the libraries'."""
        queue = self.queue
        self.order_before(queue.stream)
        for other in self.pool.queues:  # they may have been given its bare address
            if other is not queue:
                queue.stream.wait_stream(other.stream)
        for handle in queue.interop.library_streams() - queue.implicitly_synced:
            queue.interop.stream(handle).wait_stream(queue.stream)
        return queue.stream

    def __del__(self) -> None:
        try:
            self.pool.free(self)
        except Exception:  # after a fault or at exit, there is nothing more to do
            return


@not_traced
class CudaArray:
    """A C-contiguous CUDA array that CuPy, torch and others can use without a copy.

    It has no arithmetic. It keeps its memory and its context alive, even after `Env.close()`.
    """

    __slots__ = ("__weakref__", "_address", "_allocation", "dtype", "shape")

    shape: tuple[int, ...]
    """The length of each axis."""
    dtype: np.dtype[Any]
    """The numpy type of the items."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], allocation: Allocation, address: int
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self._allocation = allocation
        self._address = address

    @property
    def ptr(self) -> int:
        """The device address. Reading it waits for the work that clenv has queued on the array."""
        self._check_shareable()
        allocation = self._allocation
        if allocation.shared:  # a library, or a kernel, may be working on a view of it
            interop = allocation.queue.interop
            interop.shared_allocations.wait_for_unlogged()
            for handle in interop.library_streams():
                interop.stream(handle).synchronize()
        allocation.share()
        allocation.wait()
        return self._address

    @property
    def size(self) -> int:
        """The number of items."""
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of all items together."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no dimensions has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<CUDA array of {self.dtype} with shape {self.shape}>"

    def __reduce__(self) -> NoReturn:
        raise not_picklable()

    def __array__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("this array is on the GPU. Copy it with info.to_host(array)")

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        if function in (np.array_equal, np.array_equiv):  # they would catch the error and say False
            self.__array__()
        return function.__wrapped__(*args, **kwargs)

    def view(self, dtype: DTypeLike) -> CudaArray:
        """Reinterpret the same memory, rescaling the last axis as numpy does."""
        new = np.dtype(dtype)
        shape = self.shape
        if new.itemsize != self.dtype.itemsize:
            row = shape[-1] * self.dtype.itemsize if shape else 0
            if not shape or not new.itemsize or row % new.itemsize:
                raise LaunchError(f"{self!r} cannot be viewed as {new}: its rows do not divide.")
            shape = (*shape[:-1], row // new.itemsize)
        return CudaArray(shape, new, self._allocation, self._address)

    def reshape(self, *shape: Any) -> CudaArray:
        """Return the same memory in another shape. One size may be -1."""
        try:
            wanted = np.empty(self.shape, np.dtype([])).reshape(*shape).shape  # takes no memory
        except (TypeError, ValueError) as error:
            raise LaunchError(f"{self!r} cannot be reshaped: {error}.") from None
        return CudaArray(wanted, self.dtype, self._allocation, self._address)

    def __getitem__(self, index: int | slice) -> CudaArray:
        """Return a view of one item or of a run of items, along the first axis."""
        try:
            rows = range(len(self))[index]
        except TypeError:
            rows = None
        except IndexError:
            raise IndexError(f"{self!r} has no item {index}") from None
        row = self.shape[1:]
        if type(rows) is int and type(index) is not bool:
            start, shape = rows, row
        elif type(rows) is range and (rows.step == 1 or len(rows) < 2):
            start, shape = rows.start if rows else 0, (len(rows), *row)
        else:
            raise LaunchError(
                f"{self!r} takes a whole number or a slice with no step, along its first axis, "
                f"not {index!r}. For more, use cupy.asarray(array) or torch.as_tensor(array)."
            )
        address = self._address + start * math.prod(row) * self.dtype.itemsize
        return CudaArray(shape, self.dtype, self._allocation, address)

    def _check_shareable(self) -> None:
        check_not_recording("another library's use of an array, or taking its address,")
        if self._allocation.queue.interop.current_streams.capturing():
            raise not_capturable("a new view of one of clenv's arrays")

    def _share(self) -> StreamHandle | None:
        """Mark the memory as shared, and return a stream that follows all the work on it.

        A closed context has no stream, so this then waits for the work and returns None.
        """
        allocation = self._allocation
        allocation.share()
        try:
            return allocation.queue.stream.lifetime.call(allocation.join_streams)
        except StateError:
            allocation.wait()  # another environment may still be working on it
            return None

    def _copy(self) -> CudaArray:
        allocation, size = self._allocation, self.nbytes
        queue = allocation.queue
        copy: CudaArray = allocation.pool.allocate(queue, self.shape, self.dtype, allocation.handle)
        command = CudaCommand(CommandInfo("within device", "", 0, copied=size), queue)
        command.uses = [(copy._allocation, True), (allocation, False)]
        command.enqueue = queue.stream.memcpy
        command.operands = (
            *map(as_pointer, (copy._address, self._address, size)),
            queue.stream.pointer,
        )
        command.run()
        return copy

    def _interface(self, stream: StreamHandle | None = None) -> dict[str, Any]:
        typestr, fields = _type_strings(self.dtype)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": typestr,
            "descr": [*fields],
            "data": (self._address if all(self.shape) else 0, False),
            "strides": None,
            "stream": stream and stream.value,
        }

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._check_shareable()
        return self._interface(self._share())

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._allocation.queue.interop.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device is not None and dl_device != self.__dlpack_device__():
            raise BufferError("clenv does not move arrays between devices. Use info.to_host()")
        self._check_shareable()
        lifetime = self._allocation.queue.stream.lifetime
        # JAX gets a copy: it assumes that its arrays never change, and reads them on a stream that
        # cannot be waited for.
        for_jax = sys._getframe(1).f_globals.get("__name__", "").startswith("jax.")  # noqa: SLF001
        if (copy or (for_jax and copy is None and not lifetime.ended)) and self.size:
            return lifetime.call(self._copy).__dlpack__(stream=stream, max_version=max_version)
        queue, wanted = self._allocation.queue, stream or LEGACY_STREAM
        if own_stream := self._share():
            if stream == -1:  # mpi4py asks for no wait, and then hands the address to MPI at once
                own_stream.synchronize()
            elif not (queue.only_in_process and wanted in queue.implicitly_synced):
                queue.interop.stream(wanted).wait_stream(own_stream)
        return dlpack.export(self, self._interface(), queue.interop.device, max_version)

    def __jax_array__(self) -> Any:
        # Without this JAX uses the array interface, ignores its stream, and drops the memory.
        return sys.modules["jax"].dlpack.from_dlpack(self)


@lru_cache(maxsize=256)
def _type_strings(dtype: np.dtype[Any]) -> tuple[str, list[Any]]:
    """Return a dtype's `typestr` and `descr`, which numpy is slow to make."""
    try:
        return dtype.str, dtype.descr
    except ValueError:  # the fields of a union overlap
        return dtype.str, [("", dtype.str)]


# Unlike `ptr`, this does not mark the memory as shared with other libraries.
allocation_and_address: Callable[[CudaArray], tuple[Allocation, int]] = operator.attrgetter(
    "_allocation", "_address"
)
