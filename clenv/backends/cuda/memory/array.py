"""Device memory with a shape and a dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from clenv.backends.cuda.driver import LEGACY_STREAM, Lane, Owned, check, cu, current, order
from clenv.backends.cuda.memory import dlpack
from clenv.backends.cuda.natives.stream import OpenStream
from clenv.errors import LaunchError, StateError


class CudaArray:
    """A C-contiguous CUDA array that CuPy, torch and others can use without a copy.

    It has no arithmetic. It keeps its memory and its context alive, even after `Env.close()`.
    """

    __slots__ = (
        "__weakref__",
        "_context",
        "_device",
        "_memory",
        "_streams",
        "dtype",
        "ptr",
        "shape",
    )

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        context: Owned,
        device: int,
        streams: Sequence[OpenStream],
        memory: Owned | None = None,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self._context = context
        self._device = device
        self._streams = streams
        if memory is None and self.nbytes:
            with current(context.raw):
                raw = check(cu.cuMemAlloc(self.nbytes), f"allocate {dtype} of shape {shape}")
            memory = Owned(raw, cu.cuMemFree, context)
        self._memory = memory
        self.ptr = int(memory.raw) if memory else 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no dimensions has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<CUDA array of {self.dtype} with shape {self.shape}>"

    def __reduce__(self) -> NoReturn:
        raise StateError("a device array cannot be pickled. Send info.to_host(array).")

    def __array__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("this array is on the GPU. Copy it with info.to_host(array)")

    def view(self, dtype: DTypeLike) -> CudaArray:
        """Reinterpret the same memory, rescaling the last axis as numpy does."""
        new = np.dtype(dtype)
        shape = self.shape
        if new.itemsize != self.dtype.itemsize:
            row = shape[-1] * self.dtype.itemsize if shape else 0
            if not shape or not new.itemsize or row % new.itemsize:
                raise LaunchError(f"{self!r} cannot be viewed as {new}: its rows do not divide.")
            shape = (*shape[:-1], row // new.itemsize)
        return CudaArray(shape, new, self._context, self._device, self._streams, self._memory)

    def _gathered(self) -> Lane | None:
        """Return a stream that comes after all work on this array. A closed context has none.

        Launches do not note which queue they use, so the first waits for all of them.
        """
        first, *others = (stream.lane for stream in self._streams)
        with suppress(StateError):
            for other in (first, *others):
                self._streams[0].lifetime.call(order, other, first)
            return first
        return None

    def _interface(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "data": (self.ptr, False),
            "strides": None,
        }

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        lane = self._gathered()
        return {**self._interface(), "stream": lane and lane.stream}

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("clenv shares arrays and does not copy them. Use info.to_host()")
        if stream != -1 and (lane := self._gathered()):
            order(lane, Lane(self._streams[0].neighbours, stream or LEGACY_STREAM))
        return dlpack.export(self, self._interface(), self._device)


def home_of(array: CudaArray) -> OpenStream:
    """Return the stream that an array was made on."""
    return array._streams[0]  # noqa: SLF001


class Pinned:
    """Page-locked host memory, which numpy arrays keep alive as their base."""

    def __init__(self, size: int, context: Owned) -> None:
        with current(context.raw):
            result = cu.cuMemHostAlloc(size, cu.CU_MEMHOSTALLOC_PORTABLE)
            address = check(result, f"allocate {size} bytes of pinned memory")
        self._memory = Owned(address, cu.cuMemFreeHost, context)
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (int(address), False),
        }
