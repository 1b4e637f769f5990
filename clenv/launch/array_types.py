"""The types of device arrays, for users' annotations."""

from __future__ import annotations

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike


@runtime_checkable
class DeviceArray(Protocol):
    """What `info.empty` and `info.to_device` return: a `pyopencl.array.Array` or a `CudaArray`."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def size(self) -> int: ...
    @property
    def ndim(self) -> int: ...
    @property
    def nbytes(self) -> int: ...

    def __len__(self) -> int: ...

    def view(self, dtype: DTypeLike) -> DeviceArray:
        """Reinterpret the same memory, rescaling the last axis as numpy does."""

    def reshape(self, *shape: Any) -> DeviceArray:
        """Return the same memory in another shape. One size may be -1."""

    def __getitem__(self, index: int | slice) -> DeviceArray:
        """Return a view of one item or of a run of items, along the first axis."""


class _HasShape(Protocol):
    @property
    def shape(self) -> object: ...
    @property
    def dtype(self) -> object: ...


class _HasInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> object: ...


class _HasDLPack(Protocol):
    def __dlpack_device__(self) -> object: ...


# Ours, or another library's.
AnyArray = _HasShape | _HasInterface | _HasDLPack
